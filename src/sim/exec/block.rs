//! Runs of consecutive instructions that need no fetch, PC or count between them, and whose waits cost nothing. A
//! branch to another instruction of the run stays in it, so a small loop never leaves its block.

use super::access::Memory;
use super::action::{Branch, Needs, Outcome};
use super::host::Compiled;
use super::op::Op;
use crate::model::canonical;
use crate::sim::wave::Wave;

pub struct Block {
    entries: Vec<Entry>,
    ops: Vec<Op>,
    /// For each instruction, and for the end.
    starts: Vec<Start>,
    needs: Needs,
}

#[derive(Clone, Copy)]
struct Start {
    entry: u32,
    /// In bytes.
    offset: u32,
}

/// Each has the index of its instruction.
enum Entry {
    Step(Compiled, u32),
    /// `target` is the index of an instruction, if that is in the block.
    Branch {
        branch: Branch,
        index: u32,
        target: Option<u16>,
    },
}

impl Block {
    pub const MOST_INSTRUCTIONS: usize = 128;

    /// From the first of some consecutive instructions, as far as they are straight.
    pub fn new<'a>(ops: impl Iterator<Item = &'a Op>) -> Self {
        let ops: Vec<_> =
            ops.take(Self::MOST_INSTRUCTIONS).take_while(|op| op.is_straight()).cloned().collect();
        let (mut entries, mut needs) = (Vec::new(), Needs::rows(0));
        let mut starts = vec![Start { entry: 0, offset: 0 }];
        for (index, op) in (0..).zip(&ops) {
            entries.extend(op.branch().map(|branch| Entry::Branch { branch, index, target: None }));
            if let Some(shortcut) = op.shortcut() {
                entries.extend(shortcut.steps.iter().map(|step| Entry::Step(step.clone(), index)));
                needs = needs.and(shortcut.needs);
            }
            let offset = starts[index as usize].offset + op.bytes() as u32;
            starts.push(Start { entry: entries.len() as u32, offset });
        }
        for entry in &mut entries {
            if let Entry::Branch { branch, index, target } = entry {
                let offset = starts[*index as usize + 1].offset.wrapping_add_signed(branch.distance);
                *target = starts.binary_search_by_key(&offset, |start| start.offset).ok().map(|at| at as u16);
            }
        }
        Self { entries, ops, starts, needs }
    }

    /// Whether `run` may be called.
    #[inline]
    pub fn suits(&self, wave: &Wave) -> bool {
        !self.ops.is_empty() && self.needs.are_met(wave)
    }

    /// Does what `Op::execute` would, at most `budget` times, until the wave leaves the block or an outcome is not
    /// `Next`. Also returns how many were.
    #[inline]
    pub fn run(&self, wave: &mut Wave, memory: &mut dyn Memory, budget: u64) -> (u64, Outcome) {
        // `done` instructions had run when the wave came to the one at `first`.
        let (start, mut done, mut first) = (wave.pc, 0, 0);
        let pc_at = |index: usize| start + u64::from(self.starts[index].offset);
        'jumped: loop {
            let end = first + (budget - done).min((self.ops.len() - first) as u64) as usize;
            for entry in &self.entries[self.starts[first].entry as usize..self.starts[end].entry as usize] {
                match *entry {
                    Entry::Step(ref step, index) if !step.take(wave, memory) => {
                        let index = index as usize;
                        wave.pc = pc_at(index);
                        match self.ops[index].execute(wave, memory) {
                            Outcome::Next => {}
                            outcome => return (done + (index - first) as u64, outcome),
                        }
                    }
                    Entry::Branch { branch, index, target } if branch.is_taken(wave) => {
                        let next = index as usize + 1;
                        done += (next - first) as u64;
                        let Some(target) = target else {
                            wave.pc = canonical(pc_at(next).wrapping_add_signed(branch.distance.into()));
                            return (done, Outcome::Next);
                        };
                        first = target.into();
                        continue 'jumped;
                    }
                    _ => {}
                }
            }
            wave.pc = pc_at(end);
            return (done + (end - first) as u64, Outcome::Next);
        }
    }
}
