//! Child processes that do not outlive us.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// How long a child may take to clean up after SIGTERM.
const GRACE: Duration = Duration::from_secs(10);

/// Starts a child that gets SIGTERM when the calling thread ends, even by SIGKILL.
#[allow(unsafe_code, reason = "the signal must be asked for between fork and exec")]
pub fn spawn_tied(command: &mut Command) -> io::Result<Child> {
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) }.spawn()
}

/// The child must not have been waited for, or its id could be another process's.
pub fn signal(child: &Child, signal: Signal) {
    let _ = kill(Pid::from_raw(child.id() as i32), signal);
}

/// For a child that leads a process group, and has not been waited for.
pub fn kill_group(child: &Child) {
    let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
}

/// Ends a child with SIGTERM, or with SIGKILL if that takes too long.
pub fn end(child: &mut Child) {
    if matches!(child.try_wait(), Ok(None)) {
        signal(child, Signal::SIGTERM);
    }
    let start = Instant::now();
    while matches!(child.try_wait(), Ok(None)) && start.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = child.kill();
    let _ = child.wait();
}
