//! Puts a check's finding into words.

use super::gpu::Device;
use crate::model::{Reason, Stop, WaveId, lanes_in};
use crate::sim::bus::{AccessSummary, who};
use crate::sim::check::{Diagnosis, Finding, Flaw, Kind, Scene, Wording};
use crate::sim::exec::{Direction, Outcome, Segment};
use crate::sim::workgroup::{DeviceEvent, Lookahead, Workgroup};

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
    /// Tells of what the checks have found in the next instruction of a wave, and holds the wave for the first.
    pub(super) fn announce(&mut self, id: WaveId, findings: Vec<Finding>) {
        let (group, index) = self.state.group(id).expect("a check holds its wave back");
        let group = &group.clone();
        let pc = group.resident(index).expect("a check holds its wave back").wave.pc;
        for finding in findings {
            let Wording { kind, text, fix, lanes, access, others } = self.word(group, index, finding);
            let stop = Stop {
                reason: Reason::Check,
                detail: format!("{kind}: {text}"),
                instruction: Some(pc),
                lanes,
                address: access.map(|access| access.address(id)),
                fix: Some(fix.clone()),
            };
            let side = |(part, pc)| self.symbols.side(part, pc, self.text_at(group, pc));
            let (guilty, others) = (side(("the instruction", pc)), others.into_iter().map(side).collect());
            (self.config.on_finding)(Diagnosis {
                kind,
                text,
                fix,
                report: self.report(id, &stop),
                guilty,
                others,
            });
            if !self.config.keep_going {
                return self.events.push(DeviceEvent::Held(id, Box::new(stop)));
            }
        }
    }

    fn word(&mut self, group: &Workgroup, index: u32, finding: Finding) -> Wording {
        let (id, dispatch) = (group.wave_id(index), &group.dispatch);
        let wave = &group.resident(index).expect("a check holds its wave back").wave;
        let (pc, exec) = (wave.pc, wave.exec());
        let (place, quote) = (|pc| self.symbols.describe(pc), |pc| self.quote(group, pc));
        let scene = Scene { wave: id, pc, exec, dispatch, place: &place, quote: &quote };
        match finding {
            Finding::OutOfBounds(access, bytes) => {
                let what = access.describe(id, dispatch, self.memory());
                let unmapped =
                    access.segment == Segment::Global && self.memory().nearest(access.offset).is_none();
                let place = if unmapped { ", which is near no buffer" } else { "" };
                let text = format!("{what}{place}; a {bytes}-byte access");
                Wording::new(Kind::OutOfBounds, text, "bound the index, or allocate more").access(access)
            }
            Finding::Lds(Flaw::Race(access, stamp)) => {
                let (wave, pc) = (group.wave_id(stamp.index.into()), pc >> 32 << 32 | u64::from(stamp.pc));
                let rival = Rival { wave, lane: stamp.lane, direction: stamp.direction(), pc };
                self.race(group, id, access, &rival)
            }
            // Which of two racing waves goes first is chance, and a missing barrier is the more useful news.
            Finding::Lds(Flaw::Uninitialised(access, bytes)) => {
                match self.coming_write(group, index, access.offset, bytes) {
                    Some(rival) => self.race(group, id, access, &rival),
                    None => {
                        let text =
                            format!("{} {}, which nothing has written", access.subject(), access.address(id));
                        Wording::new(Kind::Uninitialised, text, "write it first").access(access)
                    }
                }
            }
            Finding::MissingWait(early) => early.word(&scene),
            Finding::Hazard(violation) => violation.word(&scene),
            Finding::Excess(excess) => excess.word(&scene),
            Finding::BarrierDivergence(divergence) => divergence.word(&scene),
            Finding::Nan(lanes) => {
                let text = format!("{} a NaN from inputs that are not", who(lanes, "make"));
                let fix = "keep the inputs from such as 0 / 0, 0 * inf, inf - inf and the root of a negative";
                Wording::new(Kind::Nan, text, fix).lanes(lanes)
            }
        }
    }

    fn race(&self, group: &Workgroup, id: WaveId, access: AccessSummary, rival: &Rival) -> Wording {
        let other = AccessSummary { direction: rival.direction, lanes: 1 << rival.lane, ..access };
        let instruction = self.quote(group, rival.pc);
        let text = format!(
            "{} {}; with no barrier between, {} {} it: {instruction}",
            access.subject(),
            access.address(id),
            group.dispatch.wave_info(rival.wave),
            other.subject(),
        );
        let fix = "put a barrier between the two, or make both atomic";
        Wording::new(Kind::LdsRace, text, fix).access(access).other("the other access", rival.pc)
    }

    /// An instruction, and where it is.
    pub(super) fn quote(&self, group: &Workgroup, pc: u64) -> String {
        format!("`{}` at {}", self.text_at(group, pc), self.symbols.describe(pc))
    }

    fn text_at(&self, group: &Workgroup, pc: u64) -> String {
        let found = self.code.disassemble(pc, group.dispatch.lanes(), self.memory());
        found.map(|(_, text)| text).unwrap_or_default()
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
