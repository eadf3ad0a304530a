//! Names an address for people: its function, label, source line and inlined calls.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use gimli::{DwarfSections, EndianSlice, LittleEndian};
use object::{CompressionFormat, Object, ObjectSection};

use super::code_object::{CodeObject, LineTable, SourceLine, Symbol, damaged, demangle};
use super::container::{Method, decompress};
use crate::amdgpu::isa::Inst;
use crate::model::{Result, printable};

type Context<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

/// Clang 21 and later inline an OpenCL kernel's body into the kernel, under this prefix.
pub const KERNEL_BODY_PREFIX: &str = "__clang_ocl_kern_imp_";

/// What is known about an address. `Display` gives `atomics.h:1 inlined at k.hip:9, k+0x40`.
#[derive(Debug)]
pub struct Symbolized<'a> {
    pub address: u64,
    pub function: Option<&'a Symbol>,
    /// The nearest label of that function at or before the address.
    pub label: Option<&'a Symbol>,
    /// The address's own line, then that of each inlined call around it. Empty without debug information.
    pub lines: Vec<SourceLine>,
    /// The category and message of a `__builtin_verbose_trap` there.
    pub trap_message: Option<String>,
}

impl Symbolized<'_> {
    /// `atomics.h:1 inlined at k.hip:9`.
    pub fn source(&self) -> Option<String> {
        self.lines
            .iter()
            .map(SourceLine::to_string)
            .reduce(|inner, outer| format!("{inner} inlined at {outer}"))
    }

    /// `k+0x40`, or `k+0x40 (loop+0x8)` after a label.
    pub fn symbol(&self) -> Option<String> {
        let relative = |symbol: &Symbol| {
            format!("{}+{:#x}", printable(&demangle(&symbol.name)), self.address - symbol.range.start)
        };
        let label = self.label.map(|label| format!(" ({})", relative(label)));
        Some(relative(self.function?) + &label.unwrap_or_default())
    }
}

impl fmt::Display for Symbolized<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.trap_message.as_ref().map(|message| format!("\"{message}\""));
        f.write_str(
            &message.into_iter().chain(self.source()).chain(self.symbol()).collect::<Vec<_>>().join(", "),
        )
    }
}

impl CodeObject {
    /// It reads the debug information anew. For many addresses, `line_at` is far cheaper.
    pub fn symbolize(&self, address: u64) -> Symbolized<'_> {
        let mut found = self.symbols_at(address);
        self.with_context(|context| add_inlined_calls(context, &mut found));
        found
    }

    /// What `symbolize` gives as `lines` for each address, with one reading of the debug information.
    pub fn lines_at(&self, addresses: impl Iterator<Item = u64>) -> Vec<Vec<SourceLine>> {
        let mut all = Vec::from_iter(addresses.map(|address| self.symbols_at(address)));
        self.with_context(|context| {
            Some(all.iter_mut().filter_map(|one| add_inlined_calls(context, one)).count())
        });
        all.into_iter().map(|one| one.lines).collect()
    }

    fn symbols_at(&self, address: u64) -> Symbolized<'_> {
        let function = self.function_at(address);
        let label = self.labels[..self.labels.partition_point(|label| label.range.start <= address)].last();
        let label = label.filter(|label| function.is_some_and(|it| it.range.contains(&label.range.start)));
        Symbolized { address, function, label, lines: Vec::new(), trap_message: None }
    }

    /// A branch's text with its target's label in place of the offset, as llvm-objdump has it.
    pub fn labelled_branch(&self, inst: &Inst, address: u64) -> Option<String> {
        let target = inst.branch_target(address)?;
        let label = self.symbols_at(target).label.filter(|label| label.range.start == target)?;
        Some(format!("{} {}", inst.to_string().rsplit_once(' ')?.0, printable(&label.name)))
    }

    /// An instruction's text. A branch names its target: by a label, or else by a comment such as `<k+0x48>`.
    pub fn instruction_text(&self, inst: &Inst, address: u64) -> String {
        let commented =
            || Some(format!("{inst} ; <{}>", self.symbols_at(inst.branch_target(address)?).symbol()?));
        self.labelled_branch(inst, address).or_else(commented).unwrap_or_else(|| inst.to_string())
    }

    /// The innermost line. `None` without debug information, and for code that the compiler gave no line.
    pub fn line_at(&self, address: u64) -> Option<&SourceLine> {
        let table = self.lines.get_or_init(|| self.with_context(line_table).unwrap_or_default());
        let (range, line) = table[..table.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then_some(line)
    }

    /// Unpacked. It is empty if the object lacks it.
    pub fn debug_section(&self, name: &str) -> Result<Cow<'_, [u8]>> {
        debug_section(&self.file(), name)
    }

    pub fn dwarf_sections(&self) -> Result<DwarfSections<Cow<'_, [u8]>>> {
        DwarfSections::load(|id| self.debug_section(id.name()))
    }

    fn with_context<T>(&self, ask: impl FnOnce(&Context) -> Option<T>) -> Option<T> {
        let sections = self.dwarf_sections().ok()?;
        ask(&Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian))).ok()?)
    }
}

/// A section of any ELF file, unpacked. It is empty if the file lacks it.
pub fn debug_section<'a>(file: &impl Object<'a>, name: &str) -> Result<Cow<'a, [u8]>> {
    let Some(section) = file.section_by_name(name) else { return Ok(Cow::default()) };
    let packed = section.compressed_data().map_err(damaged)?;
    let method = match packed.format {
        CompressionFormat::None => return Ok(packed.data.into()),
        CompressionFormat::Zlib => Method::Zlib,
        _ => Method::Zstd,
    };
    decompress(method, packed.data, packed.uncompressed_size).map(Cow::Owned)
}

/// `CATEGORY: MESSAGE`, if this names the function that clang makes up for a `__builtin_verbose_trap`.
pub fn trap_message(function: &str) -> Option<String> {
    Some(printable(&function.strip_prefix("__clang_trap_msg$")?.replacen('$', ": ", 1)).into())
}

fn add_inlined_calls(context: &Context, found: &mut Symbolized) -> Option<()> {
    let mut frames = context.find_frames(found.address).skip_all_loads().ok()?;
    while let Ok(Some(frame)) = frames.next() {
        let place = frame.location.and_then(|location| location.file.zip(location.line));
        found.lines.extend(
            place.filter(|(_, line)| *line > 0).map(|(file, line)| SourceLine { file: file.into(), line }),
        );
        let name = frame.function.map(|function| function.name.to_string_lossy()).unwrap_or_default();
        if let Some(message) = trap_message(&name) {
            found.trap_message = Some(message);
        } else if name.starts_with(KERNEL_BODY_PREFIX) {
            break;
        }
    }
    Some(())
}

fn line_table(context: &Context) -> Option<LineTable> {
    let mut files = HashMap::<_, std::sync::Arc<str>>::new();
    let mut table: LineTable = (context.find_location_range(0, u64::MAX).ok()?)
        .filter_map(|(address, bytes, location)| {
            let (name, line) = location.file.zip(location.line)?;
            let file = files.entry(name).or_insert_with(|| name.into()).clone();
            Some((address..address.checked_add(bytes)?, SourceLine { file, line }))
        })
        .collect();
    table.sort_by_key(|(range, _)| range.start);
    Some(table)
}
