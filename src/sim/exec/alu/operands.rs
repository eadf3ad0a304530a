//! How a vector ALU instruction reads its inputs and places its result.

use super::formula::Kind;
use super::operation::Flush;
use crate::amdgpu::isa::Select;
use crate::sim::exec::number::{Format, bit_field};
use crate::sim::exec::operand::{Register, Source};
use crate::sim::wave::{Mode, Wave};

/// Some bits of a dword.
#[derive(Clone, Copy, PartialEq)]
pub struct Part {
    pub start: u32,
    pub bits: u32,
}

impl Part {
    pub const NOTHING: Self = Self { start: 0, bits: 0 };
    pub const WHOLE: Self = Self { start: 0, bits: 32 };

    pub fn half(high: bool) -> Self {
        Self { start: if high { 16 } else { 0 }, bits: 16 }
    }

    #[inline]
    pub fn mask(self) -> u32 {
        u32::MAX >> (32 - self.bits) << self.start
    }

    pub fn byte(index: u32) -> Self {
        Self { start: 8 * index, bits: 8 }
    }
}

/// How an input is made from its register's bits.
#[derive(Clone, Copy, PartialEq)]
pub enum Extract {
    All,
    Part {
        part: Part,
        signed: bool,
    },
    /// An f16 that is converted to f32.
    Widened(Part),
    Halves([Part; 2]),
}

#[derive(Clone, Copy)]
pub struct Input {
    pub source: Source,
    pub kind: Kind,
    pub extract: Extract,
    /// `abs` and `neg`, as masks for the extracted value.
    pub keep: u64,
    pub flip: u64,
}

/// What becomes of the bits of a dword that a result does not cover.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    Zero,
    Sign,
    Keep,
}

impl Rest {
    #[inline]
    pub fn changed_bits(self, part: Part) -> u32 {
        if self == Self::Keep { part.mask() } else { u32::MAX }
    }
}

#[derive(Clone, Copy)]
pub enum Destination {
    Nowhere,
    Vector {
        register: Register,
        part: Part,
        rest: Rest,
    },
    /// The instruction is a scalar one: it ignores EXEC and writes an SGPR, or SCC if it is a comparison.
    Scalar(u8),
}

/// From M0 to what is added to the numbers of the VGPRs of three sources and the result.
pub type Indexing = fn(u32) -> [u32; 4];

/// The two bits of FP_ROUND or FP_DENORM that apply to a format.
pub fn mode_bits(field: u8, format: Format) -> u8 {
    if format == Format::F32 { field & 3 } else { field >> 2 & 3 }
}

impl From<Select> for Part {
    fn from(select: Select) -> Self {
        match select {
            Select::Byte(index) => Self::byte(index.into()),
            Select::Word(index) => Self::half(index == 1),
            Select::Dword => Self::WHOLE,
        }
    }
}

impl Input {
    pub fn new(source: Source, kind: Kind, extract: Extract) -> Self {
        Self { source, kind, extract, keep: u64::MAX, flip: 0 }
    }

    pub fn with_sign(self, abs: bool, neg: bool) -> Self {
        let sign = 1 << (self.kind.bits() - 1);
        Self { keep: if abs { !sign } else { u64::MAX }, flip: if neg { sign } else { 0 }, ..self }
    }

    /// The register's bits, for as many lanes as `values` has room for.
    pub fn read(&self, wave: &Wave, offset: usize, values: &mut [u64]) {
        match self.source {
            Source::Uniform(uniform) if self.kind == Kind::Bit => {
                let mask = uniform.pair(wave);
                values.iter_mut().enumerate().for_each(|(lane, value)| *value = mask >> lane & 1);
            }
            Source::Uniform(uniform) if self.kind.bits() == 64 => values.fill(uniform.pair(wave)),
            Source::Uniform(uniform) => values.fill(uniform.word(wave).into()),
            Source::Vector(register) => {
                let register = register.plus(offset);
                values.iter_mut().zip(register.read(wave)).for_each(|(value, &low)| *value = low.into());
                if self.kind.bits() == 64 {
                    let highs = register.plus(1).read(wave);
                    values.iter_mut().zip(highs).for_each(|(value, &high)| *value |= u64::from(high) << 32);
                }
            }
        }
    }

    pub fn modify(&self, values: &mut [u64], mode: Mode, flush: Flush) {
        fn each(values: &mut [u64], change: impl Fn(u64) -> u64) {
            values.iter_mut().for_each(|value| *value = change(*value));
        }
        let field = |value, part: Part| bit_field(value, part.start, part.bits, false);
        let flushes = |format| match flush {
            Flush::AsModeSays => mode_bits(mode.denorm, format) & 1 == 0,
            _ => flush == Flush::Always,
        };
        match self.extract {
            Extract::All => {}
            Extract::Part { part, signed } => {
                each(values, |value| bit_field(value, part.start, part.bits, signed) & u64::from(u32::MAX));
            }
            Extract::Widened(part) => {
                each(values, |value| Format::F32.encode(Format::F16.decode(field(value, part))));
            }
            Extract::Halves([low, high]) => {
                each(values, |value| field(value, low) | field(value, high) << 16)
            }
        }
        if (self.keep, self.flip) != (u64::MAX, 0) {
            each(values, |value| value & self.keep ^ self.flip);
        }
        if let Some(format) = self.kind.format().filter(|&format| flushes(format)) {
            each(values, |value| format.flush(value));
        }
    }
}
