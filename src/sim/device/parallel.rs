//! Runs the coming turns on several threads, with the very result that one thread would give.
//!
//! Each thread takes a batch of consecutive turns, and keeps its stores in an overlay. Batches are committed in the
//! schedule's order. One is dropped, with all after it, if it touched what an earlier one wrote, asked the time, raised
//! an event, or gave the checks something to look into. Those turns then run again in the ordinary way.

use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::state::{Place, State, WorkgroupSlot};
use crate::model::WaveId;
use crate::sim::bus::Gpuvm;
use crate::sim::check::{Checker, DispatchRecord};
use crate::sim::code::Code;
use crate::sim::dispatch::{Dispatch, Queue};
use crate::sim::memory::{Memory, Overlay};
use crate::sim::workgroup::{Runner, Turn, Workgroup};
use crate::target::Tick;

/// In instructions. A shorter batch is not worth waking a thread for, and a longer one would delay an interrupt.
const SHORTEST_BATCH: u64 = 1 << 12;
const LONGEST_BATCH: u64 = 1 << 18;
/// After a round that failed, one thread goes on alone for this many times as long.
const BACKOFF: u64 = 16;

pub struct Workers {
    jobs: usize,
    /// The threads besides the caller's, started on first use, and their decoded code.
    pool: Option<ThreadPool>,
    codes: Vec<Code>,
    next_try: Tick,
    failures: u32,
    /// The mean length of a turn in the last round, and the id of its dispatch.
    last_round: Option<(u64, u64)>,
}

/// The batches that can be committed, in order, and the stores of each.
pub struct Round {
    pub batches: Vec<Batch>,
    pub overlays: Vec<Overlay>,
}

#[derive(Default)]
pub struct Batch {
    pub ticks: u64,
    /// Each slice's wave, and its end counted from the start of the batch.
    pub slices: Vec<(WaveId, u64)>,
    /// Each turn as it ended, and its workgroup unless that has ended.
    pub turns: Vec<(Turn, Option<Workgroup>)>,
}

impl Workers {
    pub fn new(jobs: usize) -> Self {
        Self { jobs, pool: None, codes: Vec::new(), next_try: 0, failures: 0, last_round: None }
    }

    #[inline]
    pub fn are_due(&self, now: Tick) -> bool {
        self.jobs > 1 && now >= self.next_try
    }

    /// Runs the turn that begins at `place`, and as many of its dispatch's next as end by `limit`.
    pub fn run(
        &mut self,
        state: &State,
        place: Place,
        code: &mut Code,
        mut checks: Option<(&Checker, &mut DispatchRecord)>,
        limit: Tick,
    ) -> Option<Round> {
        let (dispatch, now) = (state.at(place).0, state.tick);
        let shares = self.share_out(state, place, limit - now)?;
        if self.pool.is_none() {
            self.pool = ThreadPoolBuilder::new().num_threads(self.jobs - 1).build().ok();
            self.jobs = if self.pool.is_some() { self.jobs } else { 1 };
        }
        self.codes.retain(|fork| fork.follows(code));
        self.codes.resize_with(self.codes.len().max(shares.len() - 1), || code.fork());

        let (memory, queue) = (&state.memory, state.queue(dispatch));
        let mut results: Vec<_> = shares.iter().map(|_| None).collect();
        let fork = || checks.as_ref().map(|(checker, record)| (checker.fork(), record.fork()));
        self.pool.as_ref()?.in_place_scope(|scope| {
            let mut work =
                shares.into_iter().zip(std::iter::once(code).chain(&mut self.codes)).zip(&mut results);
            let own = work.next();
            for ((slots, code), result) in work {
                let checks = fork();
                scope.spawn(move |_| *result = run_batch(dispatch, slots, queue, memory, code, checks));
            }
            if let Some(((slots, code), result)) = own {
                *result = run_batch(dispatch, slots, queue, memory, code, fork());
            }
        });

        let (count, mut ticks) = (results.len(), 0);
        let mut round = Round { batches: Vec::new(), overlays: Vec::new() };
        for (batch, overlay, fork) in results.into_iter().map_while(|result| result) {
            if now + ticks + batch.ticks > limit
                || round.overlays.iter().any(|earlier| overlay.depends_on(earlier))
                || checks.as_mut().zip(fork).is_some_and(|((_, record), fork)| !record.join(fork))
            {
                break;
            }
            ticks += batch.ticks;
            round.batches.push(batch);
            round.overlays.push(overlay);
        }
        log::debug!("committed {} of {count} batches, with {ticks} instructions", round.batches.len());
        // Most of the threads have to do useful work, or it is better to use one.
        if 2 * round.batches.len() > count {
            self.failures = 0;
        } else {
            self.next_try = now + ((BACKOFF * ticks.max(SHORTEST_BATCH)) << self.failures);
            self.failures = (self.failures + 1).min(8);
        }
        let turns = round.batches.iter().map(|batch| batch.turns.len() as u64).sum();
        self.last_round = Some((ticks.checked_div(turns)?, dispatch.id));
        Some(round)
    }

    /// The workgroups of each batch, for a round of at most `room` ticks. `None` if there is too little to do.
    fn share_out(&self, state: &State, (at, first): Place, room: u64) -> Option<Vec<Vec<WorkgroupSlot>>> {
        let (active, dispatch) = (&state.active[at], &state.active[at].dispatch);
        // A dispatch's first turn runs alone. That shows how long a turn is, and which buffers are written.
        let last_turn = (dispatch.first_wave..dispatch.end_wave())
            .contains(&state.turn.group)
            .then(|| state.turn.spent());
        let mean = self.last_round.filter(|&(_, id)| id == dispatch.id).map(|(mean, _)| mean);
        let turn = mean.or(last_turn)?.max(1);
        let wanted = (LONGEST_BATCH / turn).max(1) * self.jobs as u64;
        let turns = wanted.min((room - room / 8) / turn).min((active.groups.len() - first) as u64);
        let batches = (turns * turn / SHORTEST_BATCH).min(turns).min(self.jobs as u64) as usize;
        if batches < 2 {
            return None;
        }
        let can_run =
            |slot: &&WorkgroupSlot| (0..dispatch.group_waves).any(|index| slot.can_run(dispatch, index));
        let slots: Vec<_> =
            active.groups.range(first..).filter(can_run).take(turns as usize).cloned().collect();
        let shares: Vec<_> = slots.chunks(slots.len().div_ceil(batches)).map(<[_]>::to_vec).collect();
        (shares.len() > 1).then_some(shares)
    }
}

/// Gives each workgroup a turn. `None` if the result is of no use, whatever other batches do.
fn run_batch(
    dispatch: &Arc<Dispatch>,
    slots: Vec<WorkgroupSlot>,
    queue: Queue,
    memory: &Memory,
    code: &mut Code,
    mut checks: Option<(Checker, DispatchRecord)>,
) -> Option<(Batch, Overlay, Option<DispatchRecord>)> {
    let (mut batch, mut overlay) = (Batch::default(), Overlay::default());
    // A trap only spoils the batch, so its handler need not run.
    let queue = Queue { trap_handler: None, ..queue };
    for WorkgroupSlot { number, slot, built } in slots {
        let mut group =
            built.into_inner().map_or_else(|| Workgroup::new(dispatch, number, slot), Arc::unwrap_or_clone);
        let mut turn = Turn::of(group.wave_id(0));
        let mut runner =
            Runner::new(&mut group, queue, Gpuvm::Overlaid(memory, &mut overlay), code, batch.ticks);
        runner.observers.checker = checks.as_mut().map(|(checker, record)| (checker, record));
        runner.run_turn(&mut turn, Tick::MAX, Tick::MAX, &mut |wave, end| batch.slices.push((wave, end)));
        batch.ticks = runner.tick;
        if runner.clock_read
            || !runner.events.is_empty()
            || runner.observers.have_news()
            || overlay.is_spoiled
        {
            return None;
        }
        let has_ended = group.has_ended();
        if has_ended && !memory.has_host_pages() {
            overlay.discard(dispatch.group_scratch(slot..slot + 1));
        }
        batch.turns.push((turn, (!has_ended).then_some(group)));
    }
    overlay.finish();
    Some((batch, overlay, checks.map(|(_, record)| record)))
}
