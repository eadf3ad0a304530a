//! Carries a debugger's plan out, and turns the machine's signals into events.

use std::time::{Duration, Instant};

use super::footprint::marked;
use super::simulator::Simulator;
use crate::amdgpu::chip::Flag;
use crate::model::{Event, Reason, Result, Scalar, Stop, WaveId};
use crate::sim::machine::Signal;
use crate::sim::observe::Attention;
use crate::sim::trap::Trapped;
use crate::target::{Plan, Run, Tick};

const POLL_TIME: Duration = Duration::from_millis(4);
/// Between looks at the host's clock.
const POLL_TICKS: Tick = 1 << 12;
/// The first search for a deadlock comes this soon after a resume. The gaps then double, up to the second figure.
const PROOF_GAPS: [Tick; 2] = [1 << 16, 1 << 24];

/// A plan under way.
pub struct Motion {
    step: Option<WaveId>,
    /// Sorted, and with the stepped wave among them. `None` if all waves run.
    only: Option<Vec<WaveId>>,
    pub stalled: bool,
    next_proof: Tick,
    proof_gap: Tick,
}

impl Motion {
    pub fn new(plan: &Plan, now: Tick) -> Self {
        let only = match &plan.run {
            Run::All => None,
            Run::Only(waves) => {
                let mut waves: Vec<_> = waves.iter().copied().chain(plan.step).collect();
                waves.sort_unstable();
                Some(waves)
            }
        };
        let proof_gap = PROOF_GAPS[0];
        Self { step: plan.step, only, stalled: false, next_proof: now + proof_gap, proof_gap }
    }

    pub fn names(&self, wave: WaveId) -> bool {
        self.only.as_ref().is_none_or(|only| only.binary_search(&wave).is_ok())
    }
}

impl Simulator {
    pub(super) fn run_slices(&mut self) -> Result<Vec<Event>> {
        let Some(mut motion) = self.motion.take_if(|motion| !motion.stalled) else { return Ok(Vec::new()) };
        let (started, mut events) = (Instant::now(), Vec::new());
        let mut look_at = self.machine.now() + POLL_TICKS;
        while events.is_empty() && !self.machine.has_ended() {
            self.run_slice(&mut motion, &mut events)?;
            if self.machine.now() >= look_at {
                if started.elapsed() > POLL_TIME {
                    break;
                }
                look_at = self.machine.now() + POLL_TICKS;
            }
        }
        if self.machine.has_ended() {
            events.push(Event::Exited(0));
        }
        // The first stop stops every wave.
        let goes_on = events.iter().all(|event| matches!(event, Event::Ended(_) | Event::Stalled));
        self.motion = goes_on.then_some(motion);
        Ok(events)
    }

    /// Runs one wave for a while: the one on record, or else the stepped one or the scheduler's choice.
    fn run_slice(&mut self, motion: &mut Motion, events: &mut Vec<Event>) -> Result<()> {
        let recorded = self.recorded_turn();
        let stepped = motion.step.filter(|&wave| self.machine.can_run(wave)).map(|wave| (wave, 1));
        let turn = recorded.or(stepped).or_else(|| self.machine.next(motion.only.as_deref()));
        let Some((wave, budget)) = turn.filter(|_| recorded.is_some() || !self.is_stuck(motion)) else {
            events.extend(self.stall(motion));
            return Ok(());
        };
        // DEBUG_EN is set only for the slice, so that no checkpoint holds it.
        self.set_debug_en(motion.step, true);
        let mut outcome = Ok(());
        match recorded {
            Some(_) if motion.names(wave) => _ = self.machine.advance(wave, budget, Attention::Alert),
            Some(_) => _ = self.machine.advance(wave, budget, Attention::Blind),
            None => outcome = self.machine.run_wave(wave, budget),
        }
        for event in self.take_signals() {
            match event {
                Event::Stopped(wave, ref stop) if motion.names(wave) => {
                    self.stops.entry(wave).or_insert_with(|| stop.clone());
                    events.push(event);
                }
                Event::Ended(wave)
                    if motion.step == Some(wave) || motion.only.is_some() && motion.names(wave) =>
                {
                    events.push(event);
                }
                _ => {}
            }
        }
        self.set_debug_en(motion.step, false);
        match recorded {
            Some(_) => self.replay_edits(),
            None => self.record(wave),
        }
        outcome
    }

    fn set_debug_en(&mut self, wave: Option<WaveId>, set: bool) {
        let wave = wave.and_then(|wave| self.machine.wave_mut(wave));
        if let Some(wave) = wave.filter(|wave| wave.flag(Flag::DebugEn) != set) {
            wave.set_flag(Flag::DebugEn, set);
        }
    }

    /// Now and then, tries to prove that the plan's waves only spin.
    fn is_stuck(&mut self, motion: &mut Motion) -> bool {
        if self.machine.now() < motion.next_proof {
            return false;
        }
        motion.proof_gap = PROOF_GAPS[1].min(2 * motion.proof_gap);
        motion.next_proof = self.machine.now() + motion.proof_gap;
        let waves = motion.only.clone().unwrap_or_else(|| self.machine.waves().collect());
        self.machine.are_stuck(&waves)
    }

    fn stall(&mut self, motion: &mut Motion) -> Option<Event> {
        motion.stalled = true;
        if motion.only.is_some() {
            return Some(Event::Stalled);
        }
        let waves: Vec<_> = self.machine.waves().collect();
        let (wave, stop) = self.machine.deadlock(&waves)?;
        self.stops.insert(wave, stop.clone());
        Some(Event::Stopped(wave, stop))
    }

    /// What has happened. One instruction can stop its wave for several reasons, such as two watchpoints.
    pub(super) fn take_signals(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for signal in std::mem::take(&mut self.machine.signals) {
            let (wave, stop) = match signal {
                Signal::Ended(wave) => {
                    events.push(Event::Ended(wave));
                    continue;
                }
                Signal::Trapped(trapped) => (trapped.wave, self.accept(*trapped)),
                Signal::Watched(wave, _, stop) | Signal::Held(wave, stop) => (wave, *stop),
            };
            let event = Event::Stopped(wave, stop);
            if !events.contains(&event) {
                events.push(event);
            }
        }
        events
    }

    /// Reads why the handler stopped a wave, as for a real GPU, and makes the wave ready to go on.
    fn accept(&mut self, Trapped { wave: id, fault, planted, ttmps }: Trapped) -> Stop {
        let (now, abi) = (self.machine.now(), &self.machine.dispatcher.abi);
        let resident = self.machine.state.running(id, &self.machine.dispatcher).resident;
        let wave = &mut resident.wave;
        let stopped = marked(wave);
        let stop = if planted { abi.accept(wave) } else { abi.reason(wave) };
        abi.run(wave);
        (0..).zip(ttmps).for_each(|(number, value)| wave.set_scalar(Scalar::Ttmp(number), value));
        self.footprints.record((id, resident.retired), now, stopped, wave);
        let after_s_trap = Some(wave.pc.wrapping_sub(4));
        match stop {
            None => Reason::Step.into(),
            Some(stop) => match stop.reason {
                Reason::Breakpoint if !planted => {
                    Stop { detail: "trap id 1".into(), instruction: after_s_trap, ..Reason::DebugTrap.into() }
                }
                Reason::Assert | Reason::DebugTrap => Stop { instruction: after_s_trap, ..stop },
                _ => fault.unwrap_or(stop),
            },
        }
    }
}
