//! Proves that waves can never get on.
//!
//! While no wave changes shared memory, each is an automaton of its own that barriers can only delay. So each is
//! tried alone. One that comes back to an earlier state is spinning; one that would change memory or end is stuck
//! only behind a barrier that some other wave of its workgroup will never reach.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::gpu::Device;
use crate::amdgpu::chip::Flag;
use crate::model::{Reason, Stop, WaveId, lanes_in};
use crate::sim::bus::AccessSummary;
use crate::sim::exec::{Access, Direction, Outcome, Segment};
use crate::sim::workgroup::Lookahead;
use crate::target::Tick;

/// The gap before the first proof. Gaps then double, up to the second figure.
const PROOF_GAPS: [Tick; 2] = [1 << 16, 1 << 24];
/// A spin is found if its loop, and the way into it, each take under about a third of this.
const LOOKAHEAD: u64 = 1 << 12;

/// What a wave would do. Barriers are counted from its launch.
struct Forecast {
    /// It gets on once the barrier has opened this often. `None` if it never does.
    frees_after: Option<u64>,
    /// How often it will have signalled the barrier, unless it gets on.
    signals: u64,
    /// What it reads as it spins.
    polls: Vec<Access>,
}

/// When to try a proof: seldom enough that a sound kernel loses little time to them.
pub struct ProofSchedule {
    pub next: Tick,
    gap: Tick,
}

impl ProofSchedule {
    pub fn new(now: Tick) -> Self {
        Self { next: now + PROOF_GAPS[0], gap: PROOF_GAPS[0] }
    }

    /// If so, it moves on to the next time.
    pub fn is_due(&mut self, now: Tick) -> bool {
        let is_due = now >= self.next;
        if is_due {
            self.gap = PROOF_GAPS[1].min(2 * self.gap);
            self.next = now + self.gap;
        }
        is_due
    }
}

impl Device {
    /// Proves that these waves, which are sorted, will never end or change memory while the others are held.
    /// Returns the global addresses that they read as they spin, since a host could still write those.
    pub fn prove_stuck(&mut self, waves: &[WaveId]) -> Option<Vec<u64>> {
        let (mut polled, mut done) = (Vec::new(), WaveId(0));
        for &wave in waves {
            let Some((group, _)) = self.state.group(wave).filter(|_| wave > done) else { continue };
            let ids: Vec<_> = group.residents().map(|(index, _)| group.wave_id(index)).collect();
            let (mut needed, mut possible) = (u64::MAX, u64::MAX);
            for id in ids {
                let forecast = self.forecast(id, waves.binary_search(&id).is_ok())?;
                needed = needed.min(forecast.frees_after.unwrap_or(u64::MAX));
                possible = possible.min(forecast.signals);
                if needed == 0 {
                    return None;
                }
                let global = forecast.polls.iter().filter(|access| access.segment == Segment::Global);
                let addresses = global.flat_map(|access| {
                    lanes_in(access.lanes).map(|lane| access.addresses[usize::from(lane)])
                });
                polled.extend(addresses);
                polled.dedup();
                done = id;
            }
            if needed != u64::MAX && needed <= possible {
                return None;
            }
        }
        Some(polled)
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
        if let Some(access) = self.forecast(id, true)?.polls.last() {
            let summary = AccessSummary::of(access, access.lanes);
            let what = summary.describe(id, self.dispatch_of(id)?, self.memory());
            stop.detail += &format!("; in this wave's loop {what}");
            (stop.lanes, stop.address) = (summary.lanes, Some(summary.address(id)));
        }
        let waiting = self.state.unlaunched_groups();
        if waiting > 0 {
            stop.detail += &format!("; {waiting} workgroups have no room to start, so try more --wave-slots");
        }
        Some((id, stop))
    }

    /// `None` if the wave is not resident.
    fn forecast(&mut self, id: WaveId, may_run: bool) -> Option<Forecast> {
        let (group, index) = self.state.group(id)?;
        let resident = group.resident(index)?;
        let (mut signals, mut waits, openings) = (resident.signals, resident.waits, group.openings);
        if !may_run || resident.wave.flag(Flag::Halt) {
            return Some(Forecast { frees_after: None, signals, polls: Vec::new() });
        }
        let mut ahead = Lookahead::new(group, index, &self.state.memory, &mut self.code, self.state.tick)?;
        // Scratch is the wave's own, so it counts as state. A hash of its changes stands for it.
        let (mut scratch, mut polls) = (0, Vec::new());
        let mut earlier = (ahead.wave.clone(), scratch, signals);
        // Brent's algorithm: the earlier state moves up at each power of two.
        for step in 1..=LOOKAHEAD {
            let mut shared_change = false;
            let outcome = ahead.step(|segment, address, old, new| match segment {
                Segment::Private { .. } => scratch ^= fingerprint(address, old) ^ fingerprint(address, new),
                _ => shared_change = true,
            });
            match outcome {
                _ if shared_change || ahead.clock_read => break,
                Outcome::Next | Outcome::Sleep => {}
                Outcome::Barrier => (signals, waits) = (signals + 1, waits + 1),
                Outcome::BarrierSignal { is_first: false } => signals += 1,
                Outcome::BarrierWait => waits += 1,
                _ => break,
            }
            polls.extend(ahead.accesses.iter().rev().filter(is_poll).cloned());
            if ahead.wave.pc == earlier.0.pc && scratch == earlier.1 && ahead.wave == earlier.0 {
                let signals = if signals == earlier.2 { signals } else { u64::MAX };
                return Some(Forecast { frees_after: None, signals, polls });
            }
            if step.is_power_of_two() {
                (earlier, polls) = ((ahead.wave.clone(), scratch, signals), Vec::new());
            }
        }
        Some(Forecast {
            frees_after: Some(if waits > openings { waits } else { 0 }),
            signals,
            polls: Vec::new(),
        })
    }
}

fn fingerprint(address: u64, value: u8) -> u64 {
    FxBuildHasher.hash_one(FxBuildHasher.hash_one((address, value)).swap_bytes())
}

/// Whether an access reads memory that others can write.
fn is_poll(access: &&Access) -> bool {
    access.lanes != 0
        && access.direction != Direction::Write
        && !matches!(access.segment, Segment::Private { .. })
}
