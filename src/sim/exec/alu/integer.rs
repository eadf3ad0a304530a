//! Integer and bitwise operations.

use super::formula::{Bit, Halves, Lane, Unbounded, fit};
use super::operation::{Operation, hot, op};
use crate::amdgpu::isa::{Field, Role};
use crate::sim::exec::host::Shared;
use crate::sim::exec::number::{bit_field, next_random};
use crate::sim::exec::operand::Context;
use crate::sim::wave::slot;

/// Operations that exist for several of u16, i16, u32 and i32.
pub fn arithmetic<T: Lane + Ord + Into<i64>>(stem: &str) -> Option<Operation> {
    let last_bit = i64::from(T::KIND.bits() - 1);
    Some(match stem {
        "add" | "add_nc" => hot(|a: T, b: T| fit::<T>(a.into() + b.into())),
        "sub" | "sub_nc" => hot(|a: T, b: T| fit::<T>(a.into() - b.into())),
        "subrev" | "subrev_nc" => hot(|a: T, b: T| fit::<T>(b.into() - a.into())),
        "mul_lo" => hot(|a: T, b: T| fit::<T>(a.into().wrapping_mul(b.into()))),
        "mul_hi" => hot(|a: T, b: T| T::from_lane((a.into().wrapping_mul(b.into()) >> 32) as u64)),
        "mad" | "mad_legacy" => {
            op(|a: T, b: T, c: T| fit::<T>(a.into().wrapping_mul(b.into()).wrapping_add(c.into())))
        }
        "add_max" => op(|a: T, b: T, c: T| saturating_sum(a, b).max(c)),
        "add_min" => op(|a: T, b: T, c: T| saturating_sum(a, b).min(c)),
        "ashrrev" => op(move |shift: T, a: T| fit::<T>(a.into() >> (shift.into() & last_bit))),
        "min" => hot(T::min),
        "max" => hot(T::max),
        "min3" => op(|a: T, b: T, c: T| a.min(b).min(c)),
        "max3" => op(|a: T, b: T, c: T| a.max(b).max(c)),
        "med3" => op(|a: T, b: T, c: T| a.min(b).max(a.max(b).min(c))),
        "minmax" => op(|a: T, b: T, c: T| a.min(b).max(c)),
        "maxmin" => op(|a: T, b: T, c: T| a.max(b).min(c)),
        _ => return None,
    })
}

#[inline(always)]
fn saturating_sum<T: Lane + Into<i64>>(a: T, b: T) -> T {
    let least = if T::from_lane(u64::MAX).into() < 0 { -1 << (T::KIND.bits() - 1) } else { 0 };
    T::from_lane((a.into() + b.into()).clamp(least, least + (1 << T::KIND.bits()) - 1) as u64)
}

/// Operations that exist for b16 and b32.
pub fn bitwise<T: Lane>(stem: &str) -> Option<Operation> {
    #[inline(always)]
    fn on_bits<T: Lane>(compute: impl Fn(u32, u32) -> u32 + Copy + Shared) -> Operation {
        hot(move |a: T, b: T| T::from_lane(compute(a.to_lane() as u32, b.to_lane() as u32).into()))
    }
    Some(match stem {
        "mov" | "movrels" | "movreld" | "movrelsd" | "movrelsd_2" | "accvgpr_read" | "accvgpr_write"
        | "accvgpr_mov" => hot(|a: T| a),
        "cndmask" => hot(|a: T, b: T, Bit(take_b)| if take_b { b } else { a }),
        "not" => hot(|a: T| T::from_lane(!a.to_lane())),
        "and" => on_bits::<T>(|a, b| a & b),
        "or" => on_bits::<T>(|a, b| a | b),
        "xor" => on_bits::<T>(|a, b| a ^ b),
        "lshlrev" => on_bits::<T>(|shift, a| a << (shift % T::KIND.bits())),
        "lshrrev" => on_bits::<T>(|shift, a| a >> (shift % T::KIND.bits())),
        _ => return None,
    })
}

/// Operations that exist for one type only.
pub fn table(context: &Context, name: &str) -> Option<Operation> {
    if let Some(suffix) = name.strip_prefix("bitop3_") {
        let table = context.inst.field(Field::Bitop3);
        return Some(if suffix == "b16" { truth_table::<u16>(table) } else { truth_table::<u32>(table) });
    }
    if name == "bitop2_b32" {
        let rows = [0, 2, 4, 6].map(|row| (context.inst.field(Field::Bitop3) >> row & 1).wrapping_neg());
        return Some(hot(move |a: u32, b: u32| {
            !a & !b & rows[0] | !a & b & rows[1] | a & !b & rows[2] | a & b & rows[3]
        }));
    }
    carries(name)
        .or_else(|| products(context, name))
        .or_else(|| bits(name))
        .or_else(|| elements(context, name))
}

/// Any bitwise function of three values, from its result for each of 000 to 111.
fn truth_table<T: Lane>(table: u32) -> Operation {
    op(
        #[inline(always)]
        move |a: T, b: T, c: T| {
            let choose = |by: T, one: u32, zero: u32| by.to_lane() as u32 & one | !by.to_lane() as u32 & zero;
            let by_c = |row: u32| {
                choose(c, (table >> (row + 1) & 1).wrapping_neg(), (table >> row & 1).wrapping_neg())
            };
            T::from_lane(choose(a, choose(b, by_c(6), by_c(4)), choose(b, by_c(2), by_c(0))).into())
        },
    )
}

fn carries(name: &str) -> Option<Operation> {
    // The carries are worked out in 32 bits, so that nothing widens unless CLAMP asks for the whole value.
    #[inline(always)]
    fn add(a: u32, b: u32, carry: bool) -> (Unbounded<u32>, bool) {
        let sum = a.wrapping_add(b);
        (fit(i64::from(a) + i64::from(b) + i64::from(carry)), (sum < a) | carry & (sum == u32::MAX))
    }
    #[inline(always)]
    fn subtract(a: u32, b: u32, borrow: bool) -> (Unbounded<u32>, bool) {
        (fit(i64::from(a) - i64::from(b) - i64::from(borrow)), (a < b) | borrow & (a == b))
    }
    Some(match name {
        "add_co_u32" => hot(|a: u32, b: u32| add(a, b, false)),
        "sub_co_u32" => hot(|a: u32, b: u32| subtract(a, b, false)),
        "subrev_co_u32" => hot(|a: u32, b: u32| subtract(b, a, false)),
        "add_co_ci_u32" => hot(|a: u32, b: u32, Bit(carry)| add(a, b, carry)),
        "sub_co_ci_u32" => hot(|a: u32, b: u32, Bit(borrow)| subtract(a, b, borrow)),
        "subrev_co_ci_u32" => op(|a: u32, b: u32, Bit(borrow)| subtract(b, a, borrow)),
        _ => return None,
    })
}

fn products(context: &Context, name: &str) -> Option<Operation> {
    let clamps = context.inst.field(Field::Clamp) != 0;
    let drops_carry = context.written_slot(Role::Carry).is_none_or(|slot| slot == slot::DISCARD);
    let u24 = |a: u32| i64::from(a & 0xff_ffff);
    let i24 = |a: i32| i64::from(a << 8 >> 8);
    Some(match name {
        "mul_u32_u24" => hot(move |a: u32, b: u32| fit::<u32>(u24(a) * u24(b))),
        "mul_i32_i24" => hot(move |a: i32, b: i32| fit::<i32>(i24(a) * i24(b))),
        "mul_hi_u32_u24" => op(move |a: u32, b: u32| fit::<u32>((u24(a) * u24(b)) >> 32)),
        "mul_hi_i32_i24" => op(move |a: i32, b: i32| fit::<i32>((i24(a) * i24(b)) >> 32)),
        "mad_u32_u24" => hot(move |a: u32, b: u32, c: u32| fit::<u32>(u24(a) * u24(b) + i64::from(c))),
        "mad_i32_i24" => hot(move |a: i32, b: i32, c: i32| fit::<i32>(i24(a) * i24(b) + i64::from(c))),
        "mad_u32_u16" => op(|a: u16, b: u16, c: u32| fit::<u32>(i64::from(a) * i64::from(b) + i64::from(c))),
        "mad_i32_i16" => op(|a: i16, b: i16, c: i32| fit::<i32>(i64::from(a) * i64::from(b) + i64::from(c))),
        "add_nc_u64" if clamps => op(u64::saturating_add),
        "sub_nc_u64" if clamps => op(u64::saturating_sub),
        "add_nc_u64" => hot(u64::wrapping_add),
        "sub_nc_u64" => op(u64::wrapping_sub),
        "mul_u64" => op(u64::wrapping_mul),
        "min_u64" => op(<u64 as Ord>::min),
        "max_u64" => op(<u64 as Ord>::max),
        "min_i64" => op(<i64 as Ord>::min),
        "max_i64" => op(<i64 as Ord>::max),
        "mad_u64_u32" | "mad_nc_u64_u32" if clamps => op(|a: u32, b: u32, c: u64| {
            let (sum, carry) = mad_u64(a, b, c);
            (if carry { u64::MAX } else { sum }, carry)
        }),
        "mad_u64_u32" | "mad_nc_u64_u32" if drops_carry => hot(
            #[inline(always)]
            |a: u32, b: u32, c: u64| mad_u64(a, b, c).0,
        ),
        "mad_u64_u32" => hot(
            #[inline(always)]
            |a: u32, b: u32, c: u64| mad_u64(a, b, c),
        ),
        // The mask gets bit 64 of the sum, which is its sign.
        "mad_i64_i32" | "mad_nc_i64_i32" => op(move |a: i32, b: i32, c: i64| {
            let product = i64::from(a) * i64::from(b);
            let (sum, bounded) = (product.wrapping_add(c), product.saturating_add(c));
            (if clamps { bounded } else { sum }, bounded < 0)
        }),
        _ => return None,
    })
}

/// In dwords, as registers hold it, which spares the host most of its shuffles.
#[inline(always)]
fn mad_u64(a: u32, b: u32, c: u64) -> (u64, bool) {
    let (low, addend) = (a.wrapping_mul(b).wrapping_add(c as u32), (c >> 32) as u32);
    let high =
        (((u64::from(a) * u64::from(b)) >> 32) as u32 + u32::from(low < c as u32)).wrapping_add(addend);
    (u64::from(high) << 32 | u64::from(low), high < addend)
}

fn bits(name: &str) -> Option<Operation> {
    let position = |count: u32| if count == 32 { u32::MAX } else { count };
    let joined = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    Some(match name {
        "mov_b64" => hot(|a: u64| a),
        "lshlrev_b64" => hot(|shift: u32, a: u64| a << (shift % 64)),
        "lshrrev_b64" => hot(|shift: u32, a: u64| a >> (shift % 64)),
        "ashrrev_i64" => hot(|shift: u32, a: i64| a >> (shift % 64)),
        "ashrrev_i32" => hot(|shift: u32, a: i32| a >> (shift % 32)),
        "lshl_add_u64" => hot(|a: u64, shift: u32, c: u64| (a << (shift % 8)).wrapping_add(c)),
        "lshl_add_u32" => hot(|a: u32, shift: u32, c: u32| (a << (shift % 32)).wrapping_add(c)),
        "add_lshl_u32" => hot(|a: u32, b: u32, shift: u32| a.wrapping_add(b) << (shift % 32)),
        "lshl_or_b32" => hot(|a: u32, shift: u32, c: u32| a << (shift % 32) | c),
        "add3_u32" => hot(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => hot(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "and_or_b32" => hot(|a: u32, b: u32, c: u32| a & b | c),
        "or3_b32" => hot(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => hot(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "xnor_b32" => op(|a: u32, b: u32| !(a ^ b)),
        "bfi_b32" => hot(|mask: u32, a: u32, b: u32| mask & a | !mask & b),
        "bfm_b32" => op(|width: u32, start: u32| ((1u32 << (width % 32)) - 1) << (start % 32)),
        "bfe_u32" => hot(|a: u32, start: u32, width: u32| a >> (start % 32) & ((1 << (width % 32)) - 1)),
        "bfe_i32" => hot(|a: i32, start: u32, width: u32| {
            let spare = width.wrapping_neg() % 32;
            if spare == 0 { 0 } else { a >> (start % 32) << spare >> spare }
        }),
        "alignbit_b32" => hot(move |a: u32, b: u32, shift: u32| (joined(a, b) >> (shift % 32)) as u32),
        "alignbyte_b32" => op(move |a: u32, b: u32, shift: u32| (joined(a, b) >> (shift % 4 * 8)) as u32),
        "perm_b32" => op(
            #[inline(always)]
            |a: u32, b: u32, selectors: u32| {
                (0..4).fold(
                    0,
                    #[inline(always)]
                    |all, at| all | select_byte(a, b, selectors >> (8 * at) & 0xff) << (8 * at),
                )
            },
        ),
        "ashr_pk_i8_i32" | "ashr_pk_u8_i32" => {
            let least = if name.contains("_i8_") { -128 } else { 0 };
            op(move |a: i32, b: i32, shift: u32| {
                let byte = |value: i32| (value >> (shift % 32)).max(least).min(least + 255) as u16 & 0xff;
                byte(a) | byte(b) << 8
            })
        }
        "bfrev_b32" => op(u32::reverse_bits),
        "bcnt_u32_b32" => op(|a: u32, b: u32| a.count_ones().wrapping_add(b)),
        "clz_i32_u32" => op(move |a: u32| position(a.leading_zeros())),
        "ctz_i32_b32" => op(move |a: u32| position(a.trailing_zeros())),
        "cls_i32" => op(move |a: i32| position((a ^ a >> 31).leading_zeros())),
        "prng_b32" => op(next_random),
        _ => return None,
    })
}

/// Selectors 8 to 11 give the sign of each 16 bits, 12 gives zero, and any above that gives 0xff.
#[inline(always)]
fn select_byte(high: u32, low: u32, selector: u32) -> u32 {
    let index = if selector < 8 { selector } else { 2 * selector + 1 };
    let byte = if index & 4 == 0 { low } else { high } >> (index % 4 * 8) & 0xff;
    let fill = if selector < 12 { byte >> 7 } else { u32::from(selector != 12) };
    if selector < 8 { byte } else { fill * 0xff }
}

/// The `bits`-wide elements of a dword, from the lowest.
fn split(value: u32, bits: u32, signed: bool) -> impl Iterator<Item = i64> {
    (0..32 / bits).map(move |index| bit_field(value.into(), index * bits, bits, signed) as i64)
}

/// The sum of absolute differences. If `masked`, elements where `b` is zero do not count.
pub fn sad(a: u32, b: u32, bits: u32, masked: bool) -> i64 {
    let pairs = split(a, bits, false).zip(split(b, bits, false));
    pairs.filter(|&(_, b)| !masked || b != 0).map(|(a, b)| (a - b).abs()).sum()
}

/// Operations on the nibbles, bytes or halves of a dword.
fn elements(context: &Context, name: &str) -> Option<Operation> {
    fn dot<T: Lane + Into<i64>, const BITS: u32>(signed: [bool; 2]) -> Operation {
        let [a_mask, b_mask] = signed.map(|signed| if signed { -1 } else { (1 << BITS) - 1 });
        op(
            #[inline(always)]
            move |a: i32, b: i32, c: T| {
                let mut sum = 0;
                for at in 0..32 / BITS {
                    let element = |value: i32| value << (at * BITS) >> (32 - BITS);
                    sum += (element(a) & a_mask) * (element(b) & b_mask);
                }
                fit::<T>(i64::from(sum) + c.into())
            },
        )
    }
    fn dot_halves<T: Lane + Into<i64>>(signed: bool) -> Operation {
        op(move |Halves(a), Halves(b), c: T| {
            let extend = |half: u16| bit_field(half.into(), 0, 16, signed) as i64;
            fit::<T>(extend(a[0]) * extend(b[0]) + extend(a[1]) * extend(b[1]) + c.into())
        })
    }
    let negated =
        [Role::Src0, Role::Src1].map(|role| context.inst.operand(role).is_some_and(|source| source.neg));
    let summed = |bits, masked, shift: u32| {
        op(move |a: u32, b: u32, c: u32| fit::<u32>((sad(a, b, bits, masked) << shift) + i64::from(c)))
    };
    let sliding = |masked| {
        op(move |a: u64, b: u32, c: u64| {
            let part = |at: u32| {
                (sad((a >> (8 * at)) as u32, b, 8, masked) as u16).wrapping_add((c >> (16 * at)) as u16)
            };
            (0..4).map(|at| u64::from(part(at)) << (16 * at)).sum::<u64>()
        })
    };
    Some(match name {
        "dot2_i32_i16" | "dot2c_i32_i16" => dot_halves::<i32>(true),
        "dot2_u32_u16" => dot_halves::<u32>(false),
        "dot4_i32_i8" | "dot4c_i32_i8" => dot::<i32, 8>([true; 2]),
        "dot8_i32_i4" | "dot8c_i32_i4" => dot::<i32, 4>([true; 2]),
        "dot4_i32_iu8" => dot::<i32, 8>(negated),
        "dot8_i32_iu4" => dot::<i32, 4>(negated),
        "dot4_u32_u8" => dot::<u32, 8>([false; 2]),
        "dot8_u32_u4" => dot::<u32, 4>([false; 2]),
        "sad_u8" => summed(8, false, 0),
        "sad_hi_u8" => summed(8, false, 16),
        "msad_u8" => summed(8, true, 0),
        "sad_u16" => summed(16, false, 0),
        "sad_u32" => summed(32, false, 0),
        "qsad_pk_u16_u8" => sliding(false),
        "mqsad_pk_u16_u8" => sliding(true),
        "lerp_u8" => op(|a: u32, b: u32, round_up: u32| {
            let [a, b, round_up] = [a, b, round_up].map(|value| value.to_le_bytes().map(u16::from));
            u32::from_le_bytes([0, 1, 2, 3].map(|at| ((a[at] + b[at] + round_up[at] % 2) / 2) as u8))
        }),
        _ => return None,
    })
}
