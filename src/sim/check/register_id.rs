//! One number for each register that holds data, whatever its file.

use std::fmt;

use crate::amdgpu::isa::{Operand, Place, Special};
use crate::model::{Scalar, Vector};
use crate::sim::wave::{Wave, slot};

/// The scalar slots up to EXEC, then VGPRs, then AGPRs. No chip has both AGPRs and more than 256 VGPRs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RegisterId(pub u16);

impl RegisterId {
    /// In the slot that `null` has in an instruction.
    pub const SCC: Self = Self(125);
    pub const VCC: Self = Self(slot::VCC as u16);
    pub const M0: Self = Self(slot::M0 as u16);
    pub const EXEC: Self = Self(slot::EXEC as u16);
    pub const V0: Self = Self(128);
    pub const A0: Self = Self(Self::V0.0 + 256);

    /// Each dword of an operand. None for a constant, or for a register that the hardware keeps up itself.
    pub fn all_of(operand: &Operand) -> impl Iterator<Item = Self> + use<> {
        let (first, dwords) = match operand.place {
            Place::Sgpr(number) => (Self(number.into()), operand.dwords),
            Place::Vgpr(number) => {
                (Self::V0.plus(256 * usize::from(operand.bank) + usize::from(number)), operand.dwords)
            }
            Place::Agpr(number) => (Self::A0.plus(number.into()), operand.dwords),
            Place::Ttmp(number) => (Self((slot::TTMP + number).into()), operand.dwords),
            Place::Special(Special::VccLo) => (Self::VCC, operand.dwords),
            Place::Special(Special::VccHi) => (Self::VCC.plus(1), 1),
            Place::Special(Special::ExecLo) => (Self::EXEC, operand.dwords),
            Place::Special(Special::ExecHi) => (Self::EXEC.plus(1), 1),
            Place::Special(Special::M0) => (Self::M0, 1),
            Place::Special(Special::SrcScc) => (Self::SCC, 1),
            _ => (Self(0), 0),
        };
        (0..dwords.into()).map(move |dword| first.plus(dword))
    }

    #[inline]
    pub fn plus(self, count: usize) -> Self {
        Self((self.index() + count).min(u16::MAX.into()) as u16)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub fn is_vector(self) -> bool {
        self.0 >= Self::V0.0
    }

    pub fn is_exec(self) -> bool {
        self.0 & !1 == Self::EXEC.0
    }

    /// Whether it is an AGPR, and its dwords within its file.
    fn locate(self, wave: &Wave) -> (bool, std::ops::Range<usize>) {
        let is_agpr = self.0 >= Self::A0.0 && !wave.agprs.is_empty();
        let number = self.index() - if is_agpr { Self::A0 } else { Self::V0 }.index();
        let lanes = usize::from(wave.lanes());
        (is_agpr, number * lanes..(number + 1) * lanes)
    }

    fn slot(self) -> usize {
        if self == Self::SCC { slot::SCC.into() } else { self.index() }
    }

    /// One for each lane, or one for a scalar. Empty if the wave was not given the register.
    pub fn values(self, wave: &Wave) -> &[u32] {
        if !self.is_vector() {
            return &wave.scalars[self.slot()..][..1];
        }
        let (is_agpr, place) = self.locate(wave);
        bytemuck::cast_slice(if is_agpr { &wave.agprs } else { &wave.vgprs }).get(place).unwrap_or_default()
    }

    pub fn values_mut(self, wave: &mut Wave) -> &mut [u32] {
        if !self.is_vector() {
            return &mut wave.scalars[self.slot()..][..1];
        }
        let (is_agpr, place) = self.locate(wave);
        let file = if is_agpr { &mut wave.agprs } else { &mut wave.vgprs };
        bytemuck::cast_slice_mut(file).get_mut(place).unwrap_or_default()
    }

    pub fn value(self, wave: &Wave, lane: u8) -> Option<u32> {
        self.values(wave).get(if self.is_vector() { lane.into() } else { 0 }).copied()
    }

    pub fn of_scalar(register: Scalar) -> Vec<Self> {
        match register {
            Scalar::Sgpr(number) => vec![Self(number.into())],
            Scalar::Vcc => vec![Self::VCC, Self::VCC.plus(1)],
            Scalar::M0 => vec![Self::M0],
            _ => Vec::new(),
        }
    }

    pub fn of_vector(register: Vector) -> Self {
        match register {
            Vector::Vgpr(number) => Self::V0.plus(number.into()),
            Vector::Agpr(number) => Self::A0.plus(number.into()),
        }
    }

    /// Its name in a wave.
    pub fn name(self, wave: &Wave) -> impl fmt::Display + use<> {
        match self.0 {
            number if number < Scalar::SGPRS.into() => Scalar::Sgpr(number as u8).to_string(),
            _ if !self.is_vector() => Scalar::Vcc.to_string(),
            _ => {
                let (is_agpr, place) = self.locate(wave);
                format!("{}{}", if is_agpr { 'a' } else { 'v' }, place.start / place.len())
            }
        }
    }
}
