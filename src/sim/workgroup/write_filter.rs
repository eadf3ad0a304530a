//! Runs a wave up to the next instruction that writes some bytes. Code that cannot write them runs at full speed.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::group::Running;
use crate::model::Location;
use crate::sim::code::{Code, has_retired};
use crate::sim::exec::{Block, Flow, Outcome};
use crate::sim::memory::Memory;
use crate::sim::wave::Wave;
use crate::target::Tick;

pub struct WriteFilter {
    target: Target,
    /// Whether the last run has ended before an instruction that writes the target.
    pub has_caught: bool,
    /// By the PC, the wave's size and its banks of VGPRs.
    entries: FxHashMap<(u64, u8, u8), Entry>,
}

#[derive(Clone, Copy)]
struct Target {
    location: Location,
    passes_carriers: bool,
}

impl Target {
    fn suspects(self, flow: &Flow) -> bool {
        flow.may_write(self.location) && !(self.passes_carriers && flow.carries(self.location))
    }
}

struct Entry {
    flow: Arc<Flow>,
    may_write: bool,
    /// The straight run from here, as far as no instruction may write the target.
    block: Option<Block>,
}

impl WriteFilter {
    /// With `passes_carriers`, it lets those instructions through for which `Flow::carries` holds.
    pub fn new(location: Location, passes_carriers: bool) -> Self {
        Self {
            target: Target { location, passes_carriers },
            has_caught: false,
            entries: FxHashMap::default(),
        }
    }

    /// As `Code::run`. It also gives `Next` when it has caught an instruction.
    pub fn run(
        &mut self,
        Running { resident, bus, .. }: &mut Running,
        code: &mut Code,
        end: Tick,
    ) -> Outcome {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        let (wave, target) = (&mut resident.wave, self.target);
        self.has_caught = false;
        while bus.tick < end {
            let entry = match self.entries.entry((wave.pc, wave.lanes(), wave.mode.vgpr_banks)) {
                Occupied(entry) => entry.into_mut(),
                Vacant(entry) => match code.flow(wave.pc, wave, bus.gpuvm.memory()) {
                    Some(flow) => {
                        entry.insert(Entry { may_write: target.suspects(&flow), flow, block: None })
                    }
                    None => return Outcome::Unsupported,
                },
            };
            let (may_write, budget) = (entry.may_write || wave.mode.gpr_index, end - bus.tick);
            if may_write && entry.flow.writes(wave, target.location) {
                self.has_caught = true;
                break;
            }
            if entry.block.is_none() && !may_write && budget > 2 * Block::MOST_INSTRUCTIONS as u64 {
                entry.block = Some(harmless_block(target, wave, code, bus.gpuvm.memory()));
            }
            let (went_on, outcome) =
                match entry.block.as_ref().filter(|block| !may_write && block.suits(wave)) {
                    Some(block) => block.run(wave, bus, budget),
                    None => match entry.flow.op.execute(wave, bus) {
                        Outcome::Next => (1, Outcome::Next),
                        outcome => (0, outcome),
                    },
                };
            bus.tick += went_on;
            if outcome != Outcome::Next {
                bus.tick += u64::from(has_retired(&outcome));
                return outcome;
            }
        }
        Outcome::Next
    }
}

#[cold]
fn harmless_block(target: Target, wave: &Wave, code: &mut Code, memory: &Memory) -> Block {
    let mut pc = wave.pc;
    let flows = std::iter::from_fn(|| {
        let flow =
            code.flow(pc, wave, memory).filter(|flow| flow.op.is_straight() && !target.suspects(flow))?;
        pc += flow.op.bytes();
        Some(flow)
    });
    Block::new(Vec::from_iter(flows.take(Block::MOST_INSTRUCTIONS)).iter().map(|flow| &flow.op))
}
