//! What a rule concludes.

use std::fmt;

use super::code::Code;
use super::group::State;
use crate::model::{Address, Stop, WaveId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// What waves can show, though a log may be what says so.
    Waves(State),
    BadCommand,
    DriverError,
    Hang,
    Reset,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waves(state) => state.fmt(f),
            Self::BadCommand => f.write_str("bad-command"),
            Self::DriverError => f.write_str("driver-error"),
            Self::Hang => f.write_str("hang"),
            Self::Reset => f.write_str("reset"),
        }
    }
}

/// How well a conclusion explains what happened, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Nothing,
    Reset,
    Hang,
    DriverError,
    InnocentWaves,
    /// The kernel's log also holds the trouble of other processes, so these two must not hide a hang of the waves.
    LoggedException,
    LoggedFault,
    Loop,
    Barrier,
    /// A logged fault that may be in the address space of the waves.
    FaultNearWaves,
    BadCommand,
    Trap,
    IllegalInstruction,
    MemoryViolation,
    HardwareError,
}

/// Who has to fix it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Shader,
    /// The packets and the resources that the application and its user-mode driver submit.
    CommandStream,
    /// The kernel's driver, or its firmware.
    Driver,
    Hardware,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Shader => "shader",
            Self::CommandStream => "command-stream",
            Self::Driver => "driver",
            Self::Hardware => "hardware",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    Possible,
    Likely,
    Certain,
}

impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub struct Culprit {
    pub pc: u64,
    pub instruction: Option<String>,
    /// Those to blame; 0 if unknown.
    pub lanes: u64,
    /// What the first of them accessed.
    pub address: Option<Address>,
    pub confidence: Confidence,
}

impl Culprit {
    pub fn new(code: &Code, index: usize, confidence: Confidence) -> Self {
        let (pc, instruction) = (code.node(index).address, Some(code.text(index)));
        Self { pc, instruction, lanes: 0, address: None, confidence }
    }

    /// The one that a back end names itself.
    pub fn stated(code: &Code, stop: &Stop) -> Option<Self> {
        let pc = stop.instruction?;
        let instruction = code.graph.index_of(pc).map(|index| code.text(index));
        Some(Self {
            pc,
            instruction,
            lanes: stop.lanes,
            address: stop.address,
            confidence: Confidence::Certain,
        })
    }
}

pub struct Conclusion {
    pub verdict: Verdict,
    pub rank: Rank,
    /// `None` if the evidence does not tell.
    pub side: Option<Side>,
    /// Sentences for people.
    pub evidence: Vec<String>,
    pub next_steps: Vec<String>,
    pub culprit: Option<Culprit>,
    /// The index of the group to show first.
    pub group: Option<usize>,
    /// Waves that take the verdict as their state, the one to show first.
    pub waves: Vec<WaveId>,
}

impl Conclusion {
    pub fn new(
        verdict: Verdict,
        rank: Rank,
        side: Option<Side>,
        evidence: impl IntoIterator<Item = String>,
    ) -> Self {
        let evidence = Vec::from_iter(evidence);
        Self {
            verdict,
            rank,
            side,
            evidence,
            next_steps: Vec::new(),
            culprit: None,
            group: None,
            waves: Vec::new(),
        }
    }
}

/// `1 wave`, `3 waves`.
pub fn waves(count: usize) -> String {
    format!("{count} wave{}", if count == 1 { "" } else { "s" })
}
