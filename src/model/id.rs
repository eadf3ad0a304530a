//! What names a wave and a lane.

/// Rises from 1 and is never reused, unlike a hardware slot. Below 2^24.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WaveId(pub u32);

/// One lane of one wave: what source-level variables are shown for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Focus {
    pub wave: WaveId,
    pub lane: u8,
}
