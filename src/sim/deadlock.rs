//! Proves that waves can never get on.
//!
//! While no wave changes shared memory, each is an automaton of its own that barriers can only delay. So each is
//! tried alone. One that comes back to an earlier state is spinning; one that would change memory or end is stuck
//! only behind a barrier that some other wave of its workgroup will never reach.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::bus::Touch;
use super::exec::{Direction, Outcome, Segment};
use super::machine::Machine;
use super::trial::Trial;
use crate::amdgpu::chip::Flag;
use crate::model::{Reason, Stop, WaveId};

/// A spin is found if its loop, and the way into it, each take under about a third of this.
const TRIAL_INSTRUCTIONS: u64 = 1 << 12;

/// What a wave would do. Barriers are counted from its launch.
struct Fate {
    /// It gets on once the barrier has opened this often. `None` if it never does.
    frees_after: Option<u64>,
    /// How often it will have signalled the barrier, unless it gets on.
    signals: u64,
    /// What it reads as it spins.
    polls: Option<Touch>,
}

impl Machine {
    /// Whether these waves, which are sorted, will never end or change memory while the others are held.
    pub fn are_stuck(&mut self, waves: &[WaveId]) -> bool {
        let mut groups: Vec<_> = waves.iter().map(|&wave| self.dispatcher.locate(wave).0).collect();
        groups.dedup();
        groups.into_iter().all(|group| {
            let (mut needed, mut possible) = (u64::MAX, u64::MAX);
            for index in 0..self.dispatcher.group_waves {
                let id = self.dispatcher.id(group, index);
                let Some(fate) = self.fate(id, waves.binary_search(&id).is_ok()) else { continue };
                needed = needed.min(fate.frees_after.unwrap_or(u64::MAX));
                possible = possible.min(fate.signals);
                if needed == 0 {
                    return false;
                }
            }
            needed == u64::MAX || needed > possible
        })
    }

    /// The wave to show for a deadlock of all `waves`, and what to say.
    pub fn deadlock(&mut self, waves: &[WaveId]) -> Option<(WaveId, Stop)> {
        let in_barrier =
            waves.iter().filter(|&&wave| self.info(wave).is_some_and(|info| info.in_barrier)).count();
        let spinning: Vec<_> = waves.iter().copied().filter(|&wave| self.can_run(wave)).collect();
        let halted = waves.len() - in_barrier - spinning.len();
        let counts = [(spinning.len(), "spinning"), (in_barrier, "in a barrier"), (halted, "halted")];
        let counts =
            counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        let mut stop = Stop::from(Reason::Deadlock);
        stop.detail = format!("no wave can get on ({})", counts.collect::<Vec<_>>().join(", "));
        let id = *spinning.first().or(waves.first())?;
        if let Some(touch) = self.fate(id, true)?.polls {
            let what = touch.describe(id, &self.dispatcher, self.memory());
            stop.detail += &format!("; in this wave's loop {what}");
            (stop.lanes, stop.address) = (touch.lanes, Some(touch.address(id)));
        }
        let waiting = self.dispatcher.groups - self.state.launched;
        if waiting > 0 {
            stop.detail += &format!("; {waiting} workgroups have no room to start, so try more --wave-slots");
        }
        Some((id, stop))
    }

    /// `None` if the wave is not resident.
    fn fate(&mut self, id: WaveId, may_run: bool) -> Option<Fate> {
        let (group, index) = self.group(id)?;
        let resident = group.resident(index)?;
        let (mut signals, mut waits, openings) = (resident.signals, resident.waits, group.openings);
        if !may_run || resident.wave.flag(Flag::Halt) {
            return Some(Fate { frees_after: None, signals, polls: None });
        }
        let mut trial = Trial::new(self, id)?;
        // Scratch is the wave's own, so it counts as state. A hash of its changes stands for it.
        let (mut scratch, mut polls) = (0, None);
        let mut earlier = (trial.wave.clone(), scratch, signals);
        // Brent's algorithm: the earlier state moves up at each power of two.
        for step in 1..=TRIAL_INSTRUCTIONS {
            let mut shared_change = false;
            let outcome = trial.step(|segment, address, old, new| match segment {
                Segment::Private { .. } => scratch ^= fingerprint(address, old) ^ fingerprint(address, new),
                _ => shared_change = true,
            });
            match outcome {
                _ if shared_change || trial.clock_read => break,
                Outcome::Next | Outcome::Sleep => {}
                Outcome::Barrier => (signals, waits) = (signals + 1, waits + 1),
                Outcome::BarrierSignal { is_first: false } => signals += 1,
                Outcome::BarrierWait => waits += 1,
                _ => break,
            }
            polls = polled(&trial).or(polls);
            if trial.wave.pc == earlier.0.pc && scratch == earlier.1 && trial.wave == earlier.0 {
                let signals = if signals == earlier.2 { signals } else { u64::MAX };
                return Some(Fate { frees_after: None, signals, polls });
            }
            if step.is_power_of_two() {
                (earlier, polls) = ((trial.wave.clone(), scratch, signals), None);
            }
        }
        Some(Fate { frees_after: Some(if waits > openings { waits } else { 0 }), signals, polls: None })
    }
}

fn fingerprint(address: u64, value: u8) -> u64 {
    FxBuildHasher.hash_one(FxBuildHasher.hash_one((address, value)).swap_bytes())
}

/// The shared memory that a trial's last instruction read.
fn polled(trial: &Trial) -> Option<Touch> {
    let access = trial.accesses.iter().find(|access| {
        access.lanes != 0
            && access.direction != Direction::Write
            && !matches!(access.segment, Segment::Private { .. })
    })?;
    Some(Touch::of(access, access.lanes))
}
