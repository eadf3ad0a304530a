//! Thread trace: running the hardware's unit, and making waves and instructions of its tokens.

mod path;
mod recording;
pub mod report;
mod unit;

pub use path::{Step, rebuild};
pub use recording::{Recording, TracedWave};
pub use unit::{Engine, Setup, Unit};

/// The largest buffer of one shader engine, in bytes.
pub const MAX_BUFFER: u64 = 256 << 20;
