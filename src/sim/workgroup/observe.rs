//! The slow way to run a wave: looking first at what each instruction of interest will do.

use super::event::DeviceEvent;
use super::group::Running;
use crate::model::{Reason, Space, Stop, Watch, WatchKind, WaveId, lanes_in};
use crate::sim::bus::AccessSummary;
use crate::sim::check::{Checker, DispatchRecord, Finding, Question, Site};
use crate::sim::code::{Code, has_retired, index_in_page};
use crate::sim::dispatch::Dispatch;
use crate::sim::exec::{Access, Direction, Outcome, Segment};
use crate::sim::memory::PAGE;
use crate::sim::sqtt;
use crate::target::Tick;

/// What may stop a wave, besides its own traps and faults.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum StopPolicy<'a> {
    /// Breakpoints, failed checks, and watchpoints after the access.
    #[default]
    Live,
    /// These PCs, and watchpoints before the access.
    Search(&'a [u64]),
    /// Nothing. The checks still keep their records.
    Replay,
}

/// Whatever looks at instructions one by one. None of it changes what they do.
#[derive(Default)]
pub struct Observers<'a> {
    pub policy: StopPolicy<'a>,
    pub watches: &'a [Watch],
    pub checker: Option<(&'a mut Checker, &'a mut DispatchRecord)>,
    pub trace: Option<&'a mut sqtt::Unit>,
    /// What the checks have found in the next instruction of a wave.
    pub finding: Option<(WaveId, Vec<Finding>)>,
    /// What they must know before that instruction can be judged.
    pub question: Option<Question>,
}

impl Observers<'_> {
    #[inline]
    pub fn have_news(&self) -> bool {
        self.finding.is_some() || self.question.is_some()
    }

    /// Whether `run` must stand in for `Code::run`.
    #[inline]
    pub fn look_first(&self) -> bool {
        self.checker.is_some()
            || match self.policy {
                StopPolicy::Live => !self.watches.is_empty(),
                StopPolicy::Search(pcs) => !self.watches.is_empty() || !pcs.is_empty(),
                StopPolicy::Replay => false,
            }
    }

    /// As `Code::run`. It also gives `Next` when it has an event, a finding or a question.
    pub fn run(
        &mut self,
        running: &mut Running,
        code: &mut Code,
        end: Tick,
        events: &mut Vec<DeviceEvent>,
    ) -> Outcome {
        let &mut Running { id, dispatch, ref mut resident, ref mut bus, ref mut record } = running;
        let is_live = self.policy == StopPolicy::Live;
        let watches = if self.policy == StopPolicy::Replay { &[][..] } else { self.watches };
        let pcs = if let StopPolicy::Search(pcs) = self.policy { pcs } else { &[] };
        let (mut accesses, mut hits, mut outcome) = (Vec::new(), Vec::new(), Outcome::Next);
        let (index, start) = (dispatch.locate(id).1 as u8, bus.tick);
        let (mut page, mut page_start) = (&[][..], 0);
        while bus.tick < end && matches!(outcome, Outcome::Next) {
            let pc = resident.wave.pc;
            if pcs.contains(&pc) {
                events.push(DeviceEvent::Held(id, Box::new(Reason::Breakpoint.into())));
                break;
            }
            let Some(Some(instruction)) = page.get(index_in_page(page_start, pc)) else {
                let Some(next) = code.page(&resident.wave, bus.gpuvm.memory()) else {
                    return Outcome::Unsupported;
                };
                (page, page_start) = (&next[..], pc - pc % PAGE as u64);
                continue;
            };
            let (op, mut check) = (&instruction.op, self.checker.as_mut().zip(instruction.traits.as_deref()));
            if !op.accesses_memory()
                && check.as_mut().is_none_or(|((checker, _), traits)| {
                    checker.passes(traits, &resident.wave, &mut resident.record)
                })
            {
                outcome = op.execute(&mut resident.wave, bus);
                bus.tick += u64::from(has_retired(&outcome));
                continue;
            }
            accesses.clear();
            let (point, signals, waits) =
                ((id, resident.retired + bus.tick - start), resident.signals, resident.waits);
            let (exec, tick) = (resident.wave.exec(), bus.tick);
            let site = Site { point, index, signals, waits, pc, exec, tick, accesses: &[], dispatch };
            let is_skimmed = op.accesses_memory()
                && watches.is_empty()
                && check.as_ref().is_some_and(|((_, launch), traits)| {
                    record.skim(&site, traits, (&resident.wave, &resident.record), launch)
                });
            if op.accesses_memory() && !is_skimmed {
                op.accesses(&resident.wave, &mut |access| accesses.push(access.clone()));
                for (index, watch) in watches.iter().enumerate() {
                    let hit = accesses.iter().find_map(|access| hit(watch, access, id, pc, dispatch));
                    hits.extend(hit.map(|stop| DeviceEvent::Watched(id, index, Box::new(stop))));
                }
                if !hits.is_empty() && !is_live {
                    events.append(&mut hits);
                    break;
                }
            }
            let site = Site { accesses: &accesses, ..site };
            let is_unlisted = is_skimmed || !op.accesses_memory();
            if let Some(((checker, launch), traits)) = &mut check
                && !(is_unlisted
                    && checker.passes_unlisted(&site, traits, &resident.wave, &mut resident.record))
            {
                let own = (&resident.wave, &mut resident.record);
                match checker.examine(&site, (op, traits), own, (record, launch), bus, is_live) {
                    Ok(findings) if findings.is_empty() => {}
                    Ok(findings) => {
                        self.finding = Some((id, findings));
                        break;
                    }
                    Err(question) => {
                        self.question = Some(question);
                        break;
                    }
                }
            }
            outcome = op.execute(&mut resident.wave, bus);
            if has_retired(&outcome) {
                if let Some((_, traits)) = check {
                    resident.record.retire(&site, traits, resident.wave.pc);
                }
                bus.tick += 1;
                if !hits.is_empty() {
                    events.append(&mut hits);
                    break;
                }
            }
        }
        outcome
    }
}

/// The stop for an access by the instruction at `pc`, if the watch covers it.
fn hit(watch: &Watch, access: &Access, id: WaveId, pc: u64, dispatch: &Dispatch) -> Option<Stop> {
    let &Access { segment, direction, .. } = access;
    if matches!(
        (watch.kind, direction),
        (WatchKind::Read, Direction::Write) | (WatchKind::Write, Direction::Read)
    ) {
        return None;
    }
    let candidates = match (watch.address.space, segment) {
        (Space::Global, Segment::Global) => access.lanes,
        (Space::Lds(wave), Segment::Lds) if dispatch.locate(wave).0 == dispatch.locate(id).0 => access.lanes,
        (Space::Private(wave, lane), Segment::Private { .. }) if wave == id => {
            access.lanes & 1 << (lane % 64)
        }
        _ => return None,
    };
    let lanes = access.lanes_within(candidates, watch.address.offset, watch.bytes);
    let address_of = |lane: u8| access.addresses[usize::from(lane)];
    let first = address_of(lanes_in(lanes).next()?);
    let shown = if access.scalar { 0 } else { lanes };
    let summary = AccessSummary { segment, direction, lanes: shown, offset: first.max(watch.address.offset) };
    // Where lanes store to one address the last one's value stays, so that is the lane to look at.
    let overwritten = |&lane: &u8| {
        direction == Direction::Write
            && lanes_in(lanes >> lane >> 1).any(|next| address_of(lane + next + 1) == address_of(lane))
    };
    let lasting = lanes_in(shown).filter(overwritten).fold(shown, |mask, lane| mask & !(1 << lane));
    Some(Stop {
        detail: format!("{} {}", summary.subject(), summary.address(id)),
        instruction: Some(pc),
        lanes: lasting,
        address: Some(summary.address(id)),
        ..Reason::Watch.into()
    })
}
