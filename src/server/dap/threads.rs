//! The editor's threads: host threads, each lane of the wave that stopped, and some other waves.

use std::collections::BTreeMap;

use dap_types::types::Thread;
use serde::Deserialize;
use serde_json::json;

use super::gdb::{Gdb, Notice};
use super::mi::Fields;
use crate::model::{Error, Result};

/// Beside the stopped wave's lanes. Editors draw every row, and some ask for every stack.
pub const OTHER_THREADS: usize = 64;

/// A thread id is gdb's times this, plus 1 + the lane. So 3005 reads as lane 4 of gdb's thread 3.
const IDS_PER_THREAD: i64 = 1000;

/// A frame of one lane, or of a host thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// gdb's number.
    pub thread: u64,
    /// `None` also stands for whichever lane a wave has in focus.
    pub lane: Option<u8>,
    pub frame: u64,
}

impl Place {
    pub fn of_thread(id: i64) -> Result<Self> {
        let thread = u64::try_from(id / IDS_PER_THREAD).ok().filter(|&thread| thread > 0);
        let lane = u8::try_from(id % IDS_PER_THREAD).ok();
        let (thread, lane) =
            thread.zip(lane).ok_or_else(|| Error::Input(format!("there is no thread {id}")))?;
        Ok(Self { thread, lane: lane.checked_sub(1), frame: 0 })
    }

    pub fn thread_id(self) -> i64 {
        self.thread as i64 * IDS_PER_THREAD + self.lane.map_or(0, |lane| i64::from(lane) + 1)
    }
}

/// What the stub says of a wave.
#[derive(Deserialize)]
pub struct Wave {
    pub lanes: u8,
    pub stop: Option<String>,
    #[serde(skip)]
    inactive: Vec<u8>,
}

impl Wave {
    /// `None` in a host thread.
    pub fn selected(gdb: &mut Gdb) -> Result<Option<Self>> {
        let Ok(wave) = Self::deserialize(gdb.query(json!({"query": "wave"}))?) else { return Ok(None) };
        let listed = gdb.query(json!({"query": "lanes", "select": "all -inactive"}))?;
        let inactive =
            listed.list("lanes").iter().filter_map(|lane| Some(lane["lane"].as_u64()? as u8)).collect();
        Ok(Some(Self { inactive, ..wave }))
    }

    pub fn is_inactive(&self, lane: u8) -> bool {
        self.inactive.contains(&lane)
    }
}

#[derive(Default)]
pub struct Threads {
    /// gdb's threads. Asking it for all names would unwind every thread at every stop.
    names: BTreeMap<u64, Option<String>>,
    /// What gdb has selected, if that is known.
    selected: Option<Place>,
    /// The thread that the editor was last sent to.
    pub stopped: Option<Place>,
}

impl Threads {
    pub fn observe(&mut self, notice: &Notice) {
        match (notice.class.as_str(), notice.fields.number("id")) {
            ("thread-created", Some(thread)) => _ = self.names.insert(thread, None),
            ("thread-exited", Some(thread)) => _ = self.names.remove(&thread),
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Asks gdb what it has selected, after something else may have changed that.
    pub fn current(&mut self, gdb: &mut Gdb) -> Result<Place> {
        self.selected = None;
        let thread =
            gdb.evaluate("$_gthread")?.parse().map_err(|_| Error::Refused("no thread is selected".into()))?;
        let frame =
            gdb.command("-stack-info-frame").ok().and_then(|info| info["frame"].number("level")).unwrap_or(0);
        Ok(*self.selected.insert(Place { thread, lane: focused_lane(gdb), frame }))
    }

    /// Makes gdb evaluate in `place`, and returns it with the lane filled in.
    pub fn select(&mut self, gdb: &mut Gdb, place: Place) -> Result<Place> {
        let mut now = match self.selected.take() {
            Some(now) if now.thread == place.thread => now,
            _ => {
                gdb.command(&format!("-thread-select {}", place.thread))?;
                gdb.command("-stack-select-frame 0")?;
                Place { thread: place.thread, lane: focused_lane(gdb), frame: 0 }
            }
        };
        if let Some(lane) = place.lane.filter(|&lane| now.lane != Some(lane)) {
            // `$lane` is a register, and only the innermost frame's can be written.
            gdb.command("-stack-select-frame 0")?;
            gdb.evaluate(&format!("$lane = {lane}"))?;
            now = Place { lane: Some(lane), frame: 0, ..now };
        }
        if now.frame != place.frame {
            gdb.command(&format!("-stack-select-frame {}", place.frame))?;
        }
        Ok(*self.selected.insert(Place { frame: place.frame, ..now }))
    }

    /// Call after writing memory or a register, which makes gdb drop its frames.
    pub fn forget_selection(&mut self) {
        self.selected = None;
    }

    /// `wave` is that of the thread that stopped, and `gdb` is absent while the target runs.
    /// Of too many threads, the oldest and the newest are listed: the
    /// host's come first, and those that the user has just asked for last.
    pub fn list(&mut self, mut gdb: Option<&mut Gdb>, wave: Option<&Wave>) -> Vec<Thread> {
        let hidden = OTHER_THREADS / 2..self.names.len().saturating_sub(OTHER_THREADS / 2);
        let stopped = self.stopped.map(|place| place.thread);
        let mut threads = Vec::new();
        for (index, (&thread, name)) in self.names.iter_mut().enumerate() {
            if hidden.contains(&index) && stopped != Some(thread) {
                continue;
            }
            if let Some(gdb) = gdb.as_mut().filter(|_| name.is_none()) {
                // gdb 18 leaves the thread selected that it was asked about.
                (*name, self.selected) = (name_of(gdb, thread), None);
            }
            let name = name.clone().unwrap_or_else(|| format!("Thread {thread}"));
            let id = |lane| Place { thread, lane, frame: 0 }.thread_id();
            match wave.filter(|_| stopped == Some(thread)) {
                Some(wave) => threads.extend((0..wave.lanes).map(|lane| {
                    let state = if wave.is_inactive(lane) { " (inactive)" } else { "" };
                    Thread { id: id(Some(lane)), name: format!("{name} lane {lane}{state}") }
                })),
                None => threads.push(Thread { id: id(None), name }),
            }
        }
        threads
    }
}

fn focused_lane(gdb: &mut Gdb) -> Option<u8> {
    gdb.command("-data-evaluate-expression \"(int) $_lane\"").ok()?.text("value").parse().ok()
}

fn name_of(gdb: &mut Gdb, thread: u64) -> Option<String> {
    let info = gdb.command(&format!("-thread-info {thread}")).ok()?;
    let info = info.list("threads").first()?;
    [info.text("name"), info.text("target-id")].into_iter().find(|name| !name.is_empty()).map(String::from)
}
