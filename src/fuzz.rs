//! What the targets in `fuzz/` call. Each takes any bytes, and must neither panic, hang nor exhaust memory.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::amdgpu::chip::Chip;
use crate::amdgpu::object::{CodeObject, extract};
use crate::amdgpu::regdb::{Database, File, Layout};
use crate::amdgpu::{cwsr, gpuvm, trap};
use crate::analysis::trace::{Recording, report};
use crate::backend::dump::Dump;
use crate::backend::sim::{DEFAULT_HISTORY_BYTES, Simulator};
use crate::cli::{Array, DEMO_CODE};
use crate::control::{Condition, Debugger};
use crate::model::{Address, Focus, Lanes, LoadedCode, Result, Scalar, Vector, WaveId, WaveInfo};
use crate::server::monitor::Monitor;
use crate::server::rsp::{self, Session};
pub use crate::sim::kmd::fuzz::drm::{ioctls as drm, pm4};
pub use crate::sim::kmd::fuzz::kfd::{aql, ioctls as kfd, sdma};
use crate::sim::{Argument, Device, Launch, Runtime, kmd};
use crate::source::view::{self, Carrier, Client, View};
use crate::target::Inspect;

const FOCUS: Focus = Focus { wave: WaveId(1), lane: 0 };

/// For symbol files and whatever monitor commands save. The fuzzer's end leaves it behind.
fn scratch() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| tempfile::tempdir().expect("TMPDIR is writable").keep());
    &FOLDER
}

/// The chip that the first byte picks, and the other bytes.
fn with_chip(bytes: &[u8]) -> Option<(&'static Chip, &[u8])> {
    let (first, rest) = bytes.split_first()?;
    Some((Chip::from_mach(*first)?, rest))
}

/// Text dumps, logs, archives and cores: the reader tells them apart. Each has a target, for its own corpus.
pub fn dump(bytes: &[u8]) {
    let Ok(mut dump) = Dump::parse(bytes) else { return };
    let gpu: &mut dyn Inspect = &mut dump;
    for wave in gpu.waves(4).unwrap_or_default() {
        let _ = gpu.wave(wave).map(|info| info.to_string());
        for register in Scalar::all() {
            if let Ok(Some(value)) = gpu.scalar(wave, register) {
                let _ = gpu.read_up_to(Address::global(value), 64);
            }
        }
        let _ =
            [Vector::Vgpr(0), Vector::Vgpr(255), Vector::Agpr(0)].map(|register| gpu.vector(wave, register));
    }
    let _ = crate::analysis::triage::triage(gpu).map(|report| report.to_string());
}

/// A snapshot's unpacked body, since no mutation gets past its checksum.
pub fn snapshot(bytes: &[u8]) {
    if let Ok(Ok(file)) = rmp_serde::from_slice(bytes).map(|body| crate::target::snapshot::encode(&body)) {
        dump(&file);
    }
}

/// ELF files, bundles and host programs, as far as a launch.
pub fn object(bytes: &[u8]) {
    for object in extract(bytes, None).unwrap_or_default() {
        for (address, _) in object.code() {
            let _ = (object.function_at(address), object.kernel_at(address), object.line_at(address));
        }
        let _ = launch(object);
    }
}

/// The first kernel, with a buffer for each argument.
fn launch(object: CodeObject) -> Option<(Device, Runtime)> {
    let kernel = object.kernels.first()?.clone();
    let count = kernel.metadata.as_ref()?.arguments.iter().filter(|argument| !argument.is_hidden()).count();
    let mut launch = Launch::new("fuzz".into(), object, kernel, [2, 1, 1], [64, 1, 1]);
    launch.arguments = (0..count).map(|_| Argument::Buffer(1024, Vec::new().into())).collect();
    Runtime::start(launch).ok()
}

/// One wave in a code object. Every register holds a small number, and all memory a pattern.
struct Posed {
    chip: &'static Chip,
    code: LoadedCode,
    pc: u64,
}

impl Inspect for Posed {
    fn chip(&self) -> &'static Chip {
        self.chip
    }

    fn waves(&mut self, _limit: usize) -> Result<Vec<WaveId>> {
        Ok(vec![FOCUS.wave])
    }

    fn wave(&mut self, wave: WaveId) -> Option<WaveInfo> {
        Some(WaveInfo { vgprs: 256, lds_bytes: 4096, private_bytes: 4096, ..WaveInfo::new(wave, 64) })
    }

    fn scalar(&mut self, _wave: WaveId, register: Scalar) -> Result<Option<u64>> {
        Ok(Some(if register == Scalar::Pc { self.pc } else { 0x101 }))
    }

    fn vector(&mut self, _wave: WaveId, _register: Vector) -> Result<Lanes> {
        Ok(Lanes::from_values(0..))
    }

    fn read(&mut self, _address: Address, buffer: &mut [u8]) -> Result<usize> {
        buffer.fill(0x20);
        Ok(buffer.len())
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        vec![self.code.clone()]
    }
}

/// Translates a code object's DWARF, then unwinds and reads the variables in the middle of each function.
pub fn dwarf(bytes: &[u8]) {
    let Ok(object) = CodeObject::parse(bytes.into()) else { return };
    let code = LoadedCode { name: "fuzz".into(), load_bias: 1 << 40, elf: object.elf.clone() };
    let mut gpu = Posed { chip: object.target.chip, code, pc: 0 };
    let client = if bytes.len().is_multiple_of(2) { Client::Gdb } else { Client::Lldb };
    let Ok(mut view) = View::new(client, scratch()) else { return };
    let _ = view.sync(&mut gpu);
    for function in object.functions.iter().take(8) {
        gpu.pc = (function.range.start.midpoint(function.range.end) & !3).wrapping_add(gpu.code.load_bias);
        view.invalidate();
        for carrier in [Carrier::Rbx, Carrier::Rsp] {
            if let Some(address) = view.carrier(&mut gpu, Some(FOCUS), carrier) {
                let _ = view.read(&mut gpu, Some(FOCUS), address as u64, &mut [0; 1024]);
            }
        }
    }
}

/// The demo's kernel on the simulator.
fn debugger() -> Debugger {
    let object = CodeObject::parse(DEMO_CODE.into()).expect("the demo is a code object");
    let (device, runtime) = launch(object).expect("the demo launches");
    let simulator =
        Simulator::new(device, runtime, DEFAULT_HISTORY_BYTES).expect("its trap handler is loaded");
    Debugger::new(Box::new(simulator), None, scratch()).expect("the simulator has waves")
}

/// A client's side of a conversation. A line that starts with a letter or `?` gets its frame and checksum here.
pub fn packets(bytes: &[u8]) {
    let (mut debugger, mut monitor) = (debugger(), Monitor::new(scratch().into()));
    let Ok(mut session) = Session::new(&mut debugger, &mut monitor, scratch(), rsp::Origin::Stranger) else {
        return;
    };
    let mut framer = rsp::Framer::default();
    for line in bytes.split(|&byte| byte == b'\n') {
        let is_body = line.first().is_some_and(|&byte| byte.is_ascii_alphabetic() || byte == b'?');
        let wire = if is_body { rsp::frame(line) } else { line.to_vec() };
        wire.into_iter().filter_map(|byte| framer.push(byte)).for_each(|input| session.receive(input));
        session.poll();
        session.output.clear();
    }
}

/// Monitor commands, one a line.
pub fn monitor(bytes: &[u8]) {
    let (mut debugger, mut monitor) = (debugger(), Monitor::new(scratch().into()));
    for line in String::from_utf8_lossy(bytes).lines() {
        let _ = monitor.run(&mut debugger, Some(FOCUS.wave), line);
        while monitor.is_busy() {
            let _ = monitor.proceed(&mut debugger);
        }
    }
}

/// A breakpoint's condition, as gdb's bytecode and as the C that lldb's script sends.
pub fn condition(bytes: &[u8]) {
    thread_local!(static DEBUGGER: RefCell<Debugger> = debugger().into());
    let evaluate = |view: &mut View, gpu: &mut dyn Inspect| {
        let _ = view.sync(gpu);
        let _ = rsp::Bytecode(bytes.into()).holds(view, gpu, FOCUS);
        let pc = gpu.scalar(FOCUS.wave, Scalar::Pc).ok().flatten().expect("a wave has a PC");
        if let Ok(condition) = view::Condition::parse(view, pc, &String::from_utf8_lossy(bytes)) {
            let _ = condition.holds(view, gpu, FOCUS);
        }
    };
    DEBUGGER.with_borrow_mut(|debugger| debugger.with_view(evaluate))
}

/// A kernel's source, in which `n` is a parameter on the first line.
pub fn assignments(bytes: &[u8]) {
    use crate::source::dwarf::{Parameter, SourceFile, Tree};
    let parameter = Parameter { name: "n", line: 1, ty: None };
    SourceFile::new(&Tree::default(), &String::from_utf8_lossy(bytes)).unchanged_through(parameter);
}

pub fn npy(bytes: &[u8]) {
    let _ =
        Array::read(&bytes.into()).map(|array| array.check_type(crate::amdgpu::object::NumberType::Float(4)));
}

pub fn instruction(bytes: &[u8]) {
    let Some((chip, code)) = with_chip(bytes) else { return };
    for lanes in [32, 64] {
        if let Some(inst) = crate::amdgpu::isa::decode(chip, lanes, code) {
            assert!(inst.size <= code.len());
            let _ = (inst.to_string(), inst.branch_target(u64::MAX), inst.wait(), inst.dpp(), inst.sdwa());
        }
    }
}

pub fn trace(bytes: &[u8]) {
    if let Ok(recording) = Recording::decode(bytes, 0) {
        for print in [report::text, report::json, report::chrome] {
            print(&recording, &mut std::io::sink()).expect("a sink takes everything");
        }
    }
}

pub fn save_area(bytes: &[u8]) {
    let Some((chip, area)) = with_chip(bytes) else { return };
    let (Ok(abi), Ok(waves)) = (trap::Abi::new(chip), cwsr::parse(chip, area)) else { return };
    for wave in waves {
        let _ = (wave.info(WaveId(1), &abi), wave.vector(Vector::Vgpr(255)), abi.reason(&wave));
        Scalar::all().for_each(|register| _ = wave.scalar(register, &abi));
    }
}

/// The context's registers and an address, then the entries in the order that the walk reads them.
pub fn page_table(bytes: &[u8]) {
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let [control, root, first_page, last_page, vram_base, address, ref entries @ ..] = words[..] else {
        return;
    };
    let bit = |byte: u32| (control >> (8 * byte)) as u8 % 64;
    let format = gpuvm::EntryFormat {
        is_page: bit(2),
        translate_further: Some(bit(3)).filter(|&bit| bit > 0),
        block_fragment_size: bit(4),
        prt: bit(5),
    };
    let (depth, block_size) = (bit(0) % 4, bit(1) % 16);
    let context = gpuvm::Context { format, root, first_page, last_page, depth, block_size, vram_base };
    let mut entries = entries.iter().copied();
    let Ok(page) = context.translate(address, |_| Ok::<_, Infallible>(entries.next()));
    assert!(page.is_none_or(|page| page.bytes > 0));
}

pub fn register_file(bytes: &[u8]) {
    let layout = Layout { mesa_names: vec!["gfx103".into()], segments: vec![0x1260, 0xa000] };
    let mut database = Database::default();
    if File::parse(bytes).and_then(|file| database.add(&file, &layout)).is_ok() {
        for register in database.all() {
            let settings: Vec<_> = register.fields.iter().map(|field| format!("{}=1", field.name)).collect();
            let _ = (register.decode(u32::MAX), register.encode(&settings));
        }
    }
}

pub fn line_table(bytes: &[u8]) {
    kmd::fuzz::drm::line_table(bytes);
}

/// A DWARF expression, with LLVM's extensions.
pub fn expression(bytes: &[u8]) {
    crate::source::expression::probe::locate(bytes, 8);
}

/// What an editor sends.
pub fn dap(mut bytes: &[u8]) {
    while let Ok(Some(_)) = crate::server::dap::read_message(&mut bytes) {}
}

/// A line from gdb.
pub fn mi(bytes: &[u8]) {
    crate::server::dap::Record::parse(bytes);
}
