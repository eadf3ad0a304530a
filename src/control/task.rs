//! One request, from its start to its report.

use super::code::execute;
use super::debugger::Debugger;
use super::forward::Forward;
use super::request::{Motion, Report, Request};
use super::reverse::Search;
use super::reverse_step::ReverseStep;
use crate::model::{Error, Result};
use crate::target::Wake;

/// Waves may be running while this exists. It ends with a report or an error, from `poll` or `interrupt`, and
/// then every wave is at rest.
pub enum Task {
    Forward(Box<Forward>),
    ReverseContinue(Search),
    ReverseStep(ReverseStep),
    Done(Report),
}

impl Task {
    pub fn start(debugger: &mut Debugger, request: Request) -> Result<Self> {
        execute(&mut *debugger.gpu)?;
        debugger.also_stepped.clear();
        debugger.host.iter_mut().for_each(|host| host.arrived.clear());
        debugger.pass_offers(&request);
        if !request.reverse {
            return Ok(match debugger.exit_status {
                Some(status) => Self::Done(Report::Exited(status)),
                None => Self::Forward(debugger.start_forward(request)?.into()),
            });
        }
        if request.host.step.is_some() {
            return Err(Error::Refused("only waves run backwards: select one".into()));
        }
        let now = debugger.start_reverse()?;
        Ok(match (&request.motion, request.wave) {
            (Motion::Continue, _) => Self::ReverseContinue(Search { request, cleared_from: now }),
            (Motion::StepLane(_), Some(wave)) => Self::ReverseStep(debugger.start_reverse_step(wave, None)),
            (&Motion::Back(stride), Some(wave)) => {
                Self::ReverseStep(debugger.start_reverse_step(wave, Some(stride)))
            }
            (_, wave) => Self::Done(debugger.step_back(wave)?),
        })
    }

    /// Works for a moment. `None` if there is more to do.
    pub fn poll(&mut self, debugger: &mut Debugger) -> Result<Option<Report>> {
        let progress = match self {
            Self::Forward(forward) => debugger.poll_forward(forward),
            Self::ReverseContinue(search) => debugger.poll_reverse(search),
            Self::ReverseStep(step) => debugger.poll_reverse_step(step),
            Self::Done(report) => Ok(Some(report.clone())),
        };
        // If the clean-up fails too, the first error is the one worth showing.
        let Some(report) = progress.inspect_err(|_| _ = self.abandon(debugger))? else { return Ok(None) };
        self.halt_host(debugger)?;
        debugger.conclude(report).map(Some)
    }

    /// When `poll` is worth calling again.
    pub fn wake<'a>(&self, debugger: &'a mut Debugger) -> Wake<'a> {
        match (self, debugger.gpu.execute()) {
            (Self::Forward(forward), Some(execute)) if forward.is_running() => execute.wake(),
            _ => Wake::Now,
        }
    }

    pub fn interrupt(mut self, debugger: &mut Debugger) -> Result<Report> {
        let report = self.abandon(debugger)?;
        debugger.conclude(report)
    }

    fn abandon(&mut self, debugger: &mut Debugger) -> Result<Report> {
        let report = match self {
            Self::Forward(forward) => debugger.abandon_forward(forward),
            Self::ReverseContinue(search) => debugger.abandon_reverse(search),
            Self::ReverseStep(step) => Ok(Report::Interrupted(debugger.any_wave(Some(step.focus.wave))?)),
            Self::Done(report) => Ok(report.clone()),
        };
        self.halt_host(debugger).and(report)
    }

    fn halt_host(&self, debugger: &mut Debugger) -> Result<()> {
        match self {
            Self::Forward(forward) if forward.host_runs => debugger.halt_host(&forward.request.host),
            _ => Ok(()),
        }
    }
}
