//! Checks the locations of optimized code against the instructions, and drops what cannot be relied on.
//!
//! LLVM's schedulers keep a variable's new location behind whichever instruction came before it. Where that
//! was not the one that produced the value, the location can end up before the register is set, or after it has
//! been reused. The lists also ignore what a callee overwrites, and that a store may have been moved down.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::amdgpu::flow::{Graph, Transfer};
use crate::amdgpu::isa::{Inst, Place, Role};
use crate::source::unwind::{CALL_BYTES, FRAME_POINTER, Program, Register, STACK_POINTER};

/// One function's code, by what its instructions touch. Every list is by rising address.
pub struct Audit<'a> {
    program: &'a Program,
    /// Where the runs of instructions start that a scheduler may reorder, and where the last one ends.
    regions: Vec<u64>,
    calls: Vec<u64>,
    uses: FxHashMap<Register, Vec<Use>>,
    /// The address after each store to the frame, and the bytes that it writes.
    stores: Vec<(u64, Range<i64>)>,
}

struct Use {
    /// The instruction, and the waits that follow it.
    code: Range<u64>,
    is_write: bool,
}

impl<'a> Audit<'a> {
    pub fn new(program: &'a Program, function: Range<u64>) -> Self {
        let mut audit = Self {
            program,
            regions: vec![function.start, function.end],
            calls: Vec::new(),
            uses: FxHashMap::default(),
            stores: Vec::new(),
        };
        let graph = Graph::of(&program.object, function.clone());
        let blocks = (0..graph.nodes.len()).filter(|&index| graph.starts_block(index));
        audit.regions.extend(blocks.map(|index| graph.nodes[index].address));
        let decoded =
            graph.nodes.into_iter().filter_map(|node| Some((node.address, node.inst?, node.transfer)));
        let mut working = decoded.filter(|(_, inst, _)| !is_wait(inst)).peekable();
        while let Some((pc, inst, transfer)) = working.next() {
            let (after, next) = (pc + inst.size as u64, working.peek().map_or(function.end, |next| next.0));
            if matches!(transfer, Transfer::Call(_)) {
                audit.calls.push(pc);
                audit.regions.push(after);
            }
            audit.stores.extend(frame_store(&inst).map(|bytes| (after, bytes)));
            let halves = [&inst].into_iter().chain(inst.dual.as_deref());
            let mut operands: Vec<_> = halves.flat_map(|half| &half.operands).collect();
            operands.sort_by_key(|operand| operand.is_written());
            for operand in operands {
                for register in Register::of(operand) {
                    audit
                        .uses
                        .entry(register)
                        .or_default()
                        .push(Use { code: pc..next, is_write: operand.is_written() });
                }
            }
        }
        audit.regions.sort_unstable();
        audit
    }

    fn region(&self, address: u64) -> Range<u64> {
        let next = self.regions.partition_point(|&start| start <= address).clamp(1, self.regions.len() - 1);
        self.regions[next - 1]..self.regions[next]
    }

    /// Whether a location that starts here was carried over from the code before a branch.
    pub fn starts_region(&self, address: u64) -> bool {
        self.region(address).start == address
    }

    /// Whether a claim that starts at `address` is about the value that `register` holds there: it has just
    /// been written, or it holds no other value anywhere in the region.
    pub fn is_settled(&self, register: Register, address: u64) -> bool {
        let region = self.region(address);
        let all = self.uses(register);
        let before = |address| all.partition_point(|found| found.code.start < address);
        let (earlier, later) =
            (&all[before(region.start)..before(address)], &all[before(address)..before(region.end)]);
        let is_fresh = earlier.last().is_some_and(|last| last.is_write && address <= last.code.end);
        is_fresh || !earlier.iter().skip(1).chain(later).any(|found| found.is_write)
    }

    /// Whether the function was given a value in `register`, and it is still there at `address`.
    pub fn holds_argument(&self, register: Register, address: u64) -> bool {
        let first_write = self.uses(register).iter().position(|found| found.is_write);
        first_write.is_none_or(|index| index > 0 && self.uses(register)[index].code.start >= address)
            && !register.is_callee_saved()
    }

    fn uses(&self, register: Register) -> &[Use] {
        self.uses.get(&register).map_or(&[], Vec::as_slice)
    }

    /// The first address from `start` on where the frame's `bytes` are not still waiting for a store. A variable
    /// that is `declared` there waits for its first stores, wherever they are.
    pub fn stored(&self, bytes: Range<i64>, start: u64, declared: bool) -> u64 {
        let later = &self.stores[self.stores.partition_point(|(after, _)| *after <= start)..];
        let overlaps =
            |(_, written): &&(u64, Range<i64>)| written.start < bytes.end && bytes.start < written.end;
        let first = later.iter().find(overlaps).filter(|_| declared).map_or(start, |(after, _)| after - 1);
        let end = self.region(first).end;
        later
            .iter()
            .take_while(|(after, _)| *after <= end)
            .filter(overlaps)
            .last()
            .map_or(start, |(after, _)| *after)
    }

    /// `range`, less the insides of the calls that may overwrite one of `registers`. A debugger looks there for
    /// the variables of a caller.
    pub fn outside_callees(&self, range: Range<u64>, registers: &[Register]) -> Vec<Range<u64>> {
        let calls = &self.calls[self.calls.partition_point(|&call| call < range.start)..];
        let (mut parts, mut start) = (Vec::new(), range.start);
        for &call in calls.iter().take_while(|&&call| call < range.end) {
            if !registers.iter().all(|&register| self.program.survives(call, register)) {
                parts.push(start..call + 1);
                start = call + CALL_BYTES;
            }
        }
        parts.extend((start < range.end).then_some(start..range.end));
        parts
    }
}

/// The bytes that `inst` stores to, if they are a fixed distance from the frame's base.
fn frame_store(inst: &Inst) -> Option<Range<i64>> {
    let stores = ["scratch_store", "buffer_store"].iter().any(|name| inst.opcode.operation.starts_with(name));
    let base = inst.operand(Role::Base).or(inst.operand(Role::Offset)).map(|base| base.place);
    let is_fixed =
        matches!(base, None | Some(Place::Sgpr(STACK_POINTER | FRAME_POINTER) | Place::Integer(0)));
    let data =
        inst.operand(Role::Data).filter(|_| stores && is_fixed && inst.operand(Role::Address).is_none())?;
    Some(inst.offset().into()..i64::from(inst.offset()) + 4 * i64::from(data.dwords))
}

/// These are put in after scheduling.
fn is_wait(inst: &Inst) -> bool {
    inst.wait().is_some()
        || matches!(inst.opcode.operation, "s_nop" | "s_delay_alu" | "s_clause" | "s_waitcnt_depctr")
}
