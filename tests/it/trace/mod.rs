//! Thread trace: files, and the monitor commands on the simulator.

mod files;
mod simulator;
