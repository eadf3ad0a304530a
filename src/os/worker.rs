//! Splits the process in two, so that a GPU is released even after SIGKILL of the one that the user started.
//!
//! That one only supervises: it passes signals on, and ends as the worker does. The worker gets SIGTERM if it dies.

use nix::libc::{self, c_int};
use nix::sys::prctl;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Pid};

use super::call::SysResult;
use super::error::failed;
use crate::model::Result;

const TAKEN: [Signal; 5] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGCHLD];

/// Returns only in the worker. Call it before any thread is started.
pub fn fork() -> Result<()> {
    split().map_err(failed("start a worker process"))
}

#[allow(unsafe_code)]
fn split() -> SysResult<()> {
    extern "C" fn do_nothing(_: c_int) {}
    let (supervisor, taken) = (Pid::this(), SigSet::from_iter(TAKEN));
    let mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: there is one thread, so the child may do anything.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        std::process::exit(supervise(child, &SignalFd::new(&taken)?)?);
    }
    // The terminal's Ctrl-\ and Ctrl-Z reach us too. Unlike SIG_IGN, a handler is not passed on to a client.
    let nothing = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
    for signal in [Signal::SIGQUIT, Signal::SIGTSTP] {
        // SAFETY: the handler does nothing.
        unsafe { signal::sigaction(signal, &nothing) }?;
    }
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    if Pid::parent() != supervisor {
        signal::raise(Signal::SIGTERM)?;
    }
    mask.thread_set_mask()
}

/// Returns the worker's exit status, unless the signal that has ended the worker ends us too.
fn supervise(worker: Pid, signals: &SignalFd) -> SysResult<i32> {
    loop {
        let Some(taken) = signals.read_signal()? else { continue };
        match Signal::try_from(taken.ssi_signo as c_int)? {
            Signal::SIGCHLD => {}
            // The terminal has sent it to the worker as well.
            Signal::SIGINT if taken.ssi_code == libc::SI_KERNEL => {}
            Signal::SIGQUIT => signal::kill(worker, Signal::SIGTERM)?,
            signal => signal::kill(worker, signal)?,
        }
        match waitpid(worker, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, status) => return Ok(status),
            WaitStatus::Signaled(_, signal, _) => {
                SigSet::from(signal).thread_unblock()?;
                return signal::raise(signal).map(|()| 128 + signal as i32);
            }
            _ => {}
        }
    }
}

/// Whether a signal that is blocked has come.
#[allow(unsafe_code)]
pub fn is_pending(signal: Signal) -> bool {
    let mut pending = *SigSet::empty().as_ref();
    // SAFETY: `pending` is a valid set, and outlives both calls.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal as c_int) == 1 }
}
