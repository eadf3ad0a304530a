//! Relates the incidents of several files and witnesses, and picks those that the report is about.

use rustc_hash::{FxHashMap, FxHashSet};

use super::entry::Entries;
use super::time::{INCIDENT_GAP, SECOND};
use super::timeline::{Episode, MAX_EVENTS, MAX_INCIDENTS, Timeline, elapsed};
use crate::model::{EventKind, EventRole, Incident, LogEvent, PageFault, Witness};

/// Two clocks that are right differ by no more than their time zones can.
const ZONE_GAP: i64 = 26 * 3600 * SECOND;

/// An episode, and where it is from.
struct Account {
    episode: Episode,
    file: usize,
    witness: Witness,
    device: Option<String>,
    /// Its stream has no later trouble.
    is_last: bool,
    /// It is a process's own report, or has that one's page or pid.
    confirmed: bool,
}

#[derive(Default)]
pub struct Logs {
    accounts: Vec<Account>,
    files: usize,
    /// The first that a line has given.
    utc_offset: Option<i16>,
}

impl Logs {
    /// Returns warnings of what a limit left out.
    pub fn add_file(&mut self, mut entries: Entries) -> Vec<String> {
        entries.use_one_offset(&mut self.utc_offset);
        entries.sort();
        let mut warnings = Vec::new();
        for (stream, device) in entries.streams() {
            let Timeline { episodes, dropped, .. } = Timeline::of(stream, &entries);
            if dropped > 0 {
                warnings.push(format!(
                    "of one GPU's incidents in a log, only the last {MAX_INCIDENTS} are listed"
                ));
            }
            if episodes.iter().any(|episode| episode.crowded) {
                warnings.push(format!(
                    "an incident has over {MAX_EVENTS} different events: the rest are only counted"
                ));
            }
            let last = episodes.iter().rposition(is_trouble).or(episodes.len().checked_sub(1));
            self.accounts.extend(episodes.into_iter().enumerate().map(|(index, episode)| Account {
                episode,
                file: self.files,
                witness: stream[0].stream.witness,
                device: device.map(String::from),
                is_last: Some(index) == last,
                confirmed: false,
            }));
        }
        self.files += 1;
        warnings
    }

    /// The oldest first, as far as their clocks tell.
    pub fn into_incidents(mut self) -> Vec<Incident> {
        self.accounts.sort_by_cached_key(|it| (it.witness, it.episode.start, it.device.clone()));
        let mut joined = Vec::<Account>::new();
        for mut account in self.accounts {
            let may_join = account.is_last || account.witness != Witness::Kernel;
            let candidates = joined.iter().enumerate().filter(|_| may_join);
            let best = candidates.filter_map(|(index, other)| Some((account.bond_with(other)?, index))).max();
            match best {
                Some((bond, index)) => joined[index].absorb(account, bond),
                None => {
                    // The kernel's log came along with a process's report, but has only other trouble.
                    let mut logs = joined.iter().filter(|other| other.witness == Witness::Kernel).peekable();
                    account.confirmed = logs.peek().is_some()
                        && logs.all(|log| log.file != account.file)
                        && account.witness != Witness::Kernel
                        && account.is_last
                        && is_trouble(&account.episode);
                    joined.push(account);
                }
            }
        }
        let leads = |account: &Account| account.is_last && is_trouble(&account.episode);
        let leaders: Vec<_> = match joined.iter().any(|account| account.confirmed) {
            true => joined.iter().filter(|account| account.confirmed).collect(),
            false => {
                let last: Vec<_> = joined.iter().filter(|account| leads(account)).collect();
                last.iter()
                    .copied()
                    .filter(|one| !last.iter().any(|other| one.is_long_before(other)))
                    .collect()
            }
        };
        let is_current = |account: &Account| {
            let is_beside = |leader: &&Account| {
                std::ptr::eq(*leader, account) || leads(account) && leader.is_near(account)
            };
            if leaders.is_empty() { account.is_last } else { leaders.iter().any(is_beside) }
        };
        let current: Vec<_> = joined.iter().map(is_current).collect();
        joined
            .iter_mut()
            .zip(current)
            .for_each(|(account, current)| account.episode.incident.current = current);
        joined.sort_by_key(|account| account.episode.start);
        joined.into_iter().map(|account| account.episode.incident).collect()
    }
}

fn is_trouble(episode: &Episode) -> bool {
    episode.incident.events.iter().any(|event| !matches!(event.kind, EventKind::Note | EventKind::Saved))
}

/// Why two accounts are taken for one incident. The earlier field counts more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bond {
    same_process: bool,
    same_page: bool,
    near_in_time: bool,
    is_last: bool,
    is_trouble: bool,
}

impl Account {
    /// From its end to the start of `other`.
    fn gap_to(&self, other: &Self) -> Option<i64> {
        elapsed(self.episode.end?, other.episode.start?)
    }

    fn is_long_before(&self, other: &Self) -> bool {
        let gap = self.gap_to(other);
        let boots_between = self.file == other.file && self.episode.boot < other.episode.boot;
        gap.is_some_and(|gap| gap > INCIDENT_GAP) || boots_between && gap.is_none_or(|gap| gap >= 0)
    }

    fn is_comparable_with(&self, other: &Self) -> bool {
        self.episode.start.zip(other.episode.start).and_then(|(own, other)| elapsed(own, other)).is_some()
    }

    fn is_near(&self, other: &Self) -> bool {
        self.is_comparable_with(other) && !self.is_long_before(other) && !other.is_long_before(self)
    }

    fn bond_with(&self, other: &Self) -> Option<Bond> {
        let same_file = self.file == other.file;
        let near_in_time = self.is_near(other);
        // Across files, clocks may differ by a time zone or a boot.
        let apart_in_time = self.is_comparable_with(other) && !near_in_time;
        let may_be_one = match self.witness {
            Witness::Kernel => {
                let same_gpu =
                    self.device.as_ref().zip(other.device.as_ref()).is_none_or(|(own, other)| own == other);
                !same_file && other.is_last && same_gpu && !apart_in_time
            }
            witness if same_file => {
                witness != other.witness && (near_in_time || self.is_last && !apart_in_time)
            }
            _ => near_in_time || self.is_last && self.gap_to(other).max(other.gap_to(self)) <= Some(ZONE_GAP),
        };
        if !may_be_one {
            return None;
        }
        let [own, theirs] = [self, other].map(|account| &account.episode.incident);
        let pid = own.process().map(|process| process.pid);
        let pages = || own.events.iter().filter_map(|event| Some(event.fault.as_ref()?.address));
        let has_page = |fault: &PageFault| {
            pages().any(|page| page == fault.address || fault.other_pages.binary_search(&page).is_ok())
        };
        let bond = Bond {
            same_process: theirs
                .events
                .iter()
                .filter_map(|it| it.process.as_ref())
                .any(|it| Some(it.pid) == pid),
            same_page: theirs.events.iter().filter_map(|event| event.fault.as_ref()).any(has_page),
            near_in_time,
            is_last: other.is_last,
            is_trouble: is_trouble(&other.episode),
        };
        // The files are given as those of one incident, but two kernel logs may still be of two. And the kernel logs
        // each page fault, so a hang without one is not the fault that a runtime reports.
        let could_be_fault = |event: &LogEvent| event.kind.cause_class().is_some_and(|class| class < 3);
        let misses_fault = self.witness != Witness::Devcoredump
            && other.witness == Witness::Kernel
            && pages().next().is_some()
            && theirs.find(EventKind::Timeout).is_some()
            && !theirs.events.iter().any(could_be_fault);
        let is_presumed = self.witness != Witness::Kernel && (same_file || !misses_fault);
        (is_presumed || bond.same_process || bond.same_page || near_in_time).then_some(bond)
    }

    fn absorb(&mut self, other: Self, bond: Bond) {
        let is_report = other.witness != Witness::Kernel && other.is_last;
        self.confirmed |= is_report && (bond.same_process || bond.same_page) && !bond.near_in_time;
        self.is_last |= is_report && !bond.near_in_time;
        if bond.near_in_time {
            self.episode.end = self.episode.end.max(other.episode.end);
        }
        let events = &mut self.episode.incident.events;
        for event in other.episode.incident.events {
            match events.iter_mut().find(|known| (known.kind, &known.text) == (event.kind, &event.text)) {
                Some(known) => known.process = known.process.take().or(event.process),
                None => events.push(event),
            }
        }
    }
}

/// The faults of `incidents`, the most trustworthy first: those of the current incidents, and among them a process's
/// own reports, then those in one of `vmids`. Two witnesses' accounts of one fault are merged.
pub fn faults(incidents: &[Incident], vmids: &FxHashSet<Option<u8>>) -> Vec<PageFault> {
    let mut all = Vec::new();
    for incident in incidents {
        for (event, role) in incident.with_roles() {
            let Some(fault) = &event.fault else { continue };
            let incidental = !incident.current || role == EventRole::Consequence;
            let by_driver = matches!(event.witness, Witness::Kernel | Witness::Devcoredump);
            let has_no_waves = fault.mmhub || fault.vmid.is_none() || !vmids.contains(&fault.vmid);
            all.push(((incidental, by_driver, has_no_waves), PageFault { incidental, ..fault.clone() }));
        }
    }
    all.sort_by_key(|(rank, _)| *rank);
    let (mut ranked, mut by_address) = (Vec::<PageFault>::new(), FxHashMap::default());
    for (_, fault) in all {
        let known =
            by_address.get(&(fault.address, fault.incidental)).map(|&index: &usize| &mut ranked[index]);
        let agrees = |known: &&mut PageFault| {
            known.vmid.zip(fault.vmid).is_none_or(|(known, new)| known == new)
                && known.status.zip(fault.status).is_none_or(|(known, new)| known == new)
        };
        if let Some(known) = known.filter(agrees) {
            known.vmid = known.vmid.or(fault.vmid);
            known.status = known.status.or(fault.status);
            known.writes = known.writes.or(fault.writes);
            known.client = known.client.take().or(fault.client);
            known.mmhub |= fault.mmhub;
            known.other_pages.extend(fault.other_pages);
            known.other_pages.sort_unstable();
            known.other_pages.dedup();
        } else {
            by_address.insert((fault.address, fault.incidental), ranked.len());
            ranked.push(fault);
        }
    }
    ranked
}
