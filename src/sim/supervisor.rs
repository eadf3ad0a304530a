//! Runs a real program on the simulated driver: passes its system calls on, and keeps the GPUs going.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::process::Command;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::kmd::{Call, Client, DEBUGFS_MAJOR, Driver, Inode, Reply, Report, hook, vulkan};
use super::memory::Name;
use super::open_nodes::{self, OpenNodes};
use crate::model::{Address, Error, Result};
use crate::os::intercept::{
    AddressSpace, Caller, Child, DeviceNumber, Listener, Request, SYNC_IOC_MERGE, Tree, children_of,
    is_gpu_ioctl,
};
use crate::os::{CallSite, Errno, SysResult};

/// About how long waves run between two looks at the program's system calls: the longer, the longer nothing
/// has needed the driver.
const SLICE: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(20)];
const MIN_BUDGET: u64 = 1 << 10;
/// Rings are polled, the more rarely the longer nothing has happened, up to this pause.
const LONGEST_PAUSE: Duration = Duration::from_millis(4);
/// How often timeouts, signals for waiting threads and ended processes are looked for.
const ROUND: Duration = Duration::from_millis(20);

pub struct Supervisor {
    pub driver: Driver,
    pub child: Child,
    listener: Listener,
    /// The program opens it through our descriptor.
    _hook: File,
    pending: Vec<Ioctl>,
    nodes: OpenNodes,
    /// The threads that our own tracer has interrupted, and not yet resumed.
    stopping: BTreeSet<i32>,
    /// Instructions in a slice.
    budget: u64,
    last_work: Instant,
    /// When a system call, a packet or a wave's event last needed the driver.
    last_call: Instant,
    last_round: Instant,
    /// The program's own status, once it has ended.
    status: Option<u8>,
    faulted: bool,
    /// The status that stands whatever the program's is.
    verdict: Option<u8>,
    /// The ioctls whose lack the user has heard of.
    refused: BTreeSet<String>,
}

struct Ioctl {
    caller: Caller,
    pid: i32,
    descriptor: i32,
    request: u32,
    address: u64,
    argument: Vec<u8>,
    start: Instant,
}

impl Supervisor {
    /// The program waits for `Child::start`.
    pub fn new(driver: Driver, mut command: Command) -> Result<Self> {
        if getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(limit, _)| limit != RLIM_INFINITY) {
            return Err(Error::System(
                "GPU memory is a huge sparse file: lift the limit with `ulimit -f unlimited`".into(),
            ));
        }
        let mut files = driver.topology.files();
        vulkan::add_layer(&mut files, &mut command);
        let tree = Tree::new(driver.topology.replaced_paths(), files).map_err(|error| {
            Error::System(format!(
                "cannot create a temporary directory (set TMPDIR to a writable one): {error}"
            ))
        })?;
        // libhsakmt would else take signals and pinned memory from private pages, where we can make no atomic.
        command.env("HSA_USERPTR_FOR_PAGED_MEM", "0");
        let hook = hook::offer(&mut command)
            .map_err(|error| Error::System(format!("cannot create a file in memory: {error}")))?;
        let (child, listener) = Child::spawn(command, tree)?;
        let now = Instant::now();
        Ok(Self {
            driver,
            child,
            listener,
            _hook: hook,
            pending: Vec::new(),
            nodes: OpenNodes::default(),
            stopping: BTreeSet::new(),
            budget: MIN_BUDGET,
            last_work: now,
            last_call: now,
            last_round: now,
            status: None,
            faulted: false,
            verdict: None,
            refused: BTreeSet::new(),
        })
    }

    /// What wavestub should exit with, once the program has ended.
    pub fn status(&self) -> Option<u8> {
        self.status
            .map(|status| self.verdict.unwrap_or(if status == 0 { self.faulted.into() } else { status }))
    }

    /// How long nothing is likely to happen.
    pub fn pause(&self) -> Duration {
        (self.last_work.elapsed() / 8).min(LONGEST_PAUSE)
    }

    /// Does a slice of work. If there is none, it first sleeps for `pause` or until `other` is readable.
    pub fn turn(&mut self, pause: Duration, other: Option<BorrowedFd>) {
        self.take_calls(pause, other);
        let start = Instant::now();
        self.run_slice(start);
        self.print_reports();
        let is_round = start - self.last_round >= ROUND;
        if self.driver.take_news() || is_round {
            std::mem::take(&mut self.pending).into_iter().for_each(|ioctl| self.attempt(ioctl, is_round));
        }
        if is_round {
            self.last_round = start;
            self.driver.forget_ended();
            if self.nodes.any() {
                self.driver.postpone_resets();
            }
        }
    }

    /// Short launches follow each other for a while. One that uses the whole budget tells how fast waves run.
    fn run_slice(&mut self, start: Instant) {
        let ticks =
            |driver: &Driver| driver.processes.values().map(|process| process.device.now()).sum::<u64>();
        let mut before = ticks(&self.driver);
        while self.driver.run(self.budget) {
            self.last_work = Instant::now();
            let (time, after) = (self.last_work - start, ticks(&self.driver));
            if after - before >= self.budget {
                let is_short = time < ((start - self.last_call) / 8).clamp(SLICE[0], SLICE[1]);
                self.budget = if is_short { self.budget * 2 } else { MIN_BUDGET.max(self.budget / 2) };
                return;
            }
            (before, self.last_call, self.budget) = (after, start, self.budget.min(MIN_BUDGET << 6));
            if time > SLICE[0] / 4 {
                return;
            }
        }
    }

    pub fn run_to_end(&mut self) -> u8 {
        loop {
            match self.status() {
                Some(status) => return status,
                None => self.turn(self.pause(), None),
            }
        }
    }

    /// Our own tracer has interrupted a thread, which cannot stop while it waits for us.
    pub fn let_stop(&mut self, thread: i32) {
        self.stopping.insert(thread);
        self.pending
            .extract_if(.., |ioctl| ioctl.caller.thread == thread)
            .for_each(|ioctl| ioctl.caller.restart());
    }

    /// Our own tracer is about to resume a thread.
    pub fn let_run(&mut self, thread: i32) {
        self.stopping.remove(&thread);
        self.last_work = Instant::now();
        self.driver.processes.get_mut(&self.child.pid).into_iter().for_each(|process| process.forget_spin());
    }

    /// A thread often makes its next call at once, so several are taken before waves run again.
    fn take_calls(&mut self, mut pause: Duration, other: Option<BorrowedFd>) {
        for _ in 0..16 {
            let files = [Some(self.listener.as_fd()), Some(self.child.as_fd()), other].into_iter().flatten();
            let mut files: Vec<_> = files.map(|file| PollFd::new(file, PollFlags::POLLIN)).collect();
            let _ = ppoll(&mut files, Some(std::mem::take(&mut pause).into()), None);
            let has_call = files[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN));
            let [is_ready, has_ended] = [0, 1].map(|index| files[index].any() == Some(true));
            if has_ended && self.status.is_none() {
                self.status = Some(self.child.wait());
            }
            if !has_call {
                // A listener whose processes have all ended is always ready, with nothing.
                if is_ready && self.status.is_none() {
                    std::thread::sleep(SLICE[0]);
                }
                return;
            }
            self.last_call = Instant::now();
            match self.listener.receive() {
                Some((caller, Request::Open((DEBUGFS_MAJOR, index)))) => {
                    self.nodes.open(caller, index as usize)
                }
                Some((caller, Request::Transfer(transfer))) => {
                    match self.nodes.find(&caller, transfer.descriptor) {
                        Some(&mut node) => {
                            let result = open_nodes::transfer(node, &caller, &transfer, &mut self.driver);
                            caller.answer(result);
                        }
                        None => caller.pass(),
                    }
                }
                Some((caller, Request::Open(device))) => self.open(caller, device),
                Some((caller, Request::Ioctl { descriptor, request, argument })) => {
                    self.ioctl(caller, descriptor, request, argument);
                }
                Some((caller, Request::WriteMemory { pid, address, buffer, length })) => {
                    self.write_memory(caller, pid, address, buffer, length);
                }
                None => {}
            }
        }
    }

    /// The runtime maps scratch with no access. amdgpu lets a debugger write there, and a plain file does not.
    fn write_memory(&mut self, caller: Caller, pid: i32, address: u64, buffer: u64, length: usize) {
        let process = self.driver.processes.get_mut(&pid).filter(|process| process.client.exists());
        let Some((room, process)) =
            process.and_then(|process| Some((process.private_bytes_at(address)?, process)))
        else {
            return caller.pass();
        };
        let mut bytes = vec![0; length.min(room as usize).min(1 << 20)];
        let written = caller
            .address_space()
            .and_then(|own| own.read(buffer, &mut bytes))
            .and_then(|()| process.device.write(Address::global(address), &bytes).map_err(|_| Errno::EIO));
        caller.answer(written.map(|()| bytes.len() as i64));
    }

    fn open(&mut self, caller: Caller, device: DeviceNumber) {
        let keeper = self.child.keeper;
        let process = caller.process().ok_or(Errno::ESRCH).and_then(|pid| {
            self.driver.open(pid, || Ok(Arc::new(Program { pid, keeper, memory: caller.address_space()? })))
        });
        caller.give_device(device, process.map(|process| process.file()));
    }

    fn ioctl(&mut self, caller: Caller, descriptor: i32, request: u32, address: u64) {
        const WRITES: u32 = 1 << 30;
        if let Some(node) = self.nodes.find(&caller, descriptor) {
            let result = open_nodes::ioctl(node, &caller, request, address);
            return caller.answer(result);
        }
        let process = caller.process().and_then(|pid| self.driver.processes.get_key_value(&pid));
        let is_for_any_file = matches!(request, SYNC_IOC_MERGE | vulkan::REQUEST);
        let Some((&pid, process)) = process
            .filter(|(_, process)| is_for_any_file || process.client.has_open(descriptor, process.file()))
        else {
            return if is_gpu_ioctl(request) { caller.answer(Err(Errno::ENOTTY)) } else { caller.pass() };
        };
        let mut argument = vec![0; request as usize >> 16 & 0x3fff];
        if request & WRITES != 0
            && let Err(error) = process.client.read(address, &mut argument)
        {
            return caller.answer(Err(error));
        }
        self.attempt(
            Ioctl { caller, pid, descriptor, request, address, argument, start: Instant::now() },
            false,
        );
    }

    /// Answers the call, or keeps it pending.
    fn attempt(&mut self, ioctl: Ioctl, may_interrupt: bool) {
        const READS: u32 = 1 << 31;
        if !ioctl.caller.is_waiting() {
            return;
        }
        let mut argument = ioctl.argument.clone();
        let mut result = match self.call_driver(&ioctl, &mut argument) {
            Ok(Poll::Ready(value)) => Ok(value),
            Ok(Poll::Pending) if self.stopping.contains(&ioctl.caller.thread) => {
                return ioctl.caller.restart();
            }
            Ok(Poll::Pending) if may_interrupt && ioctl.caller.may_be_interrupted() => Err(Errno::EINTR),
            Ok(Poll::Pending) => return self.pending.push(ioctl),
            Err(error) => Err(error),
        };
        log::debug!("ioctl {:#010x} of thread {}: {result:?}", ioctl.request, ioctl.caller.thread);
        if let Some(process) = self.driver.processes.get(&ioctl.pid).filter(|_| ioctl.request & READS != 0) {
            result = process.client.write(ioctl.address, &argument).and(result);
        }
        ioctl.caller.answer(result);
    }

    fn call_driver(&mut self, ioctl: &Ioctl, argument: &mut [u8]) -> SysResult<Poll<i64>> {
        let &Ioctl { pid, descriptor, request, .. } = ioctl;
        let waited = ioctl.start.elapsed();
        if request.to_le_bytes()[1] == b'K' {
            return self.driver.ioctl(pid, request, argument, waited);
        }
        let gpu = ioctl.caller.device(descriptor).and_then(|node| self.driver.topology.gpu_of_node(node));
        let mut call = Call { descriptor, gpu: gpu.unwrap_or(0), request, argument, waited };
        Ok(match self.driver.drm_ioctl(pid, &mut call)? {
            Reply::Pending => Poll::Pending,
            Reply::Value(value) => Poll::Ready(value),
            Reply::File(file, offset) => {
                let field = argument.get_mut(offset..offset + 4).ok_or(Errno::EINVAL)?;
                field.copy_from_slice(&ioctl.caller.install(file)?.to_le_bytes());
                Poll::Ready(0)
            }
        })
    }

    /// They are printed before the runtime hears of the cause, since it may print and abort at once.
    fn print_reports(&mut self) {
        for (&pid, process) in &mut self.driver.processes {
            for report in process.reports.drain(..) {
                match report {
                    Report::Fault(text) => {
                        eprintln!("{text}");
                        // A child's fate is for its parent to judge.
                        self.faulted |= pid == self.child.pid;
                    }
                    Report::Finding(text) => {
                        eprintln!("{text}");
                        self.verdict = Some(1);
                    }
                    Report::Unsupported(packet) => {
                        log::error!("the simulator lacks {packet}, so the program cannot go on");
                        self.verdict = Some(3);
                    }
                    Report::Refusal(ioctl) if self.refused.insert(ioctl.clone()) => {
                        log::warn!("the simulated driver lacks {ioctl}; the program gets an error");
                    }
                    Report::Refusal(_) => {}
                    Report::Warning(text) => log::warn!("{text}"),
                }
            }
            if process.is_doomed && process.client.exists() {
                self.verdict = self.verdict.or((pid == self.child.pid).then_some(1));
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
    }
}

/// A real process.
struct Program {
    pid: i32,
    /// The process that adopts the program's orphans.
    keeper: Pid,
    memory: AddressSpace,
}

impl Program {
    /// The folder in `/proc` of each thread.
    fn threads(&self) -> impl Iterator<Item = std::path::PathBuf> {
        std::fs::read_dir(format!("/proc/{}/task", self.pid))
            .into_iter()
            .flatten()
            .flatten()
            .map(|task| task.path())
    }
}

impl Client for Program {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        self.memory.read(address, buffer)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> SysResult<()> {
        self.memory.write(address, bytes)
    }

    fn exists(&self) -> bool {
        self.memory.exists()
    }

    fn has_open(&self, descriptor: i32, file: &File) -> bool {
        file.metadata().is_ok_and(|file| self.inode(descriptor) == Some((file.dev(), file.ino())))
    }

    fn directory(&self) -> std::path::PathBuf {
        std::fs::read_link(format!("/proc/{}/cwd", self.pid)).unwrap_or_default()
    }

    fn has_other_processes(&self) -> bool {
        let own = Pid::from_raw(self.pid);
        children_of(self.keeper).chain(children_of(own)).any(|other| other != own)
    }

    fn inode(&self, descriptor: i32) -> Option<Inode> {
        // A main thread that has ended before the others lists no descriptors.
        let theirs = std::fs::metadata(format!("/proc/{}/fd/{descriptor}", self.pid)).ok();
        let theirs = theirs.or_else(|| {
            self.threads().find_map(|task| task.join(format!("fd/{descriptor}")).metadata().ok())
        });
        theirs.map(|file| (file.dev(), file.ino()))
    }

    fn awaits_other_things(&self) -> bool {
        let call = |task: std::path::PathBuf| {
            std::fs::read_to_string(task.join("syscall")).ok()?.split(' ').next()?.parse().ok()
        };
        // A thread that runs shows a word, and one in a page fault shows -1.
        self.threads()
            .filter_map(call)
            .any(|call| ![-1, libc::SYS_futex, libc::SYS_ioctl, libc::SYS_sched_yield].contains(&call))
    }

    fn tracee(&self, pid: i32) -> SysResult<Arc<dyn Client>> {
        let status = std::fs::read(format!("/proc/{pid}/status")).map_err(|_| Errno::ESRCH)?;
        let status = String::from_utf8_lossy(&status);
        let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:")).map(str::trim);
        if !self.threads().any(|task| tracer.is_some_and(|tracer| task.ends_with(tracer))) {
            return Err(Errno::EPERM);
        }
        let memory = AddressSpace::open(pid).ok().filter(AddressSpace::exists).ok_or(Errno::ESRCH)?;
        Ok(Arc::new(Self { pid, keeper: self.keeper, memory }))
    }

    fn name_call(&self, frames: &[u64]) -> Name {
        Arc::new(CallSite::new(self.pid, frames))
    }

    fn pipe(&self, descriptor: i32) -> SysResult<Box<dyn Write + Send>> {
        let path = format!("/proc/{}/fd/{descriptor}", self.pid);
        if !std::fs::metadata(&path).is_ok_and(|file| file.file_type().is_fifo()) {
            return Err(Errno::EBADF);
        }
        // As one of its readers, we get no SIGPIPE when the debugger dies.
        let pipe = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path);
        Ok(Box::new(pipe.map_err(|_| Errno::EBADF)?))
    }
}
