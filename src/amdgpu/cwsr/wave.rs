//! One saved wave: a copy of its scalar registers, and the addresses of all the rest.

use std::ops::Range;

use super::layout::{BLOCK, Layout, Record};
use crate::amdgpu::chip::{Chip, Flag};
use crate::amdgpu::process::ProcessMemory;
use crate::amdgpu::trap::{Abi, Registers, RegistersMut};
use crate::model::{Address, Lanes, Result, Scalar, Space, Vector, WaveId, WaveInfo};

/// Indexes into the HWREG block that hold on every chip.
const M0: usize = 0;
const PC: usize = 1;
const EXEC: usize = 3;
const XNACK_MASK: usize = 7;
/// The operand number of the first TTMP. VCC is the pair below it, or the last pair of a smaller allocation.
const TTMP0: usize = 108;
/// A generation with more in one allocation still names no more than these.
const NAMED_VECTORS: u16 = 256;

#[derive(Clone, Debug)]
pub struct SavedWave {
    layout: Layout,
    record: Record,
    /// SGPRs, HWREG and TTMP.
    words: Vec<u32>,
    changed: bool,
    scratch: Option<Range<u64>>,
}

impl SavedWave {
    pub(super) fn new(layout: Layout, record: Record, scalars: &[u8], scratch: Option<Range<u64>>) -> Self {
        let words = scalars.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        let mut wave = Self { layout, record, words, changed: false, scratch: None };
        // If the two disagree, the range may be another wave's.
        let agrees = |scratch: &Range<u64>| wave.get(Scalar::FlatScratch) == Some(scratch.start);
        wave.scratch = scratch.filter(|scratch| !layout.row.architected_scratch || agrees(scratch));
        wave
    }

    pub fn chip(&self) -> &'static Chip {
        self.layout.chip
    }

    /// All that the save area and the TTMPs tell, which leaves out the dispatch and the stop.
    pub fn info(&self, id: WaveId, abi: &Abi) -> WaveInfo {
        let record = &self.record;
        let origin = abi.origin(self);
        let (vgprs, agprs) = self.vector_counts();
        let bytes = |range: &Range<u64>| (range.end - range.start) as u32;
        WaveInfo {
            workgroup: origin.map(|origin| origin.workgroup),
            index: origin.map(|origin| origin.wave_in_group),
            vgprs,
            agprs,
            lds_bytes: bytes(&record.lds),
            private_bytes: self.scratch.as_ref().map_or(0, bytes) / u32::from(record.lanes),
            in_barrier: self.flag(Flag::InBarrier),
            ..WaveInfo::new(id, record.lanes)
        }
    }

    /// A register as the program has it: the PC is unparked, and the marks of the trap and save handlers are clear.
    pub fn scalar(&self, register: Scalar, abi: &Abi) -> Option<u64> {
        match register {
            Scalar::Pc => abi.pc(self),
            Scalar::Exec => Some(self.get(register)? & u64::MAX >> (64 - self.record.lanes)),
            _ => Some(abi.unmarked(self, register)? & !self.mask(register, &[Flag::Priv])),
        }
    }

    /// The counterpart of `scalar`. The bits that stop and step the wave keep their values.
    pub fn set_scalar(&mut self, register: Scalar, value: u64, abi: &Abi) {
        let kept = self.mask(register, &[Flag::Priv, Flag::Halt, Flag::SkipExport, Flag::DebugEn]);
        match register {
            Scalar::Pc => abi.set_pc(self, value),
            _ => self.set(register, value & !kept | self.get(register).unwrap_or(0) & kept),
        }
        let lanes = u64::MAX >> (64 - self.record.lanes);
        for (flag, mask) in [(Flag::Execz, Scalar::Exec), (Flag::Vccz, Scalar::Vcc)] {
            self.set_flag(flag, self.get(mask).is_some_and(|mask| mask & lanes == 0));
        }
    }

    /// The bits of `register` that are among `flags`.
    fn mask(&self, register: Scalar, flags: &[Flag]) -> u64 {
        let places = flags.iter().filter_map(|&flag| self.layout.chip.flag(flag));
        places.filter(|place| Scalar::Hw(place.0) == register).map(|place| u64::from(place.1.mask())).sum()
    }

    /// False if the chip has no such flag.
    pub fn flag(&self, flag: Flag) -> bool {
        self.layout.chip.flag(flag).is_some_and(|(register, field)| {
            self.get(Scalar::Hw(register)).is_some_and(|value| field.get(value as u32) != 0)
        })
    }

    pub fn set_flag(&mut self, flag: Flag, set: bool) {
        if let Some((register, field)) = self.layout.chip.flag(flag)
            && let Some(value) = self.get(Scalar::Hw(register))
        {
            self.set(Scalar::Hw(register), field.set(value as u32, set.into()).into());
        }
    }

    fn vector_counts(&self) -> (u16, u16) {
        if self.flag(Flag::NoVgprs) {
            return (0, 0);
        }
        (self.record.vgprs.min(NAMED_VECTORS), self.record.agprs.min(NAMED_VECTORS))
    }

    /// Where a vector register lies, with a dword for each lane.
    pub fn vector(&self, register: Vector) -> Option<Range<u64>> {
        let (vgprs, agprs) = self.vector_counts();
        let (number, count, first) = match register {
            Vector::Vgpr(number) => (u16::from(number), vgprs, 0),
            Vector::Agpr(number) => (u16::from(number), agprs, self.record.vgprs),
        };
        let bytes = 4 * u64::from(self.record.lanes);
        let start = self.record.start + u64::from(first + number) * bytes;
        (number < count).then_some(start..start + bytes)
    }

    pub fn read_vector(&self, register: Vector, memory: &mut dyn ProcessMemory) -> Result<Lanes> {
        let bytes = self.vector(register).map(|range| memory.read(range)).transpose()?.unwrap_or_default();
        Ok(Lanes::from_values(bytes.as_chunks().0.iter().map(|&lane| u32::from_le_bytes(lane))))
    }

    /// The global addresses of up to `length` bytes of this wave's LDS or scratch.
    /// Scratch holds dword 0 of every lane, then dword 1, and so on.
    pub fn locate(&self, Address { space, offset }: Address, length: usize) -> Vec<Range<u64>> {
        let end_within = |size: u64| offset.saturating_add(length as u64).min(size);
        let lanes = u64::from(self.record.lanes);
        match (space, &self.scratch) {
            (Space::Lds(_), _) => {
                let lds = &self.record.lds;
                let end = end_within(lds.end - lds.start);
                (offset < end).then(|| lds.start + offset..lds.start + end).into_iter().collect()
            }
            (Space::Private(_, lane), Some(scratch)) if lane < self.record.lanes => {
                let end = end_within((scratch.end - scratch.start) / lanes);
                let starts = std::iter::successors(Some(offset), |at| (at | 3).checked_add(1));
                let piece = |at: u64| {
                    let start = scratch.start + (at / 4 * lanes + u64::from(lane)) * 4 + at % 4;
                    start..start + (4 - at % 4).min(end - at)
                };
                starts.take_while(|&at| at < end).map(piece).collect()
            }
            _ => Vec::new(),
        }
    }

    /// What must be written back, and where, if a register was changed.
    pub fn changes(&self) -> Option<(u64, &[u8])> {
        self.changed.then(|| (self.record.scalars.start, bytemuck::cast_slice(&self.words)))
    }

    pub fn mark_written(&mut self) {
        self.changed = false;
    }

    fn hwregs(&self) -> usize {
        self.words.len() - 2 * BLOCK
    }

    fn vcc(&self) -> usize {
        self.hwregs().min(TTMP0) - 2
    }

    /// Where a register starts in `words`.
    fn index(&self, register: Scalar) -> Option<usize> {
        let (row, hwregs) = (self.layout.row, self.hwregs());
        match register {
            Scalar::M0 => Some(hwregs + M0),
            Scalar::Pc => Some(hwregs + PC),
            Scalar::Exec => Some(hwregs + EXEC),
            Scalar::Hw(register) => Some(hwregs + row.hwregs.get(&register)?),
            Scalar::Vcc => Some(self.vcc()),
            Scalar::FlatScratch => Some(row.flat_scratch.map_or(self.vcc() - 4, |index| hwregs + index)),
            Scalar::Sgpr(n) => Some(usize::from(n)).filter(|&n| n < row.sgprs.min(self.vcc())),
            // The save handler works in the others.
            Scalar::Ttmp(n @ (4..=11 | 13)) => Some(hwregs + BLOCK + usize::from(n)),
            Scalar::Ttmp(_) => None,
        }
    }
}

impl Registers for SavedWave {
    fn get(&self, register: Scalar) -> Option<u64> {
        let words = &self.words[self.index(register)?..][..register.bytes() / 4];
        Some(words.iter().rfold(0, |value, &word| value << 32 | u64::from(word)))
    }
}

impl RegistersMut for SavedWave {
    fn set(&mut self, register: Scalar, value: u64) {
        let Some(index) = self.index(register).filter(|_| self.get(register) != Some(value)) else { return };
        let words = [value as u32, (value >> 32) as u32];
        self.words[index..][..register.bytes() / 4].copy_from_slice(&words[..register.bytes() / 4]);
        self.changed = true;
        // The SGPRs that alias XNACK_MASK are restored last from its copy in the HWREG block.
        if let (None, Some(half @ 0..2)) = (self.layout.row.flat_scratch, index.checked_sub(self.vcc() - 2)) {
            let copy = self.hwregs() + XNACK_MASK + half;
            self.words[copy] = words[0];
        }
    }
}
