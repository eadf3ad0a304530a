//! Reads a code object's DWARF into a `Tree`. Whatever we do not understand is left out.

use std::ops::Range;
use std::rc::Rc;

use gimli::write::AttributeValue as Plain;
use gimli::{AttributeValue, DwAt, EndianSlice, LittleEndian, UnitRef};
use rustc_hash::FxHashMap;

use super::tree::{DW_AT_LLVM_address_space, DW_AT_LLVM_lane_pc, File, Id, Row, Sequence, Tree, Unit, Value};
use crate::amdgpu::object::CodeObject;
use crate::model::printable;
use crate::source::expression::{Bytes, Expression, Parser};

type Die<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

const MAX_NESTING: usize = 200;
/// Entries can share strings and lists, so a small file can describe a huge tree. We give up on one that takes
/// more than this much work for each of its bytes.
const WORK_PER_BYTE: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(super) enum Unreadable {
    #[error(transparent)]
    Sections(#[from] crate::model::Error),
    #[error(transparent)]
    Dwarf(#[from] gimli::Error),
    #[error("it nests too deeply or repeats itself too much")]
    Excessive,
}

type Result<T> = std::result::Result<T, Unreadable>;

pub(super) fn read(object: &CodeObject) -> Result<Tree> {
    let sections = object.dwarf_sections()?;
    let mut unpacked = 0;
    let dwarf = sections.borrow(|bytes| {
        unpacked += bytes.len();
        EndianSlice::new(bytes, LittleEndian)
    });
    let mut reader = Reader {
        object,
        tree: Tree::default(),
        work_left: WORK_PER_BYTE * (object.elf.len() + unpacked),
        strings: FxHashMap::default(),
        by_offset: FxHashMap::default(),
    };
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        reader.unit(dwarf.unit(header)?.unit_ref(&dwarf))?;
    }
    let Reader { mut tree, by_offset, .. } = reader;
    for id in tree.ids() {
        tree[id].attributes.retain_mut(|(_, value)| match value {
            Value::Reference(target) => by_offset.get(&target.0).map(|found| *target = *found).is_some(),
            _ => true,
        });
    }
    Ok(tree)
}

struct Reader<'a> {
    object: &'a CodeObject,
    /// Until all is read, its references hold section offsets.
    tree: Tree,
    work_left: usize,
    strings: FxHashMap<&'a [u8], Rc<str>>,
    by_offset: FxHashMap<usize, Id>,
}

impl<'a> Reader<'a> {
    fn spend(&mut self, work: usize) -> Result<()> {
        self.work_left = self.work_left.checked_sub(work).ok_or(Unreadable::Excessive)?;
        Ok(())
    }

    fn text(&mut self, bytes: Bytes<'a>) -> Result<Rc<str>> {
        self.spend(1 + bytes.len())?;
        Ok(self
            .strings
            .entry(bytes.slice())
            .or_insert_with(|| printable(&bytes.to_string_lossy()).into())
            .clone())
    }

    /// The linker points what it has discarded at address 0.
    fn is_code(&self, range: &Range<u64>) -> bool {
        !range.is_empty() && self.object.code_in(range.clone()).len() as u64 == range.end - range.start
    }

    fn unit(&mut self, unit: UnitRef<'_, Bytes<'a>>) -> Result<()> {
        let files = self.files(unit)?;
        let mut entries = unit.entries();
        let mut open: Vec<Option<Id>> = Vec::new();
        while let Some(die) = entries.next_dfs()? {
            if die.depth < 1 && !open.is_empty() {
                break;
            }
            open.truncate(die.depth.max(0) as usize);
            if open.len() == MAX_NESTING {
                return Err(Unreadable::Excessive);
            }
            let id = match open.last() {
                None => Some(self.entry(unit, die, None, files.len())?),
                // Call sites describe amdgcn's registers, and would make debuggers look for tail calls.
                Some(Some(_))
                    if matches!(
                        die.tag,
                        gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site | gimli::DW_TAG_dwarf_procedure
                    ) =>
                {
                    None
                }
                Some(&Some(parent)) => Some(self.entry(unit, die, Some(parent), files.len())?),
                Some(None) => None,
            };
            open.push(id);
        }
        if let Some(&Some(root)) = open.first() {
            self.tree[root].tag = gimli::DW_TAG_compile_unit;
            let sequences = self.sequences(unit, files.len())?;
            self.tree.units.push(Unit { root, files, sequences });
        }
        Ok(())
    }

    fn entry(
        &mut self,
        unit: UnitRef<'_, Bytes<'a>>,
        die: &Die<'a>,
        parent: Option<Id>,
        files: usize,
    ) -> Result<Id> {
        let mut attributes = Vec::new();
        for attribute in die.attrs() {
            self.spend(1)?;
            let value = match attribute.value() {
                _ if !is_portable(attribute.name()) => None,
                value if matches!(attribute.name(), gimli::DW_AT_location | DW_AT_LLVM_lane_pc) => {
                    Some(self.locations(unit, value)?)
                }
                AttributeValue::FileIndex(index) => {
                    (index < files as u64).then_some(Value::File(index as usize))
                }
                AttributeValue::UnitRef(offset) => {
                    Some(Value::Reference(Id(unit.header.offset().0.wrapping_add(offset.0))))
                }
                AttributeValue::DebugInfoRef(offset) => Some(Value::Reference(Id(offset.0))),
                value => match unit.attr_string(value) {
                    Ok(bytes) => Some(Value::Text(self.text(bytes)?)),
                    Err(_) => plain(attribute.raw_value()).map(Value::Plain),
                },
            };
            attributes.extend(value.map(|value| (attribute.name(), value)));
        }
        let id = self.tree.add(parent, die.tag, attributes);
        self.by_offset.insert(unit.header.offset().0 + die.offset.0, id);
        if let Some(start) = die.attr_value(gimli::DW_AT_low_pc).filter(|_| die.tag == gimli::DW_TAG_label) {
            let code = unit.attr_address(start)?.map(|start| start..start.saturating_add(4));
            let code = code.filter(|code| self.is_code(code));
            self.tree[id].ranges.extend(code);
        }
        let mut ranges = unit.die_ranges(die)?;
        while let Some(gimli::Range { begin, end }) = ranges.next()? {
            self.spend(1)?;
            if self.is_code(&(begin..end)) {
                self.tree[id].ranges.push(begin..end);
            }
        }
        Ok(id)
    }

    fn expression(
        &mut self,
        unit: UnitRef<'_, Bytes<'a>>,
        code: gimli::Expression<Bytes<'a>>,
    ) -> Result<Option<Expression>> {
        let mut parser = Parser::new(Some(unit));
        let parsed = parser.parse(code.0);
        self.spend(parser.work).map(|()| parsed)
    }

    fn locations(&mut self, unit: UnitRef<'_, Bytes<'a>>, value: AttributeValue<Bytes<'a>>) -> Result<Value> {
        // gimli tells the class of an offset only for the attributes that it knows.
        let value = if let AttributeValue::SecOffset(offset) = value {
            AttributeValue::LocationListsRef(gimli::LocationListsOffset(offset))
        } else {
            value
        };
        let mut all = Vec::new();
        if let Some(expression) = value.exprloc_value() {
            all.extend(self.expression(unit, expression)?.map(|parsed| (None, parsed)));
        } else if let Some(mut list) = unit.attr_locations(value)? {
            while let Some(entry) = list.next()? {
                self.spend(1)?;
                let range = entry.range.begin..entry.range.end;
                if self.is_code(&range) {
                    all.extend(self.expression(unit, entry.data)?.map(|parsed| (Some(range), parsed)));
                }
            }
        }
        Ok(Value::Locations(all))
    }

    /// By the index that the unit knows them by. Before DWARF 5, index 0 is the unit's own name.
    fn files(&mut self, unit: UnitRef<'_, Bytes<'a>>) -> Result<Vec<File>> {
        let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else {
            return Ok(Vec::new());
        };
        let count = header.file_names().len() as u64 + u64::from(header.version() < 5);
        let mut files = Vec::new();
        for file in (0..count).map(|index| header.file(index)) {
            let string = |value: Option<_>| value.and_then(|value| unit.attr_string(value).ok());
            let source = string(file.and_then(|file| file.source())).filter(|source| !source.is_empty());
            self.spend(source.map_or(0, |source| source.len()))?;
            let is_unsafe = |c: char| c.is_control() && !c.is_ascii_whitespace();
            let mut text = |value| self.text(string(value).unwrap_or(Bytes::new(&[], LittleEndian)));
            files.push(File {
                directory: text(file.and_then(|file| file.directory(header)))?,
                name: text(file.map(|file| file.path_name()))?,
                text: source.map(|source| source.to_string_lossy().replace(is_unsafe, "\u{fffd}").into()),
                md5: file.filter(|_| header.file_has_md5()).map(|file| *file.md5()),
            });
        }
        Ok(files)
    }

    fn sequences(&mut self, unit: UnitRef<'_, Bytes<'a>>, files: usize) -> Result<Vec<Sequence>> {
        let Some(program) = unit.line_program.clone() else { return Ok(Vec::new()) };
        let (mut table, mut sequences, mut rows) = (program.rows(), Vec::new(), Vec::<Row>::new());
        while let Some((_, row)) = table.next_row()? {
            self.spend(1)?;
            if row.end_sequence() {
                let (rows, end) = (std::mem::take(&mut rows), row.address());
                let rising =
                    rows.is_sorted_by_key(|row| row.address) && rows.iter().all(|row| row.address <= end);
                if rising && rows.first().is_some_and(|first| self.is_code(&(first.address..end))) {
                    sequences.push(Sequence { rows, end });
                }
            } else if row.file_index() < files as u64 {
                rows.push(Row {
                    address: row.address(),
                    file: row.file_index() as usize,
                    line: row.line().map_or(0, |line| line.get() as u32),
                    column: match row.column() {
                        gimli::ColumnType::Column(column) => column.get() as u32,
                        gimli::ColumnType::LeftEdge => 0,
                    },
                    is_statement: row.is_stmt(),
                    prologue_end: row.prologue_end(),
                });
            }
        }
        Ok(sequences)
    }
}

/// Whether an attribute can be carried over. The others describe the file's layout or amdgcn's registers, or
/// name more files for the debugger to load.
fn is_portable(name: DwAt) -> bool {
    use gimli::constants::*;
    let layout = [DW_AT_sibling, DW_AT_stmt_list, DW_AT_low_pc, DW_AT_high_pc, DW_AT_ranges, DW_AT_entry_pc];
    let tables = [DW_AT_str_offsets_base, DW_AT_addr_base, DW_AT_rnglists_base, DW_AT_loclists_base];
    let elsewhere = [DW_AT_dwo_name, DW_AT_macros, DW_AT_macro_info, DW_AT_signature];
    let known = [
        DW_AT_GNU_vector,
        DW_AT_GNU_all_call_sites,
        DW_AT_MIPS_linkage_name,
        DW_AT_LLVM_address_space,
        DW_AT_LLVM_lane_pc,
    ];
    let vendors = name >= DW_AT_lo_user && !known.contains(&name);
    !vendors
        && ![&layout[..], &[DW_AT_frame_base], &tables, &elsewhere].iter().any(|names| names.contains(&name))
}

fn plain(value: AttributeValue<Bytes>) -> Option<Plain> {
    Some(match value {
        AttributeValue::Data1(number) => Plain::Data1(number),
        AttributeValue::Data2(number) => Plain::Data2(number),
        AttributeValue::Data4(number) => Plain::Data4(number),
        AttributeValue::Data8(number) => Plain::Data8(number),
        AttributeValue::Sdata(number) => Plain::Sdata(number),
        AttributeValue::Udata(number) => Plain::Udata(number),
        AttributeValue::Flag(flag) => Plain::Flag(flag),
        AttributeValue::Block(bytes) => Plain::Block(bytes.to_vec()),
        // Outside `DW_AT_location`, these only compute with an object's address: a virtual base's, say.
        AttributeValue::Exprloc(code) => Plain::Exprloc(gimli::write::Expression::raw(code.0.to_vec())),
        _ => return None,
    })
}
