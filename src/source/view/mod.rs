//! A wave as a debugger that knows no amdgcn sees it: symbol files, carrier registers and one flat memory.

mod condition;
mod files;
mod slot;
#[cfg(test)]
mod tests;
mod window;

use std::ops::Range;
use std::path::Path;

pub use condition::Condition;
use files::Files;
pub use files::Library;
use slot::Scope;
pub use window::WINDOWS;
use window::Window;

use crate::amdgpu::object::{CodeObject, SourceLine};
use crate::model::{
    Address, Error, Focus, LoadedCode, RegionKind, Result, Scalar, Space, Vector, WaveId, canonical,
    printable,
};
pub use crate::source::dwarf::Client;
pub use crate::source::dwarf::carrier::Carrier;
use crate::source::dwarf::carrier::{RECORD_BYTES, SLOT_BYTES, SLOT_STATUS};
use crate::source::dwarf::{Location, Source, Translation};
use crate::source::unwind::{self, Frame, Loaded, Program, Stack};
use crate::target::{Execute, Inspect};

/// The PC of the placeholder thread: the function `no_waves` of the main symbol file.
pub const NO_WAVES: u64 = 0x1000;
/// The function `kernel_end` of the main symbol file. A breakpoint in it stops before the program exits.
pub const KERNEL_END: Range<u64> = 0x1010..0x1020;
/// The PC of a thread whose wave has just ended: the function `wave_ended` of the main symbol file.
pub const WAVE_ENDED: u64 = 0x1020;

/// Code without a code object gets symbols up to these limits: ranges, and bytes in each.
const MAX_SHADERS: usize = 1024;
const MAX_SHADER_BYTES: u64 = 256 << 10;

/// Where a wave is in the program.
#[derive(PartialEq)]
pub struct Position {
    /// How many frames it has.
    pub depth: usize,
    /// `None` in code that the compiler put between lines.
    pub line: Option<Line>,
}

#[derive(PartialEq)]
pub enum Line {
    Source(SourceLine),
    /// Without debug information, each instruction is a line.
    Listing(Option<u64>),
}

pub struct View {
    client: Client,
    files: Files,
    main: Library,
    /// What the back end listed at the last `sync`, unusable objects included.
    code_objects: Vec<LoadedCode>,
    shaders: Vec<Range<u64>>,
    /// These three go by the same index. The library of the shaders comes last, and is in no other.
    modules: Vec<Loaded>,
    translations: Vec<Translation>,
    libraries: Vec<Library>,
    /// Of the wave that was last asked about. Clients and conditions both go wave by wave.
    stack: Option<Stack>,
}

impl View {
    /// Its files go into `directory`.
    pub fn new(client: Client, directory: &Path) -> Result<Self> {
        let mut files = Files::new(client, directory);
        let main = files.main(&[
            ("no_waves", NO_WAVES..KERNEL_END.start),
            ("kernel_end", KERNEL_END),
            ("wave_ended", WAVE_ENDED..WAVE_ENDED + 16),
        ])?;
        Ok(Self {
            client,
            files,
            main,
            code_objects: Vec::new(),
            shaders: Vec::new(),
            modules: Vec::new(),
            translations: Vec::new(),
            libraries: Vec::new(),
            stack: None,
        })
    }

    /// Writes symbol files for new code. Returns whether `libraries` changed. Cheap when nothing did.
    pub fn sync(&mut self, gpu: &mut dyn Inspect) -> Result<bool> {
        let code_objects = gpu.code_objects();
        let objects_changed = code_objects.len() != self.code_objects.len()
            || code_objects.iter().zip(&self.code_objects).any(|(new, old)| !is_same(new, old));
        if objects_changed {
            self.load(code_objects)?;
        }
        let shaders = self.bare_code(gpu);
        if !objects_changed && shaders == self.shaders {
            return Ok(false);
        }
        self.libraries.truncate(self.modules.len());
        if !shaders.is_empty() {
            self.libraries.push(self.files.shaders(gpu, &shaders)?);
        }
        self.shaders = shaders;
        Ok(true)
    }

    fn load(&mut self, code_objects: Vec<LoadedCode>) -> Result<()> {
        self.invalidate();
        self.libraries.truncate(self.modules.len());
        let is_of = |loaded: &Loaded, code: &LoadedCode| {
            loaded.load_bias == code.load_bias && loaded.program.object.elf == code.elf
        };
        for index in (0..self.modules.len()).rev() {
            if !code_objects.iter().any(|code| is_of(&self.modules[index], code)) {
                self.modules.remove(index);
                self.translations.remove(index);
                self.libraries.remove(index);
            }
        }
        for code in code_objects.iter().filter(|new| !self.code_objects.iter().any(|old| is_same(new, old))) {
            let written = CodeObject::parse(code.elf.clone()).and_then(|object| {
                let loaded = Loaded { program: Program::new(object), load_bias: code.load_bias };
                Ok((self.files.code_object(&code.name, &loaded)?, loaded))
            });
            match written {
                Ok(((library, translation), loaded)) => {
                    self.modules.push(loaded);
                    self.translations.push(translation);
                    self.libraries.push(library);
                }
                Err(Error::Input(cause)) => log::warn!("{} has no symbols: {cause}", printable(&code.name)),
                Err(error) => return Err(error),
            }
        }
        self.code_objects = code_objects;
        Ok(())
    }

    /// The ranges of code, as bytes or as text, that no code object covers.
    fn bare_code(&self, gpu: &mut dyn Inspect) -> Vec<Range<u64>> {
        let regions = gpu.regions().into_iter().filter(|region| region.kind == RegionKind::Code);
        let listed = gpu.evidence().into_iter().flat_map(|evidence| evidence.listing.keys());
        let mut ranges: Vec<_> = (regions.map(|region| (region.range, false)))
            .chain(listed.map(|&address| (address..address.saturating_add(4), true)))
            .filter(|(range, _)| {
                !range.is_empty() && !self.modules.iter().any(|loaded| loaded.overlaps(range))
            })
            .collect();
        ranges.sort_by_key(|(range, _)| range.start);
        ranges.dedup_by(|(next, is_text), (kept, _)| {
            // The text does not say how long its instructions are.
            let reach = if *is_text { crate::amdgpu::isa::MAX_BYTES as u64 } else { 0 };
            let joins = next.start <= kept.end.saturating_add(reach);
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
        let capped =
            |range: Range<u64>| range.start..range.end.min(range.start.saturating_add(MAX_SHADER_BYTES));
        ranges.into_iter().take(MAX_SHADERS).map(|(range, _)| capped(range)).collect()
    }

    /// The tiny executable that the placeholder thread is parked in.
    pub fn main(&self) -> &Library {
        &self.main
    }

    pub fn libraries(&self) -> &[Library] {
        &self.libraries
    }

    /// Waves have moved or were written to.
    pub fn invalidate(&mut self) {
        self.stack = None;
    }

    fn unwind(&mut self, gpu: &mut dyn Inspect, wave: WaveId) -> (&Stack, &[Translation]) {
        self.stack.take_if(|stack| stack.wave != wave);
        (self.stack.get_or_insert_with(|| Stack::unwind(gpu, &self.modules, wave)), &self.translations)
    }

    /// The lanes that are running the wave's current code, whatever a register spill has done to EXEC.
    pub fn active_lanes(&self, gpu: &mut dyn Inspect, wave: WaveId) -> u64 {
        unwind::active_lanes(gpu, &self.modules, wave)
    }

    pub fn position(&mut self, gpu: &mut dyn Inspect, wave: WaveId) -> Position {
        let frames = &self.unwind(gpu, wave).0.frames;
        let (depth, top) =
            (frames.len(), frames.first().map(|frame| (frame.pc, frame.module, frame.function)));
        let line = match top {
            Some((pc, module, function))
                if self.modules[module].program.object.line_at(function).is_some() =>
            {
                self.line_at(pc).cloned().map(Line::Source)
            }
            _ => Some(Line::Listing(gpu.scalar(wave, Scalar::Pc).ok().flatten())),
        };
        Position { depth, line }
    }

    /// `focus` is `None` on the placeholder thread, here and below.
    pub fn carrier(&mut self, gpu: &mut dyn Inspect, focus: Option<Focus>, register: Carrier) -> Option<u64> {
        let Some(focus) = focus else {
            let stack = Window::Stack { wave: WaveId(0), offset: window::record_offset(0) };
            return (register == Carrier::Rsp).then(|| stack.address());
        };
        let Focus { wave, lane } = focus;
        let mut depth = || self.unwind(gpu, wave).0.frames.len().saturating_sub(1);
        Some(match register {
            Carrier::Rbx => Window::Slots { focus, depth: depth(), offset: 0 }.address(),
            Carrier::Rsp => Window::Stack { wave, offset: window::record_offset(depth()) }.address(),
            Carrier::R12 => Self::flat(Address { space: Space::Lds(wave), offset: 0 }),
            Carrier::Rax => {
                // Clients ask for every listed wave's, and VGPRs are slow to read from hardware.
                let pc = self.unwind(gpu, wave).0.frames.first()?.pc;
                Frame::returning_to(&self.modules, pc)?;
                let mut vgpr = |n| gpu.vector(wave, Vector::Vgpr(n)).ok()?.get(lane).map(u64::from);
                vgpr(0)? | vgpr(1)? << 32
            }
        })
    }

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
            Some(Window::Memory(source)) => gpu.read(source, buffer),
            Some(Window::Stack { wave, offset }) => Ok(self.read_records(gpu, wave, offset, buffer)),
            Some(Window::Slots { focus, depth, offset }) => {
                Ok(self.read_slot(gpu, focus, depth, offset, buffer).unwrap_or(0))
            }
        }
    }

    fn read_records(&mut self, gpu: &mut dyn Inspect, wave: WaveId, start: u64, buffer: &mut [u8]) -> usize {
        let client = self.client;
        let frames = &self.unwind(gpu, wave).0.frames;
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
            *byte = u128::from(return_address).to_le_bytes()[(offset % RECORD_BYTES) as usize];
        }
        buffer.len()
    }

    /// The frame at `depth`, and the variable in the slot that holds `offset` unless that is slot 0.
    fn slot(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Focus,
        depth: usize,
        offset: u64,
    ) -> Option<(Scope<'_>, Option<&Location>)> {
        let (stack, translations) = self.unwind(gpu, focus.wave);
        let level = stack.frames.len().checked_sub(depth + 1)?;
        let frame = &stack.frames[level];
        let location = match (offset / SLOT_BYTES) as usize {
            0 => None,
            slot => Some(translations[frame.module].slot(frame.function, slot)?),
        };
        Some((Scope { stack, level, focus }, location))
    }

    fn read_slot(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Focus,
        depth: usize,
        offset: u64,
        buffer: &mut [u8],
    ) -> Option<usize> {
        let (scope, location) = self.slot(gpu, focus, depth, offset)?;
        let (mut slot, start) = ([0; SLOT_BYTES as usize], (offset % SLOT_BYTES) as usize);
        let filled = match location {
            None => scope.private(0).map(|base| slot[..8].copy_from_slice(&Self::flat(base).to_le_bytes())),
            Some(location) => scope.read(gpu, location, &mut slot),
        };
        if filled.is_none() && start != SLOT_STATUS as usize {
            return None;
        }
        slot[SLOT_STATUS as usize] = filled.is_some().into();
        let length = buffer.len().min(slot.len() - start);
        buffer[..length].copy_from_slice(&slot[start..][..length]);
        Some(length)
    }

    pub fn write(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Option<Focus>,
        address: u64,
        bytes: &[u8],
    ) -> Result<()> {
        execute(gpu)?;
        let written = match Window::at(address, focus) {
            Some(Window::Memory(target)) => Some(execute(gpu)?.write(target, bytes)),
            Some(Window::Slots { focus, depth, offset }) => self.write_slot(gpu, focus, depth, offset, bytes),
            Some(Window::Stack { .. }) | None => None,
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
        let (scope, location) = self.slot(gpu, focus, depth, offset)?;
        let mut slot = [0; SLOT_BYTES as usize];
        scope.read(gpu, location?, &mut slot)?;
        slot[(offset % SLOT_BYTES) as usize..].get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(scope.write(gpu, location?, &mut slot))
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
                let (scope, location) = self.slot(gpu, focus, depth, offset)?;
                let [(Source::Frame(start), bytes)] = location?.pieces[..] else { return None };
                let within = offset % SLOT_BYTES;
                let rest = bytes.checked_sub(within).filter(|rest| *rest > 0)?;
                Some((scope.private(start.checked_add(within as i64)?)?, rest))
            }
        }
    }

    /// If clients read this flat address to find a variable, the wave that has it.
    pub fn variable_owner(address: u64) -> Option<WaveId> {
        let Window::Slots { focus, .. } = Window::at(address, None)? else { return None };
        Some(focus.wave)
    }

    /// The source line of an address in GPUVM.
    pub fn line_at(&self, address: u64) -> Option<&SourceLine> {
        (self.modules.iter()).find_map(|loaded| {
            loaded.program.object.line_at(canonical(address.wrapping_sub(loaded.load_bias)))
        })
    }

    /// The inverse of `resolve`.
    pub fn flat(address: Address) -> u64 {
        Window::Memory(address).address()
    }
}

fn is_same(a: &LoadedCode, b: &LoadedCode) -> bool {
    a.load_bias == b.load_bias && (std::sync::Arc::ptr_eq(&a.elf, &b.elf) || a.elf == b.elf)
}

fn execute(gpu: &mut dyn Inspect) -> Result<&mut dyn Execute> {
    gpu.execute().ok_or_else(|| Error::Refused("a dump cannot be changed".into()))
}
