//! The checks that follow a kernel's data: races, undefined values, and overruns of arrays.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::arrays::{Arrays, Overrun, Walks};
use super::choice::has_chosen_address;
use super::kind::{Checks, Kind};
use super::layout::{Array, Layout};
use super::question::{Answers, Question};
use super::race::{Cause, DispatchRaces, GroupRaces, Pattern, Race, Races, WaveRaces};
use super::register_id::RegisterId;
use super::runs::Runs;
use super::site::Site;
use super::transfer::Transfer;
use super::undefined::{Bytes, Flow, Misuse, Outputs, Rule, Trials, WaveJunk};
use crate::amdgpu::isa::Inst;
use crate::sim::bus::{AccessSummary, Bus};
use crate::sim::dispatch::Dispatch;
use crate::sim::exec::{Access, Direction, Op, Segment};
use crate::sim::spec::Spec;
use crate::sim::wave::Wave;

/// No kernel has more arguments than this.
const KERNARG_BYTES: u64 = 4096;

pub struct Traits {
    rule: Rule,
    /// Whether it waits for all stores to global memory.
    fences: bool,
    transfer: Option<Box<Transfer>>,
    pattern: Option<Pattern>,
}

impl Traits {
    pub fn new(inst: &Inst, op: &Op, spec: &Spec, lanes: u8) -> Self {
        let stores =
            inst.wait().and_then(|wait| if spec.stores_count_as_loads { wait.vm } else { wait.store });
        Self {
            rule: if op.accesses_memory() { Rule::none() } else { Rule::new(inst, lanes) },
            fences: stores == Some(0),
            transfer: op.accesses_memory().then(|| Box::new(Transfer::new(inst))),
            pattern: Pattern::new(inst),
        }
    }
}

#[derive(Clone, Default)]
pub struct WaveData {
    junk: WaveJunk,
    races: WaveRaces,
}

impl WaveData {
    pub fn launched(wave: &Wave, dispatch: &Dispatch) -> Self {
        Self { junk: WaveJunk::launched(wave, dispatch), ..Self::default() }
    }

    /// Follows an instruction on registers, if it reads nothing undefined and `others_pass`.
    #[inline]
    pub fn passes(&mut self, traits: &Traits, wave: &Wave, others_pass: impl FnOnce() -> bool) -> bool {
        let written = match self.junk.ignores(&traits.rule, wave) {
            true => None,
            false => match self.junk.plain_lanes(&traits.rule, wave) {
                None => return false,
                lanes => lanes,
            },
        };
        if !others_pass() {
            return false;
        }
        if let Some(lanes) = written {
            self.junk.define(&traits.rule.writes, lanes, wave);
        }
        if traits.fences {
            self.races.fence();
        }
        true
    }

    /// The same, or for a read that `GroupData::skim` has found defined.
    #[inline]
    pub fn passes_unlisted(
        &mut self,
        traits: &Traits,
        wave: &Wave,
        others_pass: impl FnOnce() -> bool,
    ) -> bool {
        let Some(transfer) = traits.transfer.as_deref() else {
            return self.passes(traits, wave, others_pass);
        };
        let passes = !transfer.is_d16 && self.junk.are_defined(&transfer.addresses, wave) && others_pass();
        if passes {
            self.junk.define(&transfer.results, wave.exec(), wave);
        }
        passes
    }

    /// A debugger has written these registers in some lanes.
    pub fn define(&mut self, registers: &[RegisterId], lanes: u64, wave: &Wave) {
        self.junk.define(registers, lanes, wave);
    }

    pub fn define_scratch(&mut self, bytes: Range<u64>, lane: u8) {
        self.junk.define_scratch(bytes, lane);
    }

    pub fn bytes(&self) -> usize {
        self.junk.bytes()
    }
}

/// By default all of LDS is defined, as in a workgroup from a snapshot.
#[derive(Clone, Default)]
pub struct GroupData {
    races: GroupRaces,
    lds: Option<Bytes>,
    walks: Walks,
}

impl GroupData {
    pub fn launched() -> Self {
        Self { lds: Some(Bytes::default()), ..Self::default() }
    }

    /// A debugger has written these bytes of LDS.
    pub fn define(&mut self, bytes: Range<u64>) {
        self.lds.iter_mut().for_each(|lds| lds.define_range(Segment::Lds, bytes.clone(), 0));
    }

    pub fn bytes(&self) -> usize {
        self.races.bytes() + self.lds.as_ref().map_or(0, Bytes::bytes)
    }

    /// Records a DS read if it is plainly sound, without its lanes having been listed.
    #[inline]
    pub fn skim(
        &mut self,
        site: &Site,
        traits: &Traits,
        wave: &Wave,
        calls: &[(u64, u64)],
        dispatch: &DispatchRecord,
    ) -> bool {
        let Some(pattern) = &traits.pattern else { return false };
        let Some(span) = self.races.recent_reads.span(site, pattern, wave) else { return false };
        let is_defined = self.lds.as_ref().is_none_or(|lds| {
            let is_defined = |start: u32, end: u32| lds.is_range_defined(start.into()..end.into());
            span.reaches().all(|reach| is_defined(reach.start, reach.end))
                || self
                    .races
                    .recent_reads
                    .starts(site, &span)
                    .all(|start| is_defined(start, start + span.bytes))
        });
        let arrays = dispatch.arrays(&dispatch.layout.lds, site, calls);
        let mut reaches = (0..).step_by(span.bytes.div_ceil(4) as usize).zip(span.reaches());
        let mut stays = |(part, reach): (_, Range<u32>)| {
            self.walks.pass(site, arrays, part, span.lanes, reach.start..reach.end - span.bytes)
        };
        let is_sound = is_defined && (arrays.all.is_empty() || reaches.all(&mut stays));
        drop(reaches);
        is_sound && self.races.put_aside(site, span)
    }
}

/// What the checks remember of a dispatch. Dispatches are not compared with each other.
#[derive(Clone, Default)]
pub struct DispatchRecord {
    races: DispatchRaces,
    pub answers: Answers,
    layout: Arc<Layout>,
    /// By PC, for the accesses that have crossed an array's edge.
    has_chosen_address: FxHashMap<u64, bool>,
    load_bias: u64,
    author: Author,
}

/// Whose a kernel is.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Author {
    #[default]
    User,
    /// It is in no code object, as ROCr's copying kernels are, and may pass on what nothing has written.
    Unknown,
    /// So may HIP's. Their races are not the user's to mend: `__amd_rocclr_initHeap` clears what it then sets, with
    /// no barrier between.
    Runtime,
}

impl DispatchRecord {
    pub fn new(layout: Arc<Layout>, load_bias: u64, author: Author) -> Self {
        Self { layout, load_bias, author, ..Self::default() }
    }

    /// For another thread. `join` takes in what that adds.
    pub fn fork(&self) -> Self {
        Self {
            races: DispatchRaces::deferring(),
            answers: self.answers.clone(),
            layout: self.layout.clone(),
            has_chosen_address: self.has_chosen_address.clone(),
            ..*self
        }
    }

    pub fn is_fork(&self) -> bool {
        self.races.is_deferring()
    }

    /// Returns false, with nothing changed, if the fork's workgroups must run again on one thread.
    pub fn join(&mut self, fork: Self) -> bool {
        self.races.join(fork.races)
    }

    pub fn bytes_not_in(&self, other: Option<&Self>) -> usize {
        self.races.bytes_not_in(other.map_or(&DispatchRaces::default(), |other| &other.races))
    }

    #[inline]
    fn arrays<'a>(&self, all: &'a [Array], site: &Site, calls: &[(u64, u64)]) -> Arrays<'a> {
        let pc = calls.first().map_or(site.pc, |&(call, _)| call).wrapping_sub(self.load_bias);
        Arrays { all, pc, path: calls.iter().fold(0, |path: u64, &(call, _)| path.wrapping_mul(31) ^ call) }
    }
}

pub enum Flaw {
    Race(Race),
    Misuse(Misuse),
    Overrun(Box<Overrun>),
}

impl Flaw {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Race(race) if race.access.segment == Segment::Lds => Kind::LdsRace,
            Self::Race(_) => Kind::GlobalRace,
            Self::Misuse(_) => Kind::Uninitialised,
            Self::Overrun(_) => Kind::OutOfBounds,
        }
    }
}

/// The lanes of an access that are within their segment.
#[inline]
pub fn runs_of<'a>(access: &'a Access, dispatch: &Dispatch) -> Runs<'a> {
    let all = Runs::new(access, access.lanes);
    let size = match access.segment {
        Segment::Global => return all,
        Segment::Lds => dispatch.registers.lds_bytes,
        Segment::Private { .. } => dispatch.registers.scratch.lane_bytes,
    };
    if all.reach().end <= size.into() {
        return all;
    }
    Runs::new(
        access,
        access.lanes_where(access.lanes, |address| address + u64::from(access.bytes) <= size.into()),
    )
}

/// An instruction that is about to run, and all the records that it concerns.
pub struct Data<'a> {
    pub checks: Checks,
    pub site: &'a Site<'a>,
    pub accesses: &'a [Runs<'a>],
    pub op: &'a Op,
    pub traits: &'a Traits,
    pub wave: &'a Wave,
    pub bus: &'a Bus<'a>,
    pub calls: &'a [(u64, u64)],
    pub own: &'a mut WaveData,
    pub group: &'a mut GroupData,
    pub dispatch: &'a mut DispatchRecord,
}

impl Data<'_> {
    #[inline]
    fn flow(&mut self) -> Flow<'_> {
        let DispatchRecord { answers, layout, author, .. } = &*self.dispatch;
        let kernarg = self.site.dispatch.registers.packet.as_ref().map(|packet| packet.kernarg);
        let outputs = Outputs {
            memory: self.bus.gpuvm.memory(),
            kernarg,
            pointees: &layout.pointees,
            are_copies: *author != Author::User,
        };
        Flow {
            site: self.site,
            wave: self.wave,
            own: &mut self.own.junk,
            lds: self.group.lds.as_mut(),
            outputs,
            answers,
        }
    }

    /// It may see the instruction again, before `follow` does.
    #[inline]
    pub fn examine(&mut self, trials: &mut Trials, flaws: &mut Vec<Flaw>) -> Result<(), Question> {
        let (op, traits, accesses) = (self.op, self.traits, self.accesses);
        let Some(transfer) = traits.transfer.as_deref() else {
            if !self.own.junk.ignores(&traits.rule, self.wave) {
                flaws.extend(self.flow().misuse_by(op, &traits.rule, trials).map(Flaw::Misuse));
            }
            return Ok(());
        };
        for &runs in accesses.iter().filter(|runs| runs.lanes != 0) {
            if let Some(race) = self.race(runs, transfer)? {
                flaws.push(Flaw::Race(race));
            }
        }
        for &runs in accesses.iter().filter(|runs| runs.lanes != 0) {
            flaws.extend(self.overrun(runs).map(|overrun| Flaw::Overrun(Box::new(overrun))));
        }
        if self.checks.has(Kind::Uninitialised) {
            flaws.extend(self.flow().misuse_in(transfer, accesses).map(Flaw::Misuse));
        }
        traits.pattern.iter().for_each(|pattern| pattern.learn(self.site.accesses, self.wave));
        Ok(())
    }

    #[inline]
    fn race(&mut self, runs: Runs, transfer: &Transfer) -> Result<Option<Race>, Question> {
        let (site, access) = (self.site, runs.access);
        let is_argument = || {
            site.dispatch
                .registers
                .packet
                .as_ref()
                .is_some_and(|it| runs.address(0).wrapping_sub(it.kernarg) < KERNARG_BYTES)
        };
        if matches!(access.segment, Segment::Private { .. }) || access.scalar && is_argument() {
            return Ok(None);
        }
        // The marks of unfilled memory may be out of date, since a fork's stores are kept apart.
        let loads = access.segment == Segment::Global && access.direction != Direction::Write;
        if loads && self.dispatch.is_fork() && !self.flow().is_defined(runs) {
            return Err(Question::Alone);
        }
        // Flags in either memory order accesses to both.
        let mut race = None;
        if self.dispatch.author != Author::Runtime
            && (self.checks.has(Kind::LdsRace) || self.checks.has(Kind::GlobalRace))
        {
            let DispatchRecord { races: dispatch, answers, .. } = &mut *self.dispatch;
            let mut races =
                Races { own: &mut self.own.races, group: &mut self.group.races, dispatch, answers };
            race = races.access(site, runs, transfer, self.wave, self.bus)?;
        }
        if race.is_none() && access.segment == Segment::Lds && access.direction == Direction::Read {
            // Which of two racing waves goes first is chance, and a missing barrier is the more useful news.
            race = self.flow().overtaken(runs)?.map(|(lanes, other_access)| Race {
                access: AccessSummary::of(access, lanes),
                other_access,
                cause: Cause::NoBarrier,
            });
        }
        Ok(race)
    }

    #[inline]
    fn overrun(&mut self, runs: Runs) -> Option<Overrun> {
        let all = match runs.access.segment {
            Segment::Global => return None,
            Segment::Lds => &self.dispatch.layout.lds,
            Segment::Private { .. } => &self.dispatch.layout.private,
        };
        let arrays = Some(self.dispatch.arrays(all, self.site, self.calls)).filter(|_| !all.is_empty())?;
        let overrun = self.group.walks.examine(self.site, arrays, runs)?;
        let (pc, dispatch, memory) = (self.site.pc, self.site.dispatch, self.bus.gpuvm.memory());
        let find =
            || has_chosen_address(self.wave.chip(), dispatch.lanes(), memory, dispatch.registers.program, pc);
        (!*self.dispatch.has_chosen_address.entry(pc).or_insert_with(find)).then_some(overrun)
    }

    /// The instruction will run now. `meets` says that it signals the barrier.
    #[inline]
    pub fn follow(&mut self, trials: &mut Trials, meets: bool) {
        let (op, traits, accesses) = (self.op, self.traits, self.accesses);
        if traits.fences {
            self.own.races.fence();
        }
        if meets {
            self.group.races.meet(self.site, &self.own.races);
        }
        for Runs { access, .. } in accesses {
            if access.direction == Direction::Write && !matches!(access.segment, Segment::Private { .. }) {
                self.own.races.stored(access.segment, self.site);
            }
        }
        match traits.transfer.as_deref() {
            Some(transfer) if self.checks.has(Kind::Uninitialised) => {
                self.flow().follow_transfer(transfer, accesses)
            }
            None if !self.own.junk.ignores(&traits.rule, self.wave) => {
                self.flow().follow(op, &traits.rule, trials)
            }
            _ => {}
        }
    }
}
