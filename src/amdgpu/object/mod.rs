//! AMDGPU code objects: finding them in files, and what they say about their code.
//!
//! The formats are those of LLVM's "User Guide for AMDGPU Backend". Addresses here are the ELF file's own;
//! add the load bias to get a GPUVM address.

mod code_object;
mod container;
mod kernel;
mod load;
mod select;
mod shader;
mod signature;
mod symbolize;
mod target;
mod toolchain;

pub use code_object::{CodeObject, SourceLine, Symbol, demangle};
pub use container::{extract, open};
pub use kernel::{Argument, Descriptor, Kernel, PRELOAD_HEADER_BYTES, Property};
pub use select::{is_named, open_kernel};
pub use shader::{BareShader, SHADER_ADDRESS};
pub use signature::NumberType;
pub use symbolize::{KERNEL_BODY_PREFIX, debug_section, trap_message};
pub use target::{Setting, Target};
pub use toolchain::Toolchain;
