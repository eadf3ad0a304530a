//! A resident workgroup: its waves, its LDS and its barrier.

use super::check::{GroupRecord, WaveRecord};
use super::dispatch::Dispatcher;
use super::wave::Wave;
use crate::amdgpu::chip::Flag;
use crate::amdgpu::trap::{Registers, RegistersMut};
use crate::model::Scalar;

#[derive(Clone)]
pub struct Workgroup {
    /// By index. A wave that has ended leaves `None`.
    pub waves: Vec<Option<Resident>>,
    pub lds: Vec<u8>,
    pub berth: u32,
    /// How many times the barrier has opened.
    pub openings: u64,
    pub record: GroupRecord,
}

/// A wave, and what the machine knows of it beyond its registers.
#[derive(Clone)]
pub struct Resident {
    pub wave: Wave,
    /// Instructions of the program, so not those of the trap handler.
    pub retired: u64,
    /// How many times it has signalled the barrier, and how many times it has begun to wait for it.
    /// `s_barrier` does both.
    pub signals: u64,
    pub waits: u64,
    pub record: WaveRecord,
}

impl Workgroup {
    pub fn new(dispatcher: &Dispatcher, group: u32, berth: u32) -> Self {
        let resident = |index| {
            let wave = dispatcher.wave(group, berth, index);
            Some(Resident { wave, retired: 0, signals: 0, waits: 0, record: WaveRecord::default() })
        };
        Self {
            waves: (0..dispatcher.group_waves).map(resident).collect(),
            lds: vec![0; dispatcher.lds_allocation() as usize],
            berth,
            openings: 0,
            record: GroupRecord::default(),
        }
    }

    pub fn resident(&self, index: u32) -> Option<&Resident> {
        self.waves[index as usize].as_ref()
    }

    /// The waves that have not ended, each with its index.
    pub fn residents(&self) -> impl Iterator<Item = (u32, &Resident)> {
        (0..).zip(&self.waves).filter_map(|(index, resident)| Some((index, resident.as_ref()?)))
    }

    pub fn in_barrier(&self, resident: &Resident) -> bool {
        resident.waits > self.openings
    }

    pub fn can_run(&self, index: u32) -> bool {
        self.resident(index)
            .is_some_and(|resident| !self.in_barrier(resident) && !resident.wave.flag(Flag::Halt))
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
        self.openings = self.residents().map(|(_, resident)| resident.signals).min().unwrap_or(before);
        let released = self.residents().filter(|(_, one)| one.waits > before && one.waits <= self.openings);
        released.fold(0, |mask, (index, _)| mask | 1 << index)
    }

    /// What a copy costs.
    pub fn bytes(&self) -> usize {
        let waves = self.residents().map(|(_, resident)| resident.wave.bytes()).sum::<usize>();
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
