//! What every check is shown.

use crate::model::WaveId;
use crate::sim::dispatch::Dispatch;
use crate::sim::exec::Access;
use crate::target::Tick;

/// A wave, and how many instructions it has retired.
pub type Point = (WaveId, u64);

/// An instruction that a wave is about to run.
pub struct Site<'a> {
    pub point: Point,
    /// The wave's, within its workgroup.
    pub index: u8,
    /// How often the wave has signalled the barrier, and how often it has waited for it.
    pub signals: u64,
    pub waits: u64,
    pub pc: u64,
    pub exec: u64,
    pub tick: Tick,
    pub accesses: &'a [Access],
    pub dispatch: &'a Dispatch,
}
