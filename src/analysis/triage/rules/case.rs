//! What the rules look at.

use crate::analysis::triage::fault::Fault;
use crate::analysis::triage::group::{Group, State};
use crate::analysis::triage::registers::Registers;
use crate::model::{Evidence, WaveInfo};
use crate::target::Inspect;

pub struct Case<'a> {
    pub gpu: &'a mut dyn Inspect,
    pub evidence: &'a Evidence,
    /// The most suspicious first.
    pub groups: &'a [Group],
    pub faults: &'a [Fault],
}

impl<'a> Case<'a> {
    pub fn waves(&self) -> impl Iterator<Item = &'a (State, WaveInfo)> + use<'a> {
        self.groups.iter().flat_map(|group| &group.waves)
    }

    pub fn count(&self, wanted: State) -> usize {
        self.waves().filter(|(state, _)| *state == wanted).count()
    }

    /// The first group in this state, and its index.
    pub fn group_in(&self, state: State) -> Option<(usize, &'a Group)> {
        self.groups.iter().enumerate().find(|(_, group)| group.state() == state)
    }

    /// Those that may have caused the trouble at hand.
    pub fn current_faults(&self) -> impl Iterator<Item = &'a Fault> + use<'a> {
        self.faults.iter().filter(|fault| !fault.logged.incidental)
    }

    pub fn registers(&self) -> Registers<'a> {
        Registers { chip: self.gpu.chip(), dumped: &self.evidence.registers }
    }
}
