//! What clients talk to: the remote protocol, the monitor commands and the debug adapter.

pub mod dap;
pub mod monitor;
pub mod rsp;
