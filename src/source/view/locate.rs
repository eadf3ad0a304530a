//! Where a client's address is on the GPU, and where an instruction is in the source.

use std::collections::{BTreeSet, HashMap};

use super::slot::Scope;
use super::thread::View;
use super::window::Window;
use crate::amdgpu::object::SourceLine;
use crate::model::{Error, Focus, Location, Result, Scalar, Space, WaveId};
use crate::source::dwarf::Shown;
use crate::source::dwarf::carrier::SLOT_BYTES;
use crate::source::expression::{self, Piece};
use crate::source::unwind::Register;
use crate::target::Inspect;

impl View {
    /// The registers or the memory behind some bytes at a flat address, and the wave that has them. There are fewer
    /// bytes if they are not adjacent.
    pub fn location(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Option<Focus>,
        address: u64,
        bytes: u32,
    ) -> Result<(Option<WaveId>, Location)> {
        if let Some((address, most)) = self.resolve(gpu, focus, address) {
            let wave = match address.space {
                Space::Global => None,
                Space::Lds(wave) | Space::Private(wave, _) => Some(wave),
            };
            return Ok((wave, Location::in_memory(address, most.min(bytes.into()) as u32)));
        }
        let Some(Window::Slots { focus, depth, offset }) = Window::at(address, focus) else {
            return Err(Error::Refused(format!("there is no GPU memory or variable at {address:#x}")));
        };
        let found = self.slot(gpu, focus, depth, offset).and_then(|(scope, slot)| {
            let Shown::Value { bytes: size, .. } = slot.shown else { return None };
            let (start, rest) = (offset % SLOT_BYTES, size.checked_sub(offset % SLOT_BYTES)?);
            let piece =
                scope.locate(gpu, slot)?.slice(start, rest.min(bytes.into()))?.0.into_iter().next()?;
            Some(scope.location_of(gpu, piece))
        });
        let location = found.unwrap_or(Err("is unavailable here"));
        Ok((Some(focus.wave), location.map_err(|why| Error::Refused(format!("this variable {why}")))?))
    }

    /// `k.cl:9`, with the inlined calls around it, or else a symbol or the address.
    pub fn describe(&self, pc: u64) -> String {
        let mut objects =
            self.objects_at(pc).filter(|(object, address)| object.function_at(*address).is_some());
        let place = objects.next().map(|(object, address)| object.symbolize(address));
        place
            .and_then(|place| place.source().or_else(|| place.symbol()))
            .unwrap_or_else(|| format!("{pc:#x}"))
    }

    /// For each PC its own line, and then that of each inlined call around it.
    pub fn lines_at(&self, pcs: impl Iterator<Item = u64>) -> HashMap<u64, Vec<SourceLine>> {
        let (mut lines, mut left) = (HashMap::new(), BTreeSet::from_iter(pcs));
        while let Some(&pc) = left.first() {
            let found = self.objects_at(pc).find(|(object, address)| object.function_at(*address).is_some());
            let Some((object, address)) = found else {
                lines.insert(pc, Vec::new());
                left.pop_first();
                continue;
            };
            let in_object = |other: u64| other.wrapping_sub(pc).wrapping_add(address);
            let own =
                Vec::from_iter(left.extract_if(.., |&other| object.function_at(in_object(other)).is_some()));
            lines.extend(own.iter().copied().zip(object.lines_at(own.iter().map(|&other| in_object(other)))));
        }
        lines
    }
}

impl Scope<'_> {
    fn location_of(&self, gpu: &mut dyn Inspect, piece: Piece) -> Result<Location, &'static str> {
        let (nowhere, bytes) =
            ("is in no register and no memory: the compiler has folded it away", piece.bytes as u32);
        let dword = match piece.storage {
            expression::Storage::Register(_) if self.level > 0 => {
                return Err("is in a caller's register: finish the call first");
            }
            expression::Storage::Register(number) => match Register::from_dwarf(number).ok_or(nowhere)? {
                Register::Sgpr(number) => Location::of_scalar(Scalar::Sgpr(number)),
                Register::Vector(vector) => Location::of_vector(vector, (piece.offset / 4 % 64) as u8),
            },
            expression::Storage::Memory(space) if space != expression::space::PRIVATE_WAVE => {
                let address =
                    self.stack.context(gpu, self.level, self.focus.lane).memory(space, piece.offset);
                return address.map(|address| Location::in_memory(address, bytes)).ok_or(nowhere);
            }
            _ => return Err(nowhere),
        };
        let within = (piece.offset % 4) as u32;
        Ok(dword.part(within..(within + bytes).min(4)))
    }
}
