//! What the tracer keeps while a debugger controls the threads, and what it then makes of their signals.

use std::collections::{BTreeMap, VecDeque};

use nix::libc::{self, SIGINT, SIGTRAP};

use super::modules;
use super::registers::{DebugRegisters, RIP, RSP, peek, poke};
use crate::amdgpu::process::ProcessMemory;
use crate::model::Result;
use crate::os::host::{HostModule, HostPlan, HostStop};
use crate::os::memory::Memory;
use crate::os::{Errno, Ptrace, Sys, SysResult};

const INT3: u8 = 0xcc;

/// The signals that end a program unless it handles them, but for timers. The others pass unreported.
const REPORTED: [i32; 16] = {
    use libc::*;
    [
        SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGUSR1, SIGSEGV, SIGUSR2,
        SIGPIPE, SIGTERM, SIGXCPU, SIGXFSZ, SIGSYS,
    ]
};

#[derive(Clone, Copy, PartialEq)]
pub enum Running {
    None,
    Planned,
    All,
}

pub struct Control {
    sys: Sys,
    pid: i32,
    pub memory: Memory,
    pub modules: Vec<HostModule>,
    linker_hook: Option<u64>,
    pub plan: HostPlan,
    pub running: Running,
    /// Stops that are yet to be reported. Their threads stay where they are.
    pub stops: VecDeque<(i32, HostStop)>,
    /// The threads whose signal has been reported, and that have not been resumed since.
    pub signalled: Vec<i32>,
    /// The `int3`s that are in memory, each with the byte that it replaced.
    pub traps: BTreeMap<u64, u8>,
    pub watches: DebugRegisters,
    /// What each thread's debug registers hold.
    loaded: BTreeMap<i32, DebugRegisters>,
    /// For each thread that the client has moved out of a system call: its PC there, and the call's number.
    pub left_calls: BTreeMap<i32, (u64, u64)>,
}

impl Control {
    pub fn new(sys: &Sys, pid: i32) -> Result<Self> {
        let mut memory = Memory::open(sys, pid)?;
        let modules = modules::list(sys, pid, &mut memory);
        let (plan, stops, signalled, traps, watches, loaded, left_calls) = Default::default();
        let (linker_hook, running) = (modules::linker_hook(sys, &modules), Running::None);
        Ok(Self {
            sys: sys.clone(),
            pid,
            memory,
            modules,
            linker_hook,
            plan,
            running,
            stops,
            signalled,
            traps,
            watches,
            loaded,
            left_calls,
        })
    }

    /// The process has become another program.
    pub fn start_over(&mut self) -> Result<()> {
        *self = Self { plan: std::mem::take(&mut self.plan), ..Self::new(&self.sys, self.pid)? };
        self.stops.push_back((self.pid, HostStop::ModulesChanged));
        Ok(())
    }

    /// True if the list has changed.
    pub fn relist_modules(&mut self) -> bool {
        let modules = modules::list(&self.sys, self.pid, &mut self.memory);
        std::mem::replace(&mut self.modules, modules) != self.modules
    }

    /// A breakpoint whose library has gone is left out.
    pub fn plant(&mut self, breakpoints: &[u64]) {
        for &address in breakpoints.iter().chain(&self.linker_hook) {
            if !self.traps.contains_key(&address)
                && let Ok([original]) = self.memory.read(address..address + 1).as_deref()
                && self.memory.write(address, &[INT3]).is_ok()
            {
                self.traps.insert(address, *original);
            }
        }
    }

    /// Takes the traps out of the memory of this process, or of a child that it has forked.
    pub fn lift(traps: &BTreeMap<u64, u8>, memory: &mut Memory) {
        for (&address, &original) in traps {
            // The library may have been unloaded meanwhile, and its addresses put to other use.
            if memory.read(address..address + 1).is_ok_and(|found| found == [INT3]) {
                let _ = memory.write(address, &[original]);
            }
        }
    }

    /// The request that restarts a stopped thread, with its debug registers set. `None` if it must stay.
    pub fn restart(&mut self, thread: i32, signal: i32) -> Option<Ptrace> {
        let may_run =
            self.running == Running::All || self.running == Running::Planned && self.plan.admits(thread);
        if !may_run || self.stops.iter().any(|(stopped, _)| *stopped == thread) {
            return None;
        }
        let loaded = self.loaded.entry(thread).or_default();
        if *loaded != self.watches {
            if let Err(errno) = self.watches.load(&self.sys, thread) {
                log::warn!("the watchpoints are not in effect in host thread {thread}: {}", errno.desc());
            }
            loaded.clone_from(&self.watches);
        }
        let steps = self.plan.step.as_ref().is_some_and(|(stepped, _)| *stepped == thread);
        Some(if steps { Ptrace::Step { signal } } else { Ptrace::Continue { signal } })
    }

    /// Leaves no trap and no watchpoint behind.
    pub fn release(&mut self) {
        Self::lift(&self.traps, &mut self.memory);
        for (&thread, _) in self.loaded.iter().filter(|(_, loaded)| **loaded != DebugRegisters::default()) {
            let _ = DebugRegisters::default().load(&self.sys, thread);
        }
    }

    /// Queues the stop that a signal means, if any. Returns the signal that the thread is still owed, or 0.
    pub fn take_signal(&mut self, thread: i32, signal: i32, shares_terminal: bool) -> SysResult<i32> {
        let code = self.sys.ptrace(thread, Ptrace::SignalCode)? as i32;
        let stop = match (signal, code) {
            (SIGTRAP, libc::SI_KERNEL) => self.after_int3(thread)?,
            // A code above 0 is the kernel's.
            (SIGTRAP, 1..) => self.after_debug_exception(thread)?,
            // Ctrl-C is meant for the client, which interrupts in its own way.
            (SIGINT, libc::SI_KERNEL) if shares_terminal => None,
            _ if REPORTED.contains(&signal) => Some(HostStop::Signal(signal)),
            _ => return Ok(signal),
        };
        self.stops.extend(stop.map(|stop| (thread, stop)));
        Ok(if matches!(stop, Some(HostStop::Signal(_))) { signal } else { 0 })
    }

    fn after_int3(&mut self, thread: i32) -> SysResult<Option<HostStop>> {
        let address = peek(&self.sys, thread, RIP)?.wrapping_sub(1);
        if !self.traps.contains_key(&address) {
            return Ok(Some(HostStop::Signal(SIGTRAP)));
        }
        if Some(address) != self.linker_hook {
            return poke(&self.sys, thread, RIP, address).map(|()| Some(HostStop::Breakpoint));
        }
        // The hook is empty, so returning from it saves stepping over the trap.
        let stack = peek(&self.sys, thread, RSP)?;
        let caller = self.memory.read(stack..stack + 8).ok().and_then(|bytes| bytes.try_into().ok());
        poke(&self.sys, thread, RIP, caller.map(u64::from_le_bytes).ok_or(Errno::ESRCH)?)?;
        poke(&self.sys, thread, RSP, stack + 8)?;
        Ok(self.relist_modules().then_some(HostStop::ModulesChanged))
    }

    fn after_debug_exception(&mut self, thread: i32) -> SysResult<Option<HostStop>> {
        if let Some(address) = self.watches.take_hit(&self.sys, thread)? {
            return Ok(Some(HostStop::Watch(address)));
        }
        let Some((_, range)) = self.plan.step.as_ref().filter(|(stepped, _)| *stepped == thread) else {
            return Ok(None);
        };
        Ok((!range.contains(&peek(&self.sys, thread, RIP)?)).then_some(HostStop::Step))
    }
}
