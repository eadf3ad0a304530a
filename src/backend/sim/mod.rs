//! The simulator.

pub mod exec;
pub mod memory;
pub mod wave;
