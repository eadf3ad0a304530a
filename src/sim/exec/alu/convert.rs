//! Conversions. Rust's `as` saturates and takes NaN to zero, as the hardware does.

use half::{bf16, f16};

use super::float::product;
use super::formula::{Halves, Lane};
use super::operation::{Flush, Operation, hot, op};
use crate::sim::exec::host::Shared;
use crate::sim::exec::number::{Float, Float8, Format, Rounding, bf16_to_f32};
use crate::sim::exec::operand::Context;

pub fn table(context: &Context, name: &str) -> Option<Operation> {
    match name.strip_prefix("cvt_") {
        Some(name) => to_float(name)
            .or_else(|| to_integer(name))
            .or_else(|| to_halves(name))
            .or_else(|| eight_bit_floats(name, context.quirks.fp8_has_one_zero)),
        None if name == "pack_b32_f16" => Some(both(|a: f16| a.to_bits())),
        None if name == "sat_pk_u8_i16" => Some(op(|Halves(halves)| {
            u16::from_le_bytes(halves.map(|half| (half as i16).clamp(0, 255) as u8))
        })),
        None => None,
    }
}

fn to_float(name: &str) -> Option<Operation> {
    let byte = |index: u32| op(move |a: u32| f32::from((a >> (8 * index)) as u8));
    let rounded = match name {
        "f32_i32" => hot(|a: i32| a as f32),
        "f32_u32" => hot(|a: u32| a as f32),
        "f32_f64" => op(|a: f64| a as f32),
        "f16_f32" => op(f16::from_f32),
        "f16_i16" => op(|a: i16| f16::from_f32(a.into())),
        "f16_u16" => op(|a: u16| f16::from_f32(a.into())),
        "f64_i32" => op(|a: i32| f64::from(a)),
        "f64_u32" => op(|a: u32| f64::from(a)),
        "f64_f32" => op(|a: f32| f64::from(a)),
        "f32_f16" => op(f16::to_f32),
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

fn signed_norm(value: impl Float) -> u16 {
    (value.wide().clamp(-1.0, 1.0) * 32767.0).round_ties_even() as i16 as u16
}

fn unsigned_norm(value: impl Float) -> u16 {
    (value.wide() * 65535.0).round_ties_even() as u16
}

fn to_integer(name: &str) -> Option<Operation> {
    Some(match name {
        "i32_f32" => op(|a: f32| a as i32),
        "u32_f32" => op(|a: f32| a as u32),
        "i32_f64" => op(|a: f64| a as i32),
        "u32_f64" => op(|a: f64| a as u32),
        "i16_f16" => op(|a: f16| a.to_f32() as i16),
        "u16_f16" => op(|a: f16| a.to_f32() as u16),
        "i32_i16" => op(|a: i16| i32::from(a)),
        "u32_u16" => op(|a: u16| u32::from(a)),
        "floor_i32_f32" => op(|a: f32| a.floor() as i32),
        "nearest_i32_f32" => op(|a: f32| (a.wide() + 0.5).floor() as i32),
        "norm_i16_f16" => op(|a: f16| signed_norm(a)),
        "norm_u16_f16" => op(|a: f16| unsigned_norm(a)),
        "pk_u8_f32" | "pkaccum_u8_f32" => op(|a: f32, index: u32, old: u32| {
            let mut bytes = old.to_le_bytes();
            bytes[index as usize % 4] = a.round_ties_even() as u8;
            u32::from_le_bytes(bytes)
        }),
        _ => return None,
    })
}

/// Converts two sources to the halves of one result.
fn both<T: Lane>(convert: impl Fn(T) -> u16 + Copy + Shared) -> Operation {
    op(move |low: T, high: T| Halves([convert(low), convert(high)]))
}

fn to_halves(name: &str) -> Option<Operation> {
    Some(match name {
        "pk_rtz_f16_f32" => both(|a: f32| {
            let nearest = f16::from_f32(a);
            let side = a.partial_cmp(&nearest.to_f32()).unwrap_or(std::cmp::Ordering::Equal);
            Format::F16.round(nearest.to_lane(), side, Rounding::TowardZero) as u16
        }),
        "pk_f16_f32" => both(|a: f32| f16::from_f32(a).to_bits()),
        "pk_bf16_f32" => both(|a: f32| bf16::from_f32(a).to_bits()),
        "pk_i16_f32" => both(|a: f32| a as i16 as u16),
        "pk_u16_f32" => both(|a: f32| a as u16),
        "pk_i16_i32" => both(|a: i32| a.clamp(i16::MIN.into(), i16::MAX.into()) as u16),
        "pk_u16_u32" => both(|a: u32| a.min(u16::MAX.into()) as u16),
        "pk_norm_i16_f32" => both(|a: f32| signed_norm(a)),
        "pk_norm_u16_f32" => both(|a: f32| unsigned_norm(a)),
        "pk_norm_i16_f16" => both(|a: f16| signed_norm(a)),
        "pk_norm_u16_f16" => both(|a: f16| unsigned_norm(a)),
        _ => return None,
    })
}

fn eight_bit_floats(name: &str, one_zero: bool) -> Option<Operation> {
    let (name, format) =
        name.split('_').find_map(|word| Some((name.replace(word, "8"), Float8::named(word, one_zero)?)))?;
    Some(match name.as_str() {
        "f32_8" => op(move |a: u8| format.decode(a)),
        "pk_f32_8" => op(move |a: u16| {
            let [low, high] = a.to_le_bytes().map(|byte| format.decode(byte).to_lane());
            low | high << 32
        }),
        "pk_8_f32" => op(move |a: f32, b: f32| {
            u16::from_le_bytes([a, b].map(|value| format.encode(value, f64::round_ties_even)))
        }),
        // Stochastic rounding: random bits are added below the last place, and the sum is truncated.
        "sr_8_f32" => op(move |a: f32, random: u32| {
            let spare_bits = 23 - format.fraction_bits;
            let noise = f64::from(random >> (32 - spare_bits)) / f64::from(1 << spare_bits);
            format.encode(a, |units| (units + noise).floor())
        }),
        _ => return None,
    })
}
