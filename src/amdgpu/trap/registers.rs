//! The little that the trap ABI needs from whoever holds a wave.

use serde::Deserialize;

use crate::amdgpu::chip::{Chip, Flag};
use crate::model::{HwReg, Scalar};

/// A wave's registers as the hardware holds them: the PC of a parked wave is the dummy one.
pub trait Registers {
    /// `None` if the source does not hold the register.
    fn get(&self, register: Scalar) -> Option<u64>;
}

impl<F: Fn(Scalar) -> Option<u64>> Registers for F {
    fn get(&self, register: Scalar) -> Option<u64> {
        self(register)
    }
}

pub trait RegistersMut: Registers {
    /// Does nothing if the source does not hold the register.
    fn set(&mut self, register: Scalar, value: u64);
}

/// Adjacent bits of one register. In JSON: a TTMP's number, the lowest bit and the highest.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(from = "[u8; 3]")]
pub(super) struct Bits {
    register: Scalar,
    mask: u32,
}

impl From<[u8; 3]> for Bits {
    fn from([ttmp, low, high]: [u8; 3]) -> Self {
        Self::ttmp(ttmp, low, high)
    }
}

impl Bits {
    pub const fn ttmp(ttmp: u8, low: u8, high: u8) -> Self {
        Self { register: Scalar::Ttmp(ttmp), mask: u32::MAX >> (31 - high) & u32::MAX << low }
    }

    pub fn flag(chip: &Chip, flag: Flag) -> Option<Self> {
        chip.flag(flag).map(|(register, field)| Self { register: Scalar::Hw(register), mask: field.mask() })
    }

    /// One bit of a field, counted from the field's lowest.
    pub fn bit(chip: &Chip, register: HwReg, field: &str, bit: u8) -> Option<Self> {
        let mask = chip.field(register, field)?.set(0, 1 << bit);
        Some(Self { register: Scalar::Hw(register), mask })
    }

    /// `value` of `register`, without these bits.
    pub fn cleared_in(self, register: Scalar, value: u64) -> u64 {
        if register == self.register { value & !u64::from(self.mask) } else { value }
    }

    pub fn get(self, wave: &impl Registers) -> Option<u32> {
        Some((wave.get(self.register)? as u32 & self.mask) >> self.mask.trailing_zeros())
    }

    pub fn is_set(self, wave: &impl Registers) -> bool {
        self.get(wave).is_some_and(|value| value != 0)
    }

    pub fn set(self, wave: &mut impl RegistersMut, value: u32) {
        if let Some(old) = wave.get(self.register) {
            let new = old as u32 & !self.mask | value << self.mask.trailing_zeros() & self.mask;
            wave.set(self.register, new.into());
        }
    }
}
