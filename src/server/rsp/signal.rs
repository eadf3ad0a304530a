//! Signals, which the protocol numbers its own way (`include/gdb/signals.def`).

pub use nix::sys::signal::Signal::{self, *};

use crate::model::Reason;

pub fn number(signal: Signal) -> u8 {
    match signal {
        SIGSTOP => 17,
        _ => signal as u8,
    }
}

pub fn of(reason: Reason) -> Signal {
    match reason {
        Reason::MemoryViolation => SIGSEGV,
        Reason::IllegalInstruction => SIGILL,
        Reason::FloatException => SIGFPE,
        Reason::Assert => SIGABRT,
        Reason::Step
        | Reason::Breakpoint
        | Reason::Watch
        | Reason::DebugTrap
        | Reason::Deadlock
        | Reason::Check => SIGTRAP,
    }
}
