//! A phase of a forward run: from one resume of the back end to its next halt.

use super::breakpoints::Verdict;
use super::code::execute;
use super::debugger::Debugger;
use super::request::Report;
use crate::model::{Address, Event, Reason, Result, Scalar, Stop, WaveId};
use crate::target::{Plan, Run};

/// Polls that a wave gets to enter a barrier, on a back end that does not report `Event::Stalled`.
pub const BARRIER_BUDGET: u32 = 3;

pub struct Phase {
    pub purpose: Purpose,
    pub plan: Plan,
    /// The phase ends after this many polls, even if nothing has happened.
    pub budget: Option<u32>,
}

impl Phase {
    pub fn passing(wave: WaveId) -> Self {
        let plan = Plan { step: Some(wave), run: Run::Only(Vec::new()) };
        Self { purpose: Purpose::Pass, plan, budget: Some(BARRIER_BUDGET) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// One instruction of the client's step.
    Step,
    /// Moving a wave off a breakpoint at which it is not to stop.
    Pass,
    /// One wave runs alone, to return from a call.
    HeadStart,
    /// All the resumed waves run.
    Run,
}

pub enum Next {
    Phase(Phase),
    Report(Report),
}

/// How a phase went. Stops are in the queue, but for the completion of its step.
#[derive(Default)]
pub struct Outcome {
    pub stepped: bool,
    pub stalled: bool,
}

impl Debugger {
    /// Deals with the oldest queued stop of these waves. Those that no longer apply are dropped.
    pub(super) fn next_queued(&mut self, among: impl Fn(WaveId) -> bool) -> Result<Option<Next>> {
        while let Some(place) = self.queued.iter().position(|(wave, _)| among(*wave)) {
            let Some((wave, stop)) = self.queued.remove(place) else { break };
            let verdict = match stop.reason {
                _ if self.gpu.wave(wave).is_none() => continue,
                Reason::Breakpoint => self.evaluate_breakpoint(wave)?,
                Reason::Watch if self.watches.is_empty() => continue,
                _ => Verdict::Stop(stop),
            };
            match verdict {
                Verdict::NoBreakpoint => {}
                Verdict::Stop(stop) => return Ok(Some(Next::Report(Report::Stopped(wave, stop)))),
                Verdict::Pass => return Ok(Some(Next::Phase(Phase::passing(wave)))),
            }
        }
        Ok(None)
    }

    pub(super) fn begin(&mut self, phase: &Phase) -> Result<()> {
        // A wave that steps alone needs no traps, and a stepped wave must not find one under its PC.
        if !matches!(&phase.plan.run, Run::Only(waves) if waves.is_empty()) {
            let spared = phase.plan.step.map(|wave| self.pc(wave)).transpose()?;
            self.breakpoints.plant(&mut *self.gpu, spared)?;
        }
        execute(&mut *self.gpu)?.resume(&phase.plan)
    }

    pub(super) fn end(&mut self, phase: &Phase, mut events: Vec<Event>) -> Result<Outcome> {
        let outcome = execute(&mut *self.gpu).and_then(|execute| execute.halt()).and_then(|late| {
            events.extend(late);
            self.absorb(phase, events)
        });
        let lifted = self.breakpoints.lift(&mut *self.gpu);
        if self.exit_status.is_none() {
            lifted?;
        }
        outcome
    }

    fn absorb(&mut self, phase: &Phase, events: Vec<Event>) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        self.exit_status = events.iter().find_map(|event| match event {
            Event::Exited(status) => Some(*status),
            _ => None,
        });
        for event in events {
            match event {
                Event::Stopped(wave, stop) if stop.reason == Reason::Step => {
                    outcome.stepped |= phase.plan.step == Some(wave);
                }
                Event::Stopped(wave, stop) if self.exit_status.is_none() => {
                    let stop = self.complete(wave, stop)?;
                    self.queued.push_back((wave, stop));
                }
                Event::Stalled => outcome.stalled = true,
                Event::CodeChanged => self.code_changed = true,
                Event::Stopped(..) | Event::Ended(_) | Event::Exited(_) => {}
            }
        }
        Ok(outcome)
    }

    /// Adds what a back end cannot know, or leaves to us.
    fn complete(&mut self, wave: WaveId, mut stop: Stop) -> Result<Stop> {
        let pc = self.pc(wave)?;
        match stop.reason {
            // A breakpoint instruction that was compiled into the program acts as a debug trap.
            Reason::Breakpoint if !self.breakpoints.is_planted(pc) => {
                execute(&mut *self.gpu)?.write_scalar(wave, Scalar::Pc, pc + 4)?;
                stop.reason = Reason::DebugTrap;
            }
            Reason::IllegalInstruction if stop.detail.is_empty() && !self.breakpoints.is_planted(pc) => {
                if let Ok(word) = self.gpu.read_array(Address::global(pc)) {
                    stop.detail = format!("the word at the PC is {:#010x}", u32::from_le_bytes(word));
                }
            }
            _ => {}
        }
        Ok(stop)
    }
}
