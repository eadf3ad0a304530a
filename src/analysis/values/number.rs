//! Bits as numbers, and as text.

use half::{bf16, f16};

use crate::amdgpu::chip::Chip;
use crate::model::{Element, Meaning};
use crate::sim::{Minifloat, Quirks};

/// `None` for an 8-bit float on a chip of which the format is not known. An integer beyond 2^53 is rounded.
pub fn decode(element: Element, bits: u64, chip: &Chip) -> Option<f64> {
    let minifloat = |name| {
        let is_fnuz = Quirks::of(chip).is_some_and(|quirks| quirks.fp8_has_one_zero);
        Some(Minifloat::named(name, is_fnuz)?.decode(bits as u32).into())
    };
    Some(match element {
        Element::Fp8 => minifloat("fp8")?,
        Element::Bf8 => minifloat("bf8")?,
        Element::F16 => f16::from_bits(bits as u16).into(),
        Element::Bf16 => bf16::from_bits(bits as u16).into(),
        Element::F32 => f32::from_bits(bits as u32).into(),
        Element::F64 => f64::from_bits(bits),
        _ => integer(element, bits) as f64,
    })
}

pub fn integer(element: Element, bits: u64) -> i128 {
    let unused = 64 - 8 * element.bytes();
    if element.is_signed_integer() { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
}

/// The shortest text that gives the same bits again.
pub fn text(element: Element, bits: u64, chip: &Chip) -> String {
    let text = match (element, decode(element, bits, chip)) {
        (Element::Hex, _) => return format!("{bits:#010x}"),
        (_, None) => "unavailable".into(),
        (Element::F16, _) => f16::from_bits(bits as u16).to_string(),
        (Element::F64, Some(value)) => format!("{value:?}"),
        (_, Some(value)) if element.is_float() => format!("{:?}", value as f32),
        _ => integer(element, bits).to_string(),
    };
    text.trim_end_matches(".0").to_owned()
}

/// The float that these bytes most likely are, where no instruction says so. Integers and pointers make tiny ones.
pub fn likely_float(bits: u64, bytes: u32, chip: &Chip) -> Option<Element> {
    let element = Element::float(bytes as usize).filter(|_| bytes >= 4)?;
    let size = decode(element, bits, chip)?.abs();
    // A small negative integer has the bits of a NaN.
    let is_negative_integer = integer(Element::integer(bytes as usize, true)?, bits) >> 20 == -1;
    (!is_negative_integer && (!size.is_finite() || (1e-20..1e20).contains(&size))).then_some(element)
}

/// Bits that may be anything are shown in hexadecimal, with the float that they may be.
pub fn describe(meaning: Meaning, bits: u64, bytes: u32, chip: &Chip) -> String {
    match meaning {
        Meaning::Number(element) if element.is_float() || element.is_signed_integer() => {
            text(element, bits, chip)
        }
        Meaning::Mask => format!("{bits:#x}"),
        _ if bits < 1 << 20 && (bytes >= 4 || bits < 1 << 8) => bits.to_string(),
        Meaning::Bits if let Some(float) = likely_float(bits, bytes, chip) => {
            format!("{bits:#x} ({})", text(float, bits, chip))
        }
        _ => format!("{bits:#x}"),
    }
}
