//! Starting, tracing and ending the program under debug.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

use nix::libc;
use serde::{Deserialize, Serialize};

use super::linux::errno;
use super::{Call, Errno, Reply, Sys, SysResult};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessCall {
    /// The child is traced, and stops with SIGTRAP after its `exec`. The reply's value is its pid.
    /// Without `stdio` it reads nothing and prints to our standard error.
    Spawn {
        command: Vec<String>,
        environment: Vec<(String, String)>,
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
}

/// A signal of 0 delivers none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ptrace {
    Seize { options: i32 },
    Interrupt,
    Listen,
    Continue { signal: i32 },
    Detach { signal: i32 },
    PeekUser { offset: usize },
    PokeUser { offset: usize, value: u64 },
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
            Self::Spawn { ref command, ref environment, stdio } => {
                let (program, arguments) = command.split_first().ok_or(Errno::ENOENT)?;
                let mut child = Command::new(program);
                child.args(arguments).envs(environment.iter().cloned());
                if !stdio {
                    child.stdin(Stdio::null()).stdout(std::io::stderr());
                }
                // SAFETY: the closure makes one system call and allocates nothing.
                unsafe { child.pre_exec(|| Ok(nix::sys::ptrace::traceme()?)) };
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
                nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal).map(|()| Reply::default())
            }
        }
    }
}
