//! One code object: its target, symbols and kernels.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use object::elf::EM_AMDGPU;
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::kernel::Metadata;
use super::{Descriptor, Kernel, Target};
use crate::model::{Error, Result, printable};

const NT_AMDGPU_METADATA: u32 = 32;
const MAX_SYMBOL_NAME_BYTES: usize = 256 << 20;

pub(super) type Elf<'a> = ElfFile64<'a, LittleEndian>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// As in the symbol table: mangled, if it is C++.
    pub name: String,
    pub range: Range<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// As the compiler recorded it. For people only: never a path to open.
    pub file: Arc<str>,
    pub line: u32,
}

impl Display for SourceLine {
    /// `name:line`, without the directory.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", printable(self.file.rsplit('/').next().unwrap_or_default()), self.line)
    }
}

pub(super) type LineTable = Vec<(Range<u64>, SourceLine)>;

#[derive(Debug)]
pub struct CodeObject {
    pub elf: Arc<[u8]>,
    pub target: Target,
    /// Kernels and the functions that they call, by address. One without a size reaches to the next.
    pub functions: Vec<Symbol>,
    /// Named places within functions, as assembly has them, by address. Their ranges are empty.
    pub labels: Vec<Symbol>,
    /// Data in GPUVM, by address.
    pub variables: Vec<Symbol>,
    /// By entry address.
    pub kernels: Vec<Kernel>,
    /// OpenCL's format strings, each as `ID:N:SIZE_1:…:SIZE_N:FORMAT`.
    pub printf: Vec<String>,
    /// Each executable section's address and place in `elf`.
    code: Vec<(u64, Range<usize>)>,
    pub(super) lines: OnceLock<LineTable>,
}

pub(super) fn damaged(cause: impl Display) -> Error {
    Error::Input(format!("the code object is damaged ({}): rebuild it", printable(&cause.to_string())))
}

fn is_data(kind: SectionKind) -> bool {
    matches!(kind, SectionKind::ReadOnlyData | SectionKind::ReadOnlyString | SectionKind::Data)
}

impl CodeObject {
    pub fn parse(elf: Arc<[u8]>) -> Result<Self> {
        let file = Elf::parse(&*elf).map_err(damaged)?;
        if file.elf_header().e_machine.get(LittleEndian) != EM_AMDGPU {
            return Err(Error::Input("this ELF file is not for an AMD GPU: pass a code object".into()));
        }
        let target = Target::of(file.elf_header())?;
        let [functions, labels, variables] = symbols(&file)?;
        let metadata = metadata(&file)?;
        let mut described: HashMap<_, _> =
            metadata.kernels.into_iter().map(|kernel| (kernel.symbol.clone(), kernel)).collect();
        let mut kernels: Vec<_> = (variables.iter())
            .filter_map(|symbol| {
                let name = symbol.name.strip_suffix(".kd")?.to_owned();
                let address = symbol.range.start;
                let bytes = (file.sections().filter(|section| is_data(section.kind())))
                    .find_map(|section| section.data_range(address, Descriptor::BYTES as u64).ok()?)?;
                let descriptor = Descriptor::from_bytes(bytes.try_into().ok()?);
                let entry = address.wrapping_add_signed(descriptor.kernel_code_entry_byte_offset);
                let metadata = described.remove(&symbol.name);
                Some(Kernel { name, entry, descriptor_address: address, descriptor, metadata })
            })
            .collect();
        kernels.sort_by_key(|kernel| kernel.entry);
        let mut code = Vec::new();
        for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
            let bytes = section.data().map_err(damaged)?.len();
            section.address().checked_add(bytes as u64).ok_or_else(|| damaged("a section wraps around"))?;
            // Nothing has checked the offset of an empty section.
            code.extend(
                section
                    .file_range()
                    .filter(|_| bytes > 0)
                    .map(|(at, _)| (section.address(), at as usize..at as usize + bytes)),
            );
        }
        let (printf, lines) = (metadata.printf, OnceLock::new());
        Ok(Self { elf, target, functions, labels, variables, kernels, printf, code, lines })
    }

    /// Each `__managed__` variable is a pointer that the runtime fills in. Gives its address, and that of the first value.
    pub fn managed_variables(&self) -> Vec<[u64; 2]> {
        let values = self.variables.iter().filter_map(|it| Some((it.name.strip_suffix(".managed")?, it)));
        let values = HashMap::<_, _>::from_iter(values);
        let pair = |pointer: &Symbol| Some([pointer, values.get(&*pointer.name)?].map(|it| it.range.start));
        self.variables.iter().filter_map(pair).collect()
    }

    pub(super) fn file(&self) -> Elf<'_> {
        Elf::parse(&*self.elf).expect("`parse` accepted these bytes")
    }

    /// The address and the bytes of each executable section.
    pub fn code(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.code.iter().map(|(address, place)| (*address, &self.elf[place.clone()]))
    }

    /// The code in `range`, as far as its section goes.
    pub fn code_in(&self, range: Range<u64>) -> &[u8] {
        let found = self.code().find_map(|(address, bytes)| {
            let rest = bytes.get(range.start.checked_sub(address)? as usize..)?;
            (!rest.is_empty())
                .then(|| &rest[..rest.len().min(range.end.saturating_sub(range.start) as usize)])
        });
        found.unwrap_or_default()
    }

    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        let after = self.functions.partition_point(|function| function.range.start <= address);
        self.functions[..after].last().filter(|function| function.range.contains(&address))
    }

    /// The kernel whose own code holds `address`.
    pub fn kernel_at(&self, address: u64) -> Option<&Kernel> {
        let function = self.function_at(address)?;
        let first = self.kernels.partition_point(|kernel| kernel.entry < function.range.start);
        self.kernels.get(first).filter(|kernel| function.range.contains(&kernel.entry))
    }

    /// The wave size of the code at `address`. A called function has that of the object's kernels.
    pub fn lanes_at(&self, address: u64) -> u8 {
        let default = if self.target.chip.wave32 { 32 } else { 64 };
        self.kernel_at(address).or(self.kernels.first()).map_or(default, |kernel| kernel.descriptor.lanes())
    }
}

/// A C++ symbol as its source spells it, with its parameters. Any other name stays as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle().ok()).map_or(name.into(), Cow::Owned)
}

/// The functions, the labels and the variables.
fn symbols(file: &Elf) -> Result<[Vec<Symbol>; 3]> {
    let (mut functions, mut labels, mut variables) = (Vec::new(), Vec::new(), Vec::new());
    // Symbols can share a name's bytes, so the file's size does not bound the names' total.
    let mut name_bytes = 0;
    let table = if file.symbols().next().is_some() { file.symbols() } else { file.dynamic_symbols() };
    for symbol in table {
        let Some(section) = symbol.section_index().and_then(|index| file.section_by_index(index).ok()) else {
            continue;
        };
        let name = String::from_utf8_lossy(symbol.name_bytes().map_err(damaged)?).into_owned();
        name_bytes += name.len();
        if name_bytes > MAX_SYMBOL_NAME_BYTES {
            return Err(damaged("its symbols' names take over 256 MiB"));
        }
        let (start, section_end) = (symbol.address(), section.address().saturating_add(section.size()));
        let end = start.saturating_add(symbol.size()).min(section_end);
        let in_code =
            section.kind() == SectionKind::Text && (section.address()..section_end).contains(&start);
        // Assembly often leaves its functions without a type.
        if in_code && (symbol.kind() == SymbolKind::Text || symbol.is_global()) {
            functions.push(Symbol { name, range: start..if symbol.size() == 0 { section_end } else { end } });
        } else if symbol.kind() == SymbolKind::Data {
            variables.push(Symbol { name, range: start..end.max(start) });
        } else if in_code && !name.is_empty() {
            labels.push(Symbol { name, range: start..start });
        }
    }
    labels.sort_by_key(|symbol| symbol.range.start);
    variables.sort_by_key(|symbol| symbol.range.start);
    functions.sort_by_key(|symbol| symbol.range.start);
    functions.dedup_by_key(|symbol| symbol.range.start);
    for next in 1..functions.len() {
        functions[next - 1].range.end = functions[next - 1].range.end.min(functions[next].range.start);
    }
    Ok([functions, labels, variables])
}

fn metadata(file: &Elf) -> Result<Metadata> {
    let mut all = Metadata::default();
    for section in file.elf_section_table().iter() {
        let Some(mut notes) = section.notes(LittleEndian, file.data()).map_err(damaged)? else { continue };
        // Linking several objects leaves a note from each.
        while let Some(note) = notes.next().map_err(damaged)? {
            if note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == NT_AMDGPU_METADATA {
                let mut reader = rmp_serde::Deserializer::from_read_ref(note.desc());
                reader.set_max_depth(32);
                let one: Metadata = serde::Deserialize::deserialize(&mut reader)
                    .map_err(|error| damaged(format_args!("metadata: {error}")))?;
                all.kernels.extend(one.kernels);
                all.printf.extend(one.printf);
            }
        }
    }
    Ok(all)
}
