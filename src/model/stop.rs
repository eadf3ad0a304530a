//! Why waves stop, and what else a running target reports.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::{Address, WaveId};

/// Ordered from the least suspicious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    /// One instruction has run.
    Step,
    /// The wave ran `Execute::breakpoint_word`. Its PC is back on that word.
    Breakpoint,
    /// The wave accessed watched memory. Its PC is past the access.
    Watch,
    /// `s_trap 3`, or a trap with no other meaning. Its PC is past the trap.
    DebugTrap,
    /// No wave can ever move again.
    Deadlock,
    /// A `--check` finding. Its PC is on the guilty instruction, which runs if the wave is resumed.
    Check,
    /// The next instruction needs what a resumed snapshot lacks. Its PC is on that instruction.
    Unavailable,
    /// The hardware halted the wave for good, and its source does not say why.
    FatalHalt,
    /// `s_trap 2`.
    Assert,
    FloatException,
    IllegalInstruction,
    MemoryViolation,
    /// The wave used data with an error that could not be corrected.
    EccError,
}

impl Reason {
    /// Whether the program is at fault, as opposed to the debugger having asked for the stop.
    pub fn is_fault(self) -> bool {
        self >= Self::Deadlock
    }

    fn title(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Breakpoint => "breakpoint",
            Self::Watch => "watchpoint",
            Self::DebugTrap => "debug trap",
            Self::Deadlock => "deadlock",
            Self::Check => "check failed",
            Self::Unavailable => "unavailable",
            Self::FatalHalt => "fatal halt",
            Self::EccError => "ECC error",
            Self::Assert => "assert trap",
            Self::FloatException => "float exception",
            Self::IllegalInstruction => "illegal instruction",
            Self::MemoryViolation => "memory violation",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub reason: Reason,
    /// The rest of the sentence for the user, naming lanes, address or bytes. May be empty.
    pub detail: String,
    /// The guilty instruction, where the source knows it for certain.
    pub instruction: Option<u64>,
    /// The lanes that are to blame; 0 if unknown.
    pub lanes: u64,
    /// What the first of those lanes accessed. For `Watch`, an address inside the watched range.
    pub address: Option<Address>,
    /// For a failed check, what would fix it.
    pub fix: Option<String>,
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self { reason, detail: String::new(), instruction: None, lanes: 0, address: None, fix: None }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason.title())?;
        if self.detail.is_empty() { Ok(()) } else { write!(f, ": {}", self.detail) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Stopped(WaveId, Stop),
    /// The plan's stepped wave, or a wave of `Run::Only`, has ended. Other waves end silently.
    Ended(WaveId),
    /// Every wave that the plan lets run waits for one that it holds. A back end that cannot tell says nothing.
    Stalled,
    /// `Inspect::code_objects` has changed, and none of the new code has run yet.
    CodeChanged,
    /// The kernel or the process has ended.
    Exited(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    /// The signal that ended the process, by Linux's number.
    Signal(u8),
}

impl Exit {
    /// As a shell gives it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(number) => 128 + number,
        }
    }
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(number) => Self::Signal(number as u8),
            None => Self::Code(status.code().unwrap_or(1) as u8),
        }
    }
}
