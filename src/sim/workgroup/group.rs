//! A resident workgroup: its waves, its LDS and its barrier.

use std::ops::Range;
use std::sync::Arc;

use super::gaps::Gaps;
use crate::amdgpu::chip::Flag;
use crate::amdgpu::trap::{Registers, RegistersMut};
use crate::model::{Scalar, WaveId};
use crate::sim::bus::{Bus, Gpuvm};
use crate::sim::check::{Checker, GroupData, GroupRecord, WaveData, WaveRecord};
use crate::sim::dispatch::Dispatch;
use crate::sim::wave::Wave;
use crate::target::Tick;

#[derive(Clone)]
pub struct Workgroup {
    pub dispatch: Arc<Dispatch>,
    /// In the order of launch.
    pub number: u32,
    /// By index. A wave that has ended leaves `None`.
    pub waves: Vec<Option<Resident>>,
    pub lds: Vec<u8>,
    /// Which of the dispatch's resident workgroups it is. That decides where its waves sit, and their scratch.
    pub slot: u32,
    /// How many times the barrier has opened.
    pub openings: u64,
    pub record: GroupRecord,
    pub gaps: Gaps,
}

/// A wave, and what the device knows of it beyond its registers.
#[derive(Clone)]
pub struct Resident {
    pub wave: Wave,
    pub scratch_base: u64,
    /// Instructions that took a tick.
    pub retired: u64,
    /// How many times it has signalled the barrier, and how many times it has begun to wait for it.
    /// `s_barrier` does both.
    pub signals: u64,
    pub waits: u64,
    pub record: WaveRecord,
}

/// A wave that is about to run, and what it can reach.
pub struct Running<'a> {
    pub id: WaveId,
    pub dispatch: &'a Dispatch,
    pub resident: &'a mut Resident,
    pub bus: Bus<'a>,
    pub record: &'a mut GroupRecord,
}

impl Workgroup {
    pub fn new(dispatch: &Arc<Dispatch>, number: u32, slot: u32) -> Self {
        let resident = |index| {
            let wave = dispatch.wave(number, slot, index);
            let scratch_base = dispatch.wave_scratch(slot, index).start;
            Some(Resident {
                wave,
                scratch_base,
                retired: 0,
                signals: 0,
                waits: 0,
                record: WaveRecord::default(),
            })
        };
        Self {
            dispatch: dispatch.clone(),
            number,
            waves: (0..dispatch.waves_in(number)).map(resident).collect(),
            lds: vec![0; dispatch.lds_allocation() as usize],
            slot,
            openings: 0,
            gaps: Gaps::default(),
            record: GroupRecord::default(),
        }
    }

    /// Tells the checks that nothing has written its registers and LDS, unless they know better.
    #[inline]
    pub fn begin_checks(&mut self, checker: &Checker) {
        if !std::mem::replace(&mut self.record.has_begun, true) && checker.follows_values() {
            self.record.data = GroupData::launched();
            for Resident { wave, record, .. } in self.waves.iter_mut().flatten() {
                record.data = WaveData::launched(wave, &self.dispatch);
            }
        }
    }

    #[inline]
    pub fn wave_id(&self, index: u32) -> WaveId {
        self.dispatch.wave_id(self.number, index)
    }

    #[inline]
    pub fn resident(&self, index: u32) -> Option<&Resident> {
        self.waves.get(index as usize)?.as_ref()
    }

    #[inline]
    pub fn resident_mut(&mut self, index: u32) -> Option<&mut Resident> {
        self.waves.get_mut(index as usize)?.as_mut()
    }

    #[inline]
    pub fn running<'a>(&'a mut self, index: u32, gpuvm: Gpuvm<'a>, now: Tick) -> Running<'a> {
        let (id, scratch, dispatch) = (self.wave_id(index), self.scratch(index), &*self.dispatch);
        Running {
            id,
            dispatch,
            resident: self.waves[index as usize].as_mut().expect("only resident waves run"),
            bus: Bus::new(dispatch, scratch, gpuvm, &mut self.lds, now),
            record: &mut self.record,
        }
    }

    /// That of a resident wave.
    #[inline]
    pub fn scratch(&self, index: u32) -> Range<u64> {
        let base = self.resident(index).map_or(0, |resident| resident.scratch_base);
        base..base + self.dispatch.registers.scratch.wave_bytes
    }

    /// Whether no wave has run, and nobody has changed a register or the LDS.
    pub fn is_as_launched(&self) -> bool {
        let is_new = |(index, resident): (u32, &Option<Resident>)| {
            let launched = || self.dispatch.wave(self.number, self.slot, index);
            resident.as_ref().is_some_and(|resident| resident.retired == 0 && resident.wave == launched())
        };
        (0..).zip(&self.waves).all(is_new) && self.gaps.is_empty() && self.lds.iter().all(|&byte| byte == 0)
    }

    pub fn has_ended(&self) -> bool {
        self.waves.iter().rev().all(Option::is_none)
    }

    /// The waves that have not ended, each with its index.
    pub fn residents(&self) -> impl Iterator<Item = (u32, &Resident)> {
        (0..).zip(&self.waves).filter_map(|(index, resident)| Some((index, resident.as_ref()?)))
    }

    pub fn in_barrier(&self, resident: &Resident) -> bool {
        resident.waits > self.openings
    }

    /// HALT does not hold a wave while it is in the trap handler.
    #[inline]
    pub fn can_run(&self, index: u32) -> bool {
        self.resident(index).is_some_and(|resident @ Resident { wave, .. }| {
            !self.in_barrier(resident) && (!wave.flag(Flag::Halt) || wave.flag(Flag::Priv))
        })
    }

    /// A wave's register. IN_BARRIER is filled in here, which is cheaper than keeping it up to date.
    pub fn scalar(&self, index: u32, register: Scalar) -> Option<u64> {
        let resident = self.resident(index)?;
        let value = resident.wave.scalar(register);
        Some(match resident.wave.chip().flag(Flag::InBarrier) {
            Some((holder, field)) if register == Scalar::Hw(holder) => {
                field.set(value as u32, self.in_barrier(resident).into()).into()
            }
            _ => value,
        })
    }

    /// Opens the barrier if every wave that has not ended has signalled it. Returns the waves that this lets go,
    /// one bit for each index.
    pub fn open_barrier(&mut self) -> u64 {
        let before = self.openings;
        // Waves arrive in rising order, so the last one mostly settles this.
        if self.waves.iter().rev().flatten().any(|resident| resident.signals <= before) {
            return 0;
        }
        self.openings = self.residents().map(|(_, resident)| resident.signals).min().unwrap_or(before);
        let released = self.residents().filter(|(_, one)| one.waits > before && one.waits <= self.openings);
        released.fold(0, |mask, (index, _)| mask | 1 << index)
    }

    /// What a copy costs.
    pub fn bytes(&self) -> usize {
        /// What the allocator adds to a wave's aligned registers, and what lies around them in a `Resident`.
        const WAVE_OVERHEAD: usize = 128 + size_of::<Resident>() - size_of::<Wave>();
        let waves = self
            .residents()
            .map(|(_, resident)| resident.wave.bytes() + resident.record.data.bytes() + WAVE_OVERHEAD)
            .sum::<usize>();
        size_of::<Self>() + waves + self.lds.len() + self.record.bytes()
    }
}

impl Registers for Wave {
    fn get(&self, register: Scalar) -> Option<u64> {
        Some(self.scalar(register))
    }
}

impl RegistersMut for Wave {
    fn set(&mut self, register: Scalar, value: u64) {
        self.set_scalar(register, value);
    }
}
