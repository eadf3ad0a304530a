//! Who has touched each part of a workgroup's LDS, for `lds-race` and `uninitialised`.
//!
//! One wave's access comes before another's if the first wave signalled a barrier after it that the second has
//! since waited for. Most accesses are reads that no write comes near, so a read is only put aside at first. It
//! is spread over the cells when a write overlaps it, and dropped unseen once a barrier has passed.

use std::collections::VecDeque;
use std::ops::Range;

use super::super::bus::Touch;
use super::super::exec::{Access, Direction};
use super::super::workgroup::Resident;
use super::{Class, Finding, Site};
use crate::model::lanes_in;

const MAX_READS_ASIDE: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
    Atomic,
    /// Compilers build the atomics that LDS lacks from a plain read and a loop around this.
    CompareAndSwap,
}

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
    usage: Use,
}

impl Stamp {
    const NONE: Self = Self { epoch: 0, pc: 0, index: 0, lane: 0, usage: Use::Read };

    pub fn direction(&self) -> Direction {
        match self.usage {
            Use::Read => Direction::Read,
            Use::Write => Direction::Write,
            Use::Atomic | Use::CompareAndSwap => Direction::Atomic,
        }
    }

    /// Whether it races with a later access, by a wave that has waited for `waits` barriers.
    #[inline]
    fn races(&self, later: Self, waits: u32) -> bool {
        self.epoch > waits
            && self.index != later.index
            && matches!(
                (self.usage, later.usage),
                (Use::Write, _) | (_, Use::Write) | (Use::Read, Use::Atomic) | (Use::Atomic, Use::Read)
            )
    }
}

/// The latest accesses of two different waves. Whichever wave comes next, one of them is another's.
#[derive(Clone, Copy)]
struct Pair([Stamp; 2]);

impl Pair {
    #[inline]
    fn add(&mut self, stamp: Stamp) {
        let [latest, before] = &mut self.0;
        if latest.index != stamp.index {
            *before = *latest;
        } else if (latest.epoch, latest.usage == Use::Write) > (stamp.epoch, stamp.usage == Use::Write) {
            // Within an epoch, a plain write races with more than an atomic does.
            return;
        }
        *latest = stamp;
    }
}

/// An access whose lanes are all within LDS.
#[derive(Clone)]
struct Span {
    stamp: Stamp,
    lanes: u64,
    bytes: u32,
    addresses: [u32; 64],
    /// From its lowest byte to its highest.
    reach: Range<u32>,
}

impl Span {
    fn new(access: &Access, size: u32, stamp: Stamp) -> Option<Self> {
        let last = u64::from(size.checked_sub(access.bytes)?);
        let lanes = access.lanes_where(access.lanes, |address| address <= last);
        let addresses = access.addresses.map(|address| address as u32);
        let bounds = |(low, high): (u32, u32), address: u32| (low.min(address), high.max(address));
        // The usual case is a run of lanes, which the host does with vectors.
        let (low, high) = if lanes & lanes.wrapping_add(1) == 0 {
            addresses[..lanes.count_ones() as usize].iter().copied().fold((u32::MAX, 0), bounds)
        } else {
            lanes_in(lanes).map(|lane| addresses[usize::from(lane)]).fold((u32::MAX, 0), bounds)
        };
        (lanes != 0).then(|| Self {
            stamp,
            lanes,
            bytes: access.bytes,
            addresses,
            reach: low..high + access.bytes,
        })
    }

    /// Each lane's stamp and bytes.
    fn parts(&self) -> impl Iterator<Item = (Stamp, Range<u32>)> {
        lanes_in(self.lanes).map(|lane| {
            let address = self.addresses[usize::from(lane)];
            (Stamp { lane, ..self.stamp }, address..address + self.bytes)
        })
    }
}

/// The reads and the writes of each piece of LDS, as far as it has been touched.
#[derive(Clone)]
struct Cells {
    pairs: Vec<[Pair; 2]>,
    /// A piece is `1 << shift` bytes: a dword, until a smaller part of one is accessed.
    shift: u32,
}

impl Default for Cells {
    fn default() -> Self {
        Self { pairs: Vec::new(), shift: 2 }
    }
}

impl Cells {
    /// Makes cells that reach far enough, and are small enough, for an access.
    fn prepare(&mut self, span: &Span) {
        let shift = span.parts().fold(span.bytes, |bits, (_, bytes)| bits | bytes.start).trailing_zeros();
        if shift < self.shift {
            let parts = 1 << (self.shift - shift);
            self.pairs = self.pairs.iter().flat_map(|&cell| std::iter::repeat_n(cell, parts)).collect();
            self.shift = shift;
        }
        let count = self.pairs.len().max((span.reach.end >> self.shift) as usize);
        self.pairs.resize(count, [Pair([Stamp::NONE; 2]); 2]);
    }

    /// Records an access. Returns the lanes that race, and the first one's rival.
    fn add(&mut self, span: &Span, waits: u32) -> Option<(u64, Stamp)> {
        self.prepare(span);
        let mut race = None;
        for (stamp, bytes) in span.parts() {
            let pieces = (bytes.start >> self.shift) as usize..(bytes.end >> self.shift) as usize;
            for [reads, writes] in &mut self.pairs[pieces] {
                if let Some(&rival) = writes.0.iter().chain(&reads.0).find(|other| other.races(stamp, waits))
                {
                    race.get_or_insert((0, rival)).0 |= 1 << stamp.lane;
                }
                if stamp.usage == Use::Read { reads } else { writes }.add(stamp);
            }
        }
        race
    }
}

#[derive(Clone, Default)]
pub struct Shadow {
    cells: Cells,
    reads_aside: VecDeque<Span>,
    /// The last two epochs with writes, the even one first, and how far those writes reach.
    writes: [(u32, Range<u32>); 2],
    /// For each dword, a bit for each byte that has been written.
    written: Vec<u8>,
}

impl Shadow {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.cells.pairs) + self.reads_aside.len() * size_of::<Span>() + self.written.len()
    }

    pub fn initialise(&mut self, bytes: Range<u32>) {
        self.written.resize(self.written.len().max(bytes.end.div_ceil(4) as usize), 0);
        dwords(bytes).for_each(|(dword, mask)| self.written[dword] |= mask);
    }

    /// Records an access, and returns its race and its read of what nothing wrote.
    pub fn access(&mut self, access: &Access, site: &Site, resident: &Resident) -> [Option<Finding>; 2] {
        let usage = match access.direction {
            Direction::Read => Use::Read,
            Direction::Write => Use::Write,
            Direction::Atomic if site.instruction.traits.class == Class::CompareAndSwap => {
                Use::CompareAndSwap
            }
            Direction::Atomic => Use::Atomic,
        };
        let epoch = (resident.signals as u32).wrapping_add(1);
        let stamp = Stamp { epoch, pc: site.pc as u32, index: site.index, lane: 0, usage };
        let Some(span) = Span::new(access, site.dispatcher.lds_bytes, stamp) else { return [None, None] };
        let unwritten = if usage == Use::Write { 0 } else { self.unwritten(&span) };
        let waits = resident.waits as u32;
        let race = if usage == Use::Read { self.read(span, waits) } else { self.write(&span, waits) };
        [
            race.map(|(lanes, rival)| Finding::Race(Touch::of(access, lanes), rival)),
            (unwritten != 0).then(|| Finding::Uninitialised(Touch::of(access, unwritten), access.bytes)),
        ]
    }

    /// A copy of a struct reads its padding, so a lane's part of a dword counts as written if any of it is.
    fn unwritten(&self, span: &Span) -> u64 {
        let all = self.written.get(span.reach.start as usize / 4..span.reach.end.div_ceil(4) as usize);
        if all.is_some_and(|all| all.iter().fold(0xf, |common, mask| common & mask) == 0xf) {
            return 0;
        }
        let is_unwritten =
            |(dword, mask)| self.written.get(dword).is_none_or(|written: &u8| written & mask == 0);
        let lanes = span.parts().filter(|(_, bytes)| dwords(bytes.clone()).any(is_unwritten));
        lanes.fold(0, |lanes, (stamp, _)| lanes | 1 << stamp.lane)
    }

    fn read(&mut self, span: Span, waits: u32) -> Option<(u64, Stamp)> {
        // Another wave may be one barrier behind, between its signal and its wait.
        while self.reads_aside.pop_front_if(|read| read.stamp.epoch < waits).is_some() {}
        let is_near = |(epoch, reach): &(u32, Range<u32>)| *epoch > waits && overlap(reach, &span.reach);
        if self.reads_aside.len() == MAX_READS_ASIDE || self.writes.iter().any(is_near) {
            return self.cells.add(&span, waits);
        }
        self.reads_aside.push_back(span);
        None
    }

    fn write(&mut self, span: &Span, waits: u32) -> Option<(u64, Stamp)> {
        let is_near = |read: &Span| read.stamp.epoch > waits && overlap(&read.reach, &span.reach);
        if self.reads_aside.iter().any(is_near) {
            self.reads_aside
                .iter()
                .filter(|read| is_near(read))
                .for_each(|read| _ = self.cells.add(read, waits));
            self.reads_aside.retain(|read| !is_near(read));
        }
        let (epoch, reach) = &mut self.writes[span.stamp.epoch as usize % 2];
        if std::mem::replace(epoch, span.stamp.epoch) != span.stamp.epoch {
            *reach = span.reach.clone();
        }
        *reach = reach.start.min(span.reach.start)..reach.end.max(span.reach.end);
        span.parts().for_each(|(_, bytes)| self.initialise(bytes));
        self.cells.add(span, waits)
    }
}

fn overlap(a: &Range<u32>, b: &Range<u32>) -> bool {
    a.start < b.end && b.start < a.end
}

/// The dwords that hold some bytes, each with a bit for those of its bytes.
fn dwords(bytes: Range<u32>) -> impl Iterator<Item = (usize, u8)> {
    (bytes.start / 4..bytes.end.div_ceil(4)).map(move |dword| {
        let (first, end) = (bytes.start.saturating_sub(4 * dword), (bytes.end - 4 * dword).min(4));
        (dword as usize, (1 << end) - (1 << first))
    })
}
