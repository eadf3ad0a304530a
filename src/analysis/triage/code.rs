//! The instructions around a PC, from memory or else from a listing.

use std::collections::{BTreeMap, BTreeSet};

use crate::amdgpu::flow::{Graph, Node, Transfer};
use crate::amdgpu::isa::{self, Inst, Operand, Place, Special};
use crate::model::{Address, Result, printable};
use crate::target::Inspect;

/// How far we look on each side of a PC.
const WINDOW_BYTES: usize = 2048;
/// So many zero bytes are no program's.
const ZEROED_BYTES: usize = 16;

/// An address, the instruction there if we can read it, and its text where that is not the instruction's own.
type Line = (u64, Option<Inst>, Option<String>);

/// Instructions without a gap.
#[derive(Default)]
pub struct Code {
    pub graph: Graph,
    texts: BTreeMap<u64, String>,
    /// The index of the instruction at the PC. It is one past the last if only what precedes the PC is known.
    pub pc: usize,
    /// Whether the memory at the PC is all zeros.
    pub zeroed: bool,
}

/// One dword of a wave's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Register {
    Sgpr(u8),
    Ttmp(u8),
    Vgpr(u8),
    Agpr(u8),
    Vcc,
    Exec,
    M0,
    Scc,
}

impl Register {
    /// Those that an operand names. Both halves of VCC or EXEC count as one.
    pub fn of(operand: &Operand) -> impl Iterator<Item = Self> {
        (0..operand.dwords).filter_map(|dword| match operand.place {
            Place::Sgpr(first) => first.checked_add(dword).map(Self::Sgpr),
            Place::Ttmp(first) => first.checked_add(dword).map(Self::Ttmp),
            Place::Vgpr(first) => first.checked_add(dword).map(Self::Vgpr),
            Place::Agpr(first) => first.checked_add(dword).map(Self::Agpr),
            Place::Special(Special::VccLo | Special::VccHi | Special::SrcVccz) => Some(Self::Vcc),
            Place::Special(Special::ExecLo | Special::ExecHi | Special::SrcExecz) => Some(Self::Exec),
            Place::Special(Special::M0) => Some(Self::M0),
            Place::Special(Special::SrcScc) => Some(Self::Scc),
            _ => None,
        })
    }

    /// All but SCC.
    pub fn written_by(inst: &Inst) -> BTreeSet<Self> {
        let operands = inst.operands.iter().chain(inst.dual.iter().flat_map(|second| &second.operands));
        let swaps = inst.opcode.operation.starts_with("v_swap");
        let named = operands.filter(|operand| operand.is_written() || swaps).flat_map(Self::of);
        named.chain(inst.writes_exec().then_some(Self::Exec)).collect()
    }
}

impl Code {
    fn new(lines: Vec<Line>, pc: usize) -> Self {
        let texts = lines.iter().filter_map(|(address, _, text)| Some((*address, text.clone()?))).collect();
        Self {
            graph: Graph::new(lines.into_iter().map(|(address, inst, _)| (address, inst))),
            texts,
            pc,
            zeroed: false,
        }
    }

    pub fn around(gpu: &mut dyn Inspect, lanes: u8, pc: u64) -> Result<Self> {
        let after = gpu.read_up_to(Address::global(pc), WINDOW_BYTES)?;
        if after.starts_with(&[0; ZEROED_BYTES]) {
            // Some chips' zero word is a `v_cndmask_b32`, but that would mislead.
            return Ok(Self {
                zeroed: true,
                ..Self::new(vec![(pc, None, Some(".long 0x00000000".into()))], 0)
            });
        }
        let before = bytes_before(gpu, pc)?;
        let chip = gpu.chip();
        if after.is_empty()
            && let Some(listed) = Self::from_listing(gpu, pc)
        {
            return Ok(listed);
        }
        let lines = |mut address: u64, mut bytes: &[u8]| {
            let mut lines = Vec::new();
            while bytes.len() >= 4 {
                let inst = isa::decode(chip, lanes, bytes);
                let (size, text) = match &inst {
                    Some(inst) => (inst.size, None),
                    None => {
                        let (size, text) = isa::disassemble(chip, lanes, bytes);
                        (size, Some(text))
                    }
                };
                lines.push((address, inst, text));
                (address, bytes) = (address.wrapping_add(size as u64), &bytes[size..]);
            }
            lines
        };
        // The window may begin inside an instruction. Take the first start from which all decodes up to the
        // PC.
        let starts = (0..before.len().min(isa::MAX_BYTES)).step_by(4);
        let attempts = starts.map(|skip| lines(pc - (before.len() - skip) as u64, &before[skip..]));
        let mut earlier = Vec::new();
        for mut attempt in attempts {
            let unknown = attempt.iter().rposition(|(_, inst, _)| inst.is_none());
            attempt.drain(..unknown.map_or(0, |index| index + 1));
            if !attempt.is_empty() {
                earlier = attempt;
                break;
            }
        }
        let index = earlier.len();
        earlier.extend(lines(pc, &after));
        Ok(Self::new(earlier, index))
    }

    fn from_listing(gpu: &dyn Inspect, pc: u64) -> Option<Self> {
        let listing = &gpu.evidence()?.listing;
        listing.get(&pc)?;
        let run = |entries: &mut dyn Iterator<Item = (&u64, &String)>| -> Vec<Line> {
            let mut last = pc;
            let adjacent = entries.take_while(|&(&address, _)| {
                std::mem::replace(&mut last, address).abs_diff(address) <= isa::MAX_BYTES as u64
                    && address.abs_diff(pc) <= WINDOW_BYTES as u64
            });
            let line = |(&address, text): (&u64, &String)| {
                (address, isa::parse(gpu.chip(), text), Some(printable(text).into_owned()))
            };
            adjacent.map(line).collect()
        };
        let mut lines = run(&mut listing.range(..pc).rev());
        lines.reverse();
        let index = lines.len();
        lines.extend(run(&mut listing.range(pc..)));
        Some(Self::new(lines, index))
    }

    pub fn node(&self, index: usize) -> &Node {
        &self.graph.nodes[index]
    }

    pub fn text(&self, index: usize) -> String {
        let node = self.node(index);
        self.texts.get(&node.address).cloned().or(node.inst.as_ref().map(Inst::to_string)).unwrap_or_default()
    }

    /// Empty if the instruction is unknown.
    pub fn operation(&self, index: usize) -> &'static str {
        self.graph
            .nodes
            .get(index)
            .and_then(|node| node.inst.as_ref())
            .map_or("", |inst| inst.opcode.operation)
    }

    pub fn is_barrier(&self, index: usize) -> bool {
        matches!(self.operation(index), "s_barrier" | "s_barrier_wait")
    }

    /// Whether no other code runs between this instruction and the next of the graph.
    pub fn stays_inside(&self, index: usize) -> bool {
        matches!(self.node(index).transfer, Transfer::Next | Transfer::Jump(_) | Transfer::Branch(_))
    }

    pub fn at_pc(&self) -> Option<&Node> {
        self.graph.nodes.get(self.pc)
    }

    pub fn before_pc(&self) -> Option<&Node> {
        self.graph.nodes.get(self.pc.checked_sub(1)?)
    }
}

/// As much of the window before `pc` as can be read, found by bisection.
fn bytes_before(gpu: &mut dyn Inspect, pc: u64) -> Result<Vec<u8>> {
    let mut best = Vec::new();
    let mut step = WINDOW_BYTES;
    while step >= 4 && best.len() < WINDOW_BYTES {
        let length = best.len() + step;
        if let Some(start) = pc.checked_sub(length as u64) {
            let bytes = gpu.read_up_to(Address::global(start), length)?;
            if bytes.len() == length {
                best = bytes;
            }
        }
        step /= 2;
    }
    Ok(best)
}
