//! One gdb connected to one stub, from a launch or an attach to its end.

use dap_types::events::{ContinuedEventBody, Event, StoppedEventBody};
use dap_types::types::{StackFrame, Thread};
use serde::Deserialize;

use super::disassembly::source_of;
use super::editor::Editor;
use super::gdb::Gdb;
use super::handles::Handles;
use super::mi::Fields;
use super::stop;
use super::stub::{Launch, Stub};
use super::threads::{Place, Threads, Wave};
use super::variables::{Node, Variables};
use crate::model::{Error, Result};

#[derive(Clone)]
pub enum Origin {
    Launch(Launch),
    /// The address of a stub that listens.
    Attach(String),
}

/// What the stub says that its back end can do.
#[derive(Deserialize)]
pub struct Target {
    pub runs: bool,
    pub history: bool,
}

pub struct Session {
    // Declared first, so that the stub loses its client before it is told to end.
    pub gdb: Gdb,
    pub stub: Option<Stub>,
    pub target: Target,
    pub threads: Threads,
    pub is_running: bool,
    /// The command that resumed the target, if that can be given again after an interrupt.
    continuing: Option<&'static str>,
    /// The text of the last stop, if it was an exception.
    pub exception: Option<String>,
    /// gdb's, once the target has exited.
    pub exit_code: Option<String>,
    /// The wave that stopped.
    wave: Option<Wave>,
    frames: Handles<Place>,
    nodes: Handles<(Place, Node)>,
    editor: Editor,
}

impl Session {
    pub fn start(origin: &Origin, editor: &Editor, script: &str) -> Result<Self> {
        let mut gdb = Gdb::start(editor, script)?;
        let (stub, address) = match origin {
            Origin::Launch(launch) => {
                // The symbol files are on this host, so gdb need not fetch them.
                gdb.command("-gdb-set sysroot /")?;
                let stub = Stub::start(launch, editor)?;
                let address = stub.address.clone();
                (Some(stub), address)
            }
            // gdb would run what follows a bar as a shell command, and open any other word as a serial port.
            Origin::Attach(address)
                if address.trim_start().starts_with('|') || address.contains(char::is_control) =>
            {
                return Err(Error::Input("`target` must be HOST:PORT or the path of a Unix socket".into()));
            }
            Origin::Attach(address) => (None, address.clone()),
        };
        gdb.command("-gdb-set tcp auto-retry off")?;
        gdb.console(&format!("target remote {address}"))
            .map_err(|error| Error::System(format!("cannot connect to the stub: {error}")))?;
        let target = Target::deserialize(gdb.query(serde_json::json!({"query": "target"}))?)
            .map_err(|_| Error::Refused(format!("{address} is not this version of wavestub")))?;
        let mut session = Self {
            gdb,
            stub,
            target,
            threads: Threads::default(),
            is_running: false,
            continuing: None,
            exception: None,
            exit_code: None,
            wave: None,
            frames: Handles::default(),
            nodes: Handles::default(),
            editor: editor.clone(),
        };
        // The stop of connecting is reported only when the editor has set its breakpoints.
        while let Some(notice) = session.gdb.notice()? {
            session.threads.observe(&notice);
        }
        Ok(session)
    }

    /// gdb, unless the target runs: it then answers nothing about threads or memory.
    pub fn stopped_gdb(&mut self) -> Result<&mut Gdb> {
        if self.is_running {
            Err(Error::Refused("the target is running: pause it first".into()))
        } else {
            Ok(&mut self.gdb)
        }
    }

    pub fn select(&mut self, place: Place) -> Result<Place> {
        self.stopped_gdb()?;
        self.threads.select(&mut self.gdb, place)
    }

    /// Runs an `-exec` command in this thread, or else in the selected one.
    pub fn resume(&mut self, thread_id: Option<i64>, command: &'static str) -> Result<()> {
        if !self.target.runs {
            return Err(Error::Refused("the waves of a dump cannot run".into()));
        }
        if command.ends_with("--reverse") && !self.target.history {
            return Err(Error::Refused("this target keeps no history, so it cannot run backwards".into()));
        }
        if let Some(id) = thread_id {
            let is_host = self.select(Place::of_thread(id)?)?.lane.is_none();
            if is_host && command.ends_with("--reverse") {
                return Err(Error::Refused("only waves run backwards: pick a lane".into()));
            }
        }
        self.gdb.command(command)?;
        self.set_running();
        self.continuing = Some(command).filter(|command| command.starts_with("-exec-continue"));
        Ok(())
    }

    pub fn set_running(&mut self) {
        (self.is_running, self.continuing) = (true, None);
        self.threads.forget_selection();
        self.frames.clear();
        self.nodes.clear();
    }

    pub fn announce_running(&self) {
        let thread_id = self.threads.stopped.map_or(0, |place| place.thread_id());
        self.editor
            .event(Event::Continued(ContinuedEventBody { thread_id, all_threads_continued: Some(true) }));
    }

    /// Pauses a running target for as long as `change` takes. A step that is cut short ends there.
    pub fn while_stopped<T>(&mut self, change: impl FnOnce(&mut Gdb) -> T) -> Result<T> {
        let was_interrupted = self.is_running && self.gdb.interrupt()?;
        let outcome = change(&mut self.gdb);
        match self.continuing {
            Some(command) if was_interrupted => _ = self.gdb.command(command)?,
            None if was_interrupted => self.report(|_| stop::because("pause", None))?,
            _ => {}
        }
        Ok(outcome)
    }

    /// Sends the editor to the thread and lane that gdb has selected. `why` gets the stub's words on that wave.
    pub fn report(&mut self, why: impl FnOnce(Option<String>) -> StoppedEventBody) -> Result<()> {
        // nvim-dap resumes a thread that stops while another is stopped.
        if !std::mem::take(&mut self.is_running) {
            self.announce_running();
        }
        let place = self.threads.current(&mut self.gdb)?;
        self.wave = Wave::selected(&mut self.gdb)?;
        let place = Place { lane: place.lane.filter(|_| self.wave.is_some()), ..place };
        self.threads.stopped = Some(place);
        let stop = why(self.wave.as_ref().and_then(|wave| wave.stop.clone()));
        self.exception = stop.text.clone().filter(|_| stop::is_exception(&stop));
        self.editor.event(Event::Stopped(StoppedEventBody { thread_id: Some(place.thread_id()), ..stop }));
        Ok(())
    }

    pub fn thread_list(&mut self) -> Vec<Thread> {
        self.threads.list((!self.is_running).then_some(&mut self.gdb), self.wave.as_ref())
    }

    pub fn stack(&mut self, thread_id: i64) -> Result<Vec<StackFrame>> {
        let place = self.select(Place::of_thread(thread_id)?)?;
        let listed = self.gdb.command("-stack-list-frames")?;
        let frame = |(level, frame): (u64, &serde_json::Value)| StackFrame {
            id: self.frames.add(Place { frame: level, ..place }),
            name: frame.text("func").into(),
            source: source_of(frame),
            line: frame.number("line").unwrap_or(0) as i64,
            column: frame.number("line").map_or(0, |_| 1),
            instruction_pointer_reference: frame.number("addr").map(|address| format!("{address:#x}")),
            ..Default::default()
        };
        Ok((0..).zip(listed.list("stack")).map(frame).collect())
    }

    /// Selects a frame that the editor names, or else the one that stopped.
    pub fn select_frame(&mut self, frame_id: Option<i64>) -> Result<Place> {
        let place = match (frame_id, self.threads.stopped) {
            (Some(id), _) => self.frames.get(id)?,
            (None, Some(place)) => place,
            (None, None) => {
                self.stopped_gdb()?;
                self.threads.current(&mut self.gdb)?
            }
        };
        self.select(place)
    }

    pub fn variables_of_frame(&mut self, frame_id: Option<i64>) -> Result<Variables<'_>> {
        let place = self.select_frame(frame_id)?;
        Ok(Variables { gdb: &mut self.gdb, threads: &mut self.threads, nodes: &mut self.nodes, place })
    }

    pub fn variables_of_node(&mut self, reference: i64) -> Result<(Variables<'_>, Node)> {
        let (place, node) = self.nodes.get(reference)?;
        self.select(place)?;
        Ok((
            Variables { gdb: &mut self.gdb, threads: &mut self.threads, nodes: &mut self.nodes, place },
            node,
        ))
    }
}
