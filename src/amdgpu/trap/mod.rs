//! What a trap handler and a debugger agree on.
//!
//! The ABI is that of ROCr's `trap_handler.s` and `trap_handler_gfx12.s`, and of ROCdbgapi's `architecture.cpp`.

mod abi;
mod exceptions;
mod registers;

pub use abi::*;
pub use exceptions::Exceptions;
pub use registers::{Registers, RegistersMut};
