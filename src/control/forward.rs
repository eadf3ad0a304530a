//! Running forwards: which phase comes next, and when the request is done.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::code::execute;
use super::debugger::Debugger;
use super::phase::{Next, Outcome, Phase, Purpose};
use super::request::{Motion, Report, Request};
use super::step::Stepper;
use crate::model::{Focus, Reason, Result, WaveId};
use crate::target::{HostStop, Plan, Run};

/// How long `poll` strings phases together before it lets the server look for an interrupt.
const SLICE: Duration = Duration::from_millis(2);
/// Polls that a wave gets to return from a call by itself, before all others run too.
const HEAD_START: u32 = 200;
/// How long a wave steps through a line before the host threads run too. It may be waiting for them, in `printf`.
const HOST_DELAY: Duration = Duration::from_millis(200);

pub struct Forward {
    pub request: Request,
    /// The waves that are yet to finish their step. They take turns.
    steppers: VecDeque<Stepper>,
    /// The wave that runs alone first.
    leader: Option<WaveId>,
    /// The waves that must first be moved off a breakpoint.
    passing: Vec<WaveId>,
    phase: Option<Phase>,
    started: Instant,
    pub host_runs: bool,
}

impl Forward {
    pub fn is_running(&self) -> bool {
        self.phase.is_some()
    }
}

impl Debugger {
    pub(super) fn start_forward(&mut self, request: Request) -> Result<Forward> {
        let (mut steppers, mut leader) = (VecDeque::new(), None);
        if let Some(wave) = request.wave {
            if request.motion != Motion::Continue {
                for &wave in request.also_step.iter().chain([&wave]) {
                    steppers.push_back(self.start_step(wave, &request)?);
                }
            } else if request.resumed == Run::All && self.awaits_return(wave) {
                leader = Some(wave);
            }
        }
        self.breakpoints.settle(request.motion == Motion::Continue && request.host.step.is_none());
        self.host_threads().into_iter().for_each(|threads| threads.plan(&request.host));
        let passing = self.on_unseen_breakpoints(&request)?;
        Ok(Forward {
            passing,
            request,
            steppers,
            leader,
            phase: None,
            started: Instant::now(),
            host_runs: false,
        })
    }

    /// `finish`, and `next` over a call, resume every wave and wait at the return address. Were the others to
    /// run first, the whole dispatch could end during one `next`. Any other breakpoint must leave the order alone.
    fn awaits_return(&mut self, wave: WaveId) -> bool {
        let mut new = self.breakpoints.new_since_continue().peekable();
        new.peek().is_some() && {
            let returns = self.view.return_addresses(&mut *self.gpu, wave);
            new.any(|address| returns.contains(&address))
        }
    }

    /// A client steps a thread off a breakpoint only if it sees the PC there, and an inactive lane shows its own.
    fn on_unseen_breakpoints(&mut self, request: &Request) -> Result<Vec<WaveId>> {
        let mut waves = Vec::new();
        for wave in self.listed().to_vec().into_iter().filter(|wave| request.admits(*wave)) {
            let Some(lane) = self.threads.lane(wave).filter(|_| self.gpu.wave(wave).is_some()) else {
                continue;
            };
            let pc = self.pc(wave)?;
            if self.breakpoints.within(pc..pc + 1).is_some()
                && self.queued.iter().all(|(queued, _)| *queued != wave)
                && self.view.pc(&mut *self.gpu, Focus { wave, lane }) != Some(pc)
            {
                waves.push(wave);
            }
        }
        Ok(waves)
    }

    pub(super) fn poll_forward(&mut self, task: &mut Forward) -> Result<Option<Report>> {
        let start = Instant::now();
        if matches!(task.request.motion, Motion::StepLane(_))
            && !task.host_runs
            && start - task.started > HOST_DELAY
        {
            self.resume_host(task, true)?;
        }
        while start.elapsed() < SLICE {
            let report = if let Some(phase) = &mut task.phase {
                let events = execute(&mut *self.gpu)?.poll()?;
                phase.budget = phase.budget.map(|polls| polls - 1);
                let host_stop =
                    self.host_threads().filter(|_| task.host_runs).and_then(|threads| threads.next_stop());
                if events.is_empty() && phase.budget != Some(0) && host_stop.is_none() {
                    if self.has_lost_host_threads(&task.request) {
                        self.abandon_forward(task)?;
                        return Ok(Some(Report::Stuck(None, "the resumed host thread has ended".into())));
                    }
                    break;
                }
                let (purpose, outcome) = (phase.purpose, self.end(phase, events)?);
                task.phase = None;
                match host_stop.filter(|_| self.exit_status.is_none()) {
                    Some((_, HostStop::ModulesChanged)) => {
                        // A new program brings its kernels.
                        if std::mem::take(&mut self.code_changed) {
                            self.view.sync(&mut *self.gpu)?;
                        }
                        Some(self.code_report(&task.request)?)
                    }
                    Some((thread, stop)) => Some(Report::Host(thread, stop)),
                    None => self.after(task, purpose, &outcome)?,
                }
            } else {
                match self.next(task)? {
                    Next::Report(report) => Some(report),
                    Next::Phase(phase) => {
                        let all_run = phase.purpose == Purpose::Run;
                        self.begin(task.phase.insert(phase))?;
                        if all_run {
                            self.resume_host(task, false)?;
                        }
                        None
                    }
                }
            };
            if let Some(report) = report.and_then(|report| self.hand_over(task, report)) {
                return Ok(Some(report));
            }
        }
        Ok(None)
    }

    fn resume_host(&mut self, task: &mut Forward, all: bool) -> Result<()> {
        let Some(host) = &self.host else { return Ok(()) };
        let breakpoints = Vec::from_iter(host.breakpoints.iter().copied());
        task.host_runs = true;
        self.host_threads().map_or(Ok(()), |threads| threads.resume(&breakpoints, all))
    }

    /// Says that there is new code. gdb goes on with what the named thread was doing, so a stepped one comes first.
    fn code_report(&mut self, request: &Request) -> Result<Report> {
        let threads =
            self.host.iter().flat_map(|host| &host.threads).filter(|thread| request.host.admits(**thread));
        let stepped = request.host.step.iter().map(|(thread, _)| thread);
        Ok(match stepped.chain(threads).next().filter(|_| request.motion == Motion::Continue) {
            Some(thread) => Report::Host(*thread, HostStop::ModulesChanged),
            None => Report::CodeChanged(self.any_wave(request.wave)?),
        })
    }

    pub(super) fn abandon_forward(&mut self, task: &mut Forward) -> Result<Report> {
        if let Some(phase) = task.phase.take() {
            self.end(&phase, Vec::new())?;
        }
        Ok(match self.exit_status {
            Some(status) => self.end_report(status),
            None => Report::Interrupted(self.any_wave(task.request.wave)?),
        })
    }

    fn next(&mut self, task: &mut Forward) -> Result<Next> {
        if let Some(stepper) = task.steppers.front_mut() {
            return self.next_step(stepper, &task.request);
        }
        if let Some(wave) = task.passing.pop() {
            return Ok(Next::Phase(Phase::passing(wave)));
        }
        if std::mem::take(&mut self.code_changed) && self.view.sync(&mut *self.gpu)? {
            // A program often ends right after it unloads code, and then there is no thread to name.
            if task.host_runs {
                self.halt_host(&task.request.host)?;
            }
            if self.host.as_ref().is_none_or(|host| !host.threads.is_empty()) {
                return self.code_report(&task.request).map(Next::Report);
            }
        }
        if let Some(leader) = task.leader {
            if let Some(next) = self.next_queued(|wave| wave == leader)? {
                return Ok(next);
            }
            let plan = Plan { step: None, run: Run::Only(vec![leader]) };
            return Ok(Next::Phase(Phase { purpose: Purpose::HeadStart, plan, budget: Some(HEAD_START) }));
        }
        if let Some(next) = self.next_queued(|wave| task.request.admits(wave))? {
            return Ok(next);
        }
        let mut run = task.request.resumed.clone();
        if let Run::Only(waves) = &mut run {
            let first = waves.first().copied();
            waves.retain(|wave| self.gpu.wave(*wave).is_some());
            if let (Some(wave), true) = (first, waves.is_empty()) {
                return Ok(Next::Report(Report::WaveEnded { wave, passing_breakpoint: false }));
            }
        }
        Ok(Next::Phase(Phase { purpose: Purpose::Run, plan: Plan { step: None, run }, budget: None }))
    }

    fn after(&mut self, task: &mut Forward, purpose: Purpose, outcome: &Outcome) -> Result<Option<Report>> {
        if let Some(status) = self.exit_status {
            return Ok(Some(self.end_report(status)));
        }
        match (purpose, task.steppers.front_mut()) {
            (Purpose::Step, Some(stepper)) => return self.after_step(stepper, outcome),
            (Purpose::HeadStart, _) if !self.queued.iter().any(|(wave, _)| Some(*wave) == task.leader) => {
                task.leader = None;
            }
            (Purpose::Run, _)
                if outcome.stalled
                    && !self.moves_host(&task.request)
                    && !self.queued.iter().any(|(wave, _)| task.request.admits(*wave)) =>
            {
                let why = "the resumed waves wait for others that were not resumed";
                return Ok(Some(Report::Stuck(self.any_wave(task.request.wave)?, why.into())));
            }
            _ => {}
        }
        Ok(None)
    }

    /// Whether only host threads were resumed, and they have ended while their process has not.
    fn has_lost_host_threads(&mut self, request: &Request) -> bool {
        request.resumed == Run::Only(Vec::new())
            && self.host_threads().map(|threads| threads.threads()).is_some_and(|alive| {
                !alive.is_empty() && !alive.iter().any(|thread| request.host.admits(*thread))
            })
    }

    fn moves_host(&self, request: &Request) -> bool {
        self.host.iter().flat_map(|host| &host.threads).any(|thread| request.host.admits(*thread))
    }

    /// Turns to the next wave to step, if there is one and this report only says that a step is done.
    fn hand_over(&mut self, task: &mut Forward, report: Report) -> Option<Report> {
        match &report {
            _ if task.steppers.len() < 2 => return Some(report),
            Report::Stopped(wave, stop) if stop.reason == Reason::Step => self.also_stepped.push(*wave),
            Report::WaveEnded { .. } => {}
            _ => return Some(report),
        }
        task.steppers.pop_front();
        None
    }
}
