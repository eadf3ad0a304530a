//! Typed system calls over any [`Kernel`].

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use super::call::{Call, Errno, Fd, Pointee, ProcessCall, Ptrace, Reply, SysResult};

pub trait Kernel {
    fn call(&mut self, call: &Call) -> SysResult<Reply>;

    /// A descriptor of the host that is readable when `fd` is, if there is one.
    fn pollable(&self, _fd: Fd) -> Option<OwnedFd> {
        None
    }

    /// A clock for timers. It is no `Call`, because the moments at which it is read do not repeat in a replay.
    fn wall_clock(&self) -> Duration {
        Duration::ZERO
    }
}

/// A shared handle on a kernel, with a typed method for each call.
#[derive(Clone)]
pub struct Sys(Rc<RefCell<dyn Kernel>>);

impl Sys {
    pub fn new(kernel: impl Kernel + 'static) -> Self {
        Self(Rc::new(RefCell::new(kernel)))
    }

    /// Sends every call through `layer`, which may pass it on to the kernel below.
    pub fn wrap(self, layer: impl FnMut(&Sys, &Call) -> SysResult<Reply> + 'static) -> Self {
        struct Wrapped<F>(Sys, F);
        impl<F: FnMut(&Sys, &Call) -> SysResult<Reply>> Kernel for Wrapped<F> {
            fn call(&mut self, call: &Call) -> SysResult<Reply> {
                self.1(&self.0, call)
            }

            fn pollable(&self, fd: Fd) -> Option<OwnedFd> {
                self.0.0.borrow().pollable(fd)
            }

            fn wall_clock(&self) -> Duration {
                self.0.wall_clock()
            }
        }
        Self::new(Wrapped(self, layer))
    }

    pub fn call(&self, call: &Call) -> SysResult<Reply> {
        self.0.borrow_mut().call(call)
    }

    pub fn open(&self, path: &str, write: bool) -> SysResult<File> {
        let fd = Fd(self.call(&Call::Open { path: path.into(), write })?.value as i32);
        Ok(File { sys: self.clone(), fd })
    }

    pub fn read_file(&self, path: &str) -> SysResult<Vec<u8>> {
        Ok(self.call(&Call::ReadFile(path.into()))?.bytes)
    }

    /// A text file without the white space around it.
    pub fn read_text(&self, path: &str) -> SysResult<String> {
        Ok(String::from_utf8_lossy(&self.read_file(path)?).trim().to_owned())
    }

    pub fn read_dir(&self, path: &str) -> SysResult<Vec<String>> {
        let names = self.call(&Call::ReadDir(path.into()))?.bytes;
        Ok(String::from_utf8_lossy(&names).split_terminator('\0').map(String::from).collect())
    }

    /// The read end and the write end.
    pub fn pipe(&self) -> SysResult<[File; 2]> {
        let ends: [i32; 2] =
            bytemuck::try_pod_read_unaligned(&self.call(&Call::Pipe)?.bytes).map_err(|_| Errno::EIO)?;
        Ok(ends.map(|fd| File { sys: self.clone(), fd: Fd(fd) }))
    }

    pub fn sleep(&self, time: Duration) -> SysResult<()> {
        self.call(&Call::Sleep(time)).map(drop)
    }

    pub fn wall_clock(&self) -> Duration {
        self.0.borrow().wall_clock()
    }

    /// The time since some fixed moment.
    pub fn clock(&self) -> SysResult<Duration> {
        Ok(Duration::from_micros(self.call(&Call::Clock)?.value as u64))
    }

    pub fn process(&self, call: ProcessCall) -> SysResult<i64> {
        Ok(self.call(&Call::Process(call))?.value)
    }

    pub fn ptrace(&self, pid: i32, request: Ptrace) -> SysResult<i64> {
        self.process(ProcessCall::Ptrace(pid, request))
    }

    /// Who changed state, and how. `None` if nobody has.
    pub fn wait(&self, pid: i32, block: bool) -> SysResult<Option<(i32, ExitStatus)>> {
        let reply = self.call(&Call::Process(ProcessCall::Wait { pid, block }))?;
        if reply.value == 0 {
            return Ok(None);
        }
        let status = i32::from_le_bytes(reply.bytes.try_into().map_err(|_| Errno::EIO)?);
        Ok(Some((reply.value as i32, ExitStatus::from_raw(status))))
    }
}

/// An open file, closed when it is dropped.
pub struct File {
    sys: Sys,
    fd: Fd,
}

impl File {
    pub fn fd(&self) -> Fd {
        self.fd
    }

    pub fn pollable(&self) -> Option<OwnedFd> {
        self.sys.0.borrow().pollable(self.fd)
    }

    /// From a pipe: EAGAIN if it is empty.
    pub fn read(&self, length: usize) -> SysResult<Vec<u8>> {
        Ok(self.sys.call(&Call::Read { fd: self.fd, offset: None, length })?.bytes)
    }

    /// One `pread`, which may be short.
    pub fn read_at(&self, offset: u64, length: usize) -> SysResult<Vec<u8>> {
        Ok(self.sys.call(&Call::Read { fd: self.fd, offset: Some(offset), length })?.bytes)
    }

    /// One `pwrite`, which may be short.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> SysResult<usize> {
        Ok(self.sys.call(&Call::Write { fd: self.fd, offset, bytes: bytes.into() })?.value as usize)
    }

    /// `pointee` is where the argument holds a pointer, and the buffer to point it at. On success both are
    /// as the kernel left them.
    pub fn ioctl(
        &self,
        request: u32,
        argument: &mut [u8],
        pointee: Option<(usize, &mut [u8])>,
    ) -> SysResult<i64> {
        let reply = self.sys.call(&Call::Ioctl {
            fd: self.fd,
            request,
            argument: argument.to_vec(),
            pointee: pointee.as_ref().map(|(at, bytes)| Pointee { at: *at, bytes: bytes.to_vec() }),
        })?;
        let buffer = pointee.map_or(&mut [][..], |(_, bytes)| bytes);
        if reply.bytes.len() != argument.len() + buffer.len() {
            return Err(Errno::EIO);
        }
        let (first, second) = reply.bytes.split_at(argument.len());
        argument.copy_from_slice(first);
        buffer.copy_from_slice(second);
        Ok(reply.value)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // Linux frees the descriptor whatever `close` returns.
        let _ = self.sys.call(&Call::Close(self.fd));
    }
}
