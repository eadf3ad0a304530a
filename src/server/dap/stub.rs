//! The serving command that a `launch` request starts.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use dap_types::types::OutputEventCategory;
use serde::Deserialize;

use super::editor::Editor;
use super::threads::OTHER_THREADS;
use crate::model::{Error, Result};
use crate::os::{child, terminal};

const TICK: Duration = Duration::from_millis(200);
/// Longer lines of output reach the editor in pieces.
const MAX_LINE_BYTES: u64 = 1 << 16;
/// These lines are about connecting another client.
const ADVICE: [&str; 3] = ["In gdb: ", "In lldb: ", "the client has left"];

#[derive(Clone, Deserialize)]
pub struct Launch {
    command: Vec<String>,
    cwd: Option<PathBuf>,
    /// `null` removes a variable.
    #[serde(default)]
    env: BTreeMap<String, Option<String>>,
}

impl Launch {
    fn to_command(&self) -> Result<Command> {
        let Some((name, rest)) = self.command.split_first() else {
            return Err(Error::Input(
                r#"`command` is empty: give a serving command's words, such as ["demo"]"#.into(),
            ));
        };
        let flags = || rest.iter().take_while(|&word| word != "--").filter_map(|word| word.split('=').next());
        if let Some(flag) =
            flags().find(|flag| ["--gdb", "--lldb", "--stdio", "--listen", "--batch"].contains(flag))
        {
            return Err(Error::Input(format!("remove {flag} from `command`: the editor is the client")));
        }
        let program = std::env::current_exe()
            .map_err(|error| Error::System(format!("cannot find wavestub: {error}")))?;
        let mut command = Command::new(program);
        command.args([name, "--listen=127.0.0.1:0"]);
        if !flags().any(|flag| flag == "--thread-limit") {
            command.arg(format!("--thread-limit={}", OTHER_THREADS / 2));
        }
        command.args(rest);
        if let Some(folder) = &self.cwd {
            if !folder.is_dir() {
                return Err(Error::Input(format!("`cwd` is {}, which is not a directory", folder.display())));
            }
            command.current_dir(folder);
        }
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(command)
    }
}

/// Dropping it ends the process, which cleans up as it does on any SIGTERM.
pub struct Stub {
    child: Child,
    pub address: String,
    /// Its standard error until it listens. Disconnected once all of its output has reached the editor.
    log: mpsc::Receiver<String>,
}

impl Stub {
    /// Waits until it listens. If it ends first, its words are the error.
    pub fn start(launch: &Launch, editor: &Editor) -> Result<Self> {
        let unstarted = |error| Error::System(format!("cannot start wavestub: {error}"));
        let (stdout, terminal) = terminal::open().map_err(unstarted)?;
        let mut child = child::spawn_tied(
            launch.to_command()?.stdin(Stdio::null()).stdout(terminal).stderr(Stdio::piped()),
        )
        .map_err(unstarted)?;
        let (sender, log) = mpsc::channel();
        let (stderr, to) = (child.stderr.take().expect("it is piped"), editor.clone());
        let relay = std::thread::spawn(move || {
            chunks(stdout).for_each(|text| to.output(OutputEventCategory::Stdout, text))
        });
        let to = editor.clone();
        std::thread::spawn(move || {
            let mut listens = false;
            for line in lines(stderr) {
                if !listens {
                    listens = line.starts_with("listening on ");
                    let _ = sender.send(line);
                } else if !ADVICE.iter().any(|advice| line.starts_with(advice)) {
                    to.output(OutputEventCategory::Stderr, line);
                }
            }
            let _ = relay.join();
            drop(sender);
            to.wake();
        });
        let mut stub = Self { child, address: String::new(), log };
        stub.address = stub.await_address(editor)?;
        Ok(stub)
    }

    fn await_address(&self, editor: &Editor) -> Result<String> {
        let mut said = String::new();
        loop {
            match self.log.recv_timeout(TICK) {
                Ok(ref line) if let Some(address) = line.strip_prefix("listening on ") => {
                    if !said.is_empty() {
                        editor.output(OutputEventCategory::Stderr, said);
                    }
                    return Ok(address.trim().into());
                }
                Ok(line) => said += &line,
                Err(RecvTimeoutError::Timeout) if !editor.wants_end() => {}
                Err(RecvTimeoutError::Timeout) => {
                    return Err(Error::Refused("the launch was cancelled".into()));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let advice = "`command` must be a serving command: demo, run, exec, dump or attach";
                    let is_serving = !said.contains("'--listen") && !said.trim().is_empty();
                    return Err(Error::Input(if is_serving { said.trim().into() } else { advice.into() }));
                }
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.log.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Lets a stub whose target has ended finish by itself, since its status tells of faults and failed saves.
    pub fn finish(mut self, editor: &Editor) -> Option<ExitStatus> {
        loop {
            let is_quiet = self.log.recv_timeout(TICK) == Err(RecvTimeoutError::Disconnected);
            match self.child.try_wait() {
                Ok(None) if is_quiet => return self.child.wait().ok(),
                Ok(None) if !editor.wants_end() => {}
                outcome => return outcome.ok().flatten(),
            }
        }
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        child::end(&mut self.child);
    }
}

fn lines(stream: impl Read) -> impl Iterator<Item = String> {
    let mut stream = BufReader::new(stream);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = stream.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()?;
        (length > 0).then(|| String::from_utf8_lossy(&line).into_owned())
    })
}

/// The text as it comes. A character that a read has cut in two waits for its rest.
fn chunks(mut stream: impl Read) -> impl Iterator<Item = String> {
    let (mut buffer, mut pending) = ([0; 4096], Vec::new());
    let next = move || {
        // A terminal ends with an error.
        let length = stream.read(&mut buffer).unwrap_or(0);
        pending.extend(&buffer[..length]);
        let tail = pending.utf8_chunks().last()?.invalid().len();
        let whole = pending.len() - if length == 0 { 0 } else { tail };
        Some(String::from_utf8_lossy(pending.drain(..whole).as_slice()).into_owned())
    };
    std::iter::from_fn(next).filter(|text| !text.is_empty())
}
