//! What is remembered of one access by one wave.

use crate::model::WaveId;
use crate::sim::exec::Direction;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    /// The same by the scalar unit, for all lanes.
    ScalarRead,
    /// An atomic or volatile load.
    Poll,
    /// On most chips an atomic store is this too.
    Write,
    /// An atomic or volatile store.
    Signal,
    Update,
    /// A swap or a compare-and-swap, as takes a lock that a plain store frees.
    Swap,
}

impl Use {
    #[inline]
    pub fn direction(self) -> Direction {
        match self {
            Self::Read | Self::ScalarRead | Self::Poll => Direction::Read,
            Self::Write | Self::Signal => Direction::Write,
            Self::Update | Self::Swap => Direction::Atomic,
        }
    }

    /// Whether the two need an order.
    #[inline]
    pub fn conflicts(self, other: Self) -> bool {
        let one_way = |a, b| {
            matches!(
                (a, b),
                (Self::Read | Self::ScalarRead, Self::Write | Self::Signal | Self::Update)
                    | (Self::Write, Self::Write | Self::Signal | Self::Update)
            )
        };
        one_way(self, other) || one_way(other, self)
    }
}

#[derive(Clone, Copy)]
pub struct Stamp {
    /// How many instructions the wave had retired.
    pub retired: u32,
    pub wave: WaveId,
    /// The low half of the instruction's address.
    pub pc: u32,
    /// How many barriers the wave had signalled.
    pub signals: u32,
    pub usage: Use,
    /// For each lane.
    pub bytes: u8,
    /// How many instructions before it the oldest store to global memory was that the wave had not waited for.
    pub unfenced: u8,
    /// Whether the wave had acquired anything.
    pub has_acquired: bool,
}

/// A wave, as far as barriers order it.
#[derive(Clone, Copy)]
pub struct Viewer {
    pub wave: WaveId,
    /// The id of its workgroup's wave 0, and how many waves that has.
    pub first: WaveId,
    pub waves: u32,
    /// How many barriers it has waited for.
    pub waits: u32,
    /// When it last stored to LDS or global memory.
    pub last_store: u32,
}

impl Viewer {
    #[inline]
    pub fn is_near(&self, stamp: &Stamp) -> bool {
        stamp.wave.0.wrapping_sub(self.first.0) < self.waves
    }

    /// Whether it is a read of this wave, with no barrier and no store since.
    #[inline]
    pub fn has_just_read(&self, stamp: &Stamp) -> bool {
        stamp.wave == self.wave
            && stamp.signals >= self.waits
            && stamp.usage.direction() == Direction::Read
            && stamp.retired >= self.last_store
    }

    /// Whether an earlier access needs an order with one of this wave, and no barrier gives it.
    #[inline]
    pub fn is_rival(&self, stamp: &Stamp, usage: Use) -> bool {
        stamp.usage.conflicts(usage) && !self.follows(stamp)
    }

    /// An access comes first if its wave signalled a barrier after it that the viewer has since waited for.
    #[inline]
    pub fn follows(&self, stamp: &Stamp) -> bool {
        stamp.wave == self.wave || self.is_near(stamp) && stamp.signals < self.waits
    }
}
