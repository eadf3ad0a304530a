//! Stepping one wave backwards by more than an instruction, following a lane.

use super::breakpoints::Verdict;
use super::debugger::Debugger;
use super::request::{Report, Stride};
use crate::model::{Focus, Reason, Result, Stop, WaveId};
use crate::source::view::Position;
use crate::target::Tick;

pub struct ReverseStep {
    pub focus: Focus,
    /// `None` stops wherever the lane is active.
    stride: Option<Stride>,
    /// The depth of the frame that the step belongs to.
    depth: usize,
    /// The line that is being undone, and its earliest moment so far.
    line: Option<(Position, Tick)>,
}

impl Debugger {
    pub(super) fn start_reverse_step(&mut self, wave: WaveId, stride: Option<Stride>) -> ReverseStep {
        let focus = self.focus(wave);
        self.threads.choose(wave, focus.lane);
        ReverseStep { focus, stride, depth: self.view.position(&mut *self.gpu, wave).depth, line: None }
    }

    /// Steps back once. `None` if the step goes on.
    pub(super) fn poll_reverse_step(&mut self, task: &mut ReverseStep) -> Result<Option<Report>> {
        let Focus { wave, lane } = task.focus;
        let report = self.step_back(Some(wave))?;
        if !matches!(report, Report::Stopped(_, Stop { reason: Reason::Step, .. })) {
            return Ok(Some(report));
        }
        self.view.invalidate();
        let is_active = self.active_lanes(wave) >> lane & 1 == 1;
        let here = self.view.position(&mut *self.gpu, wave);
        let has_arrived = match task.stride {
            Some(Stride::Finish) => here.depth < task.depth,
            _ if !is_active => false,
            None => true,
            Some(Stride::Next) if here.depth > task.depth => false,
            Some(_) if here.line.is_none() => false,
            Some(_) => {
                if let Some((_, start)) = task.line.take_if(|(line, _)| *line != here) {
                    self.rewind()?.seek(start)?;
                    return Ok(Some(report));
                }
                (task.depth, task.line) = (here.depth, Some((here, self.rewind()?.now())));
                false
            }
        };
        Ok((has_arrived || matches!(self.evaluate_breakpoint(wave)?, Verdict::Stop(_))).then_some(report))
    }
}
