//! Reads and writes the variables that the client sees through a frame's slots.

use super::window::{self, Window};
use crate::model::{Address, Error, Focus, Lanes, Result, Scalar};
use crate::source::dwarf::{Shown, Slot, Source};
use crate::source::expression::{self, Context, Location, Piece, Storage, space};
use crate::source::unwind::{Register, Stack};
use crate::source::work_item::Launch;
use crate::target::{Execute, Inspect};

/// One frame of one lane.
pub struct Scope<'a> {
    pub stack: &'a Stack,
    /// 0 is the innermost frame.
    pub level: usize,
    pub focus: Focus,
}

impl Scope<'_> {
    pub fn locate(&self, gpu: &mut dyn Inspect, slot: &Slot) -> Option<Location> {
        let Focus { wave, lane } = self.focus;
        let holds =
            self.stack.is_active(lane) || !slot.active_only && self.stack.has_entered(gpu, self.level, lane);
        match slot.source {
            _ if !holds => None,
            Source::Expression(ref ops) => {
                expression::evaluate(ops, &mut self.stack.context(gpu, self.level, lane), None)
            }
            Source::Kernarg { offset, .. } => {
                let address = Launch::of(gpu, wave)?.dispatch.kernarg?.wrapping_add(offset.into());
                Some(Location::at(Storage::Memory(space::GLOBAL), address))
            }
        }
    }

    /// Where the variable is, if it is one run of memory.
    pub fn address(&self, gpu: &mut dyn Inspect, slot: &Slot) -> Option<Address> {
        let (space, offset) = self.locate(gpu, slot)?.address().filter(|it| it.0 != space::PRIVATE_WAVE)?;
        self.stack.context(gpu, self.level, self.focus.lane).memory(space, offset)
    }

    /// Fills the start of a zeroed `content`. `None` if the value is lost.
    pub fn read(&self, gpu: &mut dyn Inspect, slot: &Slot, content: &mut [u8]) -> Option<()> {
        let Shown::Value { bytes, pointers } = &slot.shown else {
            let address = Window::Memory(self.address(gpu, slot)?).address();
            return content.first_chunk_mut().map(|first| *first = address.to_le_bytes());
        };
        let location = self.locate(gpu, slot)?;
        self.stack
            .context(gpu, self.level, self.focus.lane)
            .read(&location, content.get_mut(..*bytes as usize)?)?;
        for &(offset, pointee) in pointers {
            let pointer = content.get_mut(offset as usize..)?.first_chunk_mut()?;
            *pointer = window::from_pointer(u64::from_le_bytes(*pointer), pointee, self.focus).to_le_bytes();
        }
        Some(())
    }

    /// Stores the whole `content` of a slot. Nothing changes unless every piece can be written.
    pub fn write(&self, gpu: &mut dyn Inspect, slot: &Slot, content: &mut [u8]) -> Result<()> {
        let refused = |why: &str| Error::Refused(format!("this variable cannot be set: {why}"));
        let (Shown::Value { bytes, pointers }, Source::Expression(_)) = (&slot.shown, &slot.source) else {
            return Err(refused("it is the launch's, and waves may have loaded it; build with -O0"));
        };
        for &(offset, pointee) in pointers {
            let Some(address) = content.get_mut(offset as usize..).and_then(<[u8]>::first_chunk_mut) else {
                continue;
            };
            let pointer = window::to_pointer(u64::from_le_bytes(*address), pointee, self.focus);
            *address = pointer.ok_or_else(|| refused("that address is in another memory"))?.to_le_bytes();
        }
        let location = self.locate(gpu, slot).and_then(|location| location.slice(0, *bytes));
        let mut targets = Vec::new();
        for Piece { storage, offset, bytes } in location.ok_or_else(|| refused("it is unavailable"))?.0 {
            let target = match storage {
                Storage::Register(_) if self.level > 0 => {
                    return Err(refused("it is in a caller's register; finish the call first"));
                }
                Storage::Register(number) if offset % 4 + bytes <= 4 => {
                    Register::from_dwarf(number).map(|register| Target::Register(register, offset))
                }
                Storage::Memory(space) if space != space::PRIVATE_WAVE => self
                    .stack
                    .context(gpu, self.level, self.focus.lane)
                    .memory(space, offset)
                    .map(Target::Memory),
                _ => None,
            };
            targets.push((
                target.ok_or_else(|| refused("it is stored nowhere; build with -O0"))?,
                bytes as usize,
            ));
        }
        let mut rest = &*content;
        for (target, bytes) in targets {
            let piece;
            (piece, rest) = rest.split_at(bytes);
            match target {
                Target::Register(register, offset) => self.write_register(gpu, register, offset, piece)?,
                Target::Memory(address) => execute(gpu)?.write(address, piece)?,
            }
        }
        Ok(())
    }

    /// Replaces bytes of one dword. The lanes of a vector register follow each other.
    fn write_register(
        &self,
        gpu: &mut dyn Inspect,
        register: Register,
        offset: u64,
        part: &[u8],
    ) -> Result<()> {
        let (wave, lane) = (self.focus.wave, (offset / 4 % 64) as u8);
        let mut bytes = self.stack.register(gpu, 0, register, lane).unwrap_or(0).to_le_bytes();
        bytes[offset as usize % 4..][..part.len()].copy_from_slice(part);
        let value = u32::from_le_bytes(bytes);
        match register {
            Register::Sgpr(n) => execute(gpu)?.write_scalar(wave, Scalar::Sgpr(n), value.into()),
            Register::Vector(vector) => {
                let mut lanes = Lanes::UNKNOWN;
                lanes.set(lane, value);
                execute(gpu)?.write_vector(wave, vector, &lanes)
            }
        }
    }
}

enum Target {
    Register(Register, u64),
    Memory(Address),
}

pub fn execute(gpu: &mut dyn Inspect) -> Result<&mut dyn Execute> {
    gpu.execute().ok_or_else(|| Error::Refused("a dump cannot be changed".into()))
}
