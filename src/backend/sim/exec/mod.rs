//! What each instruction does to a wave and to memory.

mod access;

pub use access::{Access, Direction, Fault, Memory, PRIVATE_APERTURE, SHARED_APERTURE, Segment, swizzle};

use super::wave::Wave;

/// How an instruction ended. Unless a variant says otherwise, the PC is on the next instruction to run.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Next,
    /// `s_barrier`: signal, then wait.
    Barrier,
    /// `s_barrier_signal` on the workgroup's barrier. With `is_first`, the caller sets SCC to whether it was.
    BarrierSignal {
        is_first: bool,
    },
    BarrierWait,
    /// `s_sleep`: a hint to run other waves.
    Sleep,
    /// `s_sendmsg` with this immediate, or the message of an `s_sendmsg_rtn`.
    Message(u16),
    /// HALT may have changed, or PRIV, or DEBUG_EN: `s_sethalt`, `s_setreg`, `s_sendmsghalt`.
    StateChanged,
    /// `s_rfe` has cleared PRIV and jumped.
    Returned,
    /// `s_endpgm`. The PC stays on it.
    End,
    /// `s_endpgm_saved`. The PC stays on it.
    EndSaved,
    /// `s_trap` with this id. The PC stays on it, and entering the handler is up to the caller.
    Trap(u8),
    /// The instruction has run, and raised enabled exceptions: bits in the order of TRAPSTS.EXCP, now set there.
    FloatException(u8),
    /// Nothing has changed, not even the PC.
    Fault(Box<Fault>),
    /// Illegal, or beyond this simulator. Nothing has changed, not even the PC.
    Unsupported,
}

/// An instruction made ready to run, for one chip and wave size. It does not depend on its address.
pub struct Op {
    bytes: u8,
}

impl Op {
    pub fn is_supported(&self) -> bool {
        false
    }

    #[inline]
    pub fn execute(&self, _wave: &mut Wave, _memory: &mut dyn Memory) -> Outcome {
        Outcome::Unsupported
    }

    pub fn accesses_memory(&self) -> bool {
        false
    }

    /// Shows what `execute` would access, and changes nothing.
    pub fn accesses(&self, _wave: &Wave, _each: &mut dyn FnMut(&Access)) {}

    /// The lanes in which `execute` would make a NaN from inputs that are not. Changes nothing.
    pub fn new_nans(&self, _wave: &Wave) -> u64 {
        0
    }
}
