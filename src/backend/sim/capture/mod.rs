//! Saves one launch of a program at its entry, with the memory that it can reach, for `run` to replay.

mod launch;
mod reach;

pub use launch::Launch;
pub use reach::{Block, ReadMemory};
