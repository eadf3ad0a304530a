//! SQ thread trace: the tokens that a shader engine writes, as `regdb/sqtt.json` lays them out.

mod class;
mod format;
mod stream;

pub use class::Class;
pub use format::{Format, Kind, Part};
pub use stream::{Reader, Token, Writer};

/// The unit of SQ_THREAD_TRACE_WPTR. The last line of a buffer stays unwritten.
pub const LINE: u64 = 32;
/// The unit of a buffer's address and size.
pub const PAGE: u64 = 4096;
