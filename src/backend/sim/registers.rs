//! The simulated chip's own registers, which are those of its thread trace unit.

use super::host::Host;
use super::simulator::Simulator;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::Register;
use crate::model::{Address, Result};
use crate::sim::sqtt::OWN_BUFFERS;
use crate::target::{Bank, ChipRegisters};

impl<H: Host> ChipRegisters for Simulator<H> {
    fn shader_engines(&self) -> u8 {
        self.device.trace.engines.len() as u8
    }

    fn read_register(&mut self, bank: Bank, register: &Register) -> Result<u32> {
        self.device.trace.read_register(self.device.now(), bank, register)
    }

    fn write_register(&mut self, bank: Bank, register: &Register, value: u32) -> Result<()> {
        let flushed = self.device.trace.write_register(self.device.now(), bank, register, value)?;
        flushed.iter().try_for_each(|(address, lines)| self.write_memory(Address::global(*address), lines))
    }

    /// There is one set of buffers, so each call ends the life of the last.
    fn allocate(&mut self, _bytes: u64) -> Result<u64> {
        Ok(OWN_BUFFERS.start)
    }

    fn trace_unit(&self) -> Option<&'static Chip> {
        Some(self.device.trace.chip)
    }
}
