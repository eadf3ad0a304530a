//! Traces a process's CPU threads. KFD serves only their tracer, and a debugger shows them beside the waves.
//!
//! Until a debugger takes control, they run on and keep their signals. They then stop for one thing: the runtime's
//! loader calls `r_brk` after it has changed the list of code objects.

mod control;
mod host_threads;
mod modules;
mod registers;

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::libc;

use super::memory::Memory;
use super::{Errno, ProcessCall, Ptrace, Sys, SysResult, failed, twice};
use crate::amdgpu::process::ProcessMemory;
use crate::model::{Error, Exit, Result, printable};
use control::{Control, Running};
pub use modules::mappings;
use registers::RIP;

const OPTIONS: i32 = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEEXEC;
/// x86-64's `int3; ret`. `r_brk` does nothing, so a thread that has trapped just goes on.
const HOOK: [u8; 2] = [0xcc, 0xc3];
/// How long we wait for threads to stop or end, in naps.
const NAP: Duration = Duration::from_millis(1);
const NAPS: u32 = 2000;
const LIVELY_POLLS: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceEvent {
    /// This thread is held in `r_brk`.
    Loader(i32),
    /// The process has become another program, and is held.
    Exec,
    Exited(Exit),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Thread {
    Running,
    /// In a ptrace stop, with the signal that it is owed, or 0.
    Stopped(i32),
}

pub struct Tracer {
    sys: Sys,
    pub pid: i32,
    /// Empty once the process has ended or we have detached.
    threads: BTreeMap<i32, Thread>,
    /// The address of `HOOK`, and the bytes that it replaced.
    hook: Option<(u64, Vec<u8>)>,
    /// The polls since a thread last stopped.
    quiet: u32,
    pub launched: bool,
    /// It was launched for a debugger that could not start.
    doomed: bool,
    /// Events that came during a halt, for the next `poll`.
    events: VecDeque<TraceEvent>,
    control: Option<Control>,
}

impl Tracer {
    pub fn attach(sys: &Sys, pid: i32) -> Result<Self> {
        let mut tracer = Self::new(sys, pid, false);
        tracer.seize(OPTIONS)?;
        // A thread that is traced reports those that it makes. The others may still make more.
        loop {
            let names = sys.read_dir(&format!("/proc/{pid}/task")).map_err(failed("list the threads"))?;
            let tids = names.iter().filter_map(|name| name.parse().ok());
            let new: Vec<i32> = tids.filter(|tid| !tracer.threads.contains_key(tid)).collect();
            if new.is_empty() {
                return Ok(tracer);
            }
            for tid in new {
                match sys.ptrace(tid, Ptrace::Seize { options: OPTIONS }) {
                    // It is ours already, or it has ended: `wait` will tell.
                    Ok(_) | Err(Errno::EPERM | Errno::ESRCH) => tracer.threads.insert(tid, Thread::Running),
                    Err(errno) => return Err(failed("trace a thread")(errno)),
                };
            }
        }
    }

    /// The program runs no instruction before the first `poll`.
    pub fn launch(sys: &Sys, command: &[String], stdio: bool) -> Result<Self> {
        let spawn = ProcessCall::Spawn { command: command.into(), stdio };
        let pid = sys.process(spawn).map_err(|errno| {
            let program = printable(command.first().map_or("", String::as_str));
            Error::Input(format!("cannot run {program}: {}; check its path and mode", errno.desc()))
        })? as i32;
        let mut tracer = Self::new(sys, pid, true);
        tracer.threads.insert(pid, Thread::Running);
        // Only a seized thread can be interrupted without a signal. A stop keeps it still while we change over.
        sys.wait(pid, true).map_err(failed("start the program"))?;
        sys.ptrace(pid, Ptrace::Detach { signal: libc::SIGSTOP }).map_err(failed("start the program"))?;
        tracer.seize(OPTIONS | libc::PTRACE_O_EXITKILL)?;
        sys.process(ProcessCall::Kill { pid, signal: libc::SIGCONT }).map_err(failed("start the program"))?;
        Ok(tracer)
    }

    /// Traces a process that waits just before its `execve`. `start` lets it go on, and returns once that has
    /// succeeded. The new program is then held before its first instruction.
    pub fn adopt(sys: &Sys, pid: i32, start: impl FnOnce() -> Result<()>) -> Result<Self> {
        let mut tracer = Self::new(sys, pid, true);
        tracer.seize(OPTIONS | libc::PTRACE_O_EXITKILL)?;
        start()?;
        sys.wait(pid, true).map_err(failed("start the program"))?;
        tracer.threads.insert(pid, Thread::Stopped(0));
        Ok(tracer)
    }

    /// From now on, a program that we launched outlives our leaving it.
    pub fn keep_alive(&mut self) {
        self.doomed = false;
    }

    fn new(sys: &Sys, pid: i32, launched: bool) -> Self {
        Self {
            sys: sys.clone(),
            pid,
            threads: BTreeMap::new(),
            hook: None,
            quiet: 0,
            launched,
            doomed: launched,
            events: VecDeque::new(),
            control: None,
        }
    }

    fn seize(&mut self, options: i32) -> Result<()> {
        let pid = self.pid;
        self.sys.ptrace(pid, Ptrace::Seize { options }).map_err(|errno| match errno {
            Errno::ESRCH => Error::Input(format!("there is no process {pid}: see `ps`")),
            Errno::EPERM => Error::System(format!(
                "process {pid} cannot be traced: end any debugger that has it, and see `wavestub doctor`"
            )),
            _ => failed("trace the process")(errno),
        })?;
        self.threads.insert(pid, Thread::Running);
        Ok(())
    }

    pub fn is_traced(&self) -> bool {
        !self.threads.is_empty()
    }

    /// Whether another thread is likely to stop soon. No descriptor tells of that, so it waits for `poll`.
    pub fn is_lively(&self) -> bool {
        self.quiet < LIVELY_POLLS
    }

    /// Deals with whatever the threads have stopped for, up to the first event.
    pub fn poll(&mut self) -> Result<Option<TraceEvent>> {
        self.quiet = self.quiet.saturating_add(1);
        if let Some(event) = self.events.pop_front() {
            return Ok(Some(event));
        }
        // A thread that a debugger holds still ends when another one exits the process.
        for tid in self.those(|thread| thread == Thread::Running || self.control.is_some()) {
            if let Some(event) = self.follow(tid)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// Deals with what one thread has stopped for, if it has.
    fn follow(&mut self, tid: i32) -> Result<Option<TraceEvent>> {
        let Some(status) = self.wait(tid)? else { return Ok(None) };
        self.quiet = 0;
        let is_halting = self.control.as_ref().is_some_and(|control| control.running == Running::None);
        match (event(status), status.stopped_signal()) {
            (_, None) if tid == self.pid => {
                self.threads.clear();
                return Ok(Some(TraceEvent::Exited(status.into())));
            }
            (libc::PTRACE_EVENT_EXEC, _) => return Ok(Some(TraceEvent::Exec)),
            (0, Some(libc::SIGTRAP)) if self.is_in_hook(tid)? => {
                self.threads.insert(tid, Thread::Stopped(0));
                return Ok(Some(TraceEvent::Loader(tid)));
            }
            (0, Some(signal)) if let Some(control) = &mut self.control => {
                let owed = unless_dead(control.take_signal(tid, signal, self.launched).map(i64::from))?;
                self.threads.insert(tid, Thread::Stopped(owed as i32));
            }
            // Job control has stopped the process, and SIGCONT must still reach it.
            (libc::PTRACE_EVENT_STOP, signal) if signal != Some(libc::SIGTRAP) && !is_halting => {
                self.restart(tid, Ptrace::Listen)?;
            }
            _ => {}
        }
        self.go_on(tid).map(|()| None)
    }

    /// The exit or `exec` that must follow when the process's memory has gone.
    pub fn await_end(&mut self) -> Result<Option<TraceEvent>> {
        for _ in 0..NAPS {
            // A held thread is killed like any other.
            self.release_held()?;
            if let Some(event) = self.poll()? {
                return Ok(Some(event));
            }
            self.nap()?;
        }
        Ok(None)
    }

    pub fn release_held(&mut self) -> Result<()> {
        self.those(|thread| thread != Thread::Running).into_iter().try_for_each(|tid| self.go_on(tid))
    }

    fn those(&self, test: impl Fn(Thread) -> bool) -> Vec<i32> {
        // The main thread's end is reported only after all the others'.
        self.threads.iter().rev().filter(|(_, thread)| test(**thread)).map(|(tid, _)| *tid).collect()
    }

    /// Brings `threads` up to date with what has happened to one of them.
    fn wait(&mut self, tid: i32) -> Result<Option<ExitStatus>> {
        // `waitpid(-1)` would take the end of a debugger that we started from whoever waits for that.
        let status = match self.sys.wait(tid, false) {
            Ok(Some((_, status))) => status,
            Ok(None) => return Ok(None),
            Err(Errno::ECHILD) => ExitStatus::default(),
            Err(errno) => return Err(failed("wait for the process")(errno)),
        };
        let Some(signal) = status.stopped_signal() else {
            self.threads.remove(&tid);
            return Ok(Some(status));
        };
        self.threads.insert(tid, Thread::Stopped(if event(status) == 0 { signal } else { 0 }));
        let newcomer = || self.sys.ptrace(tid, Ptrace::EventMessage).map_err(failed("follow a new thread"));
        match event(status) {
            libc::PTRACE_EVENT_CLONE => _ = self.threads.entry(newcomer()? as i32).or_insert(Thread::Running),
            libc::PTRACE_EVENT_FORK => self.disown(newcomer()? as i32)?,
            libc::PTRACE_EVENT_EXEC => {
                self.hook = None;
                self.control.as_mut().map(Control::start_over).transpose()?;
            }
            _ => {}
        }
        Ok(Some(status))
    }

    /// A forked child has a copy of the hook and the breakpoints, and no tracer to catch them.
    fn disown(&self, child: i32) -> Result<()> {
        self.sys.wait(child, true).map_err(failed("wait for a forked child"))?;
        let unhooked = self.restore(child);
        if let Some(control) = &self.control {
            Control::lift(&control.traps, &mut Memory::open(&self.sys, child)?);
        }
        unless_dead(self.sys.ptrace(child, Ptrace::Detach { signal: 0 }))?;
        unhooked
    }

    /// Restarts a stopped thread, unless the debugger holds it or its event is yet to be seen.
    pub fn go_on(&mut self, tid: i32) -> Result<()> {
        let Some(&Thread::Stopped(signal)) = self.threads.get(&tid) else { return Ok(()) };
        let request = match &mut self.control {
            _ if self
                .events
                .iter()
                .any(|event| [TraceEvent::Loader(tid), TraceEvent::Exec].contains(event)) =>
            {
                None
            }
            Some(control) => control.restart(tid, signal),
            None => Some(Ptrace::Continue { signal }),
        };
        request.map_or(Ok(()), |request| self.restart(tid, request))
    }

    fn restart(&mut self, tid: i32, request: Ptrace) -> Result<()> {
        unless_dead(self.sys.ptrace(tid, request))?;
        self.threads.insert(tid, Thread::Running);
        Ok(())
    }

    fn nap(&self) -> Result<()> {
        self.sys.sleep(NAP).map_err(failed("sleep"))
    }

    pub fn hook(&mut self, memory: &mut Memory, r_brk: u64) -> Result<()> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Error::System("the KFD route needs an x86-64 host: use `attach --gpu`".into()));
        }
        let original = memory.read(r_brk..r_brk.saturating_add(HOOK.len() as u64))?;
        if original.len() < HOOK.len() {
            return Err(Error::System(format!("the runtime's loader is not at {r_brk:#x}, where it says")));
        }
        // A wavestub that was killed has left its hook. The function is empty, so `ret` restores it.
        let original = if original == HOOK { vec![HOOK[1]; HOOK.len()] } else { original };
        self.hook = Some((r_brk, original));
        memory.write(r_brk, &HOOK)
    }

    /// No thread may be inside the hook.
    pub fn unhook(&mut self) -> Result<()> {
        self.restore(self.pid)?;
        self.hook = None;
        Ok(())
    }

    fn restore(&self, pid: i32) -> Result<()> {
        let Some((address, original)) = &self.hook else { return Ok(()) };
        Memory::open(&self.sys, pid)?.write(*address, original)
    }

    /// Whether a stopped thread has run the `int3` and not the `ret`.
    fn is_in_hook(&self, tid: i32) -> Result<bool> {
        let Some((address, _)) = self.hook else { return Ok(false) };
        Ok(unless_dead(self.sys.ptrace(tid, Ptrace::PeekUser { offset: RIP }))? as u64 == address + 1)
    }

    pub fn leave(&mut self) -> Result<()> {
        twice(|| if self.doomed { self.kill() } else { self.detach() })
    }

    fn detach(&mut self) -> Result<()> {
        if let Some(mut control) = self.control.take() {
            control.release();
        }
        self.events.clear();
        for _ in 0..NAPS {
            if self.stop_outside_hook()? {
                break;
            }
            self.nap()?;
        }
        if self.threads.contains_key(&self.pid) {
            self.unhook()?;
        }
        // Linux lets go of a thread that would not stop when we exit.
        while let Some((&tid, &thread)) = self.threads.first_key_value() {
            if let Thread::Stopped(signal) = thread {
                unless_dead(self.sys.ptrace(tid, Ptrace::Detach { signal }))?;
            }
            self.threads.remove(&tid);
        }
        Ok(())
    }

    /// One round of stopping every thread. True when that is done.
    fn stop_outside_hook(&mut self) -> Result<bool> {
        for tid in self.those(|thread| thread == Thread::Running) {
            unless_dead(self.sys.ptrace(tid, Ptrace::Interrupt))?;
            self.wait(tid)?;
        }
        for tid in self.those(|thread| thread != Thread::Running) {
            // Its SIGTRAP may be yet to come, and would kill the process once we have left.
            if self.is_in_hook(tid)? {
                if self.threads[&tid] == Thread::Stopped(libc::SIGTRAP) {
                    self.threads.insert(tid, Thread::Stopped(0));
                }
                self.go_on(tid)?;
            }
        }
        Ok(self.those(|thread| thread == Thread::Running).is_empty())
    }

    pub fn kill(&mut self) -> Result<()> {
        if self.is_traced() {
            unless_dead(self.sys.process(ProcessCall::Kill { pid: self.pid, signal: libc::SIGKILL }))?;
            self.await_end()?;
            self.threads.clear();
        }
        Ok(())
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            log::warn!("{error}");
        }
    }
}

/// The `PTRACE_EVENT_` of a stop, or 0 for a signal.
fn event(status: ExitStatus) -> i32 {
    status.into_raw() >> 16
}

/// SIGKILL can end a thread at any moment, even a stopped one.
fn unless_dead(result: SysResult<i64>) -> Result<i64> {
    match result {
        Err(Errno::ESRCH) => Ok(0),
        result => result.map_err(failed("control the process")),
    }
}

#[cfg(test)]
mod tests;
