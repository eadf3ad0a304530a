//! Any wave of a live GPU, graphics too, through the amdgpu driver's debugfs nodes.
//!
//! Waves are halted in their slots with SQ_CMD and read in place. No trap handler is needed.

mod card;
mod doctor;
mod execute;
mod halt;
mod memory;
mod nodes;
mod sq;
mod tables;
#[cfg(test)]
mod tests;
mod wave;

use std::collections::BTreeMap;
use std::time::Duration;

pub use card::Card;
pub use doctor::doctor;
use execute::{Planted, Step};
use halt::Watchers;
use memory::{Memory, Vm};
use nodes::{Nodes, Place};
use wave::Wave;

use crate::amdgpu::chip::Chip;
use crate::amdgpu::gpuvm::Context;
use crate::amdgpu::regdb::Register;
use crate::amdgpu::trap::Abi;
use crate::model::{
    Address, Error, Lanes, LoadedCode, Region, RegionKind, Result, Scalar, Space, Vector, WaveId, WaveInfo,
};
use crate::target::{Bank, Device, Execute, Inspect, Mapping};

/// `regions` has this much code on either side of each PC, where it is mapped.
const CODE_PAGE: u64 = 4096;

/// How long the waves will be halted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stay {
    /// For as long as a person likes, who is warned of what that can do.
    Long,
    /// For half of the job timeout at most: reading every VGPR of a full GPU could outlast it.
    Brief,
}

pub struct Debugfs {
    nodes: Nodes,
    memory: Memory,
    abi: Abi,
    /// Only the waves of this VMID are halted and shown.
    vmid: Option<u8>,
    waves: BTreeMap<Place, Wave>,
    /// Lacks the waves that have been stepped to their end.
    places: BTreeMap<WaveId, Place>,
    last_id: u32,
    /// What `Space::Global` means.
    selected: Option<Vm>,
    /// Forgotten whenever waves run.
    contexts: BTreeMap<Vm, Context>,
    /// The VGPRs of the wave that was last asked for.
    vectors: Option<(WaveId, Vec<Lanes>)>,
    /// After this time, only scalar state and the code around each PC can be read.
    deadline: Option<Duration>,
    warned_of_loads: bool,
    planted: BTreeMap<u64, Planted>,
    step: Option<Step>,
    watchers: Watchers,
    /// Nothing on the GPU says what is loaded. Only whoever launched the waves can.
    pub code: Vec<LoadedCode>,
}

impl Debugfs {
    /// Halts the waves of `vmid`, or all.
    pub fn attach(card: Card, vmid: Option<u8>, stay: Stay) -> Result<Self> {
        let identity = card.identify()?;
        let (abi, memory) = (Abi::new(identity.chip)?, Memory::open(&card)?);
        let mut deadline = None;
        match stay {
            Stay::Long => card.hazards(vmid).iter().for_each(|hazard| log::warn!("{hazard}")),
            Stay::Brief => {
                let now = card.now()?;
                deadline = card.job_timeout().map(|timeout| now + timeout / 2);
            }
        }
        let mut gpu = Self {
            nodes: Nodes::open(card, identity)?,
            memory,
            abi,
            vmid,
            waves: BTreeMap::new(),
            places: BTreeMap::new(),
            last_id: 0,
            selected: None,
            contexts: BTreeMap::new(),
            vectors: None,
            deadline,
            warned_of_loads: false,
            planted: BTreeMap::new(),
            step: None,
            watchers: Watchers::default(),
            code: Vec::new(),
        };
        gpu.watchers.anywhere = true;
        gpu.halt()?;

        let others = gpu.waves.values().filter(|wave| wave.hold == wave::Hold::Theirs).count();
        if others > 0 {
            log::warn!("{others} of the waves were halted already, and stay halted when the rest go on");
        }
        Ok(gpu)
    }

    /// A wave, and what is needed to read it.
    fn find(&mut self, id: WaveId) -> Result<(&mut Wave, &mut Nodes, &Abi)> {
        let wave = self.places.get(&id).and_then(|place| self.waves.get_mut(place));
        Ok((
            wave.ok_or_else(|| Error::Refused(format!("wave {} has ended", id.0)))?,
            &mut self.nodes,
            &self.abi,
        ))
    }

    fn context(&mut self, vm: Vm) -> Result<Context> {
        if !self.contexts.contains_key(&vm) {
            self.contexts.insert(vm, self.nodes.context(vm)?);
        }
        Ok(self.contexts[&vm])
    }

    fn is_late(&mut self) -> Result<bool> {
        let Some(deadline) = self.deadline else { return Ok(false) };
        let late = self.nodes.card.now()? > deadline;
        if late && !deadline.is_zero() {
            log::warn!("the job timeout is near, so the remaining VGPRs and data are left out");
            self.deadline = Some(Duration::ZERO);
        }
        Ok(late)
    }

    fn read_vectors(&mut self, id: WaveId) -> Result<Vec<Lanes>> {
        self.nodes.check_present()?;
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
        Ok(vectors)
    }

    /// The XCC and the bank within it, for engines that are numbered through all XCCs.
    fn split(&self, bank: Bank) -> Result<(Option<u8>, Bank)> {
        let (engines, all) = (self.nodes.identity.engines, self.shader_engines());
        if bank.se >= Some(all) || bank.array >= Some(self.nodes.identity.arrays) {
            let arrays = self.nodes.identity.arrays;
            return Err(Error::Refused(format!("this GPU has {all} shader engines of {arrays} arrays")));
        }
        self.nodes.check_present()?;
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
        let (wave, nodes, abi) = self.find(wave)?;
        wave.scalar(nodes, abi, register)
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
        let (Space::Global, Some(vm)) = (address.space, self.selected) else { return Ok(0) };
        self.nodes.check_present()?;
        let is_code = |wave: &Wave| wave.record.pc().abs_diff(address.offset) <= 2 * CODE_PAGE;
        if self.is_late()? && !self.waves.values().any(is_code) {
            return Ok(0);
        }
        let context = self.context(vm)?;
        self.memory.read(&context, address.offset, buffer)
    }

    fn mapping(&mut self, address: u64) -> Result<Mapping> {
        let Some(vm) = self.selected else { return Ok(Mapping::Unknown) };
        self.nodes.check_present()?;
        let context = self.context(vm)?;
        self.memory.mapping(&context, address)
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        self.code.clone()
    }

    /// The pages around the PCs of the selected address space.
    fn regions(&mut self) -> Vec<Region> {
        let vmid = self.selected.map(|vm| vm.vmid);
        let ids: Vec<_> =
            self.waves.values().filter(|wave| Some(wave.record.vmid()) == vmid).map(|wave| wave.id).collect();
        let pcs = ids.into_iter().filter_map(|id| self.scalar(id, Scalar::Pc).ok().flatten());
        let pages: std::collections::BTreeSet<u64> = pcs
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

    fn select(&mut self, wave: WaveId) {
        self.selected = self.find(wave).ok().map(|(wave, ..)| wave.vm()).or(self.selected);
    }

    fn execute(&mut self) -> Option<&mut dyn Execute> {
        Some(self)
    }

    fn device(&mut self) -> Option<&mut dyn Device> {
        Some(self)
    }
}

impl Device for Debugfs {
    fn shader_engines(&self) -> u8 {
        self.nodes.identity.engines * self.nodes.identity.xccs().end
    }

    fn read_register(&mut self, bank: Bank, register: &Register) -> Result<u32> {
        let (xcc, bank) = self.split(bank)?;
        self.nodes.read(xcc.unwrap_or(0), bank, register).map(|[value]| value)
    }

    fn write_register(&mut self, bank: Bank, register: &Register, value: u32) -> Result<()> {
        let (only, bank) = self.split(bank)?;
        let mut xccs = self.nodes.identity.xccs().filter(|&xcc| only.is_none_or(|only| only == xcc));
        xccs.try_for_each(|xcc| self.nodes.write(xcc, bank, register, &[value]))
    }

    fn allocate(&mut self, _bytes: u64) -> Result<u64> {
        Err(Error::Refused(
            "debugfs cannot allocate in another process's GPUVM; name a buffer of its own".into(),
        ))
    }
}

impl Drop for Debugfs {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            log::error!("the GPU is not as it was found: {error}");
        }
    }
}
