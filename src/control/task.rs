//! One request, from its start to its report.

use super::code::execute;
use super::debugger::Debugger;
use super::forward::Forward;
use super::request::{Motion, Report, Request};
use super::reverse::Search;
use super::reverse_step::ReverseStep;
use crate::model::Result;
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
        if !request.reverse {
            return Ok(match debugger.exit_status {
                Some(status) => Self::Done(Report::Exited(status)),
                None => Self::Forward(debugger.start_forward(request)?.into()),
            });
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
        let report = progress.inspect_err(|_| _ = self.abandon(debugger))?;
        report.map(|report| debugger.conclude(report)).transpose()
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
        match self {
            Self::Forward(forward) => debugger.abandon_forward(forward),
            Self::ReverseContinue(search) => debugger.abandon_reverse(search),
            Self::ReverseStep(step) => Ok(Report::Interrupted(debugger.any_wave(Some(step.focus.wave))?)),
            Self::Done(report) => Ok(report.clone()),
        }
    }
}
