//! Puts each access on record, with what it acquires and releases.

use super::cells::Cells;
use super::deferred::Deferred;
use super::judge::{Judge, Race, share};
use super::order::{Acquired, Places, Releases, place};
use super::recent_reads::{RecentReads, Span};
use super::stamp::{Stamp, Use, Viewer};
use crate::model::{WaveId, lanes_in};
use crate::sim::bus::Bus;
use crate::sim::check::question::{Answers, Purpose, Question};
use crate::sim::check::runs::Runs;
use crate::sim::check::site::Site;
use crate::sim::check::transfer::Transfer;
use crate::sim::exec::{Direction, Segment};
use crate::sim::wave::Wave;

#[derive(Clone, Default)]
pub struct WaveRaces {
    acquired: Acquired,
    /// Its oldest store to global memory that it has not waited for.
    unfenced: Option<u32>,
    last_store: u32,
}

impl WaveRaces {
    /// The wave has waited for all its stores.
    #[inline]
    pub fn fence(&mut self) {
        self.unfenced = None;
    }

    /// A store to LDS or global memory has run.
    #[inline]
    pub fn stored(&mut self, segment: Segment, site: &Site) {
        self.last_store = site.point.1 as u32;
        if segment == Segment::Global {
            self.unfenced.get_or_insert(self.last_store);
        }
    }
}

#[derive(Clone, Default)]
pub struct GroupRaces {
    cells: Cells,
    pub recent_reads: RecentReads,
    /// What its waves had acquired when they signalled the barrier before the latest, and the latest.
    acquired: [Acquired; 2],
    signals: u64,
    /// Whether any of its waves has a read or a write on record, which a release would publish.
    has_accesses: bool,
}

impl GroupRaces {
    /// A wave is about to signal the barrier.
    #[inline]
    pub fn meet(&mut self, site: &Site, own: &WaveRaces) {
        if site.signals >= self.signals {
            (self.acquired[0], self.signals) = (self.acquired[1], site.signals + 1);
        }
        self.acquired[1] = self.acquired[1].and(own.acquired);
    }

    /// Returns false if the read needs a closer look.
    #[inline]
    pub fn put_aside(&mut self, site: &Site, span: Span) -> bool {
        self.has_accesses = true;
        self.recent_reads.put(site, stamp(site, Use::Read, span.bytes), span)
    }

    pub fn bytes(&self) -> usize {
        self.cells.bytes_not_in(&Cells::default()) + self.recent_reads.bytes()
    }
}

#[derive(Clone, Default)]
pub struct DispatchRaces {
    cells: Cells,
    releases: Releases,
    /// In a copy for another thread, which has nothing else.
    deferred: Option<Deferred>,
}

impl DispatchRaces {
    pub fn deferring() -> Self {
        Self { deferred: Some(Deferred::default()), ..Self::default() }
    }

    pub fn is_deferring(&self) -> bool {
        self.deferred.is_some()
    }

    /// Takes in what another thread has deferred. Returns false, with nothing changed, if that needs a closer look.
    pub fn join(&mut self, other: Self) -> bool {
        let before = self.cells.clone();
        let is_plain = other.deferred.is_some_and(|deferred| deferred.record(&mut self.cells));
        if !is_plain {
            self.cells = before;
        }
        is_plain
    }

    pub fn bytes_not_in(&self, other: &Self) -> usize {
        self.cells.bytes_not_in(&other.cells) + self.releases.bytes_not_in(&other.releases)
    }
}

/// The records that one wave's access concerns.
pub struct Races<'a> {
    pub own: &'a mut WaveRaces,
    pub group: &'a mut GroupRaces,
    pub dispatch: &'a mut DispatchRaces,
    pub answers: &'a Answers,
}

impl Races<'_> {
    /// For an access to LDS or global memory. To show it again changes nothing.
    #[inline]
    pub fn access(
        &mut self,
        site: &Site,
        runs: Runs,
        transfer: &Transfer,
        wave: &Wave,
        bus: &Bus,
    ) -> Result<Option<Race>, Question> {
        let (access, viewer) = (runs.access, viewer(site, self.own));
        // An atomic is not ordered by what it acquires itself: it might as well have come first.
        let acquired =
            self.own.acquired.and(self.group.acquired[usize::from(site.waits >= self.group.signals)]);
        if access.direction == Direction::Read
            && !transfer.is_coherent
            && acquired.places() != 0
            && acquired.places() & places(runs) != 0
        {
            // A flag that is read again may show no conflict, and yet bring news.
            let first = runs.address(runs.lanes.trailing_zeros() as u8);
            self.answers.purpose(viewer.wave, site.pc, (access.segment, first))?;
        }
        let is_flag = || {
            !self.answers.purposes.is_empty() && self.answers.purposes.get(&site.pc) == Some(&Purpose::Flag)
        };
        let usage = match access.direction {
            Direction::Read if transfer.is_coherent || is_flag() => Use::Poll,
            Direction::Read if access.scalar => Use::ScalarRead,
            Direction::Read => Use::Read,
            Direction::Write if transfer.is_coherent && !self.own.acquired.has_glanced(places(runs)) => {
                Use::Signal
            }
            Direction::Write => Use::Write,
            Direction::Atomic if transfer.swaps => Use::Swap,
            Direction::Atomic => Use::Update,
        };
        let is_atomic = access.direction == Direction::Atomic;
        let places = if is_atomic || usage == Use::Poll { places(runs) } else { 0 };
        if self.dispatch.deferred.is_some() && (places != 0 || acquired.places() != 0) {
            return Err(Question::Alone);
        }
        if places != 0 && !transfer.results.is_empty() {
            self.acquire(site, runs, places, usage)?;
        }
        let since = self.own.unfenced.map_or(0, |store| (site.point.1 as u32).wrapping_sub(store));
        let unfenced = since.min(u8::MAX.into()) as u8;
        let stamp =
            Stamp { unfenced, has_acquired: acquired.places() != 0, ..stamp(site, usage, access.bytes) };
        let known = acquired.and(self.own.acquired).places();
        if is_atomic && self.group.has_accesses {
            let group = site.dispatch.locate(stamp.wave).0;
            self.dispatch.releases.release(&stamp, group, site.tick, places, known);
        } else if is_atomic {
            self.dispatch.releases.pass_on(places, known);
        }
        self.group.has_accesses |= !is_atomic;

        let GroupRaces { cells: lds, recent_reads, .. } = &mut *self.group;
        if access.segment == Segment::Lds && access.direction != Direction::Read {
            let reach = runs.reach();
            recent_reads.write(site, reach.start as u32..reach.end as u32, |read, access| {
                let reader = Viewer { wave: read.wave, waits: read.signals, ..viewer };
                let runs = Runs::new(access, access.lanes).thinned().iter();
                lds.visit(runs, read, |stamps, cell, marks| share(stamps, &reader, cell.mark, marks));
            });
        } else if access.segment == Segment::Lds
            && usage == Use::Read
            && recent_reads.span_of(site, runs).is_some_and(|span| recent_reads.put(site, stamp, span))
        {
            return Ok(None);
        }
        if matches!(usage, Use::Poll | Use::Swap) {
            return Ok(None);
        }

        let DispatchRaces { cells: global, releases, deferred } = &mut *self.dispatch;
        if let Some(deferred) = deferred.as_mut().filter(|_| access.segment == Segment::Global) {
            deferred.push(
                stamp,
                viewer,
                if access.direction == Direction::Write { runs } else { runs.thinned() },
            );
            return Ok(None);
        }
        let cells = if access.segment == Segment::Lds { lds } else { global };
        let (answers, verdict) = (self.answers, Ok(None));
        let mut judge =
            Judge { site, runs, stamp, viewer, acquired, transfer, wave, bus, releases, answers, verdict };
        if access.direction == Direction::Write {
            cells.visit(runs.iter(), stamp, |stamps, cell, marks| judge.write(stamps, cell, marks));
        } else {
            cells.visit(runs.thinned().iter(), stamp, |stamps, cell, marks| {
                judge.read_or_update(stamps, cell, marks)
            });
        }
        judge.verdict
    }

    /// A store that such a read finds was an atomic one, and so a release.
    fn acquire(&mut self, site: &Site, runs: Runs, places: Places, usage: Use) -> Result<(), Question> {
        let (segment, viewer, mut is_glance) = (runs.access.segment, viewer(site, self.own), false);
        let DispatchRaces { cells: global, releases, .. } = &mut *self.dispatch;
        let cells = if segment == Segment::Lds { &self.group.cells } else { &*global };
        for address in lanes_in(runs.thinned().lanes).map(|lane| runs.address(lane)) {
            let Some(store) = cells.last_write(address).filter(|store| !viewer.follows(store)) else {
                continue;
            };
            let is_flag = usage == Use::Swap
                || self.answers.purpose(viewer.wave, site.pc, (segment, address))? == Purpose::Flag;
            // A counter that is added to was cleared by a plain store, which needs an order of its own.
            if usage == Use::Update && store.usage == Use::Write && !is_flag {
                continue;
            }
            is_glance = usage == Use::Poll && !is_flag;
            let (group, acquired) =
                (site.dispatch.locate(store.wave).0, if store.has_acquired { Places::MAX } else { 0 });
            releases.release(store, group, site.tick, place(segment, address), acquired);
        }
        self.own.acquired = self.own.acquired.and(releases.acquire(places, site.tick, is_glance));
        Ok(())
    }
}

fn places(runs: Runs) -> Places {
    lanes_in(runs.thinned().lanes).fold(0, |all, lane| all | place(runs.access.segment, runs.address(lane)))
}

#[inline]
fn viewer(site: &Site, own: &WaveRaces) -> Viewer {
    let wave = site.point.0;
    let first = WaveId(wave.0 - u32::from(site.index));
    Viewer {
        wave,
        first,
        waves: site.dispatch.group_waves,
        waits: site.waits as u32,
        last_store: own.last_store,
    }
}

#[inline]
fn stamp(site: &Site, usage: Use, bytes: u32) -> Stamp {
    let (wave, pc, signals) = (site.point.0, site.pc as u32, site.signals as u32);
    Stamp {
        retired: site.point.1 as u32,
        wave,
        pc,
        signals,
        usage,
        bytes: bytes as u8,
        unfenced: 0,
        has_acquired: false,
    }
}
