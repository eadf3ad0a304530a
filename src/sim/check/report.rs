//! Puts a finding into words.

use super::super::bus::{Touch, who};
use super::super::exec::{Direction, Outcome, Segment};
use super::super::machine::Machine;
use super::super::trial::Trial;
use super::wait::Queue;
use super::{Finding, Kind};
use crate::model::{Reason, Stop, WaveId, lanes_in};

/// How far another wave is followed in search of the write that a read has overtaken.
const LOOKAHEAD: u32 = 1 << 16;

/// The other side of a race.
struct Rival {
    wave: WaveId,
    lane: u8,
    direction: Direction,
    pc: u64,
}

impl Machine {
    /// The stop for what was found in the next instruction of a wave.
    pub(in super::super) fn report(&mut self, id: WaveId, finding: Finding) -> Stop {
        let wave = &self.state.running(id, &self.dispatcher).resident.wave;
        let (pc, exec, group) = (wave.pc, wave.exec(), self.dispatcher.locate(id).0);
        let stop = |kind: Kind, text: String, lanes, touch: Option<Touch>| Stop {
            reason: Reason::Check,
            detail: format!("{kind}: {text}"),
            instruction: Some(pc),
            lanes,
            address: touch.map(|touch| touch.address(id)),
        };
        let (kind, text, touch) = match finding {
            Finding::OutOfBounds(touch, bytes) => {
                let what = touch.describe(id, &self.dispatcher, self.memory());
                let unmapped =
                    touch.segment == Segment::Global && self.memory().nearest(touch.offset).is_none();
                let place = if unmapped { ", which is near no buffer" } else { "" };
                (Kind::OutOfBounds, format!("{what}{place}; a {bytes}-byte access"), touch)
            }
            Finding::Race(touch, stamp) => {
                let (wave, pc) =
                    (self.dispatcher.id(group, stamp.index.into()), pc >> 32 << 32 | u64::from(stamp.pc));
                let rival = Rival { wave, lane: stamp.lane, direction: stamp.direction(), pc };
                (Kind::LdsRace, self.race(id, touch, &rival), touch)
            }
            // Which of two racing waves goes first is chance, and a missing barrier is the more useful news.
            Finding::Uninitialised(touch, bytes) => match self.coming_write(id, touch.offset, bytes) {
                Some(rival) => (Kind::LdsRace, self.race(id, touch, &rival), touch),
                None => {
                    let text =
                        format!("{} {}, which nothing has written", touch.subject(), touch.address(id));
                    (Kind::Uninitialised, text, touch)
                }
            },
            Finding::MissingWait(early) => {
                let counter = match early.queue {
                    Queue::Vector => "vmcnt (loadcnt)",
                    Queue::Lds => "lgkmcnt (dscnt)",
                    Queue::Scalar => "lgkmcnt (kmcnt)",
                };
                let (register, load) = (early.register(), self.quote(early.load_pc));
                let text = format!(
                    "{} {register} before a wait on {counter} covers its load, {load}",
                    who(exec, "use")
                );
                return stop(Kind::MissingWait, text, exec, None);
            }
            Finding::BarrierDivergence { own, first } => {
                let forks = own.iter().zip(&first.path).find(|(own, other)| own != other);
                let (own, other) = forks.map_or((pc, pc), |(own, other)| (*own, *other));
                let [own, other] = [own, other].map(|pc| self.dispatcher.describe(pc));
                let rival = self.dispatcher.wave_info(first.wave);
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
        stop(kind, text, touch.lanes, Some(touch))
    }

    fn race(&mut self, id: WaveId, touch: Touch, rival: &Rival) -> String {
        let other = Touch { direction: rival.direction, lanes: 1 << rival.lane, ..touch };
        let instruction = self.quote(rival.pc);
        format!(
            "{} {}; with no barrier between, {} {} it: {instruction}",
            touch.subject(),
            touch.address(id),
            self.dispatcher.wave_info(rival.wave),
            other.subject(),
        )
    }

    /// An instruction, and where it is.
    fn quote(&mut self, pc: u64) -> String {
        self.plant(false);
        let text = self.disassemble(pc).map(|(_, text)| text).unwrap_or_default();
        format!("`{text}` at {}", self.dispatcher.describe(pc))
    }

    /// A write to these bytes of LDS that another wave of the workgroup will make before its next barrier.
    fn coming_write(&mut self, id: WaveId, offset: u64, bytes: u32) -> Option<Rival> {
        let (number, own) = self.dispatcher.locate(id);
        let group = self.group(id)?.0.clone();
        let mut others = group.residents().filter(|&(index, other)| index != own && !group.in_barrier(other));
        others.find_map(|(index, _)| {
            let wave = self.dispatcher.id(number, index);
            let mut trial = Trial::new(self, wave)?;
            for _ in 0..LOOKAHEAD {
                let pc = trial.wave.pc;
                if !matches!(
                    trial.step(|_, _, _, _| {}),
                    Outcome::Next | Outcome::Sleep | Outcome::StateChanged
                ) {
                    break;
                }
                // Atomics on what nothing has written only pass its junk on.
                let writes = trial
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
