//! Starts the program below a keeper: a second process of ours, which cleans up however either side ends.
//!
//! The keeper is the program's parent, and adopts its orphans. When the program ends, or we do, it kills all that
//! is left and removes the temporary files. Without us a process under the filter could not even open a file.

use std::convert::Infallible;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid, setpgid};

use super::filter;
use super::listener::Listener;
use super::memory::AddressSpace;
use super::tree::Tree;
use crate::model::{Error, Result};

/// The program. Dropping it kills it, with all that it has started.
pub struct Child {
    pub pid: i32,
    name: String,
    pub keeper: Pid,
    /// The keeper sends the program's status here, and takes our end's closing as the order to kill.
    link: UnixStream,
    /// The program sends its listener here, waits for a byte, and sends the error of an `execve` that fails.
    gate: UnixStream,
}

impl Child {
    /// The program waits just before its `execve`, so that a tracer can seize it.
    ///
    /// `command` must not have `Stdio::null`, which is opened when the filter is on and nobody answers yet.
    #[allow(unsafe_code)]
    pub fn spawn(command: Command, tree: Tree) -> Result<(Self, Listener)> {
        filter::check_support()?;
        let name = command.get_program().display().to_string();
        let failed = |error: std::io::Error| Error::System(format!("cannot start a process: {error}"));
        let (link, keeper_link) = UnixStream::pair().map_err(failed)?;
        let (gate, program_gate) = UnixStream::pair().map_err(failed)?;
        // SAFETY: the child makes system calls and allocates, which libc keeps safe across `fork`. It takes no
        // other lock but that of the environment, which nothing here writes, and it never returns.
        let keeper = match unsafe { fork() }.map_err(|error| failed(error.into()))? {
            ForkResult::Parent { child } => child,
            ForkResult::Child => {
                drop((link, gate));
                let _ = keep(command, keeper_link, program_gate, tree.folder());
                exit(0)
            }
        };
        drop((keeper_link, program_gate));
        let mut child = Self { pid: 0, name, keeper, link, gate };
        let listener = child.receive_listener().map_err(|error| failed(error.into()))?;
        AddressSpace::open(child.pid).map_err(|_| {
            Error::System(
                "cannot reach the memory of a child process: set kernel.yama.ptrace_scope to 1".into(),
            )
        })?;
        Ok((child, Listener::new(listener, tree)))
    }

    #[allow(unsafe_code)]
    fn receive_listener(&mut self) -> Result<OwnedFd, Errno> {
        let (mut pid, mut space) = ([0; 4], nix::cmsg_space!(i32));
        let mut data = [IoSliceMut::new(&mut pid)];
        let message =
            recvmsg::<()>(self.gate.as_raw_fd(), &mut data, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
        let Some(ControlMessageOwned::ScmRights(descriptors)) = message.cmsgs()?.next() else {
            return Err(Errno::ECHILD);
        };
        self.pid = i32::from_ne_bytes(pid);
        // SAFETY: `recvmsg` has just made this descriptor.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptors[0]) })
    }

    /// Lets the program go, and waits for its `execve`.
    pub fn start(&mut self) -> Result<()> {
        let mut error = [0; 4];
        match self.gate.write_all(&[0]).and_then(|()| self.gate.read_exact(&mut error)) {
            Ok(()) => {
                let cause = Errno::from_raw(i32::from_ne_bytes(error)).desc();
                Err(Error::Input(format!("cannot run {}: {cause}; check its path and mode", self.name)))
            }
            Err(_) => Ok(()),
        }
    }

    /// Waits until the program and all that it started have gone. The status is as a shell gives it.
    pub fn wait(&mut self) -> u8 {
        // The program does not survive a keeper that was killed.
        let mut status = [128 + Signal::SIGKILL as u8];
        let _ = self.link.read_exact(&mut status);
        status[0]
    }
}

impl AsFd for Child {
    /// Readable when `wait` will not block.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.link.as_fd()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.link.shutdown(Shutdown::Both);
        // The keeper cannot reap a thread that we still trace. If one is left, it finishes once we have gone.
        let deadline = Instant::now() + Duration::from_secs(10);
        while waitpid(self.keeper, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive)
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Ends a forked copy of this process, without the destructors and buffers of the original.
#[allow(unsafe_code)]
fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(status) }
}

/// The keeper's whole life.
#[allow(unsafe_code)]
fn keep(command: Command, mut link: UnixStream, gate: UnixStream, folder: &Path) -> Result<(), Errno> {
    prctl::set_child_subreaper(true)?;
    SigSet::all().thread_block()?;
    let children = SignalFd::with_flags(&Signal::SIGCHLD.into(), nix::sys::signalfd::SfdFlags::SFD_CLOEXEC)?;
    // SAFETY: this process has one thread.
    let program = match unsafe { fork() }? {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            let _ = become_program(command, gate);
            exit(127)
        }
    };
    // Whoever kills wavestub by its name or its process group must miss the keeper.
    let _ = prctl::set_name(c"exec-keeper");
    let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
    drop(gate);
    let status = loop {
        let mut events = [link.as_fd(), children.as_fd()].map(|file| PollFd::new(file, PollFlags::POLLIN));
        let _ = poll(&mut events, PollTimeout::NONE);
        if events[0].any() == Some(true) {
            break None;
        }
        let _ = children.read_signal();
        if let Some((_, status)) = std::iter::from_fn(|| reap(libc::WNOHANG)).find(|&(pid, _)| pid == program)
        {
            break status.code().or(status.signal().map(|signal| 128 + signal));
        }
    };
    // The death of each child makes its children ours.
    loop {
        children_of(getpid()).for_each(|child| _ = kill(child, Signal::SIGKILL));
        if reap(0).is_none() {
            break;
        }
    }
    let _ = std::fs::remove_dir_all(folder);
    status.inspect(|&status| _ = link.write_all(&[status as u8]));
    Ok(())
}

/// nix's `waitpid` loses the status of a child that a real-time signal killed.
#[allow(unsafe_code)]
fn reap(flags: i32) -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(-1, &mut status, flags) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

pub fn children_of(parent: Pid) -> impl Iterator<Item = Pid> {
    let own = parent.to_string();
    std::fs::read_dir("/proc").into_iter().flatten().filter_map(move |entry| {
        let entry = entry.ok()?;
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The state and the parent follow the name, which may hold anything.
        (String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)? == own)
            .then(|| Pid::from_raw(pid))
    })
}

fn become_program(mut command: Command, mut gate: UnixStream) -> std::io::Result<Infallible> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let listener = filter::install()?;
    let (pid, descriptors) = (getpid().as_raw().to_ne_bytes(), [listener.as_raw_fd()]);
    let rights = [ControlMessage::ScmRights(&descriptors)];
    sendmsg::<()>(gate.as_raw_fd(), &[IoSlice::new(&pid)], &rights, MsgFlags::empty(), None)?;
    drop(listener);
    gate.read_exact(&mut [0])?;
    SigSet::empty().thread_set_mask()?;
    let error = command.exec();
    gate.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes())?;
    Err(error)
}
