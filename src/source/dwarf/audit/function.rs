//! What the checks of all the variables of one function share.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use super::order::{Lines, Order};
use super::values::{Value, Values};
use crate::amdgpu::flow::Graph;
use crate::amdgpu::isa::{Inst, Place, Role};
use crate::source::dwarf::tree::{Id, Tree};
use crate::source::unwind::{FRAME_POINTER, Program, Register, STACK_POINTER};

/// One entry of a variable's location list, by what it depends on.
pub struct Stated {
    pub code: Range<u64>,
    pub parts: Vec<Part>,
    /// The bytes of the frame that it reads.
    pub frame: Vec<Range<i64>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Register(Register),
    Fixed(Value),
}

impl Stated {
    pub fn registers(&self) -> impl Iterator<Item = Register> {
        self.parts.iter().filter_map(|part| if let Part::Register(it) = *part { Some(it) } else { None })
    }
}

pub struct Audit {
    pub(super) graph: Rc<Graph>,
    pub(super) blocks: Blocks,
    pub(super) values: Values,
    /// How many variables take their value from a register at an address.
    pub(super) takers: FxHashMap<(u64, Register), usize>,
}

impl Audit {
    pub fn new(program: &Program, graph: Rc<Graph>) -> Self {
        let blocks = Blocks::new(&graph);
        let values = Values::new(program, &graph, &blocks);
        Self { graph, blocks, values, takers: FxHashMap::default() }
    }

    pub fn order(&self, tree: &Tree, function: Id, lines: Lines) -> Order {
        Order::new(tree, function, &self.graph, &self.blocks, lines)
    }

    /// The line that the client shows from each address on, or 0.
    pub fn shown_lines(&self, order: &Order) -> Vec<(u64, u32)> {
        let line = |node: usize| {
            (self.graph.nodes[node].address, order.shown(node).map_or(0, |span| span.early / 2))
        };
        let mut lines = Vec::from_iter(order.nodes.clone().map(line));
        lines.dedup_by_key(|(_, line)| *line);
        lines
    }

    /// Call it with the locations of all the variables of an inlined copy, or of the function, before checking any.
    pub fn announce<'a>(&mut self, locations: impl Iterator<Item = &'a Stated>) {
        self.takers.clear();
        for stated in locations {
            stated
                .registers()
                .for_each(|register| *self.takers.entry((stated.code.start, register)).or_default() += 1);
        }
    }

    pub(super) fn inst(&self, node: usize) -> Option<&Inst> {
        self.graph.nodes[node].inst.as_ref()
    }

    /// The last instruction in `nodes` but for waits, which are put in after scheduling.
    pub(super) fn last_working(&self, mut nodes: Range<usize>) -> Option<usize> {
        let is_wait = |inst: &Inst| {
            let name = inst.opcode.operation;
            name.starts_with("s_wait") || matches!(name, "s_nop" | "s_delay_alu" | "s_clause")
        };
        nodes.rfind(|&node| !self.inst(node).is_some_and(is_wait))
    }

    /// The bytes of the frame that an instruction may store to. Where its address is computed, that is all of them.
    pub(super) fn frame_store(&self, node: usize) -> Option<Range<i64>> {
        let inst = self.inst(node)?;
        let stores =
            ["scratch_store", "buffer_store"].iter().any(|name| inst.opcode.operation.starts_with(name));
        let data = inst.operand(Role::Data).filter(|_| stores)?;
        let base = inst.operand(Role::Base).or(inst.operand(Role::Offset)).map(|base| base.place);
        let is_fixed =
            matches!(base, None | Some(Place::Sgpr(STACK_POINTER | FRAME_POINTER) | Place::Integer(0)));
        let start = i64::from(inst.offset());
        let is_known = is_fixed && inst.operand(Role::Address).is_none();
        Some(if is_known { start..start + 4 * i64::from(data.dwords) } else { i64::MIN..i64::MAX })
    }
}
