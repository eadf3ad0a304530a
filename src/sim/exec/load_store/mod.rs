//! Loads, stores and atomics: how an address is made is independent of what is done there.

mod address;
mod atomic;
mod buffer;
mod channel;
mod dataflow;
mod direct;
mod formatted;
mod offsets;
mod places;
mod register_block;
mod regular_lds;
mod scalar;
mod transfer;
mod transpose;
mod window;

use super::action::{Prepared, straight};
use super::effect::Dataflow;
use super::operand::Context;
use crate::amdgpu::isa::{Encoding, Field, Role};
use address::{Addressing, PerLane};
use dataflow::TransferFlow;
use register_block::RegisterBlock;
use transfer::{Transfer, Width, Work};
use transpose::Transposition;

pub fn prepare(context: &Context) -> Prepared {
    if context.inst.opcode.encoding == Encoding::Smem {
        return scalar::prepare(context);
    }
    let (_, name) = context.name().split_once('_')?;
    if name.contains("gs_reg") || context.inst.field(Field::Gds) != 0 || context.inst.field(Field::Tfe) != 0 {
        return None;
    }
    if name.contains("format") {
        return formatted::prepare(context, lds_side(context, 4));
    }
    if name.ends_with("_block") {
        return Some(straight(RegisterBlock::new(context)?, None));
    }
    let transfer = transfer(context, name)?;
    let shortcut = direct::shortcut(&transfer, context.lanes);
    Some(straight(transfer, shortcut))
}

/// For the vector memory instructions that move bytes as they are, and for atomics.
pub fn dataflow(context: &Context) -> Option<Box<dyn Dataflow>> {
    match context.name().split_once('_')? {
        ("s", _) => None,
        (_, name) if name.contains("format") => None,
        (_, name) if name.ends_with("_block") => Some(Box::new(RegisterBlock::new(context)?)),
        (_, name) => Some(Box::new(TransferFlow::new(transfer(context, name)?, name))),
    }
}

fn transfer(context: &Context, name: &str) -> Option<Transfer> {
    let (width, work) = work(context, name)?;
    let addressing = Addressing::new(context, width.bytes)?;
    let dwords = width.bytes.div_ceil(4) as usize * if name.contains("2addr") { 2 } else { 1 };
    Some(Transfer { addressing, width, dwords, work })
}

/// `name` is without its `ds_`, `global_` and so on.
fn work(context: &Context, name: &str) -> Option<(Width, Work)> {
    let dword = Width { bytes: 4, signed: false };
    let (result, data) = (context.register(Role::Dst), context.register(Role::Data));
    let second = context.register(Role::Data1);
    let verb = name.split('_').next()?;
    if let Some(transposition) = Transposition::new(context) {
        return Some((
            Width { bytes: transposition.bytes, ..dword },
            Work::Transpose { result: result?, transposition },
        ));
    }
    if name.contains("_src2_") {
        let (bytes, update) = atomic::named(&name.replace("src2_", ""))?;
        let (address, distance) = (context.register(Role::Address)?, context.inst.offset() as u32);
        return Some((Width { bytes, ..dword }, Work::Combine { update, address, distance }));
    }
    match verb {
        "append" => Some((dword, Work::Count { step: 1, result: result? })),
        "consume" => Some((dword, Work::Count { step: u32::MAX, result: result? })),
        "load" | "store" => {
            let width = name.split('_').find_map(Width::named)?;
            let shift = if name.contains("d16_hi") { 16 } else { 0 };
            let work = match (verb, lds_side(context, width.bytes)) {
                ("load", Some(lds)) => Work::ToLds(lds),
                ("load", None) => Work::Load { result: result?, d16: name.contains("d16"), shift },
                (_, Some(lds)) => Work::FromLds(lds),
                (_, None) => Work::Store { data: [data?, second.or(data)?], shift },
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

/// For a transfer between memory and LDS, the addresses in LDS.
fn lds_side(context: &Context, bytes: u32) -> Option<Addressing> {
    if context.name().contains("_async_") {
        let per_lane = PerLane::Offset(context.register(Role::Data)?);
        return Some(Addressing::Lds {
            per_lane,
            from_m0: false,
            offset: context.inst.offset() as u32,
            second: None,
        });
    }
    (context.name().contains("_lds_") || context.inst.field(Field::Lds) != 0).then(|| Addressing::Lds {
        per_lane: PerLane::Number(bytes.next_power_of_two().max(4)),
        from_m0: true,
        offset: context.inst.offset() as u32,
        second: None,
    })
}
