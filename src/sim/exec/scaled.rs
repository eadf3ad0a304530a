//! `v_cvt_scalef32_*`: conversions to and from 8-, 6- and 4-bit floats, with a power of two for a scale. Widening
//! multiplies by it and narrowing divides. The operands are as in the CDNA4 guide's pseudocode.

use super::action::{Prepared, vectorised};
use super::number::{Minifloat, next_random, scale_factor};
use super::operand::{Context, Register, Source};
use super::packed::element;
use crate::amdgpu::isa::{Field, Role};
use crate::sim::wave::{Row, Wave, slot};

/// `None` is f32.
type Number = Option<Minifloat>;

fn bits(number: Number) -> u32 {
    number.map_or(32, |format| format.bits)
}

/// A source, with `abs` and `neg` as masks for an f32.
#[derive(Clone, Copy)]
struct Input {
    source: Source,
    keep: u32,
    flip: u32,
}

struct Conversion {
    from: Number,
    to: Number,
    count: u32,
    /// If there are two, they give elements in turn.
    inputs: Vec<Input>,
    random: Option<Source>,
    scale: Source,
    result: Register,
    /// Where OP_SEL puts elements that are less than a dword in all.
    first_source_bit: u32,
    first_result_bit: u32,
}

pub fn prepare(context: &Context) -> Prepared {
    let words: Vec<_> = context.name().strip_prefix("v_cvt_scalef32_")?.split('_').collect();
    let [ref prefixes @ .., to, from] = words[..] else { return None };
    let number = |name| if name == "f32" { Some(None) } else { Minifloat::named(name, false).map(Some) };
    let (from, to) = (number(from)?, number(to)?);
    let count = match prefixes.last() {
        None | Some(&"sr") => 1,
        Some(&"pk") => 2,
        Some(&"2xpk16") => 32,
        Some(word) => word.strip_prefix("pk")?.parse().ok()?,
    };

    let operands = [Role::Src0, Role::Src1, Role::Src2].map(|role| context.inst.operand(role));
    let inputs = operands.into_iter().flatten().map(|operand| {
        let keep = u32::MAX >> u32::from(operand.abs);
        Some(Input { source: Source::of(operand)?, keep, flip: u32::from(operand.neg) << 31 })
    });
    let mut inputs = inputs.collect::<Option<Vec<_>>>()?;
    let scale = inputs.pop()?.source;
    let random = if prefixes.contains(&"sr") { Some(inputs.pop()?.source) } else { None };

    let select = context.inst.field(Field::OpSel);
    let first_bit = |number, byte: u32, word: u32| match count * bits(number) {
        8 => 8 * byte,
        16 => 16 * word,
        _ => 0,
    };
    let conversion = Conversion {
        from,
        to,
        count,
        inputs,
        random,
        scale,
        result: context.register(Role::Dst)?,
        first_source_bit: first_bit(from, select & 3, select & 1),
        first_result_bit: first_bit(to, select >> 2 & 3, select >> 3 & 1),
    };
    Some(vectorised(
        #[inline(always)]
        move |wave| conversion.run(wave),
    ))
}

impl Conversion {
    #[inline(always)]
    fn run(&self, wave: &mut Wave) {
        let total_bits = self.count * bits(self.to);
        let mut results = vec![[[0; Row::LANES]; 2]; total_bits.div_ceil(32) as usize];
        #[expect(clippy::needless_range_loop, reason = "the half is the inner index of `results`")]
        for half in 0..wave.halves() {
            let mut random = self.random.map(|source| source.row(wave, half));
            let factors = self.factors(&self.scale.row(wave, half));
            for index in 0..self.count {
                let codes = self.convert(wave, half, index, &factors, random.as_ref());
                let first_bit = self.first_result_bit + index * bits(self.to);
                let (dword, shift) = (first_bit as usize / 32, first_bit % 32);
                for (result, code) in results[dword][half].iter_mut().zip(&codes.0) {
                    *result |= code << shift;
                }
                if shift + bits(self.to) > 32 {
                    for (result, code) in results[dword + 1][half].iter_mut().zip(&codes.0) {
                        *result = code >> (32 - shift);
                    }
                }
                for value in random.iter_mut().flat_map(|row| &mut row.0) {
                    *value = next_random(*value);
                }
            }
        }
        let changed = u32::MAX >> (32 - total_bits.min(32)) << self.first_result_bit;
        for (dword, values) in results.iter().enumerate() {
            self.result.plus(dword).write_bits(wave, wave.exec(), bytemuck::cast_ref(values), changed);
        }
    }

    /// Only the scale's exponent counts.
    #[inline(always)]
    fn factors(&self, scales: &Row) -> [f64; Row::LANES] {
        let mut factors = [0.0; Row::LANES];
        for (factor, scale) in factors.iter_mut().zip(&scales.0) {
            let exponent = (scale >> 23) as u8;
            *factor = scale_factor(if bits(self.to) > bits(self.from) {
                exponent
            } else {
                254u8.wrapping_sub(exponent)
            });
        }
        factors
    }

    #[inline(always)]
    fn convert(
        &self,
        wave: &Wave,
        half: usize,
        index: u32,
        factors: &[f64; Row::LANES],
        random: Option<&Row>,
    ) -> Row {
        let sources = self.inputs.len() as u32;
        let Input { source, keep, flip } = self.inputs[(index % sources) as usize];
        let first_bit = self.first_source_bit + index / sources * bits(self.from);
        let mut singles = element(wave, source, half, first_bit, bits(self.from));
        if let Some(format) = self.from {
            for bits in &mut singles.0 {
                *bits = format.decode(*bits).to_bits();
            }
        }
        let scaled = |lane: usize| f64::from(f32::from_bits(singles.0[lane] & keep ^ flip)) * factors[lane];
        let (mut codes, saturates) = (Row::ZERO, wave.word(slot::FP16_OVFL) != 0);
        match (self.to, random) {
            (None, _) => codes.fill(|lane| (scaled(lane) as f32).to_bits()),
            (Some(format), None) => codes.fill(
                #[inline(always)]
                |lane| format.encode(scaled(lane), None, saturates),
            ),
            (Some(format), Some(random)) => {
                codes.fill(
                    #[inline(always)]
                    |lane| format.encode(scaled(lane), Some(random.0[lane]), saturates),
                );
            }
        }
        codes
    }
}
