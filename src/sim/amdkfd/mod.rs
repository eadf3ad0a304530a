//! The simulated amdgpu driver as a runtime uses it: `/dev/kfd`, the render nodes and their files in sysfs.
//!
//! It makes no system call on a process, and reaches one only as a [`Client`].

mod client;
mod driver;
mod drm;
mod events;
mod exceptions;
mod ioctl;
mod loader;
mod process;
mod queues;
mod topology;
mod uapi;
mod vm;

pub use client::Client;
pub use driver::Driver;
pub use process::Report;
pub use topology::{MAX_GPUS, REPLACED_PATHS, Topology};
