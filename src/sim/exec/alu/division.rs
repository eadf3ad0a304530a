//! The steps that compilers build division and trigonometric argument reduction from.

use super::formula::Lane;
use crate::sim::exec::number::{Float, Format, compare_exact, ldexp, power_of_two};

/// The power of two by which `v_div_scale` moves operands away from the ends of their range.
#[inline(always)]
fn step(format: Format) -> i32 {
    if format == Format::F64 { 128 } else { 64 }
}

#[inline(always)]
fn exponent<T: Float + Lane>(value: T) -> i32 {
    T::FORMAT.exponent(value.to_lane())
}

/// `v_div_scale`: `value`, which is one of the other two, scaled so that no step of the division is denormal,
/// and whether the quotient must be scaled back.
///
/// The guides' pseudocode disagrees with hardware here. These rules, on biased exponents alone, are those that
/// tinygrad's tests and AMD's rocjitsu report from gfx1100 and gfx1201.
#[inline(always)]
pub fn scale<T: Float + Lane>(value: T, denominator: T, numerator: T) -> (T, bool) {
    let format = T::FORMAT;
    let (step, far) = (step(format), (format.bias() + 1) * 3 / 4);
    let (n, d) = (exponent(numerator), exponent(denominator));
    let (huge_quotient, tiny_quotient, huge_denominator) =
        (n - d >= far, d - n >= far, d >= 2 * format.bias() - 1);
    let is_tiny = (d == 0) | (n <= if format == Format::F64 { 53 } else { 24 });
    let both = if huge_denominator { -step } else { i32::from(is_tiny) * step };
    let own_step = if value.to_lane() == denominator.to_lane() {
        if huge_quotient {
            step
        } else if tiny_quotient & !huge_denominator {
            0
        } else {
            both
        }
    } else if huge_quotient | tiny_quotient {
        i32::from(tiny_quotient & !huge_denominator) * step
    } else {
        both
    };
    let factor = T::from_lane(((own_step + format.bias()) as u64) << format.fraction_bits);
    let has_zero =
        (format.magnitude(numerator.to_lane()) == 0) | (format.magnitude(denominator.to_lane()) == 0);
    let nan = T::from_lane(format.sign() | format.infinity() | format.quiet_bit());
    (if has_zero { nan } else { value * factor }, huge_quotient | tiny_quotient)
}

/// `v_div_fmas`: the last FMA, which undoes the scaling of the quotient `c` and still rounds only once.
pub fn fmas<T: Float + Lane>(a: T, b: T, c: T, scaled: bool) -> T {
    let sum = a.fma(b, c);
    if !scaled {
        return sum;
    }
    let (format, sum) = (T::FORMAT, sum.wide());
    let step = if exponent(c) > format.bias() { step(format) } else { -step(format) };
    let result = T::narrow(sum * power_of_two(step));
    // A denormal result was rounded again. That is wrong only if the first rounding made a tie that was none.
    let lost = sum - result.wide() * power_of_two(-step);
    let is_tie = step < 0 && lost.abs() == power_of_two(-format.bias() - format.fraction_bits as i32 - step);
    if is_tie && compare_exact([a.wide(), b.wide(), c.wide()], sum) == lost.total_cmp(&0.0) {
        T::narrow((sum + lost) * power_of_two(step))
    } else {
        result
    }
}

/// `v_div_fixup`: the special cases of a division, else `quotient` with the right sign.
#[inline(always)]
pub fn fixup<T: Float + Lane>(quotient: T, denominator: T, numerator: T) -> T {
    let (format, infinity) = (T::FORMAT, T::FORMAT.infinity());
    let (n, d) = (format.magnitude(numerator.to_lane()), format.magnitude(denominator.to_lane()));
    let underflows =
        exponent(numerator) - exponent(denominator) < -format.bias() - format.fraction_bits as i32;
    let sign = (numerator.to_lane() ^ denominator.to_lane()) & format.sign();
    // Each case overrides those before it. An overflow in the earlier steps may have left a NaN.
    let mut result = sign | format.magnitude(quotient.to_lane()).min(infinity);
    for (holds, value) in [
        ((n == 0) | (d == infinity) | underflows, sign),
        ((d == 0) | (n == infinity), sign | infinity),
        ((n == d) & ((n == 0) | (n == infinity)), format.sign() | infinity | format.quiet_bit()),
        (d > infinity, denominator.to_lane() | format.quiet_bit()),
        (n > infinity, numerator.to_lane() | format.quiet_bit()),
    ] {
        result = if holds { value } else { result };
    }
    T::from_lane(result)
}

/// The first 1,201 bits of 2/π after the point.
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9_836e_4e44_1529,
    0xfc27_57d1_f534_ddc0,
    0xdb62_9599_3c43_9041,
    0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0,
    0x0649_2eea_09d1_921c,
    0xfe1d_eb1c_b129_a73e,
    0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41,
    0x3991_d639_8353_39f4,
    0x9c84_5f8b_bdf9_283b,
    0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f,
    0x6d36_7ecf_27cb_09b7,
    0x4f46_3f66_9e5f_ea2d,
    0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea,
    0x6bfb_5fb1_1f8d_5d08,
    0x5603_3046_fc7b_0000,
];

/// `v_trig_preop_f64`: 53 bits of 2/π, from the `segment`th of those that matter for reducing `angle`.
pub fn two_over_pi(angle: f64, segment: u32) -> f64 {
    let skipped = (segment % 32 * 53) as i32 + (exponent(angle) - 1077).max(0);
    let word = |index: usize| u128::from(TWO_OVER_PI.get(index).copied().unwrap_or(0));
    let first = skipped as usize / 64;
    let bits = (word(first) << 64 | word(first + 1)) << (skipped % 64) >> (128 - 53);
    ldexp(bits as f64, -53 - skipped + if exponent(angle) >= 1968 { 128 } else { 0 })
}
