//! Offering one breakpoint hit to lane after lane.
//!
//! A client tries its own conditions, and prints a `dprintf`, in the focused lane alone. When it has read a lane's
//! values and resumes without showing the stop, the wave stays, and the hit is reported again with the next lane.

use super::debugger::Debugger;
use super::open_hits::Offer;
use super::request::{Motion, Report, Request};
use crate::model::{Reason, Result, Stop, WaveId, lanes_in};

impl Debugger {
    /// Moves the focus for a stop, and opens an offer if the wave stands on a breakpoint.
    pub(super) fn focus_stop(&mut self, wave: WaveId, stop: &Stop) -> Result<()> {
        let (focus_before, active) = (self.threads.focus(wave), self.active_lanes(wave));
        self.threads.refocus(wave, stop, active);
        if !matches!(stop.reason, Reason::Step | Reason::Breakpoint) || self.breakpoints.is_empty() {
            return Ok(());
        }
        let pc = self.pc(wave)?;
        if self.breakpoints.is_at(pc) {
            let lanes =
                if stop.lanes == 0 && !self.breakpoints.narrows_lanes(pc) { active } else { stop.lanes };
            let untried = lanes & !self.threads.lane(wave).map_or(0, |lane| 1 << lane);
            let depends_on_lane = self.breakpoints.prints(pc);
            self.offers
                .open
                .insert(wave, Offer { pc, untried, depends_on_lane, is_repeat: false, focus_before });
        }
        Ok(())
    }

    /// For a client that hears of every listed wave's hit at once.
    pub fn offer_unreported_hits(&mut self) -> Result<()> {
        let hits = self.queued.iter().filter(|(wave, stop)| {
            stop.reason == Reason::Breakpoint && !self.has_offer(*wave) && self.listed().contains(wave)
        });
        Vec::from_iter(hits.cloned()).iter().try_for_each(|(wave, stop)| self.focus_stop(*wave, stop))
    }

    pub fn has_offer(&self, wave: WaveId) -> bool {
        self.offers.open.contains_key(&wave)
    }

    pub(super) fn is_offered_again(&self, wave: WaveId) -> bool {
        self.offers.open.get(&wave).is_some_and(|offer| offer.is_repeat)
    }

    /// The client has read something that differs between this wave's lanes.
    pub fn note_lane_read(&mut self, wave: WaveId) {
        self.offers.open.entry(wave).and_modify(|offer| offer.depends_on_lane = true);
    }

    /// The client has counted the hit, which a wave's other lanes must not add to.
    pub fn note_counted_hit(&mut self, wave: WaveId) {
        self.offers.open.entry(wave).and_modify(|offer| offer.untried = 0);
    }

    /// The user has seen this wave's hit, so its focus stays. Returns the lanes that had no turn.
    pub fn close_offer(&mut self, wave: WaveId) -> u64 {
        self.offers.open.remove(&wave).map_or(0, |offer| offer.untried)
    }

    /// The user has seen every hit.
    pub fn close_offers(&mut self) {
        self.offers.open.clear();
    }

    pub fn end_command(&mut self) {
        self.offers.has_passed = false;
    }

    /// The waves that `request` would move although another lane of theirs is due a turn.
    pub fn due_offers(&mut self, request: &Request) -> Vec<WaveId> {
        // A client lifts a breakpoint to step off it. One that is gone at a continue has been deleted.
        let is_wanted = |pc| request.motion != Motion::Continue || self.breakpoints.is_at(pc);
        let due = self.offers.open.iter().filter(|(wave, offer)| {
            offer.depends_on_lane && offer.untried != 0 && request.admits(**wave) && is_wanted(offer.pc)
        });
        let due = Vec::from_iter(due.map(|(wave, offer)| (*wave, offer.pc)));
        due.into_iter().filter(|(wave, pc)| self.pc(*wave) == Ok(*pc)).map(|(wave, _)| wave).collect()
    }

    /// Focuses the wave's next lane, and returns the hit to report again.
    pub fn offer_next_lane(&mut self, wave: WaveId) -> Report {
        self.also_stepped.clear();
        if let Some(offer) = self.offers.open.get_mut(&wave)
            && let Some(lane) = lanes_in(offer.untried).next()
        {
            offer.untried &= !(1 << lane);
            (offer.depends_on_lane, offer.is_repeat) = (self.breakpoints.prints(offer.pc), true);
            self.threads.choose(wave, lane);
        }
        Report::Stopped(wave, Reason::Breakpoint.into())
    }

    /// The waves that `request` moves have passed their hits, and get back the focus that they had.
    pub(super) fn pass_offers(&mut self, request: &Request) {
        for (wave, offer) in
            self.offers.open.extract_if(.., |wave, _| request.reverse || request.admits(*wave))
        {
            self.threads.restore(wave, offer.focus_before);
            self.offers.has_passed = true;
        }
    }
}
