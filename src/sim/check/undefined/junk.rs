//! The undefined part of one lane's dword, and where it came from.

use crate::sim::check::register_id::RegisterId;
use crate::sim::exec::Segment;

/// A place that nothing had written.
#[derive(Clone, Copy)]
pub enum Source {
    Register(RegisterId),
    Lds(u32),
    Private(u32),
    Global(u64),
}

impl Source {
    pub fn in_memory(segment: Segment, address: u64) -> Self {
        match segment {
            Segment::Global => Self::Global(address),
            Segment::Lds => Self::Lds(address as u32),
            Segment::Private { .. } => Self::Private(address as u32),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Junk {
    pub bits: u32,
    pub source: Source,
    /// The instruction that read it there, and for which lane.
    pub pc: u64,
    pub lane: u8,
    /// Whether arithmetic has been done on it. Padding is as a rule only moved.
    pub is_computed: bool,
}

impl Junk {
    pub const NONE: Self = Self::new(0, Source::Lds(0), 0, 0);

    pub const fn new(bits: u32, source: Source, pc: u64, lane: u8) -> Self {
        Self { bits, source, pc, lane, is_computed: false }
    }

    #[inline]
    pub fn with_bits(self, bits: u32) -> Self {
        Self { bits, ..self }
    }

    #[inline]
    pub fn any(self) -> Option<Self> {
        (self.bits != 0).then_some(self)
    }

    /// The bits of both. The origin is the first's, if that has any.
    #[inline]
    pub fn or(self, other: Self) -> Self {
        self.any().unwrap_or(other).with_bits(self.bits | other.bits)
    }
}
