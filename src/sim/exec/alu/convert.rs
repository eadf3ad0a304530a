//! Conversions, other than those with a scale.

use half::f16;

use super::float::product;
use super::formula::{Bit, Halves, Lane};
use super::operation::{Flush, Operation, hot, op, through_f32};
use crate::amdgpu::isa::Field;
use crate::sim::exec::host::Shared;
use crate::sim::exec::number::{self, Float, Minifloat, bf16_to_f32, f32_to_bf16};
use crate::sim::exec::operand::Context;
use crate::sim::wave::slot;

pub fn table(context: &Context, name: &str) -> Option<Operation> {
    match name.strip_prefix("cvt_") {
        Some(name)
            if context.quirks.clamp_selects_e5m3
                && name.contains("fp8")
                && context.inst.field(Field::Clamp) != 0 =>
        {
            None
        }
        Some(name) => to_float(name)
            .or_else(|| to_integer(name))
            .or_else(|| to_halves(name))
            .or_else(|| bytes_and_halves(name))
            .or_else(|| small_floats(name, context.quirks.fp8_has_one_zero)),
        None if name == "pack_b32_f16" => Some(both(|a: f16| a.to_bits())),
        None if name == "sat_pk_u8_i16" => Some(op(|Halves(halves)| {
            u16::from_le_bytes(halves.map(|half| (half as i16).clamp(0, 255) as u8))
        })),
        None if name == "sat_pk4_i4_i8" => Some(nibbles(|byte| (byte as i8).clamp(-8, 7) as u8)),
        None if name == "sat_pk4_u4_u8" => Some(nibbles(|byte| byte.min(15))),
        None => None,
    }
}

/// Narrows four bytes to four nibbles.
fn nibbles(narrow: fn(u8) -> u8) -> Operation {
    op(move |a: u32| {
        a.to_be_bytes().into_iter().fold(0, |all: u16, byte| all << 4 | u16::from(narrow(byte) & 15))
    })
}

/// Between 8-bit floats and f16. MODE.FP16_OVFL does not apply to these.
fn bytes_and_halves(name: &str) -> Option<Operation> {
    let word = ["fp8", "bf8"].into_iter().find(|word| name.contains(word))?;
    let format = Minifloat::named(word, false)?;
    let widen = move |code: u8| f16::from_f32(format.decode(code.into())).to_bits();
    let narrow = move |half: u16| format.encode(f16::from_bits(half).wide(), None, false) as u8;
    Some(match name.replace(word, "8").as_str() {
        "f16_8" => op(widen),
        "pk_f16_8" => op(move |a: u16| u32::from(widen(a as u8)) | u32::from(widen((a >> 8) as u8)) << 16),
        "pk_8_f16" => op(move |Halves(halves)| u16::from_le_bytes(halves.map(narrow))),
        _ => return None,
    })
}

fn to_float(name: &str) -> Option<Operation> {
    let byte = |index: u32| op(move |a: u32| f32::from((a >> (8 * index)) as u8));
    let rounded = match name {
        "f32_i32" => hot(|a: i32| a as f32),
        "f32_u32" => hot(|a: u32| a as f32),
        "f32_f64" => op(|a: f64| a as f32),
        "f16_f32" => through_f32(f16::from_f32, |a: f32| a),
        "f16_i16" => through_f32(|a: i16| f16::from_f32(a.into()), |a: i16| f32::from(a)),
        "f16_u16" => through_f32(|a: u16| f16::from_f32(a.into()), |a: u16| f32::from(a)),
        "f64_i32" => hot(|a: i32| f64::from(a)),
        "f64_u32" => hot(|a: u32| f64::from(a)),
        "f64_f32" => op(|a: f32| f64::from(a)),
        "f32_f16" => through_f32(f16::to_f32, |a: f32| a),
        "hi_f32_f16" => return Some(op(|Halves([_, high])| f16::from_bits(high).to_f32())),
        "f32_bf16" => return Some(op(|a: u16| bf16_to_f32(a.into())).flushing(Flush::Never)),
        "f32_ubyte0" => return Some(byte(0)),
        "f32_ubyte1" => return Some(byte(1)),
        "f32_ubyte2" => return Some(byte(2)),
        "f32_ubyte3" => return Some(byte(3)),
        "off_f32_i4" => return Some(op(|a: i32| (a << 28 >> 28) as f32 / 16.0)),
        _ => return None,
    };
    Some(rounded.exactly(|[a, ..]| product(a, 1.0)))
}

/// `value` as an integer type, truncated and saturated.
macro_rules! integer {
    ($value:expr, $type:ty) => {
        number::to_integer($value, <$type>::MIN, <$type>::MAX) as $type
    };
}

#[inline(always)]
fn signed_norm(value: impl Float) -> u16 {
    integer!((value.wide().clamp(-1.0, 1.0) * 32767.0).round_ties_even(), i16) as u16
}

#[inline(always)]
fn unsigned_norm(value: impl Float) -> u16 {
    integer!((value.wide() * 65535.0).round_ties_even(), u16)
}

fn to_integer(name: &str) -> Option<Operation> {
    Some(match name {
        "i32_f32" => hot(|a: f32| integer!(a.wide(), i32)),
        "u32_f32" => hot(|a: f32| integer!(a.wide(), u32)),
        "i32_f64" => hot(|a: f64| integer!(a.wide(), i32)),
        "u32_f64" => hot(|a: f64| integer!(a.wide(), u32)),
        "i16_f16" => through_f32(|a: f16| a.to_f32() as i16, |a: f32| integer!(a.wide(), i16)),
        "u16_f16" => through_f32(|a: f16| a.to_f32() as u16, |a: f32| integer!(a.wide(), u16)),
        "i32_i16" => op(|a: i16| i32::from(a)),
        "u32_u16" => op(|a: u16| u32::from(a)),
        "floor_i32_f32" => op(|a: f32| integer!(a.wide().floor(), i32)),
        "nearest_i32_f32" => op(|a: f32| integer!((a.wide() + 0.5).floor(), i32)),
        "norm_i16_f16" => op(|a: f16| signed_norm(a)),
        "norm_u16_f16" => op(|a: f16| unsigned_norm(a)),
        "pk_u8_f32" | "pkaccum_u8_f32" => op(|a: f32, index: u32, old: u32| {
            let (shift, byte) = (index % 4 * 8, integer!(a.wide().round_ties_even(), u8));
            old & !(0xff << shift) | u32::from(byte) << shift
        }),
        _ => return None,
    })
}

/// Converts two sources to the halves of one result.
fn both<T: Lane>(convert: impl Fn(T) -> u16 + Copy + Shared) -> Operation {
    op(
        #[inline(always)]
        move |low: T, high: T| Halves([convert(low), convert(high)]),
    )
}

fn to_halves(name: &str) -> Option<Operation> {
    Some(match name {
        "pk_rtz_f16_f32" => both(
            #[inline(always)]
            |a: f32| Minifloat::F16.truncate(a.into()) as u16,
        ),
        "pk_f16_f32" => op(
            #[inline(always)]
            |a: f32, b: f32, Bit(saturates)| {
                let low = Minifloat::F16.encode(a.wide(), None, saturates);
                low | Minifloat::F16.encode(b.wide(), None, saturates) << 16
            },
        )
        .reading(slot::FP16_OVFL),
        "pk_bf16_f32" => both(f32_to_bf16),
        "pk_i16_f32" => both(|a: f32| integer!(a.wide(), i16) as u16),
        "pk_u16_f32" => both(|a: f32| integer!(a.wide(), u16)),
        "pk_i16_i32" => both(|a: i32| a.clamp(i16::MIN.into(), i16::MAX.into()) as u16),
        "pk_u16_u32" => both(|a: u32| a.min(u16::MAX.into()) as u16),
        "pk_norm_i16_f32" => both(|a: f32| signed_norm(a)),
        "pk_norm_u16_f32" => both(|a: f32| unsigned_norm(a)),
        "pk_norm_i16_f16" => both(|a: f16| signed_norm(a)),
        "pk_norm_u16_f16" => both(|a: f16| unsigned_norm(a)),
        _ => return None,
    })
}

/// 8-bit floats, and stochastic rounding. MODE.FP16_OVFL makes a conversion to any of them saturate.
fn small_floats(name: &str, one_zero: bool) -> Option<Operation> {
    let (word, format) = name.split('_').find_map(|word| Some((word, Minifloat::named(word, one_zero)?)))?;
    let narrowing = match name.replace(word, &format.bits.to_string()).as_str() {
        "f32_8" => {
            return Some(op(
                #[inline(always)]
                move |a: u8| format.decode(a.into()),
            ));
        }
        "pk_f32_8" => {
            return Some(op(
                #[inline(always)]
                move |a: u16| {
                    format.decode(a.into()).to_lane() | format.decode(u32::from(a) >> 8).to_lane() << 32
                },
            ));
        }
        "pk_8_f32" => op(
            #[inline(always)]
            move |a: f32, b: f32, Bit(saturates)| {
                (format.encode(a.wide(), None, saturates) | format.encode(b.wide(), None, saturates) << 8)
                    as u16
            },
        ),
        "sr_8_f32" => op(
            #[inline(always)]
            move |a: f32, random: u32, Bit(saturates)| format.encode(a.wide(), Some(random), saturates) as u8,
        ),
        "sr_16_f32" => op(
            #[inline(always)]
            move |a: f32, random: u32, Bit(saturates)| {
                format.encode(a.wide(), Some(random), saturates) as u16
            },
        ),
        _ => return None,
    };
    Some(narrowing.reading(slot::FP16_OVFL))
}
