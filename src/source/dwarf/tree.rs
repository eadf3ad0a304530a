//! Debug information in memory, with every offset and index resolved, in a form that can be edited.

use std::ops::Range;
use std::rc::Rc;

use gimli::{DwAt, DwTag};

use super::location::Place;
use crate::model::printable;
use crate::source::expression::Claim;

/// From LLVM's `Dwarf.def`.
pub(super) const DW_AT_LLVM_address_space: DwAt = DwAt(0x3e10);
pub(super) const DW_AT_LLVM_lane_pc: DwAt = DwAt(0x3e12);

/// An entry's index in its `Tree`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub(super) usize);

/// How far a chain of references is followed. A damaged file's may be a circle.
pub(super) const MAX_CHAIN: usize = 64;

pub type Places = Vec<(Option<Range<u64>>, Place)>;

#[derive(Clone, Debug)]
pub enum Value {
    /// One that needs no translation: a number, a flag or a block.
    Plain(gimli::write::AttributeValue),
    Text(Rc<str>),
    Reference(Id),
    /// An index into `Unit::files`.
    File(usize),
    Locations(Vec<Claim>),
    /// What they are translated to.
    Places(Places),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub tag: DwTag,
    pub unit: usize,
    pub parent: Option<Id>,
    pub children: Vec<Id>,
    pub attributes: Vec<(DwAt, Value)>,
    /// Its code.
    pub ranges: Vec<Range<u64>>,
}

impl Entry {
    pub fn get(&self, name: DwAt) -> Option<&Value> {
        self.attributes.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    pub fn remove(&mut self, name: DwAt) {
        self.attributes.retain(|(other, _)| *other != name);
    }

    pub fn set(&mut self, name: DwAt, value: Value) {
        self.remove(name);
        self.attributes.push((name, value));
    }

    pub fn is_variable(&self) -> bool {
        matches!(self.tag, gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter)
    }

    pub fn covers(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}

impl Value {
    pub fn number(number: impl Into<u64>) -> Self {
        Self::Plain(gimli::write::AttributeValue::Udata(number.into()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub address: u64,
    pub file: usize,
    pub line: u32,
    pub column: u32,
    pub is_statement: bool,
    pub prologue_end: bool,
}

/// Rows by rising address, and the address where the last one ends.
#[derive(Debug)]
pub struct Sequence {
    pub rows: Vec<Row>,
    pub end: u64,
}

pub type Md5 = [u8; 16];

#[derive(Debug)]
pub struct File {
    pub directory: Rc<str>,
    pub name: Rc<str>,
    /// Its contents, if the compiler embedded them.
    pub text: Option<Rc<str>>,
    pub md5: Option<Md5>,
}

#[derive(Debug)]
pub struct Unit {
    pub root: Id,
    pub files: Vec<File>,
    pub sequences: Vec<Sequence>,
}

#[derive(Debug, Default)]
pub struct Tree {
    entries: Vec<Entry>,
    pub(super) units: Vec<Unit>,
}

impl Tree {
    pub fn ids(&self) -> impl Iterator<Item = Id> + use<> {
        (0..self.entries.len()).map(Id)
    }

    /// Without a parent, it is the root of the unit that is added next.
    pub fn add(&mut self, parent: Option<Id>, tag: DwTag, attributes: Vec<(DwAt, Value)>) -> Id {
        let id = Id(self.entries.len());
        let unit = parent.map_or(self.units.len(), |parent| self[parent].unit);
        self.entries.push(Entry { tag, unit, parent, children: Vec::new(), attributes, ranges: Vec::new() });
        if let Some(parent) = parent {
            self[parent].children.push(id);
        }
        id
    }

    pub fn add_function(&mut self, root: Id, name: &str, code: Range<u64>) -> Id {
        let external = Value::Plain(gimli::write::AttributeValue::FlagPresent);
        let attributes =
            vec![(gimli::DW_AT_name, Value::Text(printable(name).into())), (gimli::DW_AT_external, external)];
        let function = self.add(Some(root), gimli::DW_TAG_subprogram, attributes);
        self[function].ranges.push(code);
        function
    }

    /// `id`, then the abstract entries and declarations that it completes.
    pub fn origins(&self, id: Id) -> impl Iterator<Item = Id> {
        let next = |&id: &Id| match self[id]
            .get(gimli::DW_AT_abstract_origin)
            .or(self[id].get(gimli::DW_AT_specification))
        {
            Some(Value::Reference(origin)) => Some(*origin),
            _ => None,
        };
        std::iter::successors(Some(id), next).take(MAX_CHAIN)
    }

    /// `id`, then the entries that enclose it.
    pub fn ancestors(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |&id| self[id].parent)
    }

    /// The entries inside `id`, at any depth, but for those of other functions.
    pub fn descendants(&self, id: Id) -> impl Iterator<Item = Id> {
        self.inside(id, |tag| tag != gimli::DW_TAG_subprogram)
    }

    /// The calls that are inlined into a function or an inlined copy, without those that they make themselves.
    pub fn inlined_calls(&self, function: Id) -> impl Iterator<Item = Id> {
        let own = self.inside(function, |tag| tag == gimli::DW_TAG_lexical_block);
        own.filter(|&id| self[id].tag == gimli::DW_TAG_inlined_subroutine)
    }

    fn inside(&self, id: Id, is_entered: fn(DwTag) -> bool) -> impl Iterator<Item = Id> {
        let mut pending: Vec<_> = self[id].children.iter().rev().copied().collect();
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            pending.extend(self[next].children.iter().rev().filter(|_| is_entered(self[next].tag)));
            Some(next)
        })
    }

    /// The inlined copy or the function that `id` is directly part of.
    pub fn inlined_function_of(&self, id: Id) -> Id {
        let is_function =
            |id: &Id| matches!(self[*id].tag, gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine);
        self.ancestors(id).find(is_function).unwrap_or(id)
    }

    /// An attribute of `id` or of its origins, as with the three that follow.
    pub fn find(&self, id: Id, name: DwAt) -> Option<&Value> {
        self.origins(id).find_map(|id| self[id].get(name))
    }

    pub fn text(&self, id: Id, name: DwAt) -> Option<&str> {
        if let Value::Text(text) = self.find(id, name)? { Some(text) } else { None }
    }

    pub fn reference(&self, id: Id, name: DwAt) -> Option<Id> {
        if let Value::Reference(target) = self.find(id, name)? { Some(*target) } else { None }
    }

    pub fn number(&self, id: Id, name: DwAt) -> Option<u64> {
        use gimli::write::AttributeValue::{Data1, Data2, Data4, Data8, Sdata, Udata};
        match *self.find(id, name)? {
            Value::Plain(Data1(number)) => Some(number.into()),
            Value::Plain(Data2(number)) => Some(number.into()),
            Value::Plain(Data4(number)) => Some(number.into()),
            Value::Plain(Data8(number) | Udata(number)) => Some(number),
            Value::Plain(Sdata(number)) => Some(number as u64),
            _ => None,
        }
    }

    pub fn name(&self, id: Id) -> Option<&str> {
        self.text(id, gimli::DW_AT_name)
    }

    /// The line that declares it, or 0.
    pub fn line_of(&self, id: Id) -> u32 {
        self.number(id, gimli::DW_AT_decl_line).unwrap_or(0) as u32
    }

    /// Where a translated variable is while its function is at `address`.
    pub fn place_at(&self, variable: Id, address: u64) -> Option<&Place> {
        let Value::Places(places) = self.find(variable, gimli::DW_AT_location)? else { return None };
        let is_there = |range: &Option<Range<u64>>| range.as_ref().is_none_or(|it| it.contains(&address));
        places.iter().find(|(range, _)| is_there(range)).map(|(_, place)| place)
    }

    /// The function with code that `id` is part of, and that code's start.
    pub fn function_of(&self, id: Id) -> Option<(Id, Range<u64>)> {
        let function = self.ancestors(id).find(|&id| self[id].tag == gimli::DW_TAG_subprogram)?;
        Some((function, self[function].ranges.first()?.clone()))
    }
}

impl std::ops::Index<Id> for Tree {
    type Output = Entry;

    fn index(&self, id: Id) -> &Entry {
        &self.entries[id.0]
    }
}

impl std::ops::IndexMut<Id> for Tree {
    fn index_mut(&mut self, id: Id) -> &mut Entry {
        &mut self.entries[id.0]
    }
}
