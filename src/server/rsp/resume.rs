//! Resume packets, gathered into one request to run control.

use std::convert::Infallible;

use gdbstub::common::{Signal, Tid};
use gdbstub::target::ext::base::multithread::{
    MultiThreadRangeStepping, MultiThreadRangeSteppingOps, MultiThreadResume, MultiThreadSchedulerLocking,
    MultiThreadSchedulerLockingOps, MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::base::reverse_exec::{ReverseCont, ReverseContOps, ReverseStep, ReverseStepOps};

use super::stub::{Stub, tid_of, wave_of};
use crate::control::{Motion, Request};
use crate::target::Run;

type Done = Result<(), Infallible>;

#[derive(Default)]
pub struct Actions {
    step: Option<(Tid, Motion)>,
    continued: Vec<Tid>,
    locked: bool,
    reverse: bool,
    /// A signal that the client hands back, so that the fault takes its course.
    pub signal: Option<Signal>,
    /// The thread of the last `Hc`, if that named one. Reverse packets carry no thread of their own.
    pub only: Option<Tid>,
}

impl Stub<'_> {
    pub fn request(&mut self) -> Request {
        let fresh = Actions { only: self.actions.only, ..Actions::default() };
        let Actions { step, continued, locked, reverse, .. } = std::mem::replace(&mut self.actions, fresh);
        let (tid, motion) = step.unwrap_or((self.selected, Motion::Continue));
        let mut named: Vec<_> =
            continued.into_iter().chain((motion != Motion::Continue).then_some(tid)).collect();
        named.sort();
        // To continue all the threads that it knows, lldb may name each. The unlisted waves go with them.
        let names_all = motion == Motion::Continue
            && self.dialect.names_every_thread()
            && self.debugger.listed().iter().all(|wave| named.binary_search(&tid_of(Some(*wave))).is_ok());
        let waves: Vec<_> = named.into_iter().filter_map(wave_of).collect();
        let company = if locked && !names_all && !waves.is_empty() { Run::Only(waves) } else { Run::All };
        Request { motion, wave: wave_of(tid), company, reverse }
    }

    /// Moves the thread of `Hc`. gdb leaves that open unless it locks the scheduler; its `Hg` then tells.
    fn reverse(&mut self, motion: Motion) -> Done {
        let only = self.actions.only;
        let step = Some((only.unwrap_or(self.selected), motion));
        self.actions = Actions {
            step,
            continued: Vec::from_iter(only),
            locked: true,
            reverse: true,
            signal: None,
            only,
        };
        Ok(())
    }
}

impl MultiThreadResume for Stub<'_> {
    /// `session` starts the request once gdbstub has returned.
    fn resume(&mut self) -> Done {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Done {
        self.actions = Actions { only: self.actions.only, ..Actions::default() };
        Ok(())
    }

    fn set_resume_action_continue(&mut self, tid: Tid, signal: Option<Signal>) -> Done {
        self.actions.continued.push(tid);
        self.actions.signal = self.actions.signal.or(signal);
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_range_step(&mut self) -> Option<MultiThreadRangeSteppingOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }

    fn support_reverse_step(&mut self) -> Option<ReverseStepOps<'_, Tid, Self>> {
        if self.debugger.can_reverse() { Some(self) } else { None }
    }

    fn support_reverse_cont(&mut self) -> Option<ReverseContOps<'_, Tid, Self>> {
        if self.debugger.can_reverse() { Some(self) } else { None }
    }
}

impl MultiThreadSingleStep for Stub<'_> {
    /// A step after a fault tries the instruction again, so that a slip of the hand ends nothing.
    fn set_resume_action_step(&mut self, tid: Tid, _: Option<Signal>) -> Done {
        self.actions.step = Some((tid, Motion::Step));
        Ok(())
    }
}

impl MultiThreadRangeStepping for Stub<'_> {
    fn set_resume_action_range_step(&mut self, tid: Tid, start: u64, end: u64) -> Done {
        self.actions.step = Some((tid, Motion::StepLane(start..end)));
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for Stub<'_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Done {
        self.actions.locked = true;
        Ok(())
    }
}

impl ReverseStep<Tid> for Stub<'_> {
    fn reverse_step(&mut self, _: Tid) -> Done {
        self.reverse(Motion::Step)
    }
}

impl ReverseCont<Tid> for Stub<'_> {
    fn reverse_cont(&mut self) -> Done {
        self.reverse(Motion::Continue)
    }
}
