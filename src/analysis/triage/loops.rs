//! Whether a wave is in a loop, and whether it can get out.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::code::{Code, Register};
use crate::amdgpu::flow::{Transfer, closure};
use crate::amdgpu::isa::{Encoding, Inst, Role};

/// Passes over a loop's body, enough for a value to travel through a few copies.
const PASSES: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// No path leads out.
    None,
    /// Every pass takes the same branches.
    Fixed,
    /// Every pass takes the same branches until the load on this line sees another value.
    Polled(usize),
    /// It depends on values that change.
    Open,
}

#[derive(Clone, Debug)]
pub struct Loop {
    /// The indices of its instructions.
    pub body: BTreeSet<usize>,
    pub exit: Exit,
}

impl Loop {
    /// The innermost loop around the PC that can hold a wave for good, or else the innermost of all.
    pub fn around_pc(code: &Code) -> Option<Self> {
        code.at_pc()?;
        let outermost = cycle(code, |_| true);
        // Each target of a backward branch heads a loop, which ends with the last such branch.
        let backward =
            outermost.iter().filter_map(|&end| Some((code.graph.target(end).filter(|&to| to <= end)?, end)));
        let mut spans =
            Vec::from_iter(BTreeMap::from_iter(backward).into_iter().map(|(head, end)| head..=end));
        spans.retain(|span| span.contains(&code.pc));
        spans.sort_by_key(|span| span.end() - span.start());
        let inner = spans.into_iter().map(|span| cycle(code, |index| span.contains(&index)));
        let bodies = Vec::from_iter(inner.filter(|body| body.len() < outermost.len()));
        let mut loops = bodies.into_iter().chain([outermost]).filter(|body| !body.is_empty());
        let new = |body| Self { exit: exit(code, &body), body };
        let innermost = new(loops.next()?);
        if innermost.exit != Exit::Open {
            return Some(innermost);
        }
        Some(loops.map(new).find(|outer| outer.exit != Exit::Open).unwrap_or(innermost))
    }

    pub fn holds(&self, code: &Code, address: u64) -> bool {
        code.graph.index_of(address).is_some_and(|index| self.body.contains(&index))
    }

    /// The registers that a pass reads before it writes them, and so takes from the pass before.
    pub fn carried(&self, code: &Code) -> BTreeSet<Register> {
        let (mut inputs, mut written) = (BTreeSet::new(), BTreeSet::new());
        for inst in self.body.iter().filter_map(|&index| code.node(index).inst.as_ref()) {
            let halves = std::iter::once(inst).chain(inst.dual.as_deref());
            inputs.extend(halves.flat_map(read_by).filter(|register| !written.contains(register)));
            written.extend(Register::written_by(inst));
        }
        &inputs & &written
    }

    pub fn first(&self) -> usize {
        self.body.first().copied().unwrap_or_default()
    }

    /// The branch that closes it.
    pub fn last(&self) -> usize {
        self.body.last().copied().unwrap_or_default()
    }
}

/// The instructions on a cycle with the PC's, among those `inside`. It passes no trap, which seldom returns.
fn cycle(code: &Code, inside: impl Fn(usize) -> bool) -> BTreeSet<usize> {
    let passes = |&index: &usize| {
        inside(index) && !matches!(code.node(index).transfer, Transfer::Trap | Transfer::Unknown)
    };
    let ahead = closure(code.graph.successors(code.pc).filter(passes), |index| {
        code.graph.successors(index).filter(passes)
    });
    if !ahead.contains(&code.pc) {
        return BTreeSet::new();
    }
    closure([code.pc], |index| code.graph.predecessors(index).filter(|index| ahead.contains(index)))
}

/// What a register holds, as the set of computations that went into it. Copies and the logic of lane masks
/// only merge sets, because repeating them changes nothing.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Value {
    parts: BTreeSet<u64>,
    /// The line of a load among them.
    load: Option<usize>,
}

impl Value {
    fn merge(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        Self { parts: self.parts, load: self.load.or(other.load) }
    }
}

/// Runs the body on symbols. If its branches see the same values in the last two passes, they always will.
fn exit(code: &Code, body: &BTreeSet<usize>) -> Exit {
    let leaves = |&index: &usize| {
        code.graph.escapes(index) || code.graph.successors(index).any(|it| !body.contains(&it))
    };
    if !body.iter().any(leaves) {
        return Exit::None;
    }
    // A callee may change anything.
    if !body.iter().all(|&index| code.stays_inside(index)) {
        return Exit::Open;
    }
    let body: Vec<_> =
        body.iter().filter_map(|&index| Some((index, code.node(index).inst.as_ref()?))).collect();
    let stores = body.iter().any(|(_, inst)| inst.opcode.operation.contains("store_"));
    let mut registers = BTreeMap::new();
    let mut conditions = [Value::default(), Value::default()];
    for pass in 0..PASSES {
        conditions = [std::mem::take(&mut conditions[1]), Value::default()];
        for &(index, inst) in &body {
            if inst.opcode.operation.starts_with("s_cbranch") {
                conditions[1] = std::mem::take(&mut conditions[1]).merge(inputs(inst, &registers));
            } else {
                let halves = std::iter::once(inst).chain(inst.dual.as_deref());
                let results: Vec<_> =
                    halves.flat_map(|half| step(half, index, pass, stores, &registers)).collect();
                registers.extend(results);
            }
        }
    }
    match conditions {
        [before, last] if before != last => Exit::Open,
        [_, last] => last.load.map_or(Exit::Fixed, Exit::Polled),
    }
}

/// All that an instruction reads, merged.
fn inputs(inst: &Inst, registers: &BTreeMap<Register, Value>) -> Value {
    read_by(inst).filter_map(|it| registers.get(&it).cloned()).fold(Value::default(), Value::merge)
}

fn read_by(inst: &Inst) -> impl Iterator<Item = Register> {
    let name = inst.opcode.operation;
    let mentions = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let implicit = [
        mentions(&["_scc", "s_cselect", "s_cmov", "s_addc", "s_subb"]).then_some(Register::Scc),
        mentions(&["_vcc"]).then_some(Register::Vcc),
        mentions(&["exec", "firstlane"]).then_some(Register::Exec),
        mentions(&["movrel"]).then_some(Register::M0),
    ];
    let reads_destination = mentions(&["s_addk", "s_mulk", "s_cmov", "s_bitset", "v_writelane"]);
    let named =
        inst.operands.iter().filter(move |it| !it.is_written() || reads_destination).flat_map(Register::of);
    named.chain(implicit.into_iter().flatten())
}

/// The registers that an instruction writes, with their new values.
fn step(
    inst: &Inst,
    index: usize,
    pass: u32,
    loop_stores: bool,
    registers: &BTreeMap<Register, Value>,
) -> Vec<(Register, Value)> {
    let name = inst.opcode.operation;
    let mentions = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let loads = mentions(&["load", "atomic", "_rtn", "image_"]) && inst.operand(Role::Dst).is_some();
    // Clocks, counters in memory, and what the loop itself may have stored, differ in each pass.
    let counts = loads && mentions(&["_add", "_sub", "_inc", "_dec", "sendmsg"]);
    let fresh = counts || loads && loop_stores || mentions(&["time", "getreg", "ds_append", "ds_consume"]);
    let mut value = inputs(inst, registers);
    if inst.dpp().is_some() || !["s_mov", "v_mov", "s_or", "s_and"].iter().any(|kind| name.starts_with(kind))
    {
        let part = FxBuildHasher.hash_one((index, &value.parts, fresh.then_some(pass)));
        value = Value { parts: [part].into(), load: loads.then_some(index).or(value.load) };
    }
    if name.starts_with("v_cmpx") {
        value = value.merge(registers.get(&Register::Exec).cloned().unwrap_or_default());
    }
    let mut results: Vec<_> =
        inst.operands.iter().filter(|it| it.is_written()).flat_map(Register::of).collect();
    results.extend(inst.writes_exec().then_some(Register::Exec));
    let mut results: Vec<_> = results.into_iter().map(|register| (register, value.clone())).collect();
    if name.starts_with("s_cmp") || name.starts_with("s_bitcmp") {
        results.push((Register::Scc, value));
    } else if matches!(inst.opcode.encoding, Encoding::Sop1 | Encoding::Sop2 | Encoding::Sopk) {
        // Only some of these write SCC, so its old value may stand.
        let old = registers.get(&Register::Scc).cloned().unwrap_or_default();
        results.push((Register::Scc, old.merge(value)));
    }
    results
}
