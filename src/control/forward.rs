//! Running forwards. A request is carried out in legs, each from one resume of the back end to its next halt.

use std::time::{Duration, Instant};

use super::breakpoints::Verdict;
use super::step::Stepper;
use super::{Debugger, Motion, Report, Request, code, execute};
use crate::model::{Address, Event, Reason, Result, Scalar, Stop, WaveId};
use crate::target::{Plan, Run};

/// How long `poll` strings legs together before it lets the server look for an interrupt.
const SLICE: Duration = Duration::from_millis(2);
/// Polls that a wave gets to return from a call by itself, before all others run too.
const HEAD_START: u32 = 200;
/// Polls that a wave gets to enter a barrier, on a back end that does not report `Event::Stalled`.
pub const BARRIER_PATIENCE: u32 = 3;

pub struct Forward {
    request: Request,
    stepper: Option<Stepper>,
    /// The wave that runs alone first.
    leader: Option<WaveId>,
    leg: Option<Leg>,
}

impl Forward {
    pub fn is_running(&self) -> bool {
        self.leg.is_some()
    }
}

pub struct Leg {
    pub purpose: Purpose,
    pub plan: Plan,
    /// The leg ends after this many polls, even if nothing has happened.
    pub patience: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// One instruction of the client's step.
    Step,
    /// Moving a wave off a breakpoint whose condition is false.
    Pass,
    HeadStart,
    Run,
}

pub enum Next {
    Leg(Leg),
    Report(Report),
}

/// How a leg went. Stops are in the queue, but for the completion of its step.
#[derive(Default)]
pub struct Outcome {
    pub stepped: bool,
    pub stalled: bool,
}

impl Debugger {
    pub(super) fn start_forward(&mut self, request: Request) -> Result<Forward> {
        let (mut stepper, mut leader) = (None, None);
        if let Some(wave) = request.wave {
            if request.motion != Motion::Continue {
                stepper = Some(self.start_step(wave, &request)?);
            } else if request.company == Run::All && self.awaits_return()? && self.gpu.wave(wave).is_some() {
                leader = Some(wave);
            }
        }
        self.breakpoints.settle(request.motion == Motion::Continue);
        Ok(Forward { request, stepper, leader, leg: None })
    }

    /// `finish`, and `next` over a call, resume every wave and wait at the return address. Were the others to
    /// run first, the whole dispatch could end during one `next`.
    fn awaits_return(&mut self) -> Result<bool> {
        for address in self.breakpoints.addresses() {
            if code::follows_call(&mut *self.gpu, address)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn poll_forward(&mut self, task: &mut Forward) -> Result<Option<Report>> {
        let start = Instant::now();
        while start.elapsed() < SLICE {
            let Some(leg) = &mut task.leg else {
                match self.next(task)? {
                    Next::Report(report) => return Ok(Some(report)),
                    Next::Leg(leg) => self.begin(task.leg.insert(leg))?,
                }
                continue;
            };
            let events = execute(&mut *self.gpu)?.poll()?;
            leg.patience = leg.patience.map(|polls| polls - 1);
            if events.is_empty() && leg.patience != Some(0) {
                break;
            }
            let (purpose, outcome) = (leg.purpose, self.end(leg, events)?);
            task.leg = None;
            if let Some(report) = self.after(task, purpose, &outcome)? {
                return Ok(Some(report));
            }
        }
        Ok(None)
    }

    pub(super) fn abandon_forward(&mut self, task: Forward) -> Result<Report> {
        if let Some(leg) = &task.leg {
            self.end(leg, Vec::new())?;
        }
        Ok(match self.exit_status {
            Some(status) => self.end_report(status),
            None => Report::Interrupted(self.any_wave(task.request.wave)?),
        })
    }

    fn next(&mut self, task: &mut Forward) -> Result<Next> {
        if let Some(stepper) = &mut task.stepper {
            return self.next_step(stepper, &task.request);
        }
        if std::mem::take(&mut self.code_changed) && self.view.sync(&mut *self.gpu)? {
            return Ok(Next::Report(Report::CodeChanged(self.any_wave(task.request.wave)?)));
        }
        if let Some(leader) = task.leader {
            if let Some(next) = self.next_queued(|wave| wave == leader)? {
                return Ok(next);
            }
            let plan = Plan { step: None, run: Run::Only(vec![leader]) };
            return Ok(Next::Leg(Leg { purpose: Purpose::HeadStart, plan, patience: Some(HEAD_START) }));
        }
        if let Some(next) = self.next_queued(|wave| task.request.admits(wave))? {
            return Ok(next);
        }
        let mut run = task.request.company.clone();
        if let Run::Only(waves) = &mut run {
            let first = waves.first().copied();
            waves.retain(|wave| self.gpu.wave(*wave).is_some());
            if let (Some(wave), true) = (first, waves.is_empty()) {
                return Ok(Next::Report(Report::WaveEnded { wave, passing_breakpoint: false }));
            }
        }
        Ok(Next::Leg(Leg { purpose: Purpose::Run, plan: Plan { step: None, run }, patience: None }))
    }

    /// Deals with the oldest queued stop of these waves. Those that no longer apply are dropped.
    pub(super) fn next_queued(&mut self, among: impl Fn(WaveId) -> bool) -> Result<Option<Next>> {
        while let Some(place) = self.queued.iter().position(|(wave, _)| among(*wave)) {
            let Some((wave, stop)) = self.queued.remove(place) else { break };
            let verdict = match stop.reason {
                _ if self.gpu.wave(wave).is_none() => continue,
                Reason::Breakpoint => self.judge(wave)?,
                Reason::Watch if self.watches.is_empty() => continue,
                _ => Verdict::Stop(stop),
            };
            match verdict {
                Verdict::NoBreakpoint => {}
                Verdict::Stop(stop) => return Ok(Some(Next::Report(Report::Stopped(wave, stop)))),
                Verdict::Pass => {
                    let plan = Plan { step: Some(wave), run: Run::Only(Vec::new()) };
                    let patience = Some(BARRIER_PATIENCE);
                    return Ok(Some(Next::Leg(Leg { purpose: Purpose::Pass, plan, patience })));
                }
            }
        }
        Ok(None)
    }

    fn begin(&mut self, leg: &Leg) -> Result<()> {
        // A wave that steps alone needs no traps, and a stepped wave must not find one under its PC.
        if !matches!(&leg.plan.run, Run::Only(waves) if waves.is_empty()) {
            let spared = leg.plan.step.map(|wave| self.pc(wave)).transpose()?;
            self.breakpoints.plant(&mut *self.gpu, spared)?;
        }
        execute(&mut *self.gpu)?.resume(&leg.plan)
    }

    fn end(&mut self, leg: &Leg, mut events: Vec<Event>) -> Result<Outcome> {
        let outcome = execute(&mut *self.gpu).and_then(|execute| execute.halt()).and_then(|late| {
            events.extend(late);
            self.absorb(leg, events)
        });
        let lifted = self.breakpoints.lift(&mut *self.gpu);
        if self.exit_status.is_none() {
            lifted?;
        }
        outcome
    }

    fn absorb(&mut self, leg: &Leg, events: Vec<Event>) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        self.exit_status = events.iter().find_map(|event| match event {
            Event::Exited(status) => Some(*status),
            _ => None,
        });
        for event in events {
            match event {
                Event::Stopped(wave, stop) if stop.reason == Reason::Step => {
                    outcome.stepped |= leg.plan.step == Some(wave);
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

    fn after(&mut self, task: &mut Forward, purpose: Purpose, outcome: &Outcome) -> Result<Option<Report>> {
        if let Some(status) = self.exit_status {
            return Ok(Some(self.end_report(status)));
        }
        match (purpose, &mut task.stepper) {
            (Purpose::Step, Some(stepper)) => return self.after_step(stepper, outcome),
            (Purpose::HeadStart, _) if !self.queued.iter().any(|(wave, _)| Some(*wave) == task.leader) => {
                task.leader = None;
            }
            (Purpose::Run, _)
                if outcome.stalled && !self.queued.iter().any(|(wave, _)| task.request.admits(*wave)) =>
            {
                let why = "the resumed waves wait for others that were not resumed";
                return Ok(Some(Report::Stuck(self.any_wave(task.request.wave)?, why.into())));
            }
            _ => {}
        }
        Ok(None)
    }

    /// `preferred` if it is resident, or else any wave.
    pub(super) fn any_wave(&mut self, preferred: Option<WaveId>) -> Result<Option<WaveId>> {
        match preferred.filter(|wave| self.gpu.wave(*wave).is_some()) {
            Some(wave) => Ok(Some(wave)),
            None => Ok(self.gpu.waves(1)?.first().copied()),
        }
    }
}
