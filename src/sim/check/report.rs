//! A finding in words, for people and for `--sarif`.

use super::kind::Kind;
use crate::amdgpu::object::SourceLine;
use crate::model::WaveId;
use crate::sim::bus::AccessSummary;
use crate::sim::dispatch::Dispatch;

/// Where a finding was made, and how to name the instructions around it.
pub struct ReportContext<'a> {
    pub wave: WaveId,
    pub pc: u64,
    pub exec: u64,
    pub dispatch: &'a Dispatch,
    /// For an address: its source lines and function, and those after its instruction's text.
    pub place: &'a dyn Fn(u64) -> String,
    pub quote: &'a dyn Fn(u64) -> String,
}

/// What is said of a finding.
pub struct Wording {
    pub kind: Kind,
    /// What the wave does wrong, with the other side if there is one.
    pub text: String,
    /// What would fix it, as an order: "put a barrier between the two".
    pub fix: String,
    pub lanes: u64,
    pub access: Option<AccessSummary>,
    /// The other instructions that have a part in it: that part, and the address.
    pub others: Vec<(&'static str, u64)>,
}

impl Wording {
    pub fn new(kind: Kind, text: String, fix: impl Into<String>) -> Self {
        Self { kind, text, fix: fix.into(), lanes: 0, access: None, others: Vec::new() }
    }

    /// The lanes that are to blame.
    pub fn lanes(self, lanes: u64) -> Self {
        Self { lanes, ..self }
    }

    /// The access that is to blame, and so its lanes.
    pub fn access(self, access: AccessSummary) -> Self {
        Self { lanes: access.lanes, access: Some(access), ..self }
    }

    pub fn other(mut self, part: &'static str, pc: u64) -> Self {
        self.others.push((part, pc));
        self
    }
}

/// A finding that no longer needs the device to be understood.
pub struct Diagnosis {
    pub kind: Kind,
    pub text: String,
    pub fix: String,
    /// All of it, on several lines.
    pub report: String,
    pub guilty: Side,
    pub others: Vec<Side>,
}

/// An instruction that has a part in a finding.
pub struct Side {
    pub part: &'static str,
    pub pc: u64,
    pub instruction: String,
    /// The name of its code object, and its place there, such as `k+0x40`.
    pub object: Option<String>,
    pub symbol: Option<String>,
    /// Its own line, then that of each inlined call around it.
    pub lines: Vec<SourceLine>,
}

impl Side {
    /// The same operation for the same lines of source, as the copies in an unrolled loop are.
    fn is_like(&self, other: &Self) -> bool {
        let is_there = match (&self.lines[..], &self.symbol) {
            ([], None) => self.pc == other.pc,
            ([], symbol) => *symbol == other.symbol,
            (lines, _) => lines == other.lines,
        };
        is_there && self.instruction.split(' ').next() == other.instruction.split(' ').next()
    }
}

impl Diagnosis {
    /// Either side of a race may be the one that was caught.
    pub fn repeats(&self, other: &Self) -> bool {
        let covers = |a: &Self, b: &Self| a.sides().all(|side| b.sides().any(|other| side.is_like(other)));
        self.kind == other.kind && covers(self, other) && covers(other, self)
    }

    pub fn sides(&self) -> impl Iterator<Item = &Side> {
        [&self.guilty].into_iter().chain(&self.others)
    }
}
