//! The simulator.

pub mod exec;
pub mod wave;
