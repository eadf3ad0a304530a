//! Loads that transpose a tile of a matrix: each lane loads a run of elements, and then gets one from each of
//! several lanes.

use super::places::Data;
use crate::sim::exec::operand::{Context, Register};
use crate::sim::wave::Wave;

#[derive(Clone)]
pub struct Transposition {
    /// What each of `loading_lanes` loads.
    pub bytes: u32,
    pub loading_lanes: u64,
    element_bits: usize,
    /// For each lane and each element of its result: the lane that loads it, and its first bit there.
    sources: Vec<Vec<(u8, u8)>>,
}

impl Transposition {
    /// `None` for any other instruction. The patterns are those of AMD's rocjitsu and of Triton.
    pub fn new(context: &Context) -> Option<Self> {
        // From a lane and an element of its result to the lane that loads it.
        type Pattern = fn(usize, usize) -> usize;
        let (bytes, element_bits, pattern): (u32, usize, Pattern) = match context.name() {
            "ds_load_b64_tr_b16" => (8, 16, |lane, at| lane & !15 | (4 * at) | (lane / 4 % 4)),
            "ds_load_b64_tr_b8" => (8, 8, |lane, at| lane & !15 | (2 * at) | (lane / 8 % 2)),
            "ds_load_b64_tr_b4" => (8, 4, |lane, at| lane & !15 | at),
            "ds_load_b96_tr_b6" | "ds_load_tr6_b96" | "global_load_tr6_b96" => {
                (12, 6, |lane, at| lane & !31 | (at / 4 * 8) | (lane / 16 % 2 * 4) | (at % 4))
            }
            "global_load_tr_b128" | "global_load_tr16_b128" | "ds_load_tr16_b128" => {
                (16, 16, |lane, at| lane & !7 | at)
            }
            "ds_load_tr4_b64" | "global_load_tr4_b64" => {
                (8, 4, |lane, at| (at / 8 * 16) | (lane / 16 * 8) | (at % 8))
            }
            "global_load_tr_b64" | "global_load_tr8_b64" | "ds_load_tr8_b64" => {
                (8, 8, |lane, at| lane & !15 | (at / 4 * 8) | (lane / 8 % 2 * 4) | (at % 4))
            }
            _ => return None,
        };
        let (count, lanes) = (8 * bytes as usize / element_bits, usize::from(context.lanes));
        // In an RDNA wave64 the low half loads, and the high half gets the second half of each result.
        let loaders = if context.chip.wave32 { 32 } else { 64 };
        let kept = count * loaders / lanes;
        let source = |lane: usize, at: usize| {
            (pattern(lane % loaders, lane / loaders * kept + at) as u8, (lane % count * element_bits) as u8)
        };
        let sources = (0..lanes).map(|lane| (0..kept).map(|at| source(lane, at)).collect()).collect();
        Some(Self { bytes, loading_lanes: u64::MAX >> (64 - loaders), element_bits, sources })
    }

    /// The bytes that each lane gets.
    pub fn result_bytes(&self) -> u32 {
        (self.sources[0].len() * self.element_bits / 8) as u32
    }

    /// The bytes of an element, if those are whole.
    pub fn element_bytes(&self) -> Option<u32> {
        self.element_bits.is_multiple_of(8).then_some(self.element_bits as u32 / 8)
    }

    /// The lane that loads the first bit of a byte of a lane's result, and the byte of its run that has the bit.
    pub fn source(&self, lane: u8, byte: u32) -> (u8, u32) {
        let bit = 8 * byte as usize;
        let (loader, first_bit) = self.sources[usize::from(lane)][bit / self.element_bits];
        (loader, (usize::from(first_bit) + bit % self.element_bits) as u32 / 8)
    }

    pub fn write(&self, wave: &mut Wave, result: Register, loaded: &Data) {
        let mut data: Data = [[0; 64]; 4];
        for (lane, sources) in self.sources.iter().enumerate() {
            let elements = sources.iter().rfold(0u128, |later, &(from, bit)| {
                let (from, dword) = (usize::from(from) % 64, usize::from(bit) / 32 % 4);
                let pair = u64::from(loaded[(dword + 1) % 4][from]) << 32 | u64::from(loaded[dword][from]);
                later << self.element_bits | u128::from(pair >> (bit % 32) & ((1 << self.element_bits) - 1))
            });
            for (dword, column) in data.iter_mut().enumerate() {
                column[lane] = (elements >> (32 * dword)) as u32;
            }
        }
        for (dword, column) in data.iter().enumerate().take(self.sources[0].len() * self.element_bits / 32) {
            result.plus(dword).write(wave, wave.exec(), column);
        }
    }
}
