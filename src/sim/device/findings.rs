//! Puts a check's finding into words.

use super::gpu::Device;
use crate::model::{Reason, Stop, WaveId};
use crate::sim::bus::who;
use crate::sim::check::{Diagnosis, Finding, Kind, ReportContext, Wording};
use crate::sim::exec::Segment;
use crate::sim::workgroup::{DeviceEvent, Workgroup};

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

    fn word(&self, group: &Workgroup, index: u32, finding: Finding) -> Wording {
        let (id, dispatch) = (group.wave_id(index), &group.dispatch);
        let wave = &group.resident(index).expect("a check holds its wave back").wave;
        let (pc, exec) = (wave.pc, wave.exec());
        let (place, quote) = (|pc| self.symbols.describe(pc), |pc| self.quote(group, pc));
        let context = ReportContext { wave: id, pc, exec, dispatch, place: &place, quote: &quote };
        match finding {
            Finding::OutOfBounds(access, bytes) => {
                let what = access.describe(id, dispatch, self.memory());
                let unmapped =
                    access.segment == Segment::Global && self.memory().nearest(access.offset).is_none();
                let place = if unmapped { ", which is near no buffer" } else { "" };
                let text = format!("{what}{place}; a {bytes}-byte access");
                Wording::new(Kind::OutOfBounds, text, "bound the index, or allocate more").access(access)
            }
            Finding::Data(flaw) => flaw.word(&context, wave, self.memory()),
            Finding::MissingWait(early) => early.word(&context),
            Finding::Hazard(violation) => violation.word(&context),
            Finding::Excess(excess) => excess.word(&context),
            Finding::BarrierDivergence(divergence) => divergence.word(&context),
            Finding::Nan(lanes) => {
                let text = format!("{} a NaN from inputs that are not", who(lanes, "make"));
                let fix = "avoid 0 / 0, 0 * inf, inf - inf and the root of a negative number";
                Wording::new(Kind::Nan, text, fix).lanes(lanes)
            }
        }
    }

    /// An instruction, and where it is.
    pub(super) fn quote(&self, group: &Workgroup, pc: u64) -> String {
        format!("`{}` at {}", self.text_at(group, pc), self.symbols.describe(pc))
    }

    fn text_at(&self, group: &Workgroup, pc: u64) -> String {
        let found = self.code.disassemble(pc, group.dispatch.lanes(), self.memory());
        found.map(|(_, text)| text).unwrap_or_default()
    }
}
