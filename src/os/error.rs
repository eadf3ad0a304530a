//! Failed system calls as errors for the user.

use super::call::Errno;
use crate::model::{Error, Result};

/// The error of a call on a process that failed to do `action`.
pub fn failed(action: &str) -> impl Fn(Errno) -> Error {
    move |errno| match errno {
        Errno::ESRCH => Error::Gone("the process has ended".into()),
        _ => Error::System(format!("cannot {action}: {}", errno.desc())),
    }
}

/// Tries a step of clean-up again if it fails. A process that has gone needs none.
pub fn twice(mut step: impl FnMut() -> Result<()>) -> Result<()> {
    match step() {
        Ok(()) | Err(Error::Gone(_)) => Ok(()),
        Err(error) => step().and(Err(error)),
    }
}

/// One thing that a live back end needs of this machine.
pub struct Check {
    pub what: String,
    /// What was found, or the cause and the remedy.
    pub outcome: Result<String, String>,
}
