//! A simulated ROCm process that runs one launch on [`kmd`](crate::sim::kmd), and Linux as its debugger sees it.

mod core;
#[cfg(test)]
mod kernel_handler;
mod machine;
mod memory;
mod nodes;
mod rocr;
mod tracee;

pub use machine::{Setup, SimulatedHost};
