//! Finds how far into an optimized kernel each argument still has the value that it was launched with.
//!
//! Clang gives arguments no location, and often none to the values that are assigned to them either. So a line
//! counts as an assignment if it computes with the argument and has no other purpose that can be seen.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::function::Audit;
use super::order::{Order, Time, time_of};
use super::values::{Value, halves};
use super::variable::Verdict;
use crate::amdgpu::flow::Transfer;
use crate::amdgpu::isa::{Encoding, Role};
use crate::amdgpu::object::{Descriptor, Property};
use crate::source::unwind::Register;

pub struct Arguments<'a> {
    audit: &'a Audit,
    order: &'a Order,
    /// The values that are loaded from the kernarg segment, with their offsets.
    loaded: FxHashMap<Value, u32>,
    /// The lines that store, branch, call, or give a value to a variable; and those that load.
    explained: BTreeSet<Time>,
    loading: BTreeSet<Time>,
}

impl<'a> Arguments<'a> {
    /// `variables` are the kernel's other variables: the line that declares each, and what was found of it.
    pub fn new<'v>(
        audit: &'a Audit,
        order: &'a Order,
        descriptor: &Descriptor,
        variables: impl Iterator<Item = (u32, &'v Verdict)>,
    ) -> Self {
        let earlier =
            [(Property::PrivateSegmentBuffer, 4), (Property::DispatchPtr, 2), (Property::QueuePtr, 2)];
        let pointer =
            earlier.iter().filter(|(property, _)| descriptor.has(*property)).map(|(_, sgprs)| sgprs).sum();
        let (explained, loading) = Default::default();
        let mut found = Self { audit, order, loaded: FxHashMap::default(), explained, loading };
        for node in order.nodes.clone() {
            let Some(inst) = audit.inst(node) else { continue };
            let line = order.compiled(node).map(|span| span.early);
            let base =
                inst.operand(Role::Base).and_then(|base| found.value(node, Register::of(base).next()?));
            if inst.opcode.encoding == Encoding::Smem && base == Some(Value::Entry(Register::Sgpr(pointer))) {
                let registers = inst.written().flat_map(Register::of).map(|it| Value::Result(node, it));
                found
                    .loaded
                    .extend(registers.zip((0..).map(|dword| (inst.offset() as u32).wrapping_add(4 * dword))));
            } else if inst.opcode.operation.contains("load") {
                found.loading.extend(line);
            } else if inst.operand(Role::Data).is_some()
                || inst.writes_exec()
                || audit.graph.nodes[node].transfer != Transfer::Next
            {
                found.explained.extend(line);
            }
        }
        for (line, verdict) in variables {
            found.explained.insert(time_of(line));
            let is_computed = |value: &Value| matches!(value, Value::Result(..));
            let computed = verdict.assignments.iter().filter(|(value, _)| value.iter().any(is_computed));
            found.explained.extend(computed.map(|(_, time)| *time));
        }
        found
    }

    /// In a loop, it is the value that the register entered the loop with.
    fn value(&self, node: usize, register: Register) -> Option<Value> {
        let Audit { blocks, values, .. } = self.audit;
        let mut value = values.before(blocks, blocks.of(node)?, node, register);
        while let Value::Merged(block, register) = value
            && let Some(&source) = blocks.all[block].predecessors.first()
        {
            value = values.before(blocks, source, blocks.all[source].nodes.end, register);
        }
        Some(value)
    }

    /// The code in which the argument at `bytes` of the segment is unchanged. `own` is of its own locations.
    pub fn unchanged(&self, bytes: Range<u32>, is_pointer: bool, own: &Verdict) -> Vec<Range<u64>> {
        let is_launched = |value: &Value| {
            self.loaded.get(value).is_some_and(|it| (bytes.start & !3..bytes.end).contains(it))
        };
        let is_explained =
            |time: &Time| self.explained.contains(time) || is_pointer && self.loading.contains(time);
        let described = own.assignments.iter().filter(|(value, _)| !value.iter().all(is_launched));
        let mut changes: Vec<_> = described.map(|(_, time)| *time).collect();
        for node in self.order.nodes.clone() {
            let operands = self.audit.inst(node).into_iter().flat_map(halves).flat_map(|half| &half.operands);
            let sources =
                operands.filter(|it| !it.is_written() && it.role != Role::Data).flat_map(Register::of);
            let values: Vec<_> = sources.filter_map(|register| self.value(node, register)).collect();
            if !values.iter().any(is_launched) {
                continue;
            }
            // `pointer += offset` is often folded into an access, and leaves only the scaling of the offset.
            let offsets = values.iter().filter_map(|value| match *value {
                Value::Result(source, _) if is_pointer && !self.loaded.contains_key(value) => Some(source),
                _ => None,
            });
            let is_copy = self.audit.inst(node).is_some_and(|inst| inst.opcode.operation.contains("_mov_b"));
            let lines =
                offsets.chain([node]).filter_map(|node| self.order.compiled(node).filter(|_| !is_copy));
            changes.extend(lines.map(|span| span.early).filter(|time| !is_explained(time)));
        }
        let first = changes.into_iter().min().unwrap_or(Time::MAX);
        // In a loop, the lines above an assignment also run after it.
        let loops = (0..self.audit.blocks.loops.len()).filter_map(|index| self.order.of_loop(index));
        let around = loops.filter(|span| (span.early..=span.late).contains(&first));
        let limit = around.map(|span| span.early - 1).fold(first, Time::min);
        let mut code = Vec::<Range<u64>>::new();
        let is_before =
            |&node: &usize| self.order.shown(node).map_or(first == Time::MAX, |line| line.early <= limit);
        for next in self.order.nodes.clone().filter(is_before).map(|node| self.audit.code_of(node)) {
            match code.last_mut().filter(|last| last.end == next.start) {
                Some(last) => last.end = next.end,
                None => code.push(next),
            }
        }
        code
    }
}
