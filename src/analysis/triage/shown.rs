//! A group of waves as the report shows it, with its code and its place in the source.

use std::collections::BTreeMap;
use std::fmt;

use super::access::{Access, in_flight};
use super::conclusion::{Culprit, waves};
use super::group::{Group, State};
use crate::amdgpu::object::{CodeObject, demangle};
use crate::model::printable;
use crate::target::Inspect;

/// For each of the groups that show their code, how many lines before the PC.
const CONTEXT_LINES: [usize; 3] = [7, 2, 2];
const NAME_CHARS: usize = 72;

pub struct Shown {
    pub pc: Option<u64>,
    pub state: State,
    counts: BTreeMap<State, usize>,
    first_wave: String,
    /// Its place in the program, its code and its descriptors.
    pub details: Vec<String>,
}

impl Shown {
    /// The culprit is the first group's.
    pub fn all(gpu: &mut dyn Inspect, groups: &[Group], culprit: Option<&Culprit>) -> Vec<Self> {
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

    pub fn count(&self) -> usize {
        self.counts.values().sum()
    }
}

fn details(gpu: &mut dyn Inspect, group: &Group, culprit: Option<&Culprit>, context: usize) -> Vec<String> {
    let code = &group.code;
    gpu.use_vm(group.wave().vm());
    let blamed = culprit.and_then(|culprit| code.graph.index_of(culprit.pc));
    let mut accesses = in_flight(gpu, code).into_iter().chain(Access::at(gpu, code, code.pc));
    let suspect = match blamed {
        Some(blamed) => accesses.find(|access| access.index == blamed),
        None => accesses.next().filter(|_| group.state() == State::MemoryWait),
    };
    let marked = blamed.or(suspect.as_ref().map(|access| access.index));

    let mut text = Vec::from_iter(location(gpu, group, culprit.map(|culprit| culprit.pc).or(group.pc)));
    let near = |index: usize| index + context >= code.pc && index <= code.pc + 1;
    let mut last = None;
    for index in (0..code.graph.nodes.len()).filter(|&index| near(index) || Some(index) == marked) {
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
        text.push(format!("{marker} {:#x}: {}", code.node(index).address, code.text(index)));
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
        let source = gpu
            .evidence()
            .and_then(|it| it.sources.get(&address))
            .map(|it| printable(&it.to_string()).into_owned());
        let dispatch = gpu.dispatches().into_iter().find(|it| Some(it.id) == group.wave().dispatch);
        let kernel = dispatch.and_then(|it| Some(format!("in the kernel {}", name(&it.kernel?))));
        let image = gpu.evidence().and_then(|it| it.images.iter().find(|image| image.contains(&address)));
        let offset = image.map(|image| format!("ELF offset {:#x}", address - image.start));
        [kernel, source, offset].into_iter().flatten().reduce(|all, part| format!("{all}, {part}"))
    })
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
