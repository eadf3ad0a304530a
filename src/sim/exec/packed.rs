//! Operands that hold a run of small elements in each lane, over one or more registers.

use super::operand::Source;
use crate::sim::wave::{Row, Wave};

/// For 32 lanes, the `bits` from `first_bit` on, in the low bits. Those above them are junk.
#[inline(always)]
pub fn element(wave: &Wave, source: Source, half: usize, first_bit: u32, bits: u32) -> Row {
    let (dword, shift) = ((first_bit / 32) as u8, first_bit % 32);
    let (low, mut row) = (source.dword(dword).row(wave, half), Row::ZERO);
    if shift + bits > 32 {
        let high = source.dword(dword + 1).row(wave, half);
        row.fill(|lane| low.0[lane] >> shift | high.0[lane] << (32 - shift));
    } else {
        row.fill(|lane| low.0[lane] >> shift);
    }
    row
}
