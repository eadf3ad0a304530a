//! Gives workgroups their turns, and commits what the turns did.

use std::sync::Arc;

use super::gpu::{Change, Device};
use super::parallel::Round;
use super::schedule::{Choice, choose};
use super::state::{ActiveDispatch, Place, State};
use crate::model::WaveId;
use crate::sim::bus::Gpuvm;
use crate::sim::workgroup::{Observers, Runner, StopPolicy, Turn};
use crate::target::Tick;

/// About how long `run_some` goes on, unless it uses several threads.
const QUANTUM: Tick = 1 << 13;
/// Between looks for the host's writes to coherent pages: this long, and the second figure for each page.
const REFRESH_GAP: [Tick; 2] = [1 << 13, 1 << 9];

impl Device {
    /// Runs waves in their turns for `budget` instructions. Returns early when there are new events, or when no wave
    /// can run.
    pub fn run(&mut self, budget: u64) {
        let (end, seen) = (self.now().saturating_add(budget), self.events.len());
        while self.now() < end && self.events.len() == seen && self.run_turns(end, end, &mut |_, _| {}) {}
    }

    /// Runs waves in their turns for a short while, and starts no slice at `limit` or later. After each slice, `log`
    /// gets its wave and the time. Returns false if no wave could run.
    pub fn run_some(&mut self, limit: Tick, mut log: impl FnMut(WaveId, Tick)) -> bool {
        self.run_turns(limit, Tick::MAX, &mut log)
    }

    fn run_turns(&mut self, limit: Tick, end: Tick, log: &mut impl FnMut(WaveId, Tick)) -> bool {
        let (start, seen) = (self.now(), self.events.len());
        let pause = limit.min(start + QUANTUM);
        while self.now() < pause && self.events.len() == seen {
            let Some(choice) = choose(&self.state, &self.state.turn, None) else { break };
            if choice.begins_turn && self.run_round(choice.place, limit, log) {
                continue;
            }
            let (before, mut turn) = (self.now(), choice.turn);
            self.with_runner(choice.place, StopPolicy::Live, |runner| {
                runner.run_turn(&mut turn, pause, end, log)
            });
            // A wave that only ran into a breakpoint leaves the schedule as it was.
            if self.now() > before {
                self.state.turn = turn;
            }
        }
        self.follow_host();
        self.now() > start || self.events.len() > seen
    }

    /// Runs a resident wave that is not in a barrier, even a halted one, for at most `budget` instructions. Returns
    /// what that would take off its allowance.
    ///
    /// If the scheduler would have chosen this wave, the schedule moves on just as if it had. So neither a step over
    /// a breakpoint nor a replay changes what comes next.
    pub fn run_wave(&mut self, wave: WaveId, budget: u64, policy: StopPolicy) -> u64 {
        let Some((place, index)) = self.state.locate(wave) else { return 0 };
        let chosen = choose(&self.state, &self.state.turn, None).filter(|choice| choice.wave() == wave);
        let chosen = chosen.map(|choice| choice.turn);
        let end = self.now().saturating_add(chosen.map_or(budget, |turn| budget.min(turn.allowance(index))));
        let cost = self.with_runner(place, policy, |runner| runner.run_slice(index, end));
        let turn = &mut self.state.turn;
        if cost > 0 {
            *turn = chosen.unwrap_or(*turn);
            if turn.group.0 + index == wave.0 {
                turn.charge(index, cost);
            }
        }
        // A stepped wave that waits for the host would else need thousands of steps to see its answer.
        if budget == 1 {
            self.next_refresh = 0;
        }
        self.follow_host();
        cost
    }

    /// Runs one slice of one of `only`, which is sorted. They take turns by a schedule of their own, of which `turn`
    /// is the position. Returns the wave, if any could run.
    pub fn run_one_of(&mut self, only: &[WaveId], turn: &mut Turn) -> Option<WaveId> {
        let choice = choose(&self.state, turn, Some(only))?;
        let (wave, Choice { turn: chosen, .. }) = (choice.wave(), choice);
        *turn = chosen;
        turn.charge(turn.index, self.run_wave(wave, turn.allowance(turn.index), StopPolicy::Live));
        Some(wave)
    }

    /// Makes a resident wave enter its queue's trap handler. `id` is that of an `s_trap` at its PC, or 0.
    pub fn trap(&mut self, wave: WaveId, id: u8) {
        let Some((place, index)) = self.state.locate(wave).filter(|_| self.is_resident(wave)) else { return };
        let queue = self.state.queue(self.state.at(place).0);
        self.note(Change::Replayable);
        self.with_runner(place, StopPolicy::Live, |runner| {
            runner.queue = queue;
            runner.trap(index, id, None);
        });
        self.follow_host();
    }

    /// As if a resident wave had run `s_endpgm`.
    pub fn end_wave(&mut self, wave: WaveId) {
        let Some((place, index)) = self.state.locate(wave).filter(|_| self.is_resident(wave)) else { return };
        self.note(Change::Replayable);
        self.with_runner(place, StopPolicy::Live, |runner| runner.end_wave(index));
    }

    pub(super) fn with_runner<T>(
        &mut self,
        place: Place,
        policy: StopPolicy,
        run: impl FnOnce(&mut Runner) -> T,
    ) -> T {
        self.code.arm_breakpoints(policy == StopPolicy::Live);
        let mut queue = self.state.queue(self.state.at(place).0);
        if self.intercepts_traps {
            (queue.trap_handler, queue.debugged) = (self.own_handler, false);
        }
        let State { active, memory, tick, .. } = &mut self.state;
        let ActiveDispatch { dispatch, groups, record, .. } = &mut active[place.0];
        let new_record = || Box::new(self.symbols.record_for(dispatch, self.config.layouts));
        let checker =
            self.checker.as_mut().map(|checker| (checker, &mut **record.get_or_insert_with(new_record)));
        let group = groups[place.1].get_mut(dispatch);
        let mut runner = Runner::new(group, queue, Gpuvm::Direct(memory), &mut self.code, *tick);
        let trace = self.trace.is_on().then_some(&mut self.trace);
        runner.observers =
            Observers { policy, watches: &self.watches, checker, trace, finding: None, question: None };
        let result = run(&mut runner);
        *tick = runner.tick;
        self.events.append(&mut runner.events);
        if let Some((wave, findings)) = runner.observers.finding.take() {
            self.announce(wave, findings);
        } else if runner.group.has_ended() {
            self.end_group(place);
        }
        result
    }

    /// Tries the turns from that of the workgroup at `place` on several threads. Returns whether any was committed.
    fn run_round(&mut self, place: Place, limit: Tick, log: &mut impl FnMut(WaveId, Tick)) -> bool {
        let is_observed = || !self.watches.is_empty() || self.trace.is_on();
        if !self.workers.are_due(self.now())
            || is_observed()
            || self.checker.is_some() && self.state.active[place.0].record.is_none()
        {
            return false;
        }
        self.code.arm_breakpoints(true);
        let mut record = self.state.active[place.0].record.take();
        let checks = self.checker.as_ref().zip(record.as_deref_mut());
        let round = self.workers.run(&self.state, place, &mut self.code, checks, limit);
        self.state.active[place.0].record = record;
        let Some(Round { batches, overlays }) = round else { return false };
        for (at, batch) in batches.into_iter().enumerate() {
            overlays[at].commit(&mut self.state.memory, &overlays[..at]);
            batch.slices.into_iter().for_each(|(wave, ticks)| log(wave, self.state.tick + ticks));
            self.state.tick += batch.ticks;
            for (turn, group) in batch.turns {
                let (place, _) = self.state.locate(turn.group).expect("only its own turn ends a workgroup");
                self.state.turn = turn;
                match group {
                    Some(group) => self.state.active[place.0].groups[place.1].built = Arc::new(group).into(),
                    None => self.end_group(place),
                }
            }
        }
        true
    }

    /// Lets the host see the waves' coherent stores, and now and then the waves see the host's.
    fn follow_host(&mut self) {
        let memory = &mut self.state.memory;
        if !memory.has_host_pages() {
            return;
        }
        memory.write_coherent_page_back();
        if self.state.tick >= self.next_refresh {
            let (changed, pages) = memory.refresh();
            self.next_refresh = self.state.tick + REFRESH_GAP[0] + REFRESH_GAP[1] * pages as u64;
            if changed {
                self.note(Change::Replayable);
            }
        }
    }
}
