//! Waves from files: whatever a bug report attaches, read as the evidence of one incident.
//!
//! `input` tells files apart by their content and hands each to its reader. The readers fill an `Incident`,
//! which settles the chip and the places of the code once every file is in, and becomes a [`Dump`].

mod incident;
mod infer;
mod input;
mod memory;
mod place;
mod rocm_core;
mod snapshot;
#[cfg(test)]
mod tests;
mod text;
mod wave;

use std::path::PathBuf;

use incident::Incident;
use memory::Gpuvm;
use wave::Wave;

use crate::amdgpu::chip::Chip;
use crate::amdgpu::cwsr::SavedWave;
use crate::amdgpu::process::ProcessMemory;
use crate::model::{
    Address, Dispatch, Evidence, Lanes, LoadedCode, Region, Result, Scalar, Space, Vector, WaveId, WaveInfo,
};
use crate::target::Inspect;

pub struct Dump {
    chip: &'static Chip,
    /// By rising id.
    waves: Vec<Wave>,
    memory: Gpuvm,
    /// The address space of the selected wave.
    vmid: Option<u8>,
    code_objects: Vec<LoadedCode>,
    dispatches: Vec<Dispatch>,
    evidence: Evidence,
}

impl Dump {
    /// Opens files, folders, and `-` for standard input. `gfx` overrides the GPU that they name or imply.
    pub fn open(paths: &[PathBuf], gfx: Option<&str>) -> Result<Self> {
        let mut incident = Incident::new(gfx)?;
        input::read_all(paths, &mut incident)?;
        incident.finish()
    }

    /// As `open`, for the contents of one file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut incident = Incident::new(None)?;
        input::read_input(crate::file::Input::from_reader("the input", bytes)?, &mut incident)?;
        incident.finish()
    }

    fn saved(&self, id: WaveId) -> Option<&SavedWave> {
        self.find(id)?.saved.as_deref()
    }

    fn find(&self, id: WaveId) -> Option<&Wave> {
        Some(&self.waves[self.waves.binary_search_by_key(&id, |wave| wave.info.id).ok()?])
    }
}

impl Inspect for Dump {
    fn chip(&self) -> &'static Chip {
        self.chip
    }

    fn waves(&mut self, limit: usize) -> Result<Vec<WaveId>> {
        Ok(self.waves.iter().take(limit).map(|wave| wave.info.id).collect())
    }

    fn wave(&mut self, wave: WaveId) -> Option<WaveInfo> {
        Some(self.find(wave)?.info.clone())
    }

    fn scalar(&mut self, wave: WaveId, register: Scalar) -> Result<Option<u64>> {
        Ok(self.find(wave).and_then(|wave| wave.scalar(register)))
    }

    fn vector(&mut self, wave: WaveId, register: Vector) -> Result<Lanes> {
        if let Some(saved) = self.saved(wave) {
            return saved.read_vector(register, &mut &self.memory);
        }
        Ok(self.find(wave).and_then(|wave| wave.vector(register)).copied().unwrap_or(Lanes::UNKNOWN))
    }

    fn read(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize> {
        if let Space::Lds(wave) | Space::Private(wave, _) = address.space
            && let Some(saved) = self.saved(wave)
        {
            return (&self.memory).read_pieces(&saved.locate(address, buffer.len()), buffer);
        }
        let local = match address.space {
            Space::Global => return Ok(self.memory.read(self.vmid, address.offset, buffer)),
            Space::Lds(wave) => self.find(wave).and_then(Wave::lds),
            Space::Private(wave, lane) => self.find(wave).and_then(|wave| wave.private(lane)),
        };
        Ok(local.map_or(0, |memory| memory.read(address.offset, buffer)))
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        self.code_objects.clone()
    }

    fn regions(&mut self) -> Vec<Region> {
        self.memory.regions(self.vmid)
    }

    fn dispatches(&mut self) -> Vec<Dispatch> {
        self.dispatches.clone()
    }

    fn evidence(&self) -> Option<&Evidence> {
        Some(&self.evidence)
    }

    fn select(&mut self, wave: WaveId) {
        self.vmid = self.find(wave).and_then(|wave| wave.info.vmid);
    }
}
