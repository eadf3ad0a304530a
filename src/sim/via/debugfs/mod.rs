//! The debugfs nodes of `amdgpu_debugfs.c` and `amdgpu_ttm.c`, with the kernel's errors and quirks.

mod asic;
mod gpu;
mod nodes;
mod registers;
mod sq;
mod vm;

pub use gpu::{Amdgpu, Setup};
