//! A ROCm process's waves, through the debugger interface of KFD.
//!
//! No wave is read in place. Suspending a queue makes the hardware save its waves into the process's memory,
//! where we read and edit them, and resuming it loads them back. `README.md` has the design and its sources.

mod code;
mod doctor;
mod entry;
mod events;
mod launches;
mod link;
mod patches;
mod process;
mod start;
mod target;
mod watch;
mod wave;
mod waves;

pub use doctor::doctor;
pub use entry::{LaunchFilter, SearchEnd};
pub use process::{Kfd, Options};
