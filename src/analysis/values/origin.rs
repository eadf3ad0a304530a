//! Follows a value back in time: through copies to the instruction that computed it, and a NaN or an infinity on
//! through arithmetic.

use std::collections::HashMap;
use std::fmt::Write as _;

use super::number::{decode, describe};
use crate::amdgpu::chip::Chip;
use crate::model::{
    Cause, Element, Error, Focus, Location, Meaning, Result, Retired, Storage, Value, Write, Writer,
};
use crate::source::view::View;
use crate::target::{Recall, Sought};

/// An instruction is listed so often, and no more. A reduction over 64 lanes takes six turns of a loop.
const MOST_TURNS: u32 = 6;

pub struct Origin {
    chip: &'static Chip,
    /// `None` once the search has ended.
    sought: Option<Sought>,
    /// What the user, or the instruction that read the value, takes it for.
    meaning: Meaning,
    /// How often each instruction has been a step, by its line and its mnemonic.
    turns: HashMap<(String, String), u32>,
    has_unlisted: bool,
    /// Those of the last step. `None` for a constant.
    inputs: Vec<Option<(Sought, Meaning)>>,
}

/// What follows a step.
enum Next {
    Follow(Value, String),
    End(String),
}

impl Origin {
    pub fn new(sought: Sought, meaning: Meaning, chip: &'static Chip) -> Self {
        Self {
            chip,
            sought: Some(sought),
            meaning,
            turns: HashMap::new(),
            has_unlisted: false,
            inputs: Vec::new(),
        }
    }

    /// The search for an input of the last step, counted from 1.
    pub fn of_input(&self, number: usize) -> Result<Self> {
        match self.inputs.get(number.wrapping_sub(1)) {
            Some(&Some((sought, meaning))) => Ok(Self::new(sought, meaning, self.chip)),
            Some(None) => Err(Error::Refused(format!("input {number} is a constant"))),
            None => Err(Error::Refused(format!("the last `origin` has listed no input {number}"))),
        }
    }

    pub fn is_running(&self) -> bool {
        self.sought.is_some()
    }

    /// Ends the search, and says how far it had come.
    pub fn interrupt(&mut self) -> String {
        let place = self.sought.take().map(|sought| sought.location);
        self.gap() + &place.map_or(String::new(), |place| format!("Interrupted in the search for {place}.\n"))
    }

    /// Searches a little further, and returns the lines that this adds.
    pub fn proceed(&mut self, past: &mut dyn Recall, view: &View) -> Result<String> {
        let Some(mut sought) = self.sought.take() else { return Ok(String::new()) };
        let ending = match past.find_writer(&mut sought)? {
            None => {
                self.sought = Some(sought);
                return Ok(String::new());
            }
            Some(Writer::Instruction(retired, writes)) => {
                return Ok(self.step(sought, &retired, &writes, view));
            }
            Some(Writer::Outside) => "was written by the debugger or the host".into(),
            Some(Writer::Launch) if sought.location.is_memory() => "has never been written".into(),
            Some(Writer::Launch) => "is as it was at the wave's launch: no instruction has written it".into(),
            Some(Writer::HistoryStart(None)) => {
                "was there when the run began: no instruction has written it".into()
            }
            Some(Writer::HistoryStart(Some(why))) => format!("was there where history starts: {why}"),
        };
        let value = Value { location: Some(sought.location), bits: sought.bits, meaning: self.meaning };
        Ok(format!("{}{} {ending}.\n", self.gap(), self.show(value, Some(sought.focus.lane))))
    }

    fn step(&mut self, sought: Sought, retired: &Retired, writes: &[Write], view: &View) -> String {
        // Of a register's two halves, one that is not finite is the one to explain.
        let write = writes.iter().find(|write| self.non_finite(write.result).is_some()).unwrap_or(&writes[0]);
        let (lane, result) = (write.lane, self.typed(write.result, sought.location));
        let sought_at = |value: Value| {
            let location = value.location?;
            let focus =
                Focus { wave: retired.wave.id, lane: location.lane().or(lane).unwrap_or(sought.focus.lane) };
            Some((
                Sought { focus, location, bits: value.bits, before: retired.tick, passes_carriers: false },
                value.meaning,
            ))
        };
        let next = match &write.cause {
            Cause::Copy(source) => {
                let source = self.typed_as(*source, result);
                let verb = match [source, result].map(|value| value.location.is_some_and(Location::is_memory))
                {
                    [true, false] => "loaded",
                    [false, true] => "stored",
                    _ => "copied",
                };
                Next::Follow(source, format!("{verb} from {}", name(source.location, lane)))
            }
            Cause::OutOfRange => Next::End("since the address is out of range".into()),
            Cause::Computed(inputs) => self.through(result, inputs, lane),
        };
        // An unrolled loop has the same instruction of a line at many addresses.
        let place =
            view.line_at(retired.pc).map(ToString::to_string).unwrap_or_else(|| retired.pc.to_string());
        let turns =
            self.turns.entry((place, retired.text.split(' ').next().unwrap_or_default().into())).or_default();
        *turns += 1;
        let is_repeated = *turns > MOST_TURNS;
        let how = match next {
            Next::Follow(source, how) => {
                let is_carried = is_repeated && self.can_be_carried(source);
                self.sought =
                    sought_at(source).map(|(sought, _)| Sought { passes_carriers: is_carried, ..sought });
                self.meaning = source.meaning;
                if is_repeated {
                    self.has_unlisted = true;
                    return String::new();
                }
                how
            }
            Next::End(how) => how,
        };
        let who = lane.map_or(String::new(), |lane| format!(" lane {lane}"));
        let mut text = format!(
            "{}{}{who}, {}: {}, {how}: `{}`\n",
            self.gap(),
            retired.wave,
            view.describe(retired.pc),
            self.show(result, lane),
            retired.text
        );
        if let (Cause::Computed(inputs), None) = (&write.cause, self.sought) {
            self.inputs = inputs.iter().copied().map(sought_at).collect();
            for (number, &input) in (1..).zip(inputs).filter(|_| self.inputs.iter().any(Option::is_some)) {
                let _ = writeln!(text, "  input {number}: {}", self.show(input, lane));
            }
        }
        text
    }

    /// Goes on to the input that has passed a NaN or an infinity on, if one has.
    fn through(&self, result: Value, inputs: &[Value], lane: Option<u8>) -> Next {
        if !inputs.is_empty() && inputs.iter().all(|input| input.location.is_none()) {
            return Next::End("a constant".into());
        }
        let result = self.typed_as(result, Value { meaning: self.meaning, ..result });
        let Some(special) = self.non_finite(result) else { return Next::End("computed".into()) };
        let has_floats =
            inputs.iter().any(|input| matches!(input.meaning, Meaning::Number(it) if it.is_float()));
        let candidates =
            inputs.iter().flat_map(|&input| if has_floats { vec![input] } else { as_floats(input, result) });
        let mut candidates = Vec::from_iter(candidates.filter(|input| input.location.is_some()));
        // Where a sum and its new term are both NaN, the sum has the older one.
        candidates.sort_by_key(|input| input.location != result.location);
        let find =
            |wanted: fn(f64) -> bool| candidates.iter().find(|&&it| self.non_finite(it).is_some_and(wanted));
        let kind = if special.is_nan() { "NaN" } else { "infinity" };
        match (find(f64::is_nan).filter(|_| special.is_nan()), find(f64::is_infinite)) {
            (None, Some(&infinity)) if special.is_nan() => {
                let all = Vec::from_iter(inputs.iter().take(4).map(|&input| self.show(input, lane)));
                let from = if inputs.len() > all.len() { self.show(infinity, lane) } else { all.join(", ") };
                Next::Follow(infinity, format!("and the NaN arises here, from {from}"))
            }
            (Some(&input), _) | (None, Some(&input)) => {
                Next::Follow(input, format!("passed on from {}", self.show(input, lane)))
            }
            (None, None) => Next::End(format!("and the {kind} arises here")),
        }
    }

    fn can_be_carried(&self, value: Value) -> bool {
        let in_register =
            value.location.is_some_and(|it| matches!(it.storage, Storage::Vgprs(_) | Storage::Agprs(_)));
        in_register
            && matches!(value.meaning, Meaning::Number(Element::F32 | Element::F64))
            && self.non_finite(value).is_some()
    }

    fn non_finite(&self, value: Value) -> Option<f64> {
        let Meaning::Number(element) = value.meaning else { return None };
        decode(element, value.bits, self.chip).filter(|number| !number.is_finite())
    }

    /// A result that is all of the value that was sought means what that does.
    fn typed(&self, result: Value, sought: Location) -> Value {
        self.typed_as(result, Value { location: Some(sought), bits: 0, meaning: self.meaning })
    }

    /// Gives plain bits the meaning of another value of their size.
    fn typed_as(&self, value: Value, other: Value) -> Value {
        let bytes = |value: Value| value.location.map(|location| location.bytes as usize);
        let fits = match other.meaning {
            Meaning::Number(element) => bytes(value) == Some(element.bytes()),
            _ => bytes(value) == bytes(other),
        };
        if value.meaning == Meaning::Bits && fits { Value { meaning: other.meaning, ..value } } else { value }
    }

    fn show(&self, Value { location, bits, meaning }: Value, lane: Option<u8>) -> String {
        let text = describe(meaning, bits, location.map_or(4, |location| location.bytes), self.chip);
        match (location, meaning, lane) {
            (None, ..) => format!("the constant {text}"),
            (Some(location), Meaning::Mask, Some(lane)) => {
                let own =
                    u64::from(lane).checked_sub(8 * (location.offset % 4)).map_or(0, |bit| bits >> bit & 1);
                format!("{location} = {text} ({own} for this lane)")
            }
            _ => format!("{} = {text}", name(location, lane)),
        }
    }

    /// The line that stands for the steps that were not listed.
    fn gap(&mut self) -> String {
        if std::mem::take(&mut self.has_unlisted) {
            "… more steps of the same kind …\n".into()
        } else {
            String::new()
        }
    }
}

/// With its lane, if that is another.
fn name(location: Option<Location>, lane: Option<u8>) -> String {
    let Some(location) = location else { return "a constant".into() };
    match location.lane().filter(|&own| Some(own) != lane) {
        Some(other) => format!("{location} of lane {other}"),
        None => location.to_string(),
    }
}

/// The floats that an input of an integer operation may be. Compilers use those for `fabs` and `copysign`, and to
/// convert bf16.
fn as_floats(input: Value, result: Value) -> Vec<Value> {
    let Some(location) =
        input.location.filter(|it| it.storage != Storage::Scc && input.meaning != Meaning::Mask)
    else {
        return Vec::new();
    };
    let readings: &[(Element, u32)] = match result.meaning {
        Meaning::Number(Element::F16) => &[(Element::F16, 0), (Element::F16, 2)],
        Meaning::Number(Element::F32 | Element::Bf16) => &[(Element::F32, 0), (Element::Bf16, 0)],
        _ => &[],
    };
    let reading = |&(element, start): &(Element, u32)| {
        let end = start + element.bytes() as u32;
        let bits = input.bits >> (8 * start) & u64::MAX >> (64 - 8 * element.bytes());
        // A mask such as 0x7fffffff has the bits of a NaN.
        let is_mask = matches!(input.bits, 0x7fff | 0xffff | 0x7fff_ffff | 0xffff_0000 | 0xffff_ffff);
        let value =
            Value { location: Some(location.part(start..end)), bits, meaning: Meaning::Number(element) };
        (end <= location.bytes && !is_mask).then_some(value)
    };
    readings.iter().filter_map(reading).collect()
}
