//! Moving through history: restore a checkpoint, and replay the recorded turns from there.

use super::history::History;
use super::simulator::Simulator;
use crate::model::{Error, Event, Reason, Result, Stop, WaveId};
use crate::sim::observe::Attention;
use crate::target::{Rewind, Tick};

/// One step back is seldom the last, so a long replay leaves a checkpoint this close to where it ends.
const NEAR: Tick = 1 << 14;

impl Simulator {
    /// Adds what `wave` has just run to history.
    pub(super) fn record(&mut self, wave: WaveId) {
        if let Some(history) = &mut self.history {
            history.extend(wave, self.machine.now());
            if history.wants_checkpoint() {
                history.keep(self.machine.checkpoint(), false);
            }
        }
    }

    pub(super) fn keep_edits(&mut self) {
        if let Some(history) = self.history.as_mut().filter(|_| std::mem::take(&mut self.edited)) {
            history.keep(self.machine.checkpoint(), true);
        }
    }

    /// If the user changed something when the run first came here, does so again.
    pub(super) fn replay_edits(&mut self) {
        if let Some(state) = self.history.as_ref().and_then(|history| history.edit_at(self.machine.now())) {
            self.machine.restore(state);
        }
    }

    /// In the past, the wave that ran next and for how many instructions.
    pub(super) fn recorded_turn(&self) -> Option<(WaveId, u64)> {
        let now = self.machine.now();
        let (wave, until) = self.history.as_ref().filter(|history| now < history.end())?.turn_at(now);
        Some((wave, until - now))
    }

    /// Follows the record to `until`, or to the first stop that `attention` asks for.
    fn replay(&mut self, until: Tick, attention: Attention) -> Result<Option<(WaveId, Stop)>> {
        self.keep_edits();
        self.stops.clear();
        while let Some((wave, length)) = self.recorded_turn().filter(|_| self.machine.now() < until) {
            let start = self.machine.now();
            self.machine.advance(wave, length.min(until - start), attention);
            for event in self.take_signals() {
                if let Event::Stopped(wave, stop @ Stop { reason: Reason::Breakpoint | Reason::Watch, .. }) =
                    event
                {
                    return Ok(Some((wave, stop)));
                }
            }
            if self.machine.now() == start {
                return Err(Error::Refused(format!("the replay has left the record at instruction {start}")));
            }
            self.replay_edits();
        }
        Ok(None)
    }

    fn history(&self) -> &History {
        self.history.as_ref().expect("`Execute::rewind` is offered only with a history")
    }
}

impl Rewind for Simulator {
    fn now(&self) -> Tick {
        self.machine.now()
    }

    fn checkpoint_before(&self, tick: Tick) -> Option<Tick> {
        self.history().before(tick).map(|state| state.tick)
    }

    fn seek(&mut self, tick: Tick) -> Result<()> {
        self.keep_edits();
        let now = self.now();
        let history = self.history.as_ref().filter(|history| tick <= history.end());
        let checkpoint = history.and_then(|history| history.before(tick + 1));
        let checkpoint = checkpoint.ok_or_else(|| Error::Refused("that moment is not on record".into()))?;
        if !(checkpoint.tick..=tick).contains(&now) {
            self.machine.restore(checkpoint);
        }
        self.machine.checker.iter_mut().for_each(|checker| checker.rearm());
        if tick < now && tick - self.now() > 4 * NEAR {
            self.replay(tick - NEAR, Attention::Blind)?;
            self.history.iter_mut().for_each(|history| history.keep(self.machine.checkpoint(), false));
        }
        self.replay(tick, Attention::Blind).map(drop)
    }

    fn previous(&self, wave: WaveId) -> Option<Tick> {
        self.history().previous(wave, self.now())
    }

    fn scan(&mut self, until: Tick, pcs: &[u64]) -> Result<Option<(WaveId, Stop)>> {
        self.replay(until, Attention::Scan(pcs))
    }
}
