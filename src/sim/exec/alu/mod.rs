//! The vector ALU. The tables say what an operation does to one lane; this file binds it to an instruction.

mod compare;
mod convert;
mod dataflow;
mod direct;
mod division;
mod float;
mod formula;
mod general;
mod integer;
mod kernel;
mod operands;
mod operation;
mod plan;
mod staged;
mod transcendental;

use half::f16;

use super::action::{Prepared, plain};
use super::operand::{Context, Source, Uniform};
use crate::amdgpu::isa::{Encoding, Field, Operand, Role, Select, Type, Unused};
use crate::sim::wave::slot;
use formula::Kind;
use general::General;
use operands::{Destination, Extract, Indexing, Input, Part, Rest};
use operation::{Operation, hot};

pub use dataflow::dataflow;
pub use float::{larger, smaller};
pub use formula::Lane;

const SOURCES: [Role; 3] = [Role::Src0, Role::Src1, Role::Src2];

pub fn prepare(context: &Context) -> Prepared {
    if context.name() == "v_mqsad_u32_u8" {
        return quad_sad(context);
    }
    Some(match halves(context)? {
        (only, None) => plan::alone(only, context.lanes),
        (first, Some(second)) => plan::together(first, second, context.lanes),
    })
}

/// A dual or a packed instruction has two.
fn halves(context: &Context) -> Option<(General, Option<General>)> {
    Some(match (&context.inst.dual, context.name().strip_prefix("v_pk_")) {
        (Some(inst), _) => (single(context)?, Some(single(&Context { inst, ..*context })?)),
        (None, Some(name)) => (packed(context, name, false)?, Some(packed(context, name, true)?)),
        (None, None) => (single(context)?, None),
    })
}

/// `name` is without its `v_` or `s_`.
fn operation(context: &Context, name: &str) -> Option<Operation> {
    let by_whole_name = [convert::table, integer::table, float::special];
    if let Some(operation) = by_whole_name.iter().find_map(|table| table(context, name)) {
        return Some(operation);
    }
    let (stem, suffix) = name.rsplit_once('_')?;
    if let Some(relation) = stem.strip_prefix("cmp_").or(stem.strip_prefix("cmpx_")) {
        return compare::table(relation, suffix);
    }
    match suffix {
        "f16" => float::halves(stem).or_else(|| float::table::<f16>(context, stem)),
        "bf16" if context.inst.field(Field::Clamp) | context.inst.field(Field::Omod) == 0 => {
            float::brains(stem)
        }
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
    let count = operation.inputs.iter().filter(|&&kind| kind != Kind::Absent).count();
    for (index, &kind) in operation.inputs[..count].iter().enumerate() {
        inputs.push(match operation.hidden.filter(|_| index + 1 == count) {
            Some(slot) => Input::new(Source::Uniform(Uniform::slot(slot)), kind, Extract::All),
            None => {
                input(context, inst.operand(*SOURCES.get(index)?).or(inst.operand(Role::Dst))?, kind, index)?
            }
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
            let (part, rest) = result_part(context, kind, count - usize::from(operation.hidden.is_some()))?;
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
    // A 64-bit integer does not fit the path that clamps others, so its operation looks at CLAMP itself.
    let is_clamped = !matches!(operation.output, Kind::Absent | Kind::Integer { bits: 64, .. });
    let clamp = is_clamped && inst.field(Field::Clamp) != 0;
    let scale = [None, Some(2.0), Some(4.0), Some(0.5)][inst.field(Field::Omod) as usize % 4];
    Some(General { operation, inputs, destination, masks, dpp: inst.dpp(), clamp, scale, indexing })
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
        // A bf16 is the top half of an f32.
        _ if operand.ty == Type::Bf16 && name.contains("_mix") => {
            Extract::Halves([Part::NOTHING, Part::half(operand.high)])
        }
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
            let is_old =
                inputs < 3 && !name.contains("_nc_i16") && !name.contains("_pk_") && !name.contains("_sr_")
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

/// `v_mqsad_u32_u8`, the one operation with four dwords for each lane.
fn quad_sad(context: &Context) -> Prepared {
    let [bytes, reference, sums] = SOURCES.map(|role| context.source(role));
    let (bytes, reference, sums, result) = (bytes?, reference?, sums?, context.register(Role::Dst)?);
    let greatest = if context.inst.field(Field::Clamp) == 0 { i64::MAX } else { u32::MAX.into() };
    Some(plain(move |wave| {
        let [low, high, reference] = [bytes, bytes.dword(1), reference].map(|source| source.column(wave));
        for (at, mut sums) in [0, 1, 2, 3].map(|at| (at, sums.dword(at).column(wave))) {
            for (lane, sum) in sums.iter_mut().enumerate() {
                let window = (u64::from(high[lane]) << 32 | u64::from(low[lane])) >> (8 * at);
                *sum = (integer::sad(window as u32, reference[lane], 8, true) + i64::from(*sum)).min(greatest)
                    as u32;
            }
            result.plus(at.into()).write(wave, wave.exec(), &sums);
        }
    }))
}
