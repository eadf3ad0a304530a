//! Gives places to the variables of one function, and of those inlined into it.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use gimli::constants::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::audit::{self, Audit, Declaration, Lines, Order, Part, Stated, Verdict};
use super::builtins::Builtin;
use super::carrier::{FRAME_BYTES, SLOT_BYTES, SLOT_STATUS};
use super::location::Place;
use super::probe::Probe;
use super::slot::{Shown, Slot, Source};
use super::tree::{Id, Places, Tree, Value};
use super::types::Shape;
use super::upstream::{Subject, is_upstream};
use crate::amdgpu::flow::{Graph, Transfer};
use crate::amdgpu::object::{Argument, Kernel};
use crate::source::expression::{Claim, Expression, Op, Storage, space};
use crate::source::unwind::{CALL_BYTES, FRAME_POINTER, Program, Register, STACK_POINTER};

pub struct Locals<'a> {
    pub tree: &'a Tree,
    pub program: &'a Program,
    pub function: Id,
    pub code: Range<u64>,
    /// Where the prologue ends.
    pub body: u64,
    pub lines: Lines<'a>,
}

/// A variable with the locations that can be understood.
struct Variable {
    id: Id,
    ty: Id,
    /// These two go by the same index.
    stated: Vec<Stated>,
    slots: Vec<Slot>,
    verdict: Verdict,
}

#[derive(Default)]
pub struct Translated {
    pub places: Vec<(Id, Places)>,
    /// Those after the `Builtin`s.
    pub slots: Vec<Slot>,
    /// In an optimized kernel, the line that is shown from each address on, or 0.
    pub lines: Vec<(u64, u32)>,
}

impl Locals<'_> {
    pub fn translate(&self) -> Translated {
        let (tree, kernel) = (self.tree, self.program.object.kernel_at(self.code.start));
        let ids = tree.descendants(self.function).filter(|&id| tree[id].is_variable());
        let mut by_function = BTreeMap::<Id, Vec<Variable>>::new();
        for variable in ids.filter_map(|id| self.variable(id, kernel.is_some())) {
            by_function.entry(tree.inlined_function_of(variable.id)).or_default().push(variable);
        }
        let arguments = kernel.map(|kernel| self.arguments(kernel)).unwrap_or_default();
        let has_locations = by_function.values().flatten().any(|variable| !variable.stated.is_empty());
        let Some(graph) =
            self.program.graph(self.code.start).filter(|_| has_locations || !arguments.is_empty())
        else {
            return Default::default();
        };
        let mut lines = Vec::new();
        if self.is_optimized() {
            let mut audit = Audit::new(self.program, graph.clone());
            for (&function, variables) in &mut by_function {
                let order = self.check(&mut audit, function, variables, &arguments);
                if function == self.function && !arguments.is_empty() {
                    lines = audit.shown_lines(&order);
                }
            }
        } else {
            for variable in by_function.values_mut().flatten() {
                variable.verdict.right = variable.stated.iter().map(|it| it.code.clone()).zip(0..).collect();
            }
        }
        let (mut slots, calls) = (Slots::default(), calls_in(&graph));
        let mut places = Vec::new();
        for variable in by_function.into_values().flatten() {
            let mut all = Places::new();
            // The counter of a loop that was unrolled away can be left with its last value as a constant.
            let is_in_block = tree[variable.id].parent.is_some_and(|it| tree[it].tag == DW_TAG_lexical_block);
            let may_count = self.is_optimized() && is_in_block && tree[variable.ty].tag != DW_TAG_const_type;
            let is_constant = |part: &Part| matches!(part, Part::Fixed(audit::Value::Constant(_)));
            for (code, index) in variable.verdict.right.iter().cloned() {
                if may_count && variable.stated[index].parts.iter().all(is_constant) {
                    continue;
                }
                let Some(place) = slots.place(&variable.slots[index]) else { continue };
                let registers: Vec<_> = variable.stated[index].registers().collect();
                // A debugger looks inside a call for the caller's variables, and the callee may overwrite them.
                let is_lost =
                    |call: &&u64| !registers.iter().all(|&register| self.program.survives(**call, register));
                let inside = &calls[calls.partition_point(|&it| it < code.start)
                    ..calls.partition_point(|&it| it < code.end)];
                let holes = inside.iter().filter(is_lost).map(|call| call + 1..call + CALL_BYTES).collect();
                all.extend(without(code, holes).into_iter().map(|code| (Some(code), place.clone())));
            }
            if let Some(argument) = arguments.get(&variable.id) {
                self.add_launch_value(&variable, argument, &mut slots, &mut all);
            }
            all.sort_by_key(|(code, _)| code.as_ref().map(|code| code.start));
            if !all.is_empty()
                || !variable.stated.is_empty()
                || self.is_optimized() && tree[variable.id].get(DW_AT_const_value).is_some()
            {
                places.push((variable.id, all));
            }
        }
        Translated { places, slots: slots.all, lines }
    }

    /// Fills the gaps between an argument's own places from the kernarg segment.
    fn add_launch_value(
        &self,
        variable: &Variable,
        argument: &Argument,
        slots: &mut Slots,
        places: &mut Places,
    ) {
        let (mut code, mut parameter) = (self.code.clone(), None);
        if !self.is_optimized() {
            code.end = variable.stated.first().map_or(code.end, |first| first.code.start);
        } else if self.tree[variable.ty].tag == DW_TAG_const_type {
            places.clear();
        } else {
            parameter = Some(variable.id);
        }
        let slot =
            self.slot(variable.ty, Source::Kernarg { offset: argument.offset, parameter }, true, false);
        let Some(place) = slot.and_then(|slot| slots.place(&slot)) else { return };
        let own = places.iter().filter_map(|(code, _)| code.clone()).collect();
        places.extend(without(code, own).into_iter().map(|code| (Some(code), place.clone())));
    }

    fn is_optimized(&self) -> bool {
        [DW_AT_call_all_calls, DW_AT_GNU_all_call_sites]
            .iter()
            .any(|&name| self.tree[self.function].get(name).is_some())
    }

    fn scope_of(&self, id: Id) -> Range<u64> {
        let ranges = self.tree.ancestors(id).map(|scope| &self.tree[scope].ranges).find(|it| !it.is_empty());
        let hull =
            ranges.into_iter().flatten().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        hull.unwrap_or(self.code.clone())
    }

    fn check(
        &self,
        audit: &mut Audit,
        function: Id,
        variables: &mut [Variable],
        arguments: &FxHashMap<Id, &Argument>,
    ) -> Order {
        let order = audit.order(self.tree, function, self.lines);
        audit.announce(variables.iter().flat_map(|variable| &variable.stated));
        for variable in variables {
            let declaration = Declaration {
                line: self.tree.line_of(variable.id),
                is_parameter: self.tree[variable.id].tag == DW_TAG_formal_parameter,
                is_launched: arguments.contains_key(&variable.id),
                is_scalar: !matches!(
                    self.tree.shape(variable.ty),
                    Some(Shape::Record { .. } | Shape::Array { .. })
                ),
                end: self.scope_of(variable.id).end,
            };
            variable.verdict = audit.check(&order, &declaration, &variable.stated);
        }
        order
    }

    /// The kernel's parameters, each with its place in the kernarg segment, if all of them can be matched.
    fn arguments<'k>(&self, kernel: &'k Kernel) -> FxHashMap<Id, &'k Argument> {
        let tree = self.tree;
        let parameters =
            tree[self.function].children.iter().filter(|&&id| tree[id].tag == DW_TAG_formal_parameter);
        let explicit = kernel.metadata.iter().flat_map(|it| &it.arguments).filter(|it| !it.is_hidden());
        let is_whole = parameters.clone().count() == explicit.clone().count();
        let fits = |(id, argument): &(Id, &Argument)| {
            is_whole && tree.type_of(*id).and_then(|ty| tree.bytes(ty)) == Some(argument.size.into())
        };
        parameters.copied().zip(explicit).filter(fits).collect()
    }

    fn variable(&self, id: Id, is_in_kernel: bool) -> Option<Variable> {
        let tree = self.tree;
        let ty = tree.type_of(id)?;
        let subject = Subject { shape: &tree.shape(ty)?, bytes: tree.bytes(ty)?, is_in_kernel };
        let constant = tree[id].get(DW_AT_const_value).and(tree.number(id, DW_AT_const_value));
        let constant = constant.filter(|_| self.is_optimized() && subject.bytes <= 8);
        let constant: Vec<Claim> =
            Vec::from_iter(constant.map(|it| (None, [Op::Constant(it), Op::StackValue].into())));
        let claims = if let Some(Value::Locations(claims)) = tree[id].get(DW_AT_location) {
            claims
        } else {
            &constant
        };
        let mut found = Vec::new();
        for (listed, ops) in claims {
            let Some(ops) = (if is_upstream(ops) { subject.rewrite(ops) } else { Some(ops.clone()) }) else {
                continue;
            };
            // A location without a range claims the prologue too, where nothing has been put there yet.
            let scope = || self.scope_of(id).start.max(self.body)..self.scope_of(id).end;
            let Some((stated, is_in_memory)) = state(&subject, listed.clone().unwrap_or_else(scope), &ops)
            else {
                continue;
            };
            let active_only = listed.is_some() || stated.registers().next().is_some();
            found.extend(
                self.slot(ty, Source::Expression(ops), is_in_memory, active_only).map(|slot| (stated, slot)),
            );
        }
        found.sort_by_key(|(stated, _)| stated.code.start);
        let (stated, slots) = found.into_iter().unzip();
        Some(Variable { id, ty, stated, slots, verdict: Verdict::default() })
    }

    /// A variable in memory is shown there, unless it holds pointers: their addresses must name the lane.
    fn slot(&self, ty: Id, source: Source, is_in_memory: bool, active_only: bool) -> Option<Slot> {
        let bytes = self.tree.bytes(ty)?;
        let pointers = if bytes <= SLOT_STATUS { self.tree.pointers(ty) } else { Vec::new() };
        // All waves share the kernarg segment, so a copy keeps it from being set.
        let is_shared = matches!(source, Source::Kernarg { .. }) && bytes <= SLOT_STATUS;
        let shown = match is_in_memory && pointers.is_empty() && !is_shared {
            true => Shown::Address,
            false => Shown::Value { bytes: Some(bytes).filter(|bytes| *bytes <= SLOT_STATUS)?, pointers },
        };
        Some(Slot { source, shown, active_only })
    }
}

/// What a location depends on, and whether it is one run of memory. A variable that has lost a piece has none: lldb
/// would show zeros for the piece, and gdb 13 may abort.
fn state(subject: &Subject, code: Range<u64>, ops: &Expression) -> Option<(Stated, bool)> {
    let probe = Probe::of(ops)?;
    let is_in_memory = probe.location.address().is_some_and(|(space, _)| space != space::PRIVATE_WAVE);
    let is_frame = |register: &Register| {
        matches!(register, Register::Sgpr(STACK_POINTER | FRAME_POINTER))
            && (is_in_memory || !subject.is_in_kernel)
    };
    let named = ops.iter().filter_map(|op| Register::from_dwarf(op.register()?));
    let named: Vec<_> = named.filter(|register| !is_frame(register)).map(Part::Register).collect();
    let (mut parts, mut frame, mut is_plain) = (Vec::new(), Vec::new(), true);
    for piece in probe.location.slice(0, subject.bytes)?.0 {
        match piece.storage {
            Storage::Undefined => return None,
            Storage::Register(number) => {
                let register = Register::from_dwarf(number)?;
                // A `bool` in an SGPR may be a mask of all lanes.
                if matches!((register, subject.shape), (Register::Sgpr(_), Shape::Bool)) {
                    return None;
                }
                parts.push(Part::Register(register));
            }
            Storage::Implicit(bytes) => {
                let dwords = bytes.get(piece.offset as usize..)?.get(..piece.bytes as usize)?.chunks(4);
                let number =
                    |dword: &[u8]| dword.iter().rev().fold(0, |all, &byte| all << 8 | u32::from(byte));
                parts.extend(dwords.map(|dword| Part::Fixed(audit::Value::Constant(number(dword)))));
                is_plain &=
                    probe.is_static || ops.iter().all(|op| !matches!(op, Op::Based(..) | Op::Deref(_)));
            }
            Storage::Memory(space::PRIVATE_LANE) if named.is_empty() || !is_in_memory => {
                frame.push(piece.offset as i64..(piece.offset as i64).saturating_add_unsigned(piece.bytes));
                is_plain = false;
            }
            Storage::Memory(_) | Storage::EntryRegister(_) => is_plain = false,
        }
    }
    if !is_plain {
        parts = [Part::Fixed(audit::Value::Formula(FxBuildHasher.hash_one(ops)))]
            .into_iter()
            .chain(named)
            .collect();
    }
    Some((Stated { code, parts, frame }, is_in_memory))
}

fn calls_in(graph: &Graph) -> Vec<u64> {
    graph
        .nodes
        .iter()
        .filter(|node| matches!(node.transfer, Transfer::Call(_)))
        .map(|node| node.address)
        .collect()
}

/// What is left of `code` around the `holes`.
fn without(mut code: Range<u64>, mut holes: Vec<Range<u64>>) -> Vec<Range<u64>> {
    holes.sort_by_key(|hole| hole.start);
    let mut parts = Vec::new();
    for hole in holes {
        parts.push(code.start..hole.start.min(code.end));
        code.start = code.start.max(hole.end);
    }
    parts.into_iter().chain([code]).filter(|part| !part.is_empty()).collect()
}

#[derive(Default)]
struct Slots {
    all: Vec<Slot>,
    numbers: FxHashMap<Slot, u16>,
}

impl Slots {
    /// `None` once the frame has no slot left.
    fn place(&mut self, slot: &Slot) -> Option<Place> {
        let next = (Builtin::ALL.len() + self.all.len()) as u16;
        if !self.numbers.contains_key(slot) && u64::from(next) < FRAME_BYTES / SLOT_BYTES {
            self.numbers.insert(slot.clone(), next);
            self.all.push(slot.clone());
        }
        let number = *self.numbers.get(slot)?;
        Some(if slot.shown == Shown::Address { Place::Behind(number) } else { Place::Slot(number) })
    }
}
