//! Floats of 16 bits or fewer, for the conversions that the host lacks. Nothing here branches on a value, so loops
//! over lanes vectorise.

use super::bits::{ROUNDER, power_of_two};

/// What a format does with its highest codes.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// Infinities and NaNs, as in IEEE 754.
    Ieee,
    /// The highest code of each sign is NaN, as in the Open Compute Project's E4M3.
    NanOnly,
    /// "FNUZ": the code of -0 is the only NaN, and the bias is one higher.
    OneZero,
    /// Every code is a number.
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Minifloat {
    pub bits: u32,
    fraction_bits: u32,
    specials: Specials,
}

impl Minifloat {
    pub const F16: Self = Self { bits: 16, fraction_bits: 10, specials: Specials::Ieee };
    pub const BF16: Self = Self { bits: 16, fraction_bits: 7, specials: Specials::Ieee };

    /// By its name in mnemonics. With `one_zero`, 8-bit floats are the FNUZ ones.
    pub fn named(name: &str, one_zero: bool) -> Option<Self> {
        let (bits, fraction_bits, specials) = match name {
            "f16" => return Some(Self::F16),
            "bf16" => return Some(Self::BF16),
            "fp8" if one_zero => (8, 3, Specials::OneZero),
            "bf8" if one_zero => (8, 2, Specials::OneZero),
            "fp8" => (8, 3, Specials::NanOnly),
            "bf8" => (8, 2, Specials::Ieee),
            "fp6" => (6, 3, Specials::None),
            "bf6" => (6, 2, Specials::None),
            "fp4" => (4, 1, Specials::None),
            _ => return None,
        };
        Some(Self { bits, fraction_bits, specials })
    }

    #[inline(always)]
    fn sign(self) -> u32 {
        1 << (self.bits - 1)
    }

    #[inline(always)]
    fn bias(self) -> i32 {
        (self.sign() >> (self.fraction_bits + 1)) as i32 - i32::from(self.specials != Specials::OneZero)
    }

    /// The code of the greatest finite value.
    #[inline(always)]
    fn greatest(self) -> u32 {
        let reserved = match self.specials {
            Specials::Ieee => 1 << self.fraction_bits,
            Specials::NanOnly => 1,
            Specials::OneZero | Specials::None => 0,
        };
        self.sign() - 1 - reserved
    }

    /// Ignores the bits above the format's.
    #[inline(always)]
    pub fn decode(self, code: u32) -> f32 {
        let (magnitude, sign) = (code & (self.sign() - 1), code & self.sign());
        let widened = magnitude << (23 - self.fraction_bits);
        let unit = power_of_two(1 - self.bias() - self.fraction_bits as i32) as f32;
        let denormal = if self.bias() == 127 { widened } else { (magnitude as i32 as f32 * unit).to_bits() };
        let normal = widened.wrapping_add(((127 - self.bias()) as u32) << 23);
        let finite = if magnitude >> self.fraction_bits == 0 { denormal } else { normal };
        let payload = if self.bits == 16 { widened & 0x7f_ffff } else { 0 };
        let special = if widened & 0x7f_ffff == 0 { f32::INFINITY } else { f32::NAN };
        let size = if magnitude > self.greatest() { special.to_bits() | payload } else { finite };
        let is_nan = (self.specials == Specials::OneZero) & (magnitude == 0) & (sign != 0);
        f32::from_bits(if is_nan { f32::NAN.to_bits() } else { size } | sign << (32 - self.bits))
    }

    /// Rounds to the nearest, or stochastically: the top bits of `random` are added below the last place, and the
    /// sum is truncated. Too large a number gives the greatest if it `saturates`, else infinity, else NaN.
    #[inline(always)]
    pub fn encode(self, value: f64, random: Option<u32>, saturates: bool) -> u32 {
        let (size, least) = (value.abs(), 1 - self.bias());
        let size = if size < power_of_two(200) { size } else { power_of_two(200) };
        let exponent = ((size.to_bits() >> 52) as i32 - 1023).max(least);
        let units = size * power_of_two(self.fraction_bits as i32 - exponent);
        let spare_bits = 23 - self.fraction_bits;
        let noise =
            |random: u32| f64::from((random >> (32 - spare_bits)) as i32) / f64::from(1 << spare_bits);
        let units = match random {
            Some(random) => (units + noise(random)).floor(),
            None => units,
        };
        let magnitude =
            (units + ROUNDER).to_bits() as u32 + (((exponent - least) as u32) << self.fraction_bits);

        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        let payload = (value as f32).to_bits() >> spare_bits & ((1 << self.fraction_bits) - 1);
        let (nan, unbounded) = match self.specials {
            Specials::Ieee if self.bits == 16 => {
                let infinity = sign | (self.greatest() + 1);
                (infinity | 1 << (self.fraction_bits - 1) | payload, infinity)
            }
            Specials::Ieee => (sign | (self.sign() - 1), sign | (self.greatest() + 1)),
            Specials::NanOnly => (sign | (self.sign() - 1), sign | (self.sign() - 1)),
            Specials::OneZero => (self.sign(), self.sign()),
            Specials::None => (0, sign | self.greatest()),
        };
        let too_large = if saturates & value.is_finite() { sign | self.greatest() } else { unbounded };
        let finite =
            if (magnitude == 0) & (self.specials == Specials::OneZero) { 0 } else { sign | magnitude };
        let number = if magnitude > self.greatest() { too_large } else { finite };
        if value.is_nan() { nan } else { number }
    }

    /// Rounds toward zero.
    #[inline(always)]
    pub fn truncate(self, value: f64) -> u32 {
        self.encode(value, Some(0), true)
    }
}

/// The power of two in an E8M0 scale, the microscaling formats' shared exponent.
#[inline(always)]
pub fn scale_factor(exponent: u8) -> f64 {
    if exponent == u8::MAX { f64::NAN } else { power_of_two(i32::from(exponent) - 127) }
}

/// The step of `v_prng_b32`, which also gives each element of a stochastic conversion its random bits.
#[inline(always)]
pub fn next_random(value: u32) -> u32 {
    value << 1 ^ ((value >> 31) * 197)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the Open Compute Project's specifications, and the CDNA3 guide for FNUZ.
    #[test]
    fn each_format_has_its_published_range() {
        let ranges = [
            ("fp8", false, 1.0 / 512.0, 448.0),
            ("bf8", false, 1.0 / 65536.0, 57344.0),
            ("fp8", true, 1.0 / 1024.0, 240.0),
            ("bf8", true, 1.0 / 131072.0, 57344.0),
            ("fp6", false, 0.125, 7.5),
            ("bf6", false, 0.0625, 28.0),
            ("fp4", false, 0.5, 6.0),
        ];
        for (name, one_zero, least, greatest) in ranges {
            let format = Minifloat::named(name, one_zero).unwrap();
            assert_eq!([format.decode(1), format.decode(format.encode(1e9, None, true))], [least, greatest]);
            for code in (0..1 << format.bits).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code).into(), None, false), code, "{name}");
            }
        }
    }

    #[test]
    fn sixteen_bit_formats_agree_with_the_half_crate() {
        let [f16, bf16] = ["f16", "bf16"].map(|name| Minifloat::named(name, false).unwrap());
        for value in (0..=u32::MAX).step_by(0x1_1000).map(f32::from_bits).filter(|value| !value.is_nan()) {
            let (half, brain) = (half::f16::from_f32(value), half::bf16::from_f32(value));
            assert_eq!(f16.encode(value.into(), None, false), u32::from(half.to_bits()));
            assert_eq!(bf16.encode(value.into(), None, false), u32::from(brain.to_bits()));
            assert_eq!(f16.decode(half.to_bits().into()), half.to_f32());
            assert_eq!(bf16.decode(brain.to_bits().into()), brain.to_f32());
        }
    }
}
