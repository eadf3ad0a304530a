//! What KFD and the process's threads tell us while waves run.

use std::time::Duration;

use super::process::Kfd;
use crate::amdgpu::chip::Flag;
use crate::model::{Error, Event, PageFault, Reason, Result};
use crate::os::kfd::{self, DebugEvent, MemoryException};
use crate::os::memory::Memory;
use crate::os::tracer::TraceEvent;
use crate::os::{Errno, failed};

/// The wait for the first look at a wave that may end, and the longest between two.
pub const FIRST_LOOK: Duration = Duration::from_millis(2);
const LAST_LOOK: Duration = Duration::from_millis(100);

impl Kfd {
    /// Lets the plan go on, and suspends the queues if there may be something to see.
    pub(super) fn listen(&mut self) -> Result<()> {
        if !self.waves.events.is_empty() {
            return Ok(());
        }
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
        if self.has_violation(|_| true) {
            self.drain()?;
        }
        Ok(())
    }

    fn has_violation(&self, on: impl Fn(u32) -> bool) -> bool {
        let waves = self.waves.all.values().filter(|wave| on(wave.queue.gpu_id));
        let mut stops = waves.filter_map(|wave| wave.info.stop.as_ref());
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
                    let paged =
                        wave.saved.flag(Flag::XnackError) || self.faulted.contains(&wave.queue.gpu_id);
                    stop.detail = describe_violation(page, paged, self.options.precise_memory);
                }
                _ => {}
            }
            wave.info.stop = Some(stop.clone());
        }
        Ok(events)
    }

    /// Takes KFD's exceptions. True if one of them is from a wave of ours.
    fn drain(&mut self) -> Result<bool> {
        // A page fault must still be raised when its address is asked for. So the query after that clears it.
        let (mut trapped, mut taken) = (false, None);
        loop {
            let clear = kfd::WAVE_EXCEPTIONS | taken.map_or(0, |_| kfd::DEVICE_MEMORY_VIOLATION);
            let event = self.link.trap.next_event(clear).map_err(failed("read an exception"))?;
            let Some(event @ DebugEvent { exception_mask: raised, gpu_id, .. }) = event else {
                return Ok(trapped);
            };
            if raised & kfd::PROCESS_RUNTIME != 0 {
                // The runtime waits for the answer, whether it starts or ends.
                let followed = self.take_runtime_event();
                self.pass_on(DebugEvent { exception_mask: kfd::PROCESS_RUNTIME, ..event }).and(followed)?;
            } else if raised & kfd::DEVICE_MEMORY_VIOLATION != 0 {
                if taken.take_if(|taken| *taken == gpu_id).is_none() {
                    self.take_page_fault(event)?;
                    taken.get_or_insert(gpu_id);
                }
            } else if self.runtime.is_some() && self.waves.devices.debugged(gpu_id).is_some() {
                trapped = true;
            } else {
                self.pass_on(DebugEvent { exception_mask: raised & kfd::WAVE_EXCEPTIONS, ..event })?;
            }
        }
    }

    fn take_runtime_event(&mut self) -> Result<()> {
        let runtime = self.link.trap.exception_info(kfd::PROCESS_RUNTIME, 0, true);
        let runtime = runtime.and_then(|runtime| runtime.ok_or(Errno::ENODATA));
        self.follow_runtime(runtime.map_err(failed("read the runtime's state"))?)?;
        // No queue is older than the runtime.
        self.waves.first_look = false;
        if self.runtime.is_some() && !self.waves.all_run {
            self.waves.hold(&self.link.trap)?;
        }
        Ok(())
    }

    fn pass_on(&self, event: DebugEvent) -> Result<()> {
        let sent = self.link.trap.send_to_runtime(event.exception_mask, event.gpu_id, event.queue_id);
        sent.map_err(failed("answer the runtime"))
    }

    fn take_page_fault(&mut self, event: DebugEvent) -> Result<()> {
        if self.faulted.insert(event.gpu_id) {
            // Clearing the exception here would free the address, which the runtime prints if it is told.
            let fault = self.link.trap.exception_info(kfd::DEVICE_MEMORY_VIOLATION, event.gpu_id, false);
            let fault: Option<MemoryException> = fault.map_err(failed("read a page fault"))?;
            self.evidence
                .faults
                .extend(fault.map(|fault| PageFault { address: fault.va, ..Default::default() }));
        }
        if self.runtime.is_some() {
            self.waves.suspend(&self.link.trap, &mut self.memory)?;
        }
        if self.has_violation(|gpu_id| gpu_id == event.gpu_id) {
            self.waves.page_faults.insert(event.gpu_id);
            return Ok(());
        }
        // A copy engine's fault, say, is the runtime's business.
        self.pass_on(DebugEvent { exception_mask: kfd::DEVICE_MEMORY_VIOLATION, ..event })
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

/// `paged` tells a page fault from an address that no page table covers.
fn describe_violation(page: Option<u64>, paged: bool, precise: bool) -> String {
    let what = match page {
        Some(page) => format!("an access to the page at {page:#x}"),
        None if paged => "an access to a page that dmesg names".into(),
        None => "an access outside every aperture".into(),
    };
    match precise {
        true => format!("{what} by the wave's last memory instruction"),
        false => format!("{what}, perhaps some instructions ago"),
    }
}
