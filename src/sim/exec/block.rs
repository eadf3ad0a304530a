//! Runs of straight-line instructions, which need no fetch, PC or count between them, and whose waits cost nothing.

use super::access::Memory;
use super::action::{Needs, Outcome};
use super::host::Compiled;
use super::op::Op;
use crate::sim::wave::Wave;

pub struct Block {
    /// Each with the index of its instruction.
    steps: Vec<(Compiled, usize)>,
    ops: Vec<Op>,
    bytes: u64,
    needs: Needs,
}

impl Block {
    pub const MOST_INSTRUCTIONS: usize = 64;

    /// From the first of some consecutive instructions, as far as they are straight.
    pub fn new<'a>(ops: impl Iterator<Item = &'a Op>) -> Self {
        let mut block = Self { steps: Vec::new(), ops: Vec::new(), bytes: 0, needs: Needs::default() };
        for (index, op) in ops.take(Self::MOST_INSTRUCTIONS).enumerate() {
            let Some(shortcut) = op.shortcut() else { break };
            block.steps.extend(shortcut.steps.iter().map(|step| (step.clone(), index)));
            block.ops.push(op.clone());
            block.bytes += op.bytes();
            block.needs = block.needs.and(shortcut.needs);
        }
        block
    }

    /// Whether `run` may be called, with at most `budget` instructions to go.
    #[inline]
    pub fn suits(&self, wave: &Wave, budget: u64) -> bool {
        (1..=budget).contains(&(self.ops.len() as u64)) && self.needs.are_met(wave)
    }

    /// Does what `Op::execute` would, until an outcome is not `Next`. Also returns how many were.
    #[inline]
    pub fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> (u64, Outcome) {
        for (step, index) in &self.steps {
            if !step.take(wave, memory)
                && let Some(outcome) = self.run_in_full(*index, wave, memory)
            {
                return (*index as u64, outcome);
            }
        }
        wave.pc += self.bytes;
        (self.ops.len() as u64, Outcome::Next)
    }

    /// For an instruction whose step has declined. `None` if the block goes on.
    #[inline(never)]
    fn run_in_full(&self, index: usize, wave: &mut Wave, memory: &mut dyn Memory) -> Option<Outcome> {
        let start = wave.pc;
        let outcome = self.ops[index].execute(wave, memory);
        if matches!(outcome, Outcome::Next) {
            wave.pc = start;
            return None;
        }
        wave.pc += self.ops[..index].iter().map(Op::bytes).sum::<u64>();
        Some(outcome)
    }
}
