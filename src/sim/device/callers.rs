//! Shows a stopped wave to an unwinder, so that a report can name the calls that led to a fault.

use super::gpu::Device;
use crate::amdgpu::chip::Chip;
use crate::model::{Address, Lanes, LoadedCode, Result, Scalar, Vector, WaveId, WaveInfo};
use crate::target::Inspect;

impl Device {
    /// The addresses of the calls that have brought a wave to `pc`, innermost first, as far as they are known.
    pub(super) fn callers(&self, wave: WaveId, pc: u64) -> Vec<u64> {
        self.unwinder.map_or(Vec::new(), |unwind| unwind(&mut BeforeTrap { device: self, wave, pc }, wave))
    }
}

/// A trap handler moves the PC, and keeps the program's other registers.
struct BeforeTrap<'a> {
    device: &'a Device,
    wave: WaveId,
    pc: u64,
}

impl Inspect for BeforeTrap<'_> {
    fn chip(&self) -> &'static Chip {
        self.device.chip()
    }

    fn waves(&mut self, _limit: usize) -> Result<Vec<WaveId>> {
        Ok(vec![self.wave])
    }

    fn wave(&mut self, wave: WaveId) -> Option<WaveInfo> {
        self.device.info(wave)
    }

    fn scalar(&mut self, wave: WaveId, register: Scalar) -> Result<Option<u64>> {
        Ok(self
            .device
            .wave(wave)
            .map(|wave| if register == Scalar::Pc { self.pc } else { wave.scalar(register) }))
    }

    fn vector(&mut self, wave: WaveId, register: Vector) -> Result<Lanes> {
        Ok(self.device.lanes(wave, register))
    }

    fn read(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize> {
        Ok(self.device.read(address, buffer))
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        self.device.symbols.code_objects().cloned().collect()
    }
}
