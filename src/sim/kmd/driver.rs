//! The driver as a whole: every process that has opened it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::client::Client;
use super::debugfs::{Asic, Debugfs};
use super::drm::{Call, Reply};
use super::process::Process;
use super::topology::Topology;
use super::uapi;
use crate::model::Result;
use crate::os::{Errno, SysResult, kfd};
use crate::sim::device::{Config, Device, OnLaunch};
use crate::sim::workgroup::DeviceEvent;

pub struct Driver {
    pub topology: Topology,
    config: Config,
    /// For the device of each process.
    pub on_launch: Option<OnLaunch>,
    /// By pid.
    pub processes: BTreeMap<i32, Process>,
    /// Whether a process has opened the driver, and no wave has run since.
    pub awaits_first_launch: bool,
    loan: Option<Loan>,
    /// Made on first use, with the pid whose device it shows.
    debugfs: Option<(Debugfs, i32)>,
}

/// One pid's device belongs to a debugger's back end, which runs it. It outlasts the pid's `Process`, which comes
/// with the first `open` and goes with an `execve`.
///
/// The real device and a blank one change places whenever the back end lets the driver work.
struct Loan {
    pid: i32,
    /// Stands for `Process::device` while there is no process.
    device: Device,
    /// Whether the driver has the real device.
    is_here: bool,
}

impl Driver {
    pub fn new(topology: Topology, config: Config) -> Self {
        Self {
            topology,
            config,
            on_launch: None,
            processes: BTreeMap::new(),
            awaits_first_launch: false,
            loan: None,
            debugfs: None,
        }
    }

    /// The process opens `/dev/kfd` or a render node. As in KFD, its state lasts as long as its address space.
    pub fn open(
        &mut self,
        pid: i32,
        client: impl FnOnce() -> SysResult<Arc<dyn Client>>,
    ) -> SysResult<&Process> {
        self.forget_ended();
        if !self.processes.contains_key(&pid) {
            let mut process = Process::new(client()?, self.topology, self.config)?;
            process.device.on_launch.clone_from(&self.on_launch);
            if let Some(loan) = self.loan.as_mut().filter(|loan| loan.pid == pid) {
                std::mem::swap(&mut process.device, &mut loan.device);
            }
            self.awaits_first_launch |= self.processes.is_empty();
            self.processes.insert(pid, process);
        }
        Ok(&self.processes[&pid])
    }

    /// The device that `pid` will use, for the caller to run.
    pub fn lend(&mut self, pid: i32) -> Result<Device> {
        self.loan =
            Some(Loan { pid, device: Device::new(self.topology.chip, Config::default())?, is_here: false });
        let mut device = Device::new(self.topology.chip, self.config)?;
        device.on_launch.clone_from(&self.on_launch);
        Ok(device)
    }

    fn exchange(&mut self, device: &mut Device) {
        let Some(loan) = &mut self.loan else { return };
        std::mem::swap(
            device,
            self.processes.get_mut(&loan.pid).map_or(&mut loan.device, |process| &mut process.device),
        );
        loan.is_here ^= true;
    }

    /// Takes the lent device until `give_back`, with what has happened on it.
    pub fn borrow(&mut self, device: &mut Device, events: &[DeviceEvent]) {
        self.exchange(device);
        if let Some(process) = self.loan.as_ref().and_then(|loan| self.processes.get_mut(&loan.pid)) {
            process.handle(events);
        }
    }

    pub fn give_back(&mut self, device: &mut Device) {
        self.exchange(device);
    }

    /// Ends the loan.
    pub fn take_back(&mut self, device: &mut Device) {
        device.release();
        self.exchange(device);
        self.loan = None;
    }

    /// The process that must wait, since its device is away.
    fn absent(&self) -> Option<i32> {
        self.loan.as_ref().filter(|loan| !loan.is_here).map(|loan| loan.pid)
    }

    /// An ioctl of KFD. `argument` has the size that `request` states, and is copied back even on an error. A call that is pending
    /// is made again with its first argument and the time that it has `waited`, at the latest after `take_news`.
    pub fn ioctl(
        &mut self,
        pid: i32,
        request: u32,
        argument: &mut [u8],
        waited: Duration,
    ) -> SysResult<Poll<i64>> {
        if self.absent() == Some(pid) {
            return Ok(Poll::Pending);
        }
        let process = self.processes.get_mut(&pid).ok_or(Errno::EBADF)?;
        if request.to_le_bytes().starts_with(&[uapi::DBG_TRAP, b'K']) {
            let debugger = process.client.clone();
            return self.debug_trap(&debugger, argument).map(Poll::Ready);
        }
        Ok(process.ioctl(request, argument, waited)?.map(|()| 0))
    }

    /// As `ioctl`, for a render node, a sync file or the Vulkan layer.
    pub fn drm_ioctl(&mut self, pid: i32, call: &mut Call) -> SysResult<Reply> {
        if self.absent() == Some(pid) {
            return Ok(Reply::Pending);
        }
        self.processes.get_mut(&pid).ok_or(Errno::EBADF)?.drm_ioctl(call)
    }

    /// Its target need not have opened the driver yet.
    fn debug_trap(&mut self, debugger: &Arc<dyn Client>, argument: &mut [u8]) -> SysResult<i64> {
        let (header, rest) = argument.split_at_mut_checked(8).ok_or(Errno::EINVAL)?;
        let [pid, op]: [u32; 2] = bytemuck::pod_read_unaligned(header);
        let tracee = (op != kfd::DISABLE).then(|| debugger.tracee(pid as i32)).transpose()?;
        if let Some(tracee) = tracee.filter(|_| op == kfd::ENABLE) {
            self.open(pid as i32, || Ok(tracee))?;
        }
        let target = self.processes.get_mut(&(pid as i32)).filter(|target| target.client.exists());
        target.ok_or(Errno::ESRCH)?.debug_trap(debugger, op, rest)
    }

    /// Calls `access` on debugfs and the device that it shows: that of one process with waves, for as long as it has any.
    pub fn with_debugfs<T>(
        &mut self,
        access: impl FnOnce(&mut Debugfs, &mut Device) -> SysResult<T>,
    ) -> SysResult<T> {
        let (debugfs, shown) = match &mut self.debugfs {
            Some(made) => made,
            none => none.insert((Debugfs::new(Asic::of(self.topology.chip).ok_or(Errno::ENODEV)?, None), 0)),
        };
        // A lent device is its own debugger's to halt.
        let lent = self.loan.as_ref().map(|loan| loan.pid);
        let others = self.processes.iter_mut().filter(|(pid, _)| Some(**pid) != lent);
        let chosen = others.min_by_key(|(pid, process)| (process.device.is_idle(), *pid != shown));
        let mut blank = None;
        let (pid, device) = match chosen {
            Some((&pid, process)) => (pid, &mut process.device),
            None => (
                0,
                blank.insert(Device::new(self.topology.chip, Config::default()).map_err(|_| Errno::ENODEV)?),
            ),
        };
        if std::mem::replace(shown, pid) != pid {
            debugfs.forget_waves();
        }
        debugfs.follow(device);
        let result = access(debugfs, device);
        debugfs.sq.launching.clear();
        debugfs.offences.drain(..).for_each(|offence| log::info!("a real GPU would not take {offence}"));
        result
    }

    /// Starts the job timeout of each hang anew.
    pub fn postpone_resets(&mut self) {
        let entities = self.processes.values_mut().flat_map(|process| &mut process.drm.scheduler.entities);
        entities.flat_map(|entity| &mut entity.hang).for_each(|hang| hang.since = Instant::now());
    }

    /// Whether a pending call may have become ready since this was last asked.
    pub fn take_news(&mut self) -> bool {
        self.processes.values_mut().fold(false, |news, process| news | process.events.take_news())
    }

    /// Runs the packets of each process, and its waves for about `budget` instructions. Returns whether any ran.
    pub fn run(&mut self, budget: u64) -> bool {
        let (mut moved, absent, lent) = (false, self.absent(), self.loan.as_ref().map(|loan| loan.pid));
        for (&pid, process) in self.processes.iter_mut().filter(|(_, process)| !process.is_doomed) {
            moved |= Some(pid) != absent && process.run_packets() | process.run_jobs();
            moved |= Some(pid) != lent && process.run_waves(budget);
            self.awaits_first_launch &= process.device.last_submitted().is_none();
        }
        moved
    }

    /// Frees all that the processes which have ended still hold. A debugger sees the end of its own by itself.
    pub fn forget_ended(&mut self) {
        let is_orphan =
            |process: &&mut Process| process.debug.as_ref().is_some_and(|debug| !debug.debugger.exists());
        self.processes.values_mut().filter(is_orphan).for_each(Process::disable_debugging);
        let lent = self.loan.as_ref().map(|loan| loan.pid);
        self.processes.retain(|&pid, process| Some(pid) == lent || process.client.exists());
    }

    /// The process whose `device` is lent has become another program.
    pub fn forget_lent(&mut self, device: &mut Device) {
        if let Some(mut process) = self.loan.as_ref().and_then(|loan| self.processes.remove(&loan.pid)) {
            process.clear(device);
        }
    }
}
