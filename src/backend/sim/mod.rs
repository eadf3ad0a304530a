//! The simulator: a functional model of a GPU that runs one kernel, deterministically.
//!
//! A [`Launch`] makes a [`Machine`], which runs waves as hardware does and knows no debugger. [`Simulator`] makes
//! a back end of it, and adds history.

pub mod exec;
pub mod sqtt;
pub mod wave;

// Loading.
mod dispatch;
mod kernarg;
mod launch;
mod printf;
pub mod spec;

// The machine.
mod advance;
mod breakpoints;
mod bus;
mod code;
mod machine;
pub mod memory;
mod schedule;
mod state;
mod trap;
mod workgroup;

// Looking at what waves will do.
mod check;
mod deadlock;
mod observe;
mod trial;

// The back end.
mod footprint;
mod history;
mod resume;
mod rewind;
mod simulator;

pub use check::Kind as CheckKind;
pub use history::DEFAULT_HISTORY_BYTES;
pub use launch::{Argument, DEFAULT_WAVE_SLOTS, Launch};
pub use machine::Machine;
#[cfg(any(test, feature = "fake-driver"))]
pub use machine::Signal;
pub use simulator::Simulator;

#[cfg(test)]
mod tests;
