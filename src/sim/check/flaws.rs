//! Words for races, undefined values and overruns of arrays.

use super::arrays::Overrun;
use super::data::Flaw;
use super::race::{Cause, Race};
use super::report::{ReportContext, Wording};
use super::undefined::{Misuse, Sink, Source};
use crate::model::{Address, Space, WaveId, printable};
use crate::sim::bus::{AccessSummary, who};
use crate::sim::exec::Segment;
use crate::sim::memory::Memory;
use crate::sim::wave::Wave;

impl Flaw {
    pub fn word(&self, context: &ReportContext, wave: &Wave, memory: &Memory) -> Wording {
        let words = Words { context, wave, memory };
        let wording = |(text, fix)| Wording::new(self.kind(), text, fix);
        match self {
            Self::Race(race) => {
                wording(words.race(race)).access(race.access).other("the other access", race.other_access.pc)
            }
            Self::Overrun(overrun) if overrun.is_next_waves => wording(words.overrun(overrun)),
            Self::Overrun(overrun) => wording(words.overrun(overrun)).access(overrun.access),
            Self::Misuse(misuse) => {
                let wording = wording(words.misuse(misuse)).lanes(misuse.lanes);
                let wording = if misuse.pc == context.pc {
                    wording
                } else {
                    wording.other("the first read", misuse.pc)
                };
                if let Sink::Store(access) = misuse.sink { wording.access(access) } else { wording }
            }
        }
    }
}

struct Words<'a> {
    context: &'a ReportContext<'a>,
    wave: &'a Wave,
    memory: &'a Memory,
}

/// Each gives the text and the fix.
impl Words<'_> {
    fn access(&self, access: &AccessSummary) -> String {
        match access.segment {
            Segment::Global => format!("{} {}", access.subject(), self.memory.describe(access.offset)),
            _ => format!("{} {}", access.subject(), access.address(self.context.wave)),
        }
    }

    fn race(&self, Race { access, other_access, cause }: &Race) -> (String, &'static str) {
        let lanes = other_access.lane.map_or(0, |lane| 1 << lane);
        let other = AccessSummary { direction: other_access.direction, lanes, ..*access }.subject();
        let (own, instruction) = (self.access(access), (self.context.quote)(other_access.pc));
        let wave = self.context.dispatch.wave_info(other_access.wave);
        let between = |what| {
            format!(
                "{own}; with no {what} between, {wave} {} it: {instruction}",
                other.trim_start_matches("the wave ")
            )
        };
        match cause {
            Cause::NoBarrier => (between("barrier"), "put a barrier between the two, or make both atomic"),
            Cause::NoOrder => (
                between("flag or lock"),
                "make both atomic, or give each workgroup its own place: no barrier orders workgroups",
            ),
            Cause::NoFence => (
                between("release fence"),
                "put a fence, such as __threadfence(), before the other wave sets its flag or frees its lock",
            ),
            Cause::LanesDiffer => (
                format!("{own}; in the same instruction, {other} another value there"),
                "let one lane store, or give each lane its own place",
            ),
            Cause::LanesUpdate => (
                format!("{own}; they all read it before, so only one lane's update is kept: {instruction}"),
                "update it with an atomic, or from one lane",
            ),
        }
    }

    fn misuse(&self, &Misuse { sink, lanes, source, pc, lane }: &Misuse) -> (String, &'static str) {
        let used = match sink {
            Sink::Branch => format!("{} a branch by an undefined value", who(lanes, "decide")),
            Sink::Address => format!("{} an undefined value in an address", who(lanes, "use")),
            Sink::Store(access) => format!("{}; the value is undefined", self.access(&access)),
        };
        let in_space = |space, offset: u32| Address { space, offset: offset.into() };
        let (place, fix) = match source {
            Source::Register(register) if register.is_vector() => (
                format!("{} in lane {lane}", register.name(self.wave)),
                "give the variable a value on every path, for every lane",
            ),
            Source::Register(register) => {
                (register.name(self.wave).to_string(), "give the variable a value on every path")
            }
            Source::Lds(offset) => (
                in_space(Space::Lds(self.context.wave), offset).to_string(),
                "write it before a barrier that comes before the read: LDS does not start as zeros",
            ),
            Source::Private(offset) => (
                in_space(Space::Private(self.context.wave, lane), offset).to_string(),
                "give the variable, or that element, a value first",
            ),
            Source::Global(address) => {
                (self.memory.describe(address), "fill the buffer first, with hipMemset or a copy")
            }
        };
        let reader = if pc == self.context.pc { "this instruction".into() } else { (self.context.quote)(pc) };
        (
            format!("{used}. It comes from {place}, which nothing had written when it was read by {reader}"),
            fix,
        )
    }

    fn overrun(
        &self,
        Overrun { access, is_next_waves, left: (name, bytes), entered }: &Overrun,
    ) -> (String, &'static str) {
        let (offset, name, size) = (access.offset as u32, printable(name), bytes.len());
        let place = match offset.checked_sub(bytes.start) {
            Some(byte) => format!("byte {byte} of"),
            None => format!("{} bytes before", bytes.start - offset),
        };
        let entered = entered
            .as_ref()
            .map(|(name, bytes)| format!("; that is byte {} of `{}`", offset - bytes.start, printable(name)));
        let text = format!(
            "{}, {place} `{name}`, which has {size} bytes{}",
            self.access(access),
            entered.unwrap_or_default()
        );
        let next = self.context.dispatch.wave_info(WaveId(self.context.wave.0 + 1));
        let text = if *is_next_waves {
            format!("{next} has already run this instruction, and there {text}")
        } else {
            text
        };
        (text, "bound the index, or make the array longer")
    }
}
