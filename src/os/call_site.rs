//! Names a call that a process has made to its GPU runtime, from the return addresses on its stack.

use std::fmt;
use std::fs::File;
use std::sync::OnceLock;

use gimli::{DwarfSections, EndianSlice, LittleEndian};
use object::{
    Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget, SymbolKind,
};

use super::sys::Sys;
use super::tracer::mappings;
use crate::amdgpu::object::{SourceLine, debug_section, demangle};
use crate::os::host::HostMapping;

/// How the names of the runtimes' files start.
const RUNTIMES: [&str; 7] = [
    "libhsa-runtime",
    "libamdhip",
    "libamdocl",
    "libOpenCL",
    "libomptarget",
    "libvulkan",
    "memfd:wavestub-hook",
];
/// How many places are named, from the call outwards.
const PLACES: usize = 3;

type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

/// Shown as "the hipMalloc at a.hip:7 (called from a.hip:20)". The process must still be there at the first showing.
pub struct CallSite {
    pid: i32,
    frames: Vec<u64>,
    text: OnceLock<String>,
}

/// What a file tells of a return address.
#[derive(Default)]
struct Frame {
    /// Those of the call and of the calls that it is inlined in.
    lines: Vec<SourceLine>,
    function: Option<String>,
    /// As in `main+0x40`, or else as in `a.out+0x1140`.
    place: String,
    /// The function of another file that was called.
    callee: Option<String>,
}

impl CallSite {
    /// `frames` are return addresses, innermost first.
    pub fn new(pid: i32, frames: &[u64]) -> Self {
        Self { pid, frames: frames.into(), text: OnceLock::new() }
    }

    fn describe(&self) -> Option<String> {
        let mappings = mappings(&Sys::linux(), self.pid).ok()?;
        let holder = |pc: &u64| mappings.iter().find(|mapping| mapping.range.contains(pc));
        let is_runtime =
            |mapping: &HostMapping| RUNTIMES.iter().any(|start| file_name(mapping).starts_with(start));
        let entry = self.frames.iter().rposition(|pc| holder(pc).is_some_and(is_runtime))?;
        let mut frames = self.frames[entry..].iter().map(|pc| {
            let first = holder(pc).and_then(|own| {
                mappings
                    .iter()
                    .rev()
                    .skip_while(|other| other.range != own.range)
                    .take_while(|other| other.name == own.name)
                    .last()
            });
            first.and_then(|first| Frame::read(self.pid, first, *pc)).unwrap_or_default()
        });
        let (entry, mut callers) = (frames.next()?, Vec::new());
        for frame in frames {
            let is_main = frame.function.as_deref() == Some("main");
            callers.push(frame);
            if is_main || own_lines(&callers).count() >= PLACES {
                break;
            }
        }
        let callee =
            callers.first()?.callee.clone().or(entry.function).unwrap_or_else(|| "runtime call".into());
        let mut places = Vec::from_iter(own_lines(&callers).map(SourceLine::to_string).take(PLACES));
        if places.is_empty() {
            places.extend(
                callers.into_iter().map(|frame| frame.place).filter(|place| !place.is_empty()).take(PLACES),
            );
        }
        places.dedup();
        Some(match places.split_first()? {
            (place, []) => format!("the {callee} at {place}"),
            (place, outer) => format!("the {callee} at {place} (called from {})", outer.join(", ")),
        })
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            self.text.get_or_init(|| self.describe().unwrap_or_else(|| "a call of the runtime".into())),
        )
    }
}

fn file_name(mapping: &HostMapping) -> &str {
    mapping.name.rsplit('/').next().unwrap_or_default()
}

/// Without those in installed headers, where HIP's templates and containers are.
fn own_lines(frames: &[Frame]) -> impl Iterator<Item = &SourceLine> {
    const HEADERS: [&str; 4] = ["/usr/include/", "/include/c++/", "/include/hip/", "/include/thrust/"];
    let lines = frames.iter().flat_map(|frame| &frame.lines);
    lines.filter(|line| !HEADERS.iter().any(|folder| line.file.contains(folder)))
}

impl Frame {
    /// `first` is the lowest mapping of the file that holds `pc`.
    fn read(pid: i32, first: &HostMapping, pc: u64) -> Option<Self> {
        let path = format!("/proc/{pid}/root{}", first.name);
        // Opening anything but a plain file could block.
        std::fs::metadata(&path).ok().filter(|file| file.is_file())?;
        let file = ReadCache::new(File::open(path).ok()?);
        let elf = Elf::parse(&file).ok()?;
        let address = (pc - first.range.start).wrapping_add(elf.segments().next()?.address() & !0xfff);
        let call = address.wrapping_sub(1);
        let mut symbols = elf.symbols().chain(elf.dynamic_symbols());
        let symbol = symbols.find(|symbol| {
            symbol.kind() == SymbolKind::Text && call.wrapping_sub(symbol.address()) < symbol.size()
        });
        let function = symbol.as_ref().and_then(|symbol| symbol.name().ok()).map(bare_name);
        let place = match function.as_ref().zip(symbol) {
            Some((name, symbol)) => format!("{name}+{:#x}", address - symbol.address()),
            None => format!("{}+{address:#x}", file_name(first)),
        };
        Some(Self {
            lines: lines(&elf, call).unwrap_or_default(),
            function,
            place,
            callee: callee(&elf, address),
        })
    }
}

/// Without its parameters.
fn bare_name(symbol: &str) -> String {
    demangle(symbol).replace("(anonymous namespace)::", "").split('(').next().unwrap_or_default().into()
}

fn lines(elf: &Elf, address: u64) -> Option<Vec<SourceLine>> {
    let sections = DwarfSections::load(|id| debug_section(elf, id.name())).ok()?;
    let context =
        addr2line::Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian)))
            .ok()?;
    let mut frames = context.find_frames(address).skip_all_loads().ok()?;
    let places = std::iter::from_fn(|| frames.next().ok()?).filter_map(|frame| frame.location);
    let lines = places.filter_map(|place| Some(SourceLine { file: place.file?.into(), line: place.line? }));
    Some(lines.filter(|line| line.line > 0).collect())
}

/// The import that the x86-64 call before `address` goes to, through the PLT or straight through the GOT. The stack
/// does not show it if it has ended in a jump, as each function of HIP 6 does.
fn callee(elf: &Elf, address: u64) -> Option<String> {
    let code =
        |start: u64, bytes| elf.segments().find_map(|segment| segment.data_range(start, bytes).ok()?);
    let relative = |end: u64| {
        let offset = i32::from_le_bytes(code(end.wrapping_sub(4), 4)?.try_into().ok()?);
        Some(end.wrapping_add_signed(offset.into()))
    };
    let slot = match code(address.wrapping_sub(6), 2)? {
        [0xff, 0x15] => relative(address)?,
        [_, 0xe8] => {
            let stub = relative(address)?;
            // `endbr64` and a prefix may come before the jump.
            let jump = code(stub, 7)?.windows(2).position(|bytes| bytes == [0xff, 0x25])?;
            relative(stub + jump as u64 + 6)?
        }
        _ => return None,
    };
    let (_, relocation) = elf.dynamic_relocations()?.find(|(place, _)| *place == slot)?;
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    Some(bare_name(elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?))
}
