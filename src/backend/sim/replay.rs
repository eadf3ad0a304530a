//! Replays history on a second device, to find the last writer of some bytes.
//!
//! The search goes back one checkpoint at a time, and passes over each span in which nothing can have written the
//! bytes. A span that has a writer is cut into pieces, and the search goes on in the last piece that has one. The
//! states between the pieces are kept, since the next question is mostly about a moment just before the answer.

use std::ops::Range;

use super::history::History;
use crate::model::{Error, Focus, Result, Storage, WaveId, Writer};
use crate::sim::{Device, State, StopPolicy, WriteFilter};
use crate::target::{Sought, Tick};

const PIECES: Tick = 16;
/// A span this short is not cut.
const SHORTEST_PIECE: Tick = 256;
/// Until a writer has shown up, pieces are at least this long, so that keeping their states costs little.
const IDLE_PIECE: Tick = 1 << 16;

pub struct Replay {
    pub device: Device,
    /// States between checkpoints, by rising tick.
    kept: Vec<State>,
    /// The tick of the checkpoint that the device has come from.
    base: Option<Tick>,
}

/// The bytes that are sought, and the waves that can reach them.
struct Search {
    sought: Sought,
    filter: WriteFilter,
    waves: Range<WaveId>,
}

impl Search {
    fn bits(&self, device: &Device) -> Option<u64> {
        device.bits_at(self.sought.focus.wave, self.sought.location)
    }

    /// Whether a NaN or an infinity that is followed past its carriers has yet to arise.
    fn is_yet_to_arise(&self, device: &Device) -> bool {
        let kind = |bits: u64| match self.sought.location.bytes {
            8 => f64::from_bits(bits).classify(),
            _ => f32::from_bits(bits as u32).classify(),
        };
        self.sought.passes_carriers && self.bits(device).map(kind) != Some(kind(self.sought.bits))
    }
}

impl Replay {
    pub fn new(original: &Device) -> Self {
        Self { device: original.for_replays(), kept: Vec::new(), base: None }
    }

    /// Goes to just before the instruction of a moment, and returns its wave.
    pub fn go_to(&mut self, history: &History, tick: Tick) -> Result<WaveId> {
        let checkpoint =
            history.before(tick + 1).filter(|_| tick < history.end()).ok_or_else(|| lost(tick))?;
        if self.base != Some(checkpoint.tick) || self.device.now() > tick {
            self.device.restore(checkpoint);
            self.base = Some(checkpoint.tick);
        }
        self.run(history, tick, None)?;
        Ok(history.slice_at(tick).0)
    }

    /// Returns whether it has stopped early, before an instruction that writes the bytes that are sought.
    fn run(&mut self, history: &History, until: Tick, mut search: Option<&mut Search>) -> Result<bool> {
        while self.device.now() < until {
            let start = self.device.now();
            let (wave, end) = history.slice_at(start);
            let budget = end.min(until) - start;
            match search.as_mut().filter(|search| search.waves.contains(&wave)) {
                Some(search) => {
                    if self.device.run_to_write(wave, budget, &mut search.filter) {
                        return Ok(true);
                    }
                }
                None => _ = self.device.run_wave(wave, budget, StopPolicy::Replay),
            }
            self.device.take_events();
            if self.device.now() == start {
                return Err(lost(start));
            }
        }
        Ok(false)
    }

    /// As `Recall::find_writer`.
    pub fn find_writer(&mut self, history: &History, sought: &mut Sought) -> Result<Option<Writer>> {
        let Sought { focus: Focus { wave, .. }, location, bits, before: end, passes_carriers } = *sought;
        self.base = None;
        self.kept.truncate(self.kept.partition_point(|state| state.tick < end));
        let Some(checkpoint) = history.before(end) else { return self.at_start(history, sought).map(Some) };
        let start = self.kept.last().filter(|state| state.tick > checkpoint.tick).unwrap_or(checkpoint);
        let waves = match location.storage {
            Storage::Global if history.leaves_page_alone(end, location) => wave..wave,
            Storage::Global => WaveId(0)..WaveId(u32::MAX),
            Storage::Lds => start.workgroup_of(wave),
            _ => wave..WaveId(wave.0 + 1),
        };
        let last_slice = history.slices(start.tick..end).rfind(|(wave, _)| waves.contains(wave));
        let (stop, is_edited) = (last_slice.map(|(_, ticks)| ticks.end), history.edit_at(end).is_some());
        sought.before = start.tick;
        if stop.is_none() && !is_edited {
            return Ok(None);
        }
        self.device.restore(start);
        if stop.is_none() && self.device.bits_at(wave, location) == Some(bits) {
            return Ok(None);
        }

        let search =
            &mut Search { sought: *sought, filter: WriteFilter::new(location, passes_carriers), waves };
        let (first, stop, first_bits) = (start.tick, stop.unwrap_or(start.tick), search.bits(&self.device));
        let (mut write, mut piece) = (None, None);
        if stop - first > SHORTEST_PIECE {
            piece = self.cut(history, stop, search)?;
        } else if !passes_carriers {
            write = self.last_write(history, stop, search)?;
        } else if search.is_yet_to_arise(&self.device) || self.run(history, stop, Some(search))? {
            self.restart(first, checkpoint);
            search.filter = WriteFilter::new(location, false);
            write = self.last_write(history, stop, search)?;
        }
        if is_edited {
            self.run(history, end, None)?;
            let old = self.device.bits_at(wave, location);
            if old != Some(bits) && (old.is_some() || location.storage == Storage::Global) {
                return Ok(Some(Writer::Outside));
            }
        }
        if let Some(tick) = write {
            self.restart(first, checkpoint);
            self.run(history, tick, None)?;
            sought.before = tick;
            return self.describe(history.slice_at(tick).0, sought).map(Some);
        }
        let (before, bits_there) = piece.unwrap_or((first, first_bits));
        sought.before = before;
        // A carrier may change a NaN's sign or payload.
        sought.bits = bits_there.filter(|_| passes_carriers).unwrap_or(bits);
        Ok(None)
    }

    /// Goes back to the start of the span that is being searched.
    fn restart(&mut self, first: Tick, checkpoint: &State) {
        self.device.restore(self.kept.last().filter(|state| state.tick == first).unwrap_or(checkpoint));
    }

    /// The moment of the last write before `stop`.
    fn last_write(&mut self, history: &History, stop: Tick, search: &mut Search) -> Result<Option<Tick>> {
        let mut last = None;
        while self.run(history, stop, Some(search))? {
            last = Some(self.device.now());
            self.run(history, self.device.now() + 1, None)?;
        }
        Ok(last)
    }

    /// Keeps the state at the start of each piece up to `stop`. Returns the end of the last piece that has a write,
    /// and the bytes' value there.
    fn cut(
        &mut self,
        history: &History,
        stop: Tick,
        search: &mut Search,
    ) -> Result<Option<(Tick, Option<u64>)>> {
        let length = |from: Tick, least: Tick| (stop - from).div_ceil(PIECES).max(least);
        let (mut piece, mut last) = (length(self.device.now(), IDLE_PIECE), None);
        while self.device.now() < stop {
            let mut end = stop.min(self.device.now() + piece);
            if search.is_yet_to_arise(&self.device) || self.run(history, end, Some(search))? {
                if last.is_none() {
                    self.kept.push(self.device.checkpoint());
                    piece = length(self.device.now(), SHORTEST_PIECE);
                    end = stop.min(self.device.now() + piece);
                }
                self.run(history, end, None)?;
                last = Some((end, search.bits(&self.device)));
            }
            self.kept.extend((end < stop).then(|| self.device.checkpoint()));
        }
        Ok(last)
    }

    fn describe(&mut self, writer: WaveId, sought: &Sought) -> Result<Writer> {
        let written = self.device.run_write(Focus { wave: writer, ..sought.focus }, sought.location);
        self.device.take_events();
        match written.filter(|(_, writes)| !writes.is_empty()) {
            Some((retired, writes)) if self.device.bits_at(writer, sought.location) == Some(sought.bits) => {
                Ok(Writer::Instruction(retired.into(), writes))
            }
            _ => Err(unexplained(sought)),
        }
    }

    /// Nothing on record has written the bytes.
    fn at_start(&mut self, history: &History, sought: &Sought) -> Result<Writer> {
        let start = history.before(history.start() + 1).expect("history starts with a checkpoint");
        self.device.restore(start);
        let (wave, is_global) = (sought.focus.wave, sought.location.storage == Storage::Global);
        if self.device.bits_at(wave, sought.location).is_some_and(|bits| bits != sought.bits) {
            return if is_global { Ok(Writer::Outside) } else { Err(unexplained(sought)) };
        }
        if let Some(unedited) = history.unedited_start() {
            self.device.restore(unedited);
            if self.device.bits_at(wave, sought.location).is_some_and(|bits| bits != sought.bits) {
                return Ok(Writer::Outside);
            }
        }
        let was_launched = !is_global && self.device.is_unstarted(wave);
        Ok(if was_launched { Writer::Launch } else { Writer::HistoryStart(history.why_it_starts) })
    }
}

pub fn lost(tick: Tick) -> Error {
    Error::Refused(format!("the replay has left the record at instruction {tick}"))
}

/// Rather than name an instruction whose result was another.
fn unexplained(sought: &Sought) -> Error {
    Error::Refused(format!(
        "{} was changed by an instruction whose results are not followed",
        sought.location
    ))
}
