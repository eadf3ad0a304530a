//! The memories that a wave can reach.

use std::fmt;

use super::WaveId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Space {
    /// GPUVM.
    Global,
    /// The LDS of this wave's workgroup.
    Lds(WaveId),
    /// One lane's scratch, as the lane sees it: not swizzled, and from 0.
    Private(WaveId, u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub space: Space,
    pub offset: u64,
}

impl Address {
    pub fn global(offset: u64) -> Self {
        Self { space: Space::Global, offset }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.space {
            Space::Global => write!(f, "{:#x}", self.offset),
            Space::Lds(_) => write!(f, "local#{:#x}", self.offset),
            Space::Private(..) => write!(f, "private#{:#x}", self.offset),
        }
    }
}

/// Where LDS and scratch lie among flat addresses, as KFD sets them up (`kfd_flat_memory.c`).
pub const SHARED_APERTURE: u64 = 1 << 48;
pub const PRIVATE_APERTURE: u64 = 2 << 48;

/// The 48 bits that GPUVM translates. Pointers in SGPRs are sign-extended and PCs are not.
pub fn canonical(address: u64) -> u64 {
    address & ((1 << 48) - 1)
}

/// The same, but only if the other bits are their sign extension or zero. Any other address faults.
#[inline]
pub fn translated(address: u64) -> Option<u64> {
    (address >> 48 == 0 || address as i64 >> 47 == -1).then(|| canonical(address))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    Read,
    Write,
    Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    pub address: Address,
    pub bytes: u64,
    pub kind: WatchKind,
}
