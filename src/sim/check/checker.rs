//! Keeps the checks' records, and decides what to report.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::kind::{Checks, Kind};
use super::site::{Point, Site};
use super::{lds, wait};
use crate::amdgpu::isa::Inst;
use crate::model::{WaveId, lanes_in};
use crate::sim::bus::{AccessSummary, Bus};
use crate::sim::dispatch::Dispatch;
use crate::sim::exec::{Access, Op, Segment};
use crate::sim::spec::Spec;
use crate::sim::wave::Wave;
use crate::target::Tick;

/// What the checks need to know of an instruction, worked out when it is decoded.
pub struct Traits {
    pub bytes: u8,
    class: Class,
    hazards: wait::Hazards,
    pattern: Option<lds::Pattern>,
}

#[derive(PartialEq)]
enum Class {
    Call,
    /// It may be a return.
    Jump,
    Barrier,
    CompareAndSwap,
    Other,
}

impl Traits {
    pub fn new(inst: &Inst, spec: &Spec) -> Self {
        let class = match inst.opcode.operation {
            "s_swappc_b64" | "s_call_b64" => Class::Call,
            "s_setpc_b64" => Class::Jump,
            "s_barrier" | "s_barrier_signal" | "s_barrier_signal_isfirst" => Class::Barrier,
            name if name.contains("_cmpst") || name.contains("_cmpswap") => Class::CompareAndSwap,
            _ => Class::Other,
        };
        Self {
            bytes: inst.size as u8,
            class,
            hazards: wait::Hazards::new(inst, spec),
            pattern: lds::Pattern::new(inst),
        }
    }
}

/// What the checks remember of a wave. It is part of each checkpoint, as is `GroupRecord`.
#[derive(Clone, Default)]
pub struct WaveRecord {
    loads: wait::Loads,
    /// The address of each call that has not returned, and where it returns to.
    calls: Vec<(u64, u64)>,
}

impl WaveRecord {
    #[inline]
    pub fn retire(&mut self, site: &Site, traits: &Traits, next_pc: u64) {
        self.loads.retire(&traits.hazards, site);
        match traits.class {
            Class::Call => self.calls.push((site.pc, site.pc + u64::from(traits.bytes))),
            Class::Jump => _ = self.calls.pop_if(|(_, return_pc)| *return_pc == next_pc),
            _ => {}
        }
    }
}

#[derive(Clone, Default)]
pub struct GroupRecord {
    shadow: lds::Shadow,
    /// The first wave to signal the latest barrier.
    meeting: Option<Arrival>,
}

#[derive(Clone)]
pub struct Arrival {
    pub wave: WaveId,
    /// How many barriers it had signalled before.
    signals: u64,
    /// The calls that led there, then the barrier. Unoptimised code has one barrier, in a function.
    pub path: Vec<u64>,
}

impl GroupRecord {
    /// Whether the instruction's accesses are sound and on record, without their having been listed.
    #[inline]
    pub fn skim(&mut self, site: &Site, traits: &Traits, wave: &Wave) -> bool {
        traits.pattern.as_ref().is_some_and(|pattern| self.shadow.skim(site, pattern, wave))
    }

    /// The debugger has written these bytes of LDS.
    pub fn initialise(&mut self, bytes: Range<u32>) {
        self.shadow.initialise(bytes);
    }

    pub fn bytes(&self) -> usize {
        self.shadow.bytes()
    }
}

pub enum Finding {
    OutOfBounds(AccessSummary, u32),
    Lds(lds::Flaw),
    MissingWait(wait::Early),
    BarrierDivergence { own: Vec<u64>, first: Arrival },
    Nan(u64),
}

impl Finding {
    fn kind(&self) -> Kind {
        match self {
            Self::OutOfBounds(..) => Kind::OutOfBounds,
            Self::Lds(lds::Flaw::Race(..)) => Kind::LdsRace,
            Self::Lds(lds::Flaw::Uninitialised(..)) => Kind::Uninitialised,
            Self::MissingWait(_) => Kind::MissingWait,
            Self::BarrierDivergence { .. } => Kind::BarrierDivergence,
            Self::Nan(_) => Kind::Nan,
        }
    }
}

pub struct Checker {
    checks: Checks,
    /// A bug is reported once, not for every wave, and again only when a replay comes to that very point.
    reported: FxHashMap<(Kind, u64), (Point, Tick)>,
    /// The instruction that was reported last, which runs when its wave is resumed.
    waived: Option<Point>,
}

impl Checker {
    pub fn new(checks: Checks) -> Self {
        Self { checks, reported: FxHashMap::default(), waived: None }
    }

    /// Whether an instruction that does not access memory can run without `examine` and `WaveRecord::retire`.
    /// If so, it is on record. If not, nothing has changed.
    #[inline]
    pub fn passes(&mut self, traits: &Traits, _wave: &Wave, record: &mut WaveRecord) -> bool {
        traits.class == Class::Other && !self.checks.has(Kind::Nan) && record.loads.ignore(&traits.hazards)
    }

    /// Keeps the workgroup's record up to date. Returns the findings to stop for, if `alert`.
    /// It sees an instruction again after it has stopped for it.
    #[inline]
    pub fn examine(
        &mut self,
        site: &Site,
        (op, traits): (&Op, &Traits),
        (wave, own): (&Wave, &WaveRecord),
        record: &mut GroupRecord,
        bus: &Bus,
        alert: bool,
    ) -> Vec<Finding> {
        let checks = self.checks;
        let mut news = Vec::new();
        let mut found = |finding: Option<Finding>| {
            if finding.is_some()
                && alert
                && news.iter().all(|new: &Finding| Some(new.kind()) != finding.as_ref().map(Finding::kind))
            {
                news.extend(finding.filter(|finding| self.is_news(finding.kind(), site, bus.tick)));
            }
        };
        found(own.loads.early_use(&traits.hazards).map(Finding::MissingWait));
        for access in site.accesses {
            found(out_of_bounds(access, site.dispatch, bus));
            if access.segment == Segment::Lds {
                let flaws = record.shadow.access(access, site, traits.class == Class::CompareAndSwap);
                flaws.into_iter().for_each(|flaw| found(flaw.map(Finding::Lds)));
            }
        }
        traits.pattern.iter().for_each(|pattern| pattern.learn(site.accesses, wave));
        if traits.class == Class::Barrier {
            found(arrive(site, own, &mut record.meeting));
        }
        if checks.has(Kind::Nan) {
            found(Some(op.new_nans(wave)).filter(|&lanes| lanes != 0).map(Finding::Nan));
        }
        if !news.is_empty() {
            self.waived = Some(site.point);
        }
        news
    }

    #[cold]
    fn is_news(&mut self, kind: Kind, site: &Site, now: Tick) -> bool {
        let point = site.point;
        self.checks.has(kind)
            && self.waived != Some(point)
            && self.reported.entry((kind, site.pc)).or_insert((point, now)).0 == point
    }

    /// The device has moved through history, so no wave is being resumed from a report.
    pub fn rearm(&mut self) {
        self.waived = None;
    }

    /// Other code may now be at the addresses that were reported.
    pub fn forget_code(&mut self) {
        self.reported.clear();
    }

    pub fn discard_after(&mut self, now: Tick) {
        self.reported.retain(|_, (_, tick)| *tick <= now);
    }
}

fn out_of_bounds(access: &Access, dispatch: &Dispatch, bus: &Bus) -> Option<Finding> {
    let bytes = u64::from(access.bytes);
    let outside = |lanes, range: Range<u64>| match (range.end - range.start).checked_sub(bytes) {
        Some(last) => access.lanes_where(lanes, |address| address.wrapping_sub(range.start) > last),
        None => lanes,
    };
    let bounds = |lane: u8| {
        let range = bus.gpuvm.memory().bounds(access.addresses[usize::from(lane)]);
        // The scalar unit loads whole dwords, and compilers round three of them up to four.
        let slack = match (access.scalar, bytes) {
            (false, _) => 0,
            (true, 16) => 4,
            (true, _) => range.end.wrapping_neg() % 4,
        };
        range.start..range.end + slack
    };
    let lanes = match access.segment {
        Segment::Lds => outside(access.lanes, 0..dispatch.registers.lds_bytes.into()),
        Segment::Private { .. } => outside(access.lanes, 0..dispatch.registers.scratch.lane_bytes.into()),
        Segment::Global => {
            // Nearly always, every lane is in the first one's buffer.
            let strays = outside(access.lanes, bounds(lanes_in(access.lanes).next()?));
            lanes_in(strays).fold(0, |mask, lane| mask | outside(1 << lane, bounds(lane)))
        }
    };
    (lanes != 0).then(|| Finding::OutOfBounds(AccessSummary::of(access, lanes), access.bytes))
}

fn arrive(site: &Site, own: &WaveRecord, meeting: &mut Option<Arrival>) -> Option<Finding> {
    let path = || own.calls.iter().map(|&(call, _)| call).chain([site.pc]);
    // Paths are compared from the barrier outwards, since a wave from a snapshot has none of its earlier calls.
    match meeting {
        Some(first) if first.signals == site.signals => {
            (path().rev().zip(first.path.iter().rev()).any(|(own, other)| own != *other))
                .then(|| Finding::BarrierDivergence { own: path().collect(), first: first.clone() })
        }
        _ => {
            *meeting = Some(Arrival { wave: site.point.0, signals: site.signals, path: path().collect() });
            None
        }
    }
}
