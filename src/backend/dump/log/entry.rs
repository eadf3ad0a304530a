//! The phrases found in one file, and the order in which they happened.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::phrase::{Part, Phrase, Role};
use super::time::{Clock, Time};
use crate::amdgpu::object::demangle;
use crate::model::{EventKind, Witness, printable};

/// One matched line. A log can have millions, so its values are kept as text in `Entries`.
#[derive(Clone, Copy)]
pub struct Entry {
    pub phrase: &'static Phrase,
    /// Its own, or else that of a neighbour.
    pub time: Option<Time>,
    has_own_time: bool,
    /// Where its values start. It also gives the order of the lines.
    start: u32,
    /// The index of the PCI address on its line.
    device: Option<u16>,
    pub stream: Stream,
    /// How many boots its file has marked since the first entry.
    pub boot: u16,
    /// How often its stream's clock had started again.
    pub epoch: u16,
}

/// Entries that are assembled together: the kernel's about one GPU, or all those of another witness.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stream {
    pub witness: Witness,
    device: Option<u16>,
}

#[derive(Default)]
pub struct Entries {
    list: Vec<Entry>,
    /// Each value ends with a line break, and each entry has at least one.
    values: String,
    devices: Vec<String>,
    device_indices: FxHashMap<Vec<u8>, u16>,
}

impl Entries {
    /// `values` are those that `Phrase::names` lists, without line breaks. One that is lost is empty.
    pub fn push(
        &mut self,
        phrase: &'static Phrase,
        values: &[String],
        time: Option<Time>,
        device: Option<&[u8]>,
    ) {
        // The limit on a file's size keeps its values far below 4 GiB.
        let start = self.values.len() as u32;
        values.iter().for_each(|value| self.values.extend([value, "\n"]));
        self.values.push('\n');
        let device = device.and_then(|name| self.device_index(name));
        let stream =
            Stream { witness: phrase.witness, device: device.filter(|_| phrase.witness == Witness::Kernel) };
        self.list.push(Entry {
            phrase,
            time,
            has_own_time: time.is_some(),
            start,
            device,
            stream,
            boot: 0,
            epoch: 0,
        });
    }

    fn device_index(&mut self, name: &[u8]) -> Option<u16> {
        if let Some(&index) = self.device_indices.get(name) {
            return Some(index);
        }
        let index = self.devices.len().try_into().ok()?;
        self.devices.push(String::from_utf8_lossy(name).into());
        self.device_indices.insert(name.into(), index);
        Some(index)
    }

    /// Puts the times that have an offset from UTC on that of the first, which may be of an earlier file.
    pub fn use_one_offset(&mut self, first: &mut Option<i16>) {
        for time in self.list.iter_mut().filter_map(|entry| entry.time.as_mut()) {
            *first = first.or(time.utc_offset);
            first.inspect(|&offset| time.move_to(offset));
        }
    }

    /// Sorts the entries by stream, and each stream by time.
    pub fn sort(&mut self) {
        let reversed = self.is_newest_first();
        if reversed {
            self.list.reverse();
        }
        self.count_boots();
        self.assign_streams();
        self.keep_parts_together();
        self.complete_times();
        // Clocks cannot be compared, so they stay in the order of the file.
        let mut clocks = Vec::new();
        for time in self.list.iter().filter_map(|entry| entry.time) {
            if !clocks.contains(&time.clock) {
                clocks.push(time.clock);
            }
        }
        self.list.sort_unstable_by_key(|entry| {
            let place = |time: Time| clocks.iter().position(|&clock| clock == time.clock);
            let (clock, micros) = entry.time.map(|time| (place(time), time.micros)).unzip();
            (entry.stream, clock, entry.epoch, micros, if reversed { !entry.start } else { entry.start })
        });
    }

    /// Each pair of neighbours about one GPU votes: by their times, or else by the order that the driver prints in.
    fn is_newest_first(&self) -> bool {
        let mut last = FxHashMap::default();
        // Without times, one odd pair is more likely an excerpt than a reversed log.
        let mut votes = i64::from(self.list.iter().all(|entry| entry.time.is_none()));
        for entry in &self.list {
            // Uptimes on the two sides of a boot say nothing of the order.
            if entry.phrase.role == Role::Boot {
                last.retain(|_, it: &mut &Entry| it.time.is_some_and(|time| time.clock != Clock::Uptime));
                continue;
            }
            let Some(before) = last.insert(entry.stream, entry) else { continue };
            votes += match before.time.zip(entry.time) {
                Some((earlier, later)) if earlier.clock != later.clock => 0,
                Some((earlier, later)) if earlier != later => 2 * earlier.direction_to(later),
                times => {
                    let precedes = |one: &Entry, other: &Entry| {
                        i64::from(is_printed_before(one.phrase.role, other.phrase.role, times.is_some()))
                    };
                    precedes(before, entry) - precedes(entry, before)
                }
            };
        }
        votes < 0
    }

    /// Takes the lines that mark a boot out, and counts them.
    fn count_boots(&mut self) {
        let mut boots = None::<u16>;
        self.list.retain_mut(|entry| {
            let is_boot = entry.phrase.role == Role::Boot;
            boots = if is_boot { boots.map(|boots| boots.saturating_add(1)) } else { boots.or(Some(0)) };
            entry.boot = boots.unwrap_or(0);
            !is_boot
        });
    }

    /// Some of the kernel's lines have no PCI address. A part of an event goes with the line before it, and any
    /// other line with the GPU of the nearest line that names one.
    fn assign_streams(&mut self) {
        let mut named =
            (0..self.list.len()).filter(|&index| self.list[index].stream.device.is_some()).peekable();
        let (mut before, mut changes) = (None, Vec::new());
        let mut last_opener: Option<Stream> = None;
        for (index, entry) in self.list.iter().enumerate() {
            if named.next_if_eq(&index).is_some() {
                before = Some(index);
                // A stream with an address is the kernel's, whose own parts have the address too.
                last_opener = None;
                continue;
            }
            let distance = |other: &usize| match entry.time.zip(self.list[*other].time) {
                Some((own, other)) if own.clock == other.clock => own.micros.abs_diff(other.micros),
                _ => u64::MAX,
            };
            let continues = matches!(entry.phrase.role, Role::Part(part) if part > Part::Address);
            let is_shared = entry.phrase.constants.iter().any(|(name, _)| *name == "shared");
            let stream = match (entry.stream.witness, last_opener) {
                (Witness::Kernel, Some(opener)) if continues => opener,
                (_, Some(opener)) if is_shared && opener.witness == Witness::Devcoredump => opener,
                (Witness::Kernel, Some(opener @ Stream { witness: Witness::Kernel, .. }))
                    if matches!(entry.phrase.role, Role::Part(Part::Process | Part::Address)) =>
                {
                    opener
                }
                // Of equals, the later: the reset that follows an error names the GPU.
                (Witness::Kernel, _) => {
                    let is_part = matches!(entry.phrase.role, Role::Part(part) if part > Part::Header);
                    let after = named.peek().copied().filter(|_| !is_part || before.is_none());
                    let nearest = after.into_iter().chain(before).min_by_key(distance);
                    nearest.map_or(entry.stream, |nearest| self.list[nearest].stream)
                }
                _ => entry.stream,
            };
            last_opener = Some(stream);
            if stream != entry.stream {
                changes.push((index as u32, stream));
            }
        }
        for (index, stream) in changes {
            self.list[index as usize].stream = stream;
        }
    }

    /// The first line of a paste is often cut inside its time, and may then show another logger's clock.
    fn keep_parts_together(&mut self) {
        for index in (1..self.list.len()).rev() {
            let (entry, before) = (self.list[index], &mut self.list[index - 1]);
            let continues = matches!((before.phrase.role, entry.phrase.role), (Role::Part(one), Role::Part(next)) if one < next);
            let other_clock = before.time.zip(entry.time).is_some_and(|(one, next)| one.clock != next.clock);
            if continues && other_clock && before.stream == entry.stream {
                before.time = entry.time;
            }
        }
    }

    /// Gives a line without a time that of its stream's line before it, and counts restarts of the clock.
    fn complete_times(&mut self) {
        let mut last = FxHashMap::default();
        for entry in self.list.iter().rev() {
            last.extend(entry.time.map(|time| (entry.stream, (time, entry.boot, 0_u16))));
        }
        for entry in &mut self.list {
            let Some((before, boot, restarts)) = last.get_mut(&entry.stream) else { continue };
            let time = *entry.time.get_or_insert(*before);
            let boots = if time.clock == Clock::Uptime { entry.boot } else { 0 };
            let is_marked = time.clock == Clock::Uptime && entry.boot != *boot;
            if time.clock == before.clock && !is_marked && before.micros - time.micros > time.clock.restart()
            {
                *restarts = restarts.saturating_add(1);
            }
            (*before, *boot, entry.epoch) = (time, entry.boot, restarts.saturating_add(boots));
        }
    }

    /// After `sort`: the entries of each stream, and the stream's PCI address.
    pub fn streams(&self) -> impl Iterator<Item = (&[Entry], Option<&str>)> {
        let streams = self.list.chunk_by(|one, other| one.stream == other.stream);
        streams.map(|entries| (entries, self.device(entries[0].stream.device)))
    }

    fn device(&self, index: Option<u16>) -> Option<&str> {
        Some(&self.devices[usize::from(index?)])
    }

    pub fn line<'a>(&'a self, entry: &'a Entry) -> Line<'a> {
        // Where the log has several GPUs, a line's stream is a guess that is good only for grouping.
        let device = entry.device.or(entry.stream.device.filter(|_| self.devices.len() == 1));
        Line { entry, device: self.device(device), values: &self.values[entry.start as usize..] }
    }
}

/// `same_second` allows for events that are seldom printed in the other order, where parts never are.
fn is_printed_before(one: Role, other: Role, same_second: bool) -> bool {
    match (one, other) {
        (Role::Part(one), Role::Part(other)) => (1..=2).contains(&(other as i8 - one as i8)),
        (Role::Event(EventKind::Timeout), Role::Part(Part::Process)) => true,
        (Role::Event(EventKind::Reset), Role::Event(EventKind::Recovered)) => same_second,
        (Role::Event(kind), Role::Event(EventKind::Reset)) => same_second && kind.cause_class().is_some(),
        _ => false,
    }
}

/// An entry with its values.
pub struct Line<'a> {
    pub entry: &'a Entry,
    pub device: Option<&'a str>,
    values: &'a str,
}

impl Line<'_> {
    pub fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        let phrase = self.entry.phrase;
        if let Some((_, constant)) = phrase.constants.iter().find(|(own, _)| *own == name) {
            return Some(self.fill(constant).into());
        }
        let value = match name {
            "first" => phrase.first,
            _ => self.values.split('\n').nth(phrase.names().position(|own| own == name)?)?,
        };
        match name {
            _ if value.is_empty() => None,
            "kernel" => Some(printable(&demangle(value)).into_owned().into()),
            _ => Some(printable(value)),
        }
    }

    /// `template` with a value for each `{name}`.
    pub fn fill(&self, template: &str) -> String {
        let mut pieces = template.split('{');
        let mut text = String::from(pieces.next().unwrap_or_default());
        for (name, after) in pieces.filter_map(|piece| piece.split_once('}')) {
            text.extend([&self.get(name).unwrap_or("?".into()), after]);
        }
        text
    }

    /// As printed on the line itself.
    pub fn time(&self) -> Option<Time> {
        self.entry.time.filter(|_| self.entry.has_own_time)
    }
}
