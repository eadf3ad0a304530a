//! Who has touched each part of a workgroup's LDS, for `lds-race` and `uninitialised`.
//!
//! One wave's access comes before another's if the first wave signalled a barrier after it that the second has
//! since waited for.

use std::ops::Range;

use super::super::bus::Touch;
use super::super::exec::{Access, Direction};
use super::super::workgroup::Resident;
use super::{Finding, Site};
use crate::model::lanes_in;

/// One access to LDS by one lane.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// One more than the barriers that the wave had signalled; 0 if there was no access.
    epoch: u32,
    /// The low half of the instruction's address.
    pub pc: u32,
    /// Of the wave, within its workgroup.
    pub index: u8,
    pub lane: u8,
    pub direction: Direction,
}

impl Stamp {
    const NONE: Self = Self { epoch: 0, pc: 0, index: 0, lane: 0, direction: Direction::Read };
}

/// The latest accesses of two different waves. Whichever wave comes next, one of them is another's.
#[derive(Clone, Copy)]
struct Pair([Stamp; 2]);

impl Pair {
    /// An access that `stamp` races with, whose wave has waited for `waits` barriers.
    #[inline]
    fn rival(&self, stamp: Stamp, waits: u32) -> Option<Stamp> {
        self.0.into_iter().find(|other| {
            other.epoch > waits
                && other.index != stamp.index
                && (other.direction, stamp.direction) != (Direction::Atomic, Direction::Atomic)
        })
    }

    #[inline]
    fn add(&mut self, stamp: Stamp) {
        let [latest, before] = &mut self.0;
        if latest.index != stamp.index {
            *before = *latest;
        } else if (latest.epoch, latest.direction, stamp.direction)
            == (stamp.epoch, Direction::Write, Direction::Atomic)
        {
            // The plain write races with more than the atomic would.
            return;
        }
        *latest = stamp;
    }
}

#[derive(Clone, Copy)]
struct Cell {
    reads: Pair,
    writes: Pair,
    written: bool,
}

#[derive(Clone)]
pub struct Shadow {
    /// As far as LDS has been touched.
    cells: Vec<Cell>,
    /// Each cell stands for `1 << shift` bytes: a dword, until a smaller part of one is accessed.
    shift: u32,
}

impl Default for Shadow {
    fn default() -> Self {
        Self { cells: Vec::new(), shift: 2 }
    }
}

impl Shadow {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.cells)
    }

    pub fn initialise(&mut self, bytes: Range<usize>) {
        self.prepare((bytes.start | bytes.end) as u64, bytes.end as u64);
        self.cells[bytes.start >> self.shift..bytes.end >> self.shift]
            .iter_mut()
            .for_each(|cell| cell.written = true);
    }

    /// Makes cells up to `end`, small enough for addresses and sizes with these bits set.
    fn prepare(&mut self, bits: u64, end: u64) {
        let shift = bits.trailing_zeros().min(self.shift);
        if shift < self.shift {
            let parts = 1 << (self.shift - shift);
            self.cells = self.cells.iter().flat_map(|&cell| std::iter::repeat_n(cell, parts)).collect();
            self.shift = shift;
        }
        let untouched =
            Cell { reads: Pair([Stamp::NONE; 2]), writes: Pair([Stamp::NONE; 2]), written: false };
        self.cells.resize(self.cells.len().max((end >> shift) as usize), untouched);
    }

    /// Records an access, and returns its race and its read of what nothing wrote. Doing it twice changes nothing.
    pub fn access(&mut self, access: &Access, site: &Site, resident: &Resident) -> [Option<Finding>; 2] {
        let (bytes, size) = (u64::from(access.bytes), u64::from(site.dispatcher.lds_bytes));
        let lanes = access.lanes_where(access.lanes, |address| address.saturating_add(bytes) <= size);
        let addresses = || lanes_in(lanes).map(|lane| (lane, access.addresses[usize::from(lane)]));
        let (bits, last) = addresses().fold((bytes, 0), |(bits, last), (_, at)| (bits | at, at.max(last)));
        self.prepare(bits, last + bytes);

        let (shift, waits, direction) = (self.shift, resident.waits as u32, access.direction);
        let (epoch, index) =
            ((resident.signals as u32).wrapping_add(1), site.dispatcher.locate(site.id).1 as u8);
        let (mut racing, mut rival, mut unwritten) = (0, None, 0);
        for (lane, address) in addresses() {
            let stamp = Stamp { epoch, pc: site.pc as u32, index, lane, direction };
            let cells = &mut self.cells[(address >> shift) as usize..((address + bytes) >> shift) as usize];
            // A copy of a struct reads its padding, so a dword counts as written if any of it is.
            let is_unwritten = |dword: &[Cell]| dword.iter().all(|cell| !cell.written);
            if direction != Direction::Write && cells.chunks(4 >> shift).any(is_unwritten) {
                unwritten |= 1 << lane;
            }
            for cell in cells {
                let mut other = cell.writes.rival(stamp, waits);
                if direction == Direction::Read {
                    cell.reads.add(stamp);
                } else {
                    other = other.or(cell.reads.rival(stamp, waits));
                    cell.writes.add(stamp);
                    cell.written = true;
                }
                if other.is_some() {
                    (racing, rival) = (racing | 1 << lane, rival.or(other));
                }
            }
        }
        [
            rival.map(|rival| Finding::Race(Touch::of(access, racing), rival)),
            (unwritten != 0).then(|| Finding::Uninitialised(Touch::of(access, unwritten), access.bytes)),
        ]
    }
}
