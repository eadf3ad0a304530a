//! The simulator as a back end, with history.

pub mod capture;
mod events;
mod execute;
mod history;
mod host;
mod inspect;
mod marks;
mod mismatch;
mod plan;
mod preview;
mod program;
mod recall;
mod registers;
mod replay;
mod resume;
mod rewind;
mod simulator;

pub use history::DEFAULT_HISTORY_BYTES;
pub use preview::offloaded_code;
pub use program::Program;
pub use simulator::Simulator;

#[cfg(test)]
mod tests;
