//! What a client asks of run control, and what it hears back.

use std::ops::Range;

use crate::model::{Exit, Stop, WaveId};
use crate::target::{HostPlan, HostStop, Run};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub motion: Motion,
    /// The wave to step, or else the one that the user is looking at.
    pub wave: Option<WaveId>,
    /// More waves that take the same step, before `wave` does.
    pub also_step: Vec<WaveId>,
    /// The waves that the client expects a stop from. A step moves them only to open a barrier.
    pub resumed: Run,
    pub host: HostPlan,
    pub reverse: bool,
}

impl Request {
    pub fn admits(&self, wave: WaveId) -> bool {
        match &self.resumed {
            Run::All => true,
            Run::Only(waves) => waves.contains(&wave),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Motion {
    Continue,
    /// One instruction.
    Step,
    /// Part of a source-level step: until the PC is outside the range and the focused lane is active.
    StepLane(Range<u64>),
    /// A whole source-level step in reverse, for a client that cannot make one out of instructions.
    Back(Stride),
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Stride {
    /// To the start of a line, into calls
    Step,
    /// To the start of a line, over calls
    Next,
    /// To the call of this function
    Finish,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Stopped(WaveId, Stop),
    /// A host thread has stopped.
    Host(i32, HostStop),
    /// The waves were found at rest. `None`, here and below, if there is no wave.
    Halted(Option<WaveId>),
    Interrupted(Option<WaveId>),
    /// Nothing more can happen under this request, for the reason given.
    Stuck(Option<WaveId>, String),
    /// The wave that was to be moved has ended, and the program has not.
    WaveEnded {
        wave: WaveId,
        passing_breakpoint: bool,
    },
    /// There are new symbol files. The client places its pending breakpoints and resumes.
    CodeChanged(Option<WaveId>),
    /// A reverse run has reached the launch.
    HistoryStart(Option<WaveId>),
    /// The program has ended, and the client has a breakpoint at this address in `kernel_end`.
    AtEnd(u64),
    Exited(Exit),
}

impl Report {
    /// The resident wave that the report is about.
    pub fn wave(&self) -> Option<WaveId> {
        match self {
            Self::Stopped(wave, _) => Some(*wave),
            Self::Halted(wave)
            | Self::Interrupted(wave)
            | Self::Stuck(wave, _)
            | Self::CodeChanged(wave)
            | Self::HistoryStart(wave) => *wave,
            Self::Host(..) | Self::WaveEnded { .. } | Self::AtEnd(_) | Self::Exited(_) => None,
        }
    }
}
