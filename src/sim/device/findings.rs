//! Puts a check's finding into words.

use super::gpu::Device;
use crate::model::{Reason, Stop, WaveId, lanes_in};
use crate::sim::bus::{AccessSummary, who};
use crate::sim::check::{Finding, Flaw, Kind, Queue};
use crate::sim::exec::{Direction, Outcome, Segment};
use crate::sim::workgroup::{Lookahead, Workgroup};

/// How far another wave is followed in search of the write that a read has overtaken.
const LOOKAHEAD: u32 = 1 << 16;

/// The other side of a race.
struct Rival {
    wave: WaveId,
    lane: u8,
    direction: Direction,
    pc: u64,
}

impl Device {
    /// The stop for what a check has found in the next instruction of a wave.
    pub(super) fn explain(&mut self, id: WaveId, finding: Finding) -> Stop {
        let (group, index) = self.state.group(id).expect("a check holds its wave back");
        let (group, dispatch) = (&group.clone(), &group.dispatch.clone());
        let wave = &group.resident(index).expect("a check holds its wave back").wave;
        let (pc, exec) = (wave.pc, wave.exec());
        let stop = |kind: Kind, text: String, lanes, access: Option<AccessSummary>| Stop {
            reason: Reason::Check,
            detail: format!("{kind}: {text}"),
            instruction: Some(pc),
            lanes,
            address: access.map(|access| access.address(id)),
        };
        let (kind, text, access) = match finding {
            Finding::OutOfBounds(access, bytes) => {
                let what = access.describe(id, dispatch, self.memory());
                let unmapped =
                    access.segment == Segment::Global && self.memory().nearest(access.offset).is_none();
                let place = if unmapped { ", which is near no buffer" } else { "" };
                (Kind::OutOfBounds, format!("{what}{place}; a {bytes}-byte access"), access)
            }
            Finding::Lds(Flaw::Race(access, stamp)) => {
                let (wave, pc) = (group.wave_id(stamp.index.into()), pc >> 32 << 32 | u64::from(stamp.pc));
                let rival = Rival { wave, lane: stamp.lane, direction: stamp.direction(), pc };
                (Kind::LdsRace, self.race(group, id, access, &rival), access)
            }
            // Which of two racing waves goes first is chance, and a missing barrier is the more useful news.
            Finding::Lds(Flaw::Uninitialised(access, bytes)) => {
                match self.coming_write(group, index, access.offset, bytes) {
                    Some(rival) => (Kind::LdsRace, self.race(group, id, access, &rival), access),
                    None => {
                        let text =
                            format!("{} {}, which nothing has written", access.subject(), access.address(id));
                        (Kind::Uninitialised, text, access)
                    }
                }
            }
            Finding::MissingWait(early) => {
                let counter = match early.queue {
                    Queue::Vector => "vmcnt (loadcnt)",
                    Queue::Lds => "lgkmcnt (dscnt)",
                    Queue::Scalar => "lgkmcnt (kmcnt)",
                };
                let (register, load) = (early.register(), self.quote(group, early.load_pc));
                let text = format!(
                    "{} {register} before a wait on {counter} covers its load, {load}",
                    who(exec, "use")
                );
                return stop(Kind::MissingWait, text, exec, None);
            }
            Finding::BarrierDivergence { own, first } => {
                let forks = own.iter().zip(&first.path).find(|(own, other)| own != other);
                let (own, other) = forks.map_or((pc, pc), |(own, other)| (*own, *other));
                let [own, other] = [own, other].map(|pc| self.symbols.describe(pc));
                let rival = dispatch.wave_info(first.wave);
                let text = format!(
                    "{} the barrier at {own}, but {rival} is in the one at {other}",
                    who(exec, "enter")
                );
                return stop(Kind::BarrierDivergence, text, exec, None);
            }
            Finding::Nan(lanes) => {
                return stop(
                    Kind::Nan,
                    format!("{} a NaN from inputs that are not", who(lanes, "make")),
                    lanes,
                    None,
                );
            }
        };
        stop(kind, text, access.lanes, Some(access))
    }

    fn race(&self, group: &Workgroup, id: WaveId, access: AccessSummary, rival: &Rival) -> String {
        let other = AccessSummary { direction: rival.direction, lanes: 1 << rival.lane, ..access };
        let instruction = self.quote(group, rival.pc);
        format!(
            "{} {}; with no barrier between, {} {} it: {instruction}",
            access.subject(),
            access.address(id),
            group.dispatch.wave_info(rival.wave),
            other.subject(),
        )
    }

    /// An instruction, and where it is.
    fn quote(&self, group: &Workgroup, pc: u64) -> String {
        let text = self
            .code
            .disassemble(pc, group.dispatch.lanes(), self.memory())
            .map(|(_, text)| text)
            .unwrap_or_default();
        format!("`{text}` at {}", self.symbols.describe(pc))
    }

    /// A write to these bytes of LDS that another wave of the workgroup will make before its next barrier.
    fn coming_write(&mut self, group: &Workgroup, own: u32, offset: u64, bytes: u32) -> Option<Rival> {
        let mut others = group.residents().filter(|&(index, other)| index != own && !group.in_barrier(other));
        others.find_map(|(index, _)| {
            let wave = group.wave_id(index);
            let mut ahead =
                Lookahead::new(group, index, &self.state.memory, &mut self.code, self.state.tick)?;
            for _ in 0..LOOKAHEAD {
                let pc = ahead.wave.pc;
                if !matches!(
                    ahead.step(|_, _, _, _| {}),
                    Outcome::Next | Outcome::Sleep | Outcome::StateChanged
                ) {
                    break;
                }
                // Atomics on what nothing has written only pass its junk on.
                let writes = ahead
                    .accesses
                    .iter()
                    .filter(|one| (one.segment, one.direction) == (Segment::Lds, Direction::Write));
                let lanes = writes
                    .fold(0, |lanes, write| lanes | write.lanes_within(write.lanes, offset, bytes.into()));
                if let Some(lane) = lanes_in(lanes).next() {
                    return Some(Rival { wave, lane, direction: Direction::Write, pc });
                }
            }
            None
        })
    }
}
