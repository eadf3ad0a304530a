//! A function's basic blocks and loops as one lane sees them: it can also skip from where EXEC is narrowed to
//! where it is restored, whether or not the wave has a branch there.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::amdgpu::flow::{Graph, closure};
use crate::amdgpu::isa::{Inst, Place, Role};

#[derive(Default)]
pub struct Block {
    pub nodes: Range<usize>,
    /// Without those that close a loop.
    pub predecessors: Vec<usize>,
    /// It starts by restoring EXEC.
    pub reconverges: bool,
    /// The loops that it is in, the outermost first.
    pub loops: Vec<usize>,
}

pub struct Loop {
    pub head: usize,
    pub blocks: BTreeSet<usize>,
    /// It changes EXEC, so that lanes may leave it at different times.
    pub is_divergent: bool,
}

pub struct Blocks {
    /// In reverse postorder, so that each comes after its `predecessors`. Those that nothing reaches are left out.
    pub all: Vec<Block>,
    pub loops: Vec<Loop>,
    /// The block of each node.
    by_node: Vec<Option<usize>>,
}

impl Blocks {
    pub fn new(graph: &Graph) -> Self {
        let count = graph.nodes.len();
        let skips: Vec<_> = (0..count).flat_map(|end| skips_to(graph, end)).collect();
        let mut starts: BTreeSet<_> = (0..count).filter(|&node| graph.starts_block(node)).collect();
        starts.extend(skips.iter().flat_map(|&(from, to)| [from + 1, to]));
        let end_of = |start: usize| starts.range(start + 1..).next().map_or(count, |&end| end);
        let mut blocks = Self { all: Vec::new(), loops: Vec::new(), by_node: vec![None; count] };
        for start in reverse_postorder(count, |start| graph.successors(end_of(start) - 1)) {
            blocks.by_node[start..end_of(start)].fill(Some(blocks.all.len()));
            blocks.all.push(Block { nodes: start..end_of(start), ..Block::default() });
        }
        let sources = |block: usize| -> Vec<usize> {
            graph
                .predecessors(blocks.all[block].nodes.start)
                .filter_map(|node| blocks.by_node[node])
                .collect()
        };
        let sources: Vec<_> = (0..blocks.all.len()).map(sources).collect();
        for (head, all) in sources.iter().enumerate() {
            let (earlier, latches): (Vec<_>, Vec<_>) = all.iter().partition(|&&source| source < head);
            blocks.all[head].predecessors = earlier;
            let before =
                |block: usize| sources[block].iter().copied().filter(move |&it| block != head && it >= head);
            let mut body = closure(latches, before);
            if !body.is_empty() {
                body.insert(head);
                blocks.add_loop(graph, head, body);
            }
        }
        for (from, to) in skips {
            if let Some((from, to)) = blocks.of(from).zip(blocks.of(to)).filter(|(from, to)| from < to) {
                blocks.all[to].reconverges = true;
                blocks.all[to].predecessors.push(from);
            }
        }
        blocks
    }

    fn add_loop(&mut self, graph: &Graph, head: usize, blocks: BTreeSet<usize>) {
        blocks.iter().for_each(|&block| self.all[block].loops.push(self.loops.len()));
        let mut nodes = blocks.iter().flat_map(|&block| &graph.nodes[self.all[block].nodes.clone()]);
        let is_divergent = nodes.any(|node| node.inst.as_ref().is_none_or(Inst::writes_exec));
        self.loops.push(Loop { head, blocks, is_divergent });
    }

    pub fn of(&self, node: usize) -> Option<usize> {
        self.by_node[node]
    }

    /// The loop that starts with this block.
    pub fn loop_at(&self, head: usize) -> Option<usize> {
        self.all[head].loops.iter().copied().find(|&index| self.loops[index].head == head)
    }
}

/// The first nodes of the blocks that node 0 leads to.
fn reverse_postorder<I: Iterator<Item = usize>>(count: usize, successors: impl Fn(usize) -> I) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::new(), BTreeSet::from([0]));
    let mut path = Vec::from_iter((count > 0).then(|| (0, successors(0))));
    while let Some((start, rest)) = path.last_mut() {
        match rest.find(|&next| seen.insert(next)) {
            Some(next) => path.push((next, successors(next))),
            None => {
                order.push(*start);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

/// If `end` puts a saved mask back into EXEC, the instructions after which those lanes stopped, each with `end`.
fn skips_to(graph: &Graph, end: usize) -> Vec<(usize, usize)> {
    let inst_at = |node: usize| graph.nodes[node].inst.as_ref();
    let Some(mask) = inst_at(end).and_then(restored_mask) else { return Vec::new() };
    let mut savers = Vec::new();
    // A mask is in an SGPR, or in a lane of a VGPR while it is spilled.
    closure(graph.predecessors(end).map(|node| (node, mask, None)), |(node, number, lane)| {
        let next = inst_at(node).and_then(|inst| held_before(inst, number, lane));
        savers.extend(next.is_none().then_some(node));
        next.into_iter()
            .flat_map(move |(number, lane)| graph.predecessors(node).map(move |it| (it, number, lane)))
    });
    // `s_mov` saves a mask ahead of the instruction that narrows EXEC. The other savers come with it or after it.
    let narrowing = |saver: usize| match inst_at(saver)?.opcode.operation.starts_with("s_mov") {
        true => (saver..graph.nodes.len()).find(|&node| inst_at(node).is_some_and(Inst::writes_exec)),
        false => Some(saver),
    };
    savers.into_iter().filter_map(narrowing).map(|from| (from, end)).collect()
}

/// The first SGPR of a mask whose lanes the instruction turns on.
fn restored_mask(inst: &Inst) -> Option<u8> {
    let widens =
        ["s_or_", "s_mov_", "s_and_not1_saveexec"].iter().any(|it| inst.opcode.operation.starts_with(it));
    let sources = [Role::Src0, Role::Src1].into_iter().filter_map(|role| inst.operand(role));
    let mut sgprs =
        sources.filter_map(|source| if let Place::Sgpr(n) = source.place { Some(n) } else { None });
    sgprs.next().filter(|_| widens && inst.writes_exec())
}

/// Where a mask is before `inst`, if it is in this SGPR or lane of a VGPR afterwards. `None` if `inst` makes it.
fn held_before(inst: &Inst, number: u8, lane: Option<u64>) -> Option<(u8, Option<u64>)> {
    let place = |role| inst.operand(role).map(|operand| operand.place);
    let own_lane = inst.operand(Role::Src1).and_then(|operand| operand.constant());
    let writes_sgpr = |first: u8, dwords: u8| (first..first.saturating_add(dwords)).contains(&number);
    match (inst.opcode.operation, place(Role::Dst), place(Role::Src0), lane) {
        ("v_readlane_b32", Some(Place::Sgpr(to)), Some(Place::Vgpr(from)), None) if to == number => {
            Some((from, Some(own_lane?)))
        }
        ("v_writelane_b32", Some(Place::Vgpr(to)), Some(Place::Sgpr(from)), Some(_))
            if (to, own_lane) == (number, lane) =>
        {
            Some((from, None))
        }
        (.., None)
            if inst.written().any(|it| matches!(it.place, Place::Sgpr(n) if writes_sgpr(n, it.dwords))) =>
        {
            None
        }
        _ => Some((number, lane)),
    }
}
