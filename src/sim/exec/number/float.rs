//! f16, f32 and f64, as values and as bits.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Neg, Sub};

use half::f16;

use super::bits::power_of_two;
use super::minifloat::Minifloat;
use crate::sim::wave::Mode;

/// f16, f32 or f64. Each fits an f64 exactly, so most operations are written once, on that.
pub trait Float:
    Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
    + Send
    + Sync
    + 'static
{
    const FORMAT: Format;

    fn wide(self) -> f64;
    /// Rounds once, to the nearest.
    fn narrow(value: f64) -> Self;
    fn fma(self, b: Self, c: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.wide().is_nan()
    }

    /// Whether it is greater, for values that are not NaNs.
    #[inline(always)]
    fn exceeds(self, other: Self) -> bool {
        self > other
    }
}

impl Float for f16 {
    const FORMAT: Format = Format::F16;

    #[inline(always)]
    fn is_nan(self) -> bool {
        f16::is_nan(self)
    }

    #[inline(always)]
    fn exceeds(self, other: Self) -> bool {
        let rank =
            |value: Self| i32::from(value.to_bits() as i16 ^ (value.to_bits() as i16 >> 15 & i16::MAX));
        rank(self) > rank(other)
    }

    #[inline(always)]
    fn wide(self) -> f64 {
        Minifloat::F16.decode(self.to_bits().into()).into()
    }

    #[inline(always)]
    fn narrow(value: f64) -> Self {
        Self::from_bits(Minifloat::F16.encode(value, None, false) as u16)
    }

    #[inline(always)]
    fn fma(self, b: Self, c: Self) -> Self {
        Self::narrow(self.wide() * b.wide() + c.wide())
    }
}

impl Float for f32 {
    const FORMAT: Format = Format::F32;

    #[inline(always)]
    fn wide(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn narrow(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn fma(self, b: Self, c: Self) -> Self {
        self.mul_add(b, c)
    }
}

impl Float for f64 {
    const FORMAT: Format = Format::F64;

    #[inline(always)]
    fn wide(self) -> f64 {
        self
    }

    #[inline(always)]
    fn narrow(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn fma(self, b: Self, c: Self) -> Self {
        self.mul_add(b, c)
    }
}

/// The layout of an IEEE 754 binary format, for working on a value's bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    pub bits: u32,
    pub fraction_bits: u32,
}

impl Format {
    pub const F16: Self = Self { bits: 16, fraction_bits: 10 };
    pub const F32: Self = Self { bits: 32, fraction_bits: 23 };
    pub const F64: Self = Self { bits: 64, fraction_bits: 52 };

    pub const fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    pub const fn infinity(self) -> u64 {
        self.sign() - (1 << self.fraction_bits)
    }

    pub const fn quiet_bit(self) -> u64 {
        1 << (self.fraction_bits - 1)
    }

    pub const fn bias(self) -> i32 {
        (self.infinity() >> (self.fraction_bits + 1)) as i32
    }

    /// Its class in `Mode::unusual` and `Mode::flushed`.
    pub const fn mode_bit(self) -> u8 {
        match self {
            Self::F16 => Mode::HALF,
            Self::F32 => Mode::SINGLE,
            _ => Mode::DOUBLE,
        }
    }

    pub fn least_normal(self) -> f64 {
        power_of_two(1 - self.bias())
    }

    #[inline(always)]
    pub fn magnitude(self, value: u64) -> u64 {
        value & (self.sign() - 1)
    }

    /// With its bias.
    #[inline(always)]
    pub fn exponent(self, value: u64) -> i32 {
        (self.magnitude(value) >> self.fraction_bits) as i32
    }

    #[inline(always)]
    pub fn is_nan(self, value: u64) -> bool {
        self.magnitude(value) > self.infinity()
    }

    #[inline(always)]
    pub fn is_signalling(self, value: u64) -> bool {
        self.is_nan(value) && value & self.quiet_bit() == 0
    }

    #[inline(always)]
    pub fn is_denormal(self, value: u64) -> bool {
        value & self.infinity() == 0 && self.magnitude(value) != 0
    }

    /// A denormal becomes a zero of its sign.
    #[inline(always)]
    pub fn flush(self, value: u64) -> u64 {
        value & if value & self.infinity() == 0 { self.sign() } else { u64::MAX }
    }

    pub fn decode(self, value: u64) -> f64 {
        match self {
            Self::F16 => f16::from_bits(value as u16).wide(),
            Self::F32 => f32::from_bits(value as u32).wide(),
            _ => f64::from_bits(value),
        }
    }

    pub fn encode(self, value: f64) -> u64 {
        match self {
            Self::F16 => f16::narrow(value).to_bits().into(),
            Self::F32 => f32::narrow(value).to_bits().into(),
            _ => value.to_bits(),
        }
    }

    /// Rounds otherwise a value that was rounded to the `nearest`, given on which side of it the exact one lies.
    pub fn round(self, nearest: u64, exact: Ordering, rounding: Rounding) -> u64 {
        let negative = nearest & self.sign() != 0;
        let outward = if negative { Ordering::Less } else { Ordering::Greater };
        let moves = match rounding {
            Rounding::Nearest => false,
            Rounding::Up => exact.is_gt(),
            Rounding::Down => exact.is_lt(),
            Rounding::TowardZero => exact == outward.reverse(),
        };
        match (moves, exact == outward) {
            (false, _) => nearest,
            (true, true) => nearest + 1,
            (true, false) => nearest - u64::from(self.magnitude(nearest) != 0),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Nearest,
    Up,
    Down,
    TowardZero,
}

impl Rounding {
    /// From two bits of MODE.FP_ROUND.
    pub fn from_mode(bits: u8) -> Self {
        [Self::Nearest, Self::Up, Self::Down, Self::TowardZero][usize::from(bits & 3)]
    }
}

/// `value` as a fraction in [0.5, 1) and an exponent. Zero, infinity and NaN stay, with exponent 0.
#[inline(always)]
pub fn frexp(value: f64) -> (f64, i32) {
    let (lifted, lift) =
        if value.abs() < f64::MIN_POSITIVE { (value * power_of_two(64), 64) } else { (value, 0) };
    let fraction = f64::from_bits(lifted.to_bits() & !Format::F64.infinity() | 0.5f64.to_bits());
    let exponent = Format::F64.exponent(lifted.to_bits()) - 1022 - lift;
    if (value != 0.0) & value.is_finite() { (fraction, exponent) } else { (value, 0) }
}

/// `value` × 2^`exponent` as two factors, so that only their product rounds.
#[inline(always)]
pub fn ldexp_factors(value: f64, exponent: i32) -> [f64; 2] {
    let (fraction, own) = frexp(value);
    let total = (own + exponent.clamp(-4000, 4000)).clamp(-1200, 1200);
    [fraction * power_of_two(total / 2), power_of_two(total - total / 2)]
}

#[inline(always)]
pub fn ldexp(value: f64, exponent: i32) -> f64 {
    let [a, b] = ldexp_factors(value, exponent);
    a * b
}

/// How the exact `a × b + c` compares with `rounded`. Equal where it is not a finite number.
pub fn compare_exact([a, b, c]: [f64; 3], rounded: f64) -> Ordering {
    if ![a, b, c].iter().all(|term| term.is_finite()) {
        return Ordering::Equal;
    }
    if rounded.is_infinite() {
        return 0f64.total_cmp(&rounded);
    }
    // Scaling keeps the product's rounding error from underflowing, and the product from overflowing. A term that
    // is beyond 2^±400 of the product matters only by its sign and order, which clamping keeps.
    let ((a, a_exponent), (b, b_exponent)) = (frexp(a), frexp(b));
    if c == rounded || a * b == 0.0 {
        let difference = if c == rounded { a * b } else { c - rounded };
        return difference.partial_cmp(&0.0).unwrap_or(Ordering::Equal);
    }
    let scaled = |term: f64| {
        let (fraction, exponent) = frexp(term);
        fraction * power_of_two((exponent - a_exponent - b_exponent).clamp(-400, 400))
    };
    // Shewchuk's expansion: terms that do not overlap, in rising order, whose sum is exact.
    let mut terms = [a.mul_add(b, -(a * b)), a * b, scaled(c), -scaled(rounded)];
    for last in 2..terms.len() {
        for at in 0..last {
            let (x, y) = (terms[last], terms[at]);
            let sum = x + y;
            (terms[last], terms[at]) = (sum, (x - (sum - (sum - x))) + (y - (sum - x)));
        }
    }
    terms.iter().rfind(|term| **term != 0.0).map_or(Ordering::Equal, |term| term.total_cmp(&0.0))
}

#[inline(always)]
pub fn bf16_to_f32(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

/// Rounds to the nearest. A NaN is made quiet.
#[inline(always)]
pub fn f32_to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    (if value.is_nan() { bits | 0x40_0000 } else { bits + 0x7fff + (bits >> 16 & 1) } >> 16) as u16
}
