//! Which waves the client sees as threads, and which lane of each is in focus.

use std::collections::{HashMap, VecDeque};

use crate::model::{Reason, Result, Stop, WaveId, lanes_in};
use crate::target::Inspect;

const DEFAULT_LIMIT: usize = 256;
/// So many are listed if there are more than `DEFAULT_LIMIT`, since gdb reads the whole list again after each step.
const DEFAULT_FIRST: usize = 32;

/// Both clients slow down with every thread, so they get a limited number of waves and a few chosen ones.
pub struct Threads {
    /// As the user gave it.
    pub given_limit: Option<usize>,
    /// Waves that stopped or were asked for, the latest last. At most `limit`.
    chosen: VecDeque<WaveId>,
    listed: Vec<WaveId>,
    lanes: HashMap<WaveId, LaneFocus>,
}

/// While steps lead through code where the `wanted` lane is masked off, an active one is shown in its place.
#[derive(Clone, Copy)]
pub struct LaneFocus {
    pub wanted: u8,
    shown: u8,
}

impl Threads {
    pub fn new(gpu: &mut dyn Inspect, given_limit: Option<usize>) -> Result<Self> {
        let stopped = gpu.all_waves()?.into_iter().filter(|wave| wave.stop.is_some());
        let chosen = stopped.map(|wave| wave.id).take(given_limit.unwrap_or(DEFAULT_LIMIT)).collect();
        Ok(Self { given_limit, chosen, listed: Vec::new(), lanes: HashMap::new() })
    }

    pub fn limit(&self) -> usize {
        self.given_limit.unwrap_or(DEFAULT_LIMIT)
    }

    pub fn listed(&self) -> &[WaveId] {
        &self.listed
    }

    pub fn relist(&mut self, gpu: &mut dyn Inspect, chosen: &[WaveId]) -> Result<()> {
        self.chosen.retain(|wave| !chosen.contains(wave) && gpu.wave(*wave).is_some());
        self.chosen.extend(chosen);
        self.chosen.drain(..self.chosen.len().saturating_sub(self.limit()));
        self.listed = gpu.waves(self.limit() + 1)?;
        if self.listed.len() > self.limit() {
            self.listed.truncate(self.given_limit.unwrap_or(DEFAULT_FIRST));
        }
        self.listed.extend(&self.chosen);
        self.listed.sort();
        self.listed.dedup();
        self.lanes.retain(|wave, _| self.listed.binary_search(wave).is_ok());
        Ok(())
    }

    /// After a step. Other waves can have ended at a barrier, or in a replay.
    pub fn drop_ended(&mut self, gpu: &mut dyn Inspect, stepped: WaveId) {
        self.listed.retain(|wave| gpu.wave(*wave).is_some());
        if let Err(place) = self.listed.binary_search(&stepped) {
            self.listed.insert(place, stepped);
        }
    }

    /// `None` until a stop or the user has chosen one.
    pub fn lane(&self, wave: WaveId) -> Option<u8> {
        self.lanes.get(&wave).map(|focus| focus.shown)
    }

    pub fn focus(&self, wave: WaveId) -> Option<LaneFocus> {
        self.lanes.get(&wave).copied()
    }

    pub fn restore(&mut self, wave: WaveId, focus: Option<LaneFocus>) {
        self.lanes.remove(&wave);
        self.lanes.extend(focus.map(|focus| (wave, focus)));
    }

    pub fn choose(&mut self, wave: WaveId, lane: u8) {
        self.lanes.insert(wave, LaneFocus { wanted: lane, shown: lane });
    }

    /// Moves the focus to a lane that caused the stop, or else to an active one. It stays if it can.
    pub fn refocus(&mut self, wave: WaveId, stop: &Stop, active: u64) {
        let candidates = if stop.lanes == 0 { active } else { stop.lanes };
        let Some(first) = lanes_in(candidates).next() else { return };
        let focus = self.lanes.entry(wave).or_insert(LaneFocus { wanted: first, shown: first });
        let kept = [focus.wanted, focus.shown].into_iter().find(|lane| candidates >> lane & 1 == 1);
        focus.shown = kept.unwrap_or(first);
        if stop.reason != Reason::Step {
            focus.wanted = focus.shown;
        }
    }
}
