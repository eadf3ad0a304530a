//! Thread ids on the wire, and which threads the client has selected.

use crate::model::WaveId;

/// Waves have the ids below this. A host thread has this plus its Linux thread id, which is below 2^22.
const PLACEHOLDER: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(try_from = "u64")]
pub enum ThreadId {
    Wave(WaveId),
    /// Clients give up on a target with no thread, so this one stands in.
    Placeholder,
    Host(i32),
}

impl ThreadId {
    pub fn wave(self) -> Option<WaveId> {
        if let Self::Wave(wave) = self { Some(wave) } else { None }
    }

    pub fn host(self) -> Option<i32> {
        if let Self::Host(thread) = self { Some(thread) } else { None }
    }

    pub fn number(self) -> u64 {
        match self {
            Self::Wave(wave) => wave.0.into(),
            Self::Placeholder => PLACEHOLDER,
            Self::Host(thread) => PLACEHOLDER + thread as u64,
        }
    }
}

impl TryFrom<u64> for ThreadId {
    type Error = &'static str;

    fn try_from(number: u64) -> Result<Self, Self::Error> {
        match number {
            1..PLACEHOLDER => Ok(Self::Wave(WaveId(number as u32))),
            PLACEHOLDER => Ok(Self::Placeholder),
            _ if number >> 24 == 1 => Ok(Self::Host((number - PLACEHOLDER) as i32)),
            _ => Err("no thread has this id"),
        }
    }
}

pub struct ThreadSelection {
    /// Whose registers and memory the client means: the thread of its last `Hg`, or of the last stop.
    pub general: ThreadId,
    /// The thread of the last `Hc`, if that named one. Resume packets other than `vCont` move only this one.
    pub resumed: Option<ThreadId>,
}
