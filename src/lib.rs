//! A GDB remote-protocol stub for AMD GPU shader waves.
//!
//! The product is the `wavestub` command; this library exports only its entry point.

// A module uses only those declared above it. `tests/it/layers.rs` reads the order from here.
mod model;

mod amdgpu;

mod os;

mod target;

mod sim;

mod backend;

mod source;

mod analysis;

mod control;

mod server;

mod cli;

#[cfg(fuzzing)]
pub mod fuzz;

pub use cli::run;
