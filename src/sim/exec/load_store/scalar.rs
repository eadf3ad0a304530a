//! Scalar memory instructions.

use super::atomic::{self, Update};
use super::buffer::Resource;
use super::transfer::{Width, words};
use crate::amdgpu::isa::{Field, Role};
use crate::model::translated;
use crate::sim::exec::access::{Access, Direction, Fault, Memory, Segment};
use crate::sim::exec::action::{Action, Needs, Outcome, Prepared, Shortcut, straight};
use crate::sim::exec::host::{Compiled, Step};
use crate::sim::exec::operand::{Context, Uniform};
use crate::sim::wave::{Wave, slot};

/// The size of `s_load_b512`.
const MOST_BYTES: usize = 64;

#[derive(Clone)]
enum Base {
    Pointer(Uniform),
    Buffer(Resource),
}

#[derive(Clone)]
struct ScalarTransfer {
    base: Base,
    offset: Uniform,
    /// The bytes that `offset` counts in.
    offset_unit: u32,
    immediate: i64,
    width: Width,
    direction: Direction,
    data: Uniform,
    result: u8,
    update: Option<Update>,
}

pub fn prepare(context: &Context) -> Prepared {
    let name = context.name().strip_prefix("s_")?;
    let (name, unit) = name.strip_prefix("scratch_").map_or((name, 1), |name| (name, 64));
    let (base, name) = match name.strip_prefix("buffer_") {
        Some(name) => (Base::Buffer(Resource::new(context, Role::Base)?), name),
        None => (Base::Pointer(context.uniform(Role::Base)?), name),
    };
    let (direction, width, update) = match name.split_once('_')? {
        ("load", suffix) => (Direction::Read, Width::named(suffix)?, None),
        ("store", suffix) => (Direction::Write, Width::named(suffix)?, None),
        ("atomic", name) => {
            let (bytes, update) = atomic::named(name)?;
            (Direction::Atomic, Width { bytes, signed: false }, Some(update))
        }
        _ => return None,
    };
    let has_result = context.inst.operand(Role::Dst).is_some();
    let transfer = ScalarTransfer {
        base,
        offset: context.uniform_or_zero(Role::Offset)?,
        offset_unit: if context.inst.field(Field::ScaleOffset) == 0 { unit } else { width.bytes },
        immediate: context.inst.offset().into(),
        width,
        direction,
        data: context.uniform_or_zero(Role::Data)?,
        result: if has_result { context.written_slot(Role::Dst)? } else { slot::DISCARD },
        update,
    };
    let is_plain_load = direction == Direction::Read && width.bytes >= 4;
    let step = is_plain_load.then(|| Compiled::for_any_host(transfer.clone()));
    Some(straight(transfer, step.map(|step| Shortcut { steps: vec![step], needs: Needs::rows(0) })))
}

/// A load of dwords that are all in range and in one page.
impl Step for ScalarTransfer {
    #[inline(always)]
    fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool {
        let (address, count) = self.place(wave);
        let found =
            translated(address).filter(|_| count != 0).and_then(|address| memory.readable(address, count));
        let Some(bytes) = found.filter(|bytes| bytes.len() == self.width.bytes as usize) else {
            return false;
        };
        for (slot, dword) in (self.result..).zip(bytes.as_chunks().0) {
            wave.set_word(slot, u32::from_le_bytes(*dword));
        }
        true
    }
}

impl ScalarTransfer {
    /// The address, whose lowest bits the hardware ignores, and how many of the bytes are in range.
    fn place(&self, wave: &Wave) -> (u64, usize) {
        let offset = (u64::from(self.offset.word(wave)) * u64::from(self.offset_unit))
            .wrapping_add_signed(self.immediate);
        let (bytes, unit) = (u64::from(self.width.bytes), u64::from(self.width.bytes.min(4)));
        let (base, bytes) = match &self.base {
            Base::Pointer(pointer) => (pointer.pair(wave), bytes),
            Base::Buffer(resource) => {
                let descriptor = resource.read(wave);
                let size = u64::from(descriptor.records) * u64::from(descriptor.stride.max(1));
                (descriptor.base, bytes.min(size.saturating_sub(offset & !(unit - 1)).next_multiple_of(unit)))
            }
        };
        let address = base.wrapping_add(offset) & !(unit - 1);
        (translated(address).unwrap_or(address), bytes as usize)
    }

    /// `None` if it faults.
    fn transfer(&self, wave: &mut Wave, memory: &mut dyn Memory, address: u64, count: usize) -> Option<()> {
        let (mut bytes, dwords) = ([0; MOST_BYTES], self.width.bytes.div_ceil(4) as u8);
        let at = |offset: usize| translated(address.wrapping_add(offset as u64));
        let data = [0, 1, 2, 3].map(|index| self.data.dword(index).word(wave));
        match (&self.update, self.direction) {
            (Some(_), _) if count < self.width.bytes as usize => {}
            (Some(update), _) => {
                let operand = |first: u8| words(&data[first.into()..][..dwords.into()]);
                let old =
                    memory.update(at(0)?, count, &mut |old| update(old, operand(0), operand(dwords)))?;
                bytes[..8].copy_from_slice(&old.to_le_bytes());
            }
            (None, Direction::Read) => {
                let mut done = 0;
                while done < count {
                    let found = memory.readable(at(done)?, count - done)?;
                    bytes[done..][..found.len()].copy_from_slice(found);
                    done += found.len();
                }
            }
            (None, _) => {
                for offset in (0..count).step_by(4) {
                    memory.writable(at(offset)?, 4)?;
                }
                for (offset, value) in (0..count).step_by(4).zip(data) {
                    *memory.writable(at(offset)?, 4)?.first_chunk_mut()? = value.to_le_bytes();
                }
            }
        }
        for (index, bytes) in (0..dwords).zip(bytes.as_chunks().0) {
            wave.set_word(self.result + index, self.width.extend(u32::from_le_bytes(*bytes)));
        }
        Some(())
    }
}

impl Action for ScalarTransfer {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        let (address, count) = self.place(wave);
        match self.transfer(wave, memory, address, count) {
            Some(()) => Outcome::Next,
            None => {
                let fault = Fault { segment: Segment::Global, direction: self.direction, lanes: 0, address };
                Outcome::Fault(Box::new(fault))
            }
        }
    }

    fn accesses_memory(&self) -> bool {
        true
    }

    fn accesses(&self, wave: &Wave, each: &mut dyn FnMut(&Access)) {
        let (address, bytes) = self.place(wave);
        if bytes != 0 {
            let (segment, direction, bytes) = (Segment::Global, self.direction, bytes as u32);
            each(&Access {
                segment,
                direction,
                scalar: true,
                lanes: 1,
                bytes,
                first_dword: 0,
                addresses: [address; 64],
            });
        }
    }
}
