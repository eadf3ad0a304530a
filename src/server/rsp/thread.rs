//! Thread ids on the wire, and which threads the client has selected.

use crate::model::WaveId;

/// Waves have the ids below this. Those above it are kept for host threads.
const PLACEHOLDER: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(try_from = "u64")]
pub enum ThreadId {
    Wave(WaveId),
    /// Clients give up on a target with no thread, so this one stands in.
    Placeholder,
}

impl ThreadId {
    pub fn of(wave: Option<WaveId>) -> Self {
        wave.map_or(Self::Placeholder, Self::Wave)
    }

    pub fn wave(self) -> Option<WaveId> {
        if let Self::Wave(wave) = self { Some(wave) } else { None }
    }

    pub fn number(self) -> u64 {
        self.wave().map_or(PLACEHOLDER, |wave| wave.0.into())
    }
}

impl TryFrom<u64> for ThreadId {
    type Error = &'static str;

    fn try_from(number: u64) -> Result<Self, Self::Error> {
        match number {
            1..PLACEHOLDER => Ok(Self::Wave(WaveId(number as u32))),
            PLACEHOLDER => Ok(Self::Placeholder),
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
