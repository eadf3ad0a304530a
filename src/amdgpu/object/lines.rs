//! A code object's DWARF sections, and the source line of an address.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use gimli::{DwarfSections, EndianSlice, LittleEndian};
use object::{CompressionFormat, Object, ObjectSection};

use super::CodeObject;
use super::code_object::damaged;
use super::container::{Method, decompress};
use crate::model::{Result, printable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// As the compiler recorded it. For people only: never a path to open.
    pub file: Arc<str>,
    pub line: u32,
}

impl fmt::Display for SourceLine {
    /// `name:line`, without the directory.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", printable(self.file.rsplit('/').next().unwrap_or_default()), self.line)
    }
}

pub(super) type LineTable = Vec<(Range<u64>, SourceLine)>;

impl CodeObject {
    /// Sections that the object lacks are empty.
    pub fn dwarf_sections(&self) -> Result<DwarfSections<Cow<'_, [u8]>>> {
        let file = self.file();
        DwarfSections::load(|id| {
            let Some(section) = file.section_by_name(id.name()) else { return Ok(Cow::default()) };
            let packed = section.compressed_data().map_err(damaged)?;
            let method = match packed.format {
                CompressionFormat::None => return Ok(packed.data.into()),
                CompressionFormat::Zlib => Method::Zlib,
                _ => Method::Zstd,
            };
            decompress(method, packed.data, packed.uncompressed_size).map(Cow::Owned)
        })
    }

    /// `None` without debug information, and for code that the compiler gave no line.
    pub fn line_at(&self, address: u64) -> Option<&SourceLine> {
        let table = self.lines.get_or_init(|| self.line_table().unwrap_or_default());
        let (range, line) = table[..table.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then_some(line)
    }

    fn line_table(&self) -> Option<LineTable> {
        let sections = self.dwarf_sections().ok()?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        let context = addr2line::Context::from_dwarf(dwarf).ok()?;
        let mut files = HashMap::<_, Arc<str>>::new();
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
}
