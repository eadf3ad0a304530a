//! The simulated amdgpu driver as a runtime and a debugger use it: `/dev/kfd`, the render nodes and their files in sysfs.
//!
//! It makes no system call on a process, and reaches one only as a [`Client`].

mod client;
mod dbg_trap;
mod debug;
pub mod debugfs;
mod driver;
mod drm;
mod events;
mod exceptions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod hook;
mod ioctl;
mod loader;
mod process;
mod queues;
mod render;
pub mod save;
mod suspend;
mod topology;
pub mod uapi;
mod vm;
pub mod vulkan;

pub use client::{Client, Inode};
pub use driver::Driver;
pub use drm::{Call, Reply};
#[cfg(any(test, feature = "fake-driver"))]
pub use process::Process;
pub use process::Report;
pub use topology::{DEBUGFS_MAJOR, MAX_GPUS, OWN_FOLDER, Topology};
