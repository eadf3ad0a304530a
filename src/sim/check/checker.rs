//! Keeps the checks' records, and decides what to report.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::data::{self, Data, DispatchRecord, GroupData, WaveData, runs_of};
use super::kind::{Checks, Kind};
use super::question::Question;
use super::runs::{Run, Runs};
use super::site::{Point, Site};
use super::undefined::Trials;
use super::{barrier, hazard, limits, registers, wait};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::Inst;
use crate::amdgpu::object::CodeObject;
use crate::model::lanes_in;
use crate::sim::bus::{AccessSummary, Bus};
use crate::sim::exec::{Op, Segment};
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
    data: data::Traits,
}

#[derive(PartialEq)]
enum Class {
    Call,
    /// It may be a return.
    Jump,
    Barrier,
    End,
    Other,
}

impl Traits {
    pub fn new(
        (inst, op): (&Inst, &Op),
        chip: &'static Chip,
        spec: &Spec,
        lanes: u8,
        nearby: wait::Nearby,
    ) -> Self {
        let uses = registers::uses(inst, lanes);
        let class = match inst.opcode.operation {
            "s_swappc_b64" | "s_call_b64" => Class::Call,
            "s_setpc_b64" => Class::Jump,
            "s_barrier" | "s_barrier_signal" | "s_barrier_signal_isfirst" => Class::Barrier,
            "s_endpgm" => Class::End,
            _ => Class::Other,
        };
        Self {
            bytes: inst.size as u8,
            class,
            wait: wait::Traits::new(inst, &uses, spec, nearby),
            hazard: hazard::Traits::new(inst, &uses, chip, lanes),
            limits: limits::Traits::new(inst, &uses),
            data: data::Traits::new(inst, op, spec, lanes),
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
    pub data: WaveData,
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
    /// Whether its waves' records have been set up for their launch, or are known to lack it.
    pub has_begun: bool,
    pub data: GroupData,
    arrivals: barrier::Arrivals,
    unfinished: wait::Unfinished,
}

impl GroupRecord {
    /// Whether the instruction's accesses are sound and on record, without their having been listed.
    #[inline]
    pub fn skim(
        &mut self,
        site: &Site,
        traits: &Traits,
        (wave, own): (&Wave, &WaveRecord),
        dispatch: &DispatchRecord,
    ) -> bool {
        let waits_need_them =
            traits.wait.is_exposed || own.outstanding.moves_lds || !self.unfinished.is_empty();
        !waits_need_them && self.data.skim(site, &traits.data, wave, &own.calls, dispatch)
    }

    pub fn bytes(&self) -> usize {
        self.data.bytes() + self.unfinished.bytes()
    }
}

pub enum Finding {
    OutOfBounds(AccessSummary, u32),
    Data(data::Flaw),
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
            Self::Data(flaw) => flaw.kind(),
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
    trials: Trials,
}

impl Checker {
    pub fn new(checks: Checks) -> Self {
        Self {
            checks,
            reported: FxHashMap::default(),
            waived: None,
            hazards: hazard::Automaton::default(),
            trials: Trials::default(),
        }
    }

    /// For another thread. All that it finds is news to it.
    pub fn fork(&self) -> Self {
        Self { hazards: self.hazards.clone(), ..Self::new(self.checks) }
    }

    /// Whether registers, LDS and scratch start undefined.
    pub fn follows_values(&self) -> bool {
        self.checks.has(Kind::Uninitialised)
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
        let state = record.hazards;
        let passes = traits.class == Class::Other
            && !self.checks.has(Kind::Nan)
            && record.outstanding.ignores(&traits.wait, wave)
            && record.given.hold(&traits.limits)
            && record.data.passes(&traits.data, wave, || self.hazard(traits, state, wave.pc).is_none());
        if passes {
            record.hazards = traits.hazard.outcome();
        }
        passes
    }

    /// The same for one that has no accesses to show, such as a wait or a skimmed read, but must still be retired.
    #[inline]
    pub fn passes_unlisted(
        &mut self,
        site: &Site,
        traits: &Traits,
        wave: &Wave,
        record: &mut WaveRecord,
    ) -> bool {
        let state = record.hazards;
        traits.class == Class::Other
            && !self.checks.has(Kind::Nan)
            && record.given.hold(&traits.limits)
            && record.outstanding.early_use(&traits.wait, wave, site).is_none()
            && record
                .data
                .passes_unlisted(&traits.data, wave, || self.hazard(traits, state, site.pc).is_none())
    }

    #[inline]
    fn hazard(&mut self, traits: &Traits, state: hazard::State, pc: u64) -> Option<hazard::Violation> {
        if self.checks.has(Kind::Hazard) { self.hazards.examine(&traits.hazard, state, pc) } else { None }
    }

    /// Keeps the workgroup's record up to date. Returns the findings to stop for, if `alert`.
    /// It sees an instruction again after it has stopped for it, or has asked about it.
    #[inline]
    pub fn examine(
        &mut self,
        site: &Site,
        (op, traits): (&Op, &Traits),
        (wave, own): (&Wave, &mut WaveRecord),
        (record, dispatch): (&mut GroupRecord, &mut DispatchRecord),
        bus: &Bus,
        alert: bool,
    ) -> Result<Vec<Finding>, Question> {
        let (checks, hazard) = (self.checks, self.hazard(traits, own.hazards, site.pc));
        let (one, several): (_, Vec<_>);
        let accesses: &[Runs] = match site.accesses {
            [] => &[],
            [access] => {
                one = [runs_of(access, site.dispatch)];
                &one[..]
            }
            all => {
                several = all.iter().map(|access| runs_of(access, site.dispatch)).collect();
                &several
            }
        };
        let (calls, group) = (&own.calls[..], &mut record.data);
        let mut data = Data {
            checks,
            site,
            accesses,
            op,
            traits: &traits.data,
            wave,
            bus,
            calls,
            own: &mut own.data,
            group,
            dispatch,
        };
        let (mut news, mut flaws) = (Vec::new(), Vec::new());
        data.examine(&mut self.trials, &mut flaws)?;
        let mut found = |finding: Finding| news.push(finding);
        if let Some(excess) = traits.limits.excess(wave, site.dispatch, bus.gpuvm.memory()) {
            found(Finding::Excess(excess));
        }
        if let Some(early) = own.outstanding.early_use(&traits.wait, wave, site) {
            found(Finding::MissingWait(early));
        }
        if let Some(early) = record.unfinished.early_access(site) {
            found(Finding::MissingWait(early));
        }
        if let Some(violation) = hazard {
            found(Finding::Hazard(violation));
        }
        accesses.iter().filter_map(|&runs| out_of_bounds(runs, bus)).for_each(&mut found);
        flaws.into_iter().map(Finding::Data).for_each(&mut found);
        if traits.class == Class::Barrier {
            record.unfinished.arrive(site, &own.outstanding);
            news.extend(record.arrivals.arrive(site, &own.calls).map(Finding::BarrierDivergence));
        } else if traits.class == Class::End {
            news.extend(record.arrivals.end(site).map(Finding::BarrierDivergence));
        }
        if checks.has(Kind::Nan) {
            news.extend(Some(op.new_nans(wave)).filter(|&lanes| lanes != 0).map(Finding::Nan));
        }
        if !news.is_empty() {
            let mut kinds = Vec::new();
            news.retain(|finding| {
                let kind = finding.kind();
                let is_first = !kinds.contains(&kind);
                kinds.push(kind);
                alert && is_first && self.is_news(kind, site, bus.tick)
            });
        }
        if news.is_empty() {
            data.follow(&mut self.trials, traits.class == Class::Barrier);
        } else {
            self.waived = Some(site.point);
        }
        Ok(news)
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

#[inline]
fn out_of_bounds(runs: Runs, bus: &Bus) -> Option<Finding> {
    let access = runs.access;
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
        Segment::Global => {
            // Nearly always, every lane is in the first one's buffer.
            let first = bounds(lanes_in(access.lanes).next()?);
            let is_within = |run: Run| first.start <= run.bytes.start && run.bytes.end <= first.end;
            let strays = if runs.thinned().iter().all(is_within) { 0 } else { outside(access.lanes, first) };
            lanes_in(strays).fold(0, |mask, lane| mask | outside(1 << lane, bounds(lane)))
        }
        _ => access.lanes & !runs.lanes,
    };
    (lanes != 0).then(|| Finding::OutOfBounds(AccessSummary::of(access, lanes), access.bytes))
}
