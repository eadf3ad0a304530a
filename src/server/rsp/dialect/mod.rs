//! What a particular debugger needs beyond the protocol. A client gets `Plain` until it shows which one it is.

mod gdb;
pub mod lldb;
mod plain;
mod skipped_stops;

pub use gdb::Gdb;
pub use lldb::Lldb;
pub use plain::{Dialect, Plain, error_reply};
