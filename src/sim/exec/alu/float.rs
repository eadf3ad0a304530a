//! Float arithmetic, written once for f16, f32 and f64.

use std::f64::consts::TAU;

use half::{bf16, f16};

use super::division;
use super::formula::{Bit, Halves, Lane};
use super::operation::{Flush, Operation, hot, hottest, op};
use crate::sim::exec::number::{Float, Float8, Format, bf16_to_f32, frexp, ldexp, ldexp_factors};
use crate::sim::exec::operand::Context;

pub fn table<T: Float + Lane>(context: &Context, stem: &str) -> Option<Operation> {
    let stem = stem.strip_suffix("_num").unwrap_or(stem);
    arithmetic::<T>(stem).or_else(|| functions::<T>(stem)).or_else(|| extremes::<T>(context, stem))
}

/// A product alone, as `a × b + c` with a zero that cannot change its sign.
pub fn product(a: f64, b: f64) -> [f64; 3] {
    [a, b, 0f64.copysign(a * b)]
}

fn arithmetic<T: Float + Lane>(stem: &str) -> Option<Operation> {
    let flushed = |value: T| T::from_lane(T::FORMAT.flush(value.to_lane()));
    Some(match stem {
        "add" => hot(|a: T, b: T| a + b).exactly(|[a, b, _]| [a, 1.0, b]),
        "sub" => hot(|a: T, b: T| a - b).exactly(|[a, b, _]| [a, 1.0, -b]),
        "subrev" => op(|a: T, b: T| b - a).exactly(|[a, b, _]| [b, 1.0, -a]),
        "mul" => hot(|a: T, b: T| a * b).exactly(|[a, b, _]| product(a, b)),
        "fma" | "fmac" | "fmaak" | "fmamk" | "fma_legacy" => hottest(T::fma).exactly(|terms| terms),
        "mad" | "mac" | "madak" | "madmk" | "mad_legacy" => {
            op(move |a: T, b: T, c: T| flushed(a * b) + c).flushing(Flush::Always)
        }
        "ldexp" if T::FORMAT == Format::F16 => scaling::<T, i16>(),
        "ldexp" => scaling::<T, i32>(),
        "div_scale" => op(division::scale::<T>).meaning(0..0),
        "div_fmas" => {
            op(|a: T, b: T, c: T, Bit(scaled)| division::fmas(a, b, c, scaled)).flushing(Flush::Results)
        }
        "div_fixup" | "div_fixup_legacy" => op(division::fixup::<T>).meaning(1..3),
        _ => return None,
    })
}

fn scaling<T: Float + Lane, Exponent: Lane + Into<i32>>() -> Operation {
    op(|a: T, exponent: Exponent| T::narrow(ldexp(a.wide(), exponent.into()))).exactly(|[a, exponent, _]| {
        let [a, b] = ldexp_factors(a, exponent as i32);
        product(a, b)
    })
}

/// Functions of one value. The hardware's approximations are within 1 ULP; ours are computed in f64 and rounded.
fn functions<T: Float + Lane>(stem: &str) -> Option<Operation> {
    let exact = |function: fn(f64) -> f64| op(move |a: T| T::narrow(function(a.wide())));
    let flush = if T::FORMAT == Format::F32 { Flush::Always } else { Flush::AsModeSays };
    let approximate = |function| exact(function).flushing(flush);
    Some(match stem {
        "floor" => exact(f64::floor),
        "ceil" => exact(f64::ceil),
        "trunc" => exact(f64::trunc),
        "rndne" => exact(f64::round_ties_even),
        "frexp_mant" => exact(|a| frexp(a).0),
        "frexp_exp_i16" => op(|a: T| frexp(a.wide()).1 as i16),
        "frexp_exp_i32" => op(|a: T| frexp(a.wide()).1),
        "fract" => op(|a: T| {
            let (fraction, one) = (T::narrow(a.wide() - a.wide().floor()), T::narrow(1.0));
            if fraction == one { T::from_lane(one.to_lane() - 1) } else { fraction }
        }),
        "rcp" | "rcp_iflag" => approximate(f64::recip),
        "sqrt" => approximate(f64::sqrt),
        "rsq" => approximate(|a| a.sqrt().recip()),
        "exp" | "exp_legacy" => approximate(f64::exp2),
        "log" | "log_legacy" => approximate(f64::log2),
        "sin" => exact(sine_of_turns),
        "cos" => exact(|a| sine_of_turns(0.25 - (a - a.round()).abs())),
        _ => return None,
    })
}

/// Reduced to a quarter turn first, so that multiples of a half turn give exactly zero.
fn sine_of_turns(turns: f64) -> f64 {
    let near = if turns == 0.0 { turns } else { turns - turns.round() };
    let folded = if near.abs() > 0.25 { 0.5f64.copysign(near) - near } else { near };
    (folded * TAU).sin()
}

/// The greater of two numbers, or the one that is not a NaN. Of zeros, +0 is the greater.
#[inline(always)]
pub fn larger<T: Float + Lane>(a: T, b: T) -> T {
    if a == b {
        T::from_lane(a.to_lane() & b.to_lane())
    } else if a > b || b.partial_cmp(&b).is_none() {
        a
    } else {
        b
    }
}

#[inline(always)]
pub fn smaller<T: Float + Lane>(a: T, b: T) -> T {
    -larger(-a, -b)
}

/// Which NaN inputs a minimum or maximum returns, made quiet, instead of its other input.
#[derive(Clone, Copy)]
struct Contagion {
    /// A NaN is contagious if it lacks these bits: its quiet bit for signalling ones, none for all.
    unless: u64,
    any: bool,
}

impl Contagion {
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
        Contagion { unless: 0, any: true }
    } else {
        Contagion { unless: T::FORMAT.quiet_bit(), any: !context.quirks.min_max_ignore_signalling_nans }
    };
    let min = move |a: T, b: T| nans.apply(a, b, smaller(a, b));
    let max = move |a: T, b: T| nans.apply(a, b, larger(a, b));
    Some(match stem {
        "min" | "minimum" => hot(min),
        "max" | "maximum" => hot(max),
        "min3" | "minimum3" => op(move |a: T, b: T, c: T| min(min(a, b), c)),
        "max3" | "maximum3" => op(move |a: T, b: T, c: T| max(max(a, b), c)),
        "minmax" | "minimummaximum" => op(move |a: T, b: T, c: T| max(min(a, b), c)),
        "maxmin" | "maximumminimum" => op(move |a: T, b: T, c: T| min(max(a, b), c)),
        "med3" => op(move |a: T, b: T, c: T| {
            let any_nan = [a, b, c].iter().any(|value| T::FORMAT.is_nan(value.to_lane()));
            if any_nan { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
        }),
        _ => return None,
    })
}

/// `v_cmp_class`: bits 0 and 1 are the NaNs, and the rest run from -infinity to +infinity.
pub fn is_in(format: Format, value: u64, classes: u32) -> bool {
    let from_zero = match format.magnitude(value) {
        0 => 0,
        _ if format.is_denormal(value) => 1,
        magnitude if magnitude < format.infinity() => 2,
        _ => 3,
    };
    let class = match (format.is_nan(value), value & format.sign() != 0) {
        (true, _) => u32::from(!format.is_signalling(value)),
        (false, true) => 5 - from_zero,
        (false, false) => 6 + from_zero,
    };
    classes >> class & 1 == 1
}

/// Operations that exist for one format only, or that mix formats.
pub fn special(context: &Context, name: &str) -> Option<Operation> {
    // DirectX 9's rule: zero times anything is zero.
    let dx9 = |a: f32, b: f32| if a == 0.0 || b == 0.0 { (0.0, 0.0) } else { (a, b) };
    let dx9_product = move |a: f32, b: f32| dx9(a, b).0 * dx9(a, b).1;
    let unfused = |a: f32, b: f32, c: f32| f32::from_lane(Format::F32.flush((a * b).to_lane())) + c;
    let half = |bits: u16| f16::from_bits(bits).wide();
    let brain = |bits: u16| bf16_to_f32(bits.into()).wide();
    Some(match name {
        "mul_dx9_zero_f32" => op(dx9_product),
        "fma_dx9_zero_f32" | "fmac_dx9_zero_f32" => {
            op(move |a: f32, b: f32, c: f32| dx9(a, b).0.mul_add(dx9(a, b).1, c))
        }
        "mad_legacy_f32" | "mac_legacy_f32" => {
            op(move |a: f32, b: f32, c: f32| unfused(dx9(a, b).0, dx9(a, b).1, c)).flushing(Flush::Always)
        }
        "mullit_f32" => op(
            move |a: f32, b: f32, c: f32| {
                if b > f32::MIN && c > 0.0 { dx9_product(a, b) } else { f32::MIN }
            },
        ),
        "fma_mix_f32" => op(f32::mul_add).exactly(|terms| terms),
        "fma_mixlo_f16" | "fma_mixhi_f16" => op(|a: f32, b: f32, c: f32| f16::from_f32(a.mul_add(b, c))),
        "mad_mix_f32" => op(unfused).flushing(Flush::Always),
        "mad_mixlo_f16" | "mad_mixhi_f16" => {
            op(move |a: f32, b: f32, c: f32| f16::from_f32(unfused(a, b, c)))
        }
        "dot2_f32_f16" | "dot2acc_f32_f16" | "dot2c_f32_f16" => {
            op(move |a: Halves, b: Halves, c: f32| dot2(a, b, c.wide(), half) as f32)
        }
        "dot2_f32_bf16" | "dot2acc_f32_bf16" | "dot2c_f32_bf16" => {
            op(move |a: Halves, b: Halves, c: f32| dot2(a, b, c.wide(), brain) as f32)
        }
        "dot2_f16_f16" => op(move |a: Halves, b: Halves, c: f16| f16::narrow(dot2(a, b, c.wide(), half))),
        "dot2_bf16_bf16" => {
            op(move |a: Halves, b: Halves, c: u16| bf16::from_f64(dot2(a, b, brain(c), brain)).to_bits())
        }
        "trig_preop_f64" => op(division::two_over_pi),
        "cubeid_f32" => op(|x: f32, y: f32, z: f32| cube_face(x, y, z)[0]),
        "cubesc_f32" => op(|x: f32, y: f32, z: f32| cube_face(x, y, z)[1]),
        "cubetc_f32" => op(|x: f32, y: f32, z: f32| cube_face(x, y, z)[2]),
        "cubema_f32" => op(|x: f32, y: f32, z: f32| cube_face(x, y, z)[3] * 2.0),
        _ => {
            let (a, b) = name.strip_prefix("dot4_f32_")?.split_once('_')?;
            let [a_format, b_format] =
                [a, b].map(|name| Float8::named(name, context.quirks.fp8_has_one_zero));
            let (a_format, b_format) = (a_format?, b_format?);
            op(move |a: u32, b: u32, c: f32| {
                let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
                pairs.fold(c.wide(), |sum, (a, b)| sum + (a_format.decode(a) * b_format.decode(b)).wide())
                    as f32
            })
        }
    })
}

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
