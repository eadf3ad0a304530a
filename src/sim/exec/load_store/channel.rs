//! The formats of a buffer's elements, and each channel's conversion to and from a register's value.

use half::f16;

use crate::sim::exec::number::{Float, Minifloat, bit_field};

#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    /// Fractions of the greatest integer.
    Unorm,
    Snorm,
    /// Integers in memory, floats in registers.
    Uscaled,
    Sscaled,
    Uint,
    Sint,
    Float,
}

#[derive(Clone, Copy)]
pub struct Channel {
    pub first_bit: u32,
    pub bits: u32,
    pub number: Number,
}

/// The channels from X on, for LLVM's name of a format. That lists them from the highest bits down, and leaves out
/// one channel of 8 bits and UNORM. `None` for an invalid or reserved format.
pub fn channels(name: &str) -> Option<Vec<Channel>> {
    let (mut widths, mut number) = (Vec::new(), Number::Unorm);
    for word in name.split(['[', ']', ',', '_']) {
        match word {
            "INVALID" | "RESERVED" | "OGL" => return None,
            "SNORM" => number = Number::Snorm,
            "USCALED" => number = Number::Uscaled,
            "SSCALED" => number = Number::Sscaled,
            "UINT" => number = Number::Uint,
            "SINT" => number = Number::Sint,
            "FLOAT" => number = Number::Float,
            _ => widths.extend(word.parse::<u32>()),
        }
    }
    if widths.is_empty() {
        widths.push(8);
    }
    let mut end = 0;
    let channel = |&bits: &u32| {
        end += bits;
        (number != Number::Float || bits >= 10).then_some(Channel { first_bit: end - bits, bits, number })
    };
    widths.iter().rev().map(channel).collect()
}

impl Channel {
    pub fn is_integer(self) -> bool {
        matches!(self.number, Number::Uint | Number::Sint)
    }

    fn is_signed(self) -> bool {
        matches!(self.number, Number::Snorm | Number::Sscaled | Number::Sint)
    }

    fn greatest(self) -> f64 {
        f64::from(u32::MAX >> (32 - self.bits + u32::from(self.is_signed())))
    }

    /// From an element to a register's 32 bits, or with `d16` its 16.
    pub fn load(self, element: u128, d16: bool) -> u32 {
        let integer = bit_field((element >> self.first_bit) as u64, 0, self.bits, self.is_signed()) as i64;
        let value = match (self.number, self.bits) {
            (Number::Uint | Number::Sint, _) => return integer as u32,
            (Number::Unorm | Number::Snorm, _) => (integer as f64 / self.greatest()).max(-1.0),
            (Number::Uscaled | Number::Sscaled, _) => integer as f64,
            (Number::Float, 32) if d16 => {
                return Minifloat::F16.truncate(f32::from_bits(integer as u32).into());
            }
            (Number::Float, 32) => return integer as u32,
            // Floats of 10 and 11 bits are an f16 without its sign and its lowest bits.
            (Number::Float, bits) => f16::from_bits((integer as u16) << 15u32.saturating_sub(bits)).wide(),
        };
        if d16 { f16::narrow(value).to_bits().into() } else { (value as f32).to_bits() }
    }

    /// From a register's bits to its part of an element. A value beyond the channel's range is clamped.
    pub fn store(self, register: u32, d16: bool) -> u128 {
        let value = match (self.is_integer(), d16) {
            (true, _) => {
                bit_field(register.into(), 0, if d16 { 16 } else { 32 }, self.is_signed()) as i64 as f64
            }
            (false, true) => f16::from_bits(register as u16).wide(),
            (false, false) => f32::from_bits(register).into(),
        };
        let greatest = self.greatest();
        let least = if self.is_signed() { -greatest - 1.0 } else { 0.0 };
        let bits = match (self.number, self.bits) {
            (Number::Unorm | Number::Snorm, _) => {
                (value.clamp(-1.0, 1.0) * greatest).clamp(least, greatest).round_ties_even() as i64
            }
            (Number::Float, 32) if !d16 => register.into(),
            (Number::Float, 32) => (value as f32).to_bits().into(),
            (Number::Float, 16) => Minifloat::F16.truncate(value).into(),
            (Number::Float, _) if value < 0.0 => 0,
            (Number::Float, bits) => (Minifloat::F16.truncate(value) >> (15 - bits)).into(),
            _ => value.clamp(least, greatest) as i64,
        };
        u128::from(bit_field(bits as u64, 0, self.bits, false)) << self.first_bit
    }
}
