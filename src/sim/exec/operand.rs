//! Decoded operands, resolved to places in a `Wave`.

use super::quirks::Quirks;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{Inst, Operand, Place, Role, Special};
use crate::model::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::sim::wave::{Row, Wave, slot};

/// One dword for each lane of the widest wave.
pub type Column = [u32; 64];

/// `src_flat_scratch_base`. Compiled code takes any pointer with the same top six bits for one to scratch.
pub const SCRATCH_BASE: u64 = 1 << 58;

/// An instruction that is being prepared, and the waves that will run it.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub inst: &'a Inst,
    pub chip: &'static Chip,
    pub quirks: &'static Quirks,
    pub lanes: u8,
}

impl Context<'_> {
    pub fn name(&self) -> &'static str {
        self.inst.opcode.operation
    }

    /// Zero for an operand that is absent.
    pub fn dwords(&self, role: Role) -> u8 {
        self.inst.operand(role).map_or(0, |operand| operand.dwords)
    }

    pub fn source(&self, role: Role) -> Option<Source> {
        Source::of(self.inst.operand(role)?)
    }

    pub fn uniform(&self, role: Role) -> Option<Uniform> {
        Uniform::of(self.inst.operand(role)?)
    }

    /// For an operand that may be `off`.
    pub fn uniform_or_zero(&self, role: Role) -> Option<Uniform> {
        self.inst.operand(role).map_or(Some(Uniform::constant(0)), Uniform::of)
    }

    pub fn register(&self, role: Role) -> Option<Register> {
        Register::of(self.inst.operand(role)?)
    }

    /// The first of the scalar slots that an operand writes.
    pub fn written_slot(&self, role: Role) -> Option<u8> {
        let place = self.inst.operand(role)?.place;
        if place == Place::Special(Special::Null) {
            return Some(slot::DISCARD);
        }
        slot_of(place).filter(|&slot| slot < slot::SCC)
    }
}

fn slot_of(place: Place) -> Option<u8> {
    Some(match place {
        Place::Sgpr(number) => number,
        Place::Ttmp(number) => slot::TTMP + number,
        Place::Special(Special::VccLo) => slot::VCC,
        Place::Special(Special::VccHi) => slot::VCC + 1,
        Place::Special(Special::ExecLo) => slot::EXEC,
        Place::Special(Special::ExecHi) => slot::EXEC + 1,
        Place::Special(Special::FlatScratchLo) => slot::FLAT_SCRATCH,
        Place::Special(Special::FlatScratchHi) => slot::FLAT_SCRATCH + 1,
        Place::Special(Special::XnackMaskLo) => slot::XNACK_MASK,
        Place::Special(Special::XnackMaskHi) => slot::XNACK_MASK + 1,
        Place::Special(Special::M0) => slot::M0,
        Place::Special(Special::Null) => slot::ZERO,
        Place::Special(Special::SrcScc) => slot::SCC,
        Place::Special(Special::SrcVccz) => slot::VCCZ,
        Place::Special(Special::SrcExecz) => slot::EXECZ,
        _ => return None,
    })
}

/// A scalar register or a constant. Either `slot` reads as zero or `constant` is zero, so reading needs no branch.
#[derive(Clone, Copy, PartialEq)]
pub struct Uniform {
    pub slot: u8,
    pub constant: u64,
}

impl Uniform {
    pub fn constant(constant: u64) -> Self {
        Self { slot: slot::ZERO, constant }
    }

    pub fn slot(slot: u8) -> Self {
        Self { slot, constant: 0 }
    }

    fn of(operand: &Operand) -> Option<Self> {
        let limit = u64::from(u32::MAX);
        let constant = match operand.place {
            Place::Special(Special::SrcSharedBase) => Some(SHARED_APERTURE),
            Place::Special(Special::SrcSharedLimit) => Some(SHARED_APERTURE + limit),
            Place::Special(Special::SrcPrivateBase) => Some(PRIVATE_APERTURE),
            Place::Special(Special::SrcPrivateLimit) => Some(PRIVATE_APERTURE + limit),
            Place::Special(Special::SrcFlatScratchBaseLo) => Some(SCRATCH_BASE),
            Place::Special(Special::SrcFlatScratchBaseHi) => Some(SCRATCH_BASE >> 32),
            _ => operand.constant(),
        };
        constant.map(Self::constant).or_else(|| slot_of(operand.place).map(Self::slot))
    }

    #[inline]
    pub fn word(self, wave: &Wave) -> u32 {
        wave.word(self.slot) | self.constant as u32
    }

    #[inline]
    pub fn pair(self, wave: &Wave) -> u64 {
        wave.pair(self.slot) | self.constant
    }

    /// The same operand from its `index`th dword on.
    pub fn dword(self, index: u8) -> Self {
        let constant = self.constant.unbounded_shr(32 * u32::from(index));
        Self { slot: self.slot.wrapping_add(index), constant }
    }
}

/// A VGPR or an AGPR.
#[derive(Clone, Copy, PartialEq)]
pub struct Register {
    pub accumulator: bool,
    pub number: usize,
}

impl Register {
    fn of(operand: &Operand) -> Option<Self> {
        match operand.place {
            Place::Vgpr(number) => Some(Self {
                accumulator: false,
                number: 256 * usize::from(operand.bank) + usize::from(number),
            }),
            Place::Agpr(number) => Some(Self { accumulator: true, number: number.into() }),
            _ => None,
        }
    }

    pub fn plus(self, count: usize) -> Self {
        Self { number: self.number + count, ..self }
    }

    /// One value for each lane. As on hardware, a register that the wave was not given reads as v0.
    #[inline(always)]
    pub fn read(self, wave: &Wave) -> &[u32] {
        static NO_VGPRS: [Row; 2] = [Row::ZERO; 2];
        let (file, halves) = (if self.accumulator { &wave.agprs } else { &wave.vgprs }, wave.halves());
        let rows = file.get(self.number * halves..(self.number + 1) * halves);
        let rows = rows.or_else(|| Some(&wave.shared_vgprs[self.shared_rows(wave)?]));
        bytemuck::cast_slice(rows.or(wave.vgprs.get(..halves)).unwrap_or(&NO_VGPRS[..halves]))
    }

    /// Its values in 32 lanes.
    #[inline(always)]
    pub fn row(self, wave: &Wave, half: usize) -> &Row {
        let file = if self.accumulator { &wave.agprs } else { &wave.vgprs };
        file.get(self.number * wave.halves() + half).unwrap_or_else(|| self.row_beyond_file(wave, half))
    }

    #[cold]
    fn row_beyond_file(self, wave: &Wave, half: usize) -> &Row {
        &bytemuck::cast_slice(self.read(wave))[half]
    }

    /// `None` for a shared VGPR too.
    #[inline(always)]
    pub fn row_mut(self, wave: &mut Wave, half: usize) -> Option<&mut Row> {
        let index = self.number * wave.halves() + half;
        if self.accumulator { wave.agprs.get_mut(index) } else { wave.vgprs.get_mut(index) }
    }

    /// Sets some lanes. As on hardware, a write to a register that the wave was not given is dropped.
    #[inline(always)]
    pub fn write(self, wave: &mut Wave, lanes: u64, values: &Column) {
        self.write_bits(wave, lanes, values, u32::MAX);
    }

    /// Sets only the `bits` of some lanes.
    #[inline(always)]
    pub fn write_bits(self, wave: &mut Wave, lanes: u64, values: &Column, bits: u32) {
        let halves = wave.halves();
        let file = if self.accumulator { &mut wave.agprs } else { &mut wave.vgprs };
        if let Some(rows) = file.get_mut(self.number * halves..(self.number + 1) * halves) {
            merge_rows(bytemuck::cast_slice_mut(rows), values, lanes, bits);
        } else if let Some(rows) = self.shared_rows(wave) {
            // A wave64 runs as its low half and then its high half, so the high half's write is the last.
            for row in &mut wave.shared_vgprs[rows] {
                merge_rows(&mut row.0, values, lanes, bits);
                merge_rows(&mut row.0, &values[Row::LANES..], lanes >> Row::LANES, bits);
            }
        }
    }

    /// Where in `Wave::shared_vgprs` it is.
    #[cold]
    fn shared_rows(self, wave: &Wave) -> Option<std::ops::Range<usize>> {
        let first = (2 * self.number).checked_sub(wave.vgprs.len())?;
        (!self.accumulator && first < wave.shared_vgprs.len()).then_some(first..first + 2)
    }
}

/// Each lane's bit of a mask. Unlike a shift by the lane, this vectorises on every host.
pub const LANE_BITS: [u32; Row::LANES] = {
    let (mut bits, mut lane) = ([0; Row::LANES], 0);
    while lane < Row::LANES {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// Copies the `bits` of some `lanes` into a row.
#[inline(always)]
pub fn merge(row: &mut [u32; Row::LANES], values: &[u32; Row::LANES], lanes: u32, bits: u32) {
    if lanes & bits == u32::MAX {
        *row = *values;
        return;
    }
    for lane in 0..Row::LANES {
        let taken = if lanes & LANE_BITS[lane] == 0 { 0 } else { bits };
        row[lane] = row[lane] & !taken | values[lane] & taken;
    }
}

/// As `merge`, for as many rows as both sides have.
#[inline(always)]
pub fn merge_rows(rows: &mut [u32], values: &[u32], lanes: u64, bits: u32) {
    for (half, (row, values)) in rows.as_chunks_mut().0.iter_mut().zip(values.as_chunks().0).enumerate() {
        merge(row, values, (lanes >> (half * Row::LANES)) as u32, bits);
    }
}

/// Where a vector instruction reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Vector(Register),
    Uniform(Uniform),
}

impl Source {
    pub fn of(operand: &Operand) -> Option<Self> {
        Register::of(operand).map(Self::Vector).or_else(|| Uniform::of(operand).map(Self::Uniform))
    }

    /// The same operand from its `index`th dword on.
    pub fn dword(self, index: u8) -> Self {
        match self {
            Self::Vector(register) => Self::Vector(register.plus(index.into())),
            Self::Uniform(uniform) => Self::Uniform(uniform.dword(index)),
        }
    }

    #[inline(always)]
    pub fn row(self, wave: &Wave, half: usize) -> Row {
        match self {
            Self::Uniform(uniform) => Row::splat(uniform.word(wave)),
            Self::Vector(register) => *register.row(wave, half),
        }
    }

    #[inline(always)]
    pub fn column(self, wave: &Wave) -> Column {
        match self {
            Self::Uniform(uniform) => [uniform.word(wave); 64],
            Self::Vector(register) => {
                let high = if wave.lanes() == 64 { register.row(wave, 1) } else { &Row::ZERO };
                bytemuck::cast([register.row(wave, 0).0, high.0])
            }
        }
    }
}
