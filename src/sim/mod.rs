//! The simulator: a functional model of a GPU that runs one kernel, deterministically.
//!
//! A [`Launch`] makes a [`Machine`], which runs waves as hardware does and knows no debugger.

#[cfg(any(test, feature = "fake-driver"))]
pub mod driver;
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
pub mod machine;
pub mod memory;
mod schedule;
pub mod state;
pub mod trap;
mod workgroup;

// Looking at what waves will do.
mod check;
mod deadlock;
pub mod observe;
mod trial;

pub use check::Kind as CheckKind;
pub use launch::{Argument, DEFAULT_WAVE_SLOTS, Launch};
pub use machine::Machine;
#[cfg(any(test, feature = "fake-driver"))]
pub use machine::Signal;
