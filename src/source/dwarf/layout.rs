//! Tells `--check` where each kernel's arrays are, and which bytes of its arguments' types are padding.

use std::ops::Range;
use std::sync::Arc;

use gimli::constants::*;

use super::location::Place;
use super::probe::Probe;
use super::tree::{Id, Tree, Value};
use super::types::Shape;
use super::upstream::{is_upstream, without_address_spaces};
use crate::amdgpu::object::{Argument, CodeObject, Kernel};
use crate::sim::{Array, Layout, Layouts, Pointee};
use crate::source::expression::{Op, space};
use crate::source::unwind::Program;

/// Of one kernel's LDS, and of its frame.
const MAX_ARRAYS: usize = 64;
/// A larger type's padding is not looked for.
const MAX_POINTEE_BYTES: u64 = 1 << 16;
/// How many members and elements of one type are looked at.
const MAX_PARTS: usize = 1 << 16;

/// Empty without debug information.
pub fn layouts(object: &CodeObject) -> Layouts {
    let tree = super::read::read(object).ok().filter(|tree| !tree.units.is_empty());
    let Some((mut tree, object)) =
        tree.and_then(|tree| Some((tree, CodeObject::parse(object.elf.clone()).ok()?)))
    else {
        return Layouts::default();
    };
    let program = Program::new(object);
    tree.adopt_orphaned_statics();
    let in_lds = tree.lds_places(&program);
    let layout = |function: Id| {
        let code = tree[function].ranges.first().filter(|_| tree[function].tag == DW_TAG_subprogram)?;
        let kernel = program.object.kernel_at(code.start)?;
        let mut layout = Layout { pointees: tree.pointees(function, kernel), ..Layout::default() };
        for (&variable, places) in
            in_lds.iter().filter(|(variable, _)| tree.may_serve(**variable, function, &program))
        {
            let place =
                places.iter().find(|(code, _)| code.as_ref().is_none_or(|code| code.contains(&kernel.entry)));
            if let Some((_, Place::Lds(offset))) = place {
                tree.add_arrays(variable, (*offset).into(), 0..u64::MAX, &mut layout.lds);
            }
        }
        for variable in tree.descendants(function).filter(|&id| tree[id].tag == DW_TAG_variable) {
            let scope =
                tree.ancestors(variable).find_map(|id| tree[id].ranges.first().map(|_| &tree[id].ranges));
            // Optimised code has a scope in pieces. The longest is where its loops are.
            let scope = scope.and_then(|pieces| pieces.iter().max_by_key(|piece| piece.end - piece.start));
            if let Some((offset, scope)) = tree.frame_offset(variable).zip(scope) {
                tree.add_arrays(variable, offset, scope.clone(), &mut layout.private);
            }
        }
        layout.lds = apart(layout.lds, kernel.descriptor.group_segment_fixed_size);
        layout.private = apart(layout.private, kernel.descriptor.private_segment_fixed_size);
        Some((kernel.entry, Arc::new(layout)))
    };
    tree.ids().filter_map(layout).collect()
}

/// Those that are within `size` bytes, and share their room with no other while they live.
fn apart(mut arrays: Vec<Array>, size: u32) -> Vec<Array> {
    arrays.retain(|array| array.bytes.end <= size);
    arrays.truncate(MAX_ARRAYS);
    let meets = |a: &Array, b: &Array| {
        a.bytes.start < b.bytes.end
            && b.bytes.start < a.bytes.end
            && a.scope.start < b.scope.end
            && b.scope.start < a.scope.end
    };
    let alone: Vec<_> =
        arrays.iter().map(|one| arrays.iter().filter(|other| meets(one, other)).count() == 1).collect();
    arrays.into_iter().zip(alone).filter_map(|(array, is_alone)| is_alone.then_some(array)).collect()
}

impl Tree {
    /// Whether a kernel can reach the function that declares a variable.
    fn may_serve(&self, variable: Id, kernel: Id, program: &Program) -> bool {
        let abstract_of = |id| self.origins(id).last();
        let owner = self.ancestors(variable).find(|&id| self[id].tag == DW_TAG_subprogram);
        let Some(owner) = owner.filter(|&owner| self.name(owner).is_some()).and_then(abstract_of) else {
            return true;
        };
        let mut inlined = self.descendants(kernel).chain([kernel]);
        let callees = program.callees(self[kernel].ranges[0].start);
        inlined.any(|id| abstract_of(id) == Some(owner))
            || self[owner].ranges.first().is_some_and(|code| callees.contains(&code.start))
    }

    /// That of a variable that stays in one place in its function's frame.
    fn frame_offset(&self, variable: Id) -> Option<u64> {
        let Value::Locations(claims) = self[variable].get(DW_AT_location)? else { return None };
        let [(None, ops)] = &claims[..] else { return None };
        if is_upstream(ops) {
            let [Op::FrameOffset(offset)] = without_address_spaces(ops)[..] else { return None };
            return offset.try_into().ok();
        }
        Probe::of(ops)?
            .location
            .address()
            .filter(|&(space, _)| space == space::PRIVATE_LANE)
            .map(|(_, offset)| offset)
    }

    /// A variable that is an array, or the arrays among its members. Those of a union share their room.
    fn add_arrays(&self, variable: Id, start: u64, scope: Range<u64>, arrays: &mut Vec<Array>) -> Option<()> {
        let extent = |start: u64, ty| {
            Some(u32::try_from(start).ok()?..u32::try_from(start.checked_add(self.bytes(ty)?)?).ok()?)
        };
        let ty = self.type_of(variable)?;
        let (whole, mut pending) = (extent(start, ty)?, vec![(self.name(variable)?.to_owned(), start, ty)]);
        for _ in 0..MAX_ARRAYS * MAX_ARRAYS {
            let (name, start, ty) = pending.pop()?;
            match self.shape(ty) {
                Some(Shape::Array { is_vector: false, .. }) => {
                    // An array of one element is the old way to end a struct with as many as there is room for.
                    let bytes = extent(start, ty).filter(|bytes| bytes.len() > 8);
                    arrays.extend(bytes.map(|bytes| Array {
                        name,
                        bytes,
                        variable: whole.clone(),
                        scope: scope.clone(),
                    }));
                }
                Some(Shape::Record { id, .. }) if self[id].tag != DW_TAG_union_type => {
                    pending.extend(self[id].children.iter().filter_map(|&member| {
                        let offset = self.number(member, DW_AT_data_member_location)?;
                        let name =
                            self.name(member).map_or(name.clone(), |member| format!("{name}.{member}"));
                        Some((name, start.checked_add(offset)?, self.type_of(member)?))
                    }));
                }
                _ => {}
            }
        }
        None
    }

    fn pointees(&self, function: Id, kernel: &Kernel) -> Vec<Pointee> {
        let parameters =
            || self[function].children.iter().filter(|&&id| self[id].tag == DW_TAG_formal_parameter);
        let pointee = |(&parameter, argument): (&Id, &Argument)| {
            let Shape::Pointer { target, .. } = self.shape(self.type_of(parameter)?)? else { return None };
            let is_padding = target.and_then(|ty| self.padding(ty)).unwrap_or_default();
            (argument.size == 8).then_some(Pointee { kernarg_offset: argument.offset, is_padding })
        };
        let is_whole = parameters().count() == kernel.parameters().count();
        parameters().zip(kernel.parameters()).filter(|_| is_whole).filter_map(pointee).collect()
    }

    /// For each byte of a type, whether a program may leave it unwritten, as it may parts of unions and bit-fields.
    /// `None` for bytes, which stand for any type.
    fn padding(&self, ty: Id) -> Option<Vec<bool>> {
        let size = self.bytes(ty).filter(|size| (2..=MAX_POINTEE_BYTES).contains(size))?;
        let (mut is_padding, mut pending) = (vec![true; size as usize], vec![(0u64, ty)]);
        for _ in 0..MAX_PARTS {
            let Some((start, ty)) = pending.pop() else { return Some(is_padding) };
            match self.shape(ty)? {
                Shape::Record { id, .. } if self[id].tag == DW_TAG_union_type => {}
                Shape::Record { id, .. } => {
                    pending.extend(
                        self.fields(id).filter_map(|(offset, ty)| Some((start.checked_add(offset?)?, ty))),
                    );
                }
                Shape::Array { element, counts, .. } => {
                    let count =
                        counts.into_iter().try_fold(1, u64::checked_mul).filter(|&count| count <= size)?;
                    let each =
                        self.bytes(element).filter(|&each| each <= size && pending.len() < MAX_PARTS)?;
                    pending.extend((0..count).map(|index| (start.saturating_add(index * each), element)));
                }
                _ => is_padding.get_mut(start as usize..)?.get_mut(..self.bytes(ty)? as usize)?.fill(false),
            }
        }
        None
    }
}
