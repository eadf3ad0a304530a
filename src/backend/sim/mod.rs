//! The simulator as a back end, with history.

mod events;
mod execute;
mod history;
mod host;
mod inspect;
mod marks;
mod plan;
mod registers;
mod resume;
mod rewind;
mod simulator;

pub use history::DEFAULT_HISTORY_BYTES;
#[allow(unused_imports, reason = "the driver for whole programs implements it")]
pub use host::Host;
pub use simulator::Simulator;

#[cfg(test)]
mod tests;
