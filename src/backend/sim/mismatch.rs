//! Finds the store behind a wrong element of a buffer.

use super::host::Host;
use super::simulator::Simulator;
use crate::model::{Cause, Event, Focus, Location, Mismatch, Reason, Result, Stop, WaveId, Writer};
use crate::target::{Recall, Rewind, Tick};

pub struct Blame {
    /// The whole report.
    pub lines: Vec<String>,
    /// The moment just before the store.
    store: Option<(Tick, WaveId, Stop)>,
}

impl<H: Host> Simulator<H> {
    /// For each buffer that the host has found wrong at the end of the run.
    pub fn blame_mismatches(&mut self) -> Result<Vec<Blame>> {
        self.host.take_mismatches().iter().map(|mismatch| self.blame(mismatch)).collect()
    }

    fn blame(&mut self, mismatch: &Mismatch) -> Result<Blame> {
        let mut lines = [&mismatch.summary[..], &[format!("  first:       {}", mismatch.first)]].concat();
        let mut writer = self.history.is_none().then_some(Writer::HistoryStart(Some("--history is 0")));
        let location = Location::in_memory(mismatch.address, mismatch.bytes);
        let mut sought = self.ask_about(Focus { wave: WaveId(0), lane: 0 }, location)?;
        while writer.is_none() {
            writer = self.find_writer(&mut sought)?;
        }
        let Some(Writer::Instruction(retired, writes)) = writer else {
            lines.push(match writer {
                Some(Writer::Outside) => "  written by:  the debugger".into(),
                Some(Writer::HistoryStart(Some(why))) => format!("  written by:  nothing on record: {why}"),
                _ => "  written by:  nothing: no wave stored to it".into(),
            });
            return Ok(Blame { lines, store: None });
        };
        let lane = writes[0].lane;
        lines.extend([
            format!(
                "  written by:  {}{}",
                retired.wave,
                lane.map_or(String::new(), |lane| format!(", lane {lane}"))
            ),
            format!("  at:          {}", self.device.symbols.describe(retired.pc)),
            format!("  instruction: {}", retired.text),
        ]);
        let source = if let Cause::Copy(value) = writes[0].cause { value.location } else { None };
        let hint =
            source.map_or(String::new(), |source| format!("; `monitor origin {source}` follows it back"));
        let stop = Stop {
            detail: format!("expect: after this store, {}{hint}", mismatch.first),
            instruction: Some(retired.pc),
            lanes: lane.map_or(0, |lane| 1 << lane),
            address: Some(mismatch.address),
            ..Reason::Check.into()
        };
        Ok(Blame { lines, store: Some((retired.tick, retired.wave.id, stop)) })
    }

    /// Reports the mismatches, and goes back to the first store to blame.
    pub(super) fn stop_at_mismatch(&mut self) -> Result<Option<Event>> {
        let mut first = None;
        for Blame { lines, store } in self.blame_mismatches()? {
            lines.iter().for_each(|line| log::warn!("{line}"));
            first = first.or(store);
        }
        let Some((tick, wave, stop)) = first else { return Ok(None) };
        self.seek(tick)?;
        self.stops.insert(wave, stop.clone());
        Ok(Some(Event::Stopped(wave, stop)))
    }
}
