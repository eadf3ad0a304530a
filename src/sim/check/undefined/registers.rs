//! The undefined bits of a wave's registers.

use triomphe::Arc;

use super::junk::{Junk, Source};
use crate::sim::check::register_id::RegisterId;
use crate::sim::dispatch::Dispatch;
use crate::sim::wave::{Wave, slot};

/// A bit for each register. The last stands for all from there on.
#[derive(Clone, Copy, Default)]
pub struct RegisterSet([u64; 4]);

impl RegisterSet {
    const LAST: usize = 255;

    #[inline]
    fn set(&mut self, register: RegisterId, is_in: bool) {
        let index = register.index().min(Self::LAST);
        let word = &mut self.0[index / 64];
        *word = *word & !(u64::from(index < Self::LAST) << (index % 64)) | u64::from(is_in) << (index % 64);
    }

    #[inline]
    pub fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).fold(0, |common, (ours, theirs)| common | ours & theirs) != 0
    }

    /// The first so many.
    fn below(count: usize) -> Self {
        Self(
            [0, 64, 128, 192]
                .map(|first| !u64::MAX.unbounded_shl(count.saturating_sub(first).min(64) as u32)),
        )
    }
}

impl FromIterator<RegisterId> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = RegisterId>>(registers: I) -> Self {
        let mut set = Self::default();
        registers.into_iter().for_each(|register| set.set(register, true));
        set
    }
}

/// By default all are defined.
#[derive(Clone, Default)]
pub struct Registers {
    /// Those that have any.
    pub undefined: RegisterSet,
    /// By register, the lanes that have any. A scalar has all lanes or none.
    lanes: Vec<u64>,
    /// Which bits, in those lanes. A register that lacks this has not been written there since the launch.
    details: Vec<Option<Arc<[Junk; 64]>>>,
}

impl Registers {
    /// Those of a wave that has yet to run.
    pub fn launched(wave: &Wave, dispatch: &Dispatch) -> Self {
        let (first, count) = match wave.agpr_count() {
            0 => (RegisterId::V0, wave.vgprs.len() / wave.halves()),
            agprs => (RegisterId::A0, agprs.into()),
        };
        let mut lanes = vec![u64::MAX; first.index() + count];
        let mut undefined = RegisterSet::below(lanes.len());
        let (sgprs, vgprs) = dispatch.launched_registers;
        for defined in [0..sgprs.into(), usize::from(slot::TTMP)..RegisterId::V0.index() + usize::from(vgprs)]
        {
            let [before, after] = [defined.start, defined.end].map(RegisterSet::below);
            (0..4).for_each(|word| undefined.0[word] &= before.0[word] | !after.0[word]);
            lanes[defined].fill(0);
        }
        Self { undefined, lanes, details: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.lanes) + self.details.iter().flatten().count() * size_of::<[Junk; 64]>()
    }

    #[inline]
    pub fn lanes(&self, register: RegisterId) -> u64 {
        self.lanes.get(register.index()).copied().unwrap_or(0)
    }

    #[inline]
    pub fn lanes_of(&self, registers: &[RegisterId]) -> u64 {
        registers.iter().fold(0, |lanes, &register| lanes | self.lanes(register))
    }

    /// A scalar is defined whatever the lanes.
    #[inline]
    pub fn define(&mut self, register: RegisterId, lanes: u64, every_lane: u64) {
        if let Some(undefined) = self.lanes.get_mut(register.index()).filter(|lanes| **lanes != 0) {
            *undefined &= if register.is_vector() { every_lane & !lanes } else { 0 };
            self.undefined.set(register, *undefined != 0);
        }
    }

    /// Whether junk has ever been put there, as against left from the launch.
    pub fn has_details(&self, register: RegisterId) -> bool {
        matches!(self.details.get(register.index()), Some(Some(_)))
    }

    /// What the instruction at `pc` reads.
    #[inline]
    pub fn get(&self, register: RegisterId, lane: u8, pc: u64) -> Junk {
        if self.lanes(register) >> lane & 1 == 0 {
            return Junk::NONE;
        }
        let index = if register.is_vector() { usize::from(lane) % 64 } else { 0 };
        match self.details.get(register.index()) {
            Some(Some(details)) if details[index].pc != 0 => details[index],
            _ => Junk::new(u32::MAX, Source::Register(register), pc, lane),
        }
    }

    /// EXEC stays defined: its junk has been reported.
    pub fn set(&mut self, register: RegisterId, lane: u8, junk: Junk) {
        let Some(lanes) = self.lanes.get_mut(register.index()).filter(|_| !register.is_exec()) else {
            return;
        };
        let (index, mask) = if register.is_vector() { (usize::from(lane), 1 << lane) } else { (0, u64::MAX) };
        *lanes = if junk.bits == 0 { *lanes & !mask } else { *lanes | mask };
        self.undefined.set(register, *lanes != 0);
        if junk.bits != 0 {
            self.details.resize(self.details.len().max(register.index() + 1), None);
            let details = self.details[register.index()].get_or_insert_with(|| Arc::new([Junk::NONE; 64]));
            Arc::make_mut(details)[index] = junk;
        }
    }
}
