//! The simulated chip's own registers, which are those of its thread trace unit.

use super::simulator::Simulator;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::Register;
use crate::model::{Address, Result};
use crate::sim::sqtt::OWN_BUFFERS;
use crate::target::{Bank, Device, Execute};

impl Device for Simulator {
    fn shader_engines(&self) -> u8 {
        self.machine.trace.engines.len() as u8
    }

    fn read_register(&mut self, bank: Bank, register: &Register) -> Result<u32> {
        self.machine.trace.read_register(self.machine.now(), bank, register)
    }

    fn write_register(&mut self, bank: Bank, register: &Register, value: u32) -> Result<()> {
        let flushed = self.machine.trace.write_register(self.machine.now(), bank, register, value)?;
        flushed.iter().try_for_each(|(address, lines)| self.write(Address::global(*address), lines))
    }

    /// There is one set of buffers, so each call ends the life of the last.
    fn allocate(&mut self, _bytes: u64) -> Result<u64> {
        Ok(OWN_BUFFERS.start)
    }

    fn trace_unit(&self) -> Option<&'static Chip> {
        Some(self.machine.trace.chip)
    }
}
