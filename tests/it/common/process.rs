//! Runs programs, and fails the test if one crashes, panics or hangs.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use super::paths::WAVESTUB;

/// Only there to end a hang: no test measures time.
pub const DEADLINE: Duration = Duration::from_secs(180);

const CRASH_SIGNALS: [Signal; 5] =
    [Signal::SIGSEGV, Signal::SIGABRT, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE];
const PANIC_STATUS: i32 = 101;

/// What Rust, gdb, lldb and Python print as they fail. A client's status is lost when wavestub starts it.
const CRASH_TEXTS: [&str; 7] = [
    " panicked at ",
    "A problem internal to GDB",
    "A fatal error internal to GDB",
    "Fatal signal:",
    "PLEASE submit a bug report",
    "Stack dump:",
    "Traceback (most recent call last)",
];

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Collects output in a file, which unlike a pipe never fills and can be read while the program runs.
pub struct Capture(NamedTempFile);

impl Capture {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().append(true).tempfile().unwrap())
    }

    pub fn stream(&self) -> File {
        self.0.as_file().try_clone().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.0).unwrap()).into_owned()
    }
}

/// Tries until there is an answer; `None` after the deadline.
pub fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < DEADLINE {
        if let Some(answer) = attempt() {
            return Some(answer);
        }
        std::thread::sleep(Duration::from_millis(2).max(start.elapsed() / 100));
    }
    None
}

/// The exit status, or 128 plus the signal. `None` if the child hung and was killed.
fn status_of(child: &mut Child) -> Option<i32> {
    let Some(status) = poll(|| child.try_wait().unwrap()) else {
        child.kill().unwrap();
        return None;
    };
    status.code().or(status.signal().map(|signal| 128 + signal))
}

/// The exit status, or 128 plus the signal.
#[track_caller]
pub fn wait(child: &mut Child) -> i32 {
    status_of(child).expect("the program hangs")
}

#[track_caller]
pub fn assert_no_crash(status: i32, output: &str) {
    let crashed = status == PANIC_STATUS || CRASH_SIGNALS.iter().any(|&signal| status == 128 + signal as i32);
    let said_so = CRASH_TEXTS.iter().any(|text| output.contains(text));
    assert!(!crashed && !said_so, "the program crashed, with status {status}:\n{output}");
}

pub fn spawn(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}; run scripts/test"))
}

#[track_caller]
fn finish(command: &mut Command, stdout: &Capture, stderr: &Capture) -> i32 {
    let status = status_of(&mut spawn(command.stdout(stdout.stream()).stderr(stderr.stream())));
    status.unwrap_or_else(|| panic!("{command:?} hangs:\n{}", stderr.text()))
}

/// As `run`, for a program that is meant to crash. The caller asserts how it does.
#[track_caller]
pub fn run_to_crash(command: &mut Command) -> Outcome {
    let (stdout, stderr) = (Capture::new(), Capture::new());
    let status = finish(command, &stdout, &stderr);
    Outcome { status, stdout: stdout.text(), stderr: stderr.text() }
}

#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    let outcome = run_to_crash(command);
    assert_no_crash(outcome.status, &outcome.stderr);
    outcome
}

/// Standard output and standard error as a terminal would show them.
#[track_caller]
pub fn transcript(command: &mut Command) -> String {
    let both = Capture::new();
    let status = finish(command.stdin(Stdio::null()), &both, &both);
    let text = both.text();
    assert_no_crash(status, &text);
    text
}

#[track_caller]
pub fn wavestub(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
    run(Command::new(WAVESTUB).args(args).stdin(Stdio::null()))
}
