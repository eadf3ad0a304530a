//! The vector ALU. The tables say what an operation does to one lane; this file binds it to an instruction.

mod convert;
mod direct;
mod division;
mod float;
mod formula;
mod general;
mod integer;
mod operation;
mod plan;

use half::f16;

use super::access::Memory;
use super::action::{Action, Outcome, Prepared, straight};
use super::operand::{Context, Source, Uniform};
use crate::amdgpu::isa::{Encoding, Field, Operand, Role, Select, Unused};
use crate::sim::wave::{Wave, slot};
use formula::Kind;
use general::{Destination, Extract, General, Indexing, Input, Part, Rest};
use operation::{Flush, Operation, hot, op};

pub use float::{larger, smaller};
pub use formula::Lane;

const SOURCES: [Role; 3] = [Role::Src0, Role::Src1, Role::Src2];

pub fn prepare(context: &Context) -> Prepared {
    if let Some(inst) = &context.inst.dual {
        return Some(pair(context, single(context)?, single(&Context { inst, ..*context })?));
    }
    match context.name().strip_prefix("v_pk_") {
        Some(name) => Some(pair(context, packed(context, name, false)?, packed(context, name, true)?)),
        None => {
            let general = single(context)?;
            let shortcut = plan::shortcut(&general, context.halves());
            Some(straight(general, shortcut))
        }
    }
}

/// `name` is without its `v_` or `s_`.
fn operation(context: &Context, name: &str) -> Option<Operation> {
    let by_whole_name = [convert::table, integer::table, float::special];
    if let Some(operation) = by_whole_name.iter().find_map(|table| table(context, name)) {
        return Some(operation);
    }
    let (stem, suffix) = name.rsplit_once('_')?;
    if let Some(relation) = stem.strip_prefix("cmp_").or(stem.strip_prefix("cmpx_")) {
        return comparison(relation, suffix);
    }
    match suffix {
        "f16" => float::table::<f16>(context, stem),
        "f32" => float::table::<f32>(context, stem),
        "f64" => float::table::<f64>(context, stem),
        "u16" => integer::arithmetic::<u16>(stem),
        "i16" => integer::arithmetic::<i16>(stem),
        "u32" => integer::arithmetic::<u32>(stem),
        "i32" => integer::arithmetic::<i32>(stem),
        "b16" => integer::bitwise::<u16>(stem),
        "b32" => integer::bitwise::<u32>(stem),
        _ => None,
    }
}

fn comparison(relation: &str, suffix: &str) -> Option<Operation> {
    fn of<T: Lane + PartialOrd>(relation: &str) -> Option<Operation> {
        if relation == "class" {
            let format = T::KIND.format()?;
            let test = op(move |a: T, classes: u16| float::is_in(format, a.to_lane(), classes.into()));
            return Some(test.flushing(Flush::Never));
        }
        // Whether it holds for less, equal, greater and unordered.
        let holds = |relation| match relation {
            "f" => Some([false, false, false, false]),
            "lt" => Some([true, false, false, false]),
            "eq" => Some([false, true, false, false]),
            "le" => Some([true, true, false, false]),
            "gt" => Some([false, false, true, false]),
            "lg" | "ne" => Some([true, false, true, false]),
            "ge" => Some([false, true, true, false]),
            "o" => Some([true, true, true, false]),
            "u" => Some([false, false, false, true]),
            "t" | "tru" => Some([true, true, true, true]),
            _ => None,
        };
        let [less, equal, greater, unordered] =
            holds(relation).or_else(|| Some(holds(relation.strip_prefix('n')?)?.map(|holds| !holds)))?;
        Some(hot(move |a: T, b: T| {
            less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & a.partial_cmp(&b).is_none()
        }))
    }
    match suffix {
        "f16" => of::<f16>(relation),
        "f32" => of::<f32>(relation),
        "f64" => of::<f64>(relation),
        "u16" => of::<u16>(relation),
        "i16" => of::<i16>(relation),
        "u32" => of::<u32>(relation),
        "i32" => of::<i32>(relation),
        "u64" => of::<u64>(relation),
        "i64" => of::<i64>(relation),
        _ => None,
    }
}

/// An instruction with one result for each lane, or a scalar one on floats.
fn single(context: &Context) -> Option<General> {
    let (inst, name) = (context.inst, context.name());
    let scalar = name.strip_prefix("v_s_").or(name.strip_prefix("s_"));
    if scalar.is_some_and(|name| !name.contains("_f16") && !name.contains("_f32")) {
        return None;
    }
    let name = scalar.or(name.strip_prefix("v_"))?;
    let operation = operation(context, name)?;

    let mut inputs = Vec::new();
    for (index, &kind) in operation.inputs.iter().enumerate().filter(|(_, kind)| **kind != Kind::Absent) {
        inputs.push(match SOURCES.get(index) {
            Some(&role) => input(context, inst.operand(role).or(inst.operand(Role::Dst))?, kind, index)?,
            None => Input::new(Source::Uniform(Uniform::slot(slot::VCC)), kind, Extract::All),
        });
    }

    let mut masks = [slot::DISCARD; 2];
    let mask_role = if operation.output == Kind::Absent { Role::Dst } else { Role::Carry };
    if operation.has_bit && inst.operand(mask_role).is_some() {
        masks[0] = context.written_slot(mask_role)?;
    }
    if name.starts_with("cmpx_") {
        masks[1] = slot::EXEC;
    }
    let destination = match (scalar.is_some(), operation.output) {
        (true, Kind::Absent) => Destination::Scalar(slot::SCC),
        (true, _) => Destination::Scalar(context.written_slot(Role::Dst)?),
        (false, Kind::Absent) => Destination::Nowhere,
        (false, kind) => {
            let (part, rest) = result_part(context, kind, inputs.len())?;
            Destination::Vector { register: context.register(Role::Dst)?, part, rest }
        }
    };
    let indexing: Option<Indexing> = match name {
        "movrels_b32" => Some(|m0| [m0, 0, 0, 0]),
        "movreld_b32" => Some(|m0| [0, 0, 0, m0]),
        "movrelsd_b32" => Some(|m0| [m0, 0, 0, m0]),
        "movrelsd_2_b32" => Some(|m0| [m0 & 0x3ff, 0, 0, m0 >> 16 & 0x3ff]),
        _ => None,
    };
    let clamp = inst.field(Field::Clamp) != 0 && operation.output != Kind::Absent;
    if clamp && matches!(operation.output, Kind::Integer { bits: 64, .. }) {
        return None;
    }
    let scale = [None, Some(2.0), Some(4.0), Some(0.5)][inst.field(Field::Omod) as usize % 4];
    Some(General { operation, inputs, destination, masks, dpp: inst.dpp(), clamp, scale, indexing })
}

impl Input {
    fn new(source: Source, kind: Kind, extract: Extract) -> Self {
        Self { source, kind, extract, keep: u64::MAX, flip: 0 }
    }

    fn with_sign(self, abs: bool, neg: bool) -> Self {
        let sign = 1 << (self.kind.bits() - 1);
        Self { keep: if abs { !sign } else { u64::MAX }, flip: if neg { sign } else { 0 }, ..self }
    }
}

impl From<Select> for Part {
    fn from(select: Select) -> Self {
        match select {
            Select::Byte(index) => Self::byte(index.into()),
            Select::Word(index) => Self::half(index == 1),
            Select::Dword => Self::WHOLE,
        }
    }
}

fn input(context: &Context, operand: &Operand, kind: Kind, index: usize) -> Option<Input> {
    let (inst, name, source) = (context.inst, context.name(), Source::of(operand)?);
    let is_packed = inst.opcode.encoding == Encoding::Vop3p;
    if kind == Kind::Halves {
        let parts = if is_packed { [operand.high, operand.high_hi] } else { [false, true] };
        let neg_hi = if is_packed { operand.neg_hi } else { operand.neg };
        return Some(Input {
            keep: if operand.abs { 0x7fff_7fff } else { u64::MAX },
            flip: u64::from(operand.neg) << 15 | u64::from(neg_hi) << 31,
            ..Input::new(source, kind, Extract::Halves(parts.map(Part::half)))
        });
    }
    let selected =
        inst.sdwa().and_then(|sdwa| sdwa.src.get(index).copied()).filter(|&select| select != Select::Dword);
    let unsigned = |part| Extract::Part { part, signed: false };
    let extract = match (selected, kind.bits()) {
        (Some(select), _) => Extract::Part { part: select.into(), signed: operand.sext },
        _ if name.contains("_mix") && operand.high_hi => Extract::Widened(Part::half(operand.high)),
        (_, 8) => unsigned(Part::byte(inst.field(Field::SrcByteSel))),
        (_, 16) => unsigned(Part::half(operand.high)),
        // The shift of `v_alignbit_b32` and `v_alignbyte_b32` may be half of a register.
        _ if operand.high && name.starts_with("v_align") => unsigned(Part::half(true)),
        _ => Extract::All,
    };
    let input = Input::new(source, kind, extract);
    // In an integer dot product NEG says that the elements are signed.
    let is_number = kind != Kind::Bit && (kind.format().is_some() || !is_packed);
    Some(if is_number { input.with_sign(operand.abs || operand.neg_hi, operand.neg) } else { input })
}

/// Where in its dword a result goes.
fn result_part(context: &Context, kind: Kind, inputs: usize) -> Option<(Part, Rest)> {
    let (inst, name) = (context.inst, context.name());
    if let Some(sdwa) = inst.sdwa() {
        let rest = match sdwa.unused {
            Unused::Pad => Rest::Zero,
            Unused::Sext => Rest::Sign,
            Unused::Preserve => Rest::Keep,
        };
        return Some((sdwa.dst.into(), rest));
    }
    Some(match kind.bits() {
        8 => (Part::byte(inst.field(Field::OpSel) >> 2 & 3), Rest::Keep),
        16 => {
            let high = inst.operand(Role::Dst)?.high || name.contains("mixhi");
            let is_old = inputs < 3 && !name.contains("_nc_i16") && !name.contains("_pk_")
                || ["legacy", "_mac_", "_madak_", "_madmk_"]
                    .iter()
                    .any(|old| inst.opcode.mnemonic.contains(old));
            let zeroes = context.quirks.zeroes_high_half && is_old && !high;
            (Part::half(high), if zeroes { Rest::Zero } else { Rest::Keep })
        }
        _ => (Part::WHOLE, Rest::Zero),
    })
}

/// The low or the `high` half of a packed instruction.
fn packed(context: &Context, name: &str, high: bool) -> Option<General> {
    let inst = context.inst;
    let operation = match name {
        "mov_b32" if high => hot(|_: u32, b: u32| b),
        _ => operation(context, name)?,
    };
    let mut inputs = Vec::new();
    for (role, &kind) in SOURCES.into_iter().zip(&operation.inputs).filter(|(_, kind)| **kind != Kind::Absent)
    {
        let operand = inst.operand(role)?;
        let upper = match inst.opcode.encoding {
            Encoding::Vop3p if high && name != "mov_b32" => operand.high_hi,
            Encoding::Vop3p => operand.high,
            _ => high,
        };
        let source = Source::of(operand)?;
        let input = match kind.bits() {
            32 => Input::new(source.dword(upper.into()), kind, Extract::All),
            _ => Input::new(source, kind, Extract::Part { part: Part::half(upper), signed: false }),
        };
        inputs.push(input.with_sign(false, if high { operand.neg_hi } else { operand.neg }));
    }
    let register = context.register(Role::Dst)?;
    let destination = match operation.output.bits() {
        32 => {
            Destination::Vector { register: register.plus(high.into()), part: Part::WHOLE, rest: Rest::Zero }
        }
        _ => Destination::Vector { register, part: Part::half(high), rest: Rest::Keep },
    };
    let (masks, clamp) = ([slot::DISCARD; 2], inst.field(Field::Clamp) != 0);
    Some(General {
        operation,
        inputs,
        destination,
        masks,
        dpp: inst.dpp(),
        clamp,
        scale: None,
        indexing: None,
    })
}

/// Two operations that both read before either writes.
fn pair(context: &Context, x: General, y: General) -> Box<dyn Action> {
    let in_turn = |first, second| {
        Some(plan::shortcut(first, context.halves())?.then(plan::shortcut(second, context.halves())?))
    };
    let shortcut = match (x.overwrites_input_of(&y), y.overwrites_input_of(&x)) {
        (false, _) => in_turn(&x, &y),
        (true, false) => in_turn(&y, &x),
        (true, true) => None,
    };
    straight(Together([x, y]), shortcut)
}

struct Together([General; 2]);

impl Action for Together {
    fn run(&self, wave: &mut Wave, _: &mut dyn Memory) -> Outcome {
        let [x, y] = &self.0;
        let (x_results, y_results) = (x.compute(wave), y.compute(wave));
        match (x.commit(wave, &x_results), y.commit(wave, &y_results)) {
            (Outcome::Next, outcome) | (outcome, _) => outcome,
        }
    }

    fn new_nans(&self, wave: &Wave) -> u64 {
        self.0[0].new_nans(wave) | self.0[1].new_nans(wave)
    }
}
