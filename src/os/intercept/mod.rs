//! Runs a program with some of its files and devices replaced by ours, through seccomp user notification.
//!
//! Unlike `LD_PRELOAD` this needs no second library and reaches static programs. Unlike ptrace it leaves the
//! program free to be traced, or to trace.

mod filter;
mod keeper;
mod listener;
mod memory;
mod tree;

pub use filter::{SYNC_IOC_MERGE, is_gpu_ioctl};
pub use keeper::{Child, children_of};
pub use listener::{Caller, Listener, Request, Transfer};
pub use memory::AddressSpace;
pub use tree::{DeviceNumber, Entry, Tree};
