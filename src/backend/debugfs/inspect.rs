//! Reading the waves at rest, their memory and the chip's registers.

use std::collections::BTreeSet;

use super::state::Debugfs;
use super::wave::{Hold, Wave};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::Register;
use crate::model::{
    Address, Error, Evidence, Lanes, LoadedCode, Region, RegionKind, Result, Scalar, Space, Vector, Vm,
    WaveId, WaveInfo,
};
use crate::target::{Bank, ChipRegisters, Execute, Inspect, Mapping};

/// `regions` has this much code on either side of each PC, where it is mapped.
const CODE_PAGE: u64 = 4096;

impl Debugfs {
    fn warn_once(&mut self, warning: &str) {
        if !self.evidence.warnings.iter().any(|given| given == warning) {
            log::warn!("{warning}");
            self.evidence.warnings.push(warning.into());
        }
    }

    /// False after a reset, if what was read before it is worth saving.
    fn is_readable(&mut self) -> Result<bool> {
        match self.check_present() {
            Err(Error::Gone(why)) if self.saving => {
                self.warn_once(&format!("what had not been read yet is left out: {why}"));
                Ok(false)
            }
            present => present.map(|()| true),
        }
    }

    fn is_late(&mut self) -> Result<bool> {
        let Some(deadline) = self.deadline else { return Ok(false) };
        let late = self.nodes.card.now()? > deadline;
        if late {
            self.warn_once("the job timeout is near, so the remaining VGPRs and data are left out");
        }
        Ok(late)
    }

    /// Whether what has just been read from a wave's slot is the wave's.
    fn was_there(&mut self, id: WaveId) -> Result<bool> {
        Ok(self.is_readable()? && self.find(id)?.0.hold != Hold::Nobody)
    }

    fn read_vectors(&mut self, id: WaveId) -> Result<Vec<Lanes>> {
        if self.is_late()? {
            return Ok(Vec::new());
        }
        let (wave, nodes, _) = self.find(id)?;
        let vectors = wave.vectors(nodes)?;
        if wave.record.view().outstanding().is_some_and(|count| count.vm > 0) && !self.warned_of_loads {
            log::warn!(
                "wave {} waits for memory; the GPRs of such waves have been seen to read wrongly",
                id.0
            );
            self.warned_of_loads = true;
        }
        Ok(if self.was_there(id)? { vectors } else { Vec::new() })
    }

    /// The XCC and the bank within it, for engines that are numbered through all XCCs.
    fn split(&mut self, bank: Bank) -> Result<(Option<u8>, Bank)> {
        let (engines, all) = (self.nodes.identity.engines, self.shader_engines());
        if bank.se >= Some(all) || bank.array >= Some(self.nodes.identity.arrays) {
            let arrays = self.nodes.identity.arrays;
            return Err(Error::Refused(format!("this GPU has {all} shader engines of {arrays} arrays")));
        }
        self.check_present()?;
        Ok((bank.se.map(|se| se / engines), Bank { se: bank.se.map(|se| se % engines), ..bank }))
    }
}

impl Inspect for Debugfs {
    fn chip(&self) -> &'static Chip {
        self.nodes.identity.chip
    }

    fn waves(&mut self, limit: usize) -> Result<Vec<WaveId>> {
        Ok(self.places.keys().copied().take(limit).collect())
    }

    fn wave(&mut self, wave: WaveId) -> Option<WaveInfo> {
        self.find(wave).ok().map(|(wave, nodes, _)| wave.info(nodes))
    }

    fn scalar(&mut self, wave: WaveId, register: Scalar) -> Result<Option<u64>> {
        let (found, nodes, abi) = self.find(wave)?;
        let had_scalars = found.has_scalars();
        let value = found.scalar(nodes, abi, register)?;
        if had_scalars || !found.has_scalars() || self.was_there(wave)? {
            return Ok(value);
        }
        let (found, nodes, abi) = self.find(wave)?;
        found.update(found.record.clone());
        found.scalar(nodes, abi, register)
    }

    fn vector(&mut self, wave: WaveId, register: Vector) -> Result<Lanes> {
        let Vector::Vgpr(number) = register else { return Ok(Lanes::UNKNOWN) };
        let vectors = match self.vectors.take() {
            Some((id, vectors)) if id == wave => vectors,
            _ => self.read_vectors(wave)?,
        };
        let lanes = vectors.get(usize::from(number)).copied();
        self.vectors = Some((wave, vectors));
        Ok(lanes.unwrap_or(Lanes::UNKNOWN))
    }

    fn read(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize> {
        let (Space::Global, Some(vm)) = (address.space, self.vm) else { return Ok(0) };
        if !self.is_readable()? {
            return Ok(0);
        }
        let is_code = |wave: &Wave| wave.record.pc().abs_diff(address.offset) <= 2 * CODE_PAGE;
        if self.is_late()? && !self.waves.values().any(is_code) {
            return Ok(0);
        }
        let context = self.context(vm)?;
        self.memory.read(&context, address.offset, buffer)
    }

    fn mapping(&mut self, address: u64) -> Result<Mapping> {
        let Some(vm) = self.vm else { return Ok(Mapping::Unknown) };
        if !self.is_readable()? {
            return Ok(Mapping::Unknown);
        }
        let context = self.context(vm)?;
        self.memory.mapping(&context, address)
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        self.launched.as_ref().map_or(Vec::new(), |launched| launched.code.clone())
    }

    fn evidence(&self) -> Option<&Evidence> {
        Some(&self.evidence).filter(|evidence| !evidence.warnings.is_empty())
    }

    /// The pages around the PCs of the address space in use.
    fn regions(&mut self) -> Vec<Region> {
        let vmid = self.vm.map(|vm| vm.vmid);
        let ids: Vec<_> =
            self.waves.values().filter(|wave| Some(wave.record.vmid()) == vmid).map(|wave| wave.id).collect();
        let pcs = ids.into_iter().filter_map(|id| self.scalar(id, Scalar::Pc).ok().flatten());
        let pages: BTreeSet<u64> = pcs
            .flat_map(|pc| [pc.saturating_sub(CODE_PAGE), pc, pc + CODE_PAGE])
            .map(|at| at / CODE_PAGE * CODE_PAGE)
            .collect();
        let mut regions: Vec<Region> = Vec::new();
        for page in pages {
            match regions.last_mut() {
                _ if self.read(Address::global(page), &mut [0]) == Ok(0) => {}
                Some(last) if last.range.end == page => last.range.end += CODE_PAGE,
                _ => regions.push(Region {
                    name: "code".into(),
                    range: page..page + CODE_PAGE,
                    kind: RegionKind::Code,
                }),
            }
        }
        regions
    }

    fn use_vm(&mut self, vm: Option<Vm>) {
        self.vm = vm.or(self.vm);
    }

    fn execute(&mut self) -> Option<&mut dyn Execute> {
        Some(self)
    }

    fn device(&mut self) -> Option<&mut dyn ChipRegisters> {
        Some(self)
    }
}

impl ChipRegisters for Debugfs {
    fn shader_engines(&self) -> u8 {
        self.nodes.identity.engines * self.nodes.identity.xccs().end
    }

    fn read_register(&mut self, bank: Bank, register: &Register) -> Result<u32> {
        let (xcc, bank) = self.split(bank)?;
        self.nodes.read(xcc.unwrap_or(0), bank, register).map(|[value]| value)
    }

    fn write_register(&mut self, _: Bank, _: &Register, _: u32) -> Result<()> {
        Err(no_trace())
    }

    fn allocate(&mut self, _bytes: u64) -> Result<u64> {
        Err(no_trace())
    }
}

/// Drivers start a trace from the traced queue, in its address space, and only in a stable power state: Mesa's
/// `ac_check_profile_state` says that it can otherwise hang the GPU.
fn no_trace() -> Error {
    Error::Refused("debugfs cannot start a trace safely: start it with RADV or rocprofv3 instead".into())
}
