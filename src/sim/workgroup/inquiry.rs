//! Answers the checks' questions by running copies of a workgroup's waves ahead.

use std::ops::Range;

use super::group::Workgroup;
use super::lookahead::Lookahead;
use crate::amdgpu::isa::Inst;
use crate::model::{WaveId, lanes_in};
use crate::sim::check::{Answers, OtherAccess, Purpose, Question, Transfer};
use crate::sim::code::Code;
use crate::sim::exec::{Access, Direction, Outcome, Segment};
use crate::sim::memory::Memory;
use crate::target::Tick;

/// How far another wave is followed in search of the write that a read has overtaken.
const STEPS_TO_WRITE: u32 = 1 << 16;
/// A wave waits if it goes round a loop this often with the same accesses, and each round is this short.
const ROUNDS: usize = 16;
const STEPS_IN_ROUND: u32 = 1 << 10;
/// How far after its load a compare-and-swap may come, and an acquire fence.
const INSTRUCTIONS_TO_SWAP: usize = 128;
const INSTRUCTIONS_TO_FENCE: usize = 6;

pub struct Inquiry<'a> {
    pub group: &'a Workgroup,
    pub memory: &'a Memory,
    pub code: &'a mut Code,
    pub now: Tick,
}

impl Inquiry<'_> {
    pub fn answer(&mut self, question: Question, answers: &mut Answers) {
        match question {
            Question::Alone => unreachable!("only a fork asks that, and gets no answers"),
            Question::Purpose { wave, pc, place } => {
                _ = answers.purposes.insert(pc, self.purpose(wave, pc, place))
            }
            Question::Overtakes { point, pc, bytes } => {
                answers
                    .overtaken
                    .insert(pc, self.coming_write(point.0, bytes).map(|other_access| (point, other_access)));
            }
        }
    }

    fn listing(&self, pc: u64) -> impl Iterator<Item = Inst> {
        self.code.listing(pc, self.group.dispatch.lanes(), self.memory)
    }

    fn purpose(&mut self, wave: WaveId, pc: u64, place: (Segment, u64)) -> Purpose {
        let is_end =
            |name: &str| ["s_barrier", "s_endpgm", "s_setpc"].iter().any(|end| name.starts_with(end));
        let names = self.listing(pc).map(|inst| inst.opcode.operation).take(INSTRUCTIONS_TO_SWAP);
        let names: Vec<_> = names.take_while(|name| !is_end(name)).collect();
        let mut next = names.iter().skip(1).take(INSTRUCTIONS_TO_FENCE);
        let next_in_memory = next.find(|name| !name.starts_with("s_") && !name.starts_with("v_"));
        let acquires = next_in_memory.is_some_and(|name| name.contains("inv")) && names[0].contains("_load");
        // The value that it waits for may be there by now, so others are tried too.
        let changes: [fn(u32) -> u32; 6] =
            [|same| same, |_| 0, |_| 1, |it| it.wrapping_sub(1), |it| it.wrapping_add(1), |it| !it];
        if acquires || changes.into_iter().any(|change| self.waits(wave, place, change).is_some()) {
            Purpose::Flag
        } else if names.iter().any(|name| name.contains("_cmpst") || name.contains("_cmpswap")) {
            Purpose::Guess
        } else {
            Purpose::Data
        }
    }

    /// Whether the wave would keep reading a place, and do nothing new, if `change` altered what it gets there.
    fn waits(
        &mut self,
        wave: WaveId,
        (segment, address): (Segment, u64),
        change: fn(u32) -> u32,
    ) -> Option<()> {
        let index = wave.0.checked_sub(self.group.wave_id(0).0)?;
        let mut ahead = Lookahead::new(self.group, index, self.memory, self.code, self.now)?;
        let reads =
            |access: &Access| access.segment == segment && access.lanes_within(access.lanes, address, 1) != 0;
        let mut rounds = Vec::new();
        while rounds.len() < ROUNDS {
            let (mut pc, mut round) = (0, Vec::new());
            (0..STEPS_IN_ROUND)
                .map_while(|_| {
                    pc = ahead.wave.pc;
                    let went_on = goes_on(&ahead.step(|_, _, _, _| {}));
                    round.extend(shared(&ahead.accesses));
                    went_on.then(|| ahead.accesses.iter().any(reads))
                })
                .find(|&has_read| has_read)?;
            let inst = ahead.inst_at(pc).filter(|inst| !inst.opcode.operation.contains("_cmp"))?;
            let result = Transfer::new(&inst).results.first()?.values_mut(&mut ahead.wave);
            result.iter_mut().for_each(|value| *value = change(*value));
            // The way into the loop may differ from its rounds.
            let is_alike = rounds.len() < 3 || rounds.last() == Some(&round);
            (is_alike && round.iter().all(|(direction, _)| *direction != Direction::Write))
                .then(|| rounds.push(round))?;
        }
        Some(())
    }

    /// A write to these bytes of LDS that another wave of the workgroup will make before its next barrier.
    fn coming_write(&mut self, reader: WaveId, bytes: Range<u64>) -> Option<OtherAccess> {
        let group = self.group;
        let mut others = group
            .residents()
            .filter(|&(index, other)| group.wave_id(index) != reader && !group.in_barrier(other));
        others.find_map(|(index, _)| {
            let mut ahead = Lookahead::new(group, index, self.memory, self.code, self.now)?;
            for _ in 0..STEPS_TO_WRITE {
                let pc = ahead.wave.pc;
                goes_on(&ahead.step(|_, _, _, _| {})).then_some(())?;
                // Atomics on what nothing has written only pass its junk on.
                let writes = ahead
                    .accesses
                    .iter()
                    .filter(|one| (one.segment, one.direction) == (Segment::Lds, Direction::Write));
                let within =
                    |write: &Access| write.lanes_within(write.lanes, bytes.start, bytes.end - bytes.start);
                if let lane @ Some(_) = lanes_in(writes.fold(0, |lanes, write| lanes | within(write))).next()
                {
                    return Some(OtherAccess {
                        wave: group.wave_id(index),
                        lane,
                        direction: Direction::Write,
                        pc,
                    });
                }
            }
            None
        })
    }
}

fn goes_on(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Next | Outcome::Sleep | Outcome::StateChanged)
}

/// The first lane's address in each access that other waves can see.
fn shared(accesses: &[Access]) -> impl Iterator<Item = (Direction, u64)> {
    let shared = accesses.iter().filter(|access| !matches!(access.segment, Segment::Private { .. }));
    shared.map(|access| (access.direction, access.addresses[access.lanes.trailing_zeros() as usize % 64]))
}
