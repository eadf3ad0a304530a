//! What the SPI and the kernel's handler do between them when a queue is preempted, and when it is put back.

use std::collections::BTreeSet;

use super::asic::{Asic, Kind};
use super::process::{self, HostMemory};
use crate::amdgpu::chip::Flag;
use crate::model::{Address, HwReg, Region, RegionKind, Scalar, Space, Vector, WaveId};
use crate::sim::driver::machine::Machine;
use crate::sim::memory::{Backing, Mapping};
use crate::sim::wave::Wave;

pub const ENGINES: u32 = 4;
const STACK_BYTES: usize = 0x1_0000;
const DEBUG_BYTES: usize = 0x1000;
/// What the handler leaves unwritten holds something else.
const JUNK: u32 = 0xdead_beef;

pub struct SaveArea {
    asic: &'static Asic,
    pub base: u64,
    /// The size of one XCC's area.
    pub bytes: usize,
    groups_per_xcc: u32,
    slots_per_engine: u32,
    /// Each saved wave's address, and whether the LDS follows it.
    pub places: Vec<(WaveId, u64, bool)>,
    saves: usize,
    /// The waves that a debugger has had the chance to edit.
    held: BTreeSet<WaveId>,
}

impl SaveArea {
    pub fn new(asic: &'static Asic, machine: &mut Machine, memory: &mut HostMemory) -> Self {
        // Waves may run in the debugger's memory, which follows the areas.
        let debugger = machine.regions().last().map_or(0, |last| last.range.start) + (1 << 36);
        let (range, kind) = (debugger..debugger + DEBUG_BYTES as u64, RegionKind::Code);
        let region = Region { name: "debugger memory".into(), range, kind };
        let mapping = Mapping { region, writable: false, executable: true, backing: Backing::Zeros };
        machine.map(mapping).expect("nothing follows the last region");
        let launch = machine.dispatch();
        let groups_per_xcc = launch.max_resident_groups.div_ceil(asic.xccs).next_multiple_of(ENGINES);
        let slots = groups_per_xcc * launch.group_waves;
        let slots_per_engine = slots.div_ceil(ENGINES).min(512);
        let info = launch.wave_info(launch.first_wave);
        let wave_bytes = usize::from(info.vgprs + info.agprs) * 4 * usize::from(info.lanes) + 1024;
        let group_bytes = wave_bytes * launch.group_waves as usize + info.lds_bytes as usize + 2048;
        let bytes = (STACK_BYTES + group_bytes * groups_per_xcc as usize).next_multiple_of(4096);
        let all = bytes * asic.xccs as usize;
        let base = debugger - all as u64;
        memory.map(base, vec![0; all], asic.device_save_area);
        memory.write(base + 16, bytemuck::bytes_of(&[all as u32, DEBUG_BYTES as u32]));

        let size = launch.registers.scratch.wave_bytes as u32;
        let tmpring = if asic.fine_tmpring {
            (size / 256) << 12 | slots_per_engine
        } else {
            (size / 1024) << 12 | (slots_per_engine * ENGINES)
        };
        memory.write(process::READ_POINTER + 12, &tmpring.to_le_bytes());
        memory.write(process::READ_POINTER + 32, &launch.registers.scratch.base.to_le_bytes());
        Self {
            asic,
            base,
            bytes,
            groups_per_xcc,
            slots_per_engine,
            places: Vec::new(),
            saves: 0,
            held: BTreeSet::new(),
        }
    }

    pub fn has_held(&self, wave: WaveId) -> bool {
        self.held.contains(&wave)
    }

    pub fn save(&mut self, machine: &mut Machine, memory: &mut HostMemory) {
        let waves: Vec<_> = machine.waves().collect();
        let group_of = |wave: &WaveId| machine.dispatch().locate(*wave).0;
        let mut groups: Vec<Vec<_>> =
            waves.chunk_by(|a, b| group_of(a) == group_of(b)).map(Vec::from).collect();
        // No wave can count on its place.
        self.saves += 1;
        let turn = self.saves * 7 % groups.len().max(1);
        groups.rotate_left(turn);
        groups.iter_mut().filter(|_| self.saves.is_multiple_of(2)).for_each(|group| group.reverse());
        self.places.clear();
        self.held = waves.into_iter().collect();
        for xcc in 0..self.asic.xccs {
            let base = self.base + u64::from(xcc) * self.bytes as u64;
            let (mut top, mut stack) = (base + STACK_BYTES as u64, Vec::new());
            for group in &groups {
                let place = machine.group(group[0]).expect("it is resident").0.slot;
                if place / self.groups_per_xcc == xcc {
                    self.save_group(group, machine, memory, &mut top, &mut stack);
                }
            }
            // The stack grows down, so that what was saved last comes first.
            stack.extend([1 << 30 | 0x26, JUNK, JUNK]);
            stack.reverse();
            let (size, end) = (4 * stack.len() as u32, (top - base) as u32);
            let middle = STACK_BYTES as u32;
            memory.write(base + u64::from(middle - size), bytemuck::cast_slice(&stack));
            memory.write(base, bytemuck::bytes_of(&[middle - size, size, end, end - middle]));
        }
    }

    /// The workgroup's first wave is saved last, with the LDS.
    fn save_group(
        &mut self,
        waves: &[WaveId],
        machine: &mut Machine,
        memory: &mut HostMemory,
        top: &mut u64,
        stack: &mut Vec<u32>,
    ) {
        let (group_waves, has_scratch) =
            (machine.dispatch().group_waves, machine.dispatch().registers.scratch.lane_bytes > 0);
        let kind = self.asic.kind;
        let mut state = 0;
        for (position, &id) in waves.iter().enumerate() {
            let (group, index) = machine.group(id).expect("it is resident");
            let resident = group.resident(index).expect("it is resident");
            let (wave, waits) = (&resident.wave, group.in_barrier(resident));
            let (first, last) = (position + 1 == waves.len(), position == 0);
            let mut words: Vec<u32> = Vec::new();
            vectors(wave).for_each(|register| words.extend(wave.vector(register).expect("it has that one")));
            words.extend(self.scalars().map(|place| {
                let Some((register, half)) = place else { return JUNK };
                let value = group.scalar(index, register).expect("it is resident");
                let value = if register == Scalar::Pc && waits { value - 4 } else { value };
                // The handler reads STATUS while it runs.
                (value >> (32 * half)) as u32 | u32::from(register == Scalar::Hw(HwReg::Status)) << 5
            }));
            let mut bytes = bytemuck::cast_slice(&words).to_vec();
            let lds_blocks = group.lds.len().div_ceil(self.asic.lds_granule);
            if first {
                let end = bytes.len() + lds_blocks * self.asic.lds_granule;
                bytes.extend(&group.lds);
                bytes.resize(end, 0);
            }
            memory.write(*top, &bytes);
            self.places.push((id, *top, first));
            *top += bytes.len() as u64 + if kind.is_rdna() { 0 } else { 64 };

            let slot = group.slot % self.groups_per_xcc * group_waves + index;
            let (se, slot) = (slot / self.slots_per_engine, slot % self.slots_per_engine);
            let [first, last, scratch] = [first, last, has_scratch && se < ENGINES].map(u32::from);
            let (se, lds) = (se % ENGINES, lds_blocks as u32);
            let (vgprs, agprs) = (u32::from(wave.vgpr_count()), u32::from(wave.agpr_count()));
            stack.push(match kind {
                Kind::Gcn | Kind::Arcturus => first << 17 | last << 16 | scratch << 15 | se << 11 | slot,
                Kind::Aldebaran => first << 17 | last << 16 | scratch << 15 | se << 9 | slot,
                Kind::Rdna | Kind::Rdna4 => last << 29 | se << 24 | first << 12 | scratch << 11 | slot,
            });
            state = match kind {
                Kind::Gcn | Kind::Arcturus => lds << 9 | 7 << 6 | (vgprs / 4 - 1),
                Kind::Aldebaran => (vgprs / 4 - 1) << 24 | lds << 9 | 7 << 6 | ((vgprs + agprs) / 8 - 1),
                _ if wave.lanes() == 32 => 1 << 24 | lds << 10 | (vgprs / 8 - 1),
                _ => lds << 10 | (vgprs / 4 - 1),
            };
            leave_barrier(self.asic, machine, id);
        }
        stack.extend(kind.is_rdna().then_some(0));
        stack.push(1 << 31 | state);
    }

    /// False if a wave comes back in a state that hangs the GPU.
    pub fn restore(&self, machine: &mut Machine, memory: &HostMemory) -> bool {
        let mut sound = true;
        for &(id, address, first) in &self.places {
            let mut bytes = memory.at(address, usize::MAX);
            let mut take = |length: usize| bytes.split_off(..length).expect("it was saved");
            let wave = machine.wave_mut(id).expect("a saved wave cannot end");
            for register in vectors(wave) {
                let lanes: &mut [u8] =
                    bytemuck::cast_slice_mut(wave.vector_mut(register).expect("it has that one"));
                lanes.copy_from_slice(take(lanes.len()));
            }
            for place in self.scalars() {
                let word = u64::from(bytemuck::pod_read_unaligned::<u32>(take(4)));
                match place {
                    Some((register, 0)) => wave.set_scalar(register, word),
                    Some((register, _)) => wave.set_scalar(register, wave.scalar(register) | word << 32),
                    None => {}
                }
            }
            wave.set_flag(Flag::Priv, false);
            wave.set_flag(Flag::InBarrier, false);
            let (halted, pc, mut word) = (wave.flag(Flag::Halt), wave.pc, [0; 4]);
            machine.memory().read(pc, &mut word);
            sound &= !halted || self.asic.fatal_s_endpgm != Some(u32::from_le_bytes(word));
            let lds = &machine.group(id).expect("it is resident").0.lds;
            if first && let Some(edited) = Some(take(lds.len())).filter(|saved| saved != lds) {
                machine.write(Address { space: Space::Lds(id), offset: 0 }, edited).expect("it fits");
            }
        }
        sound
    }

    /// For each dword of SGPRs, HWREG and TTMP: the register, and which half of it.
    fn scalars(&self) -> impl Iterator<Item = Option<(Scalar, u32)>> + use<> {
        use HwReg::{ExcpFlagPriv, ExcpFlagUser, Mode, StatePriv, Status, TrapCtrl, Trapsts};
        let kind = self.asic.kind;
        let sgprs = (0..if kind.is_rdna() { 128 } else { 112 }).map(move |n: u8| match n {
            102 | 103 if !kind.is_rdna() => Some((Scalar::FlatScratch, u32::from(n) - 102)),
            104 | 105 if !kind.is_rdna() => None,
            106 | 107 => Some((Scalar::Vcc, u32::from(n) - 106)),
            _ => (n < 106).then_some((Scalar::Sgpr(n), 0)),
        });
        let hw = |register| Some((Scalar::Hw(register), 0));
        let hwregs = (0..16).map(move |n: u32| match (n, kind) {
            (0, _) => Some((Scalar::M0, 0)),
            (1 | 2, _) => Some((Scalar::Pc, n - 1)),
            (3 | 4, _) => Some((Scalar::Exec, n - 3)),
            (5, Kind::Rdna4) => hw(StatePriv),
            (6, Kind::Rdna4) => hw(ExcpFlagPriv),
            (11, Kind::Rdna4) => hw(ExcpFlagUser),
            (12, Kind::Rdna4) => hw(TrapCtrl),
            (13, Kind::Rdna4) | (5, _) => hw(Status),
            (6, _) => hw(Trapsts),
            (8, Kind::Rdna | Kind::Rdna4) => hw(Mode),
            (9 | 10, Kind::Rdna | Kind::Rdna4) => Some((Scalar::FlatScratch, n - 9)),
            (9, _) => hw(Mode),
            _ => None,
        });
        let ttmps = (0..16).map(|n| matches!(n, 4..=11 | 13).then_some((Scalar::Ttmp(n), 0)));
        sgprs.chain(hwregs).chain(ttmps)
    }
}

/// Nothing restores a wait: a wave runs its barrier again. Only gfx12's separate signal is kept.
pub fn leave_barrier(asic: &Asic, machine: &mut Machine, id: WaveId) {
    if machine.info(id).is_some_and(|info| info.in_barrier) {
        let resident = machine.resident_mut(id).expect("it is in a barrier");
        (resident.wave.pc, resident.waits) = (resident.wave.pc - 4, resident.waits - 1);
        resident.signals -= u64::from(asic.kind != Kind::Rdna4);
    }
}

impl Kind {
    fn is_rdna(self) -> bool {
        matches!(self, Self::Rdna | Self::Rdna4)
    }
}

pub fn vectors(wave: &Wave) -> impl Iterator<Item = Vector> + use<> {
    let numbers = |count: u16| (0..count).map(|number| number as u8);
    numbers(wave.vgpr_count()).map(Vector::Vgpr).chain(numbers(wave.agpr_count()).map(Vector::Agpr))
}
