//! The signals that end the process, and the temporary files that must not outlive it.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

/// How long an event loop gets to act on a signal. It may be stuck, as in a save to a pipe that nobody reads.
const GRACE: Duration = Duration::from_secs(5);

/// What SIGINT, SIGTERM, SIGHUP and SIGQUIT do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// They remove the temporary files and end the process.
    Immediate,
    /// The same, unless the event loop ends the process first. If we started a client, SIGINT is meant for it.
    Graceful { has_client: bool },
    /// They are left to the caller, which has a GPU to release.
    Deferred,
}

struct State {
    policy: Policy,
    temporary: Vec<PathBuf>,
}

static STATE: Mutex<State> = Mutex::new(State { policy: Policy::Immediate, temporary: Vec::new() });

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn set_policy(policy: Policy) {
    state().policy = policy;
    watch_signals();
}

/// No signal but SIGKILL ends the process during `work`, which must not create or drop a `Temporary`.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    watch_signals();
    let _state = state();
    work()
}

/// A file, socket or folder that is removed when this is dropped or a signal ends the process.
pub struct Temporary(PathBuf);

impl Temporary {
    /// `create` returns the path that it has made, and anything else that its caller needs.
    pub fn create<T>(create: impl FnOnce() -> std::io::Result<(T, PathBuf)>) -> std::io::Result<(T, Self)> {
        watch_signals();
        let mut state = state();
        let (value, path) = create()?;
        state.temporary.push(path.clone());
        Ok((value, Self(path)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let mut state = state();
        remove(&self.0);
        state.temporary.retain(|path| *path != self.0);
    }
}

fn remove(path: &Path) {
    let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
}

/// Until this is called the signals keep their default action, which is right while there is nothing to remove.
fn watch_signals() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let wanted = [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter().filter(|&signal| !is_ignored(signal));
        let Ok(mut signals) = Signals::new(wanted) else { return };
        // The thread inherits a full mask, so that it takes no signal that the main thread has blocked.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
        std::thread::spawn(move || signals.forever().for_each(act_on));
        let _ = mask.and_then(|mask| mask.thread_set_mask());
    });
}

fn act_on(signal: i32) {
    let policy = state().policy;
    match (policy, signal) {
        (Policy::Deferred, _) | (Policy::Graceful { has_client: true }, SIGINT) => return,
        (Policy::Immediate, _) | (_, SIGQUIT) => {}
        (Policy::Graceful { .. }, _) => std::thread::sleep(GRACE),
    }
    let state = state();
    state.temporary.iter().for_each(|path| remove(path));
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

/// As `nohup` leaves SIGHUP, and a script's `&` SIGINT. The mask is in proc_pid_status(5).
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
