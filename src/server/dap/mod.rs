//! The debug adapter: an editor's Debug Adapter Protocol, put to a stock gdb as MI commands.
//!
//! gdb evaluates everything, and reaches the waves through a stub like any other client.

mod adapter;
mod breakpoints;
mod disassembly;
mod editor;
mod gdb;
mod handles;
mod memory;
mod mi;
mod requests;
mod session;
mod stop;
mod stub;
mod threads;
mod variables;

pub use adapter::serve;
#[cfg(fuzzing)]
pub use {editor::read_message, mi::Record};
