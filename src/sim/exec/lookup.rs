//! `v_perm_pk16_*`: each of sixteen nibbles picks an entry of a table that the lane holds, as in AMD's rocjitsu.

use super::action::{Prepared, plain};
use super::operand::{Context, Source};
use crate::amdgpu::isa::Role;
use crate::sim::wave::Wave;

/// A source of one or two dwords, in each lane.
fn read(wave: &Wave, (source, dwords): (Source, u8)) -> [u128; 64] {
    let (low, high) = (source.column(wave), if dwords == 2 { source.dword(1).column(wave) } else { [0; 64] });
    std::array::from_fn(|lane| u128::from(high[lane]) << 32 | u128::from(low[lane]))
}

pub fn prepare(context: &Context) -> Prepared {
    let bits: u32 = context.name().strip_prefix("v_perm_pk16_b")?.strip_suffix("_u4")?.parse().ok()?;
    let source = |role| Some((context.source(role)?, context.dwords(role)));
    let sources = [source(Role::Src0)?, source(Role::Src1)?, source(Role::Src2)?];
    let result = context.register(Role::Dst)?;
    Some(plain(move |wave| {
        let [upper, lower, indices] = sources.map(|source| read(wave, source));
        let found: [u128; 64] = std::array::from_fn(|lane| {
            let table = upper[lane] << (32 * sources[1].1) | lower[lane];
            let entry =
                |at: u32| table >> (bits * (indices[lane] >> (4 * at) & 15) as u32) & ((1 << bits) - 1);
            (0..16).fold(0, |all, at| all | entry(at) << (bits * at))
        });
        for dword in 0..bits as usize / 2 {
            result.plus(dword).write(wave, wave.exec(), &found.map(|all| (all >> (32 * dword)) as u32));
        }
    }))
}
