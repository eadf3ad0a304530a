//! The slow way to run a wave: looking first at what each instruction of interest will do.

use super::advance::has_retired;
use super::bus::Touch;
use super::check::Site;
use super::code::index_in_page;
use super::dispatch::Dispatcher;
use super::exec::{Access, Direction, Outcome, Segment};
use super::machine::{Machine, Signal};
use super::memory::PAGE;
use super::state::Running;
use crate::model::{Reason, Space, Stop, Watch, WatchKind, WaveId, lanes_in};
use crate::target::Tick;

/// What may stop a wave, besides its own traps and faults.
#[derive(Clone, Copy, PartialEq)]
pub enum Attention<'a> {
    /// Planted breakpoints, failed checks, and watchpoints after the access.
    Alert,
    /// These PCs, and watchpoints before the access.
    Scan(&'a [u64]),
    /// Nothing. The checks still keep their records.
    Blind,
}

impl Machine {
    pub fn is_observed(&self, attention: Attention) -> bool {
        self.checker.is_some()
            || match attention {
                Attention::Alert => !self.watches.is_empty(),
                Attention::Scan(pcs) => !self.watches.is_empty() || !pcs.is_empty(),
                Attention::Blind => false,
            }
    }

    /// As `advance::run`. It also gives `Next` when it has raised a signal.
    pub fn run_observed(&mut self, id: WaveId, end: Tick, attention: Attention) -> Outcome {
        let dispatcher = &self.dispatcher;
        let Running { resident, mut bus, record } = self.state.running(id, dispatcher);
        let watches = if attention == Attention::Blind { &[][..] } else { &self.watches };
        let (mut accesses, mut hits) = (Vec::new(), Vec::new());
        let (mut outcome, mut finding) = (Outcome::Next, None);
        let pcs = if let Attention::Scan(pcs) = attention { pcs } else { &[] };
        let index = dispatcher.locate(id).1 as u8;
        let (mut page, mut page_start) = (&[][..], 0);
        while bus.tick < end && matches!(outcome, Outcome::Next) {
            let pc = resident.wave.pc;
            if pcs.contains(&pc) {
                self.signals.push(Signal::Held(id, Box::new(Reason::Breakpoint.into())));
                break;
            }
            let Some(Some(instruction)) = page.get(index_in_page(page_start, pc)) else {
                let Some(next) = self.code.page(pc, bus.memory) else {
                    outcome = Outcome::Unsupported;
                    break;
                };
                (page, page_start) = (&next[..], pc - pc % PAGE as u64);
                continue;
            };
            if !instruction.op.accesses_memory()
                && self.checker.as_ref().is_none_or(|checker| checker.ignores(instruction, &resident.record))
            {
                outcome = instruction.op.execute(&mut resident.wave, &mut bus);
                resident.retired += u64::from(has_retired(&outcome));
                bus.tick += u64::from(has_retired(&outcome));
                continue;
            }
            accesses.clear();
            let site = Site { id, index, pc, instruction, accesses: &[], dispatcher };
            if instruction.op.accesses_memory() && !(watches.is_empty() && record.skim(&site, resident)) {
                instruction.op.accesses(&resident.wave, &mut |access| accesses.push(access.clone()));
                for (index, watch) in watches.iter().enumerate() {
                    let hit = accesses.iter().find_map(|access| hit(watch, access, id, pc, dispatcher));
                    hits.extend(hit.map(|stop| Signal::Watched(id, index, Box::new(stop))));
                }
                if !hits.is_empty() && attention != Attention::Alert {
                    self.signals.append(&mut hits);
                    break;
                }
            }
            let site = Site { accesses: &accesses, ..site };
            if let Some(checker) = &mut self.checker {
                finding = checker.examine(&site, resident, record, &bus, attention == Attention::Alert);
                if finding.is_some() {
                    break;
                }
            }
            outcome = instruction.op.execute(&mut resident.wave, &mut bus);
            if has_retired(&outcome) {
                if self.checker.is_some() {
                    resident.record.retire(&site, resident.wave.pc);
                }
                resident.retired += 1;
                bus.tick += 1;
                if !hits.is_empty() {
                    self.signals.append(&mut hits);
                    break;
                }
            }
        }
        self.state.tick = bus.tick;
        if let Some(finding) = finding {
            let stop = self.report(id, finding);
            self.signals.push(Signal::Held(id, Box::new(stop)));
        }
        outcome
    }
}

/// The stop for an access by the instruction at `pc`, if the watch covers it.
fn hit(watch: &Watch, access: &Access, id: WaveId, pc: u64, dispatcher: &Dispatcher) -> Option<Stop> {
    let &Access { segment, direction, .. } = access;
    if matches!(
        (watch.kind, direction),
        (WatchKind::Read, Direction::Write) | (WatchKind::Write, Direction::Read)
    ) {
        return None;
    }
    let candidates = match (watch.address.space, segment) {
        (Space::Global, Segment::Global) => access.lanes,
        (Space::Lds(wave), Segment::Lds) if dispatcher.locate(wave).0 == dispatcher.locate(id).0 => {
            access.lanes
        }
        (Space::Private(wave, lane), Segment::Private { .. }) if wave == id => {
            access.lanes & 1 << (lane % 64)
        }
        _ => return None,
    };
    let lanes = access.lanes_within(candidates, watch.address.offset, watch.bytes);
    let address_of = |lane: u8| access.addresses[usize::from(lane)];
    let first = address_of(lanes_in(lanes).next()?);
    let shown = if access.scalar { 0 } else { lanes };
    let touch = Touch { segment, direction, lanes: shown, offset: first.max(watch.address.offset) };
    // Where lanes store to one address the last one's value stays, so that is the lane to look at.
    let overwritten = |&lane: &u8| {
        direction == Direction::Write
            && lanes_in(lanes >> lane >> 1).any(|next| address_of(lane + next + 1) == address_of(lane))
    };
    let lasting = lanes_in(shown).filter(overwritten).fold(shown, |mask, lane| mask & !(1 << lane));
    Some(Stop {
        reason: Reason::Watch,
        detail: format!("{} {}", touch.subject(), touch.address(id)),
        instruction: Some(pc),
        lanes: lasting,
        address: Some(touch.address(id)),
    })
}

impl Access {
    /// Those of `lanes` whose addresses pass a test. It is tried on all, so that the host can use vectors.
    #[inline]
    pub fn lanes_where(&self, lanes: u64, test: impl Fn(u64) -> bool) -> u64 {
        if lanes == 1 {
            return test(self.addresses[0]).into();
        }
        let used = if lanes >> 32 == 0 { &self.addresses[..32] } else { &self.addresses };
        used.iter().enumerate().fold(0, |mask, (lane, &address)| mask | u64::from(test(address)) << lane)
            & lanes
    }

    /// Those of `lanes` that access any of the `bytes` bytes from `start`.
    pub fn lanes_within(&self, lanes: u64, start: u64, bytes: u64) -> u64 {
        let reach = u64::from(self.bytes).saturating_sub(1);
        self.lanes_where(lanes, |address| {
            address.wrapping_add(reach).wrapping_sub(start) < bytes.saturating_add(reach)
        })
    }
}
