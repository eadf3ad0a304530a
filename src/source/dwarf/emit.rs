//! Writes a `Translation` as DWARF 5 for x86-64.

use std::ops::Range;

use gimli::constants::*;
use gimli::write::{
    Address, AttributeValue, DebugInfoRef, Dwarf, EndianVec, FileId, LineProgram, LineString, Location,
    LocationList, RangeList, Sections, Unit, UnitEntryId, UnitId,
};
use gimli::{Encoding, LineEncoding, LittleEndian};
use rustc_hash::FxHashMap;

use super::carrier::{self, Client};
use super::location::{Place, Pointee};
use super::translate::Translation;
use super::tree::{self, DW_AT_LLVM_address_space, Id, Tree, Value};
use super::types::Shape;

const ENCODING: Encoding = Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 5 };
const DW_LANG_HIP: DwLang = DwLang(0x30);
const DW_LANG_OPENCL_CPP: DwLang = DwLang(0x37);

pub(super) type Output = Sections<EndianVec<LittleEndian>>;

pub(super) fn write(translation: &Translation, sections: &mut Output) -> gimli::write::Result<()> {
    let tree = &translation.tree;
    let mut emitter = Emitter {
        tree,
        client: translation.client,
        dwarf: Dwarf::new(),
        files: Vec::new(),
        ids: FxHashMap::default(),
        widened: FxHashMap::default(),
    };
    for unit in &tree.units {
        emitter.lay_out(unit);
    }
    for id in tree.ids() {
        emitter.fill(id);
    }
    emitter.dwarf.write(sections)
}

struct Emitter<'a> {
    tree: &'a Tree,
    client: Client,
    dwarf: Dwarf,
    /// By unit, then by `Value::File`.
    files: Vec<Vec<FileId>>,
    ids: FxHashMap<Id, (UnitId, UnitEntryId)>,
    /// The 64-bit stand-in for each 32-bit pointer type.
    widened: FxHashMap<Id, (UnitId, UnitEntryId)>,
}

impl Emitter<'_> {
    /// Adds a unit with its line table, and its entries without their attributes.
    fn lay_out(&mut self, source: &tree::Unit) {
        let tree = self.tree;
        let (program, files) = line_program(tree, source);
        self.files.push(files);
        let unit_id = self.dwarf.units.add(Unit::new(ENCODING, program));
        let unit = self.dwarf.units.get_mut(unit_id);
        let mut pending = vec![(source.root, unit.root())];
        while let Some((id, entry)) = pending.pop() {
            self.ids.insert(id, (unit_id, entry));
            for &child in &tree[id].children {
                let tag = tree[child].tag;
                if narrow_pointer(tree, child).is_some() {
                    self.widened.insert(child, (unit_id, unit.add(unit.root(), tag)));
                    pending.push((child, unit.add(unit.root(), DW_TAG_base_type)));
                } else {
                    pending.push((child, unit.add(entry, tag)));
                }
            }
        }
    }

    fn fill(&mut self, id: Id) {
        let Some(&(unit, entry)) = self.ids.get(&id) else { return };
        let tree = self.tree;
        // Debuggers know one size of pointer. A variable's slot widens a 32-bit one; elsewhere it stays a number.
        if let Some(pointee) = narrow_pointer(tree, id) {
            let name = if pointee == Pointee::Lds { "local_pointer" } else { "private_pointer" };
            let number = self.dwarf.units.get_mut(unit).get_mut(entry);
            number.set(DW_AT_name, AttributeValue::String(name.into()));
            number.set(DW_AT_encoding, AttributeValue::Encoding(DW_ATE_unsigned));
            number.set(DW_AT_byte_size, AttributeValue::Data1(4));
            if let Some(&target) = tree.type_of(id).and_then(|target| self.ids.get(&target)) {
                let wide = self.widened[&id].1;
                self.dwarf.units.get_mut(unit).get_mut(wide).set(DW_AT_type, reference(unit, target));
            }
            return;
        }
        let mut attributes: Vec<_> = (tree[id].attributes.iter())
            .filter_map(|(name, value)| Some((*name, self.attribute(id, unit, *name, value)?)))
            .collect();
        attributes.extend(self.code_attributes(id, unit));
        let entry = self.dwarf.units.get_mut(unit).get_mut(entry);
        attributes.into_iter().for_each(|(name, value)| entry.set(name, value));
    }

    fn attribute(&mut self, id: Id, unit: UnitId, name: DwAt, value: &Value) -> Option<AttributeValue> {
        let tree = self.tree;
        Some(match (name, value) {
            (
                DW_AT_address_class
                | DW_AT_LLVM_address_space
                | DW_AT_call_all_calls
                | DW_AT_GNU_all_call_sites,
                _,
            )
            | (_, Value::Locations(_)) => return None,
            (DW_AT_calling_convention, _)
                if matches!(tree[id].tag, DW_TAG_subprogram | DW_TAG_subroutine_type) =>
            {
                return None;
            }
            // gdb trusts the line table's prologues only from a producer that starts like this.
            (DW_AT_producer, Value::Text(text)) => {
                AttributeValue::String(format!("clang for amdgcn: {text}").into())
            }
            // gdb compiles no breakpoint conditions for OpenCL, and neither debugger knows HIP.
            (DW_AT_language, _) => AttributeValue::Language(match DwLang(tree.number(id, name)? as u16) {
                DW_LANG_OpenCL | DW_LANG_Mips_Assembler => DW_LANG_C99,
                DW_LANG_HIP | DW_LANG_OPENCL_CPP => DW_LANG_C_plus_plus_14,
                other => other,
            }),
            // lldb would show it as an IEEE half. Its bits are at least true.
            (DW_AT_encoding, _) if self.client == Client::Lldb && tree.shape(id) == Some(Shape::Bf16) => {
                AttributeValue::Encoding(DW_ATE_unsigned)
            }
            (_, Value::Plain(plain)) => plain.clone(),
            (_, Value::Text(text)) => AttributeValue::StringRef(self.dwarf.strings.add(text.as_bytes())),
            (_, Value::File(index)) => AttributeValue::FileIndex(Some(self.files[tree[id].unit][*index])),
            (_, Value::Reference(target)) => {
                let is_static = matches!(tree[id].get(DW_AT_location), Some(Value::Places(places))
                    if matches!(places[0].1, Place::Global(_) | Place::Managed(_) | Place::Lds(_)));
                let has_slot = name == DW_AT_type && tree[id].is_variable() && !is_static;
                let wide =
                    tree.unqualified(*target).filter(|_| has_slot).and_then(|ty| self.widened.get(&ty));
                reference(unit, *wide.or(self.ids.get(target))?)
            }
            (_, Value::Places(places)) => {
                // gdb's bytecode takes a reference's address for its value. Without any, gdb evaluates conditions itself.
                let may_compile = !tree.type_of(id).is_some_and(|ty| tree.leads_to_reference(ty));
                self.location(unit, places, may_compile)
            }
        })
    }

    fn location(
        &mut self,
        unit: UnitId,
        places: &[(Option<Range<u64>>, Place)],
        may_compile: bool,
    ) -> AttributeValue {
        let mut list = Vec::new();
        for (range, place) in places {
            let data = carrier::expression(place, self.client, may_compile);
            let Some(range) = range else { return AttributeValue::Exprloc(data) };
            let (begin, length) = (Address::Constant(range.start), range.end - range.start);
            list.push(Location::StartLength { begin, length, data });
        }
        AttributeValue::LocationListRef(self.dwarf.units.get_mut(unit).locations.add(LocationList(list)))
    }

    fn code_attributes(&mut self, id: Id, unit: UnitId) -> Vec<(DwAt, AttributeValue)> {
        let entry = &self.tree[id];
        let mut attributes = match &entry.ranges[..] {
            [] => return Vec::new(),
            [range] if entry.tag == DW_TAG_label => {
                vec![(DW_AT_low_pc, AttributeValue::Address(Address::Constant(range.start)))]
            }
            [range] => vec![
                (DW_AT_low_pc, AttributeValue::Address(Address::Constant(range.start))),
                (DW_AT_high_pc, AttributeValue::Udata(range.end - range.start)),
            ],
            ranges => {
                let list = ranges.iter().map(|range| gimli::write::Range::StartLength {
                    begin: Address::Constant(range.start),
                    length: range.end - range.start,
                });
                let list = self.dwarf.units.get_mut(unit).ranges.add(RangeList(list.collect()));
                vec![(DW_AT_ranges, AttributeValue::RangeListRef(list))]
            }
        };
        // gdb neither calls such a function nor shows its result.
        if entry.tag == DW_TAG_subprogram && self.tree.result(id).is_none() {
            attributes.push((DW_AT_calling_convention, AttributeValue::CallingConvention(DW_CC_nocall)));
        }
        attributes
    }
}

fn narrow_pointer(tree: &Tree, id: Id) -> Option<Pointee> {
    tree[id].get(DW_AT_address_class).or(tree[id].get(DW_AT_LLVM_address_space))?;
    match tree.shape(id).filter(|_| tree.unqualified(id) == Some(id))? {
        Shape::Pointer { pointee, .. } if pointee != Pointee::Generic => Some(pointee),
        _ => None,
    }
}

fn reference(from: UnitId, (unit, entry): (UnitId, UnitEntryId)) -> AttributeValue {
    if unit == from {
        AttributeValue::UnitRef(entry)
    } else {
        AttributeValue::DebugInfoRef(DebugInfoRef::Entry(unit, entry))
    }
}

fn line_program(tree: &Tree, unit: &tree::Unit) -> (LineProgram, Vec<FileId>) {
    let string = |text: &str| LineString::String(if text.is_empty() { "." } else { text }.into());
    let root = |name| string(tree.text(unit.root, name).unwrap_or_default());
    let mut program = LineProgram::new(
        ENCODING,
        LineEncoding::default(),
        root(DW_AT_comp_dir),
        None,
        root(DW_AT_name),
        None,
    );
    let files: Vec<_> = (unit.files.iter())
        .map(|tree::File { directory, name, .. }| {
            let directory = if directory.is_empty() {
                program.default_directory()
            } else {
                program.add_directory(string(directory))
            };
            program.add_file(string(name), directory, None)
        })
        .collect();
    for sequence in &unit.sequences {
        let start = sequence.rows[0].address;
        program.begin_sequence(Some(Address::Constant(start)));
        for row in &sequence.rows {
            let next = program.row();
            next.address_offset = row.address - start;
            (next.file, next.line, next.column) = (files[row.file], row.line.into(), row.column.into());
            (next.is_statement, next.prologue_end) = (row.is_statement, row.prologue_end);
            program.generate_row();
        }
        program.end_sequence(sequence.end - start);
    }
    (program, files)
}
