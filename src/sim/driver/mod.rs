//! A simulated amdgpu driver over the simulator, below the live back ends' system calls.
//!
//! It shares no layout constants with them: each side is written from the kernel's sources by itself.

pub mod debugfs;
pub mod kfd;

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use serde::Deserialize;

use crate::model::Result;
use crate::os::{Call, Errno, Fd, Kernel, Pointee, ProcessCall, Reply, Sys, SysResult};
use crate::sim::Machine;

/// The simulated GPU is the second card: the first is of another make.
pub const CARD: u32 = 1;

/// How long a system call takes, while the GPU runs on.
const CALL_TIME: Duration = Duration::from_micros(2);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Route {
    Kfd,
    Debugfs,
}

/// What goes wrong during a run. Calls are counted from 0.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub fail_at: Option<u64>,
    pub panic_at: Option<u64>,
    pub sigterm_at: Option<u64>,
    pub debugfs: debugfs::Setup,
    pub kfd: kfd::Setup,
}

/// A kernel with one route to `machine`. When its last user has gone, `report` hears what was left behind.
pub fn kernel(
    route: Route,
    machine: Machine,
    scenario: Scenario,
    report: impl FnMut(Vec<String>) + 'static,
) -> Result<Sys> {
    let driver: Box<dyn Driver> = match route {
        Route::Kfd => Box::new(kfd::Amdkfd::new(machine, scenario.kfd)?),
        Route::Debugfs => Box::new(debugfs::Amdgpu::new(machine, scenario.debugfs)?),
    };
    let mut files = driver.files();
    for (card, vendor) in [(0, "0x8086\n"), (CARD, "0x1002\n")] {
        files.insert(format!("/sys/class/drm/card{card}/device/vendor"), vendor.into());
    }
    let kernel =
        FakeKernel { driver, files, open: BTreeMap::new(), now: Duration::ZERO, report: Box::new(report) };
    let mut calls = 0..;
    Ok(Sys::new(kernel).wrap(move |below, call| {
        let number = calls.next();
        assert!(number != scenario.panic_at, "the scenario panics at {call:?}");
        if number == scenario.sigterm_at {
            raise(Signal::SIGTERM)?;
        }
        // Linux frees a descriptor even if `close` fails.
        if number == scenario.fail_at && !matches!(call, Call::Close(_)) {
            Err(Errno::ENOMEM)
        } else {
            below.call(call)
        }
    }))
}

/// One route's device nodes. A descriptor that reaches it is open, and open for writing if it is written.
pub trait Driver {
    /// Plain files, as in /sys and /proc, by path. Folders follow from the paths. Asked once.
    fn files(&self) -> BTreeMap<String, Vec<u8>>;

    fn open(&mut self, fd: Fd, path: &str) -> SysResult<()>;

    fn close(&mut self, fd: Fd);

    fn read(&mut self, fd: Fd, offset: Option<u64>, length: usize) -> SysResult<Vec<u8>>;

    fn write(&mut self, fd: Fd, offset: u64, bytes: &[u8]) -> SysResult<usize>;

    fn ioctl(
        &mut self,
        fd: Fd,
        request: u32,
        argument: &mut [u8],
        pointee: Option<&mut Pointee>,
    ) -> SysResult<i64>;

    fn pipe(&mut self, _read: Fd, _write: Fd) -> SysResult<()> {
        Err(Errno::ENOSYS)
    }

    fn process(&mut self, _call: &ProcessCall) -> SysResult<Reply> {
        Err(Errno::ESRCH)
    }

    /// Time passes before every call, and more of it in a sleep.
    fn elapse(&mut self, time: Duration);

    /// Everything that is not as the debugger found it, a phrase each.
    fn left_behind(&mut self) -> Vec<String>;
}

/// Descriptors, plain files and the clock, in front of a driver.
struct FakeKernel {
    driver: Box<dyn Driver>,
    files: BTreeMap<String, Vec<u8>>,
    /// Whether each open descriptor may be written.
    open: BTreeMap<Fd, bool>,
    now: Duration,
    report: Box<dyn FnMut(Vec<String>)>,
}

impl Drop for FakeKernel {
    fn drop(&mut self) {
        (self.report)(self.driver.left_behind());
    }
}

impl FakeKernel {
    fn free_descriptors(&self) -> [Fd; 2] {
        let mut free = (3..).map(Fd).filter(|fd| !self.open.contains_key(fd));
        [(); 2].map(|()| free.next().expect("descriptors are endless"))
    }
}

impl Kernel for FakeKernel {
    fn call(&mut self, call: &Call) -> SysResult<Reply> {
        let time = if let Call::Sleep(time) = call { *time } else { CALL_TIME };
        self.now += time;
        self.driver.elapse(time);
        if let Call::Close(fd) | Call::Read { fd, .. } | Call::Write { fd, .. } | Call::Ioctl { fd, .. } =
            call
        {
            self.open
                .get(fd)
                .filter(|&&writable| writable || !matches!(call, Call::Write { .. }))
                .ok_or(Errno::EBADF)?;
        }
        Ok(match call {
            Call::Open { path, write } => {
                let [fd, _] = self.free_descriptors();
                self.driver.open(fd, path)?;
                self.open.insert(fd, *write);
                Reply::value(fd.0.into())
            }
            Call::Close(fd) => {
                self.open.remove(fd);
                self.driver.close(*fd);
                Reply::default()
            }
            Call::Read { fd, offset, length } => Reply::bytes(self.driver.read(*fd, *offset, *length)?),
            Call::Write { fd, offset, bytes } => Reply::value(self.driver.write(*fd, *offset, bytes)? as i64),
            Call::Ioctl { fd, request, argument, pointee } => {
                let (mut bytes, mut pointee) = (argument.clone(), pointee.clone());
                let value = self.driver.ioctl(*fd, *request, &mut bytes, pointee.as_mut())?;
                bytes.extend(pointee.into_iter().flat_map(|pointee| pointee.bytes));
                Reply { value, bytes }
            }
            Call::ReadFile(path) => Reply::bytes(self.files.get(path).ok_or(Errno::ENOENT)?.clone()),
            Call::ReadDir(folder) => {
                let inside =
                    self.files.keys().filter_map(|path| path.strip_prefix(folder)?.strip_prefix('/'));
                let names = Reply::names(inside.filter_map(|rest| rest.split('/').next()).map(String::from));
                Some(names).filter(|names| !names.bytes.is_empty()).ok_or(Errno::ENOENT)?
            }
            Call::Pipe => {
                let [read, write] = self.free_descriptors();
                self.driver.pipe(read, write)?;
                self.open.extend([(read, false), (write, true)]);
                Reply::pipe([read, write])
            }
            Call::Sleep(_) => Reply::default(),
            Call::Clock => Reply::value(self.now.as_micros() as i64),
            Call::Process(call) => self.driver.process(call)?,
        })
    }
}
