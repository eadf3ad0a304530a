//! What KFD and the process's threads tell us while waves run.

use std::time::Duration;

use super::Kfd;
use super::waves::WAVE_EXCEPTIONS;
use crate::amdgpu::process::RDebug;
use crate::model::{Error, Event, PageFault, Reason, Result};
use crate::os::Errno;
use crate::os::failed;
use crate::os::kfd::{self, DebugEvent, MemoryException, RuntimeInfo};
use crate::os::memory::Memory;
use crate::os::tracer::TraceEvent;

/// Before version 9, gfx11 waves were not parked.
const R_VERSIONS: std::ops::RangeInclusive<i32> = 9..=11;
/// The wait for the first look at a wave that may end, and the longest between two.
pub const FIRST_LOOK: Duration = Duration::from_millis(2);
const LAST_LOOK: Duration = Duration::from_millis(100);

impl Kfd {
    /// Lets the plan go on, and suspends the queues if there may be something to see.
    pub(super) fn listen(&mut self) -> Result<()> {
        self.waves.resume(&self.link.trap, &mut self.memory)?;
        if let Some(event) = self.link.tracer.poll()? {
            return self.follow_host(event);
        }
        let raised = match self.link.pipe[0].read(4096) {
            Err(Errno::EAGAIN) => false,
            result => result.map(|_| true).map_err(failed("read KFD's events"))?,
        };
        if raised && self.drain()? || self.look_is_due()? {
            self.look()?;
            if self.waves.events.is_empty() && self.waves.are_stalled() {
                self.waves.events.push(Event::Stalled);
            }
        }
        if self.waves.events.is_empty() {
            self.waves.resume(&self.link.trap, &mut self.memory)?;
        }
        Ok(())
    }

    fn look_is_due(&mut self) -> Result<bool> {
        let Some((due, interval)) = self.next_look else { return Ok(false) };
        let now = self.sys.clock().map_err(failed("read the clock"))?;
        if now >= due {
            self.next_look = Some((now + interval, (interval * 2).min(LAST_LOOK)));
        }
        Ok(now >= due)
    }

    fn look(&mut self) -> Result<()> {
        if self.runtime.is_none() {
            return Ok(());
        }
        self.waves.suspend(&self.link.trap, &mut self.memory)?;
        // The address comes with an exception of its own.
        if self.has_violation() {
            self.drain()?;
        }
        Ok(())
    }

    fn has_violation(&self) -> bool {
        let mut stops = self.waves.all.values().filter_map(|wave| wave.info.stop.as_ref());
        stops.any(|stop| stop.reason == Reason::MemoryViolation)
    }

    pub(super) fn come_to_rest(&mut self) -> Result<()> {
        self.look()?;
        if self.runtime.is_some() { self.waves.hold(&self.link.trap) } else { Ok(()) }
    }

    /// Runs `action`, and returns all that has happened. The end of the process is an event, not an error.
    pub(super) fn report(&mut self, action: fn(&mut Self) -> Result<()>) -> Result<Vec<Event>> {
        if let Err(error) = action(self) {
            let end = if matches!(error, Error::Gone(_)) { self.link.tracer.await_end()? } else { None };
            self.follow_host(end.ok_or(error)?)?;
        }
        let mut events = std::mem::take(&mut self.waves.events);
        for event in &mut events {
            let Event::Stopped(id, stop) = event else { continue };
            let Some(wave) = self.waves.all.get_mut(id) else { continue };
            match stop.reason {
                Reason::Watch => {
                    let hit = self.waves.abi.exceptions.watches_hit(&wave.saved);
                    self.watches.explain(stop, wave.queue.gpu_id, &hit);
                }
                Reason::MemoryViolation => {
                    let page = self.evidence.faults.first().map(|fault| fault.address);
                    let precise = self.waves.devices[0].capability & kfd::CAP_PRECISE_MEMORY != 0;
                    stop.detail = describe_violation(page, precise);
                }
                _ => {}
            }
            wave.info.stop = Some(stop.clone());
        }
        Ok(events)
    }

    /// Takes KFD's exceptions. True if one of them is from a wave of ours.
    fn drain(&mut self) -> Result<bool> {
        let mut trapped = false;
        while let Some(event) =
            self.link.trap.next_event(WAVE_EXCEPTIONS).map_err(failed("read an exception"))?
        {
            let raised = event.exception_mask;
            if raised & kfd::PROCESS_RUNTIME != 0 {
                let runtime = self.link.trap.exception_info(kfd::PROCESS_RUNTIME, 0, true);
                let followed = runtime.map_err(failed("read the runtime's state"));
                let followed = followed.and_then(|runtime| self.follow_runtime(runtime));
                // The runtime waits for this, whether it starts or ends.
                self.pass_on(DebugEvent { exception_mask: kfd::PROCESS_RUNTIME, ..event }).and(followed)?;
            } else if raised & kfd::DEVICE_MEMORY_VIOLATION != 0 {
                self.take_page_fault(event)?;
            } else if self.runtime.is_some() && self.waves.device(event.gpu_id).is_some() {
                trapped = true;
            } else {
                self.pass_on(DebugEvent { exception_mask: raised & WAVE_EXCEPTIONS, ..event })?;
            }
        }
        Ok(trapped)
    }

    fn pass_on(&self, event: DebugEvent) -> Result<()> {
        let sent = self.link.trap.send_to_runtime(event.exception_mask, event.gpu_id, event.queue_id);
        sent.map_err(failed("answer the runtime"))
    }

    fn take_page_fault(&mut self, event: DebugEvent) -> Result<()> {
        if self.runtime.is_some() {
            self.waves.suspend(&self.link.trap, &mut self.memory)?;
        }
        // A copy engine's fault, say, is the runtime's business. Clearing it would drop the address.
        if !self.has_violation() {
            self.pass_on(DebugEvent { exception_mask: kfd::DEVICE_MEMORY_VIOLATION, ..event })?;
        }
        let fault = self.link.trap.exception_info(kfd::DEVICE_MEMORY_VIOLATION, event.gpu_id, true);
        let fault: MemoryException = fault.map_err(failed("read a page fault"))?;
        self.evidence.faults.push(PageFault { address: fault.va, ..PageFault::default() });
        Ok(())
    }

    pub(super) fn follow_runtime(&mut self, runtime: RuntimeInfo) -> Result<()> {
        match runtime.runtime_state {
            kfd::RUNTIME_ENABLED => self.start_runtime(runtime.r_debug),
            kfd::RUNTIME_DISABLED => {
                self.forget_runtime();
                self.link.tracer.unhook()
            }
            kfd::RUNTIME_BUSY => Err(Error::System(
                "this GPU debugs one process at a time, and has another: end the other debugger".into(),
            )),
            _ => Err(Error::System("the driver could not start debugging: see dmesg".into())),
        }
    }

    fn start_runtime(&mut self, r_debug: u64) -> Result<()> {
        let RDebug { version, brk, .. } = RDebug::read(&mut self.memory, r_debug).map_err(as_system)?;
        if !R_VERSIONS.contains(&version) {
            return Err(Error::System(format!(
                "the ROCm runtime has debug version {version}, and this wavestub knows {} to {}: update the older",
                R_VERSIONS.start(),
                R_VERSIONS.end()
            )));
        }
        self.runtime = Some(r_debug);
        if self.waves.devices[0].capability & kfd::CAP_PRECISE_MEMORY != 0 {
            match self.link.trap.set_flags(kfd::FLAG_SINGLE_MEM_OP) {
                // Another of the machine's GPUs lacks it.
                Err(Errno::EACCES) => self.waves.devices[0].capability &= !kfd::CAP_PRECISE_MEMORY,
                result => result.map_err(failed("ask for precise memory faults"))?,
            }
        }
        self.arm_watches()?;
        self.link.tracer.hook(&mut self.memory, brk)?;
        self.read_code().map(drop)
    }

    pub(super) fn forget_runtime(&mut self) {
        self.runtime = None;
        self.waves.forget();
        self.watches.forget();
        self.code.clear();
    }

    pub(super) fn arm_watches(&mut self) -> Result<()> {
        let on = !self.watches.wanted.is_empty();
        if self.runtime.is_none() || !on && self.waves.watching.is_none() {
            return Ok(());
        }
        if self.waves.watching.is_none() {
            self.link.trap.launch_watching().map_err(failed("make new waves trap on watchpoints"))?;
        }
        self.waves.watching = Some(on);
        self.watches.arm(&self.link.trap, &self.waves.devices)
    }

    /// True if the code objects have changed.
    fn read_code(&mut self) -> Result<bool> {
        let Some(r_debug) = self.runtime else { return Ok(false) };
        let list = RDebug::read(&mut self.memory, r_debug).and_then(|r_debug| r_debug.list(&mut self.memory));
        let Some(list) = list.map_err(as_system)? else { return Ok(false) };
        Ok(self.code.update(list, &self.sys, self.link.tracer.pid, &mut self.memory))
    }

    fn follow_host(&mut self, event: TraceEvent) -> Result<()> {
        match event {
            // The thread stays held until every wave may run, by when the client has set its breakpoints.
            TraceEvent::Loader(_) if self.read_code()? => self.waves.events.push(Event::CodeChanged),
            TraceEvent::Loader(thread) => self.link.tracer.go_on(thread)?,
            // KFD knows a process by its address space, so the new program is a stranger to it.
            TraceEvent::Exec => {
                self.forget_runtime();
                self.memory = Memory::open(&self.sys, self.link.tracer.pid)?;
                self.link.enabled = false;
                self.link.enable()?;
                self.link.tracer.release_held()?;
            }
            TraceEvent::Exited(status) => {
                self.forget_runtime();
                self.waves.events.push(Event::Exited(status));
            }
        }
        Ok(())
    }
}

fn describe_violation(page: Option<u64>, precise: bool) -> String {
    let what = page.map_or("an access".into(), |page| format!("an access to the page at {page:#x}"));
    match precise {
        true => format!("{what} by the wave's last memory instruction"),
        false => format!("{what}, perhaps some instructions ago"),
    }
}

/// What would be bad input in a file is, in a live process, the system's fault.
pub(super) fn as_system(error: Error) -> Error {
    match error {
        Error::Input(text) => Error::System(format!("{text}; please report this with a log from --record")),
        other => other,
    }
}
