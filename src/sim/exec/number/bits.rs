//! Fields of bits, and ways between integers and floats that vectorise.

/// Added to an f64 below 2^51, this rounds it to an integer, which the sum's low bits then hold.
pub const ROUNDER: f64 = (3u64 << 51) as f64;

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

/// For an exponent that a normal f64 can have.
#[inline(always)]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// Rust's `as` for a type with this range: it truncates, saturates, and takes NaN to zero, as the hardware does.
#[inline(always)]
pub fn to_integer(value: f64, least: impl Into<f64>, greatest: impl Into<f64>) -> u32 {
    let (least, greatest) = (least.into(), greatest.into());
    let number = if value.is_nan() { 0.0 } else { value.trunc() };
    let above = if number > least { number } else { least };
    (if above < greatest { above } else { greatest } + ROUNDER).to_bits() as u32
}
