//! Keeps the checks' records, and decides what to report.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::kind::{Checks, Kind};
use super::site::{Point, Site};
use super::{barrier, hazard, lds, limits, registers, wait};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::Inst;
use crate::amdgpu::object::CodeObject;
use crate::model::lanes_in;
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
    wait: wait::Traits,
    hazard: hazard::Traits,
    limits: limits::Traits,
    pattern: Option<lds::Pattern>,
}

#[derive(PartialEq)]
enum Class {
    Call,
    /// It may be a return.
    Jump,
    Barrier,
    End,
    CompareAndSwap,
    Other,
}

impl Traits {
    /// `following` are the instructions after it in memory.
    pub fn new(
        inst: &Inst,
        chip: &'static Chip,
        spec: &Spec,
        lanes: u8,
        following: impl Iterator<Item = Inst>,
    ) -> Self {
        let uses = registers::uses(inst, lanes);
        let class = match inst.opcode.operation {
            "s_swappc_b64" | "s_call_b64" => Class::Call,
            "s_setpc_b64" => Class::Jump,
            "s_barrier" | "s_barrier_signal" | "s_barrier_signal_isfirst" => Class::Barrier,
            "s_endpgm" => Class::End,
            name if name.contains("_cmpst") || name.contains("_cmpswap") => Class::CompareAndSwap,
            _ => Class::Other,
        };
        Self {
            bytes: inst.size as u8,
            class,
            wait: wait::Traits::new(inst, &uses, spec, following),
            hazard: hazard::Traits::new(inst, &uses, chip, lanes),
            limits: limits::Traits::new(inst, &uses),
            pattern: lds::Pattern::new(inst),
        }
    }
}

/// What the checks remember of a wave. It is part of each checkpoint, as is `GroupRecord`.
#[derive(Clone, Default)]
pub struct WaveRecord {
    outstanding: wait::Outstanding,
    hazards: hazard::State,
    /// The wave's registers, once it has run an instruction that was examined.
    given: limits::Counts,
    /// The address of each call that has not returned, and where it returns to.
    calls: Vec<(u64, u64)>,
}

impl WaveRecord {
    #[inline]
    pub fn retire(&mut self, site: &Site, traits: &Traits, next_pc: u64) {
        self.outstanding.retire(&traits.wait, site);
        (self.hazards, self.given) = (traits.hazard.outcome(), limits::Counts::given(site.dispatch));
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
    meetings: barrier::Meetings,
    unfinished: wait::Unfinished,
}

impl GroupRecord {
    /// Whether the instruction's accesses are sound and on record, without their having been listed.
    #[inline]
    pub fn skim(&mut self, site: &Site, traits: &Traits, (wave, own): (&Wave, &WaveRecord)) -> bool {
        let waits_need_them =
            traits.wait.is_exposed || own.outstanding.moves_lds || !self.unfinished.is_empty();
        !waits_need_them
            && traits.pattern.as_ref().is_some_and(|pattern| self.shadow.skim(site, pattern, wave))
    }

    /// The debugger has written these bytes of LDS.
    pub fn initialise(&mut self, bytes: Range<u32>) {
        self.shadow.initialise(bytes);
    }

    pub fn bytes(&self) -> usize {
        self.shadow.bytes() + self.unfinished.bytes()
    }
}

pub enum Finding {
    OutOfBounds(AccessSummary, u32),
    Lds(lds::Flaw),
    MissingWait(wait::Early),
    Hazard(hazard::Violation),
    Excess(limits::Excess),
    BarrierDivergence(barrier::Divergence),
    Nan(u64),
}

impl Finding {
    fn kind(&self) -> Kind {
        match self {
            Self::OutOfBounds(..) | Self::Excess(_) => Kind::OutOfBounds,
            Self::Lds(lds::Flaw::Race(..)) => Kind::LdsRace,
            Self::Lds(lds::Flaw::Uninitialised(..)) => Kind::Uninitialised,
            Self::MissingWait(_) => Kind::MissingWait,
            Self::Hazard(_) => Kind::Hazard,
            Self::BarrierDivergence(_) => Kind::BarrierDivergence,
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
    hazards: hazard::Automaton,
}

impl Checker {
    pub fn new(checks: Checks) -> Self {
        Self { checks, reported: FxHashMap::default(), waived: None, hazards: hazard::Automaton::default() }
    }

    pub fn load_code(&mut self, load_bias: u64, object: &CodeObject) {
        let toolchain = object.toolchain();
        for (address, bytes) in object.code() {
            let start = load_bias.wrapping_add(address);
            self.hazards.load(start..start.saturating_add(bytes.len() as u64), toolchain);
        }
    }

    /// Whether an instruction that does not access memory can run without `examine` and `WaveRecord::retire`.
    /// If so, it is on record. If not, nothing has changed.
    #[inline]
    pub fn passes(&mut self, traits: &Traits, wave: &Wave, record: &mut WaveRecord) -> bool {
        let passes = traits.class == Class::Other
            && !self.checks.has(Kind::Nan)
            && record.outstanding.ignores(&traits.wait, wave)
            && record.given.hold(&traits.limits)
            && self.hazard(traits, record, wave.pc).is_none();
        if passes {
            record.hazards = traits.hazard.outcome();
        }
        passes
    }

    #[inline]
    fn hazard(&mut self, traits: &Traits, record: &WaveRecord, pc: u64) -> Option<hazard::Violation> {
        if self.checks.has(Kind::Hazard) {
            self.hazards.examine(&traits.hazard, record.hazards, pc)
        } else {
            None
        }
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
        let (checks, hazard) = (self.checks, self.hazard(traits, own, site.pc));
        let mut news = Vec::new();
        let mut found = |finding: Option<Finding>| {
            if finding.is_some()
                && alert
                && news.iter().all(|new: &Finding| Some(new.kind()) != finding.as_ref().map(Finding::kind))
            {
                news.extend(finding.filter(|finding| self.is_news(finding.kind(), site, bus.tick)));
            }
        };
        found(traits.limits.excess(wave, site.dispatch, bus.gpuvm.memory()).map(Finding::Excess));
        found(own.outstanding.early_use(&traits.wait, wave, site).map(Finding::MissingWait));
        found(record.unfinished.early_access(site).map(Finding::MissingWait));
        found(hazard.map(Finding::Hazard));
        for access in site.accesses {
            found(out_of_bounds(access, site.dispatch, bus));
            if access.segment == Segment::Lds {
                let flaws = record.shadow.access(access, site, traits.class == Class::CompareAndSwap);
                flaws.into_iter().for_each(|flaw| found(flaw.map(Finding::Lds)));
            }
        }
        traits.pattern.iter().for_each(|pattern| pattern.learn(site.accesses, wave));
        if traits.class == Class::Barrier {
            record.unfinished.arrive(site, &own.outstanding);
            found(record.meetings.arrive(site, &own.calls).map(Finding::BarrierDivergence));
        } else if traits.class == Class::End {
            found(record.meetings.end(site).map(Finding::BarrierDivergence));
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
