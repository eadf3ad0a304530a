//! The simulated amdgpu driver as a runtime and a debugger use it: `/dev/kfd`, the render nodes and their files in sysfs.
//!
//! It makes no system call on a process, and reaches one only as a [`Client`].

mod client;
mod dbg_trap;
mod debug;
mod driver;
mod drm;
mod events;
mod exceptions;
pub mod hook;
mod ioctl;
mod loader;
mod process;
mod queues;
pub mod save;
mod suspend;
mod topology;
pub mod uapi;
mod vm;

pub use client::Client;
pub use driver::Driver;
#[cfg(any(test, feature = "fake-driver"))]
pub use process::Process;
pub use process::Report;
pub use topology::{MAX_GPUS, REPLACED_PATHS, Topology};
