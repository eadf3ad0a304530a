//! What AMD's hardware, drivers and compilers fix: chips, instructions, code objects and memory layouts.

pub mod aql;
pub mod buffer;
pub mod chip;
pub mod cwsr;
pub mod flow;
pub mod gpuvm;
pub mod isa;
pub mod object;
pub mod process;
pub mod regdb;
pub mod spirv;
pub mod sqtt;
pub mod trap;
pub mod wave_record;
