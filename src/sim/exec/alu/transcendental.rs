//! exp2, log2 and sine for f32 and f16 results, as Taylor series in f64 that are good to about 1e-14.
//!
//! The host's maths library would cost a call for each lane, and its last bits differ between hosts.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, TAU};

use crate::sim::exec::number::{ROUNDER, power_of_two};

/// 1/n!
const INVERSE_FACTORIALS: [f64; 20] = {
    let (mut terms, mut n) = ([1.0; 20], 1);
    while n < terms.len() {
        terms[n] = terms[n - 1] / n as f64;
        n += 1;
    }
    terms
};

/// The sum of `coefficient(n) × xⁿ` over the listed n, the highest first. Written out, so that no loop stands in
/// the vectoriser's way.
macro_rules! polynomial {
    ($x:expr, |$n:ident| $coefficient:expr, $($term:literal)*) => {{
        let (x, mut sum) = ($x, 0f64);
        $(sum = sum.mul_add(x, const { let $n: usize = $term; $coefficient });)*
        sum
    }};
}

#[inline(always)]
pub fn exp2(x: f64) -> f64 {
    let bounded = x.clamp(-200.0, 200.0);
    let shifted = bounded + ROUNDER;
    let fraction = bounded - (shifted - ROUNDER);
    polynomial!(fraction * LN_2, |n| INVERSE_FACTORIALS[n], 11 10 9 8 7 6 5 4 3 2 1 0)
        * power_of_two(shifted.to_bits() as i32)
}

/// Not for denormal f64 values, which no f32 becomes.
#[inline(always)]
pub fn log2(x: f64) -> f64 {
    // x is 2^exponent times a number between √½ and √2.
    let exponent = (x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) >> 32) as i32 >> 20;
    let near_one = f64::from_bits(x.to_bits().wrapping_sub((exponent as u64) << 52));
    let ratio = (near_one - 1.0) / (near_one + 1.0);
    let series = polynomial!(ratio * ratio, |n| 2.0 * LOG2_E / (2 * n + 1) as f64, 8 7 6 5 4 3 2 1 0);
    let finite = ratio.mul_add(series, exponent.into());
    let positive = if x < f64::INFINITY { finite } else { x };
    let not_negative = if x == 0.0 { f64::NEG_INFINITY } else { positive };
    if x < 0.0 { -f64::NAN } else { not_negative }
}

/// Reduced to a quarter turn first, so that multiples of a half turn give exactly zero.
#[inline(always)]
pub fn sine_of_turns(turns: f64) -> f64 {
    let near = if turns == 0.0 { turns } else { turns - turns.round_ties_even() };
    let angle = TAU * if near.abs() > 0.25 { 0.5f64.copysign(near) - near } else { near };
    angle * polynomial!(-angle * angle, |n| INVERSE_FACTORIALS[2 * n + 1], 9 8 7 6 5 4 3 2 1 0)
}

#[inline(always)]
pub fn cosine_of_turns(turns: f64) -> f64 {
    sine_of_turns(0.25 - (turns - turns.round_ties_even()).abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_series_agree_with_the_host() {
        let edges = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY];
        for x in (0..=u32::MAX).step_by(40_009).map(f32::from_bits).chain(edges).map(f64::from) {
            let same = |ours: f64, host: f64| {
                ours as f32 == host as f32
                    || ours.is_nan() && host.is_nan()
                    || (ours / host - 1.0).abs() < 1e-13
            };
            assert!(same(exp2(x), x.exp2()) && same(log2(x), x.log2()), "{x}");
            let (sine, cosine) = (x.fract() * TAU).sin_cos();
            let error = (sine_of_turns(x) - sine).abs() + (cosine_of_turns(x) - cosine).abs();
            assert!(error < 1e-14 || !x.is_finite() && sine_of_turns(x).is_nan(), "{x}");
        }
    }
}
