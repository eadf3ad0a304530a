//! What the stub needs to know about source types.

use gimli::constants::*;

use super::location::Pointee;
use super::tree::{DW_AT_LLVM_address_space, Id, MAX_CHAIN, Tree};
use crate::source::expression::space;

/// How many members and elements of a type are looked at.
const MAX_PARTS: usize = 1024;

/// A type with its typedefs and qualifiers taken off.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Integer {
        bytes: u64,
        signed: bool,
    },
    Bool,
    Float {
        bytes: u64,
    },
    /// DWARF tells it from an IEEE half by its name alone.
    Bf16,
    Pointer {
        target: Option<Id>,
        pointee: Pointee,
        is_reference: bool,
    },
    /// One count for each dimension.
    Array {
        element: Id,
        counts: Vec<u64>,
        is_vector: bool,
    },
    Record {
        id: Id,
        bytes: u64,
    },
}

impl Tree {
    /// The type of a variable, a member, a function's result or another type's target.
    pub fn type_of(&self, id: Id) -> Option<Id> {
        self.reference(id, DW_AT_type)
    }

    pub fn unqualified(&self, ty: Id) -> Option<Id> {
        let qualifiers = [
            DW_TAG_typedef,
            DW_TAG_const_type,
            DW_TAG_volatile_type,
            DW_TAG_restrict_type,
            DW_TAG_atomic_type,
        ];
        let mut chain = std::iter::successors(Some(ty), |&ty| self.type_of(ty)).take(MAX_CHAIN);
        chain.find(|&ty| !qualifiers.contains(&self[ty].tag))
    }

    pub fn shape(&self, ty: Id) -> Option<Shape> {
        let id = self.unqualified(ty)?;
        let bytes = self.number(id, DW_AT_byte_size);
        let encoding = |id| self.number(id, DW_AT_encoding).map(|encoding| DwAte(encoding as u8));
        let is_signed = |encoding| matches!(encoding, Some(DW_ATE_signed | DW_ATE_signed_char));
        Some(match self[id].tag {
            DW_TAG_base_type => match encoding(id) {
                Some(DW_ATE_boolean) => Shape::Bool,
                Some(DW_ATE_float) if self.name(id) == Some("__bf16") => Shape::Bf16,
                Some(DW_ATE_float) => Shape::Float { bytes: bytes? },
                encoding => Shape::Integer { bytes: bytes?, signed: is_signed(encoding) },
            },
            DW_TAG_enumeration_type => {
                let underlying = self.type_of(id).and_then(|ty| self.unqualified(ty));
                Shape::Integer { bytes: bytes?, signed: is_signed(underlying.and_then(encoding)) }
            }
            tag @ (DW_TAG_pointer_type | DW_TAG_reference_type | DW_TAG_rvalue_reference_type) => {
                let is_reference = tag != DW_TAG_pointer_type;
                Shape::Pointer { target: self.type_of(id), pointee: self.pointee(id), is_reference }
            }
            DW_TAG_array_type => {
                let count = |&range: &Id| {
                    let last = self.number(range, DW_AT_upper_bound);
                    self.number(range, DW_AT_count).or(last.map(|last| last.wrapping_add(1))).unwrap_or(0)
                };
                let counts = self[id].children.iter().map(count).collect();
                let is_vector = self[id].get(DW_AT_GNU_vector).is_some();
                Shape::Array { element: self.type_of(id)?, counts, is_vector }
            }
            DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type => {
                Shape::Record { id, bytes: bytes? }
            }
            _ => return None,
        })
    }

    pub fn is_reference(&self, ty: Id) -> bool {
        matches!(self.shape(ty), Some(Shape::Pointer { is_reference: true, .. }))
    }

    /// Clang 22 renumbered the address classes: 1 was private and became generic.
    fn pointee(&self, pointer: Id) -> Pointee {
        let version = || {
            let producer = self.text(self.units[self[pointer].unit].root, DW_AT_producer)?;
            producer.split_once("clang version ")?.1.split('.').next()?.parse::<u32>().ok()
        };
        match self.number(pointer, DW_AT_LLVM_address_space) {
            Some(space::LDS) => return Pointee::Lds,
            Some(space::PRIVATE_LANE) => return Pointee::Private,
            Some(_) => return Pointee::Generic,
            None => {}
        }
        match self.number(pointer, DW_AT_address_class) {
            Some(1) if version() < Some(22) => Pointee::Private,
            Some(5) => Pointee::Private,
            Some(2 | 3) => Pointee::Lds,
            _ => Pointee::Generic,
        }
    }

    pub fn bytes(&self, mut ty: Id) -> Option<u64> {
        let mut elements = 1u64;
        for _ in 0..MAX_CHAIN {
            let each = match self.shape(ty)? {
                Shape::Integer { bytes, .. } | Shape::Float { bytes } | Shape::Record { bytes, .. } => bytes,
                Shape::Bool => 1,
                Shape::Bf16 => 2,
                Shape::Pointer { pointee, .. } => pointee.bytes(),
                Shape::Array { element, counts, is_vector } => {
                    // A vector of three takes the room of four.
                    let padded = |count: u64| count + u64::from(is_vector && count == 3);
                    elements = counts.into_iter().map(padded).try_fold(elements, u64::checked_mul)?;
                    ty = element;
                    continue;
                }
            };
            return elements.checked_mul(each);
        }
        None
    }

    /// The bases and the members of a record that take room in it, each with its offset and type. A bit-field has
    /// no offset.
    pub fn fields(&self, record: Id) -> impl Iterator<Item = (Option<u64>, Id)> {
        let is_field = |id: &&Id| {
            matches!(self[**id].tag, DW_TAG_member | DW_TAG_inheritance)
                && self[**id].get(DW_AT_declaration).is_none()
        };
        self[record].children.iter().filter(is_field).filter_map(|&id| {
            let offset = self
                .number(id, DW_AT_data_member_location)
                .filter(|_| self[id].get(DW_AT_bit_size).is_none());
            Some((offset, self.type_of(id)?))
        })
    }

    /// The offsets of the pointers that a value of this type holds. A union's may be something else, and a 32-bit
    /// one has room to be widened only on its own.
    pub fn pointers(&self, ty: Id) -> Vec<(u64, Pointee)> {
        self.pointer_fields(ty).into_iter().map(|(offset, pointee, _)| (offset, pointee)).collect()
    }

    /// The same, each with the type that it points to.
    pub fn pointer_fields(&self, ty: Id) -> Vec<(u64, Pointee, Option<Id>)> {
        if let Some(Shape::Pointer { pointee, target, .. }) = self.shape(ty) {
            return vec![(0, pointee, target)];
        }
        let (mut found, mut pending) = (Vec::new(), vec![(0u64, ty)]);
        for _ in 0..MAX_PARTS {
            let Some((start, ty)) = pending.pop() else { break };
            match self.shape(ty) {
                Some(Shape::Pointer { pointee: Pointee::Generic, target, .. }) => {
                    found.push((start, Pointee::Generic, target))
                }
                Some(Shape::Record { id, .. }) if self[id].tag != DW_TAG_union_type => pending.extend(
                    self.fields(id).filter_map(|(offset, ty)| Some((start.checked_add(offset?)?, ty))),
                ),
                Some(Shape::Array { element, .. }) => {
                    let each = self.bytes(element).filter(|each| *each >= 8);
                    let Some((each, all)) = each.zip(self.bytes(ty)) else { continue };
                    let offsets = (0..all).step_by(each as usize).take(MAX_PARTS);
                    pending.extend(offsets.map(|offset| (start.wrapping_add(offset), element)))
                }
                _ => {}
            }
        }
        found
    }

    /// Whether an expression can get from a value of this type to a reference.
    pub fn leads_to_reference(&self, ty: Id) -> bool {
        let (mut pending, mut seen) = (vec![ty], rustc_hash::FxHashSet::default());
        while let Some(ty) = pending.pop().filter(|_| seen.len() < MAX_PARTS) {
            match self.shape(ty).filter(|_| seen.insert(ty)) {
                Some(Shape::Pointer { is_reference: true, .. }) => return true,
                Some(Shape::Pointer { target, .. }) => pending.extend(target),
                Some(Shape::Array { element, .. }) => pending.push(element),
                Some(Shape::Record { id, .. }) => pending.extend(self.fields(id).map(|(_, ty)| ty)),
                _ => {}
            }
        }
        false
    }

    /// A member of a record, of its bases or of its unnamed members: its offset and type. Not a bit-field.
    pub fn member(&self, record: Id, name: &str) -> Option<(u64, Id)> {
        let mut records = vec![(0u64, record)];
        for _ in 0..MAX_CHAIN {
            let (base, record) = records.pop()?;
            for &child in &self[record].children {
                let Some((offset, ty)) =
                    self.number(child, DW_AT_data_member_location).zip(self.type_of(child))
                else {
                    continue;
                };
                match self.name(child) {
                    Some(own) if own == name && self[child].get(DW_AT_bit_size).is_none() => {
                        return Some((base.wrapping_add(offset), ty));
                    }
                    Some(_) => {}
                    None => {
                        records.extend(self.unqualified(ty).map(|inner| (base.wrapping_add(offset), inner)))
                    }
                }
            }
        }
        None
    }
}
