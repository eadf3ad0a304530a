//! Questions about the past, whose answers leave the present as it is.

use crate::model::{Focus, Location, Recollection, Result, WaveId, Writer};

/// Bytes whose last writer is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Sought {
    /// The wave whose registers, LDS or scratch they are in. The lane says which bit of a mask is of interest.
    pub focus: Focus,
    pub location: Location,
    /// What they hold just before the instruction of the moment `before`.
    pub bits: u64,
    pub before: u64,
    /// They are an f32 or an f64 in a VGPR or an AGPR, and a NaN or an infinity. The search may pass over carriers:
    /// the instructions that add to it or multiply it in place, and so only hand it on.
    pub passes_carriers: bool,
}

/// Moments are those of `Rewind`.
pub trait Recall {
    /// The question of what wrote at most eight bytes, as they are now.
    fn ask_about(&mut self, focus: Focus, location: Location) -> Result<Sought>;

    /// Searches a little further back, and moves `sought.before` there. `None` if there is more to search.
    fn find_writer(&mut self, sought: &mut Sought) -> Result<Option<Writer>>;

    /// The moment and the PC of at most `count` of the wave's last instructions, the oldest first.
    fn recent(&mut self, wave: WaveId, count: u64) -> Result<Vec<(u64, u64)>>;

    /// What the instructions of some moments did. They come in rising order.
    fn recollect(&mut self, moments: &[u64]) -> Result<Vec<Recollection>>;
}
