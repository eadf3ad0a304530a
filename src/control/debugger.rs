//! What run control knows about a GPU between requests.

use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;

use super::breakpoints::{Breakpoints, Condition, Verdict};
use super::code::execute;
use super::host::{self, Host};
use super::open_hits::Offers;
use super::request::Report;
use super::threads::Threads;
use crate::model::{Error, Exit, Focus, Reason, Result, Scalar, Stop, Watch, WaveId, lanes_in};
use crate::source::view::{Client, KERNEL_END, View};
use crate::target::{HostPlan, HostThreads, Inspect};

/// Launches the program anew.
pub type Relaunch = Box<dyn Fn() -> Result<Box<dyn Inspect>>>;

/// A GPU under a client's control. The GPU outlives the client; breakpoints and watchpoints do not.
pub struct Debugger {
    pub(super) gpu: Box<dyn Inspect>,
    pub view: View,
    /// The client whose symbol files `view` has written.
    client: Client,
    pub(super) threads: Threads,
    /// `Some` from a client's connecting on, if the program has CPU threads to show.
    pub host: Option<Host>,
    pub breakpoints: Breakpoints,
    pub(super) offers: Offers,
    pub(super) watches: Vec<Watch>,
    /// Many waves can stop together, and a client takes one stop for each resume.
    pub(super) queued: VecDeque<(WaveId, Stop)>,
    /// The waves that the last request stepped before the one that it reported.
    pub(super) also_stepped: Vec<WaveId>,
    pub(super) code_changed: bool,
    /// Set once the program has ended, which a breakpoint on `kernel_end` keeps from the client for one stop.
    pub(super) exit_status: Option<Exit>,
    /// Whether a `--check` finding has been reported. The run may go on, and has failed all the same.
    pub failed_check: bool,
    /// `Some` if a client's `run` can start the program again.
    pub relaunch: Option<Relaunch>,
}

impl Debugger {
    /// Symbol files go into `directory`.
    pub fn new(mut gpu: Box<dyn Inspect>, thread_limit: Option<usize>, directory: &Path) -> Result<Self> {
        Ok(Self {
            threads: Threads::new(&mut *gpu, thread_limit)?,
            gpu,
            view: View::new(Client::Gdb, directory)?,
            client: Client::Gdb,
            breakpoints: Breakpoints::default(),
            offers: Offers::default(),
            watches: Vec::new(),
            queued: VecDeque::new(),
            also_stepped: Vec::new(),
            host: None,
            code_changed: false,
            exit_status: None,
            failed_check: false,
            relaunch: None,
        })
    }

    /// For reading. Writes and resumes go through the methods here, which keep the cached call stacks right.
    pub fn gpu(&mut self) -> &mut dyn Inspect {
        &mut *self.gpu
    }

    pub fn sustains_program(&mut self) -> bool {
        self.gpu.execute().is_some_and(|execute| execute.sustains_program())
    }

    /// Lets a fault take its course. False if only ending the program can stand for that.
    pub fn pass_fault(&mut self, wave: WaveId) -> bool {
        let passed = self.gpu.execute().is_some_and(|execute| execute.pass_fault(wave));
        self.queued.retain(|_| !passed);
        passed
    }

    pub fn host_threads(&mut self) -> Option<&mut dyn HostThreads> {
        self.host.as_ref().and(host::threads_of(&mut *self.gpu))
    }

    pub(super) fn halt_host(&mut self, plan: &HostPlan) -> Result<()> {
        match (&mut self.host, host::threads_of(&mut *self.gpu)) {
            (Some(host), Some(threads)) => host.halt(threads, plan),
            _ => Ok(()),
        }
    }

    pub fn client(&self) -> Client {
        self.client
    }

    /// Writes a client's symbol files. For large code objects that takes longer than it waits for a reply.
    pub fn prepare(&mut self, client: Client, directory: &Path) -> Result<()> {
        if client != self.client {
            (self.view, self.client) = (View::new(client, directory)?, client);
        }
        self.view.sync(&mut *self.gpu).map(drop)
    }

    /// Takes on a client, and returns the stop that it finds.
    pub fn connect(&mut self) -> Result<Report> {
        self.host = Host::take_control(&mut *self.gpu)?;
        self.view.sync(&mut *self.gpu)?;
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
        (self.breakpoints, self.offers) = Default::default();
        self.set_watches(Vec::new())
    }

    /// Brings the thread list, the lane focus and the view in line with a report.
    pub(super) fn conclude(&mut self, mut report: Report) -> Result<Report> {
        if let Report::Stopped(wave, stop) = &mut report
            && (stop.reason, stop.lanes, stop.instruction) == (Reason::MemoryViolation, 0, None)
        {
            crate::analysis::triage::name_culprit(&mut *self.gpu, *wave, stop)?;
        }
        self.view.invalidate();
        if let Report::Stopped(wave, stop) = &report {
            self.focus_stop(*wave, stop)?;
        }
        let gpu = &mut *self.gpu;
        match &report {
            Report::Exited(_) => {}
            // The list holds still across steps: lldb steps over a wave that appears on a breakpoint, unreported.
            Report::Stopped(wave, stop) if stop.reason == Reason::Step => {
                self.threads.drop_ended(gpu, *wave);
            }
            Report::Stopped(wave, stop) => {
                self.failed_check |= stop.reason == Reason::Check;
                self.threads.relist(gpu, &[*wave])?;
            }
            _ => self.threads.relist(gpu, report.wave().as_slice())?,
        }
        Ok(report)
    }

    pub(super) fn end_report(&self, status: Exit) -> Report {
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

    /// How many lanes a vector register needs for the code that is loaded now.
    pub fn max_lanes(&mut self) -> Result<u8> {
        let listed = self.threads.listed().iter().filter_map(|&wave| Some(self.gpu.wave(wave)?.lanes));
        let known = self.view.max_lanes().map(|of_kernels| listed.fold(of_kernels, u8::max));
        let most = self.gpu.max_lanes()?;
        Ok(known.filter(|_| self.can_execute()).map_or(most, |known| known.min(most)))
    }

    pub fn thread_limit(&self) -> usize {
        self.threads.limit()
    }

    /// The wave with its focused lane. Where waves have different address spaces, memory is now this one's.
    pub fn focus(&mut self, wave: WaveId) -> Focus {
        self.gpu.wave(wave).inspect(|info| self.gpu.use_vm(info.vm()));
        let lane = self.threads.lane(wave).or_else(|| lanes_in(self.active_lanes(wave)).next());
        Focus { wave, lane: lane.unwrap_or(0) }
    }

    /// 0 if they are unknown.
    pub fn active_lanes(&mut self, wave: WaveId) -> u64 {
        self.view.active_lanes(&mut *self.gpu, wave)
    }

    pub fn set_lane(&mut self, wave: WaveId, lane: u64) -> Result<()> {
        let lanes = self.gpu.wave(wave).ok_or_else(|| ended(wave))?.lanes;
        match u8::try_from(lane) {
            Ok(lane) if lane < lanes => self.threads.choose(wave, lane),
            _ => return Err(Error::Refused(format!("this wave has lanes 0 to {}", lanes - 1))),
        }
        Ok(())
    }

    /// Inserts a breakpoint, or replaces its conditions.
    pub fn insert_breakpoint(&mut self, address: u64, conditions: Vec<Rc<dyn Condition>>) -> Result<()> {
        match &mut self.host {
            // The client tries the conditions of a host breakpoint itself.
            Some(host)
                if !KERNEL_END.contains(&address) && host.claims_breakpoint(&mut *self.gpu, address) =>
            {
                host.breakpoints.insert(address);
                Ok(())
            }
            _ => self.breakpoints.insert(&self.view, &mut *self.gpu, address, conditions),
        }
    }

    pub fn remove_breakpoint(&mut self, address: u64) {
        self.host.iter_mut().for_each(|host| _ = host.breakpoints.remove(&address));
        self.breakpoints.remove(address);
    }

    pub(super) fn evaluate_breakpoint(&mut self, wave: WaveId) -> Result<Verdict> {
        let pc = self.pc(wave)?;
        self.breakpoints.evaluate(&mut self.view, &mut *self.gpu, wave, pc)
    }

    pub fn set_watches(&mut self, watches: Vec<Watch>) -> Result<()> {
        if watches != self.watches {
            let on_gpu = if self.host.is_some() {
                host::share_watches(&mut *self.gpu, &watches)?
            } else {
                watches.clone()
            };
            execute(&mut *self.gpu)?.set_watches(&on_gpu)?;
            self.watches = watches;
        }
        Ok(())
    }

    /// Why a wave other than the reported one has stopped: a finished step, or a hit that is yet to be reported.
    pub fn unreported_reason(&self, wave: WaveId) -> Option<Reason> {
        let hit = self.is_offered_again(wave)
            || self.queued.iter().any(|(queued, stop)| *queued == wave && stop.reason == Reason::Breakpoint);
        if self.also_stepped.contains(&wave) { Some(Reason::Step) } else { hit.then_some(Reason::Breakpoint) }
    }

    /// `preferred` if it is resident, or else any wave.
    pub(super) fn any_wave(&mut self, preferred: Option<WaveId>) -> Result<Option<WaveId>> {
        match preferred.filter(|wave| self.gpu.wave(*wave).is_some()) {
            Some(wave) => Ok(Some(wave)),
            None => Ok(self.gpu.waves(1)?.first().copied()),
        }
    }

    pub(super) fn pc(&mut self, wave: WaveId) -> Result<u64> {
        self.gpu.scalar(wave, Scalar::Pc)?.ok_or_else(|| ended(wave))
    }

    /// Leaves the GPU as it was found, after ending the program if `kill` is set.
    pub fn release(&mut self, kill: bool) -> Result<()> {
        let disconnected = self.disconnect();
        self.host = None;
        let released = match self.gpu.execute() {
            Some(execute) if kill => execute.kill(),
            Some(execute) => execute.release(),
            None => Ok(()),
        };
        disconnected.and(released)
    }

    /// Puts a new launch in place of the program, and returns its first stop.
    pub fn restart(&mut self) -> Result<Report> {
        let relaunch = self.relaunch.as_ref();
        let mut gpu =
            relaunch.ok_or_else(|| Error::Refused("this program cannot be started again".into()))?()?;
        let conditions = std::mem::take(&mut self.breakpoints.attached);
        let (new, old) = (gpu.code_objects(), self.gpu.code_objects());
        let is_same_code = new.len() == old.len() && new.iter().zip(&old).all(|(new, old)| new.is_same(old));
        self.release(true)?;
        if is_same_code {
            self.breakpoints.attached = conditions;
        } else if !conditions.is_empty() {
            log::warn!("the code has changed: give each `monitor condition` again");
        }
        self.threads = Threads::new(&mut *gpu, self.threads.given_limit)?;
        (self.gpu, self.exit_status, self.failed_check) = (gpu, None, false);
        self.queued.clear();
        self.view.invalidate();
        self.connect()
    }

    /// Takes the GPU back after `release`. What was known of its waves no longer holds.
    pub fn reattach(&mut self) -> Result<()> {
        execute(&mut *self.gpu)?.reattach()?;
        self.queued.clear();
        self.threads = Threads::new(&mut *self.gpu, self.threads.given_limit)?;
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

fn ended(wave: WaveId) -> Error {
    Error::Refused(format!("wave {} has ended", wave.0))
}
