//! The simulator's side of `Recall`.

use super::history::History;
use super::host::Host;
use super::replay::{Replay, lost};
use super::simulator::Simulator;
use crate::model::{Error, Focus, Location, Recollection, Result, WaveId, Writer};
use crate::target::{Recall, Sought, Tick};

impl<H: Host> Simulator<H> {
    fn past(&mut self) -> Result<(&mut Replay, &History)> {
        self.keep_changes();
        let history =
            self.history.as_ref().ok_or_else(|| Error::Refused("--history 0 keeps no history".into()))?;
        Ok((self.replay.get_or_insert_with(|| Replay::new(&self.device).into()), history))
    }
}

impl<H: Host> Recall for Simulator<H> {
    fn ask_about(&mut self, focus: Focus, location: Location) -> Result<Sought> {
        let bits = self.device.bits_at(focus.wave, location);
        let bits = bits.ok_or_else(|| Error::Refused(format!("the GPU has no value in {location}")))?;
        Ok(Sought { focus, location, bits, before: self.device.now(), passes_carriers: false })
    }

    fn find_writer(&mut self, sought: &mut Sought) -> Result<Option<Writer>> {
        let (replay, history) = self.past()?;
        replay.find_writer(history, sought)
    }

    fn recent(&mut self, wave: WaveId, count: u64) -> Result<Vec<(Tick, u64)>> {
        let now = self.device.now();
        let (replay, history) = self.past()?;
        let own = history.slices(history.start()..now).rev().filter(|(ran, _)| *ran == wave);
        let moments = Vec::from_iter(own.flat_map(|(_, ticks)| ticks.rev()).take(count as usize));
        let visit = |&tick: &Tick| {
            replay.go_to(history, tick)?;
            Ok((tick, replay.device.wave(wave).ok_or_else(|| lost(tick))?.pc))
        };
        moments.iter().rev().map(visit).collect()
    }

    fn recollect(&mut self, moments: &[Tick]) -> Result<Vec<Recollection>> {
        let (replay, history) = self.past()?;
        let visit = |&tick: &Tick| {
            let wave = replay.go_to(history, tick)?;
            replay.device.run_and_recollect(wave).ok_or_else(|| lost(tick))
        };
        moments.iter().map(visit).collect()
    }
}
