//! A debugger's plan while it is under way.

use crate::model::WaveId;
use crate::sim::{ProofSchedule, Turn};
use crate::target::{Plan, Run, Tick};

pub struct ActivePlan {
    pub step: Option<WaveId>,
    /// Sorted, and with the stepped wave among them. `None` if all waves run.
    pub only: Option<Vec<WaveId>>,
    /// How far the waves of `only` are in their turns.
    pub turn: Turn,
    pub proofs: ProofSchedule,
    /// Nothing more will happen.
    pub stalled: bool,
    /// No wave can run until the host does something.
    pub awaits_host: bool,
}

impl ActivePlan {
    pub fn new(plan: &Plan, now: Tick) -> Self {
        let only = match &plan.run {
            Run::All => None,
            Run::Only(waves) => {
                let mut waves: Vec<_> = waves.iter().copied().chain(plan.step).collect();
                waves.sort_unstable();
                Some(waves)
            }
        };
        let (turn, proofs) = (Turn::default(), ProofSchedule::new(now));
        Self { step: plan.step, only, turn, proofs, stalled: false, awaits_host: false }
    }

    pub fn names(&self, wave: WaveId) -> bool {
        self.only.as_ref().is_none_or(|only| only.binary_search(&wave).is_ok())
    }
}
