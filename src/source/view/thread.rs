//! The code that the client has symbols for, and the registers that make a wave look like a thread in it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use rustc_hash::{FxHashMap, FxHashSet};

use super::files::{Files, Library};
use super::pending::PendingCall;
use super::window::{self, Window};
use crate::amdgpu::isa::Inst;
use crate::amdgpu::object::{CodeObject, SourceLine};
use crate::amdgpu::process::CodeSource;
use crate::model::{
    Address, Error, Focus, LoadedCode, RegionKind, Result, Scalar, Space, WaveId, canonical, printable,
};
use crate::source::dwarf::carrier::Carrier;
use crate::source::dwarf::{Client, SourceName, Translation};
use crate::source::expression::{self, Context};
use crate::source::unwind::{self, Loaded, Program, Stack, Wait};
use crate::target::Inspect;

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
    pub(super) client: Client,
    files: Files,
    main: Library,
    /// What the back end listed at the last `sync`, unusable objects included.
    code_objects: Vec<LoadedCode>,
    shaders: Vec<Range<u64>>,
    /// These three go by the same index. The library of the shaders comes last, and is in no other.
    pub(super) modules: Vec<Loaded>,
    pub(super) translations: Vec<Translation>,
    libraries: Vec<Library>,
    /// Of the wave that was last asked about. Clients and conditions both go wave by wave.
    pub(super) stack: Option<Stack>,
    /// Where the variables of the lane that was last asked about, and what they point to, hold generic pointers.
    pub(super) stored_pointers: Option<(Focus, FxHashSet<Address>)>,
    /// By return address, the function that was last seen to be called there, as its module and ELF address.
    pub(super) callees: FxHashMap<u64, (usize, u64)>,
    pub(super) call: Option<PendingCall>,
    /// The last call since the waves moved. gdb reads a result from its stack only when it needs it.
    pub(super) last_call: Option<PendingCall>,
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
            stored_pointers: None,
            callees: FxHashMap::default(),
            call: None,
            last_call: None,
        })
    }

    /// Writes symbol files for new code. Returns whether `libraries` changed. Cheap when nothing did.
    pub fn sync(&mut self, gpu: &mut dyn Inspect) -> Result<bool> {
        let code_objects = gpu.code_objects();
        let objects_changed = code_objects.len() != self.code_objects.len()
            || code_objects.iter().zip(&self.code_objects).any(|(new, old)| !LoadedCode::is_same(new, old));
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

    pub(super) fn load(&mut self, code_objects: Vec<LoadedCode>) -> Result<()> {
        self.invalidate();
        self.callees.clear();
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
        for code in code_objects
            .iter()
            .filter(|new| !self.code_objects.iter().any(|old| LoadedCode::is_same(new, old)))
        {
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

    /// The source files that would let more of the kernels' arguments be shown, each with the time at which its
    /// code's file was written.
    pub fn wanted_sources(&self) -> BTreeMap<SourceName, Option<SystemTime>> {
        let mut wanted = BTreeMap::new();
        for (module, translation) in self.modules.iter().zip(&self.translations) {
            let code = self.code_objects.iter().find(|code| code.load_bias == module.load_bias);
            wanted.extend(translation.wanted_sources().map(|source| (source, code.and_then(built_at))));
        }
        wanted
    }

    pub fn read_source(&mut self, source: &SourceName, text: &str) {
        self.translations.iter_mut().for_each(|translation| translation.read_source(source, text));
    }

    /// Where the instructions of the code objects are.
    pub fn code_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.modules.iter().flat_map(|loaded| {
            loaded.program.object.code().map(|(address, bytes)| {
                let start = address.wrapping_add(loaded.load_bias);
                start..start.saturating_add(bytes.len() as u64)
            })
        })
    }

    /// The largest wave size of the loaded kernels.
    pub fn max_lanes(&self) -> Option<u8> {
        let kernels = self.modules.iter().flat_map(|loaded| &loaded.program.object.kernels);
        kernels.map(|kernel| kernel.descriptor.lanes()).max()
    }

    /// Waves have moved or were written to.
    pub fn invalidate(&mut self) {
        (self.stack, self.stored_pointers) = (None, None);
    }

    pub(super) fn unwind(&mut self, gpu: &mut dyn Inspect, wave: WaveId) -> (&Stack, &[Translation]) {
        self.stack.take_if(|stack| stack.wave != wave);
        let stack = self.stack.get_or_insert_with(|| {
            let stack = Stack::unwind(gpu, &self.modules, wave);
            self.callees
                .extend(stack.frames.windows(2).map(|pair| (pair[1].pc, (pair[0].module, pair[0].function))));
            stack
        });
        (stack, &self.translations)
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

    /// The wave's PC, or the place where the focused lane waits.
    pub(super) fn lane_pc(&mut self, gpu: &mut dyn Inspect, focus: Focus) -> Option<u64> {
        match self.wait(gpu, focus) {
            Some(Wait { level, address }) => {
                Some(address.wrapping_add(self.unwind(gpu, focus.wave).0.frames[level].load_bias))
            }
            None => unwind::shown_pc(gpu, focus.wave),
        }
    }

    /// Where a lane waits while others run. With none running, as after a branch that no lane takes, the client must
    /// see the wave's own PC to step it.
    pub(super) fn wait(&mut self, gpu: &mut dyn Inspect, Focus { wave, lane }: Focus) -> Option<Wait> {
        self.unwind(gpu, wave);
        let stack = self.stack.as_ref().filter(|stack| stack.active != 0 && !stack.is_active(lane))?;
        for (level, frame) in stack.frames.iter().enumerate() {
            let Some(ops) = self.translations[frame.module].lane_pcs(frame.function, frame.address) else {
                break;
            };
            // The compiler leaves it undefined for a lane that is not in the function.
            let mut context = stack.context(gpu, level, lane);
            let own =
                expression::evaluate(ops, &mut context, None).and_then(|all| all.offset(8 * u64::from(lane)));
            if let Some(pc) = own.and_then(|own| context.number(&own, 8)) {
                return Some(Wait { level, address: canonical(pc.wrapping_sub(frame.load_bias)) });
            }
        }
        let wait = stack.wait(gpu, lane)?;
        let program = &self.modules[stack.frames[wait.level].module].program;
        Some(Wait { address: first_statement(program, wait.address).unwrap_or(wait.address), ..wait })
    }

    /// One of the three registers that point into windows.
    pub(super) fn window(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Option<Focus>,
        register: Carrier,
    ) -> Option<u64> {
        let Some(focus) = focus else {
            let stack = Window::Stack { wave: WaveId(0), offset: window::record_offset(0) };
            return (register == Carrier::Rsp).then(|| stack.address());
        };
        let wave = focus.wave;
        let level = self.wait(gpu, focus).map_or(0, |wait| wait.level);
        let depth = self.unwind(gpu, wave).0.frames.len().saturating_sub(level + 1);
        Some(match register {
            Carrier::Rbx => Window::Slots { focus, depth, offset: 0 }.address(),
            Carrier::Rsp => Window::Stack { wave, offset: window::record_offset(depth) }.address(),
            _ => Window::Memory(Address { space: Space::Lds(wave), offset: 0 }).address(),
        })
    }

    /// Each code object, with the address in it that a GPUVM address would have.
    pub fn objects_at(&self, address: u64) -> impl Iterator<Item = (&CodeObject, u64)> {
        self.modules
            .iter()
            .map(move |loaded| (&loaded.program.object, canonical(address.wrapping_sub(loaded.load_bias))))
    }

    /// Those of a wave's calls, innermost first.
    pub fn return_addresses(&mut self, gpu: &mut dyn Inspect, wave: WaveId) -> Vec<u64> {
        self.invalidate();
        self.unwind(gpu, wave).0.frames.iter().skip(1).map(|frame| frame.pc).collect()
    }

    /// The source line of an address in GPUVM.
    pub fn line_at(&self, address: u64) -> Option<&SourceLine> {
        (self.modules.iter()).find_map(|loaded| {
            loaded.program.object.line_at(canonical(address.wrapping_sub(loaded.load_bias)))
        })
    }

    /// An instruction's text, in which a branch names its target if a code object covers it.
    pub fn instruction_text(&self, inst: &Inst, address: u64) -> String {
        match self.modules.iter().find(|loaded| loaded.overlaps(&(address..address.saturating_add(1)))) {
            Some(Loaded { program, load_bias }) => {
                program.object.instruction_text(inst, canonical(address.wrapping_sub(*load_bias)))
            }
            None => inst.to_string(),
        }
    }
}

/// Where code from `start` on first belongs to a line of its own. The instructions that restore EXEC, and those
/// that follow them, have no line or that of the branch.
fn first_statement(program: &Program, start: u64) -> Option<u64> {
    /// Reloads and waits may come between.
    const REACH: usize = 64;
    let (graph, object) = (program.graph(start)?, &program.object);
    let path = std::iter::successors(graph.index_of(start), |&index| graph.successors(index).next());
    let mut nodes = path.take(REACH).map(|index| &graph.nodes[index]);
    let of_branch = object.line_at(start.checked_sub(1)?);
    let is_own =
        |address| object.line_at(address).is_some_and(|line| line.line > 0 && Some(line) != of_branch);
    nodes.find(|node| is_own(node.address)).map(|node| node.address)
}

fn built_at(code: &LoadedCode) -> Option<SystemTime> {
    let path = match CodeSource::parse(&code.name) {
        Ok(CodeSource::File { path, .. }) => path,
        Ok(CodeSource::Memory(_)) => return None,
        Err(_) => code.name.clone(),
    };
    std::fs::metadata(path).and_then(|file| file.modified()).ok()
}
