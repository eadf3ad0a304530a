//! Loads, stores and atomics: how an address is made is independent of what is done there.

mod address;
mod atomic;
mod buffer;
mod direct;
mod places;
mod scalar;
mod transfer;

use super::action::{Prepared, straight};
use super::operand::Context;
use crate::amdgpu::isa::{Encoding, Field, Role};
use address::{Addressing, PerLane};
use transfer::{Transfer, Width, Work};

pub fn prepare(context: &Context) -> Prepared {
    if context.inst.opcode.encoding == Encoding::Smem {
        return scalar::prepare(context);
    }
    let (_, name) = context.name().split_once('_')?;
    let beyond_us = ["format", "_tr_", "src2", "gs_reg"].iter().any(|word| name.contains(word));
    if beyond_us || context.inst.field(Field::Gds) != 0 || context.inst.field(Field::Tfe) != 0 {
        return None;
    }
    let (width, work) = work(context, name)?;
    let addressing = Addressing::new(context, width.bytes)?;
    let dwords = width.bytes.div_ceil(4) as usize * if name.contains("2addr") { 2 } else { 1 };
    let transfer = Transfer { addressing, width, dwords, work };
    let shortcut = direct::shortcut(&transfer, context.lanes);
    Some(straight(transfer, shortcut))
}

/// `name` is without its `ds_`, `global_` and so on.
fn work(context: &Context, name: &str) -> Option<(Width, Work)> {
    let dword = Width { bytes: 4, signed: false };
    let (result, data) = (context.register(Role::Dst), context.register(Role::Data));
    let second = context.register(Role::Data1);
    let verb = name.split('_').next()?;
    match verb {
        "append" => Some((dword, Work::Count { step: 1, result: result? })),
        "consume" => Some((dword, Work::Count { step: u32::MAX, result: result? })),
        "load" | "store" => {
            let width = name.split('_').find_map(Width::named)?;
            let shift = if name.contains("d16_hi") { 16 } else { 0 };
            let lds = Addressing::Lds {
                per_lane: PerLane::Number(width.bytes.next_power_of_two().max(4)),
                from_m0: true,
                offset: context.inst.offset() as u32,
                second: None,
            };
            let work = match (verb, name.contains("_lds_") || context.inst.field(Field::Lds) != 0) {
                ("load", true) => Work::ToLds(lds),
                ("load", false) => Work::Load { result: result?, d16: name.contains("d16"), shift },
                (_, true) => Work::FromLds(lds),
                (_, false) => Work::Store { data: [data?, second.or(data)?], shift },
            };
            Some((width, work))
        }
        _ => {
            let plain = ["atomic_", "rtn_", "2addr_", "stride64_"]
                .iter()
                .fold(name.to_owned(), |name, word| name.replace(word, ""));
            let (bytes, update) = atomic::named(&plain)?;
            let operands = [data?, second.unwrap_or(data?.plus(bytes as usize / 4))];
            Some((Width { bytes, ..dword }, Work::Atomic { update, operands, result }))
        }
    }
}
