//! Float formats, and the arithmetic on them that the host lacks.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Neg, Sub};

use half::f16;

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
}

impl Float for f16 {
    const FORMAT: Format = Format::F16;

    fn wide(self) -> f64 {
        self.to_f32().into()
    }

    fn narrow(value: f64) -> Self {
        // `f16::from_f64` rounds twice. Rounding to odd first makes the second rounding harmless.
        let single = value as f32;
        let toward_zero = single.to_bits() - u32::from(f64::from(single).abs() > value.abs());
        Self::from_f32(f32::from_bits(toward_zero | u32::from(f64::from(single) != value)))
    }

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
#[derive(Clone, Copy, PartialEq)]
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

    pub fn least_normal(self) -> f64 {
        power_of_two(1 - self.bias())
    }

    #[inline(always)]
    pub fn magnitude(self, value: u64) -> u64 {
        value & (self.sign() - 1)
    }

    /// With its bias.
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

    pub fn is_denormal(self, value: u64) -> bool {
        value & self.infinity() == 0 && self.magnitude(value) != 0
    }

    /// A denormal becomes a zero of its sign.
    #[inline]
    pub fn flush(self, value: u64) -> u64 {
        if value & self.infinity() == 0 { value & self.sign() } else { value }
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

/// For an exponent that a normal f64 can have.
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// `value` as a fraction in [0.5, 1) and an exponent. Zero, infinity and NaN stay, with exponent 0.
pub fn frexp(value: f64) -> (f64, i32) {
    if value == 0.0 || !value.is_finite() {
        return (value, 0);
    }
    let lift = if value.is_normal() { 0 } else { 64 };
    let bits = (value * power_of_two(lift)).to_bits();
    let fraction = f64::from_bits(bits & !Format::F64.infinity() | 0.5f64.to_bits());
    (fraction, Format::F64.exponent(bits) - 1022 - lift)
}

/// `value` × 2^`exponent` as two factors, so that only their product rounds.
pub fn ldexp_factors(value: f64, exponent: i32) -> [f64; 2] {
    let (fraction, own) = frexp(value);
    let total = own.saturating_add(exponent).clamp(-1200, 1200);
    [fraction * power_of_two(total / 2), power_of_two(total - total / 2)]
}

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

/// `width` bits from `start` on. A `signed` value is shifted, and the field extended, with its sign.
#[inline(always)]
pub fn bit_field(value: u64, start: u32, width: u32, signed: bool) -> u64 {
    let spare = 64 - width.min(64);
    match (width, signed) {
        (0, _) => 0,
        (_, true) => (value as i64 >> start << spare >> spare) as u64,
        (_, false) => value >> start << spare >> spare,
    }
}

pub fn bf16_to_f32(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

/// An 8-bit float: "fp8" has three bits of fraction and "bf8" two.
#[derive(Clone, Copy)]
pub struct Float8 {
    pub fraction_bits: i32,
    /// No infinity and no negative zero, whose bits are the only NaN; the bias is one higher.
    one_zero: bool,
}

impl Float8 {
    pub fn named(name: &str, one_zero: bool) -> Option<Self> {
        match name {
            "fp8" => Some(Self { fraction_bits: 3, one_zero }),
            "bf8" => Some(Self { fraction_bits: 2, one_zero }),
            _ => None,
        }
    }

    /// The exponent of the least denormal.
    fn least_exponent(self) -> i32 {
        2 - (1 << (6 - self.fraction_bits)) - i32::from(self.one_zero) - self.fraction_bits
    }

    /// The bits of the greatest finite value.
    fn greatest(self) -> u8 {
        match (self.one_zero, self.fraction_bits) {
            (true, _) => 0x7f,
            (false, 3) => 0x7e,
            (false, _) => 0x7b,
        }
    }

    pub fn decode(self, bits: u8) -> f32 {
        let (magnitude, implicit) = (i32::from(bits & 0x7f), 1 << self.fraction_bits);
        let value = if self.one_zero && bits == 0x80 {
            f64::NAN
        } else if magnitude > self.greatest().into() {
            if magnitude % implicit == 0 { f64::INFINITY } else { f64::NAN }
        } else {
            let binade = (magnitude / implicit - 1).max(0);
            f64::from(magnitude - binade * implicit) * power_of_two(self.least_exponent() + binade)
        };
        (if bits & 0x80 == 0 { value } else { -value }) as f32
    }

    /// `round` makes a whole number of units in the last place. Too large a value gives infinity or else NaN.
    pub fn encode(self, value: f32, round: impl Fn(f64) -> f64) -> u8 {
        let size = f64::from(value.abs());
        let unit = (frexp(size.max(1e-30)).1 - 1 - self.fraction_bits).max(self.least_exponent());
        let magnitude = round(size / power_of_two(unit))
            + f64::from((unit - self.least_exponent()) << self.fraction_bits);
        let sign = if value.is_sign_negative() { 0x80 } else { 0 };
        match (magnitude <= self.greatest().into(), self.one_zero) {
            (true, true) if magnitude == 0.0 => 0,
            (true, _) => sign | magnitude as u8,
            (false, true) => 0x80,
            (false, false) if value.is_nan() => sign | 0x7f,
            (false, false) => sign | (self.greatest() + 1),
        }
    }
}
