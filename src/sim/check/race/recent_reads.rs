//! Most accesses to LDS are reads that no write comes near. So a read is only put aside at first. It is spread over
//! the cells when a write overlaps it, and dropped unseen once a barrier has passed.

use std::cell::OnceCell;
use std::ops::Range;

use super::stamp::Stamp;
use crate::amdgpu::isa::{Inst, Place, Role};
use crate::model::{Vector, lanes_in};
use crate::sim::check::runs::{Runs, overlap};
use crate::sim::check::site::Site;
use crate::sim::exec::{Access, Direction, Segment};
use crate::sim::wave::Wave;

const MOST_READS: usize = 1024;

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
        let is_read = inst.opcode.operation.starts_with("ds_load") && !inst.opcode.operation.contains("_tr");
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
#[derive(Clone)]
struct Bases {
    lanes: u64,
    addresses: [u32; 64],
    lowest: u32,
    highest: u32,
}

impl Bases {
    #[inline]
    fn new(lanes: u64, given: &[u32]) -> Self {
        let bounds = |(low, high): (u32, u32), address: u32| (low.min(address), high.max(address));
        // The usual case is a run of lanes, which the host does with vectors.
        let (lowest, highest) = if lanes & lanes.wrapping_add(1) == 0 {
            given[..lanes.trailing_ones() as usize].iter().copied().fold((u32::MAX, 0), bounds)
        } else {
            lanes_in(lanes).map(|lane| given[usize::from(lane)]).fold((u32::MAX, 0), bounds)
        };
        let mut addresses = [0; 64];
        addresses[..given.len()].copy_from_slice(given);
        Self { lanes, addresses, lowest, highest }
    }
}

/// A read whose lanes are all within LDS.
#[derive(Clone)]
pub struct Span {
    /// Its place in `Interval::bases`.
    bases: u32,
    /// Each lane reads at its address plus each of these. They are equal unless the instruction has two.
    distances: [u32; 2],
    pub bytes: u32,
    pub lanes: u64,
    /// From the lowest lane's first byte to the highest lane's last, without a distance.
    extent: Range<u32>,
}

impl Span {
    #[inline]
    fn distances(&self) -> &[u32] {
        &self.distances[..1 + usize::from(self.distances[0] != self.distances[1])]
    }

    /// From the lowest byte to the highest, at each distance.
    #[inline]
    pub fn reaches(&self) -> impl Iterator<Item = Range<u32>> {
        self.distances().iter().map(|distance| self.extent.start + distance..self.extent.end + distance)
    }
}

/// What happened between two signals of the barrier.
#[derive(Clone, Default)]
struct Interval {
    /// How often its waves had signalled.
    signals: u64,
    reads: Vec<(Stamp, Span)>,
    bases: Vec<Bases>,
    /// What reads last took their addresses from, by the VGPR's number.
    recent: [u32; 8],
    /// How far its writes and atomics reach.
    written: Option<Range<u32>>,
}

impl Interval {
    #[inline]
    fn add_bases(&mut self, lanes: u64, given: &[u32]) -> Option<u32> {
        (self.bases.len() < MOST_READS).then(|| {
            self.bases.push(Bases::new(lanes, given));
            self.bases.len() as u32 - 1
        })
    }
}

/// The last two intervals, the even one first. A wave may be one behind, between its signal and its wait.
#[derive(Clone, Default)]
pub struct RecentReads([Interval; 2]);

impl RecentReads {
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|interval| size_of_val(&*interval.reads) + size_of_val(&*interval.bases)).sum()
    }

    #[inline]
    fn interval(&mut self, site: &Site) -> &mut Interval {
        let interval = &mut self.0[site.signals as usize % 2];
        if interval.signals != site.signals {
            (interval.signals, interval.written) = (site.signals, None);
            interval.reads.clear();
            interval.bases.clear();
        }
        interval
    }

    /// `None` if the pattern has yet to be learnt, no lane is active, one leaves LDS, or too many reads are aside.
    #[inline]
    pub fn span(&mut self, site: &Site, pattern: &Pattern, wave: &Wave) -> Option<Span> {
        let (&(distances, bytes), lanes) = (pattern.shape.get()?, wave.exec());
        let (given, interval) = (wave.vector(Vector::Vgpr(pattern.address))?, self.interval(site));
        let recent = usize::from(pattern.address % 8);
        let is_same = |old: &Bases| old.lanes == lanes && old.addresses.starts_with(given);
        if !interval.bases.get(interval.recent[recent] as usize).is_some_and(is_same) {
            interval.recent[recent] = interval.add_bases(lanes, given)?;
        }
        let bases = interval.recent[recent];
        let Bases { lowest, highest, .. } = interval.bases[bases as usize];
        let end = highest.checked_add(bytes)?.checked_add(distances[0].max(distances[1]))?;
        let span = Span { bases, distances, bytes, lanes, extent: lowest..highest + bytes };
        (lanes != 0 && end <= site.dispatch.registers.lds_bytes).then_some(span)
    }

    /// The same for a read that has been listed, and is within LDS.
    pub fn span_of(&mut self, site: &Site, runs: Runs) -> Option<Span> {
        let interval = self.interval(site);
        let bases = interval.add_bases(runs.lanes, &runs.access.addresses.map(|address| address as u32))?;
        let (Bases { lowest, highest, .. }, bytes) = (&interval.bases[bases as usize], runs.access.bytes);
        Some(Span { bases, distances: [0; 2], bytes, lanes: runs.lanes, extent: *lowest..highest + bytes })
    }

    /// The first byte that each lane reads, at each distance.
    pub fn starts(&self, site: &Site, span: &Span) -> impl Iterator<Item = u32> {
        let addresses = &self.0[site.signals as usize % 2].bases[span.bases as usize].addresses;
        span.distances().iter().flat_map(move |&distance| {
            lanes_in(span.lanes).map(move |lane| addresses[usize::from(lane) % 64] + distance)
        })
    }

    /// Returns false if the read has to be compared with writes now.
    #[inline]
    pub fn put(&mut self, site: &Site, stamp: Stamp, read: Span) -> bool {
        let is_near = |interval: &Interval| {
            let written = interval.written.as_ref().filter(|_| interval.signals >= site.waits);
            written.is_some_and(|written| read.reaches().any(|reach| overlap(written, &reach)))
        };
        let is_far = !self.0.iter().any(is_near);
        let reads = &mut self.0[site.signals as usize % 2].reads;
        let can_wait = is_far && reads.len() < MOST_READS;
        if can_wait {
            reads.push((stamp, read));
        }
        can_wait
    }

    /// Notes a write or an atomic, and hands over the reads that may race with it.
    #[inline]
    pub fn write(&mut self, site: &Site, reach: Range<u32>, mut spread: impl FnMut(Stamp, &Access)) {
        let all = self.interval(site).written.get_or_insert(reach.clone());
        *all = all.start.min(reach.start)..all.end.max(reach.end);
        let is_near = |(_, span): &mut (Stamp, Span)| span.reaches().any(|read| overlap(&read, &reach));
        for Interval { reads, bases, .. } in
            self.0.iter_mut().filter(|interval| interval.signals >= site.waits)
        {
            for (read, span @ Span { lanes, bytes, .. }) in reads.extract_if(.., is_near) {
                for distance in span.distances() {
                    let addresses =
                        bases[span.bases as usize].addresses.map(|base| base.wrapping_add(*distance).into());
                    let (segment, direction) = (Segment::Lds, Direction::Read);
                    spread(
                        read,
                        &Access {
                            segment,
                            direction,
                            scalar: false,
                            lanes,
                            bytes,
                            first_dword: 0,
                            addresses,
                        },
                    );
                }
            }
        }
    }
}
