//! Float arithmetic, written once for f16, f32 and f64.

use half::f16;

use super::formula::{Bit, Halves, Lane, WithUsualCase};
use super::operation::{Flush, Operation, hot, hot_approximation, hot_halves, hottest, op, through_f32};
use super::{division, transcendental};
use crate::sim::exec::number::{
    Float, Format, Minifloat, bf16_to_f32, f32_to_bf16, frexp, ldexp, ldexp_factors, power_of_two,
};
use crate::sim::exec::operand::Context;
use crate::sim::wave::slot;

pub fn table<T: Float + Lane>(context: &Context, stem: &str) -> Option<Operation> {
    let stem = stem.strip_suffix("_num").unwrap_or(stem);
    arithmetic::<T>(stem).or_else(|| functions::<T>(stem)).or_else(|| extremes::<T>(context, stem))
}

/// A product alone, as `a × b + c` with a zero that cannot change its sign.
pub fn product(a: f64, b: f64) -> [f64; 3] {
    [a, b, 0f64.copysign(a * b)]
}

/// The f16 operations that the host's conversions speed up. An f32 has enough bits for one operation to round twice
/// with no harm.
pub fn halves(stem: &str) -> Option<Operation> {
    Some(match stem {
        "add" => hot_halves(|a: f16, b: f16| a + b, |a: f32, b: f32| a + b).exactly(|[a, b, _]| [a, 1.0, b]),
        "sub" => hot_halves(|a: f16, b: f16| a - b, |a: f32, b: f32| a - b).exactly(|[a, b, _]| [a, 1.0, -b]),
        "mul" => {
            hot_halves(|a: f16, b: f16| a * b, |a: f32, b: f32| a * b).exactly(|[a, b, _]| product(a, b))
        }
        "fma" | "fmac" | "fmaak" | "fmamk" | "fma_legacy" => hot_halves(
            <f16 as Float>::fma,
            #[inline(always)]
            |a: f32, b: f32, c: f32| sum_to_odd(a * b, c),
        )
        .exactly(|terms| terms),
        _ => return None,
    })
}

/// bf16 arithmetic, which is f32 arithmetic with one more rounding.
pub fn brains(stem: &str) -> Option<Operation> {
    let function = |function: fn(f64) -> f64| {
        op(move |a: u16| Minifloat::BF16.encode(function(brain(a)), None, false) as u16)
    };
    let single = |bits: u16| bf16_to_f32(bits.into());
    Some(match stem {
        "add" => op(move |a: u16, b: u16| f32_to_bf16(single(a) + single(b))),
        "mul" => op(move |a: u16, b: u16| f32_to_bf16(single(a) * single(b))),
        "fma" => op(
            #[inline(always)]
            |a: u16, b: u16, c: u16| {
                Minifloat::BF16.encode(brain(a) * brain(b) + brain(c), None, false) as u16
            },
        ),
        "min" => op(move |a: u16, b: u16| f32_to_bf16(smaller(single(a), single(b)))),
        "max" => op(move |a: u16, b: u16| f32_to_bf16(larger(single(a), single(b)))),
        "fma_mixlo" | "fma_mixhi" => op(|a: f32, b: f32, c: f32| f32_to_bf16(a.mul_add(b, c))),
        "rcp" => function(f64::recip),
        "sqrt" => function(f64::sqrt),
        "rsq" => function(|a| a.sqrt().recip()),
        "exp" => function(transcendental::exp2),
        "log" => function(transcendental::log2),
        "sin" => function(transcendental::sine_of_turns),
        "cos" => function(transcendental::cosine_of_turns),
        "tanh" => function(f64::tanh),
        _ => return None,
    })
}

/// An inexact sum gets the neighbour whose last bit is set, so that rounding it again to fewer bits is right.
#[inline(always)]
fn sum_to_odd(a: f32, b: f32) -> f32 {
    let sum = a + b;
    let error = (a - (sum - (sum - a))) + (b - (sum - a));
    let toward_zero = sum.to_bits().wrapping_sub((error.to_bits() ^ sum.to_bits()) >> 31);
    if error.abs() > 0.0 { f32::from_bits(toward_zero | 1) } else { sum }
}

fn arithmetic<T: Float + Lane>(stem: &str) -> Option<Operation> {
    let flushed = |value: T| T::from_lane(T::FORMAT.flush(value.to_lane()));
    Some(match stem {
        "add" => hot(|a: T, b: T| a + b).exactly(|[a, b, _]| [a, 1.0, b]),
        "sub" => hot(|a: T, b: T| a - b).exactly(|[a, b, _]| [a, 1.0, -b]),
        "subrev" => hot(|a: T, b: T| b - a).exactly(|[a, b, _]| [b, 1.0, -a]),
        "mul" => hot(|a: T, b: T| a * b).exactly(|[a, b, _]| product(a, b)),
        "fma" | "fmac" | "fmaak" | "fmamk" | "fma_legacy" => hottest(T::fma).exactly(|terms| terms),
        "mad" | "mac" | "madak" | "madmk" | "mad_legacy" => {
            op(move |a: T, b: T, c: T| flushed(a * b) + c).flushing(Flush::Always)
        }
        "ldexp" if T::FORMAT == Format::F16 => scaling::<T, i16>(),
        "ldexp" => scaling::<T, i32>(),
        "div_scale" => op(
            #[inline(always)]
            |a: T, b: T, c: T| division::scale(a, b, c),
        )
        .meaning(0..0),
        "div_fmas" => {
            let unscaled = |a: T, b: T, c: T, Bit(scaled)| (a.fma(b, c), !scaled);
            let any = |a: T, b: T, c: T, Bit(scaled)| division::fmas(a, b, c, scaled);
            op(WithUsualCase(unscaled, any)).flushing(Flush::Results).reading(slot::VCC)
        }
        "div_fixup" | "div_fixup_legacy" => op(
            #[inline(always)]
            |a: T, b: T, c: T| division::fixup(a, b, c),
        )
        .meaning(1..3),
        _ => return None,
    })
}

fn scaling<T: Float + Lane, Exponent: Lane + Into<i32>>() -> Operation {
    let scale = hot(
        #[inline(always)]
        |a: T, exponent: Exponent| match T::FORMAT {
            Format::F64 => T::narrow(ldexp(a.wide(), exponent.into())),
            _ => T::narrow(a.wide() * power_of_two(exponent.into().clamp(-400, 400))),
        },
    );
    scale.exactly(|[a, exponent, _]| {
        let [a, b] = ldexp_factors(a, exponent as i32);
        product(a, b)
    })
}

/// Functions of one value. The hardware's approximations are within 1 ULP; ours are computed in f64 and rounded.
fn functions<T: Float + Lane>(stem: &str) -> Option<Operation> {
    macro_rules! exact {
        ($make:ident, $function:expr) => {
            $make(
                #[inline(always)]
                |a: T| T::narrow($function(a.wide())),
            )
        };
    }
    let flush = if T::FORMAT == Format::F32 { Flush::Always } else { Flush::AsModeSays };
    Some(match stem {
        "floor" => exact!(hot, f64::floor),
        "ceil" => exact!(hot, f64::ceil),
        "trunc" => exact!(hot, f64::trunc),
        "rndne" => exact!(hot, f64::round_ties_even),
        "frexp_mant" => hot(
            #[inline(always)]
            |a: T| T::narrow(frexp(a.wide()).0),
        ),
        "frexp_exp_i16" => op(
            #[inline(always)]
            |a: T| frexp(a.wide()).1 as i16,
        ),
        "frexp_exp_i32" => hot(
            #[inline(always)]
            |a: T| frexp(a.wide()).1,
        ),
        "fract" => op(
            #[inline(always)]
            |a: T| {
                let (fraction, one) = (T::narrow(a.wide() - a.wide().floor()), T::narrow(1.0));
                if fraction.to_lane() == one.to_lane() { T::from_lane(one.to_lane() - 1) } else { fraction }
            },
        ),
        "rcp" | "rcp_iflag" => {
            Operation { divides_integers: stem == "rcp_iflag", ..exact!(hot_approximation, f64::recip) }
        }
        "sqrt" => exact!(hot_approximation, f64::sqrt),
        "rsq" => op(
            #[inline(always)]
            |a: T| T::narrow(a.wide().sqrt().recip()),
        )
        .flushing(flush),
        _ if T::FORMAT == Format::F64 => return None,
        "exp" | "exp_legacy" => exact!(op, transcendental::exp2).flushing(flush),
        "log" | "log_legacy" => exact!(op, transcendental::log2).flushing(flush),
        "tanh" => exact!(op, f64::tanh),
        "sin" => exact!(op, transcendental::sine_of_turns),
        "cos" => exact!(op, transcendental::cosine_of_turns),
        _ => return None,
    })
}

/// The greater of two values that are not NaNs. Of zeros, +0 is the greater.
#[inline(always)]
fn larger_number<T: Float + Lane>(a: T, b: T) -> T {
    let (one_way, other_way) = (if a.exceeds(b) { a } else { b }, if b.exceeds(a) { b } else { a });
    T::from_lane(one_way.to_lane() & other_way.to_lane())
}

#[inline(always)]
fn smaller_number<T: Float + Lane>(a: T, b: T) -> T {
    let (one_way, other_way) = (if b.exceeds(a) { a } else { b }, if a.exceeds(b) { b } else { a });
    T::from_lane(one_way.to_lane() | other_way.to_lane())
}

#[inline(always)]
fn or_the_number<T: Float>(a: T, b: T, of_numbers: T) -> T {
    let unless_first = if a.is_nan() { b } else { of_numbers };
    if b.is_nan() { a } else { unless_first }
}

/// The greater of two numbers, or the one that is not a NaN.
#[inline(always)]
pub fn larger<T: Float + Lane>(a: T, b: T) -> T {
    or_the_number(a, b, larger_number(a, b))
}

#[inline(always)]
pub fn smaller<T: Float + Lane>(a: T, b: T) -> T {
    or_the_number(a, b, smaller_number(a, b))
}

/// Which NaN inputs a minimum or maximum returns, made quiet, instead of its other input.
#[derive(Clone, Copy)]
struct NanPropagation {
    /// A NaN is propagated if it lacks these bits: its quiet bit for signalling ones, none for all.
    unless: u64,
    any: bool,
}

impl NanPropagation {
    #[inline(always)]
    fn apply<T: Float + Lane>(self, a: T, b: T, otherwise: T) -> T {
        let spreads =
            |value: T| self.any & T::FORMAT.is_nan(value.to_lane()) & (value.to_lane() & self.unless == 0);
        let quiet = |value: T| T::from_lane(value.to_lane() | T::FORMAT.quiet_bit());
        if spreads(a) {
            quiet(a)
        } else if spreads(b) {
            quiet(b)
        } else {
            otherwise
        }
    }
}

fn extremes<T: Float + Lane>(context: &Context, stem: &str) -> Option<Operation> {
    let nans = if stem.contains("imum") {
        NanPropagation { unless: 0, any: true }
    } else {
        NanPropagation { unless: T::FORMAT.quiet_bit(), any: !context.quirks.min_max_ignore_signalling_nans }
    };
    let min = move |a: T, b: T| nans.apply(a, b, smaller(a, b));
    let max = move |a: T, b: T| nans.apply(a, b, larger(a, b));
    // An expression in `min` and `max`. Without NaNs, both are far simpler.
    macro_rules! of {
        ($make:ident, |$min:ident, $max:ident, $($value:ident),*| $result:expr) => {
            $make(WithUsualCase(
                #[inline(always)] |$($value: T),*| {
                    let ($min, $max) = (smaller_number::<T>, larger_number::<T>);
                    ($result, !(false $(| $value.is_nan())*))
                },
                move |$($value: T),*| {
                    let ($min, $max) = (min, max);
                    $result
                },
            ))
        };
    }
    Some(match stem {
        "min" | "minimum" => of!(hot, |min, _max, a, b| min(a, b)),
        "max" | "maximum" => of!(hot, |_min, max, a, b| max(a, b)),
        "min3" | "minimum3" => of!(hot, |min, _max, a, b, c| min(min(a, b), c)),
        "max3" | "maximum3" => of!(hot, |_min, max, a, b, c| max(max(a, b), c)),
        "minmax" | "minimummaximum" => of!(op, |min, max, a, b, c| max(min(a, b), c)),
        "maxmin" | "maximumminimum" => of!(op, |min, max, a, b, c| min(max(a, b), c)),
        "med3" => of!(op, |min, max, a, b, c| {
            let any_nan = a.is_nan() | b.is_nan() | c.is_nan();
            if any_nan { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
        }),
        _ => return None,
    })
}

/// Operations that exist for one format only, or that mix formats.
pub fn special(context: &Context, name: &str) -> Option<Operation> {
    // DirectX 9's rule: zero times anything is zero.
    let dx9 = |a: f32, b: f32| if a == 0.0 || b == 0.0 { (0.0, 0.0) } else { (a, b) };
    let dx9_product = move |a: f32, b: f32| dx9(a, b).0 * dx9(a, b).1;
    let unfused = |a: f32, b: f32, c: f32| f32::from_lane(Format::F32.flush((a * b).to_lane())) + c;
    Some(match name {
        "mul_dx9_zero_f32" => op(dx9_product),
        "fma_dx9_zero_f32" | "fmac_dx9_zero_f32" => {
            op(|a: f32, b: f32, c: f32| if (a == 0.0) | (b == 0.0) { c } else { a.mul_add(b, c) })
        }
        "mad_legacy_f32" | "mac_legacy_f32" => {
            op(move |a: f32, b: f32, c: f32| unfused(dx9(a, b).0, dx9(a, b).1, c)).flushing(Flush::Always)
        }
        "mullit_f32" => op(
            move |a: f32, b: f32, c: f32| {
                if b > f32::MIN && c > 0.0 { dx9_product(a, b) } else { f32::MIN }
            },
        ),
        "fma_mix_f32" | "fma_mix_f32_bf16" => op(f32::mul_add).exactly(|terms| terms),
        "fma_mixlo_f16" | "fma_mixhi_f16" => {
            through_f32(|a: f32, b: f32, c: f32| f16::from_f32(a.mul_add(b, c)), f32::mul_add)
        }
        "mad_mix_f32" => op(unfused).flushing(Flush::Always),
        "mad_mixlo_f16" | "mad_mixhi_f16" => {
            through_f32(move |a: f32, b: f32, c: f32| f16::from_f32(unfused(a, b, c)), unfused)
        }
        "dot2_f32_f16" | "dot2acc_f32_f16" | "dot2c_f32_f16" => op(
            #[inline(always)]
            move |a: Halves, b: Halves, c: f32| dot2(a, b, c.wide(), half) as f32,
        ),
        "dot2_f32_bf16" | "dot2acc_f32_bf16" | "dot2c_f32_bf16" => op(
            #[inline(always)]
            move |a: Halves, b: Halves, c: f32| dot2(a, b, c.wide(), brain) as f32,
        ),
        "dot2_f16_f16" => op(
            #[inline(always)]
            move |a: Halves, b: Halves, c: f16| f16::narrow(dot2(a, b, c.wide(), half)),
        ),
        "dot2_bf16_bf16" => op(
            #[inline(always)]
            move |a: Halves, b: Halves, c: u16| {
                Minifloat::BF16.encode(dot2(a, b, brain(c), brain), None, false) as u16
            },
        ),
        "trig_preop_f64" => op(division::two_over_pi),
        "cubeid_f32" => op(|x: f32, y: f32, z: f32| cube_face(x, y, z)[0]),
        "cubesc_f32" => op(|x: f32, y: f32, z: f32| cube_face(x, y, z)[1]),
        "cubetc_f32" => op(|x: f32, y: f32, z: f32| cube_face(x, y, z)[2]),
        "cubema_f32" => op(|x: f32, y: f32, z: f32| cube_face(x, y, z)[3] * 2.0),
        _ => {
            let (a, b) = name.strip_prefix("dot4_f32_")?.split_once('_')?;
            let [a_format, b_format] =
                [a, b].map(|name| Minifloat::named(name, context.quirks.fp8_has_one_zero));
            let (a_format, b_format) = (a_format?, b_format?);
            op(
                #[inline(always)]
                move |a: u32, b: u32, c: f32| {
                    let mut sum = c.wide();
                    for shift in [0, 8, 16, 24] {
                        sum += (a_format.decode(a >> shift) * b_format.decode(b >> shift)).wide();
                    }
                    sum as f32
                },
            )
        }
    })
}

#[inline(always)]
fn half(bits: u16) -> f64 {
    f16::from_bits(bits).wide()
}

#[inline(always)]
fn brain(bits: u16) -> f64 {
    bf16_to_f32(bits.into()).wide()
}

#[inline(always)]
fn dot2(Halves(a): Halves, Halves(b): Halves, c: f64, decode: impl Fn(u16) -> f64) -> f64 {
    decode(a[0]) * decode(b[0]) + decode(a[1]) * decode(b[1]) + c
}

/// The face of a cube map that a direction meets, the two coordinates on it, and the major axis's value.
fn cube_face(x: f32, y: f32, z: f32) -> [f32; 4] {
    if z.abs() >= x.abs() && z.abs() >= y.abs() {
        if z < 0.0 { [5.0, -x, -y, z] } else { [4.0, x, -y, z] }
    } else if y.abs() >= x.abs() {
        if y < 0.0 { [3.0, x, -z, y] } else { [2.0, x, z, y] }
    } else if x < 0.0 {
        [1.0, z, -y, x]
    } else {
        [0.0, -z, -y, x]
    }
}
