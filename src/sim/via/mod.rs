//! A simulated amdgpu driver over the simulator, below the live back ends' system calls.
//!
//! It shares no layout constants with them: each side is written from the kernel's sources by itself.

mod debugfs;
mod front;
mod kfd;
mod machine;
mod scenario;

pub use front::{CARD, PID};
pub use machine::Machine;
pub use scenario::{Route, Scenario, kernel};
