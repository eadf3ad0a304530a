//! What atomics make of the value in memory. LDS, vector and scalar memory share them.

use std::sync::Arc;

use half::{bf16, f16};

use crate::sim::exec::alu::{Lane, larger, smaller};
use crate::sim::exec::host::Shared;
use crate::sim::exec::number::Float;

/// From the old value and two operands to the new value.
pub type Update = Arc<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

/// For a name such as `add_u32`: the size in bytes, and the update.
pub fn named(name: &str) -> Option<(u32, Update)> {
    let (stem, suffix) = name.rsplit_once('_')?;
    match suffix {
        "b32" | "u32" => Some((4, integer::<u32>(stem)?)),
        "i32" => Some((4, integer::<i32>(stem)?)),
        "b64" | "u64" => Some((8, integer::<u64>(stem)?)),
        "i64" => Some((8, integer::<i64>(stem)?)),
        "f32" => Some((4, float::<f32>(stem)?)),
        "f64" => Some((8, float::<f64>(stem)?)),
        "f16" if stem == "pk_add" => {
            Some((4, halves(|a, b| (f16::from_bits(a) + f16::from_bits(b)).to_bits())))
        }
        "bf16" if stem == "pk_add" => {
            Some((4, halves(|a, b| (bf16::from_bits(a) + bf16::from_bits(b)).to_bits())))
        }
        _ => None,
    }
}

fn update(change: impl Fn(u64, u64, u64) -> u64 + Shared) -> Update {
    Arc::new(change)
}

/// Values come zero-extended, and results are truncated.
fn integer<T: Lane + Ord>(stem: &str) -> Option<Update> {
    Some(match stem {
        "swap" | "storexchg" | "store" => update(|_, new, _| new),
        "cmpswap" | "cmpstore" => update(|old, new, expected| if old == expected { new } else { old }),
        "cmpst" => update(|old, expected, new| if old == expected { new } else { old }),
        "add" => update(|old, a, _| old.wrapping_add(a)),
        "sub" => update(|old, a, _| old.wrapping_sub(a)),
        "rsub" => update(|old, a, _| a.wrapping_sub(old)),
        "csub" | "sub_clamp" => update(|old, a, _| old.saturating_sub(a)),
        "cond_sub" => update(|old, a, _| old.checked_sub(a).unwrap_or(old)),
        "wrap" => update(|old, a, b| old.checked_sub(a).unwrap_or(old.wrapping_add(b))),
        "inc" => update(|old, limit, _| if old >= limit { 0 } else { old + 1 }),
        "dec" => update(|old, limit, _| if old == 0 || old > limit { limit } else { old - 1 }),
        "min" => update(|old, a, _| T::from_lane(old).min(T::from_lane(a)).to_lane()),
        "max" => update(|old, a, _| T::from_lane(old).max(T::from_lane(a)).to_lane()),
        "and" => update(|old, a, _| old & a),
        "or" => update(|old, a, _| old | a),
        "xor" => update(|old, a, _| old ^ a),
        // The top bit of each dword says whether to write the others.
        "condxchg32" => update(|old, new, _| {
            let written = (new >> 31 & 0x1_0000_0001) * 0xffff_ffff;
            old & !written | new & written & 0x7fff_ffff_7fff_ffff
        }),
        "mskor" => update(|old, mask, bits| old & !mask | bits),
        _ => return None,
    })
}

fn float<T: Float + Lane>(stem: &str) -> Option<Update> {
    let update: fn(T, T, T) -> T = match stem {
        "cmpswap" | "cmpstore" => |old, new, expected| if old == expected { new } else { old },
        "cmpst" => |old, expected, new| if old == expected { new } else { old },
        "add" => |old, a, _| old + a,
        "min" | "min_num" => |old, a, _| smaller(old, a),
        "max" | "max_num" => |old, a, _| larger(old, a),
        _ => return None,
    };
    Some(Arc::new(move |old, a, b| update(T::from_lane(old), T::from_lane(a), T::from_lane(b)).to_lane()))
}

fn halves(add: fn(u16, u16) -> u16) -> Update {
    Arc::new(move |old, a, _| {
        [0, 16].map(|shift| u64::from(add((old >> shift) as u16, (a >> shift) as u16)) << shift).iter().sum()
    })
}
