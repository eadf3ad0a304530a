//! The program's CPU threads, as run control needs them. A thread is known by its Linux thread id.

use std::ops::Range;
use std::path::PathBuf;

use crate::model::{Result, Watch};

/// gdb's number for rip.
pub const HOST_PC: usize = 16;

/// One line of `/proc/PID/maps`.
pub struct HostMapping {
    pub range: Range<u64>,
    /// Some of `r`, `w` and `x`.
    pub permissions: String,
    pub name: String,
}

/// The executable or a shared library.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostModule {
    pub path: PathBuf,
    pub range: Range<u64>,
    pub load_bias: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostStop {
    Step,
    /// The thread's PC is back on the breakpoint.
    Breakpoint,
    /// The thread has accessed the watchpoint that covers this address.
    Watch(u64),
    Signal(i32),
    /// `modules` has changed, and none of the new code has run yet.
    ModulesChanged,
}

/// What a client asks of the threads in one resume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostPlan {
    /// This thread runs one instruction, and more while its PC is in the range.
    pub step: Option<(i32, Range<u64>)>,
    /// The threads that run, the stepped one among them. `None` for all, new ones included.
    pub only: Option<Vec<i32>>,
    /// Threads with the signal that each is to get. A reported signal that is not handed back is dropped.
    pub signals: Vec<(i32, i32)>,
}

impl HostPlan {
    pub fn admits(&self, thread: i32) -> bool {
        self.only.as_ref().is_none_or(|threads| threads.contains(&thread))
    }
}

/// The cycle is `plan`, `resume`, `next_stop` after each `Execute::poll`, and `halt`. Breakpoints are in memory
/// only between `resume` and `halt`.
pub trait HostThreads {
    /// Halts the threads, which from now on run only when resumed. False if they have no state to show, as on a
    /// simulated process; they then run on, and no other method may be called.
    fn take_control(&mut self) -> Result<bool>;

    /// The main thread comes first.
    fn threads(&self) -> Vec<i32>;

    fn name(&self, thread: i32) -> String;

    /// The executable comes first.
    fn modules(&self) -> &[HostModule];

    fn mappings(&self) -> Vec<HostMapping>;

    /// By gdb's numbers for x86-64. `None` if it is unavailable.
    fn register(&mut self, thread: i32, number: usize) -> Option<Vec<u8>>;

    fn write_register(&mut self, thread: i32, number: usize, bytes: &[u8]) -> Result<()>;

    /// Fills a prefix of `buffer` and returns its length.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize;

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Replaces the watchpoints. Those of `wanted` that do not fit beside `needed` are left out.
    fn set_watches(&mut self, needed: &[Watch], wanted: &[Watch]) -> Result<()>;

    fn plan(&mut self, plan: &HostPlan);

    /// Lets the plan's threads run, or all of them. It may be called again while they do.
    fn resume(&mut self, breakpoints: &[u64], all: bool) -> Result<()>;

    /// The oldest stop of a thread that the plan admits.
    fn next_stop(&mut self) -> Option<(i32, HostStop)>;

    /// Signals and watchpoint hits that are yet to be reported stay. A breakpoint is simply hit again.
    fn halt(&mut self) -> Result<()>;
}
