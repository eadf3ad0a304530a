//! A workgroup's turn, in which each of its waves may retire an allowance of instructions. So every wave gets on,
//! and a workgroup's state stays in the host's cache across barriers.

use crate::model::{SavedTurn, WaveId};
use crate::sim::spec::MAX_WORKGROUP_SIZE;

const ALLOWANCE: u16 = 8192;

#[derive(Clone, Copy, PartialEq)]
pub struct Turn {
    /// The id of the workgroup's wave 0.
    pub group: WaveId,
    /// The index of the wave that ran last.
    pub index: u32,
    allowances: [u16; MAX_WORKGROUP_SIZE as usize / 32],
}

/// One that comes before every workgroup's.
impl Default for Turn {
    fn default() -> Self {
        Self::of(WaveId(0))
    }
}

impl Turn {
    pub fn of(group: WaveId) -> Self {
        Self { group, index: 0, allowances: [ALLOWANCE; _] }
    }

    /// The index of the wave to run next, among so many; `None` if the turn is over.
    #[inline]
    pub fn next(&self, waves: u32, is_ready: impl Fn(u32) -> bool) -> Option<u32> {
        (self.index..waves).chain(0..self.index).find(|&index| self.allowance(index) > 0 && is_ready(index))
    }

    #[inline]
    pub fn allowance(&self, index: u32) -> u64 {
        self.allowances[index as usize].into()
    }

    /// Takes instructions off a wave's allowance.
    #[inline]
    pub fn charge(&mut self, index: u32, instructions: u64) {
        self.allowances[index as usize] = self.allowance(index).saturating_sub(instructions) as u16;
    }

    pub fn save(&self) -> SavedTurn {
        SavedTurn { group: self.group.0, index: self.index, allowances: self.allowances.into() }
    }

    pub fn restore(saved: &SavedTurn) -> Self {
        let allowance = |index| saved.allowances.get(index).map_or(0, |&left: &u16| left.min(ALLOWANCE));
        Self { group: WaveId(saved.group), index: saved.index, allowances: std::array::from_fn(allowance) }
    }

    /// How much of the allowances is gone.
    pub fn spent(&self) -> u64 {
        self.allowances.iter().map(|left| u64::from(ALLOWANCE - left)).sum()
    }
}
