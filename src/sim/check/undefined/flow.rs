//! How undefined bits pass through an instruction, and whether it depends on them.

use super::bytes::Bytes;
use super::junk::{Junk, Source};
use super::padding::Outputs;
use super::registers::Registers;
use super::rule::{Effect, Reach, Rule};
use super::trial::Trials;
use crate::model::lanes_in;
use crate::sim::bus::AccessSummary;
use crate::sim::check::question::{Answers, OtherAccess, Purpose, Question};
use crate::sim::check::register_id::RegisterId;
use crate::sim::check::runs::Runs;
use crate::sim::check::site::Site;
use crate::sim::check::transfer::Transfer;
use crate::sim::dispatch::Dispatch;
use crate::sim::exec::{Direction, Op, Segment};
use crate::sim::wave::Wave;

/// The widest access for one lane, of `s_load_b512`.
const MOST_BYTES: usize = 64;

pub struct Misuse {
    pub sink: Sink,
    /// None for a scalar instruction.
    pub lanes: u64,
    /// Where the first lane's value came from, and the instruction and the lane that read it there.
    pub source: Source,
    pub pc: u64,
    pub lane: u8,
}

#[derive(Clone, Copy)]
pub enum Sink {
    Branch,
    Address,
    Store(AccessSummary),
}

impl Misuse {
    fn new(sink: Sink, lanes: u64, Junk { source, pc, lane, .. }: Junk) -> Self {
        Self { sink, lanes, source, pc, lane }
    }
}

/// By default all of a wave is defined, as in one from a snapshot.
#[derive(Clone, Default)]
pub struct WaveJunk {
    registers: Registers,
    scratch: Option<Bytes>,
}

#[inline]
fn every_lane(wave: &Wave) -> u64 {
    u64::MAX >> (64 - wave.lanes())
}

impl WaveJunk {
    pub fn launched(wave: &Wave, dispatch: &Dispatch) -> Self {
        Self { registers: Registers::launched(wave, dispatch), scratch: Some(Bytes::default()) }
    }

    pub fn bytes(&self) -> usize {
        self.registers.bytes() + self.scratch.as_ref().map_or(0, Bytes::bytes)
    }

    /// Whether the instruction has nothing to do with undefined bits.
    #[inline]
    pub fn ignores(&self, rule: &Rule, wave: &Wave) -> bool {
        !self.registers.undefined.meets(&rule.touched) && !wave.mode.gpr_index
    }

    /// The lanes that the instruction writes, if all that it reads is defined.
    #[inline]
    pub fn plain_lanes(&self, rule: &Rule, wave: &Wave) -> Option<u64> {
        let (read, written) = rule.lanes(wave);
        (!rule.is_indexed(wave) && self.registers.lanes_of(&rule.reads) & read & every_lane(wave) == 0)
            .then_some(written)
    }

    #[inline]
    pub fn are_defined(&self, registers: &[RegisterId], wave: &Wave) -> bool {
        self.registers.lanes_of(registers) & wave.exec() == 0
    }

    /// A write of 16 bits counts for the whole register, so that code on halves keeps to this path.
    #[inline]
    pub fn define(&mut self, registers: &[RegisterId], lanes: u64, wave: &Wave) {
        registers.iter().for_each(|&register| self.registers.define(register, lanes, every_lane(wave)));
    }

    pub fn define_scratch(&mut self, bytes: std::ops::Range<u64>, lane: u8) {
        self.scratch
            .iter_mut()
            .for_each(|scratch| scratch.define_range(Segment::Private { base: 0 }, bytes.clone(), lane));
    }
}

/// One instruction of a wave, and the memories that it reaches.
pub struct Flow<'a> {
    pub site: &'a Site<'a>,
    pub wave: &'a Wave,
    pub own: &'a mut WaveJunk,
    /// `None` if all is defined.
    pub lds: Option<&'a mut Bytes>,
    pub outputs: Outputs<'a>,
    pub answers: &'a Answers,
}

// Instructions on registers.
impl Flow<'_> {
    #[inline]
    fn get(&self, register: RegisterId, lane: u8) -> Junk {
        self.own.registers.get(register, lane, self.site.pc)
    }

    /// The junk that a result in this lane most likely comes from.
    fn cause(&self, rule: &Rule, lane: u8) -> Junk {
        let read = rule.lanes(self.wave).0 & every_lane(self.wave);
        let junk_in = |lanes: u64| {
            let first = |&register: &RegisterId| {
                Some(self.get(register, lanes_in(self.own.registers.lanes(register) & lanes).next()?))
            };
            rule.reads.iter().filter_map(first).min_by_key(|junk| !junk.is_computed)
        };
        junk_in(1 << lane & read).or_else(|| junk_in(read)).unwrap_or(Junk::NONE)
    }

    #[inline]
    pub fn misuse_by(&self, op: &Op, rule: &Rule, trials: &mut Trials) -> Option<Misuse> {
        let steers = rule.effect == Effect::Branches || rule.writes.iter().any(|register| register.is_exec());
        if !steers || self.own.plain_lanes(rule, self.wave).is_some() {
            return None;
        }
        if rule.effect == Effect::Branches {
            // A mask with one bit that is surely set is not zero.
            let is_set = |&half: &RegisterId| {
                half.value(self.wave, 0).is_some_and(|it| it & !self.get(half, 0).bits != 0)
            };
            let is_decided = rule.reads.first() == Some(&RegisterId::VCC) && rule.reads.iter().any(is_set);
            let junk = self.cause(rule, 0).any().filter(|_| !is_decided && self.wave.exec() != 0)?;
            return Some(Misuse::new(Sink::Branch, 0, junk));
        }
        let differences = rule.writes.iter().zip(trials.run(op, rule, self.wave, &self.own.registers));
        let halves = differences.filter(|(register, _)| register.is_exec());
        let lanes = halves.fold(0, |lanes, (half, bits)| lanes | u64::from(bits[0]) << (32 * (half.0 % 2)));
        let lanes = lanes & every_lane(self.wave);
        Some(Misuse::new(Sink::Branch, lanes, self.cause(rule, lanes_in(lanes).next()?).any()?))
    }

    #[inline]
    pub fn follow(&mut self, op: &Op, rule: &Rule, trials: &mut Trials) {
        match self.own.plain_lanes(rule, self.wave) {
            Some(lanes) => self.own.define(&rule.writes, lanes, self.wave),
            None if rule.is_indexed(self.wave) => self.spread(op, &rule.indexed(self.wave), trials),
            None => self.spread(op, rule, trials),
        }
    }

    fn spread(&mut self, op: &Op, rule: &Rule, trials: &mut Trials) {
        let (read, written) = rule.lanes(self.wave);
        let is_plain = self.own.registers.lanes_of(&rule.reads) & read & every_lane(self.wave) == 0;
        if is_plain || matches!(rule.effect, Effect::Branches | Effect::Controls) {
            return self.own.define(&rule.writes, written, self.wave);
        }
        let lanes_of = |register: RegisterId| {
            lanes_in(if register.is_vector() { written & every_lane(self.wave) } else { 1 })
        };
        let mut results = Vec::new();
        if rule.is_copy || !matches!(rule.reach, Reach::Active | Reach::Every) {
            for (&to, &from) in rule.writes.iter().zip(&rule.reads) {
                let source = |lane: u8| if rule.is_copy { lane } else { read.trailing_zeros() as u8 };
                results.extend(lanes_of(to).map(|lane| (to, lane, self.get(from, source(lane)))));
            }
        } else {
            for (&to, bits) in rule.writes.iter().zip(trials.run(op, rule, self.wave, &self.own.registers)) {
                for lane in lanes_of(to) {
                    let (bits, mut junk) = (bits[usize::from(lane)], Junk::NONE);
                    if bits != 0 {
                        // A lane mask's bits stand for lanes.
                        junk =
                            self.cause(rule, if to.is_vector() { lane } else { bits.trailing_zeros() as u8 });
                        junk.is_computed |= rule.effect == Effect::Computes;
                    }
                    results.push((to, lane, junk.with_bits(bits)));
                }
            }
        }
        results.into_iter().for_each(|(register, lane, junk)| self.own.registers.set(register, lane, junk));
    }
}

// Instructions on memory. `accesses` has only the lanes that are within their segment.
impl Flow<'_> {
    #[inline]
    fn bytes(&self, segment: Segment) -> Option<&Bytes> {
        if segment == Segment::Lds { self.lds.as_deref() } else { self.own.scratch.as_ref() }
    }

    #[inline]
    pub fn is_defined(&self, runs: Runs) -> bool {
        match runs.access.segment {
            Segment::Global => {
                let memory = self.outputs.memory;
                !memory.has_unfilled()
                    || !runs.thinned().iter().fold(false, |any, run| any | memory.any_unfilled(run.bytes))
            }
            segment => self.bytes(segment).is_none_or(|bytes| bytes.is_defined(runs)),
        }
    }

    /// One of a lane's bytes in memory.
    #[inline]
    fn held(&self, runs: Runs, lane: u8, byte: u32) -> Junk {
        let (address, pc) = (runs.address(lane) + u64::from(byte), self.site.pc);
        match runs.access.segment {
            Segment::Global if self.outputs.memory.is_unfilled(address & !3) => {
                Junk::new(0xff, Source::Global(address), pc, lane)
            }
            Segment::Global => Junk::NONE,
            segment => self.bytes(segment).map_or(Junk::NONE, |bytes| bytes.get(segment, address, lane, pc)),
        }
    }

    /// One of the bytes that a lane stores.
    #[inline]
    fn given(&self, transfer: &Transfer, runs: Runs, lane: u8, byte: u32) -> Junk {
        let Some((register, bit)) = transfer.source(runs.access, byte) else { return Junk::NONE };
        let junk = self.get(register, lane);
        junk.with_bits(junk.bits >> bit & 0xff)
    }

    /// For a read of LDS: the lanes that find nothing written only because they came before this access.
    #[inline]
    pub fn overtaken(&self, runs: Runs) -> Result<Option<(u64, OtherAccess)>, Question> {
        if self.is_defined(runs) {
            return Ok(None);
        }
        let (&Site { point, pc, .. }, bytes) = (self.site, runs.access.bytes);
        let lanes = || {
            let is_undefined = |&lane: &u8| (0..bytes).any(|byte| self.held(runs, lane, byte).bits != 0);
            lanes_in(runs.lanes).filter(is_undefined).fold(0u64, |lanes, lane| lanes | 1 << lane)
        };
        let Some(answer) = self.answers.overtaken.get(&pc) else {
            let start = runs.address(lanes().trailing_zeros() as u8);
            return Err(Question::Overtakes { point, pc, bytes: start..start + u64::from(bytes) });
        };
        // `load` needs that too.
        let place = (Segment::Lds, runs.address(runs.lanes.trailing_zeros() as u8));
        let is_data = bytes != 4 || self.answers.purpose(point.0, pc, place)? == Purpose::Data;
        Ok(answer
            .filter(|&(asker, _)| asker == point && is_data)
            .map(|(_, other_access)| (lanes(), other_access)))
    }

    #[inline]
    pub fn misuse_in(&self, transfer: &Transfer, accesses: &[Runs]) -> Option<Misuse> {
        let lanes = self.own.registers.lanes_of(&transfer.addresses) & self.wave.exec();
        if let Some(lane) = lanes_in(lanes).next() {
            let junk = transfer.addresses.iter().find_map(|&register| self.get(register, lane).any())?;
            let is_scalar = accesses.iter().any(|runs| runs.access.scalar);
            return Some(Misuse::new(Sink::Address, if is_scalar { 0 } else { lanes }, junk));
        }
        let leaves =
            |runs: &&Runs| runs.access.segment == Segment::Global && runs.access.direction != Direction::Read;
        accesses.iter().filter(leaves).find_map(|&runs| self.stored_junk(transfer, runs))
    }

    #[inline]
    fn stored_junk(&self, transfer: &Transfer, runs: Runs) -> Option<Misuse> {
        let access = runs.access;
        // An update of memory that nothing has filled leaves junk there, which no longer looks it.
        let updates = access.direction == Direction::Atomic && !transfer.swaps && !self.is_defined(runs);
        let suspects =
            if updates { runs.lanes } else { runs.lanes & self.own.registers.lanes_of(&transfer.data) };
        if suspects == 0 {
            return None;
        }
        let mut guilty = lanes_in(suspects).filter_map(|lane| {
            let mut bytes = [Junk::NONE; 16];
            let bytes = &mut bytes[..(access.bytes as usize).min(16)];
            for (byte, junk) in (0..).zip(bytes.iter_mut()) {
                *junk = self.given(transfer, runs, lane, byte).or(if updates {
                    self.held(runs, lane, byte)
                } else {
                    Junk::NONE
                });
            }
            let byte = match access.direction {
                Direction::Atomic => bytes.iter().position(|junk| junk.bits != 0),
                _ => self.outputs.first_member(runs, lane, bytes),
            };
            let is_copy =
                |&byte: &usize| self.outputs.are_copies && matches!(bytes[byte].source, Source::Global(_));
            byte.filter(|byte| !is_copy(byte)).map(|byte| (lane, byte, bytes[byte]))
        });
        let (first, byte, junk) = guilty.next()?;
        let mut summary =
            AccessSummary::of(access, guilty.fold(1 << first, |lanes, (lane, ..)| lanes | 1 << lane));
        summary.offset += byte as u64;
        Some(Misuse::new(Sink::Store(summary), summary.lanes, junk))
    }

    #[inline]
    pub fn follow_transfer(&mut self, transfer: &Transfer, accesses: &[Runs]) {
        let mut loaded = Vec::new();
        if transfer.is_d16 {
            self.keep_other_half(transfer, &mut loaded);
        }
        for &runs in accesses {
            let direction = runs.access.direction;
            if !transfer.results.is_empty()
                && transfer.is_plain
                && !transfer.compares
                && !self.is_defined(runs)
            {
                self.load(transfer, runs, &mut loaded);
            }
            if direction != Direction::Read && runs.access.segment != Segment::Global {
                self.store(transfer, runs);
            } else if direction != Direction::Read {
                // A page that is marked only when first asked about must be asked about before it is written.
                self.is_defined(runs);
            }
        }
        self.own.define(&transfer.results, self.wave.exec(), self.wave);
        for (register, lane, junk) in loaded {
            let junk = self.get(register, lane).or(junk);
            self.own.registers.set(register, lane, junk);
        }
    }

    fn keep_other_half(&self, transfer: &Transfer, loaded: &mut Vec<(RegisterId, u8, Junk)>) {
        let Some(&register) = transfer.results.first().filter(|&&it| self.own.registers.has_details(it))
        else {
            return;
        };
        for lane in lanes_in(self.own.registers.lanes(register) & self.wave.exec()) {
            let old = self.get(register, lane);
            loaded.push((register, lane, old.with_bits(old.bits & !(0xffff << transfer.shift))));
        }
    }

    #[cold]
    fn load(&self, transfer: &Transfer, runs: Runs, loaded: &mut Vec<(RegisterId, u8, Junk)>) {
        let bytes = runs.access.bytes.min(MOST_BYTES as u32);
        let is_guess = self.answers.purposes.get(&self.site.pc) == Some(&Purpose::Guess);
        for (first, &register) in
            (0..bytes).step_by(4).zip(transfer.results.iter().skip(runs.access.first_dword))
        {
            for lane in lanes_in(runs.lanes) {
                let mut junk = (0..bytes.min(4)).fold(Junk::NONE, |all, byte| {
                    let junk = self.held(runs, lane, first + byte);
                    all.or(junk.with_bits(junk.bits << (8 * byte)))
                });
                if transfer.is_signed && bytes < 4 {
                    let (spare, width) = (32 - 8 * bytes, if transfer.is_d16 { 0xffff } else { u32::MAX });
                    junk.bits = ((junk.bits << spare) as i32 >> spare) as u32 & width;
                }
                // An atomic on part of a dword compares all of it, but ends the same whatever the rest holds.
                if junk.bits != 0 && (!is_guess || junk.bits == u32::MAX) {
                    loaded.push((register, lane, junk.with_bits(junk.bits << transfer.shift)));
                }
            }
        }
    }

    /// To LDS or scratch. An update leaves undefined what was.
    #[inline]
    fn store(&mut self, transfer: &Transfer, runs: Runs) {
        let (segment, is_update) =
            (runs.access.segment, runs.access.direction == Direction::Atomic && !transfer.swaps);
        let (pc, WaveJunk { registers, scratch }) = (self.site.pc, &mut *self.own);
        let Some(bytes) = (if segment == Segment::Lds { self.lds.as_deref_mut() } else { scratch.as_mut() })
        else {
            return;
        };
        if !is_update {
            bytes.define(runs);
        }
        for lane in lanes_in(registers.lanes_of(&transfer.data) & runs.lanes) {
            for byte in 0..runs.access.bytes {
                let Some((register, bit)) = transfer.source(runs.access, byte) else { continue };
                let junk = registers.get(register, lane, pc);
                if junk.bits >> bit & 0xff != 0 {
                    bytes.set(
                        segment,
                        runs.address(lane) + u64::from(byte),
                        lane,
                        junk.with_bits(junk.bits >> bit),
                    );
                }
            }
        }
    }
}
