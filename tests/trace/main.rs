//! Thread trace: files, and the monitor commands on the simulator.

#[path = "../common/mod.rs"]
mod common;
mod files;
mod simulator;
