//! A real program as the simulator's host: its driver feeds the device, and its CPU threads are traced.
//!
//! The driver has no thread of its own. It works whenever the back end is polled, and whenever the tracer waits.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::host::Host;
use super::preview::Previews;
use crate::file::termination::{self, Policy};
use crate::model::{Exit, Result, Stop, WaveId};
use crate::os::tracer::{TraceEvent, Tracer};
use crate::os::{Call, ProcessCall, Ptrace, Reply, Sys};
use crate::sim::supervisor::Supervisor;
use crate::sim::{Device, DeviceEvent};
use crate::target::{HostThreads, Wake};

pub struct Program {
    tracer: Tracer,
    supervisor: Rc<RefCell<Supervisor>>,
    previews: Previews,
    /// Whether it has become another program since the device last heard.
    is_replaced: bool,
    /// Kept, since waves can go back from the program's end and come to it again.
    status: Option<Exit>,
}

impl Program {
    /// The program is held before its first instruction. Its device is the caller's to run.
    pub fn start(supervisor: Rc<RefCell<Supervisor>>) -> Result<(Device, Self)> {
        let pid = supervisor.borrow().child.pid;
        let mut device = supervisor.borrow_mut().driver.lend(pid)?;
        let shared = supervisor.clone();
        let sys = Sys::linux().wrap(move |linux, call| {
            let mut supervisor = shared.borrow_mut();
            match *call {
                Call::Sleep(time) => {
                    let end = Instant::now() + time;
                    while let Some(rest) = end.checked_duration_since(Instant::now()) {
                        supervisor.turn(rest, None);
                    }
                    return Ok(Reply::default());
                }
                Call::Process(ProcessCall::Ptrace(thread, Ptrace::Interrupt)) => {
                    return linux.call(call).inspect(|_| supervisor.let_stop(thread));
                }
                Call::Process(ProcessCall::Ptrace(
                    thread,
                    Ptrace::Continue { .. } | Ptrace::Step { .. } | Ptrace::Listen | Ptrace::Detach { .. },
                )) => supervisor.let_run(thread),
                _ => {}
            }
            linux.call(call)
        });
        let mut tracer = Tracer::adopt(&sys, pid, || supervisor.borrow_mut().child.start())?;
        let mut previews = Previews::default();
        previews.show(pid, &mut device)?;
        tracer.keep_alive();
        Ok((device, Self { tracer, supervisor, previews, is_replaced: false, status: None }))
    }

    fn follow_threads(&mut self) -> Result<()> {
        match if self.status.is_none() { self.tracer.poll()? } else { None } {
            Some(TraceEvent::Exited(exit)) => {
                let status = self.supervisor.borrow_mut().run_to_end();
                self.status = Some(if let Exit::Signal(_) = exit { exit } else { Exit::Code(status) });
            }
            Some(event) => {
                self.is_replaced |= event == TraceEvent::Exec;
                self.tracer.release_held()?;
            }
            None => {}
        }
        Ok(())
    }
}

impl Host for Program {
    const IS_A_PROGRAM: bool = true;

    fn serve(&mut self, device: &mut Device, events: &[DeviceEvent]) -> Result<Option<Exit>> {
        let mut supervisor = self.supervisor.borrow_mut();
        let pause = if device.is_idle() && events.is_empty() { supervisor.pause() } else { Duration::ZERO };
        supervisor.driver.borrow(device, events);
        supervisor.turn(pause, None);
        supervisor.driver.give_back(device);
        drop(supervisor);
        self.previews.withdraw_loaded(device);
        self.follow_threads()?;
        if std::mem::take(&mut self.is_replaced) {
            self.supervisor.borrow_mut().driver.forget_lent(device);
            self.previews.show(self.tracer.pid, device)?;
        }
        Ok(self.status)
    }

    fn take_fault(&mut self, device: &mut Device, wave: WaveId, stop: &Stop) -> bool {
        let driver = &mut self.supervisor.borrow_mut().driver;
        driver.borrow(device, &[]);
        let taken = driver.processes.get_mut(&self.tracer.pid).map(|process| process.take_fault(wave, stop));
        driver.give_back(device);
        taken.is_some()
    }

    fn serve_in_the_past(&mut self) -> Result<Option<Exit>> {
        self.supervisor.borrow_mut().turn(Duration::ZERO, None);
        let had_ended = self.status.is_some();
        self.follow_threads().map(|()| self.status.filter(|_| !had_ended))
    }

    fn may_intervene(&mut self, polled: &[u64]) -> bool {
        let mut supervisor = self.supervisor.borrow_mut();
        supervisor
            .driver
            .processes
            .get_mut(&self.tracer.pid)
            .is_some_and(|process| process.may_release(polled))
    }

    /// `serve` sleeps by itself, on the program's system calls.
    fn wake(&self) -> Wake<'_> {
        Wake::Now
    }

    fn threads(&mut self) -> Option<&mut dyn HostThreads> {
        Some(&mut self.tracer)
    }

    /// The program cannot do without its driver, so this returns only when it has ended.
    fn release(&mut self, device: &mut Device) -> Result<()> {
        if self.tracer.is_traced() {
            self.tracer.leave()?;
            termination::set_policy(Policy::Immediate);
            let mut supervisor = self.supervisor.borrow_mut();
            supervisor.driver.take_back(device);
            supervisor.run_to_end();
        }
        Ok(())
    }

    fn kill(&mut self) -> Result<()> {
        self.tracer.kill()
    }
}
