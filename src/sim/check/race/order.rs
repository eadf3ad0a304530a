//! The order that atomics, flags and locks give to waves.
//!
//! An access comes before another if its wave later released a place that the other's wave then acquired, perhaps
//! through further waves. Vector clocks would grow with the grid. Here a place is one bit of a set, and a wave keeps
//! only the set that it has acquired and when it last did. That can see an order where there is none, never the
//! reverse.

use super::paged::Paged;
use super::stamp::{Stamp, Viewer};
use crate::model::{WaveId, lanes_in};
use crate::sim::exec::Segment;
use crate::target::Tick;

/// A set of places. The lowest bits stand for LDS, the rest for global memory.
pub type Places = u64;

const LDS_BITS: u64 = 17;
const IN_LDS: Places = (1 << LDS_BITS) - 1;
const LOGS_IN_PAGE: usize = 16;

/// Both divisors are primes, so that places a power of two apart get different bits.
#[inline]
pub fn place(segment: Segment, address: u64) -> Places {
    let dword = (address / 4) as u32;
    1 << if segment == Segment::Lds { dword % LDS_BITS as u32 } else { LDS_BITS as u32 + dword % 47 }
}

/// What a wave has acquired.
#[derive(Clone, Copy, Default)]
pub struct Acquired {
    /// The places that order it after waves of its own workgroup, and those that order it after others.
    near: Places,
    far: Places,
    /// Those that it has only loaded once. Storing there then is an update that another wave's can undo.
    glanced: Places,
    at: Tick,
}

impl Acquired {
    #[inline]
    pub fn places(&self) -> Places {
        self.near
    }

    #[inline]
    pub fn has_glanced(&self, places: Places) -> bool {
        self.glanced & places != 0
    }

    #[inline]
    pub fn and(self, other: Self) -> Self {
        let firm = self.near & !self.glanced | other.near & !other.glanced;
        let near = self.near | other.near;
        Self { near, far: self.far | other.far, glanced: near & !firm, at: self.at.max(other.at) }
    }
}

#[derive(Clone, Copy, Default)]
struct Release {
    places: Places,
    at: Tick,
    /// It covers what came before this: an instruction in a wave's log, a barrier in a workgroup's.
    until: u32,
}

/// All earlier releases as one, and the latest.
#[derive(Clone, Copy, Default)]
struct Log([Release; 2]);

impl Log {
    fn add(&mut self, new: Release) {
        let [earlier, latest] = &mut self.0;
        let old = std::mem::replace(latest, new);
        let at = if earlier.places == 0 { old.at } else { earlier.at };
        *earlier = Release { places: earlier.places | old.places, at, until: earlier.until.max(old.until) };
    }
}

#[derive(Clone, Default)]
struct Logs(Paged<[Log; LOGS_IN_PAGE]>);

impl Logs {
    fn get(&self, key: u32) -> impl Iterator<Item = &Release> {
        self.0
            .get(u64::from(key) / LOGS_IN_PAGE as u64)
            .into_iter()
            .flat_map(move |page| &page[key as usize % LOGS_IN_PAGE].0)
    }

    fn add(&mut self, key: u32, release: Release) {
        self.0.get_mut(u64::from(key) / LOGS_IN_PAGE as u64)[key as usize % LOGS_IN_PAGE].add(release);
    }
}

/// The releases of one dispatch.
#[derive(Clone, Default)]
pub struct Releases {
    /// By wave: as its own workgroup sees them, and as others do. A CU keeps its waves' accesses in order, but
    /// other CUs are sure of a store only after the wait that a fence compiles to.
    near: Logs,
    far: Logs,
    /// By workgroup: a release passes on what the wave's barriers have ordered before it.
    groups: Logs,
    released: Places,
    /// For each place, what the waves that released it had acquired.
    passed_on: Vec<Places>,
}

impl Releases {
    /// `group` is the number of the stamp's workgroup.
    pub fn release(&mut self, stamp: &Stamp, group: u32, at: Tick, places: Places, acquired: Places) {
        let after = stamp.retired.saturating_add(1);
        self.near.add(stamp.wave.0, Release { places, at, until: after });
        if places & !IN_LDS != 0 {
            let until =
                if stamp.unfenced == 0 { after } else { stamp.retired.saturating_sub(stamp.unfenced.into()) };
            self.far.add(stamp.wave.0, Release { places, at, until });
            if stamp.signals > 0 {
                self.groups.add(group, Release { places, at, until: stamp.signals });
            }
        }
        self.pass_on(places, acquired);
    }

    /// A release by a wave that has no access of its own on record.
    pub fn pass_on(&mut self, places: Places, acquired: Places) {
        self.released |= places;
        if acquired != 0 {
            self.passed_on.resize(Places::BITS as usize, 0);
            lanes_in(places).for_each(|place| self.passed_on[usize::from(place)] |= acquired);
        }
    }

    /// What a wave learns by reading these places now.
    pub fn acquire(&self, places: Places, at: Tick, is_glance: bool) -> Acquired {
        let places = places & self.released;
        if places == 0 {
            return Acquired::default();
        }
        let passed_on = lanes_in(places).filter_map(|place| self.passed_on.get(usize::from(place)));
        let near = passed_on.fold(places, |all, more| all | more);
        let far = if places & IN_LDS == 0 { near } else { near & !IN_LDS };
        Acquired { near, far, glanced: if is_glance { places } else { 0 }, at }
    }

    /// Whether an access of workgroup `group` comes before what the viewer does now. `rewritten` is the place, if
    /// both write it.
    pub fn orders(
        &self,
        stamp: &Stamp,
        group: u32,
        viewer: &Viewer,
        acquired: &Acquired,
        rewritten: Places,
    ) -> bool {
        let WaveId(wave) = stamp.wave;
        let reaches = |logs: &Logs, key, places: Places, point: u32| {
            let places = places & !(acquired.glanced & rewritten);
            logs.get(key).any(|one| one.places & places != 0 && one.at <= acquired.at && point < one.until)
        };
        if viewer.is_near(stamp) {
            return reaches(&self.near, wave, acquired.near, stamp.retired);
        }
        // A wave that was told through LDS may have passed it on to another workgroup.
        reaches(&self.far, wave, acquired.far, stamp.retired)
            || reaches(&self.groups, group, acquired.far, stamp.signals)
            || reaches(&self.near, wave, acquired.far & IN_LDS, stamp.retired)
    }

    pub fn bytes_not_in(&self, other: &Self) -> usize {
        let pairs = [(&self.near, &other.near), (&self.far, &other.far), (&self.groups, &other.groups)];
        pairs.iter().map(|(ours, theirs)| ours.0.bytes_not_in(&theirs.0, |_| 0)).sum()
    }
}
