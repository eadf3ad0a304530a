//! A GDB remote-protocol stub for AMD GPU shader waves.
//!
//! The product is the `wavestub` command; this library exports only its entry point.

// A module uses only those declared above it. `tests/layers.rs` reads the order from here.
mod model;

mod regdb;

mod chip;

mod isa;

mod object;

mod gpu;

mod snapshot;

mod hw;

mod sys;

mod backend;

#[cfg(any(test, feature = "fake-driver"))]
mod fake;

mod unwind;

mod dwarf;

mod view;

mod trace;

mod triage;

mod control;

mod monitor;

mod rsp;

mod cli;

#[cfg(fuzzing)]
pub mod fuzz;

pub use cli::run;
