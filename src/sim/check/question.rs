//! What a check cannot tell from one instruction. Whoever runs the workgroup finds out by looking ahead, once for
//! each instruction in a dispatch, and then shows the instruction again.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::site::Point;
use crate::model::WaveId;
use crate::sim::exec::{Direction, Segment};

pub enum Question {
    /// The answer depends on workgroups that other threads are running, so this one must run again without them.
    Alone,
    /// Why does the wave read this place, or why did it, at this PC?
    Purpose { wave: WaveId, pc: u64, place: (Segment, u64) },
    /// The wave is about to read these bytes of LDS, which nothing has written. Will another wave write them before
    /// the next barrier?
    Overtakes { point: Point, pc: u64, bytes: Range<u64> },
}

/// Machine code has no atomic load from LDS, and often none from global memory. Only its use shows one.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Data,
    /// The wave waits for the value in a loop, or an acquire fence follows.
    Flag,
    /// It is the first guess of a compare-and-swap loop, from which compilers build the atomics that a chip lacks.
    Guess,
}

/// The other side of a race.
#[derive(Clone, Copy)]
pub struct OtherAccess {
    pub wave: WaveId,
    /// `None` for a scalar instruction.
    pub lane: Option<u8>,
    pub direction: Direction,
    pub pc: u64,
}

/// By PC.
#[derive(Clone, Default)]
pub struct Answers {
    pub purposes: FxHashMap<u64, Purpose>,
    /// With the read that asked.
    pub overtaken: FxHashMap<u64, Option<(Point, OtherAccess)>>,
}

impl Answers {
    pub fn purpose(&self, wave: WaveId, pc: u64, place: (Segment, u64)) -> Result<Purpose, Question> {
        self.purposes.get(&pc).copied().ok_or(Question::Purpose { wave, pc, place })
    }
}
