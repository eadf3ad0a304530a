//! The instructions around a PC, from memory or else from a listing, and how control passes between them.

use std::collections::BTreeSet;

use crate::amdgpu::isa::{self, Inst, Operand, Place, Special};
use crate::model::{Address, Result, printable};
use crate::target::Inspect;

/// How far we look on each side of a PC.
const WINDOW_BYTES: usize = 2048;
/// So many zero bytes are no program's.
const ZEROED_BYTES: usize = 16;

pub struct Line {
    pub address: u64,
    pub text: String,
    /// `None` for a word, or a line of text, that we cannot read.
    pub inst: Option<Inst>,
}

/// Instructions without a gap.
#[derive(Default)]
pub struct Code {
    pub lines: Vec<Line>,
    /// The line at the PC. It is one past the last if only what precedes the PC is known.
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

impl Line {
    /// Empty if the instruction is unknown.
    pub fn operation(&self) -> &'static str {
        self.inst.as_ref().map_or("", |inst| inst.opcode.operation)
    }

    pub fn is_barrier(&self) -> bool {
        matches!(self.operation(), "s_barrier" | "s_barrier_wait")
    }

    /// Whether anything may run between this line and the next: a call, a return, the end, or the unknown.
    pub fn leaves(&self) -> bool {
        let name = self.operation();
        let kinds = ["s_endpgm", "s_code_end", "s_setpc", "s_swappc", "s_call", "s_rfe", "s_trap"];
        name.is_empty() || kinds.iter().any(|kind| name.starts_with(kind))
    }

    pub fn branch_target(&self) -> Option<u64> {
        self.inst.as_ref()?.branch_target(self.address)
    }
}

impl Code {
    pub fn around(gpu: &mut dyn Inspect, lanes: u8, pc: u64) -> Result<Self> {
        let after = gpu.read_up_to(Address::global(pc), WINDOW_BYTES)?;
        if after.starts_with(&[0; ZEROED_BYTES]) {
            // Some chips' zero word is a `v_cndmask_b32`, but that would mislead.
            let line = Line { address: pc, text: ".long 0x00000000".into(), inst: None };
            return Ok(Self { lines: vec![line], pc: 0, zeroed: true });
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
                let (size, text) = inst.as_ref().map_or_else(
                    || isa::disassemble(chip, lanes, bytes),
                    |inst| (inst.size, inst.to_string()),
                );
                lines.push(Line { address, text, inst });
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
            let unknown = attempt.iter().rposition(|line| line.inst.is_none());
            attempt.drain(..unknown.map_or(0, |index| index + 1));
            if !attempt.is_empty() {
                earlier = attempt;
                break;
            }
        }
        let index = earlier.len();
        earlier.extend(lines(pc, &after));
        Ok(Self { lines: earlier, pc: index, zeroed: false })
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
            let line = |(&address, text): (&u64, &String)| Line {
                address,
                text: printable(text).into_owned(),
                inst: isa::parse(gpu.chip(), text),
            };
            adjacent.map(line).collect()
        };
        let mut lines = run(&mut listing.range(..pc).rev());
        lines.reverse();
        let index = lines.len();
        lines.extend(run(&mut listing.range(pc..)));
        Some(Self { lines, pc: index, zeroed: false })
    }

    pub fn at_pc(&self) -> Option<&Line> {
        self.lines.get(self.pc)
    }

    pub fn before_pc(&self) -> Option<&Line> {
        self.lines.get(self.pc.checked_sub(1)?)
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.lines.binary_search_by_key(&address, |line| line.address).ok()
    }

    /// The lines that can run next. `None` stands for anywhere outside this code.
    pub fn successors(&self, index: usize) -> Vec<Option<usize>> {
        let line = &self.lines[index];
        if line.leaves() {
            return vec![None];
        }
        let next =
            (line.operation() != "s_branch").then(|| Some(index + 1).filter(|&next| next < self.lines.len()));
        next.into_iter().chain(line.branch_target().map(|target| self.index_of(target))).collect()
    }

    /// For each line and for the end, the lines that can run just before it, the one above it first.
    pub fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut all = vec![Vec::new(); self.lines.len() + 1];
        for (index, line) in self.lines.iter().enumerate() {
            if !line.leaves() && line.operation() != "s_branch" {
                all[index + 1].insert(0, index);
            }
            if let Some(target) = line.branch_target().and_then(|target| self.index_of(target)) {
                all[target].push(index);
            }
        }
        all
    }

    /// What can run after the line at the PC, as in `successors`.
    pub fn reachable(&self) -> BTreeSet<Option<usize>> {
        if self.at_pc().is_none() {
            return [None].into();
        }
        closure(self.successors(self.pc), |index| index.map_or(Vec::new(), |index| self.successors(index)))
    }
}

/// `pending`, and all that `next` leads to from there.
pub fn closure<T: Ord + Copy>(mut pending: Vec<T>, next: impl Fn(T) -> Vec<T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    while let Some(item) = pending.pop() {
        if seen.insert(item) {
            pending.extend(next(item));
        }
    }
    seen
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
