//! Signals, which the protocol numbers its own way (`include/gdb/signals.def`).

pub use nix::sys::signal::Signal::{self, *};

use crate::model::{Exit, Reason};

/// Each signal has the number of its place, counted from 1. Linux lacks two of them.
const NUMBERED: &str = "HUP INT QUIT ILL TRAP ABRT EMT FPE KILL BUS SEGV SYS PIPE ALRM TERM URG STOP TSTP CONT CHLD \
    TTIN TTOU IO XCPU XFSZ VTALRM PROF WINCH LOST USR1 USR2 PWR";

/// 0, which stands for no signal, if the protocol lacks it.
pub fn number(signal: Signal) -> u8 {
    NUMBERED.split(' ').position(|name| name == &signal.as_str()[3..]).map_or(0, |place| place as u8 + 1)
}

pub fn numbered(number: u8) -> Option<Signal> {
    format!("SIG{}", NUMBERED.split(' ').nth(usize::from(number).checked_sub(1)?)?).parse().ok()
}

/// A death by a signal that the protocol lacks is given as a shell's status.
pub fn exit_reply(exit: Exit) -> String {
    match exit {
        Exit::Signal(linux) if let Ok(signal @ 1..) = Signal::try_from(i32::from(linux)).map(number) => {
            format!("X{signal:02x}")
        }
        _ => format!("W{:02x}", exit.status()),
    }
}

pub fn of(reason: Reason) -> Signal {
    match reason {
        Reason::MemoryViolation => SIGSEGV,
        Reason::IllegalInstruction => SIGILL,
        Reason::FloatException => SIGFPE,
        Reason::Assert | Reason::FatalHalt => SIGABRT,
        Reason::EccError => SIGBUS,
        Reason::Step
        | Reason::Breakpoint
        | Reason::Watch
        | Reason::DebugTrap
        | Reason::Deadlock
        | Reason::Unavailable
        | Reason::Check => SIGTRAP,
    }
}
