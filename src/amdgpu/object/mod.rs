//! AMDGPU code objects: finding them in files, and what they say about their code.
//!
//! The formats are those of LLVM's "User Guide for AMDGPU Backend". Addresses here are the ELF file's own;
//! add the load bias to get a GPUVM address.

mod code_object;
mod container;
mod kernel;
mod lines;
mod load;
mod target;

pub use code_object::{CodeObject, Symbol, demangle};
pub use container::{extract, open, open_kernel};
pub use kernel::{Argument, Descriptor, Kernel, PRELOAD_HEADER_BYTES, Property};
pub use lines::SourceLine;
pub use target::{Setting, Target};
