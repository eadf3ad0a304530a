//! A gdb process, driven over MI one command at a time.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use dap_types::types::OutputEventCategory;
use nix::sys::signal::Signal;
use serde_json::Value;

use super::editor::Editor;
use super::mi::{Fields, Record, quote};
use crate::model::{Error, Result};
use crate::os::child;

/// How often a long command looks whether the editor wants it stopped.
const TICK: Duration = Duration::from_millis(200);
/// How many ticks gdb gets to obey SIGINT when the session is to end.
const TICKS_BEFORE_KILL: u32 = 25;

const BODY_PROMPT: &str = ">";

const SETTINGS: [&str; 8] = [
    "-gdb-set mi-async on",
    "-gdb-set confirm off",
    "-gdb-set pagination off",
    "-gdb-set width 0",
    "-gdb-set print thread-events off",
    "-gdb-set print inferior-events off",
    "-fix-breakpoint-script-output",
    "-enable-pretty-printing",
];

/// Something that gdb tells unasked, such as `stopped`. A command that fails after it has begun to run is an `error`.
pub struct Notice {
    pub class: String,
    pub fields: Value,
}

pub struct Gdb {
    child: Child,
    records: mpsc::Receiver<Record>,
    notices: VecDeque<Notice>,
    /// The last that gdb gave unasked.
    warning: Option<String>,
    token: u64,
    editor: Editor,
}

impl Gdb {
    /// The gdb on `PATH`, with the gdb script loaded.
    pub fn start(editor: &Editor, script: &str) -> Result<Self> {
        let remedy = "install gdb 13 or later, built with XML and Python support, as Debian's is";
        let mut command = Command::new("gdb");
        command
            .args(["--interpreter=mi3", "-nx", "-q"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut child = child::spawn_tied(&mut command)
            .map_err(|error| Error::System(format!("cannot start gdb: {error}; {remedy}")))?;
        let (sender, records) = mpsc::channel();
        let (mut output, waker) = (BufReader::new(child.stdout.take().expect("it is piped")), editor.clone());
        std::thread::spawn(move || {
            while let Some(record) = read_record(&mut output) {
                let _ = sender.send(record);
                waker.wake();
            }
            drop(sender);
            waker.wake();
        });
        let mut gdb = Self {
            child,
            records,
            notices: VecDeque::new(),
            warning: None,
            token: 0,
            editor: editor.clone(),
        };
        gdb.prepare(script)
            .map_err(|error| Error::System(format!("this gdb will not do: {error}; {remedy}")))?;
        Ok(gdb)
    }

    fn prepare(&mut self, script: &str) -> Result<()> {
        if self.console("show configuration")?.contains("--without-expat") {
            return Err(Error::System("it was built without XML support".into()));
        }
        SETTINGS.iter().try_for_each(|setting| self.command(setting).map(drop))?;
        // A JSON string is a Python string too.
        self.console(&format!("python exec({})", Value::from(script))).map(drop)
    }

    /// Runs an MI command, and returns the fields of its result.
    pub fn command(&mut self, command: &str) -> Result<Value> {
        let (fields, printed) = self.exchange(command)?;
        printed
            .into_iter()
            .filter(|record| !matches!(record, Record::Console(_)))
            .for_each(|record| self.show(record));
        Ok(fields)
    }

    /// Runs a command of gdb's own language, and returns what it printed.
    pub fn console(&mut self, line: &str) -> Result<String> {
        let (_, printed) = self.exchange(&format!("-interpreter-exec console {}", quote(line)))?;
        Ok(printed.into_iter().filter_map(text_of).collect())
    }

    pub fn evaluate(&mut self, expression: &str) -> Result<String> {
        Ok(self.command(&format!("-data-evaluate-expression {}", quote(expression)))?.text("value").into())
    }

    /// As `evaluate`, but a reference gives what it refers to.
    pub fn display(&mut self, expression: &str) -> Result<String> {
        Ok(self.command(&format!("-wavestub-display {}", quote(expression)))?.text("value").into())
    }

    /// Asks the stub, through the gdb script, about the target or the selected wave.
    pub fn query(&mut self, query: Value) -> Result<Value> {
        let reply = self.command(&format!("-wavestub-query {}", quote(&query.to_string())))?;
        serde_json::from_str(reply.text("json"))
            .map_err(|error| Error::Refused(format!("bad reply from the stub: {error}")))
    }

    fn exchange(&mut self, command: &str) -> Result<(Value, Vec<Record>)> {
        self.take_unasked();
        self.token += 1;
        self.write(&format!("{}{command}", self.token))?;
        let mut printed = Vec::new();
        loop {
            match self.receive()? {
                Record::Result { token, class, fields } if token == Some(self.token) => {
                    let message = || Error::Refused(fields.text("msg").into());
                    return if class == "error" { Err(message()) } else { Ok((fields, printed)) };
                }
                // `commands`, `define` and the like would take all later commands for their body.
                Record::Console(prompt) if prompt.trim() == BODY_PROMPT => self.write("end")?,
                record @ (Record::Console(_) | Record::Target(_) | Record::Log(_)) => printed.push(record),
                record => self.keep(record),
            }
        }
    }

    fn write(&mut self, line: &str) -> Result<()> {
        log::trace!(target: "wavestub::dap", "to gdb: {line}");
        let input = self.child.stdin.as_mut().expect("it is piped");
        input.write_all(format!("{line}\n").as_bytes()).map_err(|_| gone())
    }

    fn receive(&mut self) -> Result<Record> {
        let mut ticks = 0;
        loop {
            match self.records.recv_timeout(TICK) {
                Ok(record) => return Ok(record),
                Err(RecvTimeoutError::Disconnected) => return Err(gone()),
                Err(RecvTimeoutError::Timeout) if self.editor.wants_end() || self.editor.wants_pause() => {
                    ticks += 1;
                    if ticks == 1 {
                        child::signal(&self.child, Signal::SIGINT);
                    } else if ticks > TICKS_BEFORE_KILL && self.editor.wants_end() {
                        return Err(gone());
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    fn keep(&mut self, record: Record) {
        match record {
            Record::Async { class, fields } | Record::Result { class, fields, .. } => {
                log::trace!(target: "wavestub::dap", "from gdb: {class} {fields}");
                self.notices.push_back(Notice { class, fields });
            }
            Record::Log(text) => {
                self.warning = Some(text.trim().into());
                self.show(Record::Log(text));
            }
            record => self.show(record),
        }
    }

    /// Call while the target runs. An error, as in a log point, ends the run with no notice but its text, and this
    /// makes an `error` of it.
    pub fn check_still_running(&mut self) {
        self.take_unasked();
        if let Some(text) = self.warning.take()
            && self.command("-stack-info-depth 1").is_ok()
            && self.stop_notice().is_none()
        {
            self.notices
                .push_back(Notice { class: "error".into(), fields: serde_json::json!({ "msg": text }) });
        }
    }

    fn stop_notice(&self) -> Option<usize> {
        self.notices.iter().position(|notice| ["stopped", "error"].contains(&&*notice.class))
    }

    fn show(&self, record: Record) {
        text_of(record).into_iter().for_each(|text| self.editor.output(OutputEventCategory::Console, text));
    }

    /// Returns whether gdb is still there.
    fn take_unasked(&mut self) -> bool {
        loop {
            match self.records.try_recv() {
                Ok(record) => self.keep(record),
                Err(error) => return error == TryRecvError::Empty,
            }
        }
    }

    /// The next notice, if one has come.
    pub fn notice(&mut self) -> Result<Option<Notice>> {
        let is_there = self.take_unasked();
        if is_there || !self.notices.is_empty() { Ok(self.notices.pop_front()) } else { Err(gone()) }
    }

    /// Stops the running target. Returns whether that is why it stopped; any other stop stays a notice.
    pub fn interrupt(&mut self) -> Result<bool> {
        self.command("-exec-interrupt")?;
        loop {
            if let Some(place) = self.stop_notice() {
                let is_ours = self.notices[place].fields.text("signal-name") == "SIGINT";
                return Ok(is_ours && self.notices.remove(place).is_some());
            }
            let record = self.receive()?;
            // gdb's words on the interrupt would only confuse: the user did not ask for it.
            if !matches!(record, Record::Console(_)) {
                self.keep(record);
            }
        }
    }
}

impl Drop for Gdb {
    fn drop(&mut self) {
        // The stub takes a lost client for a detach, so gdb has nothing to clean up. Its shell commands go with it.
        child::kill_group(&self.child);
        let _ = self.child.wait();
    }
}

fn read_record(output: &mut impl BufRead) -> Option<Record> {
    // gdb 18 prompts for a command's body outside any record, and ends no line.
    if output.fill_buf().ok()? == BODY_PROMPT.as_bytes() {
        output.consume(BODY_PROMPT.len());
        return Some(Record::Console(BODY_PROMPT.into()));
    }
    let mut line = Vec::new();
    (output.read_until(b'\n', &mut line).ok()? > 0).then(|| Record::parse(&line))
}

fn text_of(record: Record) -> Option<String> {
    match record {
        Record::Console(text) | Record::Target(text) | Record::Log(text) => Some(text),
        _ => None,
    }
}

fn gone() -> Error {
    Error::Gone("gdb has ended".into())
}
