//! The dataflow of vector ALU instructions.

use std::ops::Range;

use super::formula::Kind;
use super::general::General;
use super::halves;
use super::operands::{Destination, Extract, Input, Part, Rest};
use crate::model::{Cause, Element, Meaning, Value};
use crate::sim::exec::cross_lane::{Permutation, dpp_source};
use crate::sim::exec::effect::{Dataflow, Output, constant, copy};
use crate::sim::exec::operand::{Context, Source, Uniform};
use crate::sim::wave::{Wave, location_of_slot, slot};

/// The operations whose result is one of their inputs.
const MOVES: [&str; 3] = ["mov", "accvgpr", "cndmask"];
/// Those that compilers use to pack and unpack narrow values.
const PACKERS: [&str; 10] = ["pack", "perm", "lshl", "lshr", "ashr", "and", "or", "bfi", "bfe", "align"];

/// Each half has the name of its operation, without `v_` and `pk_`.
struct AluFlow(Vec<(General, &'static str)>);

pub fn dataflow(context: &Context) -> Option<Box<dyn Dataflow>> {
    let (first, second) = halves(context)?;
    let names = [context.name(), context.inst.dual.as_ref().map_or(context.name(), |it| it.opcode.operation)];
    let names = names.map(|name| name.trim_start_matches("v_").trim_start_matches("pk_"));
    Some(Box::new(AluFlow([first].into_iter().chain(second).zip(names).collect())))
}

impl AluFlow {
    /// Each with the half that gives it.
    fn results(&self, wave: &Wave) -> impl Iterator<Item = (Output, &(General, &'static str))> {
        self.0.iter().flat_map(move |half @ (general, name)| {
            let masks = general.masks.into_iter().filter(|_| general.operation.has_bit).filter_map(|slot| {
                let location = location_of_slot(slot, u32::from(wave.lanes()) / 8)?;
                Some(Output::new(location, u64::MAX >> (64 - wave.lanes())).meaning(Meaning::Mask))
            });
            result(general, name, wave).into_iter().chain(masks).map(move |output| (output, half))
        })
    }
}

impl Dataflow for AluFlow {
    fn outputs(&self, wave: &Wave) -> Vec<Output> {
        self.results(wave).map(|(output, _)| output).collect()
    }

    fn cause(&self, wave: &Wave, output: usize, lane: u8, part: Range<u32>) -> Cause {
        let (output, (general, name)) = self.results(wave).nth(output).expect("`outputs` has listed it");
        if output.meaning == Meaning::Mask && enabled(general, wave) >> lane & 1 == 0 {
            let exec = Source::Uniform(Uniform::slot(slot::EXEC));
            return Cause::Computed(vec![exec.value(wave, lane, output.value, Meaning::Mask)]);
        }
        let inputs =
            Vec::from_iter((0..general.inputs.len()).map(|index| values(general, name, index, wave, lane)));
        let starts_with = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        let may_copy = starts_with(&MOVES) || starts_with(&PACKERS) && part.len() < output.value.len();
        let within = part.start - output.value.start..part.end - output.value.start;
        let copied = may_copy.then(|| copied_from(general, &inputs, wave, lane, within)).flatten();
        copied.unwrap_or_else(|| Cause::Computed(inputs.concat()))
    }
}

fn enabled(general: &General, wave: &Wave) -> u64 {
    general.dpp.map_or(general.lanes(wave), |dpp| Permutation::new(dpp, wave.lanes()).enabled(wave.exec()))
}

fn meaning(kind: Kind, name: &str) -> Meaning {
    let is_untyped = ["_b16", "_b32", "_b64", "pack_b32_f16"].iter().any(|end| name.ends_with(end));
    let element = match kind {
        Kind::Bit => return Meaning::Mask,
        _ if is_untyped => None,
        Kind::Float(format) => Element::float(format.bits as usize / 8),
        Kind::Integer { bits: 16, .. } if name.contains("bf16") => Some(Element::Bf16),
        Kind::Integer { bits: 8, .. } if name.contains("fp8") => Some(Element::Fp8),
        Kind::Integer { bits: 8, .. } if name.contains("bf8") => Some(Element::Bf8),
        // These pack several narrower numbers.
        Kind::Integer { .. } if name.contains("cvt_pk") => None,
        Kind::Integer { bits, signed } => Element::integer(bits as usize / 8, signed),
        Kind::Halves | Kind::Absent => None,
    };
    element.map_or(Meaning::Bits, Meaning::Number)
}

fn bytes_of(part: Part) -> Range<u32> {
    part.start / 8..(part.start + part.bits) / 8
}

fn result(general: &General, name: &str, wave: &Wave) -> Option<Output> {
    let (kind, bits) = (general.operation.output, general.operation.output.bits());
    let output = match general.destination {
        Destination::Nowhere => return None,
        Destination::Scalar(slot) => Output::scalar(location_of_slot(slot, 4)?).holding(0..(bits / 8).max(1)),
        Destination::Vector { register, part, rest } => {
            let whole = register.plus(general.offsets(wave)[3]).location(0, (bits / 8).max(4));
            let value = bytes_of(Part { bits: if bits == 64 { bits } else { part.bits.min(bits) }, ..part });
            match rest {
                Rest::Keep if bits < 64 => Output::new(whole.part(bytes_of(part)), enabled(general, wave))
                    .holding(0..value.len() as u32),
                _ => Output::new(whole, enabled(general, wave)).holding(value),
            }
        }
    };
    let is_whole = output.value.len() as u32 * 8 == bits;
    Some(output.meaning(if is_whole { meaning(kind, name) } else { Meaning::Bits }))
}

/// What an input is made of: one value, or two halves.
fn values(general: &General, name: &str, index: usize, wave: &Wave, lane: u8) -> Vec<Value> {
    let Input { source, kind, extract, .. } = general.inputs[index];
    let lane = match general.dpp.filter(|_| index == 0) {
        Some(dpp) => dpp_source(dpp.control, lane)
            .filter(|&from| from < wave.lanes() && (dpp.fetch_inactive || wave.exec() >> from & 1 == 1)),
        None => Some(lane),
    };
    let Some(lane) = lane else { return vec![constant(0)] };
    let source = match source {
        Source::Vector(register) => Source::Vector(register.plus(general.offsets(wave)[index])),
        uniform => uniform,
    };
    // An estimate that the result only refines is not shown as a number, since a NaN in it means nothing.
    let own = if general.operation.meant.contains(&index) { meaning(kind, name) } else { Meaning::Bits };
    let value = |part, meaning| source.value(wave, lane, bytes_of(part), meaning);
    let half = match () {
        _ if name.contains("bf16") => Element::Bf16,
        _ if name.contains("f16") => Element::F16,
        _ if name.contains("i16") => Element::I16,
        _ => Element::U16,
    };
    match extract {
        Extract::All if kind == Kind::Bit => {
            vec![value(Part { start: 0, bits: wave.lanes().into() }, Meaning::Mask)]
        }
        Extract::All => vec![value(Part { start: 0, bits: kind.bits() }, own)],
        Extract::Part { part, .. } if part.bits >= kind.bits() => {
            vec![value(Part { bits: kind.bits(), ..part }, own)]
        }
        Extract::Part { part, .. } => vec![value(part, Meaning::Bits)],
        Extract::Widened(part) => vec![value(part, Meaning::Number(Element::F16))],
        Extract::Halves(parts) => parts
            .into_iter()
            .filter(|part| part.bits > 0)
            .map(|part| value(part, Meaning::Number(half)))
            .collect(),
    }
}

/// A copy, if some bytes of the result are those of one register, and would change with them.
fn copied_from(
    general: &General,
    inputs: &[Vec<Value>],
    wave: &Wave,
    lane: u8,
    part: Range<u32>,
) -> Option<Cause> {
    let (read, at) = (general.compute(wave).inputs, usize::from(lane));
    let ones = u64::MAX >> (64 - 8 * part.len());
    let result = |index: usize, flipped: u64| {
        let (mut inputs, mut results) = (read, [0; 64]);
        inputs[index][at] ^= flipped;
        (general.operation.lane_by_lane)(1 << lane, &inputs, &mut results);
        results[at] >> (8 * part.start) & ones
    };
    let (plain, mut sources) = (result(0, 0), Vec::new());
    for (index, (input, values)) in general.inputs.iter().zip(inputs).enumerate() {
        let [Value { location: Some(location), meaning, .. }] = values[..] else { continue };
        let is_unchanged = meaning != Meaning::Mask && (input.keep, input.flip) == (u64::MAX, 0);
        for start in
            (0..location.bytes).filter(|start| is_unchanged && start + part.len() as u32 <= location.bytes)
        {
            if read[index][at] >> (8 * start) & ones == plain
                && result(index, ones << (8 * start)) == plain ^ ones
            {
                sources.push(location.part(start..start + part.len() as u32));
            }
        }
    }
    (sources.len() == 1 && !general.clamp && general.scale.is_none()).then(|| copy(sources[0]))
}
