//! Running backwards: restore a checkpoint, replay, and keep the last stop on the way.

use super::breakpoints::Verdict;
use super::code::execute;
use super::debugger::Debugger;
use super::request::{Report, Request};
use crate::model::{Error, Reason, Result, Stop, WaveId};
use crate::target::{Rewind, Tick};

/// A reverse continue, which searches one checkpoint's span after another, the latest first.
pub struct Search {
    pub request: Request,
    /// Nothing stops between here and where the search began.
    pub cleared_from: Tick,
}

impl Debugger {
    pub fn can_reverse(&mut self) -> bool {
        self.rewind().is_ok()
    }

    pub(super) fn rewind(&mut self) -> Result<&mut dyn Rewind> {
        execute(&mut *self.gpu)?
            .rewind()
            .ok_or_else(|| Error::Refused("only the simulator runs backwards".into()))
    }

    /// Forgets what lies in the future, and returns the present moment.
    pub(super) fn start_reverse(&mut self) -> Result<Tick> {
        let now = self.rewind()?.now();
        self.queued.clear();
        self.breakpoints.settle(false);
        self.exit_status = None;
        Ok(now)
    }

    /// With no wave, as at the kernel's end, undoes the last instruction of any.
    pub(super) fn step_back(&mut self, wave: Option<WaveId>) -> Result<Report> {
        let rewind = self.rewind()?;
        let moment = match wave {
            Some(wave) => rewind.previous(wave),
            None => rewind.now().checked_sub(1),
        };
        let Some(moment) = moment else { return self.history_start(wave) };
        rewind.seek(moment)?;
        if !self.watches.is_empty() {
            let rewind = self.rewind()?;
            if let Some((wave, stop)) = rewind.scan(moment + 1, &[])? {
                return Ok(Report::Stopped(wave, stop));
            }
            rewind.seek(moment)?;
        }
        Ok(match (wave, self.any_wave(wave)?) {
            (Some(wave), _) => Report::Stopped(wave, Reason::Step.into()),
            (None, last) => Report::Halted(last),
        })
    }

    fn history_start(&mut self, wave: Option<WaveId>) -> Result<Report> {
        self.rewind()?.why_history_starts().inspect(|why| log::warn!("history goes back no further: {why}"));
        Ok(Report::HistoryStart(self.any_wave(wave)?))
    }

    pub(super) fn poll_reverse(&mut self, search: &mut Search) -> Result<Option<Report>> {
        let (until, pcs) = (search.cleared_from, self.breakpoints.addresses());
        let rewind = self.rewind()?;
        let Some(checkpoint) = rewind.checkpoint_before(until) else {
            rewind.seek(until)?;
            return self.history_start(search.request.wave).map(Some);
        };
        rewind.seek(checkpoint)?;
        let mut last: Option<(Tick, WaveId, Stop)> = None;
        while let Some((wave, stop)) = self.rewind()?.scan(until, &pcs)? {
            let now = self.rewind()?.now();
            let verdict = if stop.reason == Reason::Breakpoint {
                self.evaluate_breakpoint(wave)?
            } else {
                Verdict::Stop(stop)
            };
            if let (Verdict::Stop(stop), true) = (verdict, search.request.admits(wave)) {
                last = Some((now, wave, stop));
            }
            self.rewind()?.seek(now + 1)?;
        }
        search.cleared_from = checkpoint;
        let Some((moment, wave, stop)) = last else { return Ok(None) };
        self.rewind()?.seek(moment)?;
        Ok(Some(Report::Stopped(wave, stop)))
    }

    pub(super) fn abandon_reverse(&mut self, search: &Search) -> Result<Report> {
        self.rewind()?.seek(search.cleared_from)?;
        Ok(Report::Interrupted(self.any_wave(search.request.wave)?))
    }
}
