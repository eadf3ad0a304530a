//! Carries a debugger's plan out.

use std::time::{Duration, Instant};

use super::host::Host;
use super::plan::ActivePlan;
use super::simulator::Simulator;
use crate::amdgpu::chip::Flag;
use crate::model::{Event, Reason, Result, WaveId};
use crate::sim::StopPolicy;
use crate::target::Tick;

const POLL_TIME: Duration = Duration::from_millis(4);
/// Between looks at the host's clock.
const CLOCK_TICKS: Tick = 1 << 12;
/// The length of a poll while some waves are held. Run control counts such polls before it lets the others go, and
/// that moment must not depend on how fast the host is.
const HELD_POLL_TICKS: Tick = 1 << 16;

impl<H: Host> Simulator<H> {
    /// Runs for a few milliseconds, or until something happens.
    pub(super) fn follow_plan(&mut self) -> Result<Vec<Event>> {
        let (started, first_tick, mut events) = (Instant::now(), self.device.now(), Vec::new());
        // The program's CPU threads may run although no wave can.
        let Some(mut plan) = self.plan.take_if(|plan| !plan.stalled) else {
            return self.hear_host(&mut events).map(|()| events);
        };
        let mut look_at = first_tick + CLOCK_TICKS;
        plan.awaits_host = false;
        self.hear_host(&mut events)?;
        while events.is_empty() && !plan.awaits_host && (!self.device.is_idle() || self.is_in_the_past()) {
            self.run_slices(&mut plan, &mut events);
            if !self.host_events.is_empty() || self.device.is_idle() {
                self.hear_host(&mut events)?;
            }
            let now = self.device.now();
            if now >= look_at {
                let is_over = match plan.only {
                    Some(_) => now >= first_tick + HELD_POLL_TICKS,
                    None => started.elapsed() > POLL_TIME,
                };
                if is_over {
                    break;
                }
                look_at = now + CLOCK_TICKS;
            }
        }
        // The first stop stops every wave.
        let goes_on =
            events.iter().all(|event| matches!(event, Event::Ended(_) | Event::Stalled | Event::CodeChanged));
        self.plan = goes_on.then_some(plan);
        Ok(events)
    }

    fn hear_host(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let status = self.serve()?;
        events.extend(std::mem::take(&mut self.device.symbols.changed).then_some(Event::CodeChanged));
        let blamed = if status.is_some() && self.stops_at_mismatch { self.stop_at_mismatch()? } else { None };
        events.extend(blamed.or(status.map(Event::Exited)));
        Ok(())
    }

    /// Runs the wave on record, or else the stepped one, or else the scheduler's choices for a while.
    fn run_slices(&mut self, plan: &mut ActivePlan, events: &mut Vec<Event>) {
        let recorded = self.recorded_slice();
        if recorded.is_none() && self.is_stuck(plan) {
            return events.extend(self.stall(plan));
        }
        let stepped = plan.step.filter(|&wave| self.device.is_resident(wave));
        // DEBUG_EN is set only for the slices, so that no checkpoint holds it.
        self.set_debug_en(stepped, true);
        let (single, has_run) = match recorded {
            Some((wave, length)) => {
                let policy = if plan.names(wave) { StopPolicy::Live } else { StopPolicy::Replay };
                self.device.run_wave(wave, length, policy);
                (Some(wave), true)
            }
            None => self.run_anew(plan),
        };
        let (stops, host_events) = self.take_events();
        let watched = single.filter(|&wave| plan.only.is_some() && plan.names(wave)).or(stepped);
        events.extend(watched.filter(|&wave| !self.device.is_resident(wave)).map(Event::Ended));
        for (wave, stop) in stops.into_iter().filter(|(wave, _)| plan.names(*wave)) {
            self.doomed = (stop.reason > Reason::Check).then_some(wave).or(self.doomed);
            self.stops.entry(wave).or_insert_with(|| stop.clone());
            events.push(Event::Stopped(wave, stop));
        }
        self.set_debug_en(stepped, false);
        if recorded.is_some() {
            return self.replay_changes();
        }
        self.host_events.extend(host_events);
        self.record();
        if !has_run {
            plan.awaits_host = plan.only.is_none() && self.host.may_intervene(&[]);
            events.extend(if plan.awaits_host { None } else { self.stall(plan) });
        }
    }

    /// Runs waves in the present. Returns the wave, if the plan chose a single one, and whether any could run.
    fn run_anew(&mut self, plan: &mut ActivePlan) -> (Option<WaveId>, bool) {
        let Self { device, history, .. } = self;
        let mut log = |wave, now| history.iter_mut().for_each(|history| history.extend(wave, now));
        let single = match (plan.step.filter(|&wave| device.can_run(wave)), &plan.only) {
            (Some(wave), _) => {
                device.run_wave(wave, 1, StopPolicy::Live);
                Some(wave)
            }
            (None, Some(only)) => device.run_one_of(only, &mut plan.turn),
            (None, None) => return (None, device.run_some(plan.proofs.next, log)),
        };
        single.inspect(|&wave| log(wave, device.now()));
        (single, single.is_some())
    }

    fn set_debug_en(&mut self, wave: Option<WaveId>, set: bool) {
        if let Some(wave) = wave.and_then(|wave| self.device.wave_mut(wave)) {
            wave.set_flag(Flag::DebugEn, set);
        }
    }

    /// Now and then, tries to prove that the plan's waves only spin.
    fn is_stuck(&mut self, plan: &mut ActivePlan) -> bool {
        if !plan.proofs.is_due(self.device.now()) {
            return false;
        }
        let waves = plan.only.clone().unwrap_or_else(|| self.device.waves().collect());
        self.device
            .prove_stuck(&waves)
            .is_some_and(|polled| plan.only.is_some() || !self.host.may_intervene(&polled))
    }

    fn stall(&mut self, plan: &mut ActivePlan) -> Option<Event> {
        plan.stalled = true;
        if plan.only.is_some() {
            return Some(Event::Stalled);
        }
        let waves: Vec<_> = self.device.waves().collect();
        let (wave, stop) = self.device.deadlock(&waves)?;
        self.stops.insert(wave, stop.clone());
        Some(Event::Stopped(wave, stop))
    }
}
