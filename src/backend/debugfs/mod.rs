//! Any wave of a live GPU, graphics too, through the amdgpu driver's debugfs nodes.
//!
//! Waves are halted in their slots with SQ_CMD and read in place. No trap handler is needed. `README.md` has the design and
//! its sources.

mod attach;
mod card;
mod doctor;
mod execute;
mod halt;
mod inspect;
mod journal;
mod memory;
mod nodes;
mod sq;
mod state;
mod tables;
#[cfg(test)]
mod tests;
mod watchdog;
mod wave;

pub use attach::resume_halted_waves;
pub use card::Card;
pub use doctor::doctor;
#[cfg(feature = "fake-driver")]
pub use state::Launched;
pub use state::{Debugfs, HaltLimit};
pub use watchdog::{Snapshots, Watchdog};
