//! The simulator.

pub mod exec;
pub mod memory;
pub mod sqtt;
pub mod wave;
