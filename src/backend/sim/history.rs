//! The record of a run: which wave retired each instruction, and checkpoints to replay from.

use std::collections::VecDeque;
use std::ops::Range;

use crate::model::{Location, WaveId};
use crate::sim::State;
use crate::target::Tick;

pub const DEFAULT_HISTORY_BYTES: u64 = 1 << 30;
/// Between new checkpoints. Replaying this far takes milliseconds, and long enough that copies cost little.
const INTERVAL: Tick = 1 << 21;

pub struct History {
    /// By rising tick. The first is the start of history.
    checkpoints: Vec<Checkpoint>,
    /// Each wave ran from its tick until the next one's.
    slices: VecDeque<(Tick, WaveId)>,
    /// The first checkpoint as it was, if it has been edited.
    unedited_start: Option<State>,
    end: Tick,
    limit: usize,
    /// Why it starts where it does, if that is not where the run began.
    pub why_it_starts: Option<&'static str>,
}

struct Checkpoint {
    state: State,
    /// The user or the host changed something at this moment, so no replay from before can make this state.
    edited: bool,
    /// What it holds that the next one does not. What the last holds is the device's too.
    bytes: usize,
}

impl History {
    pub fn new(start: State, limit: u64) -> Self {
        let (end, limit) = (start.tick, limit as usize);
        Self {
            checkpoints: vec![Checkpoint { state: start, edited: false, bytes: 0 }],
            slices: VecDeque::new(),
            unedited_start: None,
            end,
            limit,
            why_it_starts: None,
        }
    }

    /// Forgets all that came before a state.
    pub fn restart(&mut self, start: State, why: &'static str) {
        *self = Self { why_it_starts: Some(why), ..Self::new(start, self.limit as u64) };
    }

    pub fn start(&self) -> Tick {
        self.checkpoints[0].state.tick
    }

    pub fn end(&self) -> Tick {
        self.end
    }

    /// `wave` has run from the end of the record until `now`.
    #[inline]
    pub fn extend(&mut self, wave: WaveId, now: Tick) {
        if now > self.end && self.slices.back().is_none_or(|&(_, last)| last != wave) {
            self.slices.push_back((self.end, wave));
        }
        self.end = now;
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.checkpoints.last().is_none_or(|last| self.end - last.state.tick >= INTERVAL)
    }

    /// Keeps a state, in place of any of the same moment.
    pub fn keep(&mut self, state: State, edited: bool) {
        let (now, at) = (state.tick, self.count_before(state.tick));
        let same = usize::from(self.checkpoints.get(at).is_some_and(|next| next.state.tick == now));
        let edited = edited || same == 1 && self.checkpoints[at].edited;
        let replaced =
            self.checkpoints.splice(at..at + same, [Checkpoint { state, edited, bytes: 0 }]).next();
        if let Some(start) = replaced.filter(|replaced| at == 0 && edited && !replaced.edited) {
            self.unedited_start = Some(start.state);
        }
        self.measure(at);
        self.measure(at.wrapping_sub(1));
        // The device will grow apart from this state by about as much as it did from the one before.
        let growth = self.checkpoints.get(at.wrapping_sub(1)).map_or(0, |before| before.bytes);
        let limit = self.limit - growth.min(self.limit / 8);
        while self.bytes() > limit && self.shrink(now) {}
    }

    pub fn discard_after(&mut self, now: Tick) {
        self.checkpoints.truncate(self.count_before(now + 1));
        self.slices.truncate(self.slices.partition_point(|&(start, _)| start < now));
        self.measure(self.checkpoints.len() - 1);
        self.end = now;
    }

    /// The latest checkpoint before `tick`.
    pub fn before(&self, tick: Tick) -> Option<&State> {
        Some(&self.checkpoints[..self.count_before(tick)].last()?.state)
    }

    /// The state that the user or the host made at this moment, if any.
    pub fn edit_at(&self, tick: Tick) -> Option<&State> {
        let checkpoint = self.checkpoints.get(self.count_before(tick))?;
        (checkpoint.edited && checkpoint.state.tick == tick).then_some(&checkpoint.state)
    }

    /// The wave that ran at `tick`, which is on record, and until when a replay can follow it.
    pub fn slice_at(&self, tick: Tick) -> (WaveId, Tick) {
        let after = self.slices.partition_point(|&(start, _)| start <= tick);
        let checkpoint =
            self.checkpoints.get(self.count_before(tick + 1)).map_or(self.end, |next| next.state.tick);
        (self.slices[after - 1].1, self.end_of_slice(after - 1).min(checkpoint))
    }

    /// The waves that ran within some ticks that are on record, each with its part of those.
    pub fn slices(&self, ticks: Range<Tick>) -> impl DoubleEndedIterator<Item = (WaveId, Range<Tick>)> {
        let begun_by = |tick: Tick| self.slices.partition_point(|&(start, _)| start < tick);
        (begun_by(ticks.start + 1).saturating_sub(1)..begun_by(ticks.end)).map(move |slice| {
            let (start, wave) = self.slices[slice];
            (wave, start.max(ticks.start)..self.end_of_slice(slice).min(ticks.end))
        })
    }

    /// Whether it is certain that nothing wrote to the pages of some global memory between the checkpoint before
    /// `tick` and the next.
    pub fn leaves_page_alone(&self, tick: Tick, Location { offset, bytes, .. }: Location) -> bool {
        let next = self.checkpoints.get(self.count_before(tick));
        self.before(tick).zip(next).is_some_and(|(before, next)| {
            let ends = [offset, offset.wrapping_add(u64::from(bytes) - 1)];
            ends.iter().all(|&address| before.memory.shares_page(&next.state.memory, address))
        })
    }

    pub fn unedited_start(&self) -> Option<&State> {
        self.unedited_start.as_ref()
    }

    /// The moment of the last instruction that `wave` retired before `now`.
    pub fn previous(&self, wave: WaveId, now: Tick) -> Option<Tick> {
        let begun = self.slices.partition_point(|&(start, _)| start < now);
        let slice = self.slices.range(..begun).rposition(|&(_, ran)| ran == wave)?;
        Some(self.end_of_slice(slice).min(now) - 1).filter(|&tick| tick >= self.start())
    }

    fn end_of_slice(&self, slice: usize) -> Tick {
        self.slices.get(slice + 1).map_or(self.end, |&(start, _)| start)
    }

    fn count_before(&self, tick: Tick) -> usize {
        self.checkpoints.partition_point(|checkpoint| checkpoint.state.tick < tick)
    }

    fn measure(&mut self, at: usize) {
        if let Some(checkpoint) = self.checkpoints.get(at) {
            let next = self.checkpoints.get(at + 1);
            self.checkpoints[at].bytes = next.map_or(0, |next| checkpoint.state.bytes_not_in(&next.state));
        }
    }

    pub fn bytes(&self) -> usize {
        self.slice_bytes() + self.checkpoints.iter().map(|checkpoint| checkpoint.bytes).sum::<usize>()
    }

    /// A deque may have room for twice what it holds.
    fn slice_bytes(&self) -> usize {
        2 * self.slices.len() * size_of::<(Tick, WaveId)>()
    }

    /// Drops the checkpoint that will be missed least: gaps may grow with their distance from `now`. History
    /// starts later only when that cannot help. Returns false if nothing can go.
    fn shrink(&mut self, now: Tick) -> bool {
        let loss = |three: &[Checkpoint]| {
            let [before, this, after] = [0, 1, 2].map(|at| three[at].state.tick);
            (after - before) as f64 / (this.abs_diff(now) + INTERVAL) as f64
        };
        let spare = (1..).zip(self.checkpoints.windows(3)).filter(|(_, three)| !three[1].edited);
        let thinned = spare.map(|(at, three)| (at, loss(three))).min_by(|a, b| a.1.total_cmp(&b.1));
        let can_start_later = self.checkpoints.get(1).is_some_and(|second| second.state.tick <= now);
        let thinning_helps = self.slice_bytes() + self.checkpoints[0].bytes <= self.limit / 4 * 3;
        match thinned {
            Some((at, _)) if thinning_helps || !can_start_later => {
                self.checkpoints.remove(at);
                self.measure(at - 1);
            }
            _ if can_start_later => {
                self.checkpoints.remove(0);
                self.unedited_start = None;
                self.why_it_starts = Some("what came before did not fit in --history");
                let over = self.slices.partition_point(|&(start, _)| start <= self.start()).saturating_sub(1);
                self.slices.drain(..over);
            }
            _ => return false,
        }
        true
    }
}
