//! What clients talk to: the remote protocol and the monitor commands.

pub mod monitor;
pub mod rsp;
