//! Bringing waves to rest, watching those that run, and letting go of exactly those that we halted.

use std::collections::BTreeSet;
use std::time::Duration;

use super::card::failed;
use super::journal::Entry;
use super::nodes::Place;
use super::sq::{Command, Record};
use super::state::{Debugfs, Running};
use super::wave::{Hold, Wave};
use crate::amdgpu::chip::Flag;
use crate::model::{Error, Event, Reason, Result, WaveId};

/// A halt reaches only resident waves, and more launch until the chip is full. So it is repeated.
const HALTS: usize = 4;
const HALT_TIME: Duration = Duration::from_micros(100);
/// One poll reads about this many slots.
const POLL_SLOTS: usize = 256;
const POLL_TIME: Duration = Duration::from_millis(1);
const IDLE_POLL_TIME: Duration = Duration::from_millis(5);
const LAST_ID: u32 = (1 << 24) - 1;

impl Debugfs {
    fn is_at_rest(&self, place: Place) -> bool {
        self.waves.get(&place).is_some_and(|wave| wave.hold != Hold::Nobody)
    }

    pub(super) fn held_by(&self, hold: Hold) -> Vec<Place> {
        self.waves.values().filter(|wave| wave.hold == hold).map(|wave| wave.place).collect()
    }

    /// The slots that may hold a wave that is not at rest.
    fn unsettled(&mut self) -> Result<Vec<Place>> {
        let mut places = BTreeSet::from_iter(self.held_by(Hold::Nobody));
        for instance in self.nodes.instances().into_iter().filter(|_| self.running.anywhere) {
            places.extend(self.nodes.busy_places(instance)?);
        }
        Ok(places.into_iter().filter(|&place| !self.is_at_rest(place)).collect())
    }

    /// The record of a wave that concerns us. Notices that the slot's last wave has ended.
    pub(super) fn look(&mut self, place: Place) -> Result<Option<Record>> {
        let record =
            self.nodes.record(place)?.filter(|record| self.vmid.is_none_or(|vmid| vmid == record.vmid()));
        if self
            .waves
            .get(&place)
            .is_some_and(|wave| !record.as_ref().is_some_and(|now| now.matches(&wave.record)))
        {
            let ended = self.waves.remove(&place);
            self.forget(ended);
        }
        Ok(record)
    }

    fn forget(&mut self, ended: Option<Wave>) {
        let Some(Wave { id, .. }) = ended else { return };
        self.places.remove(&id);
        self.running.anywhere = true;
        if self.running.named.remove(&id) {
            self.running.events.push(Event::Ended(id));
        }
    }

    /// Enters a wave at rest in the table, under its old id if it has one.
    fn admit(&mut self, place: Place, record: Record, hold: Hold) -> Result<()> {
        if self.last_id == LAST_ID {
            return Err(Error::Refused("every wave id has been used; attach again".into()));
        }
        let mut wave = Wave::new(WaveId(self.last_id + 1), place, record, hold);
        match self.waves.get(&place) {
            Some(earlier)
                if self.places.contains_key(&earlier.id)
                    && wave.continues(earlier, &mut self.nodes, &self.abi)? =>
            {
                wave.id = earlier.id
            }
            _ => self.last_id += 1,
        }
        wave.stop = wave.cause(&mut self.nodes, &self.abi)?;
        // If it has not moved and has no reason to halt, our release did not take, and it is still ours.
        let unmoved = |earlier: &Wave| earlier.id == wave.id && earlier.record.pc() == wave.record.pc();
        if wave.stop.is_none() && self.waves.get(&place).is_some_and(unmoved) {
            wave.hold = Hold::Ours;
        }
        let hold = wave.hold;
        if hold == Hold::Theirs {
            self.journal.add(&Entry::Foreign(place));
        }
        let hit = hold == Hold::Ours && self.is_at_breakpoint(place, &wave.record)?;
        if hit {
            wave.stop = Some(Reason::Breakpoint.into());
        }
        let id = wave.id;
        if let Some(stop) = wave.stop.clone().filter(|_| hit || hold == Hold::Theirs) {
            self.running.events.push(Event::Stopped(id, stop));
        }
        let earlier = self.waves.insert(place, wave);
        self.forget(earlier.filter(|earlier| earlier.id != id));
        self.places.insert(id, place);
        Ok(())
    }

    /// From now until `halt_all` is through, any wave that is halted and not in the table counts as ours.
    pub(super) fn expect_unlisted(&mut self) {
        (self.running.unlisted, self.running.anywhere) = (true, true);
    }

    /// After a halt that failed part of the way.
    pub(super) fn finish_halt(&mut self) -> Result<()> {
        if self.running.unlisted { self.halt_all() } else { Ok(()) }
    }

    pub(super) fn halt_all(&mut self) -> Result<()> {
        if self.running.anywhere || !self.held_by(Hold::Nobody).is_empty() {
            self.contexts.clear();
        }
        if !self.running.anywhere {
            self.list()?;
        }
        // Listing may have found that a wave has ended, and so made room for others.
        if self.running.anywhere {
            // A broadcast cannot be told from an earlier halt afterwards.
            for place in if self.running.unlisted { Vec::new() } else { self.unsettled()? } {
                if self.nodes.seems_halted(place)?
                    && let Some(record) = self.look(place)?.filter(Record::is_halted)
                {
                    self.admit(place, record, Hold::Theirs)?;
                }
            }
            self.expect_unlisted();
            for _ in 0..HALTS {
                self.nodes.broadcast(self.vmid, Command::Halt)?;
                self.sleep(HALT_TIME)?;
            }
            self.list()?;
        }
        let Running { events, named, .. } = std::mem::take(&mut self.running);
        self.running = Running { events, named, ..Running::default() };
        Ok(())
    }

    /// Reads every wave that is not yet at rest, and halts those that still run.
    fn list(&mut self) -> Result<()> {
        for place in self.unsettled()? {
            let Some(record) = self.look(place)? else { continue };
            if record.is_halted() {
                let ours = self.running.unlisted && record.is(Flag::Halt);
                self.admit(place, record, if ours { Hold::Ours } else { Hold::Theirs })?;
                continue;
            }
            // Until it is in the table, only this tells `let_all_go` that the wave may be ours.
            let unlisted = std::mem::replace(&mut self.running.unlisted, true);
            self.nodes.command(place, Command::Halt)?;
            if let Some(record) = self.look(place)? {
                self.admit(place, record, Hold::Ours)?;
            }
            self.running.unlisted = unlisted;
        }
        Ok(())
    }

    /// One broadcast if that reaches no other halted wave, and else a command for each.
    pub(super) fn let_go(&mut self, places: &[Place]) -> Result<()> {
        let everyone = places.len() == self.waves.len() && !places.is_empty() && !self.running.anywhere;
        if everyone {
            self.nodes.broadcast(self.vmid, Command::Resume)?;
        }
        for &place in places {
            if !everyone {
                self.nodes.command(place, Command::Resume)?;
            }
            if let Some(wave) = self.waves.get_mut(&place) {
                (wave.hold, wave.stop) = (Hold::Nobody, None);
            }
        }
        Ok(())
    }

    /// From whatever state an error or a panic has left us in.
    pub(super) fn let_all_go(&mut self) -> Result<()> {
        if self.running.unlisted && self.held_by(Hold::Theirs).is_empty() {
            self.nodes.broadcast(self.vmid, Command::Resume)?;
        } else {
            if self.running.unlisted {
                self.list()?;
            }
            self.let_go(&self.held_by(Hold::Ours))?;
        }
        self.running = Running::default();
        self.waves.clear();
        self.places.clear();
        Ok(())
    }

    /// Looks at some of the running waves. True if one has stopped, or spins on a breakpoint.
    pub(super) fn watch(&mut self) -> Result<bool> {
        self.contexts.clear();
        let (places, round_ends) = self.next_places()?;
        let mut all_wait = !self.running.anywhere && !places.is_empty();
        for place in places {
            let record = self.look(place)?;
            all_wait &= record.as_ref().is_some_and(|record| record.is(Flag::InBarrier));
            let Some(record) = record else { continue };
            self.running.seen = true;
            if self.is_at_breakpoint(place, &record)? {
                return Ok(true);
            }
            if record.is_halted() {
                self.admit(place, record, Hold::Theirs)?;
            }
        }
        if all_wait && self.step.as_ref().is_none_or(|step| step.waits) {
            self.running.events.push(Event::Stalled);
        }
        if round_ends {
            self.end_round()?;
        }
        Ok(false)
    }

    fn next_places(&mut self) -> Result<(Vec<Place>, bool)> {
        let running = self.held_by(Hold::Nobody);
        if !self.running.anywhere {
            return Ok((running, true));
        }
        let (instances, mut places) = (self.nodes.instances(), BTreeSet::new());
        while let Some(&instance) = instances.get(self.running.cursor).filter(|_| places.len() < POLL_SLOTS) {
            places.extend(self.nodes.busy_places(instance)?);
            places.extend(running.iter().filter(|place| place.instance == instance));
            self.running.cursor += 1;
        }
        self.running.cursor %= instances.len();
        Ok((places.into_iter().filter(|&place| !self.is_at_rest(place)).collect(), self.running.cursor == 0))
    }

    fn end_round(&mut self) -> Result<()> {
        if std::mem::take(&mut self.running.seen) || !self.waves.is_empty() {
            return self.sleep(POLL_TIME);
        }
        // An idle GPU is no sign of the end: a program may launch its next kernel at any time.
        if let Some(launched) = &self.launched
            && let Some((_, status)) =
                self.nodes.card.sys.wait(launched.pid, false).map_err(failed("wait"))?
        {
            self.running.events.push(Event::Exited(status.into()));
        }
        self.sleep(IDLE_POLL_TIME)
    }

    pub(super) fn sleep(&self, time: Duration) -> Result<()> {
        self.nodes.card.sys.sleep(time).map_err(failed("sleep"))
    }
}
