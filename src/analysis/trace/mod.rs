//! Thread trace: running the hardware's unit, and making waves and instructions of its tokens.

mod path;
mod recording;
pub mod report;
mod session;
mod unit;

pub use path::Step;
pub use recording::{Recording, TracedWave};
pub use session::{Buffer, MAX_BUFFER, Session};
