//! Stepping one wave: by instruction, or following a lane through a source line.

use std::ops::Range;

use super::breakpoints::Verdict;
use super::code;
use super::debugger::Debugger;
use super::phase::{BARRIER_BUDGET, Next, Outcome, Phase, Purpose};
use super::request::{Motion, Report, Request};
use crate::model::{Reason, Result, Stop, WaveId, WaveInfo};
use crate::target::{Plan, Run};

pub struct Stepper {
    wave: WaveId,
    /// The client has lifted a breakpoint to get this wave past it, and holds every other wave.
    passing_breakpoint: bool,
    /// Where the current instruction is.
    from: u64,
    /// The wave was in a barrier already, so that the current instruction is yet to come.
    waiting: bool,
    lane_step: Option<LaneStep>,
}

/// The lane that a source-level step follows.
struct LaneStep {
    range: Range<u64>,
    lane: u8,
}

impl Debugger {
    pub(super) fn start_step(&mut self, wave: WaveId, request: &Request) -> Result<Stepper> {
        let mut stepper =
            Stepper { wave, passing_breakpoint: false, from: 0, waiting: false, lane_step: None };
        if self.gpu.wave(wave).is_none() {
            return Ok(stepper);
        }
        let pc = self.pc(wave)?;
        stepper.passing_breakpoint = request.resumed != Run::All && self.breakpoints.was_removed(pc);
        if let Motion::StepLane(range) = &request.motion {
            // Stepping off a passed breakpoint may have shown another lane, which the user never saw.
            let wanted =
                self.threads.focus(wave).filter(|_| self.offers.has_passed).map(|focus| focus.wanted);
            let lane = wanted.unwrap_or_else(|| self.focus(wave).lane);
            self.threads.choose(wave, lane);
            stepper.lane_step = Some(LaneStep { range: range.clone(), lane });
        }
        self.queued.retain(|(queued, stop)| *queued != wave || stop.reason != Reason::Breakpoint);
        Ok(stepper)
    }

    pub(super) fn next_step(&mut self, stepper: &mut Stepper, request: &Request) -> Result<Next> {
        let wave = stepper.wave;
        let Some(info) = self.gpu.wave(wave) else {
            return Ok(Next::Report(Report::WaveEnded {
                wave,
                passing_breakpoint: stepper.passing_breakpoint,
            }));
        };
        if let Some(next) = self.next_queued(|queued| queued == wave)? {
            return Ok(next);
        }
        (stepper.from, stepper.waiting) = (self.pc(wave)?, info.in_barrier);
        let inst = self.gpu.instruction_at(info.lanes, stepper.from)?;
        let alone = |budget| {
            let plan = Plan { step: Some(wave), run: Run::Only(Vec::new()) };
            Next::Phase(Phase { purpose: Purpose::Step, plan, budget })
        };
        if info.in_barrier {
            self.gather_workgroup(&info, request)
        } else if !inst.as_ref().is_some_and(code::waits_for_workgroup) {
            Ok(alone(None))
        } else if stepper.passing_breakpoint
            || self.breakpoints.within(stepper.from..stepper.from + 1).is_some()
        {
            // The others would run past the lifted breakpoint unseen, so this wave only enters the barrier.
            Ok(alone(Some(BARRIER_BUDGET)))
        } else {
            self.gather_workgroup(&info, request)
        }
    }

    /// Lets the rest of the workgroup run until the barrier opens, or until one of them stops.
    fn gather_workgroup(&mut self, stepped: &WaveInfo, request: &Request) -> Result<Next> {
        let wave = stepped.id;
        // Where workgroups are unknown, its waves are among those of its CU or WGP.
        let unit = |info: &WaveInfo| info.slot.map(|slot| (slot.se, slot.array, slot.unit));
        let is_peer = |other: &WaveInfo| match stepped.workgroup {
            Some(_) => stepped.shares_workgroup_with(other),
            None => unit(stepped) == unit(other),
        };
        let peers = self.gpu.all_waves()?.into_iter().filter(|other| other.id != wave && is_peer(other));
        let mut peers: Vec<WaveId> = peers.map(|peer| peer.id).collect();
        if stepped.in_barrier {
            match self.next_queued(|queued| peers.contains(&queued))? {
                Some(Next::Report(Report::Stopped(peer, stop))) if !request.admits(peer) => {
                    let name = self.gpu.wave(peer).map(|info| info.to_string()).unwrap_or_default();
                    let why = format!(
                        "waiting at a barrier for {name}, which has stopped ({stop}): use `continue`"
                    );
                    self.queued.push_front((peer, stop));
                    return Ok(Next::Report(Report::Stuck(Some(wave), why)));
                }
                Some(next) => return Ok(next),
                None => {}
            }
        }
        let all = peers.len();
        peers.retain(|peer| !self.queued.iter().any(|(queued, _)| queued == peer));
        let budget = (peers.len() < all).then_some(BARRIER_BUDGET);
        Ok(Next::Phase(Phase {
            purpose: Purpose::Step,
            plan: Plan { step: Some(wave), run: Run::Only(peers) },
            budget,
        }))
    }

    /// `None` if the step goes on.
    pub(super) fn after_step(&mut self, stepper: &mut Stepper, outcome: &Outcome) -> Result<Option<Report>> {
        let wave = stepper.wave;
        if self.gpu.wave(wave).is_none() || self.queued.iter().any(|(queued, _)| *queued == wave) {
            return Ok(None);
        }
        let pc = self.pc(wave)?;
        if (stepper.waiting || !outcome.stepped) && pc == stepper.from {
            let why = "waiting at a barrier for waves that cannot arrive: use `continue`";
            return Ok(outcome.stalled.then(|| Report::Stuck(Some(wave), why.into())));
        }
        let mut done = Stop::from(Reason::Step);
        // A client ends its step at any hit on a new line, even one whose condition it finds false.
        if let Verdict::Stop(hit) = self.evaluate_breakpoint(wave)?
            && (hit.lanes != 0 || !self.breakpoints.knows_every_condition(pc))
        {
            // A client that steps by instruction sees the breakpoint for itself, but not which lanes match.
            done.lanes = hit.lanes;
            return Ok(Some(Report::Stopped(wave, if stepper.lane_step.is_some() { hit } else { done })));
        }
        if let Some(LaneStep { range, lane }) = &stepper.lane_step
            && (range.contains(&pc) || self.active_lanes(wave) >> lane & 1 == 0)
        {
            return Ok(None);
        }
        Ok(Some(Report::Stopped(wave, done)))
    }
}
