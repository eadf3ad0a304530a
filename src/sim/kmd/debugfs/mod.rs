//! The debugfs nodes of `amdgpu_debugfs.c` and `amdgpu_ttm.c`, with the kernel's errors and quirks.
//!
//! It shares no layout constants with the back end that reads them: each is written from the kernel's sources by itself.

mod asic;
mod gpu;
mod nodes;
mod registers;
mod sq;
mod vm;

pub use asic::Asic;
pub use gpu::Debugfs;
pub use nodes::{NODES, Node};
#[cfg(any(test, feature = "fake-driver"))]
pub use vm::Shape;
