//! Assembles one stream's entries into events, and splits them into incidents.

use std::collections::VecDeque;

use super::entry::{Entries, Entry, Line};
use super::phrase::{Part, Role};
use super::time::{Clock, INCIDENT_GAP, SECOND, Time};
use crate::model::{EventKind, Incident, LogEvent, PageFault, Process, Witness, canonical, parse_number};

/// The latest incidents of a stream that are kept, and the different events of each that keep their details.
pub const MAX_INCIDENTS: usize = 256;
pub const MAX_EVENTS: usize = 64;
/// With this many faults in an incident, those that differ only in their page become one event.
const LISTED_FAULTS: usize = 8;
/// The lines of one event are printed at once.
const LINE_GAP: i64 = 2 * SECOND;
/// Trouble this soon after the start of a reset is part of it, even if it is a process's.
const RESET_TIME: i64 = 5 * SECOND;
/// The longest default timeout of a job, and a little more.
const JOB_TIMEOUT: i64 = 62 * SECOND;

/// When something happened, in a form that can be ordered: the clock, its epoch, and the microseconds.
pub type Instant = (Clock, u16, i64);

/// An incident of one stream, with the times by which it is joined to those of others.
pub struct Episode {
    pub incident: Incident,
    pub start: Option<Instant>,
    pub end: Option<Instant>,
    pub boot: u16,
    /// When its last reset began.
    reset: Option<Option<Instant>>,
    /// The reset is over.
    closed: bool,
    /// Some events lost their details.
    pub crowded: bool,
}

/// How long after `earlier` `later` is. `None` for different clocks, or for one that has started again.
pub fn elapsed(earlier: Instant, later: Instant) -> Option<i64> {
    let restarts = i64::from(later.1) - i64::from(earlier.1);
    earlier.0.between(earlier.2, later.2, restarts).filter(|_| earlier.0 == later.0)
}

/// An event whose later lines may still come.
struct Draft {
    event: LogEvent,
    time: Option<Time>,
    at: Option<Instant>,
    /// The last of its lines so far, and when that was printed.
    reached: (Part, Option<Instant>),
    fault: PageFault,
    address: Option<u64>,
    /// The line of the status said 0, as it does for each fault after the first of a burst. The lines that decode
    /// it are then wrong.
    blank_status: bool,
}

#[derive(Default)]
pub struct Timeline {
    pub episodes: VecDeque<Episode>,
    /// How many earlier ones are left out.
    pub dropped: usize,
    /// That of the line in hand.
    boot: u16,
    draft: Option<Draft>,
    last_launch: Option<Draft>,
}

impl Timeline {
    pub fn of(stream: &[Entry], entries: &Entries) -> Self {
        let mut timeline = Self::default();
        stream.iter().for_each(|entry| timeline.read(&entries.line(entry)));
        timeline.flush();
        timeline.episodes.iter_mut().for_each(Episode::finish);
        timeline
    }

    fn read(&mut self, line: &Line) {
        let at = line.entry.time.map(|time| (time.clock, line.entry.epoch, time.micros));
        if line.entry.boot != self.boot {
            self.flush();
            self.boot = line.entry.boot;
        }
        let (kind, part) = match line.entry.phrase.role {
            Role::LastLaunch => {
                self.flush();
                self.last_launch = Some(Draft::new(EventKind::Note, Part::Header, line, at));
                return;
            }
            Role::Boot => return,
            Role::Event(kind) => (kind, Part::Header),
            Role::Part(part) => {
                if let Some(draft) = self.draft.as_mut().filter(|draft| draft.continues_with(part, line, at))
                {
                    draft.reached = (part, at);
                    return draft.take_values(line);
                }
                (if part == Part::Process { EventKind::Note } else { EventKind::PageFault }, part)
            }
        };
        self.flush();
        // Without a fault above them, a client and a direction say nothing.
        self.draft = (part <= Part::Status).then(|| Draft::new(kind, part, line, at));
    }

    fn flush(&mut self) {
        let Some((event, time, at)) = self.draft.take().and_then(Draft::finish) else { return };
        if !self
            .episodes
            .back()
            .is_some_and(|episode| episode.boot == self.boot && episode.continues_with(&event, at))
        {
            if self.episodes.len() == MAX_INCIDENTS {
                self.episodes.pop_front();
                self.dropped += 1;
            }
            let incident = Incident::default();
            self.episodes.push_back(Episode {
                incident,
                start: at,
                end: at,
                boot: self.boot,
                reset: None,
                closed: false,
                crowded: false,
            });
        }
        let Some(episode) = self.episodes.back_mut() else { return };
        if let Some((launch, time, _)) =
            self.last_launch.take_if(|_| event.kind != EventKind::Note).and_then(Draft::finish)
        {
            episode.add(launch, time, at);
        }
        episode.add(event, time, at);
    }
}

impl Draft {
    fn new(kind: EventKind, part: Part, line: &Line, at: Option<Instant>) -> Self {
        let event = LogEvent {
            kind,
            witness: line.entry.stream.witness,
            text: line.fill(line.entry.phrase.sentence),
            time: None,
            device: line.device.map(String::from).or_else(|| Some(format!("node-{}", line.get("node")?))),
            process: None,
            ring: line.get("ring").map(String::from),
            path: line.get("path").map(String::from),
            fault: None,
            count: 1,
        };
        let (time, fault) = (line.time(), PageFault::default());
        let mut draft =
            Self { event, time, at, reached: (part, at), fault, address: None, blank_status: false };
        draft.take_values(line);
        draft
    }

    fn continues_with(&self, part: Part, line: &Line, at: Option<Instant>) -> bool {
        let (reached, when) = self.reached;
        let is_prompt =
            when.zip(at).is_none_or(|(when, at)| elapsed(when, at).is_some_and(|it| it <= LINE_GAP));
        let fits = match self.event.kind {
            EventKind::PageFault => {
                self.fault.vmid.zip(line.get("vmid")).is_none_or(|(own, new)| new.parse() == Ok(own))
            }
            kind => kind.is_hang() && part == Part::Process,
        };
        part > reached && is_prompt && fits
    }

    fn take_values(&mut self, line: &Line) {
        let number = |name| parse_number(&line.get(name)?).ok();
        // The driver prints a pid of 0 for a process that it cannot find.
        if let Some(pid) = number("pid").and_then(|pid| pid.try_into().ok()).filter(|&pid| pid != 0) {
            self.event.process = Some(Process { name: line.get("process").unwrap_or_default().into(), pid });
        }
        if self.event.kind != EventKind::PageFault {
            return;
        }
        let (fault, status) = (&mut self.fault, number("status").and_then(|it| it.try_into().ok()));
        self.address = self.address.or(number("address").map(canonical));
        self.blank_status |= status == Some(0);
        fault.status = fault.status.or(status.filter(|&status| status != 0));
        fault.vmid = fault.vmid.or(number("vmid").and_then(|vmid| vmid.try_into().ok()));
        fault.mmhub |= line.get("mmhub").is_some();
        if !self.blank_status {
            fault.client = fault.client.take().or_else(|| line.get("client").map(String::from));
            let writes = line.get("writes").and_then(|word| match &*word {
                "write" | "1" => Some(true),
                "read" | "0" => Some(false),
                _ => None,
            });
            fault.writes = fault.writes.or(writes.filter(|_| fault.status.is_none()));
        }
        self.event.text.extend(line.get("reason").map(|reason| format!(": {}", reason.replace(';', ", "))));
        self.event.text.extend(line.get("kernel").map(|kernel| format!(", in the kernel {kernel}")));
    }

    fn finish(self) -> Option<(LogEvent, Option<Time>, Option<Instant>)> {
        let Self { mut event, fault, address, .. } = self;
        if event.kind == EventKind::PageFault {
            // A devcoredump has the lines of a fault even when there was none, and a status of 0 alone says nothing.
            let is_blank = match event.witness {
                Witness::Devcoredump => address.unwrap_or(0) == 0,
                _ => address.is_none() && fault.vmid.is_none() && self.blank_status,
            };
            if is_blank && fault.status.is_none() {
                return None;
            }
            let hub = if fault.mmhub { " of the multimedia hub" } else { "" };
            let place = address.map_or(String::new(), |address| format!(" at {address:#x}"));
            let vmid = fault.vmid.map_or(String::new(), |vmid| format!(" in VMID {vmid}"));
            let client = fault.client.as_ref().map_or(String::new(), |client| format!(" by {client}"));
            event.text = format!("a page fault{hub}{place}{vmid}{client}{}", event.text);
            event.fault = address.map(|address| PageFault { address, ..fault });
        } else if event.text.is_empty() {
            event.text =
                event.process.as_ref().map(|_| "a process is named, after a line that is missing".into())?;
        }
        Some((event, self.time, self.at))
    }
}

impl Episode {
    fn continues_with(&self, event: &LogEvent, at: Option<Instant>) -> bool {
        let since = |earlier: Option<Instant>| Some(elapsed(earlier?, at?).unwrap_or(i64::MAX));
        // A process hears of a reset only when it next submits work.
        let tells_of_reset = (event.kind, event.witness) == (EventKind::ContextLost, Witness::Kernel)
            && (self.reset.is_some() || self.closed);
        if since(self.end).is_some_and(|gap| gap > INCIDENT_GAP && !(tells_of_reset && gap < i64::MAX)) {
            return false;
        }
        let is_trouble = event.kind.cause_class().is_some();
        // No job runs during a reset, so a job's trouble means that the line which ended the reset is missing.
        let is_of_a_job = matches!(event.kind, EventKind::Timeout | EventKind::SoftRecovery)
            || event.fault.as_ref().is_some_and(|fault| fault.vmid.is_some_and(|vmid| vmid != 0));
        match self.reset {
            _ if self.closed => {
                // The kernel saves a devcoredump before a reset, so that line begins the next incident.
                let is_new = is_trouble || (event.kind, event.witness) == (EventKind::Saved, Witness::Kernel);
                !is_new || self.is_after_effect(event, since(self.end))
            }
            None if since(self.end).is_some_and(|gap| self.is_another_run(event, gap)) => false,
            Some(reset) if is_of_a_job => since(reset).is_some_and(|gap| gap <= RESET_TIME),
            _ => true,
        }
    }

    /// `None` unless both name a process.
    fn has_process_of(&self, event: &LogEvent) -> Option<bool> {
        Some(self.incident.process()?.pid == event.process.as_ref()?.pid)
    }

    /// The driver's tests after a reset may fail, and a job whose waves were killed may go on to hang.
    fn is_after_effect(&self, event: &LogEvent, gap: Option<i64>) -> bool {
        match event.kind {
            EventKind::DriverError => gap.is_some_and(|gap| gap <= RESET_TIME),
            EventKind::Timeout => self.reset.is_none() && self.has_process_of(event) == Some(true),
            _ => false,
        }
    }

    /// A compute fault ends its process and needs no reset, so another process's trouble later on is unrelated.
    fn is_another_run(&self, event: &LogEvent, gap: i64) -> bool {
        let is_late = event.fault.is_some() && gap > RESET_TIME || event.kind.is_hang() && gap > JOB_TIMEOUT;
        is_late
            && self.has_process_of(event) == Some(false)
            && !self.incident.events.iter().any(|earlier| earlier.kind.is_hang())
    }

    fn add(&mut self, mut event: LogEvent, time: Option<Time>, at: Option<Instant>) {
        self.end = at;
        match event.kind {
            _ if event.witness != Witness::Kernel => {}
            EventKind::Reset => (self.reset, self.closed) = (Some(at), false),
            EventKind::Recovered | EventKind::SoftRecovery => self.closed = true,
            EventKind::Timeout => self.closed = false,
            _ => {}
        }
        let events = &mut self.incident.events;
        let many_faults = events.iter().filter(|known| known.fault.is_some()).count() >= LISTED_FAULTS;
        let mut same = events.iter().position(|known| repeats(known, &event, many_faults));
        if same.is_none() && events.len() >= MAX_EVENTS {
            // What is left can take only a few different values.
            self.crowded = true;
            let fault = event.fault.map(|PageFault { address, vmid, mmhub, .. }| PageFault {
                address,
                vmid,
                mmhub,
                ..PageFault::default()
            });
            let text = format!("more of the kind {}", event.kind.name());
            event = LogEvent { text, device: None, process: None, ring: None, path: None, fault, ..event };
            same = events.iter().position(|known| repeats(known, &event, true));
        }
        match same.map(|index| &mut events[index]) {
            Some(known) => {
                known.count += 1;
                if let Some((known, new)) = known.fault.as_mut().zip(event.fault) {
                    known.other_pages.push(new.address);
                }
            }
            None => events.push(LogEvent { time: time.map(|time| time.to_string()), ..event }),
        }
    }

    fn finish(&mut self) {
        let events = &mut self.incident.events;
        // The kernel limits the rate of its lines, which cuts the last faults of a burst short.
        if events.iter().any(|event| event.fault.is_some()) {
            events.retain(|event| event.kind != EventKind::PageFault || event.fault.is_some());
        }
        // Mesa says in two sentences that a context is lost and whose fault that is.
        if events.iter().any(|event| matches!(event.kind, EventKind::Guilty | EventKind::Innocent)) {
            events.retain(|event| event.kind != EventKind::ContextLost);
        }
        for PageFault { address, other_pages, .. } in
            events.iter_mut().filter_map(|event| event.fault.as_mut())
        {
            other_pages.retain(|page| page != address);
            other_pages.sort_unstable();
            other_pages.dedup();
        }
        // A devcoredump names the process once for all, and has the fault after the timeout that it led to.
        if events.first().is_some_and(|event| event.witness == Witness::Devcoredump) {
            let process = events.iter().find_map(|event| event.process.clone());
            if events.iter().any(|event| event.kind != EventKind::Note) {
                events.retain(|event| event.kind != EventKind::Note);
            }
            events
                .iter_mut()
                .filter(|event| event.fault.is_none())
                .for_each(|it| it.process.clone_from(&process));
            events.sort_by_key(|event| event.fault.is_none());
        }
    }
}

/// Whether `new` adds nothing to `known` but a count or, with `any_page`, a page.
fn repeats(known: &LogEvent, new: &LogEvent, any_page: bool) -> bool {
    (known.kind, &known.process, &known.device) == (new.kind, &new.process, &new.device)
        && match (&known.fault, &new.fault) {
            (Some(known), Some(new)) => {
                (known.vmid, known.mmhub) == (new.vmid, new.mmhub)
                    && (new.status.is_none() || new.status == known.status)
                    && (any_page || known.address == new.address)
                    && (new.client.is_none() || new.client == known.client)
            }
            (None, None) => known.text == new.text,
            _ => false,
        }
}
