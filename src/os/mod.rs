//! The one seam between the live back ends and Linux.
//!
//! Every system call is a plain value, [`Call`], that a [`Kernel`] answers with a [`Reply`]. So a run can be
//! recorded, replayed, counted or sabotaged by one small wrapper, and a simulated driver can stand below.

mod file;
#[cfg(test)]
pub mod headers;
pub mod kfd;
mod linux;
mod process;
pub mod record;

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

pub use file::FileBytes;
pub use nix::errno::Errno;
pub use process::{ProcessCall, Ptrace};
use serde::{Deserialize, Serialize};

pub type SysResult<T> = Result<T, Errno>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fd(pub i32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// For reading, and for writing too if `write` is set. Never creates.
    Open {
        path: String,
        write: bool,
    },
    Close(Fd),
    /// `pread`, or `read` without an offset.
    Read {
        fd: Fd,
        offset: Option<u64>,
        length: usize,
    },
    Write {
        fd: Fd,
        offset: u64,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
    /// The reply's bytes are the argument and then the pointee, as the kernel left them.
    Ioctl {
        fd: Fd,
        request: u32,
        #[serde(with = "hex")]
        argument: Vec<u8>,
        pointee: Option<Pointee>,
    },
    /// The whole of a file, such as a sysfs attribute.
    ReadFile(String),
    /// The reply's bytes are the sorted names, each ended by a NUL.
    ReadDir(String),
    /// The reply's bytes are the read end and the write end, as `pipe2` gives them. Neither blocks.
    Pipe,
    Sleep(Duration),
    /// The reply's value is in microseconds, and never falls.
    Clock,
    Process(ProcessCall),
}

/// A buffer that an ioctl's argument points to. The pointer itself stays 0, so that records repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pointee {
    /// Where in the argument the 64-bit pointer belongs.
    pub at: usize,
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub value: i64,
    #[serde(with = "hex", default, skip_serializing_if = "Vec::is_empty")]
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn value(value: i64) -> Self {
        Self { value, bytes: Vec::new() }
    }

    pub fn bytes(bytes: Vec<u8>) -> Self {
        Self { value: 0, bytes }
    }

    pub fn names(names: impl IntoIterator<Item = String>) -> Self {
        let sorted: std::collections::BTreeSet<String> = names.into_iter().collect();
        Self::bytes(sorted.into_iter().flat_map(|name| (name + "\0").into_bytes()).collect())
    }

    pub fn pipe(ends: [Fd; 2]) -> Self {
        Self::bytes(ends.iter().flat_map(|end| end.0.to_le_bytes()).collect())
    }
}

pub trait Kernel {
    fn call(&mut self, call: &Call) -> SysResult<Reply>;

    /// A descriptor of the host that is readable when `fd` is, if there is one.
    fn pollable(&self, _fd: Fd) -> Option<OwnedFd> {
        None
    }
}

/// A shared handle on a kernel, with a typed method for each call.
#[derive(Clone)]
pub struct Sys(Rc<RefCell<dyn Kernel>>);

impl Sys {
    pub fn new(kernel: impl Kernel + 'static) -> Self {
        Self(Rc::new(RefCell::new(kernel)))
    }

    pub fn linux() -> Self {
        Self::new(linux::Linux::default())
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

    /// The time since some fixed moment.
    pub fn clock(&self) -> SysResult<Duration> {
        Ok(Duration::from_micros(self.call(&Call::Clock)?.value as u64))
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

/// One thing that a live route needs from this machine.
pub struct Check {
    pub what: String,
    /// What was found, or the cause and the remedy.
    pub outcome: Result<String, String>,
}
