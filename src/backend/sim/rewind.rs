//! Moving through history: restore a checkpoint, and replay the recorded slices from there.

use super::history::History;
use super::host::Host;
use super::replay::lost;
use super::simulator::Simulator;
use crate::model::{Error, Reason, Result, Stop, WaveId};
use crate::sim::StopPolicy;
use crate::sim::memory::HostAccess;
use crate::target::{Rewind, Tick};

/// One step back is seldom the last, so a long replay leaves a checkpoint this close to where it ends.
const NEAR: Tick = 1 << 14;

impl<H: Host> Simulator<H> {
    /// To be called after waves have run in the present.
    pub(super) fn record(&mut self) {
        self.keep_changes();
        if let Some(history) = self.history.as_mut().filter(|history| history.wants_checkpoint()) {
            history.keep(self.device.checkpoint(), false);
        }
    }

    /// To be called after a move through the past. If the user or the host changed something when the run first came
    /// here, it does so again.
    pub(super) fn replay_changes(&mut self) {
        if let Some(state) = self.history.as_ref().and_then(|history| history.edit_at(self.device.now())) {
            self.device.restore(state);
        }
        self.device.take_change();
        if !self.is_in_the_past() {
            self.device.set_host_access(HostAccess::Cached);
        }
    }

    /// In the past, the wave that ran next and for how many instructions.
    pub(super) fn recorded_slice(&self) -> Option<(WaveId, u64)> {
        let now = self.device.now();
        let (wave, until) = self.history.as_ref().filter(|history| now < history.end())?.slice_at(now);
        Some((wave, until - now))
    }

    /// Follows the record to `until`, or to the first stop that `policy` asks for.
    fn replay(&mut self, until: Tick, policy: StopPolicy) -> Result<Option<(WaveId, Stop)>> {
        self.keep_changes();
        self.stops.clear();
        while let Some((wave, length)) = self.recorded_slice().filter(|_| self.device.now() < until) {
            let start = self.device.now();
            self.device.run_wave(wave, length.min(until - start), policy);
            let mut stops = self.take_events().0.into_iter();
            if let Some(stop) =
                stops.find(|(_, stop)| matches!(stop.reason, Reason::Breakpoint | Reason::Watch))
            {
                return Ok(Some(stop));
            }
            if self.device.now() == start {
                return Err(lost(start));
            }
            self.replay_changes();
        }
        Ok(None)
    }

    fn history(&self) -> &History {
        self.history.as_ref().expect("`Execute::rewind` is offered only with a history")
    }
}

impl<H: Host> Rewind for Simulator<H> {
    fn now(&self) -> Tick {
        self.device.now()
    }

    fn checkpoint_before(&self, tick: Tick) -> Option<Tick> {
        self.history().before(tick).map(|state| state.tick)
    }

    fn why_history_starts(&self) -> Option<&'static str> {
        self.history().why_it_starts
    }

    fn seek(&mut self, tick: Tick) -> Result<()> {
        self.keep_changes();
        let now = self.now();
        let history = self.history.as_ref().filter(|history| tick <= history.end());
        let checkpoint = history.and_then(|history| history.before(tick + 1));
        let checkpoint = checkpoint.ok_or_else(|| Error::Refused("that moment is not on record".into()))?;
        if !(checkpoint.tick..=tick).contains(&now) {
            self.device.restore(checkpoint);
            self.replay_changes();
        }
        self.device.checker.iter_mut().for_each(|checker| checker.rearm());
        if tick < now && tick - self.now() > 4 * NEAR {
            self.replay(tick - NEAR, StopPolicy::Replay)?;
            self.history.iter_mut().for_each(|history| history.keep(self.device.checkpoint(), false));
        }
        self.replay(tick, StopPolicy::Replay).map(drop)
    }

    fn previous(&self, wave: WaveId) -> Option<Tick> {
        self.history().previous(wave, self.now())
    }

    fn scan(&mut self, until: Tick, pcs: &[u64]) -> Result<Option<(WaveId, Stop)>> {
        self.replay(until, StopPolicy::Search(pcs))
    }
}
