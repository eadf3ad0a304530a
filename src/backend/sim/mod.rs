//! The simulator as a back end, with history.

mod device;
mod footprint;
mod history;
mod resume;
mod rewind;
mod simulator;

pub use history::DEFAULT_HISTORY_BYTES;
pub use simulator::Simulator;

#[cfg(test)]
mod tests;
