//! Access to the chip's own registers, beside those of its waves.

use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::Register;
use crate::model::Result;

/// Which copy of a register an access reaches, as GRBM_GFX_INDEX selects it. `None` is a broadcast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bank {
    pub se: Option<u8>,
    pub array: Option<u8>,
    pub instance: Option<u8>,
}

pub trait ChipRegisters {
    fn shader_engines(&self) -> u8;

    fn read_register(&mut self, bank: Bank, register: &Register) -> Result<u32>;

    fn write_register(&mut self, bank: Bank, register: &Register, value: u32) -> Result<()>;

    /// The GPUVM address of a new buffer, on a back end that can allocate.
    fn allocate(&mut self, bytes: u64) -> Result<u64>;

    /// The chip whose thread trace unit it has, if that is not its own.
    fn trace_unit(&self) -> Option<&'static Chip> {
        None
    }
}
