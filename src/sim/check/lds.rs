//! Who has touched each part of a workgroup's LDS, for `lds-race` and `uninitialised`.
//!
//! One wave's access comes before another's if the first wave signalled a barrier after it that the second has
//! since waited for. Most accesses are reads that no write comes near, so a read is only put aside at first. It
//! is spread over the cells when a write overlaps it, and dropped unseen once a barrier has passed.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::super::bus::AccessSummary;
use super::super::exec::{Access, Direction};
use super::super::wave::Wave;
use super::site::Site;
use crate::amdgpu::isa::{Inst, Place, Role};
use crate::model::{Vector, lanes_in};

const MAX_READS_ASIDE: usize = 1024;

pub enum Flaw {
    /// With the other wave's access.
    Race(AccessSummary, Stamp),
    /// With the bytes that the first lane reads.
    Uninitialised(AccessSummary, u32),
}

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

    fn new(site: &Site, usage: Use) -> Self {
        let epoch = (site.signals as u32).wrapping_add(1);
        Self { epoch, pc: site.pc as u32, index: site.index, lane: 0, usage }
    }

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

/// What a DS read accesses for each active lane: `bytes` bytes at one or two distances from a VGPR's value.
/// It is learnt from the instruction's first run, and spares later ones the general route.
pub struct Pattern {
    address: u8,
    shape: OnceCell<([u32; 2], u32)>,
}

impl Pattern {
    pub fn new(inst: &Inst) -> Option<Self> {
        let Place::Vgpr(number) = inst.operand(Role::Address).filter(|it| it.bank == 0)?.place else {
            return None;
        };
        let is_read = inst.opcode.operation.starts_with("ds_load");
        is_read.then(|| Self { address: number, shape: OnceCell::new() })
    }

    pub fn learn(&self, accesses: &[Access], wave: &Wave) {
        let (Some(first), Some(last), Some(bases)) =
            (accesses.first(), accesses.last(), wave.vector(Vector::Vgpr(self.address)))
        else {
            return;
        };
        let lane = first.lanes.trailing_zeros() as usize;
        let distances = [first, last].map(|access| (access.addresses[lane] as u32).wrapping_sub(bases[lane]));
        self.shape.get_or_init(|| (distances, first.bytes));
    }
}

/// The active lanes' addresses. A run of reads mostly takes them from one VGPR, and so shares them.
struct Bases {
    lanes: u64,
    addresses: [u32; 64],
    lowest: u32,
    highest: u32,
}

impl Bases {
    fn new(lanes: u64, given: &[u32]) -> Arc<Self> {
        let bounds = |(low, high): (u32, u32), address: u32| (low.min(address), high.max(address));
        // The usual case is a run of lanes, which the host does with vectors.
        let (lowest, highest) = if lanes & lanes.wrapping_add(1) == 0 {
            given[..lanes.trailing_ones() as usize].iter().copied().fold((u32::MAX, 0), bounds)
        } else {
            lanes_in(lanes).map(|lane| given[usize::from(lane)]).fold((u32::MAX, 0), bounds)
        };
        let mut addresses = [0; 64];
        addresses[..given.len()].copy_from_slice(given);
        Arc::new(Self { lanes, addresses, lowest, highest })
    }
}

/// An access whose lanes are all within LDS.
#[derive(Clone)]
struct Span {
    stamp: Stamp,
    bytes: u32,
    bases: Arc<Bases>,
    /// Each lane accesses its address plus each of these. They are equal unless the instruction has two.
    distances: [u32; 2],
    /// From its lowest byte to its highest.
    reach: Range<u32>,
}

impl Span {
    /// `None` if no lane is active, or one leaves the `size` bytes of LDS.
    #[inline]
    fn new(stamp: Stamp, bases: Arc<Bases>, (distances, bytes): ([u32; 2], u32), size: u32) -> Option<Self> {
        let end = bases.highest.checked_add(distances[0].max(distances[1]) + bytes);
        let end = end.filter(|&end| bases.lanes != 0 && end <= size)?;
        let reach = bases.lowest + distances[0].min(distances[1])..end;
        Some(Self { stamp, bytes, bases, distances, reach })
    }

    /// Shows each lane's stamp and bytes.
    #[inline]
    fn each(&self, mut show: impl FnMut(Stamp, Range<u32>)) {
        for distance in &self.distances[usize::from(self.distances[0] == self.distances[1])..] {
            for lane in lanes_in(self.bases.lanes) {
                let address = self.bases.addresses[usize::from(lane)] + distance;
                show(Stamp { lane, ..self.stamp }, address..address + self.bytes);
            }
        }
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
        let mut bits = span.bytes;
        span.each(|_, bytes| bits |= bytes.start);
        let shift = bits.trailing_zeros();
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
        span.each(|stamp, bytes| {
            let pieces = (bytes.start >> self.shift) as usize..(bytes.end >> self.shift) as usize;
            for [reads, writes] in &mut self.pairs[pieces] {
                if let Some(&rival) = writes.0.iter().chain(&reads.0).find(|other| other.races(stamp, waits))
                {
                    race.get_or_insert((0, rival)).0 |= 1 << stamp.lane;
                }
                if stamp.usage == Use::Read { reads } else { writes }.add(stamp);
            }
        });
        race
    }
}

#[derive(Clone, Default)]
pub struct Shadow {
    cells: Cells,
    reads_aside: VecDeque<Span>,
    /// The highest epoch among them.
    newest_aside: u32,
    /// The last two epochs with writes, the even one first, and how far those writes reach.
    writes: [(u32, Range<u32>); 2],
    /// For each dword, a bit for each byte that has been written.
    written: Vec<u8>,
    /// How many dwords at the start are wholly written.
    filled: usize,
    /// What reads last took their addresses from, by the VGPR's number.
    recent: [Option<Arc<Bases>>; 8],
}

impl Shadow {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.cells.pairs)
            + self.reads_aside.len() * size_of::<(Span, Bases)>()
            + self.written.len()
    }

    pub fn initialise(&mut self, bytes: Range<u32>) {
        self.written.resize(self.written.len().max(bytes.end.div_ceil(4) as usize), 0);
        dwords(bytes).for_each(|(dword, mask)| self.written[dword] |= mask);
        self.filled += self.written[self.filled..].iter().take_while(|&&mask| mask == 0xf).count();
    }

    /// Records a DS read if it is plainly sound. If not, it is for `access` to look closer.
    #[inline]
    pub fn skim(&mut self, site: &Site, pattern: &Pattern, wave: &Wave) -> bool {
        let span = pattern.shape.get().and_then(|&shape| {
            let (stamp, size) = (Stamp::new(site, Use::Read), site.dispatch.registers.lds_bytes);
            let (lanes, given) = (wave.exec(), wave.vector(Vector::Vgpr(pattern.address))?);
            let recent = &mut self.recent[usize::from(pattern.address % 8)];
            recent.take_if(|old| old.lanes != lanes || !old.addresses.starts_with(given));
            Span::new(stamp, recent.get_or_insert_with(|| Bases::new(lanes, given)).clone(), shape, size)
        });
        span.is_some_and(|span| self.unwritten(&span) == 0 && self.put_aside(span, site.waits as u32))
    }

    /// Records an access, and returns its race and its read of what nothing wrote.
    pub fn access(&mut self, access: &Access, site: &Site, compares: bool) -> [Option<Flaw>; 2] {
        let usage = match access.direction {
            Direction::Read => Use::Read,
            Direction::Write => Use::Write,
            Direction::Atomic if compares => Use::CompareAndSwap,
            Direction::Atomic => Use::Atomic,
        };
        let (stamp, size) = (Stamp::new(site, usage), site.dispatch.registers.lds_bytes);
        let within =
            access.lanes_where(access.lanes, |address| address + u64::from(access.bytes) <= size.into());
        let addresses = access.addresses.map(|address| address as u32);
        let Some(span) = Span::new(stamp, Bases::new(within, &addresses), ([0; 2], access.bytes), size)
        else {
            return [None, None];
        };
        let unwritten = if usage == Use::Write { 0 } else { self.unwritten(&span) };
        let waits = site.waits as u32;
        let race = match usage {
            Use::Read if self.put_aside(span.clone(), waits) => None,
            Use::Read => self.cells.add(&span, waits),
            _ => self.write(&span, waits),
        };
        [
            race.map(|(lanes, rival)| Flaw::Race(AccessSummary::of(access, lanes), rival)),
            (unwritten != 0)
                .then(|| self.first_unwritten(AccessSummary::of(access, unwritten), access.bytes)),
        ]
    }

    fn is_filled(&self, span: &Span) -> bool {
        span.reach.end as usize <= 4 * self.filled
    }

    /// A copy of a struct reads its padding, so a lane's part of a dword counts as written if any of it is.
    #[inline]
    fn unwritten(&self, span: &Span) -> u64 {
        if self.is_filled(span) {
            return 0;
        }
        let all = self.written.get(span.reach.start as usize / 4..span.reach.end.div_ceil(4) as usize);
        if all.is_some_and(|all| all.iter().fold(0xf, |common, mask| common & mask) == 0xf) {
            return 0;
        }
        let mut lanes = 0;
        span.each(|stamp, bytes| {
            lanes |= u64::from(dwords(bytes).any(|part| self.is_unwritten(part))) << stamp.lane
        });
        lanes
    }

    fn is_unwritten(&self, (dword, mask): (usize, u8)) -> bool {
        self.written.get(dword).is_none_or(|written| written & mask == 0)
    }

    /// A wide read may start with bytes that were written.
    fn first_unwritten(&self, touch: AccessSummary, bytes: u32) -> Flaw {
        let (start, end) = (touch.offset as u32, touch.offset as u32 + bytes);
        let first = dwords(start..end).find(|&part| self.is_unwritten(part));
        let start = first.map_or(start, |(dword, _)| start.max(4 * dword as u32));
        Flaw::Uninitialised(AccessSummary { offset: start.into(), ..touch }, end - start)
    }

    /// Returns false if the read has to be compared with writes now.
    #[inline]
    fn put_aside(&mut self, read: Span, waits: u32) -> bool {
        // Another wave may be one barrier behind, between its signal and its wait.
        while self.reads_aside.front().is_some_and(|old| old.stamp.epoch < waits) {
            self.reads_aside.pop_front();
        }
        let is_near = |(epoch, reach): &(u32, Range<u32>)| *epoch > waits && overlap(reach, &read.reach);
        let can_wait = self.reads_aside.len() < MAX_READS_ASIDE && !self.writes.iter().any(is_near);
        if can_wait {
            self.newest_aside = self.newest_aside.max(read.stamp.epoch);
            self.reads_aside.push_back(read);
        }
        can_wait
    }

    fn write(&mut self, span: &Span, waits: u32) -> Option<(u64, Stamp)> {
        let is_near = |read: &Span| read.stamp.epoch > waits && overlap(&read.reach, &span.reach);
        if self.newest_aside > waits && self.reads_aside.iter().any(is_near) {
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
        if !self.is_filled(span) {
            span.each(|_, bytes| self.initialise(bytes));
        }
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
