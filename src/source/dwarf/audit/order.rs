//! Where each instruction stands in the source of one function, or of one inlined copy of a function.

use std::ops::Range;

use gimli::constants::*;
use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use crate::amdgpu::flow::{Graph, Transfer};
use crate::source::dwarf::tree::{Id, Row, Tree};

/// A place in the source: twice a line's number, or an odd number for a point between two lines.
pub type Time = u32;

pub fn time_of(line: u32) -> Time {
    line.saturating_mul(2)
}

/// A line runs at one time, but for the head of a loop, which also runs after the loop's last line.
#[derive(Clone, Copy)]
pub struct Span {
    pub early: Time,
    pub late: Time,
}

/// A function's rows of the line table, by rising address.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    /// As the compiler wrote them.
    pub compiled: &'a [Row],
    /// As the client gets them.
    pub shown: &'a [Row],
}

pub struct Order {
    /// From the function's first instruction to its last.
    pub nodes: Range<usize>,
    compiled: Vec<Option<Span>>,
    shown: Vec<Option<Span>>,
    /// The first time and the last of each loop.
    loops: FxHashMap<usize, Span>,
}

impl Order {
    /// Code that is inlined into `function` has the line of its call.
    pub fn new(tree: &Tree, function: Id, graph: &Graph, blocks: &Blocks, lines: Lines) -> Self {
        let ranges = || tree[function].ranges.iter().map(|range| nodes_in(graph, range));
        let first = ranges().map(|nodes| nodes.start).min().unwrap_or(0);
        let nodes = first..ranges().map(|nodes| nodes.end).max().unwrap_or(0);
        let spans = |rows: &[Row]| {
            let mut spans = vec![None; nodes.len()];
            let span = |line: u32| (line > 0).then(|| Span { early: time_of(line), late: time_of(line) });
            for node in ranges().flatten() {
                let row = rows[..rows.partition_point(|row| row.address <= graph.nodes[node].address)].last();
                spans[node - first] = row.and_then(|row| span(row.line));
            }
            for call in tree.inlined_calls(function) {
                let line = tree.number(call, DW_AT_call_line).unwrap_or(0) as u32;
                let inside = tree[call].ranges.iter().flat_map(|range| nodes_in(graph, range));
                inside.filter(|node| nodes.contains(node)).for_each(|node| spans[node - first] = span(line));
            }
            spans
        };
        let (compiled, shown) = (spans(lines.compiled), spans(lines.shown));
        let mut order = Self { nodes, compiled, shown, loops: FxHashMap::default() };
        order.mark_loop_heads(graph, blocks);
        order
    }

    /// A loop's head is the first line that decides whether it goes on. Where a `break` shares that branch, the
    /// loop's own first line is a head too, if it has code beyond the loop's first block.
    fn mark_loop_heads(&mut self, graph: &Graph, blocks: &Blocks) {
        let loops_of = |node: usize| blocks.of(node).into_iter().flat_map(|block| &blocks.all[block].loops);
        let mut heads = FxHashMap::<usize, Time>::default();
        let mut in_later_blocks = FxHashMap::<usize, Time>::default();
        for node in self.nodes.clone() {
            let Some(Span { early: time, .. }) = self.compiled(node) else { continue };
            for &index in loops_of(node) {
                let span = self.loops.entry(index).or_insert(Span { early: time, late: time });
                *span = Span { early: span.early.min(time), late: span.late.max(time | 1) };
                if blocks.of(node) != Some(blocks.loops[index].head) {
                    in_later_blocks.entry(index).and_modify(|it| *it = time.min(*it)).or_insert(time);
                }
                let is_outside =
                    |next| blocks.of(next).is_none_or(|it| !blocks.loops[index].blocks.contains(&it));
                if matches!(graph.nodes[node].transfer, Transfer::Branch(_))
                    && graph.successors(node).any(is_outside)
                {
                    heads.entry(index).and_modify(|head| *head = time.min(*head)).or_insert(time);
                }
            }
        }
        for node in self.nodes.clone() {
            let spans =
                [&mut self.compiled, &mut self.shown].map(|spans| &mut spans[node - self.nodes.start]);
            for span in spans.into_iter().flatten() {
                let is_first = |index: &usize| {
                    in_later_blocks.get(index) == Some(&span.early) && self.loops[index].early == span.early
                };
                let own =
                    loops_of(node).filter(|index| heads.get(index) == Some(&span.early) || is_first(index));
                span.late = own.map(|index| self.loops[index].late).fold(span.late, Time::max);
            }
        }
    }

    /// When the instruction's work is done in the source. `None` if it has no line in this function.
    pub fn compiled(&self, node: usize) -> Option<Span> {
        *self.compiled.get(node.checked_sub(self.nodes.start)?)?
    }

    /// The line that the client shows for a stop there.
    pub fn shown(&self, node: usize) -> Option<Span> {
        *self.shown.get(node.checked_sub(self.nodes.start)?)?
    }

    pub fn of_loop(&self, index: usize) -> Option<Span> {
        self.loops.get(&index).copied()
    }
}

/// The instructions that start in `code`.
pub fn nodes_in(graph: &Graph, code: &Range<u64>) -> Range<usize> {
    let before = |address| graph.nodes.partition_point(|node| node.address < address);
    before(code.start)..before(code.end)
}
