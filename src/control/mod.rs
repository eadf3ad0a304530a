//! Run control, written once for every back end: breakpoints, steps, queued stops, lane focus and reverse runs.

mod breakpoints;
mod code;
mod forward;
mod request;
mod retrace;
mod reverse;
mod step;
mod threads;

use std::collections::VecDeque;
use std::path::Path;

pub use breakpoints::Condition;
pub use request::{Motion, Report, Request, Stride};

use crate::model::{Error, Focus, Reason, Result, Scalar, Stop, Watch, WaveId};
use crate::source::view::{Client, KERNEL_END, View};
use crate::target::{Execute, Inspect, Wake};
use breakpoints::Breakpoints;
use forward::Forward;
use retrace::Retrace;
use reverse::Search;
use threads::Threads;

/// A GPU under a client's control. The GPU outlives the client; breakpoints and watchpoints do not.
pub struct Debugger {
    pub gpu: Box<dyn Inspect>,
    pub view: View,
    /// Whom `view` is made for.
    client: Client,
    threads: Threads,
    breakpoints: Breakpoints,
    watches: Vec<Watch>,
    /// Many waves can stop together, and a client takes one stop for each resume.
    queued: VecDeque<(WaveId, Stop)>,
    code_changed: bool,
    /// Set once the program has ended, which a breakpoint on `kernel_end` keeps from the client for one stop.
    exit_status: Option<u8>,
    /// Whether a `--check` finding has been reported. The run may go on, and has failed all the same.
    pub failed_check: bool,
    task: Option<Task>,
}

/// The request that is being carried out.
enum Task {
    Forward(Forward),
    Reverse(Search),
    Retrace(Retrace),
    Done(Report),
}

impl Debugger {
    /// Symbol files go into `directory`.
    pub fn new(mut gpu: Box<dyn Inspect>, thread_limit: usize, directory: &Path) -> Result<Self> {
        Ok(Self {
            threads: Threads::new(&mut *gpu, thread_limit)?,
            gpu,
            view: View::new(Client::Gdb, directory)?,
            client: Client::Gdb,
            breakpoints: Breakpoints::default(),
            watches: Vec::new(),
            queued: VecDeque::new(),
            code_changed: false,
            exit_status: None,
            failed_check: false,
            task: None,
        })
    }

    /// Writes a client's symbol files. For large code objects that takes longer than it waits for a reply.
    pub fn prepare(&mut self, client: Client, directory: &Path) -> Result<()> {
        if client != self.client {
            (self.view, self.client) = (View::new(client, directory)?, client);
        }
        self.view.sync(&mut *self.gpu).map(drop)
    }

    /// Takes on a client, and returns the stop that it finds.
    pub fn connect(&mut self, client: Client, directory: &Path) -> Result<Report> {
        self.prepare(client, directory)?;
        let wave = self.most_suspicious()?;
        let stop =
            wave.and_then(|wave| self.gpu.wave(wave)?.stop).filter(|stop| stop.reason >= Reason::DebugTrap);
        self.conclude(match wave.zip(stop) {
            Some((wave, stop)) => Report::Stopped(wave, stop),
            None => Report::Halted(wave),
        })
    }

    pub fn most_suspicious(&mut self) -> Result<Option<WaveId>> {
        crate::analysis::triage::most_suspicious(&mut *self.gpu)
    }

    /// Forgets the client, and leaves the waves at rest for the next one.
    pub fn disconnect(&mut self) -> Result<()> {
        self.interrupt()?;
        self.breakpoints = Breakpoints::default();
        self.set_watches(Vec::new())
    }

    /// Starts a request. `poll` carries it out.
    pub fn resume(&mut self, request: Request) -> Result<()> {
        execute(&mut *self.gpu)?;
        self.task = Some(match (request.reverse, self.exit_status) {
            (true, _) => self.start_reverse(request)?,
            (false, Some(status)) => Task::Done(Report::Exited(status)),
            (false, None) => Task::Forward(self.start_forward(request)?),
        });
        Ok(())
    }

    /// Works on the request for a moment. After a report or an error, every wave is at rest.
    pub fn poll(&mut self) -> Result<Option<Report>> {
        let Some(mut task) = self.task.take() else { return Ok(None) };
        let progress = match &mut task {
            Task::Forward(forward) => self.poll_forward(forward),
            Task::Reverse(search) => self.poll_reverse(search),
            Task::Retrace(retrace) => self.poll_retrace(retrace),
            Task::Done(report) => Ok(Some(report.clone())),
        };
        match progress {
            Ok(Some(report)) => self.conclude(report).map(Some),
            Ok(None) => {
                self.task = Some(task);
                Ok(None)
            }
            Err(error) => {
                // The first error is the one worth showing.
                let _ = self.abandon(task);
                Err(error)
            }
        }
    }

    /// When `poll` is worth calling again.
    pub fn wake(&mut self) -> Wake<'_> {
        match (&self.task, self.gpu.execute()) {
            (Some(Task::Forward(forward)), Some(execute)) if forward.is_running() => execute.wake(),
            _ => Wake::Now,
        }
    }

    /// Ends the request early. `None` if there is none.
    pub fn interrupt(&mut self) -> Result<Option<Report>> {
        let Some(task) = self.task.take() else { return Ok(None) };
        let report = self.abandon(task)?;
        self.conclude(report).map(Some)
    }

    fn abandon(&mut self, task: Task) -> Result<Report> {
        match task {
            Task::Forward(forward) => self.abandon_forward(forward),
            Task::Reverse(search) => self.abandon_reverse(&search),
            Task::Retrace(retrace) => Ok(Report::Interrupted(self.any_wave(Some(retrace.focus.wave))?)),
            Task::Done(report) => Ok(report),
        }
    }

    /// Brings the thread list, the lane focus and the view in line with a report.
    fn conclude(&mut self, mut report: Report) -> Result<Report> {
        let gpu = &mut *self.gpu;
        if let Report::Stopped(wave, stop) = &mut report
            && (stop.reason, stop.lanes, stop.instruction) == (Reason::MemoryViolation, 0, None)
        {
            crate::analysis::triage::name_culprit(gpu, *wave, stop)?;
        }
        self.view.invalidate();
        match &report {
            Report::Exited(_) => {}
            // The list holds still across steps: lldb steps over a wave that appears on a breakpoint, unreported.
            Report::Stopped(wave, stop) if stop.reason == Reason::Step => {
                self.threads.refocus(gpu, *wave, stop)?;
                self.threads.drop_ended(gpu, *wave);
            }
            Report::Stopped(wave, stop) => {
                self.failed_check |= stop.reason == Reason::Check;
                self.threads.refocus(gpu, *wave, stop)?;
                self.threads.relist(gpu, &[*wave])?;
            }
            _ => self.threads.relist(gpu, report.wave().as_slice())?,
        }
        Ok(report)
    }

    fn end_report(&self, status: u8) -> Report {
        match self.breakpoints.within(KERNEL_END) {
            Some(pc) => Report::AtEnd(pc),
            None => Report::Exited(status),
        }
    }

    /// The waves that the client is shown as threads.
    pub fn listed(&self) -> &[WaveId] {
        self.threads.listed()
    }

    /// Lists these waves whatever the thread limit, in place of others that were listed that way.
    pub fn show(&mut self, waves: &[WaveId]) -> Result<()> {
        self.threads.relist(&mut *self.gpu, waves)
    }

    pub fn thread_limit(&self) -> usize {
        self.threads.limit()
    }

    pub fn focus(&mut self, wave: WaveId) -> Focus {
        Focus { wave, lane: self.threads.lane(&mut *self.gpu, wave) }
    }

    pub fn set_lane(&mut self, wave: WaveId, lane: u64) -> Result<()> {
        let lanes = self.gpu.wave(wave).ok_or_else(|| ended(wave))?.lanes;
        match u8::try_from(lane) {
            Ok(lane) if lane < lanes => self.threads.choose(wave, lane),
            _ => return Err(Error::Refused(format!("this wave has lanes 0 to {}", lanes - 1))),
        }
        Ok(())
    }

    /// For changing registers or memory.
    pub fn edit(&mut self) -> Result<&mut dyn Execute> {
        self.view.invalidate();
        execute(&mut *self.gpu)
    }

    pub fn set_watches(&mut self, watches: Vec<Watch>) -> Result<()> {
        if watches != self.watches {
            execute(&mut *self.gpu)?.set_watches(&watches)?;
            self.watches = watches;
        }
        Ok(())
    }

    /// Whether the wave has hit a breakpoint that is yet to be reported.
    pub fn has_queued_hit(&self, wave: WaveId) -> bool {
        self.queued.iter().any(|(queued, stop)| *queued == wave && stop.reason == Reason::Breakpoint)
    }

    fn pc(&mut self, wave: WaveId) -> Result<u64> {
        self.gpu.scalar(wave, Scalar::Pc)?.ok_or_else(|| ended(wave))
    }

    /// Leaves the GPU as it was found, after ending the program if `kill` is set.
    pub fn release(&mut self, kill: bool) -> Result<()> {
        let disconnected = self.disconnect();
        let released = match self.gpu.execute() {
            Some(execute) if kill => execute.kill(),
            Some(execute) => execute.release(),
            None => Ok(()),
        };
        disconnected.and(released)
    }

    /// Takes the GPU back after `release`. What was known of its waves no longer holds.
    pub fn reattach(&mut self) -> Result<()> {
        execute(&mut *self.gpu)?.reattach()?;
        self.queued.clear();
        self.threads = Threads::new(&mut *self.gpu, self.threads.limit())?;
        Ok(())
    }
}

impl Drop for Debugger {
    /// Reached with traps planted only in a panic. The back end's own `drop` then releases the waves.
    fn drop(&mut self) {
        if self.breakpoints.are_planted()
            && let Some(execute) = self.gpu.execute()
        {
            let _ = execute.halt();
            let _ = self.breakpoints.lift(&mut *self.gpu);
        }
    }
}

fn execute(gpu: &mut dyn Inspect) -> Result<&mut dyn Execute> {
    gpu.execute()
        .ok_or_else(|| Error::Refused("this is a dump: it can be read, but not changed or run".into()))
}

fn ended(wave: WaveId) -> Error {
    Error::Refused(format!("wave {} has ended", wave.0))
}
