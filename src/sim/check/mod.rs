//! `--check`: finds the bugs that hardware lets pass, before the guilty instruction runs.

mod lds;
mod report;
mod wait;

use std::fmt;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::bus::{Bus, Touch};
use super::code::Instruction;
use super::dispatch::Dispatcher;
use super::exec::{Access, Segment};
use super::spec::Spec;
use super::state::Point;
use super::workgroup::Resident;
use crate::amdgpu::isa::Inst;
use crate::model::{WaveId, lanes_in};
use crate::target::Tick;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    OutOfBounds,
    LdsRace,
    Uninitialised,
    MissingWait,
    BarrierDivergence,
    Nan,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::OutOfBounds,
        Self::LdsRace,
        Self::Uninitialised,
        Self::MissingWait,
        Self::BarrierDivergence,
        Self::Nan,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::LdsRace => "lds-race",
            Self::Uninitialised => "uninitialised",
            Self::MissingWait => "missing-wait",
            Self::BarrierDivergence => "barrier-divergence",
            Self::Nan => "nan",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of kinds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Checks(u8);

impl Checks {
    pub fn any(self) -> bool {
        self.0 != 0
    }

    fn has(self, kind: Kind) -> bool {
        self.0 >> kind as u8 & 1 == 1
    }
}

impl FromIterator<Kind> for Checks {
    fn from_iter<I: IntoIterator<Item = Kind>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |set, kind| set | 1 << kind as u8))
    }
}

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

/// An instruction that a wave is about to run.
pub struct Site<'a> {
    pub id: WaveId,
    /// The wave's, within its workgroup.
    pub index: u8,
    pub pc: u64,
    pub instruction: &'a Instruction,
    pub accesses: &'a [Access],
    pub dispatcher: &'a Dispatcher,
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
    pub fn retire(&mut self, site: &Site, next_pc: u64) {
        let traits = &site.instruction.traits;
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
    wave: WaveId,
    /// How many barriers it had signalled before.
    signals: u64,
    /// The calls that led there, then the barrier. Unoptimised code has one barrier, in a function.
    path: Vec<u64>,
}

impl GroupRecord {
    /// Whether the instruction's accesses are sound and on record, without their having been listed.
    #[inline]
    pub fn skim(&mut self, site: &Site, resident: &Resident) -> bool {
        self.shadow.skim(site, resident)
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
    OutOfBounds(Touch, u32),
    Race(Touch, lds::Stamp),
    /// With the bytes that the first lane reads.
    Uninitialised(Touch, u32),
    MissingWait(wait::Early),
    BarrierDivergence {
        own: Vec<u64>,
        first: Arrival,
    },
    Nan(u64),
}

impl Finding {
    fn kind(&self) -> Kind {
        match self {
            Self::OutOfBounds(..) => Kind::OutOfBounds,
            Self::Race(..) => Kind::LdsRace,
            Self::Uninitialised(..) => Kind::Uninitialised,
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
    #[inline]
    pub fn ignores(&self, instruction: &Instruction, record: &WaveRecord) -> bool {
        let traits = &instruction.traits;
        traits.class == Class::Other && !self.checks.has(Kind::Nan) && record.loads.ignore(&traits.hazards)
    }

    /// Keeps the workgroup's record up to date. Returns the finding to stop for, if `alert`.
    #[inline]
    pub fn examine(
        &mut self,
        site: &Site,
        resident: &Resident,
        record: &mut GroupRecord,
        bus: &Bus,
        alert: bool,
    ) -> Option<Finding> {
        let (checks, traits) = (self.checks, &site.instruction.traits);
        let mut first = None;
        let mut found = |finding: Option<Finding>| {
            if finding.is_some() && alert && first.is_none() {
                first = finding.filter(|finding| self.is_news(finding.kind(), site, resident, bus.tick));
            }
        };
        found(resident.record.loads.early_use(&traits.hazards).map(Finding::MissingWait));
        for access in site.accesses {
            found(out_of_bounds(access, site.dispatcher, bus));
            if access.segment == Segment::Lds {
                record.shadow.access(access, site, resident).into_iter().for_each(&mut found);
            }
        }
        traits.pattern.iter().for_each(|pattern| pattern.learn(site.accesses, &resident.wave));
        if traits.class == Class::Barrier {
            found(arrive(site, resident, &mut record.meeting));
        }
        if checks.has(Kind::Nan) {
            found(
                Some(site.instruction.op.new_nans(&resident.wave))
                    .filter(|&lanes| lanes != 0)
                    .map(Finding::Nan),
            );
        }
        first
    }

    #[cold]
    fn is_news(&mut self, kind: Kind, site: &Site, resident: &Resident, now: Tick) -> bool {
        let point = (site.id, resident.retired);
        let news = self.checks.has(kind)
            && self.waived != Some(point)
            && self.reported.entry((kind, site.pc)).or_insert((point, now)).0 == point;
        if news {
            self.waived = Some(point);
        }
        news
    }

    /// The machine has moved through history, so no wave is being resumed from a report.
    pub fn rearm(&mut self) {
        self.waived = None;
    }

    pub fn discard_after(&mut self, now: Tick) {
        self.reported.retain(|_, (_, tick)| *tick <= now);
    }
}

fn out_of_bounds(access: &Access, dispatcher: &Dispatcher, bus: &Bus) -> Option<Finding> {
    let bytes = u64::from(access.bytes);
    let outside = |lanes, range: Range<u64>| match (range.end - range.start).checked_sub(bytes) {
        Some(last) => access.lanes_where(lanes, |address| address.wrapping_sub(range.start) > last),
        None => lanes,
    };
    let bounds = |lane: u8| {
        let range =
            bus.memory.nearest(access.addresses[usize::from(lane)]).map_or(0..0, |near| near.range.clone());
        // The scalar unit loads whole dwords, and compilers round three of them up to four.
        let slack = match (access.scalar, bytes) {
            (false, _) => 0,
            (true, 16) => 4,
            (true, _) => range.end.wrapping_neg() % 4,
        };
        range.start..range.end + slack
    };
    let lanes = match access.segment {
        Segment::Lds => outside(access.lanes, 0..dispatcher.lds_bytes.into()),
        Segment::Private { .. } => outside(access.lanes, 0..dispatcher.private_bytes.into()),
        Segment::Global => {
            // Nearly always, every lane is in the first one's buffer.
            let strays = outside(access.lanes, bounds(lanes_in(access.lanes).next()?));
            lanes_in(strays).fold(0, |mask, lane| mask | outside(1 << lane, bounds(lane)))
        }
    };
    (lanes != 0).then(|| Finding::OutOfBounds(Touch::of(access, lanes), access.bytes))
}

fn arrive(site: &Site, resident: &Resident, meeting: &mut Option<Arrival>) -> Option<Finding> {
    let path = || resident.record.calls.iter().map(|&(call, _)| call).chain([site.pc]);
    match meeting {
        Some(first) if first.signals == resident.signals => (!path().eq(first.path.iter().copied()))
            .then(|| Finding::BarrierDivergence { own: path().collect(), first: first.clone() }),
        _ => {
            *meeting = Some(Arrival { wave: site.id, signals: resident.signals, path: path().collect() });
            None
        }
    }
}
