//! What the simulated drivers have in common: descriptors, plain files and the clock.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::os::{Call, Errno, Fd, Kernel, Pointee, ProcessCall, Reply, SysResult};

/// The simulated GPU is the second card: the first is of another make.
pub const CARD: u32 = 1;
/// The process that has launched the kernel.
pub const PID: i32 = 4242;

/// How long a system call takes, while the GPU runs on.
const CALL_TIME: Duration = Duration::from_micros(2);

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

    /// Stands still unless the scenario has a timer, so that a slow client meets none.
    fn wall_clock(&self) -> Duration {
        Duration::ZERO
    }

    /// Everything that is not as the debugger found it, a phrase each.
    fn left_behind(&mut self) -> Vec<String>;
}

/// Descriptors, plain files and the clock, in front of a driver.
pub struct FakeKernel {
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
    pub fn new(driver: Box<dyn Driver>, report: Box<dyn FnMut(Vec<String>)>) -> Self {
        let mut files = driver.files();
        for (card, vendor) in [(0, "0x8086\n"), (CARD, "0x1002\n")] {
            files.insert(format!("/sys/class/drm/card{card}/device/vendor"), vendor.into());
        }
        Self { driver, files, open: BTreeMap::new(), now: Duration::ZERO, report }
    }

    fn free_descriptors(&self) -> [Fd; 2] {
        let mut free = (3..).map(Fd).filter(|fd| !self.open.contains_key(fd));
        [(); 2].map(|()| free.next().expect("descriptors are endless"))
    }
}

impl Kernel for FakeKernel {
    fn wall_clock(&self) -> Duration {
        self.driver.wall_clock()
    }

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
