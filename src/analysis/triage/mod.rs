//! What went wrong, from the waves of any back end and the evidence beside them.
//!
//! `group` sorts the waves by PC and state, with the `code` around each. `fault`, `loops` and `barrier` each
//! look for one kind of trouble, `verdict` weighs what they found, and `report` prints it.

mod access;
mod barrier;
mod code;
mod descriptor;
mod fault;
mod group;
mod loops;
mod pages;
mod report;
mod verdict;

pub use descriptor::{Descriptor, Kind};
pub use fault::{name_culprit, probe};
pub use verdict::triage;

use crate::model::{Result, WaveId};
use crate::target::Inspect;

/// The wave to show first, without reading any code: the gravest stop, else one whose registers can be
/// trusted, else one that a barrier may be waiting for. Of equals, the lowest id.
pub fn most_suspicious(gpu: &mut dyn Inspect) -> Result<Option<WaveId>> {
    let waves = gpu.all_waves()?.into_iter().rev();
    let worst =
        waves.max_by_key(|wave| (wave.stop.as_ref().map(|stop| stop.reason), wave.halted, !wave.in_barrier));
    Ok(worst.map(|wave| wave.id))
}

/// `1 wave`, `3 waves`.
fn waves(count: usize) -> String {
    format!("{count} wave{}", if count == 1 { "" } else { "s" })
}
