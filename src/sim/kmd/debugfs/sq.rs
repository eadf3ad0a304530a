//! The SQs: wave slots over the simulator's waves, the registers behind SQ_IND_INDEX, and SQ_CMD.

use std::collections::{BTreeMap, BTreeSet};

use super::asic::{Asic, Indirect};
use crate::amdgpu::chip::Flag;
use crate::model::{HwReg, Scalar, Vector, WaveId};
use crate::sim::device::Device;
use crate::sim::workgroup::StopPolicy;

const EMPTY_SLOT: u32 = 0xBEBE_BEEF;
const DEBUG_STS_LOCAL: u32 = 8;
/// KFD's first, and one for the workgroups that a scenario gives to another process.
pub const VMIDS: [u32; 2] = [8, 9];
/// How many step commands a taken branch swallows.
const BRANCH_DELAY: u32 = 2;

/// XCC, SE, SH, and the instance of GRBM_GFX_INDEX.
pub type Bank = [u32; 4];

/// A bank, then the SIMD where the bank does not name it, then the wave.
pub type Slot = (Bank, u32, u32);

struct Occupant {
    id: WaveId,
    vmid: u32,
    swallows: u32,
}

pub struct Sq {
    pub asic: Asic,
    /// Every other workgroup has the second VMID.
    pub two_processes: bool,
    slots: BTreeMap<Slot, Occupant>,
    /// The waves that a step has made room for. They are still launching.
    pub launching: BTreeSet<WaveId>,
}

impl Sq {
    pub fn new(asic: Asic) -> Self {
        Self { asic, two_processes: false, slots: BTreeMap::new(), launching: BTreeSet::new() }
    }

    /// Frees the slots of the waves that have ended, and gives slots to new ones while there are any. Returns those.
    pub fn seat(&mut self, device: &Device) -> Vec<WaveId> {
        self.slots.retain(|_, occupant| device.is_resident(occupant.id));
        let seated: BTreeSet<_> = self.slots.values().map(|occupant| occupant.id).collect();
        let new: Vec<WaveId> = device.waves().filter(|id| !seated.contains(id)).collect();
        for &id in &new {
            let place = device.group(id).map_or(0, |(group, _)| group.slot);
            // A workgroup shares one CU or WGP, as long as that has room.
            let units = self.asic.xccs * self.asic.engines * self.asic.arrays * self.asic.units();
            let free = (place..place + units)
                .flat_map(|unit| self.slots_of(unit % units))
                .find(|slot| !self.slots.contains_key(slot));
            let Some(free) = free else { break };
            let vmid = VMIDS[usize::from(self.two_processes && place % 2 == 1)];
            self.slots.insert(free, Occupant { id, vmid, swallows: 0 });
        }
        new
    }

    fn slots_of(&self, unit: u32) -> impl Iterator<Item = Slot> + use<> {
        let Asic { engines, arrays, slots, .. } = self.asic;
        let (units, gfx9) = (self.asic.units(), self.asic.is_gfx9());
        let (array, unit) = (unit / units, unit % units);
        let (xcc, se, sh) = (array / arrays / engines, array / arrays % engines, array % arrays);
        (0..4 * slots).map(move |n| match (n % 4, n / 4) {
            (simd, wave) if gfx9 => ([xcc, se, sh, unit], simd, wave),
            (simd, wave) => ([xcc, se, sh, unit << 2 | simd], 0, wave),
        })
    }

    /// As a reset does.
    pub fn evict(&mut self) {
        self.slots.clear();
    }

    /// The slot that SQ_IND_INDEX names, then the lane and the index.
    pub fn decode_index(&self, bank: Bank, value: u32) -> (Slot, u32, u32) {
        if self.asic.is_gfx9() {
            ((bank, value >> 4 & 3, value & 15), value >> 6 & 63, value >> 16)
        } else {
            ((bank, 0, value & 31), value >> 5 & 63, value >> 16)
        }
    }

    pub fn read(&self, device: &Device, slot: Slot, lane: u32, index: u32) -> u32 {
        if index == DEBUG_STS_LOCAL {
            return self.slots.range((slot.0, 0, 0)..(slot.0, 4, 0)).next().is_some().into();
        }
        self.try_read(device, slot, lane, index).unwrap_or(EMPTY_SLOT)
    }

    fn try_read(&self, device: &Device, slot: Slot, lane: u32, index: u32) -> Option<u32> {
        let &Occupant { id, vmid, .. } = self.slots.get(&slot)?;
        let (group, member) = device.group(id)?;
        let (lds_bytes, asic) = (group.dispatch.lds_allocation(), &self.asic);
        let resident = group.resident(member)?;
        let (wave, waits) = (&resident.wave, group.in_barrier(resident));
        let own = |register| group.scalar(member, register).map(|value| value as u32);
        let half = |value: u64, half: u32| (value >> (32 * half)) as u32;
        let code = |offset| {
            let mut word = [0; 4];
            device.memory().read(wave.pc + offset, &mut word);
            u32::from_le_bytes(word)
        };
        let (([_, se, sh, instance], simd, number), wave64) = (slot, u32::from(wave.lanes() == 64));
        let vgprs = u32::from(wave.vgpr_count().max(1));
        Some(match index {
            0x400.. => *wave.vector(Vector::Vgpr((index - 0x400).try_into().ok()?))?.get(lane as usize)?,
            0x200..0x27c => scalar_at(index).map(|(register, part)| half(wave.scalar(register), part))?,
            _ => match asic.indirect(index) {
                // With split barriers a wave waits on its `s_barrier_wait`.
                Indirect::Pc(part) => half(wave.pc - 4 * u64::from(waits && asic.is_gfx12()), part),
                Indirect::Exec(part) => half(wave.scalar(Scalar::Exec), part),
                Indirect::M0 => own(Scalar::M0)?,
                Indirect::Hw(HwReg::Status) => {
                    own(Scalar::Hw(HwReg::Status))? | 1 << 16 | if asic.is_gfx12() { wave64 << 29 } else { 0 }
                }
                Indirect::Hw(HwReg::HwId) => {
                    number | simd << 4 | instance << 8 | sh << 12 | se << 13 | vmid << 20
                }
                Indirect::Hw(HwReg::HwId1) => number | instance << 8 | sh << 16 | se << 18,
                Indirect::Hw(HwReg::HwId2) => vmid << 24,
                Indirect::Hw(HwReg::IbSts2) if !asic.is_gfx12() => wave64 << 11,
                Indirect::Hw(HwReg::GprAlloc) => match asic.record_type {
                    1 if asic.gc >= [9, 4, 2] => {
                        let accumulators = vgprs.div_ceil(4);
                        let all = (4 * accumulators + u32::from(wave.agpr_count())).div_ceil(8);
                        (all - 1) << 6 | (accumulators - 1) << 12 | 6 << 24
                    }
                    1 => (vgprs.div_ceil(4) - 1) << 8 | 6 << 24,
                    2 => (vgprs.div_ceil(4) - 1) << 8,
                    _ => (vgprs.div_ceil(4) - 1) << 12,
                },
                Indirect::Hw(HwReg::LdsAlloc) => lds_bytes.div_ceil(256) << 12,
                Indirect::Hw(HwReg::InstDw0) => code(0),
                Indirect::Hw(HwReg::InstDw1) => code(4),
                Indirect::Hw(register) => own(Scalar::Hw(register))?,
                Indirect::Unmodelled => 0,
            },
        })
    }

    /// Registers that identify the wave ignore writes.
    pub fn write(&self, device: &mut Device, slot: Slot, lane: u32, index: u32, value: u32) -> Option<()> {
        let wave = device.wave_mut(self.slots.get(&slot)?.id)?;
        let (register, part) = match (index, self.asic.indirect(index)) {
            (0x400.., _) => {
                *wave.vector_mut(Vector::Vgpr((index - 0x400).try_into().ok()?))?.get_mut(lane as usize)? =
                    value;
                return Some(());
            }
            (0x200..0x27c, _) => scalar_at(index)?,
            (_, Indirect::Pc(part)) => (Scalar::Pc, part),
            (_, Indirect::Exec(part)) => (Scalar::Exec, part),
            (_, Indirect::M0) => (Scalar::M0, 0),
            (_, Indirect::Hw(register)) => (Scalar::Hw(register), 0),
            (_, Indirect::Unmodelled) => return None,
        };
        let kept = wave.scalar(register) & !(u64::from(u32::MAX) << (32 * part));
        wave.set_scalar(register, kept | u64::from(value) << (32 * part));
        Some(())
    }

    /// Carries out SQ_CMD in the banks that are selected. An error names what the hardware would not take.
    pub fn command(
        &mut self,
        device: &mut Device,
        selected: impl Fn(Bank) -> bool,
        value: u32,
    ) -> Result<(), String> {
        let gfx9 = self.asic.is_gfx9();
        let (command, simd, wave) = if gfx9 {
            (value & 7, value >> 20 & 3, value >> 16 & 15)
        } else {
            (value & 15, 0, value >> 16 & 31)
        };
        let (broadcast, vmid) = (value >> 4 & 7 == 1, (value >> 7 & 1 == 1).then_some(value >> 28));
        let reached = |(slot, occupant): &(&Slot, &Occupant)| {
            selected(slot.0)
                && (broadcast || (slot.1, slot.2) == (simd, wave))
                && vmid.is_none_or(|vmid| vmid == occupant.vmid)
        };
        let targets: Vec<(Slot, WaveId)> =
            self.slots.iter().filter(reached).map(|(slot, occupant)| (*slot, occupant.id)).collect();
        for (slot, id) in targets {
            match command {
                1 => device
                    .wave_mut(id)
                    .into_iter()
                    .for_each(|wave| wave.set_flag(Flag::Halt, value >> 8 & 1 == 1)),
                8 => self.step(device, slot, id),
                _ => return Err(format!("an SQ_CMD of {value:#x}")),
            }
        }
        Ok(())
    }

    fn step(&mut self, device: &mut Device, slot: Slot, id: WaveId) {
        let Some(Occupant { swallows, .. }) = self.slots.get_mut(&slot) else { return };
        let is_halted = device.wave(id).is_some_and(|wave| wave.flag(Flag::Halt));
        if *swallows > 0 {
            *swallows -= 1;
        } else if is_halted && device.info(id).is_some_and(|info| !info.in_barrier) {
            let pc = |device: &Device| device.wave(id).map(|wave| wave.pc);
            let from = pc(device);
            device.run_wave(id, 1, StopPolicy::Live);
            // No instruction is longer than 20 bytes.
            let jumped = from.zip(pc(device)).is_some_and(|(from, to)| !(from + 4..=from + 20).contains(&to));
            *swallows = BRANCH_DELAY * u32::from(jumped);
            let new = self.seat(device);
            self.launching.extend(new);
        }
    }
}

/// The register at an index of the scalar file, and which of its dwords.
fn scalar_at(index: u32) -> Option<(Scalar, u32)> {
    Some(match index.checked_sub(0x200)? {
        n @ ..106 => (Scalar::Sgpr(n as u8), 0),
        n @ ..108 => (Scalar::Vcc, n - 106),
        n => (Scalar::Ttmp((n - 108) as u8), 0),
    })
}
