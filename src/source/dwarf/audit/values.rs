//! Value numbering: what each register holds before each instruction, in terms that can be compared.

use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::Blocks;
use crate::amdgpu::flow::{Graph, Transfer};
use crate::amdgpu::isa::{Field, Inst, Role};
use crate::source::unwind::{Program, Register};

/// A copy has the value of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Constant(u32),
    /// What the register held when the function was entered.
    Entry(Register),
    /// What the instruction at this node put into the register.
    Result(usize, Register),
    /// What the register holds at the start of this block, which depends on the path.
    Merged(usize, Register),
    /// Stands for a location's own arithmetic, by a hash.
    Formula(u64),
}

type State = FxHashMap<Register, Value>;

pub struct Values {
    /// At the start of each block.
    entries: Vec<State>,
    /// By rising node.
    writes: FxHashMap<Register, Vec<(usize, Value)>>,
}

impl Values {
    pub fn new(program: &Program, graph: &Graph, blocks: &Blocks) -> Self {
        let instructions = graph.nodes.iter().flat_map(|node| &node.inst);
        let operands = instructions.flat_map(halves).flat_map(|half| &half.operands);
        let named: FxHashSet<_> = operands.flat_map(Register::of).collect();
        let written: Vec<Vec<Register>> = (graph.nodes.iter())
            .map(|node| match (&node.inst, node.transfer) {
                (Some(_), Transfer::Call(_)) => named
                    .iter()
                    .copied()
                    .filter(|&register| !program.survives(node.address, register))
                    .collect(),
                (Some(inst), _) => inst.written().flat_map(Register::of).collect(),
                (None, _) => named.iter().copied().collect(),
            })
            .collect();
        let mut values = Self { entries: Vec::new(), writes: FxHashMap::default() };
        let mut exits: Vec<State> = Vec::new();
        for (index, block) in blocks.all.iter().enumerate() {
            let sources = || block.predecessors.iter().map(|&source| &exits[source]);
            let mut state = sources().next().cloned().unwrap_or_default();
            let mut merged = Vec::new();
            for other in sources().skip(1) {
                merged.extend(state.keys().chain(other.keys()).filter(|it| state.get(it) != other.get(it)));
            }
            for &inside in blocks.loop_at(index).iter().flat_map(|&found| &blocks.loops[found].blocks) {
                merged.extend(written[blocks.all[inside].nodes.clone()].iter().flatten());
            }
            state.extend(merged.into_iter().map(|register| (register, Value::Merged(index, register))));
            values.entries.push(state.clone());
            for node in block.nodes.clone() {
                let copies =
                    graph.nodes[node].inst.iter().flat_map(halves).flat_map(|half| copies(half, &state));
                let copies: State = copies.collect();
                for &register in &written[node] {
                    let value = copies.get(&register).copied().unwrap_or(Value::Result(node, register));
                    state.insert(register, value);
                    values.writes.entry(register).or_default().push((node, value));
                }
            }
            exits.push(state);
        }
        values.writes.values_mut().for_each(|writes| writes.sort_by_key(|(node, _)| *node));
        values
    }

    /// The nodes in `nodes` that write `register`, with what they write.
    pub fn writes(&self, register: Register, nodes: std::ops::Range<usize>) -> &[(usize, Value)] {
        let all = self.writes.get(&register).map_or(&[][..], Vec::as_slice);
        let before = |end: usize| all.partition_point(|(node, _)| *node < end);
        &all[before(nodes.start)..before(nodes.end.max(nodes.start))]
    }

    /// Just before `node`, which is in `block` or one past its end.
    pub fn before(&self, blocks: &Blocks, block: usize, node: usize, register: Register) -> Value {
        match self.writes(register, blocks.all[block].nodes.start..node).last() {
            Some((_, value)) => *value,
            None => self.entries[block].get(&register).copied().unwrap_or(Value::Entry(register)),
        }
    }
}

fn halves(inst: &Inst) -> impl Iterator<Item = &Inst> {
    [inst].into_iter().chain(inst.dual.as_deref())
}

/// The registers that a move writes, with their values.
fn copies(inst: &Inst, state: &State) -> Vec<(Register, Value)> {
    let is_move = ["s_mov_b", "v_mov_b32", "v_mov_b64", "v_accvgpr_"]
        .iter()
        .any(|it| inst.opcode.operation.starts_with(it));
    let targets = inst.operand(Role::Dst).into_iter().flat_map(Register::of);
    if inst.opcode.operation == "s_movk_i32" {
        return targets.zip([Value::Constant(inst.field(Field::Simm16) as i16 as u32)]).collect();
    }
    let is_plain = is_move && inst.dpp().is_none() && inst.sdwa().is_none();
    let Some(source) = inst.operand(Role::Src0).filter(|it| is_plain && !it.neg && !it.abs) else {
        return Vec::new();
    };
    match source.constant() {
        Some(bits) => targets.zip([bits, bits >> 32].map(|half| Value::Constant(half as u32))).collect(),
        None => targets
            .zip(Register::of(source).map(|it| state.get(&it).copied().unwrap_or(Value::Entry(it))))
            .collect(),
    }
}
