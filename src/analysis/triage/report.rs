//! The result of triage, as one screen and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::json;

use super::access::{Access, in_flight};
use super::code::{Code, Line};
use super::group::{Group, State};
use super::waves;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::object::{CodeObject, demangle};
use crate::model::{Address, Stop, lanes_in, printable};
use crate::target::Inspect;

const JSON_VERSION: u32 = 1;
/// What fits on a screen: groups with their code, groups in all, lines of code before a PC, and remarks.
const DETAILED_GROUPS: usize = 3;
const LISTED_GROUPS: usize = 8;
const CONTEXT_LINES: [usize; DETAILED_GROUPS] = [7, 2, 2];
const LISTED_REMARKS: usize = 8;
const NAME_CHARS: usize = 72;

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
    pub fn new(line: &Line, confidence: Confidence) -> Self {
        Self { pc: line.address, instruction: Some(line.text.clone()), lanes: 0, address: None, confidence }
    }

    /// The one that a back end names itself.
    pub fn stated(code: &Code, stop: &Stop) -> Option<Self> {
        let pc = stop.instruction?;
        let instruction = code.index_of(pc).map(|index| code.lines[index].text.clone());
        Some(Self {
            pc,
            instruction,
            lanes: stop.lanes,
            address: stop.address,
            confidence: Confidence::Certain,
        })
    }
}

/// A group as the report shows it.
pub struct Shown {
    pc: Option<u64>,
    state: State,
    counts: BTreeMap<State, usize>,
    first_wave: String,
    /// Its place in the program, its code and its descriptors.
    details: Vec<String>,
}

impl Shown {
    /// The culprit is the first group's.
    pub(super) fn all(gpu: &mut dyn Inspect, groups: &[Group], culprit: Option<&Culprit>) -> Vec<Self> {
        let show = |(rank, group): (usize, &Group)| {
            let mut counts = BTreeMap::new();
            group.waves.iter().for_each(|(state, _)| *counts.entry(*state).or_default() += 1);
            let details = CONTEXT_LINES
                .get(rank)
                .map(|&context| details(gpu, group, culprit.filter(|_| rank == 0), context));
            let first_wave = group.wave().to_string();
            Self {
                pc: group.pc,
                state: group.state(),
                counts,
                first_wave,
                details: details.unwrap_or_default(),
            }
        };
        groups.iter().enumerate().map(show).collect()
    }

    fn count(&self) -> usize {
        self.counts.values().sum()
    }
}

fn details(gpu: &mut dyn Inspect, group: &Group, culprit: Option<&Culprit>, context: usize) -> Vec<String> {
    let code = &group.code;
    gpu.select(group.wave().id);
    let guilty = culprit.and_then(|culprit| code.index_of(culprit.pc));
    let mut accesses = in_flight(gpu, code).into_iter().chain(Access::at(gpu, code, code.pc));
    let suspect = match guilty {
        Some(guilty) => accesses.find(|access| access.index == guilty),
        None => accesses.next().filter(|_| group.state() == State::MemoryWait),
    };
    let marked = guilty.or(suspect.as_ref().map(|access| access.index));

    let mut text = Vec::from_iter(location(gpu, group, culprit.map(|culprit| culprit.pc).or(group.pc)));
    let near = |index: usize| index + context >= code.pc && index <= code.pc + 1;
    let mut last = None;
    for (index, line) in
        code.lines.iter().enumerate().filter(|&(index, _)| near(index) || Some(index) == marked)
    {
        if last.replace(index).is_some_and(|last| last + 1 < index) {
            text.push("   ...".into());
        }
        let marker = if index == code.pc {
            "=>"
        } else if Some(index) == marked {
            " *"
        } else {
            "  "
        };
        text.push(format!("{marker} {:#x}: {}", line.address, line.text));
    }
    for (registers, descriptor) in suspect.iter().flat_map(|access| access.descriptors(gpu, group.wave())) {
        let description = descriptor.map_or("overwritten since, or unavailable".into(), |it| it.to_string());
        text.push(format!("{registers}: {description}"));
    }
    text
}

/// The function and source line of `address`, and where it is in its file.
fn location(gpu: &mut dyn Inspect, group: &Group, address: Option<u64>) -> Option<String> {
    let address = address?;
    let name = |symbol: &str| {
        let name = printable(&demangle(symbol)).into_owned();
        name.char_indices().nth(NAME_CHARS).map_or(name.clone(), |(end, _)| format!("{}…", &name[..end]))
    };
    let loaded = gpu.code_objects().into_iter().filter(|loaded| loaded.load_bias <= address);
    let in_object = loaded.max_by_key(|loaded| loaded.load_bias).and_then(|loaded| {
        let (object, offset) = (CodeObject::parse(loaded.elf).ok()?, address - loaded.load_bias);
        let line = object.symbolize(offset).source().map_or(String::new(), |line| format!(" at {line}"));
        Some(format!("in {}{line}, ELF offset {offset:#x}", name(&object.function_at(offset)?.name)))
    });
    in_object.or_else(|| {
        let dispatch = gpu.dispatches().into_iter().find(|it| Some(it.id) == group.wave().dispatch);
        let kernel = dispatch.and_then(|it| Some(format!("in the kernel {}", name(&it.kernel?))));
        let image = gpu.evidence().and_then(|it| it.images.iter().find(|image| image.contains(&address)));
        let offset = image.map(|image| format!("ELF offset {:#x}", address - image.start));
        kernel.into_iter().chain(offset).reduce(|kernel, offset| format!("{kernel}, {offset}"))
    })
}

/// `Display` gives the screen.
pub struct Report {
    /// `None` if nothing tells which it is.
    pub(super) chip: Option<&'static Chip>,
    pub(super) verdict: State,
    pub(super) groups: Vec<Shown>,
    pub(super) culprit: Option<Culprit>,
    pub(super) fault_address: Option<u64>,
    pub(super) findings: Vec<String>,
    pub(super) warnings: Vec<String>,
}

impl Report {
    fn wave_count(&self) -> usize {
        self.groups.iter().map(Shown::count).sum()
    }

    /// `docs/triage.md` describes it.
    pub fn json(&self) -> String {
        let hex = |value: Option<u64>| value.map(|value| format!("{value:#x}"));
        let group =
            |group: &Shown| json!({"pc": hex(group.pc), "count": group.count(), "state": group.state});
        let culprit = |culprit: &Culprit| {
            json!({
                "pc": hex(Some(culprit.pc)),
                "instruction": culprit.instruction,
                "lanes": Vec::from_iter(lanes_in(culprit.lanes)),
                "address": culprit.address.map(|address| address.to_string()),
                "confidence": culprit.confidence.to_string(),
            })
        };
        let report = json!({
            "version": JSON_VERSION,
            "generation": self.chip.map(|chip| &chip.generation),
            "verdict": self.verdict,
            "wave_count": self.wave_count(),
            "groups": Vec::from_iter(self.groups.iter().map(group)),
            "culprit": self.culprit.as_ref().map(culprit),
            "fault_address": hex(self.fault_address),
            "findings": self.findings,
            "warnings": self.warnings,
        });
        format!("{report:#}\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let generation = self.chip.map_or(String::new(), |chip| format!(", {}", chip.generation));
        writeln!(f, "Verdict: {} ({}{generation})", self.verdict, waves(self.wave_count()))?;
        write_remarks(f, "  ", &self.findings)?;
        if let Some(Culprit { pc, instruction, confidence, .. }) = &self.culprit {
            writeln!(
                f,
                "Culprit ({confidence}): {pc:#x}: {}",
                instruction.as_deref().unwrap_or("unavailable")
            )?;
        }
        for (rank, group) in self.groups.iter().enumerate().take(LISTED_GROUPS) {
            if rank == 0 || !self.groups[rank - 1].details.is_empty() || !group.details.is_empty() {
                writeln!(f)?;
            }
            write!(f, "{group}")?;
        }
        if let Some(rest) = self.groups.get(LISTED_GROUPS..).filter(|rest| !rest.is_empty()) {
            writeln!(f, "... and {} at other PCs", waves(rest.iter().map(Shown::count).sum()))?;
        }
        if !self.warnings.is_empty() {
            writeln!(f)?;
        }
        write_remarks(f, "Warning: ", &self.warnings)
    }
}

fn write_remarks(f: &mut fmt::Formatter<'_>, prefix: &str, remarks: &[String]) -> fmt::Result {
    for remark in remarks.iter().take(LISTED_REMARKS) {
        writeln!(f, "{prefix}{}", printable(remark))?;
    }
    match remarks.len().saturating_sub(LISTED_REMARKS) {
        0 => Ok(()),
        more => writeln!(f, "{prefix}{more} more, which --json shows"),
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pc = self.pc.map_or("an unknown PC".into(), |pc| format!("{pc:#x}"));
        let states = match self.counts.len() {
            1 => self.state.to_string(),
            _ => Vec::from_iter(self.counts.iter().rev().map(|(state, count)| format!("{count} {state}")))
                .join(", "),
        };
        let others = if self.count() > 1 { ", ..." } else { "" };
        writeln!(f, "{} at {pc}: {states} ({}{others})", waves(self.count()), self.first_wave)?;
        self.details.iter().try_for_each(|line| writeln!(f, "  {line}"))
    }
}
