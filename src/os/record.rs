//! Logs of system calls: one JSON value a line, a [`Header`] and then an [`Entry`] for each call.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Call, Reply, Sys};
use crate::model::{Error, Result};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    wavestub_record: u32,
    /// The release that made the log, and its arguments: a replay needs the same.
    #[serde(default)]
    release: String,
    #[serde(default)]
    arguments: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    call: Call,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Reply(Reply),
    Errno(i32),
}

/// Logs every call to a new file. Only its owner may read it, since it holds the target's memory.
pub fn record(sys: Sys, path: &Path) -> Result<Sys> {
    let refused = |error| Error::Input(format!("cannot create {}: {error}; name a new file", path.display()));
    let mut file =
        std::fs::File::options().write(true).create_new(true).mode(0o600).open(path).map_err(refused)?;
    let release = env!("CARGO_PKG_VERSION").into();
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    write_line(&mut file, &Header { wavestub_record: VERSION, release, arguments }).map_err(refused)?;
    let mut file = Some(file);
    Ok(sys.wrap(move |below, call| {
        let result = below.call(call);
        let outcome = result.clone().map_or_else(|errno| Outcome::Errno(errno as i32), Outcome::Reply);
        // A full disk must not keep us from releasing the GPU.
        if let Some(Err(error)) =
            file.as_mut().map(|file| write_line(file, &Entry { call: call.clone(), outcome }))
        {
            log::warn!("the record ends here: {error}");
            file = None;
        }
        result
    }))
}

/// Unbuffered, so that the log is whole even if the next call takes the machine down.
fn write_line(file: &mut std::fs::File, value: &impl Serialize) -> std::io::Result<()> {
    file.write_all((serde_json::to_string(value)? + "\n").as_bytes())
}

#[cfg(any(test, feature = "fake-driver"))]
pub use replay::replay;

#[cfg(any(test, feature = "fake-driver"))]
mod replay {
    use super::*;
    use crate::os::{Errno, Kernel, SysResult};

    /// A kernel that answers as the log did, for as long as it is asked the same.
    pub fn replay(log: &[u8]) -> Result<Sys> {
        let bad = |error| Error::Input(format!("this is not a log from --record: {error}"));
        let mut text = serde_json::Deserializer::from_slice(log);
        let version = Header::deserialize(&mut text).map_err(bad)?.wavestub_record;
        if version != VERSION {
            return Err(Error::Input(format!(
                "the log has version {version}, and this wavestub reads {VERSION}"
            )));
        }
        // The last line of a run that crashed may be cut short.
        let whole = text.into_iter().filter(|entry| !entry.as_ref().is_err_and(serde_json::Error::is_eof));
        let entries: Vec<Entry> = whole.collect::<Result<_, _>>().map_err(bad)?;
        Ok(Sys::new(Replay { entries: entries.into_iter(), line: 1, diverged: false }))
    }

    struct Replay {
        entries: std::vec::IntoIter<Entry>,
        line: usize,
        diverged: bool,
    }

    impl Kernel for Replay {
        fn call(&mut self, call: &Call) -> SysResult<Reply> {
            if self.diverged {
                return Err(Errno::EPROTO);
            }
            self.line += 1;
            match self.entries.next() {
                Some(entry) if entry.call == *call => match entry.outcome {
                    Outcome::Reply(reply) => Ok(reply),
                    Outcome::Errno(errno) => Err(Errno::from_raw(errno)),
                },
                _ => {
                    log::warn!("the replay left the log at line {}, asking for {call:?}", self.line);
                    self.diverged = true;
                    Err(Errno::EPROTO)
                }
            }
        }
    }

    impl Drop for Replay {
        fn drop(&mut self) {
            if !self.diverged && self.entries.len() > 0 {
                log::warn!("the replay left the log at line {}, by ending early", self.line + 1);
            }
        }
    }
}
