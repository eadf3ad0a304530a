//! Logs of system calls: one JSON value a line, a [`Header`] and then an [`Entry`] for each call.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Call, Reply, Sys};
use crate::file::Log;
use crate::model::Result;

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
    let release = env!("CARGO_PKG_VERSION").into();
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let mut log = Log::create(path, &json(&Header { wavestub_record: VERSION, release, arguments }))?;
    Ok(sys.wrap(move |below, call| {
        let result = below.call(call);
        let outcome = result.clone().map_or_else(|errno| Outcome::Errno(errno as i32), Outcome::Reply);
        log.write_line(&json(&Entry { call: call.clone(), outcome }));
        result
    }))
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("calls and replies are plain data")
}

#[cfg(any(test, feature = "fake-driver"))]
pub use replay::replay;

#[cfg(any(test, feature = "fake-driver"))]
mod replay {
    use super::*;
    use crate::model::Error;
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
