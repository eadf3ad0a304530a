//! A formula as a loop over 32 lanes, for the compiler to vectorise.

use std::sync::Arc;

use super::formula::{Answer, Formula, INPUTS, Kind};
use crate::sim::exec::host::Vectors;
use crate::sim::exec::number::Format;
use crate::sim::wave::Row;

/// The low and high dwords of each input.
pub type Rows<'a> = [[&'a Row; 2]; INPUTS];

/// Writes the low and high dwords of the results, and returns the resulting mask.
pub type Kernel = Arc<dyn Fn(Vectors, &Rows, &mut [Row; 2]) -> u32 + Send + Sync>;

/// The inputs of 32 lanes.
pub trait Inputs {
    fn lane(&self, lane: usize) -> [u64; INPUTS];
}

impl Inputs for Rows<'_> {
    #[inline(always)]
    fn lane(&self, lane: usize) -> [u64; INPUTS] {
        #[inline(always)]
        fn joined([low, high]: [&Row; 2], lane: usize) -> u64 {
            u64::from(high.0[lane]) << 32 | u64::from(low.0[lane])
        }
        [joined(self[0], lane), joined(self[1], lane), joined(self[2], lane), joined(self[3], lane)]
    }
}

/// Computes every lane, active or not, and returns the resulting mask.
#[inline(always)]
pub fn each_lane<Args, F: Formula<Args>>(
    vectors: Vectors,
    formula: &F,
    inputs: &impl Inputs,
    [low, high]: &mut [Row; 2],
) -> u32 {
    // A row of bits, since the compiler vectorises a loop that gathers them in one word badly or not at all.
    let mut bits = Row::ZERO;
    if F::HAS_USUAL_CASE {
        for lane in 0..Row::LANES {
            let (value, is_usual) = formula.apply_usual(inputs.lane(lane));
            low.0[lane] = value as u32;
            if F::Answer::VALUE.bits() == 64 {
                high.0[lane] = (value >> 32) as u32;
            }
            bits.0[lane] = if is_usual { 0 } else { u32::MAX };
        }
        if vectors.signs(&bits) == 0 {
            return 0;
        }
    }
    for lane in 0..Row::LANES {
        let (value, bit) = formula.apply(inputs.lane(lane));
        if F::Answer::VALUE.bits() != 0 {
            low.0[lane] = value as u32;
        }
        if F::Answer::VALUE.bits() == 64 {
            high.0[lane] = (value >> 32) as u32;
        }
        bits.0[lane] = if bit { u32::MAX } else { 0 };
    }
    if F::Answer::HAS_BIT { vectors.signs(&bits) } else { 0 }
}

pub fn kernel<Args, F: Formula<Args>>(formula: F) -> Kernel {
    Arc::new(move |vectors, rows, results| {
        vectors.run(
            rows,
            results,
            #[inline(always)]
            move |rows, results| each_lane(vectors, &formula, rows, results),
        )
    })
}

/// For a formula `F` on f16 values: the host converts them, and `single` computes in f32.
pub fn through_f32<Args, F: Formula<Args>, SingleArgs>(single: impl Formula<SingleArgs>) -> Kernel {
    #[inline(always)]
    fn widened(vectors: Vectors, is_half: bool, row: &Row) -> Row {
        if is_half { vectors.widen(row) } else { *row }
    }
    const fn is_half(kind: Kind) -> bool {
        matches!(kind, Kind::Float(Format::F16))
    }
    Arc::new(move |vectors, rows, results| {
        vectors.run(
            rows,
            results,
            #[inline(always)]
            move |rows, results| {
                let a = widened(vectors, const { is_half(F::INPUTS[0]) }, rows[0][0]);
                let b = widened(vectors, const { is_half(F::INPUTS[1]) }, rows[1][0]);
                let c = widened(vectors, const { is_half(F::INPUTS[2]) }, rows[2][0]);
                let mask = each_lane(vectors, &single, &[[&a; 2], [&b; 2], [&c; 2], rows[3]], results);
                if const { is_half(F::Answer::VALUE) } {
                    results[0] = vectors.narrow(&results[0]);
                }
                mask
            },
        )
    })
}
