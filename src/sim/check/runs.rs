//! An access as runs of adjacent bytes. Most have one or two, so a check need not go lane by lane.

use std::ops::Range;

use crate::model::{canonical, lanes_in};
use crate::sim::exec::Access;

/// What consecutive lanes access, from `lane` on.
#[derive(Clone)]
pub struct Run {
    pub bytes: Range<u64>,
    pub lane: u8,
}

#[derive(Clone, Copy)]
pub struct Runs<'a> {
    pub access: &'a Access,
    pub lanes: u64,
    /// The lanes that start where the lane before them ends, and those that start where it starts.
    follows: u64,
    repeats: u64,
}

impl<'a> Runs<'a> {
    /// For some of an access's lanes.
    #[inline]
    pub fn new(access: &'a Access, lanes: u64) -> Self {
        let (pairs, bytes) = (lanes & lanes << 1, u64::from(access.bytes));
        let mut runs = Self { access, lanes, follows: 0, repeats: 0 };
        let span = pairs.trailing_zeros() as usize..64 - pairs.leading_zeros() as usize;
        if pairs == 0 {
            return runs;
        }
        let (earlier, later) = (&access.addresses[span.start - 1..], &access.addresses[span.clone()]);
        let steps = || later.iter().zip(earlier).map(|(later, earlier)| later.wrapping_sub(*earlier));
        let first = later[0].wrapping_sub(earlier[0]);
        if steps().fold(0, |differences, step| differences | step ^ first) == 0 {
            runs.follows = if first == bytes { pairs } else { 0 };
            runs.repeats = if first == 0 { pairs } else { 0 };
        } else {
            let both = steps().rfold((0, 0), |(follows, repeats), step| {
                (follows << 1 | u64::from(step == bytes), repeats << 1 | u64::from(step == 0))
            });
            (runs.follows, runs.repeats) = (both.0 << span.start & pairs, both.1 << span.start & pairs);
        }
        runs
    }

    /// Where neighbouring lanes have one address, only the first two are kept.
    #[inline]
    pub fn thinned(self) -> Self {
        let lanes = self.lanes & !(self.repeats & self.repeats << 1);
        Self { lanes, follows: self.follows & lanes << 1, ..self }
    }

    /// The address of all lanes, if they have the same.
    #[inline]
    pub fn only_address(self) -> Option<u64> {
        let mut addresses = lanes_in(self.lanes & !self.repeats).map(|lane| self.address(lane));
        addresses.next().filter(|&first| addresses.all(|other| other == first))
    }

    #[inline]
    pub fn address(self, lane: u8) -> u64 {
        canonical(self.access.addresses[usize::from(lane) % 64])
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Run> + 'a {
        lanes_in(self.lanes & !self.follows).map(move |lane| {
            let (start, count) = (self.address(lane), 1 + (self.follows >> lane >> 1).trailing_ones());
            Run { bytes: start..start + u64::from(count * self.access.bytes), lane }
        })
    }

    /// From the lowest byte to the highest.
    #[inline]
    pub fn reach(self) -> Range<u64> {
        self.iter().map(|run| run.bytes).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }
}

#[inline]
pub fn overlap<T: Ord>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start < b.end && b.start < a.end
}
