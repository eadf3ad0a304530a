//! The tracer under a debugger's control.

use std::time::Duration;

use nix::libc::SIGTRAP;

use super::control::{Control, Running};
use super::registers::{self, DebugRegisters, ORIG_RAX, RIP, peek, poke};
use super::{Thread, Tracer, modules, unless_dead};
use crate::amdgpu::process::ProcessMemory;
use crate::model::{Error, Result, Watch, printable};
use crate::os::host::{HOST_PC, HostMapping, HostModule, HostPlan, HostStop, HostThreads};
use crate::os::{ProcessCall, Ptrace, SysResult, failed};

/// A halt waits for the threads in ever longer naps, for about two seconds in all.
const FIRST_NAP: Duration = Duration::from_micros(20);
const NAPS: u32 = 450;

impl Tracer {
    fn control(&mut self) -> &mut Control {
        self.control.as_mut().expect("`take_control` comes first")
    }

    /// A field of the thread's file `status`.
    fn status(&self, thread: i32, key: &str) -> Option<String> {
        let text = self.sys.read_file(&format!("/proc/{}/task/{thread}/status", self.pid)).ok()?;
        String::from_utf8_lossy(&text).lines().find_map(|line| Some(line.strip_prefix(key)?.trim().into()))
    }

    /// Takes the stops that have come. Returns the threads that have yet to stop.
    fn collect_stops(&mut self) -> Result<Vec<i32>> {
        for thread in self.those(|thread| thread == Thread::Running) {
            let event = self.follow(thread)?;
            self.events.extend(event);
            // An interrupt overtakes the SIGTRAP of a breakpoint or a step, which must be taken while we can
            // still tell what it means. The thread stops for it before it runs an instruction.
            if self.threads.get(&thread) == Some(&Thread::Stopped(0))
                && let Some(pending) = self.status(thread, "SigPnd:")
                && u64::from_str_radix(&pending, 16).is_ok_and(|pending| pending >> (SIGTRAP - 1) & 1 == 1)
            {
                self.restart(thread, Ptrace::Continue { signal: 0 })?;
            }
        }
        Ok(self.those(|thread| thread == Thread::Running))
    }

    fn stop_all(&mut self) -> Result<()> {
        for thread in self.collect_stops()? {
            unless_dead(self.sys.ptrace(thread, Ptrace::Interrupt))?;
        }
        for nap in 1..=NAPS {
            // A main thread that has ended before the others never stops.
            let has_ended = |tracer: &Self| {
                tracer.status(tracer.pid, "State:").is_some_and(|state| state.starts_with('Z'))
            };
            match self.collect_stops()?[..] {
                [] => return Ok(()),
                [last] if last == self.pid && self.threads.len() > 1 && has_ended(self) => return Ok(()),
                _ => self.sys.sleep(FIRST_NAP * nap).map_err(failed("sleep"))?,
            }
        }
        log::warn!("a host thread does not stop, so its registers are unavailable");
        Ok(())
    }

    /// Linux restarts an interrupted system call by moving the PC back, even one that the client has changed to
    /// call a function. So the thread leaves its call, until the PC is put back.
    fn write_pc(&mut self, thread: i32, pc: u64) -> SysResult<()> {
        let sys = self.sys.clone();
        let (old, call) = (peek(&sys, thread, RIP)?, peek(&sys, thread, ORIG_RAX)?);
        let left_calls = &mut self.control().left_calls;
        if call != u64::MAX {
            left_calls.insert(thread, (old, call));
        }
        let resumed = left_calls.get(&thread).filter(|(at, _)| *at == pc);
        poke(&sys, thread, ORIG_RAX, resumed.map_or(u64::MAX, |(_, call)| *call))?;
        poke(&sys, thread, RIP, pc)
    }
}

impl HostThreads for Tracer {
    fn take_control(&mut self) -> Result<bool> {
        if self.control.is_none() {
            if !cfg!(target_arch = "x86_64") || modules::mappings(&self.sys, self.pid).is_err() {
                return Ok(false);
            }
            self.control = Some(Control::new(&self.sys, self.pid)?);
            self.stop_all()?;
            self.control().relist_modules();
        }
        Ok(true)
    }

    fn threads(&self) -> Vec<i32> {
        let mut threads = Vec::from_iter(self.threads.keys().copied());
        threads.sort_by_key(|thread| *thread != self.pid);
        threads
    }

    fn name(&self, thread: i32) -> String {
        printable(&self.status(thread, "Name:").unwrap_or_default()).into()
    }

    fn modules(&self) -> &[HostModule] {
        self.control.as_ref().map_or(&[], |control| &control.modules)
    }

    fn mappings(&self) -> Vec<HostMapping> {
        modules::mappings(&self.sys, self.pid).unwrap_or_default()
    }

    fn register(&mut self, thread: i32, number: usize) -> Option<Vec<u8>> {
        let (set, range) = registers::place(number).filter(|_| self.threads.contains_key(&thread))?;
        Some(registers::read_set(&self.sys, thread, set).ok()?.get(range)?.into())
    }

    fn write_register(&mut self, thread: i32, number: usize, value: &[u8]) -> Result<()> {
        let place = registers::place(number).filter(|(_, range)| range.len() <= value.len());
        let (set, range) =
            place.ok_or_else(|| Error::Refused("a host thread has no such register".into()))?;
        let written = match value.try_into() {
            Ok(pc) if number == HOST_PC => self.write_pc(thread, u64::from_le_bytes(pc)),
            _ => registers::read_set(&self.sys, thread, set).and_then(|mut bytes| {
                bytes[range.clone()].copy_from_slice(&value[..range.len()]);
                self.sys.process(ProcessCall::WriteRegisters { thread, set, bytes }).map(drop)
            }),
        };
        written.map_err(|errno| Error::Refused(format!("cannot write the register: {}", errno.desc())))
    }

    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let bytes = self.control().memory.read(address..address.saturating_add(buffer.len() as u64));
        bytes.map_or(0, |bytes| {
            buffer[..bytes.len()].copy_from_slice(&bytes);
            bytes.len()
        })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.control().memory.write(address, bytes)
    }

    fn set_watches(&mut self, needed: &[Watch], wanted: &[Watch]) -> Result<()> {
        let mut registers = DebugRegisters::default();
        needed.iter().try_for_each(|watch| registers.add(watch))?;
        wanted.iter().for_each(|watch| _ = registers.add(watch));
        self.control().watches = registers;
        Ok(())
    }

    fn plan(&mut self, plan: &HostPlan) {
        let control = self.control();
        control.plan = plan.clone();
        let dropped = Vec::from_iter(control.signalled.extract_if(.., |thread| plan.admits(*thread)));
        for (thread, signal) in
            dropped.into_iter().map(|thread| (thread, 0)).chain(plan.signals.iter().copied())
        {
            if let Some(Thread::Stopped(owed)) = self.threads.get_mut(&thread) {
                *owed = signal;
            }
        }
    }

    fn resume(&mut self, breakpoints: &[u64], all: bool) -> Result<()> {
        let control = self.control();
        // With a stop to report there is no need to run, and after `exec` the breakpoints are stale.
        if control.stops.iter().any(|(thread, _)| control.plan.admits(*thread)) {
            return Ok(());
        }
        control.plant(breakpoints);
        control.running = if all { Running::All } else { Running::Planned };
        self.release_held()
    }

    fn next_stop(&mut self) -> Option<(i32, HostStop)> {
        let control = self.control();
        let place = control.stops.iter().position(|(thread, _)| control.plan.admits(*thread))?;
        let (thread, stop) = control.stops.remove(place)?;
        control.running = Running::None;
        control.signalled.extend(matches!(stop, HostStop::Signal(_)).then_some(thread));
        Some((thread, stop))
    }

    fn halt(&mut self) -> Result<()> {
        self.control().running = Running::None;
        let stopped = self.stop_all();
        let (threads, control) = (self.threads(), self.control());
        Control::lift(&std::mem::take(&mut control.traps), &mut control.memory);
        control.stops.retain(|(thread, stop)| {
            threads.contains(thread) && !matches!(stop, HostStop::Step | HostStop::Breakpoint)
        });
        stopped
    }
}
