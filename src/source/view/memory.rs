//! Reads and writes the client's flat memory.

use super::slot::{Scope, execute};
use super::thread::{KERNEL_END, View};
use super::window::{self, Window};
use crate::model::{Address, Error, Focus, Result, Space, WaveId};
use crate::source::dwarf::carrier::{RECORD_BYTES, SLOT_BYTES, SLOT_STATUS};
use crate::source::dwarf::{Builtin, Client, Shown, Slot};
use crate::source::unwind::Frame;
use crate::source::work_item::Launch;
use crate::target::Inspect;

impl View {
    /// Reads the client's flat memory: GPUVM, or a window on registers, LDS, scratch or the call stack.
    pub fn read(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Option<Focus>,
        address: u64,
        buffer: &mut [u8],
    ) -> Result<usize> {
        match Window::at(address, focus) {
            None => Ok(0),
            Some(Window::Memory(source)) => {
                let length = gpu.read(source, buffer)?;
                // An aperture shows the bytes as they are.
                if Self::flat(source) == address {
                    self.name_lane(gpu, focus, source, &mut buffer[..length]);
                }
                Ok(length)
            }
            Some(Window::Stack { offset: offset @ window::RESULT_OFFSET.., .. }) => {
                let start = (offset - window::RESULT_OFFSET) as usize;
                let copy = |_: &_, value: &[u8]| fill(buffer, value.get(start..).unwrap_or_default());
                Ok(focus.and_then(|focus| self.with_result(gpu, focus, copy)).unwrap_or(0))
            }
            Some(Window::Stack { wave, offset }) => {
                let length = self.read_records(gpu, wave, offset, buffer);
                self.overlay_stack(offset, &mut buffer[..length]);
                Ok(length)
            }
            Some(Window::Slots { focus, depth, offset }) => {
                Ok(self.read_slot(gpu, focus, depth, offset, buffer).unwrap_or(0))
            }
        }
    }

    fn read_records(&mut self, gpu: &mut dyn Inspect, wave: WaveId, start: u64, buffer: &mut [u8]) -> usize {
        let client = self.client;
        let (stack, translations) = self.unwind(gpu, wave);
        let frames = &stack.frames;
        for (index, byte) in buffer.iter_mut().enumerate() {
            let offset = start + index as u64;
            let return_address = match (window::record_depth(offset), client) {
                // An unknown caller ends the backtrace: gdb's on an unreadable record, lldb's on a zero.
                (Some(0), Client::Gdb) => return index,
                (Some(0), Client::Lldb) if frames.last().is_some_and(Frame::is_kernel) => {
                    KERNEL_END.start + 4
                }
                (depth, _) => depth
                    .and_then(|depth| frames.get(frames.len().checked_sub(depth)?))
                    .map_or(0, |caller| caller.pc),
            };
            let own = window::record_depth(offset).and_then(|depth| frames.iter().nth_back(depth));
            let own = own
                .filter(|own| client == Client::Gdb && !translations[own.module].hides_caller(own.function));
            let function = own.map_or(0, |own| own.function.wrapping_add(own.load_bias));
            *byte = (u128::from(function) << 64 | u128::from(return_address)).to_le_bytes()
                [(offset % RECORD_BYTES) as usize];
        }
        buffer.len()
    }

    /// The frame at `depth`, and the variable in the slot that holds `offset`, unless that is out of date.
    pub(super) fn slot(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Focus,
        depth: usize,
        offset: u64,
    ) -> Option<(Scope<'_>, &Slot)> {
        let wait = self.wait(gpu, focus);
        let (stack, translations) = self.unwind(gpu, focus.wave);
        let level = stack.frames.len().checked_sub(depth + 1)?;
        let (frame, wait) = (&stack.frames[level], wait.filter(|wait| wait.level == level));
        let (translation, address) =
            (&translations[frame.module], wait.map_or(frame.address, |it| it.address));
        let slot = translation.slot(frame.function, (offset / SLOT_BYTES) as usize)?;
        (!translation.is_outdated(frame.function, slot, address))
            .then_some((Scope { stack, level, focus }, slot))
    }

    fn read_slot(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Focus,
        depth: usize,
        offset: u64,
        buffer: &mut [u8],
    ) -> Option<usize> {
        let (mut content, start) = ([0; SLOT_BYTES as usize], (offset % SLOT_BYTES) as usize);
        let filled = match Builtin::ALL.get((offset / SLOT_BYTES) as usize) {
            Some(&builtin) => {
                self.builtin(gpu, focus, builtin).map(|it| content[..it.len()].copy_from_slice(&it))
            }
            None => self
                .slot(gpu, focus, depth, offset)
                .and_then(|(scope, slot)| scope.read(gpu, slot, &mut content)),
        };
        if filled.is_none() && start != SLOT_STATUS as usize {
            return None;
        }
        content[SLOT_STATUS as usize] = filled.is_some().into();
        Some(fill(buffer, &content[start..]))
    }

    fn builtin(
        &mut self,
        gpu: &mut dyn Inspect,
        Focus { wave, lane }: Focus,
        builtin: Builtin,
    ) -> Option<Vec<u8>> {
        let position = match builtin {
            Builtin::ThreadIdx => Launch::of(gpu, wave)?.work_item(lane),
            Builtin::BlockIdx => gpu.wave(wave)?.workgroup,
            Builtin::BlockDim => Launch::of(gpu, wave)?.dispatch.block,
            Builtin::GridDim => Launch::of(gpu, wave)?.dispatch.grid,
            Builtin::DynamicShared => {
                let &Frame { module, function, .. } = self.unwind(gpu, wave).0.frames.last()?;
                let fixed = self.modules[module]
                    .program
                    .object
                    .kernel_at(function)?
                    .descriptor
                    .group_segment_fixed_size;
                let start = Address { space: Space::Lds(wave), offset: fixed.into() };
                return Some(Self::flat(start).to_le_bytes().into());
            }
        };
        Some(position?.into_iter().flat_map(u32::to_le_bytes).collect())
    }

    pub fn write(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Option<Focus>,
        address: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let written = match Window::at(address, focus) {
            Some(Window::Memory(target)) => {
                let mut bytes = bytes.to_vec();
                self.unname_lane(gpu, focus, target, &mut bytes);
                Some(execute(gpu)?.write(target, &bytes))
            }
            Some(Window::Slots { focus, depth, offset }) => self.write_slot(gpu, focus, depth, offset, bytes),
            Some(Window::Stack { offset, .. }) => {
                focus.and_then(|focus| self.write_stack(focus, offset, bytes)).map(Ok)
            }
            None => None,
        };
        self.invalidate();
        written.unwrap_or_else(|| {
            Err(Error::Refused(format!("there is no GPU memory or variable at {address:#x}")))
        })
    }

    fn write_slot(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Focus,
        depth: usize,
        offset: u64,
        bytes: &[u8],
    ) -> Option<Result<()>> {
        let (scope, slot) = self.slot(gpu, focus, depth, offset)?;
        let mut content = [0; SLOT_BYTES as usize];
        scope.read(gpu, slot, &mut content)?;
        content[(offset % SLOT_BYTES) as usize..].get_mut(..bytes.len())?.copy_from_slice(bytes);
        let Shown::Value { pointers, .. } = slot.shown.clone() else { return None };
        // The address of a variable that a slot shows is that slot's.
        for (start, _) in pointers {
            let pointer = content.get_mut(start as usize..)?.first_chunk_mut()?;
            let target = Some(u64::from_le_bytes(*pointer)).filter(|&it| Self::variable_owner(it).is_some());
            if let Some((target, _)) = target.and_then(|target| self.resolve(gpu, Some(focus), target)) {
                *pointer = Self::flat(target).to_le_bytes();
            }
        }
        let (scope, slot) = self.slot(gpu, focus, depth, offset)?;
        Some(scope.write(gpu, slot, &mut content))
    }

    /// The GPU memory behind a flat address, for a watchpoint, and the most bytes that it can have: a slot shows
    /// a 32-bit pointer as 64 bits. `None` for a window on registers.
    pub fn resolve(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Option<Focus>,
        address: u64,
    ) -> Option<(Address, u64)> {
        match Window::at(address, focus)? {
            Window::Memory(address) => Some((address, u64::MAX)),
            Window::Stack { .. } => None,
            Window::Slots { focus, depth, offset } => {
                let (scope, slot) = self.slot(gpu, focus, depth, offset)?;
                let (Shown::Value { bytes, .. }, within) = (&slot.shown, offset % SLOT_BYTES) else {
                    return None;
                };
                let rest = bytes.checked_sub(within).filter(|rest| *rest > 0)?;
                let start = scope.address(gpu, slot)?;
                Some((Address { offset: start.offset.checked_add(within)?, ..start }, rest))
            }
        }
    }

    /// If clients read this flat address to find a variable, the wave that has it.
    pub fn variable_owner(address: u64) -> Option<WaveId> {
        let Window::Slots { focus, .. } = Window::at(address, None)? else { return None };
        Some(focus.wave)
    }

    /// The wave in whose lanes `address` shows different things.
    pub fn lane_owner(address: u64, selected: Option<WaveId>) -> Option<WaveId> {
        match Window::at(address, selected.map(|wave| Focus { wave, lane: 0 }))? {
            Window::Slots { focus: Focus { wave, .. }, .. }
            | Window::Memory(Address { space: Space::Private(wave, _), .. }) => Some(wave),
            _ => None,
        }
    }

    /// The inverse of `resolve`.
    pub fn flat(address: Address) -> u64 {
        Window::Memory(address).address()
    }
}

/// Copies as much as fits, and returns its length.
fn fill(buffer: &mut [u8], source: &[u8]) -> usize {
    let length = buffer.len().min(source.len());
    buffer[..length].copy_from_slice(&source[..length]);
    length
}
