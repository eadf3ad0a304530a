//! The real kernel.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::fcntl::{self, OFlag};
use nix::sys::ptrace;
use nix::sys::stat::Mode;
use nix::sys::uio::{self, RemoteIoVec};
use nix::unistd::Pid;
use nix::{libc, unistd};

use super::call::{Call, Errno, Fd, Pointee, ProcessCall, Ptrace, Reply, SysResult};
use super::sys::{Kernel, Sys};

impl Sys {
    pub fn linux() -> Self {
        Self::new(Linux { files: BTreeMap::new(), start: Instant::now() })
    }
}

struct Linux {
    files: BTreeMap<Fd, OwnedFd>,
    start: Instant,
}

impl Linux {
    fn keep(&mut self, file: OwnedFd) -> Fd {
        let fd = Fd(file.as_raw_fd());
        self.files.insert(fd, file);
        fd
    }

    fn file(&self, fd: &Fd) -> SysResult<&OwnedFd> {
        self.files.get(fd).ok_or(Errno::EBADF)
    }

    fn call_once(&mut self, call: &Call) -> SysResult<Reply> {
        Ok(match call {
            Call::Open { path, write } => {
                let access = if *write { OFlag::O_RDWR } else { OFlag::O_RDONLY };
                let file = fcntl::open(path.as_str(), access | OFlag::O_CLOEXEC, Mode::empty())?;
                Reply::value(self.keep(file).0.into())
            }
            Call::Close(fd) => self.files.remove(fd).map(|_| Reply::default()).ok_or(Errno::EBADF)?,
            Call::Read { fd, offset, length } => {
                let mut bytes = vec![0; *length];
                let length = match offset {
                    Some(offset) => uio::pread(self.file(fd)?, &mut bytes, *offset as libc::off_t)?,
                    None => unistd::read(self.file(fd)?, &mut bytes)?,
                };
                bytes.truncate(length);
                Reply::bytes(bytes)
            }
            Call::Write { fd, offset, bytes } => {
                Reply::value(uio::pwrite(self.file(fd)?, bytes, *offset as libc::off_t)? as i64)
            }
            Call::Ioctl { fd, request, argument, pointee } => {
                ioctl(self.file(fd)?, *request, argument.clone(), pointee.clone())?
            }
            Call::ReadFile(path) => Reply::bytes(std::fs::read(path).map_err(errno)?),
            Call::ReadDir(path) => {
                let entries = std::fs::read_dir(path).map_err(errno)?.flatten();
                Reply::names(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()))
            }
            Call::Pipe => {
                let (read, write) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
                Reply::pipe([self.keep(read), self.keep(write)])
            }
            Call::Sleep(time) => {
                std::thread::sleep(*time);
                Reply::default()
            }
            Call::Clock => Reply::value(self.start.elapsed().as_micros() as i64),
            Call::Process(call) => call.on_linux()?,
        })
    }
}

impl Kernel for Linux {
    fn call(&mut self, call: &Call) -> SysResult<Reply> {
        loop {
            match self.call_once(call) {
                Err(Errno::EINTR) => {}
                result => return result,
            }
        }
    }

    fn pollable(&self, fd: Fd) -> Option<OwnedFd> {
        self.file(&fd).ok()?.try_clone().ok()
    }

    fn wall_clock(&self) -> Duration {
        self.start.elapsed()
    }
}

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

#[allow(unsafe_code)]
fn ioctl(file: &OwnedFd, request: u32, mut argument: Vec<u8>, pointee: Option<Pointee>) -> SysResult<Reply> {
    // _IOC_SIZE: how much of the argument the kernel copies in and out.
    if (request >> 16 & 0x3fff) as usize != argument.len() {
        return Err(Errno::EINVAL);
    }
    let (at, mut buffer) = pointee.map(|pointee| (pointee.at, pointee.bytes)).unzip();
    let point = |argument: &mut [u8], address: u64| {
        if let Some(at) = at {
            argument[at..at + 8].copy_from_slice(&address.to_le_bytes());
        }
    };
    point(&mut argument, buffer.as_mut().map_or(0, |buffer| buffer.as_mut_ptr() as u64));
    // SAFETY: the argument is as long as the request says. Its one pointer is to `buffer`, which outlives the
    // call, and whose length each typed wrapper passes to the driver beside it.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument.as_mut_ptr()) };
    let value = Errno::result(result)?.into();
    point(&mut argument, 0);
    argument.extend(buffer.unwrap_or_default());
    Ok(Reply { value, bytes: argument })
}

impl ProcessCall {
    /// nix's own `ptrace` and `waitpid` cannot carry real-time signals, which a tracer must pass on.
    #[allow(unsafe_code)]
    fn on_linux(&self) -> SysResult<Reply> {
        match *self {
            Self::Spawn { ref command, stdio } => {
                let (program, arguments) = command.split_first().ok_or(Errno::ENOENT)?;
                let mut child = Command::new(program);
                child.args(arguments);
                if !stdio {
                    child.stdin(Stdio::null()).stdout(std::io::stderr()).process_group(0);
                }
                // SAFETY: the closure makes one system call and allocates nothing.
                unsafe { child.pre_exec(|| Ok(ptrace::traceme()?)) };
                Ok(Reply::value(child.spawn().map_err(errno)?.id().into()))
            }
            Self::Ptrace(pid, request) => {
                let (request, address, data) = match request {
                    Ptrace::Seize { options } => (libc::PTRACE_SEIZE, 0, options as usize),
                    Ptrace::Interrupt => (libc::PTRACE_INTERRUPT, 0, 0),
                    Ptrace::Listen => (libc::PTRACE_LISTEN, 0, 0),
                    Ptrace::Continue { signal } => (libc::PTRACE_CONT, 0, signal as usize),
                    Ptrace::Detach { signal } => (libc::PTRACE_DETACH, 0, signal as usize),
                    Ptrace::PeekUser { offset } => (libc::PTRACE_PEEKUSER, offset, 0),
                    Ptrace::PokeUser { offset, value } => (libc::PTRACE_POKEUSER, offset, value as usize),
                    Ptrace::Step { signal } => (libc::PTRACE_SINGLESTEP, 0, signal as usize),
                    Ptrace::SignalCode => {
                        return Ok(Reply::value(ptrace::getsiginfo(Pid::from_raw(pid))?.si_code.into()));
                    }
                    Ptrace::EventMessage => return Ok(Reply::value(ptrace::getevent(Pid::from_raw(pid))?)),
                };
                Errno::clear();
                // SAFETY: none of these requests reads or writes our memory.
                let value = unsafe { libc::ptrace(request, pid, address, data) };
                if value == -1 && Errno::last_raw() != 0 {
                    Err(Errno::last())
                } else {
                    Ok(Reply::value(value))
                }
            }
            Self::Wait { pid, block } => {
                let (mut status, flags) = (0, libc::__WALL | if block { 0 } else { libc::WNOHANG });
                // SAFETY: `status` outlives the call.
                let pid = Errno::result(unsafe { libc::waitpid(pid, &mut status, flags) })?;
                Ok(Reply { value: pid.into(), bytes: status.to_le_bytes().into() })
            }
            Self::Kill { pid, signal } => {
                let signal = nix::sys::signal::Signal::try_from(signal)?;
                nix::sys::signal::kill(Pid::from_raw(pid), signal).map(|()| Reply::default())
            }
            Self::ReadRegisters { thread, set } => {
                register_set(libc::PTRACE_GETREGSET as _, thread, set, vec![0; 512])
            }
            Self::WriteRegisters { thread, set, ref bytes } => {
                register_set(libc::PTRACE_SETREGSET as _, thread, set, bytes.clone())
            }
            Self::ReadMemory { pid, ref ranges } => {
                let remote = remote(ranges);
                let mut bytes = vec![0; remote.iter().map(|range| range.len).sum()];
                let length =
                    uio::process_vm_readv(Pid::from_raw(pid), &mut [IoSliceMut::new(&mut bytes)], &remote)?;
                bytes.truncate(length);
                Ok(Reply::bytes(bytes))
            }
            Self::WriteMemory { pid, ref ranges, ref bytes } => {
                let length =
                    uio::process_vm_writev(Pid::from_raw(pid), &[IoSlice::new(bytes)], &remote(ranges))?;
                Ok(Reply::value(length as i64))
            }
        }
    }
}

#[allow(unsafe_code)]
fn register_set(request: i32, thread: i32, set: i32, mut bytes: Vec<u8>) -> SysResult<Reply> {
    let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel touches only `vector` and the bytes that it describes, which outlive the call.
    Errno::result(unsafe { libc::ptrace(request as _, thread, set as usize, &raw mut vector) })?;
    bytes.truncate(vector.iov_len);
    Ok(Reply::bytes(bytes))
}

fn remote(ranges: &[Range<u64>]) -> Vec<RemoteIoVec> {
    let vector = |range: &Range<u64>| RemoteIoVec {
        base: range.start as usize,
        len: (range.end - range.start) as usize,
    };
    ranges.iter().map(vector).collect()
}

#[cfg(test)]
mod tests {
    use crate::os::{Errno, Sys};

    /// `_IOR('R', 0, int)`.
    const RNDGETENTCNT: u32 = 0x8004_5200;

    #[test]
    fn files_folders_and_ioctls_reach_linux() {
        let (sys, folder) = (Sys::linux(), tempfile::tempdir().unwrap());
        let path = folder.path().join("node").display().to_string();
        assert_eq!(sys.open(&path, true).err(), Some(Errno::ENOENT));
        std::fs::write(&path, "0123\n").unwrap();
        assert_eq!(sys.open(&path, false).unwrap().write_at(0, b"x"), Err(Errno::EBADF));
        let file = sys.open(&path, true).unwrap();
        assert_eq!((file.write_at(2, b"x"), file.read_at(1, 9)), (Ok(1), Ok(b"1x3\n".into())));
        assert_eq!(sys.read_text(&path).unwrap(), "01x3");
        assert_eq!(sys.read_dir(folder.path().to_str().unwrap()).unwrap(), ["node"]);

        let (random, mut bits) = (sys.open("/dev/urandom", false).unwrap(), [0xff; 4]);
        assert_eq!(random.ioctl(RNDGETENTCNT, &mut bits[..2], None), Err(Errno::EINVAL));
        assert_eq!(random.ioctl(RNDGETENTCNT, &mut bits, None), Ok(0));
        assert!(u32::from_le_bytes(bits) <= 4096);
    }
}
