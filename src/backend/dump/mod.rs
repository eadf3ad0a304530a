//! Waves from files: whatever a bug report attaches, read as the evidence of one incident.
//!
//! `input` tells files apart by their content and hands each to its reader. The readers fill a `Builder`: waves and
//! memory go to a `moment`, and the lines of logs to `log`. Once every file is in, `finish` settles the chip, picks
//! the moment to show and has `place` put the code there. That moment is the [`Dump`].

mod builder;
mod compare;
mod finish;
mod hints;
mod input;
mod log;
mod memory;
mod moment;
mod place;
mod rocm_core;
mod snapshot;
#[cfg(test)]
mod tests;
mod text;
mod wave;

use std::ops::Range;
use std::path::PathBuf;

use builder::Builder;
use memory::Gpuvm;
use moment::Moment;
use wave::Wave;

use crate::amdgpu::chip::Chip;
use crate::amdgpu::cwsr::SavedWave;
use crate::amdgpu::process::ProcessMemory;
use crate::model::{
    Address, Dispatch, Evidence, Lanes, LoadedCode, Region, Result, Scalar, Space, Vector, Vm, WaveId,
    WaveInfo,
};
use crate::target::{Inspect, Mapping};

pub struct Dump {
    chip: &'static Chip,
    /// By rising id.
    waves: Vec<Wave>,
    memory: Gpuvm,
    /// What a core shows to be mapped, sorted.
    mapped: Vec<Range<u64>>,
    /// What `Space::Global` means.
    vmid: Option<u8>,
    code_objects: Vec<LoadedCode>,
    dispatches: Vec<Dispatch>,
    evidence: Evidence,
}

impl Dump {
    /// Opens files, folders, and `-` for standard input. `gfx` overrides the GPU that they name or imply, and
    /// `moment`, from 1, the choice among several dumps.
    pub fn open(paths: &[PathBuf], gfx: Option<&str>, moment: Option<usize>) -> Result<Self> {
        let mut builder = Builder::new(gfx)?;
        input::read_all(paths, &mut builder)?;
        Self::new(builder, moment)
    }

    /// As `open`, for the contents of one file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut builder = Builder::new(None)?;
        input::Walk::new(&mut builder).file(crate::file::Input::from_reader("the input", bytes)?)?;
        Self::new(builder, None)
    }

    fn new(builder: Builder, moment: Option<usize>) -> Result<Self> {
        let (chip, Moment { waves, memory, mut mapped, code_objects, dispatches, .. }, evidence) =
            finish::finish(builder, moment)?;
        mapped.sort_by_key(|range| range.start);
        Ok(Self { chip, waves, memory, mapped, vmid: None, code_objects, dispatches, evidence })
    }

    /// The ranges of global memory that it holds, in rising order.
    pub fn held_ranges(&self) -> Vec<Range<u64>> {
        self.memory.held_ranges(self.vmid)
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

    /// A core may leave out any buffer, so nothing is known to be unmapped.
    fn mapping(&mut self, address: u64) -> Result<Mapping> {
        let below = &self.mapped[..self.mapped.partition_point(|range| range.start <= address)];
        Ok(if below.last().is_some_and(|range| range.contains(&address)) {
            Mapping::Mapped
        } else {
            Mapping::Unknown
        })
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

    fn use_vm(&mut self, vm: Option<Vm>) {
        self.vmid = vm.map(|vm| vm.vmid);
    }
}
