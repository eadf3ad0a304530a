//! How control passes between instructions: the graph that unwinding, the check of locations and triage share.

use std::collections::BTreeSet;
use std::ops::Range;

use super::isa::{self, Inst, Place, Role};
use super::object::CodeObject;

/// Where a wave goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    Next,
    Jump(u64),
    /// To the target, or to the next instruction.
    Branch(u64),
    /// With the target if the instructions just before give it. The callee returns to the next instruction.
    Call(Option<u64>),
    /// To an address in registers: a return, or a tail call.
    Leave,
    /// Into the trap handler, which may return to the next instruction.
    Trap,
    End,
    /// The word is no instruction that we know. It is taken to lead to the next.
    Unknown,
}

impl Transfer {
    pub fn falls_through(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::Leave | Self::End)
    }

    /// Of a jump or a branch.
    pub fn target(self) -> Option<u64> {
        if let Self::Jump(target) | Self::Branch(target) = self { Some(target) } else { None }
    }
}

pub struct Node {
    pub address: u64,
    pub inst: Option<Inst>,
    pub transfer: Transfer,
}

/// Instructions without a gap, by rising address. They are named by their index in `nodes`.
#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// Each jump and branch within the graph, as its target and its source, sorted.
    jumps: Vec<(usize, usize)>,
}

impl Graph {
    pub fn new(instructions: impl IntoIterator<Item = (u64, Option<Inst>)>) -> Self {
        let mut graph = Self::default();
        for (address, inst) in instructions {
            let transfer = inst.as_ref().map_or(Transfer::Unknown, |it| transfer(it, address, &graph.nodes));
            graph.nodes.push(Node { address, inst, transfer });
        }
        graph.jumps = (0..graph.nodes.len()).filter_map(|from| Some((graph.target(from)?, from))).collect();
        graph.jumps.sort_unstable();
        graph
    }

    /// Of the code in `range`, which starts on an instruction.
    pub fn of(object: &CodeObject, range: Range<u64>) -> Self {
        Self::new(instructions(object, range))
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.nodes.binary_search_by_key(&address, |node| node.address).ok()
    }

    /// Where a jump or a branch goes, if that is in the graph.
    pub fn target(&self, index: usize) -> Option<usize> {
        self.index_of(self.nodes[index].transfer.target()?)
    }

    /// What can run next within the graph, the next instruction first. A call leads to its return address.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let falls = self.nodes[index].transfer.falls_through() && index + 1 < self.nodes.len();
        falls.then_some(index + 1).into_iter().chain(self.target(index))
    }

    /// What can run just before, the previous instruction first. `index` may be one past the last.
    pub fn predecessors(&self, index: usize) -> impl Iterator<Item = usize> {
        let above = index.checked_sub(1).filter(|&above| self.nodes[above].transfer.falls_through());
        above.into_iter().chain(self.jumps_to(index))
    }

    fn jumps_to(&self, index: usize) -> impl Iterator<Item = usize> {
        let first = self.jumps.partition_point(|&(target, _)| target < index);
        self.jumps[first..].iter().take_while(move |(target, _)| *target == index).map(|&(_, from)| from)
    }

    /// Whether the wave may end here, or run code that is not in the graph.
    pub fn escapes(&self, index: usize) -> bool {
        let is_last = index + 1 == self.nodes.len();
        match self.nodes[index].transfer {
            Transfer::Next => is_last,
            Transfer::Jump(_) => self.target(index).is_none(),
            Transfer::Branch(_) => is_last || self.target(index).is_none(),
            _ => true,
        }
    }

    /// Whether a basic block starts here. Calls and traps end none.
    pub fn starts_block(&self, index: usize) -> bool {
        let ends_block = |transfer: Transfer| transfer.target().is_some() || !transfer.falls_through();
        index == 0 || ends_block(self.nodes[index - 1].transfer) || self.jumps_to(index).next().is_some()
    }

    /// All that can run after `index`. It holds `index` itself only if that is in a loop.
    pub fn reachable(&self, index: usize) -> BTreeSet<usize> {
        closure(self.successors(index), |index| self.successors(index))
    }
}

/// `first`, and all that `next` leads to from there.
pub fn closure<T: Ord + Copy, I: IntoIterator<Item = T>>(
    first: impl IntoIterator<Item = T>,
    mut next: impl FnMut(T) -> I,
) -> BTreeSet<T> {
    let (mut pending, mut seen) = (Vec::from_iter(first), BTreeSet::new());
    while let Some(item) = pending.pop() {
        if seen.insert(item) {
            pending.extend(next(item));
        }
    }
    seen
}

/// Each address in `range`, from its start, that an instruction begins at. `None` for a word that is none.
pub fn instructions(object: &CodeObject, range: Range<u64>) -> impl Iterator<Item = (u64, Option<Inst>)> {
    let (lanes, mut next) = (object.lanes_at(range.start), range.start);
    let mut bytes = object.code_in(range);
    std::iter::from_fn(move || {
        let inst = isa::decode(object.target.chip, lanes, bytes);
        let (address, size) = (next, inst.as_ref().map_or(4, |inst| inst.size));
        bytes = bytes.get(size..)?;
        next += size as u64;
        Some((address, inst))
    })
}

fn transfer(inst: &Inst, address: u64, earlier: &[Node]) -> Transfer {
    match (inst.opcode.operation, inst.branch_target(address)) {
        ("s_call_b64", target) => Transfer::Call(target),
        ("s_swappc_b64", _) => Transfer::Call(relative_target(inst, earlier)),
        ("s_setpc_b64", _) => relative_target(inst, earlier).map_or(Transfer::Leave, Transfer::Jump),
        ("s_branch", Some(target)) => Transfer::Jump(target),
        (_, Some(target)) => Transfer::Branch(target),
        ("s_trap", _) => Transfer::Trap,
        (name, _) if name.starts_with("s_rfe") => Transfer::Leave,
        (name, _) if name.starts_with("s_endpgm") || name == "s_code_end" => Transfer::End,
        _ => Transfer::Next,
    }
}

/// The target of a far branch or a call, which LLVM writes as `s_getpc_b64`, an addition of a constant, and the jump.
fn relative_target(jump: &Inst, earlier: &[Node]) -> Option<u64> {
    /// Waits and a sign extension may come between them.
    const REACH: usize = 10;
    let Place::Sgpr(low) = jump.operand(Role::Src0)?.place else { return None };
    let is_low = |place| matches!(place, Place::Sgpr(n) if n == low);
    let straight = earlier.iter().rev().take(REACH).take_while(|node| node.transfer == Transfer::Next);
    let mut writers = straight.filter_map(|node| {
        let inst = node.inst.as_ref()?;
        is_low(inst.operand(Role::Dst)?.place).then_some((node.address, inst))
    });
    let ((_, add), (address, getpc)) = (writers.next()?, writers.next()?);
    let distance = add.operand(Role::Src1)?.constant()? as i32;
    let is_relative = (add.opcode.operation, getpc.opcode.operation) == ("s_add_u32", "s_getpc_b64")
        && is_low(add.operand(Role::Src0)?.place);
    is_relative.then(|| address.wrapping_add(getpc.size as u64).wrapping_add_signed(distance.into()))
}
