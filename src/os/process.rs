//! Starting, tracing and ending the program under debug.

use std::io::{IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

use nix::libc;
use nix::sys::ptrace;
use nix::sys::uio::{self, RemoteIoVec};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::linux::errno;
use super::{Call, Errno, Reply, Sys, SysResult};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessCall {
    /// The child is traced, and stops with SIGTRAP after its `exec`. The reply's value is its pid.
    /// Without `stdio` it reads nothing, prints to our standard error, and is spared the terminal's Ctrl-C.
    Spawn {
        command: Vec<String>,
        stdio: bool,
    },
    Ptrace(i32, Ptrace),
    /// `waitpid` with `__WALL`. The reply's value is the pid or 0, and its bytes are the status.
    Wait {
        pid: i32,
        block: bool,
    },
    Kill {
        pid: i32,
        signal: i32,
    },
    /// `process_vm_readv`. The reply's bytes stop where the first range fails.
    ReadMemory {
        pid: i32,
        ranges: Vec<Range<u64>>,
    },
    /// `process_vm_writev`. The reply's value is how many bytes were written.
    WriteMemory {
        pid: i32,
        ranges: Vec<Range<u64>>,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
}

/// A signal of 0 delivers none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ptrace {
    Seize {
        options: i32,
    },
    Interrupt,
    Listen,
    Continue {
        signal: i32,
    },
    Detach {
        signal: i32,
    },
    PeekUser {
        offset: usize,
    },
    /// The reply's value is the message: the id of a new thread or process.
    EventMessage,
}

impl Sys {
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

impl ProcessCall {
    /// nix's own `ptrace` and `waitpid` cannot carry real-time signals, which a tracer must pass on.
    #[allow(unsafe_code)]
    pub(super) fn on_linux(&self) -> SysResult<Reply> {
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

fn remote(ranges: &[Range<u64>]) -> Vec<RemoteIoVec> {
    let vector = |range: &Range<u64>| RemoteIoVec {
        base: range.start as usize,
        len: (range.end - range.start) as usize,
    };
    ranges.iter().map(vector).collect()
}
