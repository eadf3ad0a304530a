//! One wave, as far as a dump holds it.

use std::collections::BTreeMap;

use super::memory::Memory;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::cwsr::SavedWave;
use crate::amdgpu::trap::{Abi, Exceptions};
use crate::amdgpu::wave_record::WaveRecord;
use crate::model::{HwReg, Lanes, Reason, Scalar, Vector, WaveId, WaveInfo, lanes_in};

/// How much of `WaveInfo` a reader leaves to be worked out from the registers, once the chip is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Read through SQ, perhaps while it ran: the registers tell everything.
    Sq,
    /// Saved by a trap handler. It was at rest, whatever STATUS says.
    TrapHandler,
    /// Described by ROCdbgapi, which knows its size and why it stopped.
    Debugger,
    /// Nothing is left.
    Complete,
}

#[derive(Clone)]
pub struct Wave {
    pub info: WaveInfo,
    pub source: Source,
    /// A wave from a core, whose vectors, LDS and scratch are in the dump's global memory.
    pub saved: Option<Box<SavedWave>>,
    /// Sorted, and without padding, since a large dump is mostly these.
    scalars: Vec<(Scalar, [u8; 8])>,
    vectors: BTreeMap<Vector, Box<Lanes>>,
    /// The LDS under `None`, and each lane's scratch.
    local: BTreeMap<Option<u8>, Memory>,
}

impl Wave {
    pub fn new(source: Source) -> Self {
        Self::described(WaveInfo::new(WaveId(0), 64), source)
    }

    pub fn described(info: WaveInfo, source: Source) -> Self {
        Self {
            info,
            source,
            saved: None,
            scalars: Vec::new(),
            vectors: BTreeMap::new(),
            local: BTreeMap::new(),
        }
    }

    pub fn scalar(&self, register: Scalar) -> Option<u64> {
        let index = self.scalars.binary_search_by_key(&register, |entry| entry.0).ok()?;
        Some(u64::from_le_bytes(self.scalars[index].1))
    }

    pub fn has(&self, register: HwReg) -> bool {
        self.scalar(Scalar::Hw(register)).is_some()
    }

    pub fn set_scalar(&mut self, register: Scalar, value: u64) {
        let entry = (register, value.to_le_bytes());
        match self.scalars.binary_search_by_key(&register, |entry| entry.0) {
            Ok(index) => self.scalars[index] = entry,
            Err(index) => self.scalars.insert(index, entry),
        }
    }

    pub fn scalars(&self) -> impl ExactSizeIterator<Item = (Scalar, u64)> + DoubleEndedIterator {
        self.scalars.iter().map(|&(register, value)| (register, u64::from_le_bytes(value)))
    }

    pub fn retain_scalars(&mut self, keep: impl Fn(Scalar, u64) -> bool) {
        self.scalars.retain(|&(register, value)| keep(register, u64::from_le_bytes(value)));
    }

    pub fn vector(&self, register: Vector) -> Option<&Lanes> {
        self.vectors.get(&register).map(Box::as_ref)
    }

    pub fn vector_mut(&mut self, register: Vector) -> &mut Lanes {
        let (count, number) = match register {
            Vector::Vgpr(number) => (&mut self.info.vgprs, number),
            Vector::Agpr(number) => (&mut self.info.agprs, number),
        };
        *count = (*count).max(u16::from(number) + 1);
        self.vectors.entry(register).or_insert_with(|| Box::new(Lanes::UNKNOWN))
    }

    pub fn vectors(&self) -> impl ExactSizeIterator<Item = &Lanes> {
        self.vectors.values().map(Box::as_ref)
    }

    pub fn named_vectors(&self) -> impl Iterator<Item = (Vector, &Lanes)> {
        self.vectors.iter().map(|(&register, lanes)| (register, &**lanes))
    }

    pub fn lds(&self) -> Option<&Memory> {
        self.local.get(&None)
    }

    pub fn lds_mut(&mut self) -> &mut Memory {
        self.local.entry(None).or_default()
    }

    pub fn private(&self, lane: u8) -> Option<&Memory> {
        self.local.get(&Some(lane))
    }

    pub fn private_mut(&mut self, lane: u8) -> &mut Memory {
        self.local.entry(Some(lane)).or_default()
    }

    /// Whether what it holds looks like a wave of 32 lanes printed as one of 64.
    fn uses_no_upper_lane(&self) -> bool {
        let is_blank = |lanes: &Lanes| lanes.values[32..] == [0; 32];
        let by_vectors = || !self.vectors.is_empty() && self.vectors().all(is_blank);
        self.scalar(Scalar::Exec).map_or_else(by_vectors, |exec| exec >> 32 == 0)
    }

    /// Whether the two can be accounts of one wave at one moment.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.scalars().all(|(register, value)| other.scalar(register).is_none_or(|other| other == value))
            && self
                .named_vectors()
                .all(|(register, own)| other.vector(register).is_none_or(|it| agree(own, it)))
            && self
                .lds()
                .zip(other.lds())
                .is_none_or(|(own, other)| own.runs().all(|(at, run)| !other.contradicts(at, run)))
            && self.info.stop == other.info.stop
    }

    /// Takes what it lacks from another account of the same wave.
    pub fn absorb(&mut self, other: Self) {
        for (register, value) in other.scalars() {
            self.set_scalar(register, self.scalar(register).unwrap_or(value));
        }
        self.info.halted |= other.info.halted;
        for (place, memory) in other.local {
            self.local.entry(place).or_insert(memory);
        }
        for (register, lanes) in other.vectors {
            if self.vector(register).is_none() {
                *self.vector_mut(register) = *lanes;
            }
        }
    }

    /// Leaves only who it is and why it stopped.
    pub fn forget_contents(&mut self) {
        *self = Self::described(WaveInfo { vgprs: 0, agprs: 0, lanes: 64, ..self.info.clone() }, self.source);
    }

    /// Gives back the room that it had for growing.
    pub fn shrink(&mut self) {
        self.scalars = self.scalars.to_vec();
    }
}

/// Whether the lanes that both know are equal.
pub fn agree(one: &Lanes, other: &Lanes) -> bool {
    one.values == other.values
        || lanes_in(one.known & other.known).all(|lane| one.get(lane) == other.get(lane))
}

/// Works out what `Source` says is left.
pub struct Describer {
    chip: &'static Chip,
    exceptions: Exceptions,
    abi: Option<Abi>,
}

impl Describer {
    pub fn new(chip: &'static Chip) -> Self {
        Self { chip, exceptions: Exceptions::new(chip), abi: Abi::new(chip).ok() }
    }

    pub fn complete(&self, wave: &mut Wave) {
        if wave.source == Source::Complete {
            return;
        }
        wave.info = self.describe(wave);
        // The tools print 64 columns and both halves of a mask for a wave of 32 lanes.
        let mask = wave.info.lane_mask();
        wave.vectors.values_mut().for_each(|lanes| lanes.known &= mask);
        for register in [Scalar::Exec, Scalar::Vcc] {
            if let Some(value) = wave.scalar(register) {
                wave.set_scalar(register, value & mask);
            }
        }
        // SQ reads the GPRs only of a halted wave. Any here are junk, or those of a wave whose title is lost.
        if !wave.info.halted {
            wave.retain_scalars(|register, _| {
                !matches!(register, Scalar::Sgpr(_) | Scalar::Ttmp(_) | Scalar::Vcc)
            });
            wave.vectors.clear();
            wave.info.vgprs = 0;
        }
    }

    fn describe(&self, wave: &Wave) -> WaveInfo {
        let registers = |register| wave.scalar(register);
        let record = WaveRecord::new(self.chip, |register| Some(registers(Scalar::Hw(register))? as u32));
        let mut info = wave.info.clone();
        info.slot = info.slot.or_else(|| record.slot());
        info.slot.iter_mut().for_each(|slot| slot.has_wgps = self.chip.wave32);
        info.vmid = info.vmid.or_else(|| record.vmid());
        info.lds_bytes = wave.lds().map_or(0, |lds| lds.end() as u32);
        if wave.source == Source::Sq {
            info.halted = record.halted().unwrap_or(info.halted);
        }
        info.in_barrier = record.in_barrier() == Some(true);
        if wave.source == Source::Debugger {
            // ROCdbgapi names a dispatch only if it trusts the TTMPs.
            let origin = info.dispatch.and(self.abi.as_ref()).and_then(|abi| abi.origin(&registers));
            info.workgroup = origin.map(|origin| origin.workgroup).or(info.workgroup);
            info.index = origin.map(|origin| origin.wave_in_group).or(info.index);
            return info;
        }
        info.lanes = record.lanes().unwrap_or(if wave.uses_no_upper_lane() { 32 } else { info.lanes });
        if info.halted {
            let ecc_error =
                self.chip.field(HwReg::Status, "ECC_ERR").zip(registers(Scalar::Hw(HwReg::Status)));
            let ecc_error = ecc_error.filter(|(field, status)| field.get(*status as u32) != 0);
            let stops = info.stop.take().into_iter().chain(self.exceptions.reason(&registers));
            let stops = stops.chain(ecc_error.map(|_| Reason::EccError.into()));
            info.stop = stops.max_by_key(|stop| stop.reason);
        }
        info
    }
}
