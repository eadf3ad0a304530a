//! What each shader engine's trace unit has in common with the others.

use crate::model::Slot;

/// The unit of SQ_THREAD_TRACE_WPTR. The last line of a buffer stays unwritten.
pub const LINE: u64 = 32;
/// The unit of a buffer's address and size.
pub const PAGE: u64 = 4096;

/// Whether two slots are in the same SIMD, each of its own engine. An engine traces the instructions of one SIMD.
pub fn same_simd(a: Slot, b: Slot) -> bool {
    (a.array, a.unit, a.simd) == (b.array, b.unit, b.simd)
}
