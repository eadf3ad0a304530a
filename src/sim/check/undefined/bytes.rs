//! The undefined bits of a workgroup's LDS, or of a wave's scratch.

use std::ops::Range;

use rustc_hash::FxHashMap;
use triomphe::Arc;

use super::junk::{Junk, Source};
use crate::model::lanes_in;
use crate::sim::check::runs::Runs;
use crate::sim::exec::Segment;

const ROW: u64 = 32;

/// By default nothing has been written.
#[derive(Clone, Default)]
pub struct Bytes {
    /// A bit for each byte that is wholly defined. In scratch, each word holds one offset's lanes.
    defined: Vec<u64>,
    /// How many bytes at the start of LDS are known to be.
    filled: u64,
    /// The junk that has been stored, by dword. Any other undefined byte has never been written.
    stored: FxHashMap<u64, Arc<[Junk; ROW as usize]>>,
}

/// A byte's bit, and its dword's number.
#[inline]
fn locate(segment: Segment, address: u64, lane: u8) -> (u64, u64) {
    match segment {
        Segment::Lds => (address, address / 4),
        _ => (address * 64 + u64::from(lane), address / 4 * 64 + u64::from(lane)),
    }
}

/// The words that hold some bits, each with its mask.
#[inline]
fn words(bits: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    (bits.start / 64..bits.end.div_ceil(64)).map(move |word| {
        let (first, end) = (bits.start.saturating_sub(64 * word), (bits.end - 64 * word).min(64));
        (word as usize, u64::MAX >> (64 - end) & u64::MAX << first)
    })
}

/// The same for an access.
#[inline]
fn each_word(runs: Runs, mut each: impl FnMut(usize, u64)) {
    let bytes = |address: u64| address as usize..address as usize + runs.access.bytes as usize;
    if runs.access.segment == Segment::Lds {
        runs.thinned().iter().flat_map(|run| words(run.bytes)).for_each(|(word, mask)| each(word, mask));
    } else if let Some(address) = runs.only_address() {
        bytes(address).for_each(|word| each(word, runs.lanes));
    } else {
        lanes_in(runs.lanes)
            .for_each(|lane| bytes(runs.address(lane)).for_each(|word| each(word, 1 << lane)));
    }
}

impl Bytes {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.defined) + self.stored.len() * size_of::<[Junk; ROW as usize]>()
    }

    #[inline]
    fn word(&self, word: usize) -> u64 {
        self.defined.get(word).copied().unwrap_or(0)
    }

    #[inline]
    fn word_mut(&mut self, word: usize) -> &mut u64 {
        if word >= self.defined.len() {
            self.defined.resize((word + 1).next_multiple_of(32), 0);
        }
        &mut self.defined[word]
    }

    /// For LDS.
    #[inline]
    pub fn is_range_defined(&self, bytes: Range<u64>) -> bool {
        bytes.end <= self.filled || words(bytes).all(|(word, mask)| !self.word(word) & mask == 0)
    }

    #[inline]
    pub fn is_defined(&self, runs: Runs) -> bool {
        let mut missing = 0;
        each_word(runs, |word, mask| missing |= !self.word(word) & mask);
        missing == 0
    }

    #[inline]
    pub fn define(&mut self, runs: Runs) {
        each_word(runs, |word, mask| *self.word_mut(word) |= mask);
        while runs.access.segment == Segment::Lds && self.word(self.filled as usize / 64) == u64::MAX {
            self.filled += 64;
        }
    }

    /// What the instruction at `pc` reads from one byte, in the lowest bits.
    #[inline]
    pub fn get(&self, segment: Segment, address: u64, lane: u8, pc: u64) -> Junk {
        let (bit, dword) = locate(segment, address, lane);
        if self.word(bit as usize / 64) >> (bit % 64) & 1 == 1 {
            return Junk::NONE;
        }
        let stored = self.stored.get(&(dword / ROW)).map(|row| row[(dword % ROW) as usize]);
        let stored = stored.and_then(|junk| junk.with_bits(junk.bits >> (address % 4 * 8) & 0xff).any());
        stored.unwrap_or(Junk::new(0xff, Source::in_memory(segment, address), pc, lane))
    }

    /// Stores the lowest bits in one byte.
    #[inline]
    pub fn set(&mut self, segment: Segment, address: u64, lane: u8, junk: Junk) {
        let ((bit, dword), bits) = (locate(segment, address, lane), junk.bits & 0xff);
        let word = self.word_mut(bit as usize / 64);
        *word = *word & !(1 << (bit % 64)) | u64::from(bits == 0) << (bit % 64);
        if bits != 0 {
            self.filled = self.filled.min(bit / 64 * 64);
            let row = self.stored.entry(dword / ROW).or_insert_with(|| Arc::new([Junk::NONE; ROW as usize]));
            let (old, shift) = (&mut Arc::make_mut(row)[(dword % ROW) as usize], address % 4 * 8);
            *old = junk.with_bits(old.bits & !(0xff << shift) | bits << shift);
        }
    }

    /// For what a debugger has written.
    pub fn define_range(&mut self, segment: Segment, bytes: Range<u64>, lane: u8) {
        bytes.for_each(|address| self.set(segment, address, lane, Junk::NONE));
    }
}
