//! The driver as a whole: every process that has opened it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::client::Client;
use super::process::Process;
use super::topology::Topology;
use crate::os::{Errno, SysResult};
use crate::sim::device::Config;

pub struct Driver {
    pub topology: Topology,
    config: Config,
    /// By pid.
    pub processes: BTreeMap<i32, Process>,
}

impl Driver {
    pub fn new(topology: Topology, config: Config) -> Self {
        Self { topology, config, processes: BTreeMap::new() }
    }

    /// The process opens `/dev/kfd` or a render node. As in KFD, its state lasts as long as its address space.
    pub fn open(
        &mut self,
        pid: i32,
        client: impl FnOnce() -> SysResult<Arc<dyn Client>>,
    ) -> SysResult<&Process> {
        if !self.processes.get(&pid).is_some_and(|process| process.client.exists()) {
            self.processes.insert(pid, Process::new(client()?, self.topology, self.config)?);
        }
        Ok(&self.processes[&pid])
    }

    /// `argument` has the size that `request` states, and is copied back even on an error. A call that is pending
    /// is made again with its first argument and the time that it has `waited`, at the latest after `take_news`.
    pub fn ioctl(
        &mut self,
        pid: i32,
        request: u32,
        argument: &mut [u8],
        waited: Duration,
    ) -> SysResult<Poll<i64>> {
        let process = self.processes.get_mut(&pid).ok_or(Errno::EBADF)?;
        Ok(process.ioctl(request, argument, waited)?.map(|()| 0))
    }

    /// Whether a pending call may have become ready since this was last asked.
    pub fn take_news(&mut self) -> bool {
        self.processes.values_mut().fold(false, |news, process| news | process.events.take_news())
    }

    /// Runs the packets of each process, and its waves for about `budget` instructions. Returns whether any ran.
    pub fn run(&mut self, budget: u64) -> bool {
        let mut moved = false;
        for process in self.processes.values_mut().filter(|process| !process.is_doomed) {
            moved |= process.run_packets();
            moved |= !process.is_lent && process.run_waves(budget);
        }
        moved
    }

    /// Frees all that the processes which have ended still hold.
    pub fn forget_ended(&mut self) {
        self.processes.retain(|_, process| process.client.exists());
    }
}
