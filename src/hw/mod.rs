//! Layouts that the hardware and its drivers fix, as pure codecs.

pub mod buffer;
pub mod cwsr;
pub mod gpuvm;
pub mod process;
pub mod sqtt;
pub mod trap;
pub mod wave_record;
