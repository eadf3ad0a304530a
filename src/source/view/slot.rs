//! Reads and writes the variables that the client sees through a frame's slots.

use super::window;
use crate::model::{Address, Error, Focus, Lanes, Result, Scalar, Space};
use crate::source::dwarf::{Location, Source, Step};
use crate::source::unwind::{Register, Stack};
use crate::target::Inspect;

/// One frame of one lane.
pub struct Scope<'a> {
    pub stack: &'a Stack,
    /// 0 is the innermost frame.
    pub level: usize,
    pub focus: Focus,
}

impl Scope<'_> {
    /// The private memory `offset` bytes from the frame's base.
    pub fn private(&self, offset: i64) -> Option<Address> {
        if self.stack.is_outside(self.level, self.focus.lane) {
            return None;
        }
        let offset = u64::from(self.stack.frames[self.level].base()?).checked_add_signed(offset)?;
        Some(Address { space: Space::Private(self.focus.wave, self.focus.lane), offset })
    }

    fn holds(&self, location: &Location) -> bool {
        !location.active_only || self.stack.active >> self.focus.lane & 1 == 1
    }

    /// Fills the start of a zeroed `slot`. `None` if the value is lost.
    pub fn read(&self, gpu: &mut dyn Inspect, location: &Location, slot: &mut [u8]) -> Option<()> {
        let mut rest = self.holds(location).then_some(&mut *slot)?;
        for (source, bytes) in &location.pieces {
            let piece = rest.split_off_mut(..*bytes as usize)?;
            let mut register = |register| self.stack.register(gpu, self.level, register, self.focus.lane);
            let value = match source {
                Source::Register(source) => register(*source)?.into(),
                Source::Computed(steps) => Step::evaluate(steps, register)?,
                Source::Frame(offset) => {
                    gpu.read(self.private(*offset)?, piece).ok().filter(|&length| length == piece.len())?;
                    continue;
                }
            };
            piece.copy_from_slice(&value.to_le_bytes()[..piece.len()]);
        }
        if let Some(pointee) = location.pointer {
            let pointer = slot.first_chunk_mut()?;
            *pointer = window::from_pointer(u64::from_le_bytes(*pointer), pointee, self.focus).to_le_bytes();
        }
        Some(())
    }

    /// Stores a whole `slot`. Nothing changes unless every piece can be written.
    pub fn write(&self, gpu: &mut dyn Inspect, location: &Location, slot: &mut [u8]) -> Result<()> {
        let refused = |why: &str| Error::Refused(format!("this variable cannot be set: {why}"));
        if let Some((pointee, address)) = location.pointer.zip(slot.first_chunk_mut()) {
            let pointer = window::to_pointer(u64::from_le_bytes(*address), pointee, self.focus);
            *address = pointer.ok_or_else(|| refused("that address is in another memory"))?.to_le_bytes();
        }
        for (source, _) in &location.pieces {
            match source {
                Source::Computed(_) => return Err(refused("it is stored nowhere; build with -O0")),
                Source::Register(_) if self.level > 0 => {
                    return Err(refused("it is in a caller's register; finish the call first"));
                }
                Source::Register(_) | Source::Frame(_) => {}
            }
        }
        let mut rest = &*slot;
        for (source, bytes) in &location.pieces {
            let piece;
            (piece, rest) = rest.split_at(*bytes as usize);
            match *source {
                Source::Register(register) => self.write_register(gpu, register, piece)?,
                Source::Frame(offset) => {
                    let address = self.private(offset).ok_or_else(|| refused("its frame is unknown"))?;
                    super::execute(gpu)?.write(address, piece)?;
                }
                Source::Computed(_) => {}
            }
        }
        Ok(())
    }

    /// Replaces the low bytes of a register.
    fn write_register(&self, gpu: &mut dyn Inspect, register: Register, low: &[u8]) -> Result<()> {
        let Focus { wave, lane } = self.focus;
        let mut bytes = self.stack.register(gpu, 0, register, lane).unwrap_or(0).to_le_bytes();
        bytes[..low.len()].copy_from_slice(low);
        let value = u32::from_le_bytes(bytes);
        match register {
            Register::Sgpr(n) => super::execute(gpu)?.write_scalar(wave, Scalar::Sgpr(n), value.into()),
            Register::Vector(vector) => {
                let mut lanes = Lanes::UNKNOWN;
                lanes.set(lane, value);
                super::execute(gpu)?.write_vector(wave, vector, &lanes)
            }
        }
    }
}
