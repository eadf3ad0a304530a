//! What the hook and the driver share. Both compile this file.

use core::sync::atomic::AtomicU64;

/// Where the `Log` is in the driver's file.
pub const OFFSET: u64 = 1 << 31;
pub const RECORDS: usize = 256;
pub const FRAMES: usize = 32;

/// Bits of `Log::options`: allocations are padded and freed late, and they are marked before the program has them.
pub const GUARDS: u64 = 1;
pub const MARKS: u64 = 2;

/// A ring. The driver reads it before each launch, so with no options the hook calls only when it is full.
#[repr(C)]
pub struct Log {
    pub options: AtomicU64,
    /// How many records, ever.
    pub written: AtomicU64,
    pub read: AtomicU64,
    pub records: [Record; RECORDS],
}

#[repr(C)]
pub struct Record {
    pub address: AtomicU64,
    /// Zero for a free.
    pub bytes: AtomicU64,
    pub padding: AtomicU64,
    /// Return addresses, innermost first, and then zeros.
    pub frames: [AtomicU64; FRAMES],
}

/// An ioctl that KFD lacks. Its argument is an operation and an address, which the answer replaces.
pub const NUMBER: u8 = 0xf0;
#[allow(dead_code, reason = "the hook uses it")]
pub const REQUEST: u32 = 3 << 30 | 16 << 16 | (b'K' as u32) << 8 | NUMBER as u32;

/// Every operation does this first.
pub const READ_LOG: u64 = 0;
/// Gives the address back if it is in quarantine, and else 0.
pub const FIND: u64 = 1;
/// Takes an allocation out of the quarantine if that is over its limit. Gives its address, or 0.
pub const TRIM: u64 = 2;
/// As `TRIM`, whatever the limit.
pub const EMPTY: u64 = 3;
