//! A matrix operand's elements, between its registers and f64, which holds each of them exactly.

use half::f16;

use crate::amdgpu::isa::{Field, Role};
use crate::sim::exec::host::Vectors;
use crate::sim::exec::number::{Float, Minifloat, ROUNDER, f32_to_bf16, to_integer};
use crate::sim::exec::operand::{Context, Register, Source};
use crate::sim::exec::packed::element;
use crate::sim::wave::{Row, Wave};

/// One item of each of 32 lanes.
pub type Items = [f64; Row::LANES];

#[derive(Clone, Copy)]
pub enum Element {
    F16,
    Bf16,
    F32,
    /// An f32 of which only ten bits of fraction count.
    Xf32,
    F64,
    Small(Minifloat),
    Integer {
        bits: u32,
        signed: bool,
    },
}

impl Element {
    fn named(name: &str, context: &Context, role: Role) -> Option<Self> {
        let negated = context.inst.operand(role)?.neg;
        Some(match name {
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "f32" => Self::F32,
            "xf32" => Self::Xf32,
            "f64" => Self::F64,
            "i32" => Self::Integer { bits: 32, signed: true },
            "i8" => Self::Integer { bits: 8, signed: true },
            "iu8" => Self::Integer { bits: 8, signed: negated },
            "iu4" => Self::Integer { bits: 4, signed: negated },
            "f8f6f4" => {
                let code = context.inst.field(if role == Role::Src0 { Field::Cbsz } else { Field::Blgp });
                return Self::named(["fp8", "bf8", "fp6", "bf6", "fp4"].get(code as usize)?, context, role);
            }
            _ => Self::Small(Minifloat::named(name, context.quirks.fp8_has_one_zero)?),
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::F16 | Self::Bf16 => 16,
            Self::F32 | Self::Xf32 => 32,
            Self::F64 => 64,
            Self::Small(Minifloat { bits, .. }) | Self::Integer { bits, .. } => bits,
        }
    }
}

/// A matrix in registers: each lane holds a run of items.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub source: Source,
    dwords: u32,
    pub element: Element,
    /// The bit where a lane's first item starts, and the distance to the next.
    pub first_bit: u32,
    pub item_bits: u32,
    /// Whether even and odd items are negated.
    pub negated: [bool; 2],
    absolute: bool,
    vectors: Option<Vectors>,
}

impl Matrix {
    /// `name` is the element type's, in the mnemonic.
    pub fn new(context: &Context, role: Role, name: &str) -> Option<Self> {
        let operand = context.inst.operand(role)?;
        let element = Element::named(name, context, role)?;
        let is_float = !matches!(element, Element::Integer { .. });
        let is_addend = role == Role::Src2;
        let odd = if is_addend || element.bits() != 16 { operand.neg } else { operand.neg_hi };
        Some(Self {
            source: Source::of(operand)?,
            dwords: if is_addend { context.dwords(Role::Dst) } else { operand.dwords }.into(),
            element,
            first_bit: 0,
            item_bits: element.bits(),
            negated: [is_float && operand.neg, is_float && odd],
            absolute: is_float && is_addend && (operand.neg_hi || operand.abs),
            vectors: Vectors::detect(),
        })
    }

    /// The matrix that `write` leaves in `result`.
    pub fn written_to(self, result: Register) -> Self {
        Self { source: Source::Vector(result), negated: [false; 2], absolute: false, ..self }
    }

    pub fn items(&self) -> usize {
        (self.dwords * 32 / self.item_bits) as usize
    }

    /// Item after item, each with all of the wave's lanes.
    #[inline(always)]
    pub fn read(&self, wave: &Wave, all: &mut [Items]) {
        let halves = wave.halves();
        for (index, values) in all.iter_mut().enumerate() {
            let (item, half) = (index >> (halves - 1), index & (halves - 1));
            // A constant is every item.
            let start = match self.source {
                Source::Vector(_) => self.first_bit + item as u32 * self.item_bits,
                Source::Uniform(_) => 0,
            };
            let low = element(wave, self.source, half, start, self.element.bits().min(32));
            let single = |bits: u32| f64::from(f32::from_bits(bits));
            match (self.element, self.vectors) {
                (Element::F16, Some(vectors)) => fill(values, &vectors.widen(&low), single),
                (Element::F16, None) => fill(values, &low, |bits| f16::from_bits(bits as u16).wide()),
                (Element::Bf16, _) => fill(values, &low, |bits| single(bits << 16)),
                (Element::F32, _) => fill(values, &low, single),
                (Element::Xf32, _) => fill(values, &low, |bits| single(bits & !0x1fff)),
                (Element::Small(format), _) => fill(
                    values,
                    &low,
                    #[inline(always)]
                    |bits| format.decode(bits).into(),
                ),
                (Element::Integer { bits: width, signed }, _) => {
                    let kept = if signed { -1 } else { (1 << width) - 1 };
                    fill(values, &low, |bits| {
                        f64::from((bits as i32) << (32 - width) >> (32 - width) & kept)
                    });
                }
                (Element::F64, _) => {
                    let high = element(wave, self.source, half, start + 32, 32);
                    for (lane, value) in values.iter_mut().enumerate() {
                        *value = f64::from_bits(u64::from(high.0[lane]) << 32 | u64::from(low.0[lane]));
                    }
                }
            }
            if self.absolute || self.negated[item % 2] {
                let (keep, flip) =
                    (u64::MAX >> u32::from(self.absolute), u64::from(self.negated[item % 2]) << 63);
                for value in values {
                    *value = f64::from_bits(value.to_bits() & keep ^ flip);
                }
            }
        }
    }

    /// Writes a result that is laid out as this matrix is. EXEC does not matter: every lane takes part.
    #[inline(always)]
    pub fn write(&self, wave: &mut Wave, result: Register, all: &[Items], saturates: bool) {
        for (item, values) in (0..).zip(all.chunks(wave.halves())) {
            let start = self.first_bit + item * self.item_bits;
            let (register, shift) = (result.plus(start as usize / 32), start % 32);
            let mut column = [[0; Row::LANES]; 2];
            for (row, values) in column.iter_mut().zip(values) {
                match self.element {
                    Element::F16 => put(
                        row,
                        values,
                        #[inline(always)]
                        |value| u32::from(f16::narrow(value).to_bits()) << shift,
                    ),
                    Element::Bf16 => put(row, values, |value| u32::from(f32_to_bf16(value as f32)) << shift),
                    Element::F64 => put(row, values, |value| value.to_bits() as u32),
                    Element::Integer { .. } if saturates => {
                        put(row, values, |value| to_integer(value, i32::MIN, i32::MAX))
                    }
                    Element::Integer { .. } => put(row, values, |value| (value + ROUNDER).to_bits() as u32),
                    _ => put(row, values, |value| (value as f32).to_bits()),
                }
            }
            let changed = if self.element.bits() == 16 { 0xffff << shift } else { u32::MAX };
            register.write_bits(wave, u64::MAX, bytemuck::cast_ref(&column), changed);
            if self.element.bits() == 64 {
                for (row, values) in column.iter_mut().zip(values) {
                    put(row, values, |value| (value.to_bits() >> 32) as u32);
                }
                register.plus(1).write(wave, u64::MAX, bytemuck::cast_ref(&column));
            }
        }
    }
}

#[inline(always)]
fn fill(values: &mut Items, row: &Row, decode: impl Fn(u32) -> f64) {
    for (value, &bits) in values.iter_mut().zip(&row.0) {
        *value = decode(bits);
    }
}

#[inline(always)]
fn put(row: &mut [u32; Row::LANES], values: &Items, encode: impl Fn(f64) -> u32) {
    for (bits, &value) in row.iter_mut().zip(values) {
        *bits = encode(value);
    }
}
