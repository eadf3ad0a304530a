//! Which wave runs next. Workgroups take turns, and within a turn each wave may retire an allowance of
//! instructions. So every wave gets on, and a workgroup's state stays in the host's cache across barriers.
//!
//! The choice depends only on what waves have retired, never on how a run was cut into slices.

use super::dispatch::Dispatcher;
use super::state::State;
use crate::model::WaveId;

const ALLOWANCE: u64 = 8192;
/// 1,024 work-items in waves of 32.
const MAX_GROUP_WAVES: usize = 32;

pub struct Scheduler {
    /// The workgroup whose turn it is, and the index of its wave that ran last.
    group: u32,
    index: u32,
    allowances: [u64; MAX_GROUP_WAVES],
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { group: 0, index: 0, allowances: [ALLOWANCE; MAX_GROUP_WAVES] }
    }
}

impl Scheduler {
    /// The wave to run and how far it may go. `only` is sorted, and the cost follows its length.
    pub fn next(
        &mut self,
        state: &State,
        dispatcher: &Dispatcher,
        only: Option<&[WaveId]>,
    ) -> Option<(WaveId, u64)> {
        let waves = dispatcher.group_waves;
        let ready = |number, index| {
            only.is_none_or(|only| only.binary_search(&dispatcher.id(number, index)).is_ok())
                && state.is(number, |group| group.can_run(index))
        };
        let in_turn = (self.index..waves).chain(0..self.index);
        match in_turn
            .filter(|&index| self.allowances[index as usize] > 0)
            .find(|&index| ready(self.group, index))
        {
            Some(index) => self.index = index,
            None => {
                let first_ready = |number| Some((number, (0..waves).find(|&index| ready(number, index))?));
                let (group, index) = match only {
                    None => state
                        .groups(self.group + 1..)
                        .chain(state.groups(..=self.group))
                        .find_map(first_ready),
                    Some(only) => {
                        let group_of = |wave: &WaveId| dispatcher.locate(*wave).0;
                        let (earlier, later) =
                            only.split_at(only.partition_point(|wave| group_of(wave) <= self.group));
                        later.iter().chain(earlier).map(group_of).find_map(first_ready)
                    }
                }?;
                *self = Self { group, index, ..Self::default() };
            }
        }
        Some((dispatcher.id(self.group, self.index), self.allowances[self.index as usize]))
    }

    /// Takes instructions off a wave's allowance, whether or not `next` chose it.
    pub fn charge(&mut self, (group, index): (u32, u32), instructions: u64) {
        if group == self.group {
            let allowance = &mut self.allowances[index as usize];
            *allowance = allowance.saturating_sub(instructions);
        }
    }
}
