//! How values are passed to a function and returned: by amdgcn code, and by the x86-64 code that clients expect.
//!
//! The first follows clang's `AMDGPUABIInfo`, and the second the System V ABI as gdb implements it.

use gimli::constants::*;

use super::location::Pointee;
use super::tree::{Id, Tree};
use super::types::Shape;

/// Aggregates go in VGPRs only as long as this many last.
const AGGREGATE_VGPRS: usize = 16;
/// How many members and elements of a value are looked at.
const MAX_PARTS: usize = 256;

/// A parameter or a result.
pub struct Passed {
    pub bytes: usize,
    /// The part of it that each VGPR holds. `None` if one VGPR holds the private address of a copy.
    pub vgprs: Option<Vec<Part>>,
    /// For each eight bytes, whether x86-64 has them in an XMM register. `None` if it has the value in memory.
    pub is_sse: Option<Vec<bool>>,
    pub is_vector: bool,
    pub pointers: Vec<(u64, Pointee)>,
}

#[derive(Clone, Copy)]
pub struct Part {
    pub offset: usize,
    pub bytes: usize,
    pub is_signed: bool,
    is_float: bool,
}

struct Parts {
    list: Vec<Part>,
    /// It has no bit-field, empty member or padding that LLVM would pass too, each version in its own way.
    is_exact: bool,
}

impl Tree {
    /// `None` if the function's result is not in registers after it returns. `Some(None)` if it has none.
    pub fn result(&self, function: Id) -> Option<Option<Passed>> {
        // The optimizer marks a function whose signature it has changed.
        if self.number(function, DW_AT_calling_convention) == Some(DW_CC_nocall.0.into()) {
            return None;
        }
        let Some(ty) = self.type_of(function) else { return Some(None) };
        let mut result = self.passed(ty, AGGREGATE_VGPRS).filter(|result| result.vgprs.is_some())?;
        // Only a variable's 32-bit pointer is widened for the client.
        result.pointers.retain(|(_, pointee)| *pointee == Pointee::Generic);
        Some(Some(result))
    }

    /// `None` if a parameter is passed in a way that cannot be told from its type.
    pub fn parameters(&self, function: Id) -> Option<Vec<Passed>> {
        let whole =
            self.origins(function).find(|&id| self[id].get(DW_AT_inline).is_some()).unwrap_or(function);
        let mut left = AGGREGATE_VGPRS;
        (self[whole].children.iter().filter(|&&id| self[id].tag == DW_TAG_formal_parameter))
            .map(|&id| {
                let passed = self.passed(self.type_of(id)?, left)?;
                left = left.saturating_sub(passed.vgprs.as_ref().map_or(0, Vec::len));
                Some(passed)
            })
            .collect()
    }

    fn passed(&self, ty: Id, vgprs_left: usize) -> Option<Passed> {
        let (shape, bytes) = (self.shape(ty)?, self.bytes(ty).filter(|bytes| *bytes <= 4096)? as usize);
        let parts = self.parts(ty).filter(|parts| parts.is_exact || bytes <= 8);
        let vgprs = match shape {
            Shape::Record { id, .. }
                if self.number(id, DW_AT_calling_convention) == Some(DW_CC_pass_by_reference.0.into()) =>
            {
                return None;
            }
            Shape::Record { .. }
                if parts.as_ref().is_some_and(|parts| parts.is_exact && parts.list.is_empty()) =>
            {
                Some(Vec::new())
            }
            Shape::Record { .. } if bytes <= 8 => Some(dwords(0, bytes, false).collect()),
            Shape::Record { .. } if self.counted_vgprs(ty, 0)? > vgprs_left as u64 => None,
            _ => Some(parts.as_ref()?.list.clone()),
        };
        let is_float = |eightbyte: usize| {
            Some(parts.as_ref()?.list.iter().filter(|it| it.offset / 8 == eightbyte).all(|it| it.is_float))
        };
        let is_sse = if bytes <= 16 {
            Some((0..bytes.div_ceil(8)).map(is_float).collect::<Option<_>>()?)
        } else {
            None
        };
        let is_vector = matches!(shape, Shape::Array { .. });
        Some(Passed { bytes, vgprs, is_sse, is_vector, pointers: self.pointers(ty) })
    }

    /// Each scalar takes registers of its own, but for the 16-bit elements of a vector. A union counts as its
    /// largest member.
    fn parts(&self, ty: Id) -> Option<Parts> {
        let (mut parts, mut pending, mut is_exact) = (Vec::new(), vec![(0, ty)], true);
        for _ in 0..MAX_PARTS {
            let Some((offset, ty)) = pending.pop() else { return Some(Parts { list: parts, is_exact }) };
            let bytes = self.bytes(ty).filter(|bytes| *bytes <= 4096)? as usize;
            let is_float = |ty| matches!(self.shape(ty), Some(Shape::Float { .. } | Shape::Bf16));
            match self.shape(ty)? {
                Shape::Record { id, .. } => {
                    let fields = self.fields(id).map(|(start, ty)| {
                        let start = start.filter(|it| *it < bytes as u64);
                        is_exact &= start.is_some();
                        (offset + start.unwrap_or(0) as usize, ty)
                    });
                    let mut fields = Vec::from_iter(fields);
                    fields.reverse();
                    if self[id].tag == DW_TAG_union_type {
                        fields = Vec::from_iter(fields.into_iter().max_by_key(|(_, ty)| self.bytes(*ty)));
                    }
                    let filled =
                        fields.iter().filter_map(|(_, ty)| self.bytes(*ty)).fold(0, u64::saturating_add);
                    let is_padded = self[id].get(DW_AT_alignment).is_some() && filled < bytes as u64;
                    is_exact &= !is_padded && !self.members(id).any(|member| self.is_empty(member));
                    pending.extend(fields);
                }
                Shape::Array { element, counts, is_vector } => {
                    let each = self.bytes(element).filter(|each| *each > 0)? as usize;
                    let used = if is_vector {
                        each.saturating_mul(*counts.first()? as usize).min(bytes)
                    } else {
                        bytes
                    };
                    if is_vector && each == 2 {
                        parts.extend(dwords(offset, used, is_float(element)));
                    } else {
                        pending.extend((0..used).step_by(each).rev().map(|start| (offset + start, element)));
                    }
                }
                shape => {
                    let is_signed = matches!(shape, Shape::Integer { signed: true, .. });
                    parts.extend(dwords(offset, bytes, is_float(ty)).map(|part| Part { is_signed, ..part }));
                }
            }
        }
        None
    }

    /// Without base classes and static members.
    fn members(&self, record: Id) -> impl Iterator<Item = Id> {
        let is_member = |&id: &Id| self[id].tag == DW_TAG_member && self[id].get(DW_AT_declaration).is_none();
        self[record].children.iter().copied().filter(is_member)
    }

    /// Whether a member is of a class without data, or is an array of those.
    fn is_empty(&self, member: Id) -> bool {
        let shape = match self.type_of(member).and_then(|ty| self.shape(ty)) {
            Some(Shape::Array { element, .. }) => self.shape(element),
            shape => shape,
        };
        matches!(shape, Some(Shape::Record { id, bytes: ..=1, .. }) if self.members(id).next().is_none())
    }

    /// Clang's estimate of the VGPRs that a type takes, by which it decides whether to use any.
    fn counted_vgprs(&self, ty: Id, depth: usize) -> Option<u64> {
        match self.shape(ty).filter(|_| depth < 8)? {
            Shape::Record { id, .. } => {
                self.members(id).try_fold(0u64, |sum, member| match sum > AGGREGATE_VGPRS as u64 {
                    true => Some(sum),
                    false => sum.checked_add(self.counted_vgprs(self.type_of(member)?, depth + 1)?),
                })
            }
            Shape::Array { is_vector: true, .. } => Some(self.parts(ty)?.list.len() as u64),
            _ => Some(self.bytes(ty)?.div_ceil(4)),
        }
    }
}

fn dwords(offset: usize, bytes: usize, is_float: bool) -> impl Iterator<Item = Part> {
    let part = move |start: usize| Part {
        offset: offset + start,
        bytes: (bytes - start).min(4),
        is_signed: false,
        is_float,
    };
    (0..bytes).step_by(4).map(part)
}
