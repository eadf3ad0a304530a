//! What a bug report says beside its waves.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use super::{Incident, PageFault, Scalar, Vector, WaveId, printable};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// Only a snapshot of the simulator has one.
    pub continuation: Option<super::continuation::Continuation>,
    /// Nothing in the report tells the generation, so `Inspect::chip` is only a default.
    pub chip_unknown: bool,
    /// The most trustworthy comes first.
    pub faults: Vec<PageFault>,
    /// What the logs say, the oldest first.
    pub incidents: Vec<Incident>,
    pub probes: Probes,
    /// Instructions known only as text, by GPUVM address.
    pub listing: BTreeMap<u64, String>,
    /// Where in the source an instruction is, by GPUVM address, for code that has no debug information here.
    pub sources: BTreeMap<u64, SourcePlace>,
    /// Where code objects lay in GPUVM, whether or not we have their bytes. Each starts at its load bias.
    pub images: Vec<Range<u64>>,
    /// The chip's registers in a devcoredump.
    pub registers: Vec<DumpedRegister>,
    /// Empty unless the files hold several.
    pub moments: Vec<MomentInfo>,
    pub comparison: Option<Comparison>,
    /// Other things worth showing, such as the device's name.
    pub facts: Vec<String>,
    pub warnings: Vec<String>,
}

impl Evidence {
    /// Says which of several moments is shown.
    pub fn choice_of_moment(&self) -> Option<String> {
        let (index, shown) = self.moments.iter().enumerate().find(|(_, moment)| moment.shown)?;
        let other = self.comparison.as_ref()?.other?;
        Some(format!(
            "the files hold {} moments, and this is moment {}, from {}; `--moment {}` shows the one from {}",
            self.moments.len(),
            index + 1,
            printable(&shown.file),
            other + 1,
            printable(&self.moments.get(other)?.file),
        ))
    }
}

/// Whether pages were mapped, by VMID and address. A dump that merely lacks a page says nothing of that.
pub type Probes = BTreeMap<(Option<u8>, u64), bool>;

/// `Display` gives `in scatter at demo.hip:31`.
#[derive(Clone, Debug, PartialEq)]
pub struct SourcePlace {
    pub function: Option<String>,
    /// `FILE:LINE`.
    pub line: Option<String>,
}

impl fmt::Display for SourcePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = self.function.iter().map(|name| format!("in {name}"));
        let parts = function.chain(self.line.iter().map(|line| format!("at {line}")));
        f.write_str(&parts.collect::<Vec<_>>().join(" "))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DumpedRegister {
    /// Such as `mec 0, pipe 1, queue 2`, for a register that each hardware queue has.
    pub queue: Option<String>,
    pub name: String,
    pub value: u32,
}

/// One of several dumps.
#[derive(Clone, Debug, PartialEq)]
pub struct MomentInfo {
    pub file: String,
    pub waves: usize,
    /// It is the one that the back end serves.
    pub shown: bool,
}

/// The waves that are shown, against the same waves at another moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// Its index in `Evidence::moments`. `None` for a second dump that agrees with the first, and may be a copy.
    pub other: Option<usize>,
    pub waves: BTreeMap<WaveId, Motion>,
}

/// How a wave differs at the other moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Motion {
    /// `None` if it is the same.
    pub other_pc: Option<u64>,
    /// Those that differ, with their other values.
    pub scalars: Vec<(Scalar, u64)>,
    pub vectors: Vec<Vector>,
    /// Whether both moments have these registers.
    pub compared_sgprs: bool,
    pub compared_vgprs: bool,
}

impl Motion {
    pub fn has_moved(&self) -> bool {
        self.other_pc.is_some() || !self.scalars.is_empty() || !self.vectors.is_empty()
    }
}
