//! Instructions, decoded once, and the loop that runs them. Breakpoints live here, and never in memory.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::bus::Bus;
use super::check::Traits;
use super::exec::{Block, Flow, Op, Outcome};
use super::memory::{Memory, PAGE};
use super::spec::Spec;
use super::wave::Wave;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{self, Inst, MAX_BYTES};
use crate::target::Tick;

pub struct Instruction {
    pub op: Op,
    /// The straight run that starts here and stays in the page. Made when a wave first comes in here.
    block: OnceCell<Box<Block>>,
    /// Only for a run with checks.
    pub traits: Option<Box<Traits>>,
}

/// A place for an instruction at each dword of a page.
pub type CodePage = [Option<Instruction>; PAGE / 4];

/// What an instruction's meaning depends on, beside its bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Reading {
    lanes: u8,
    vgpr_banks: u8,
}

impl Reading {
    #[inline]
    fn of(wave: &Wave) -> Self {
        Self { lanes: wave.lanes(), vgpr_banks: wave.mode.vgpr_banks }
    }
}

pub struct Code {
    chip: &'static Chip,
    spec: &'static Spec,
    /// By the page's number.
    pages: FxHashMap<(u64, Reading), Box<CodePage>>,
    /// Those that any page has been decoded for.
    readings: BTreeSet<Reading>,
    breakpoints: BTreeSet<u64>,
    /// The `s_trap` that waves find at a breakpoint while `armed`.
    trap_word: u32,
    armed: bool,
    is_checked: bool,
    /// Rises whenever decoded instructions go out of date.
    generation: u64,
    /// By the PC, each with the generation that it is of.
    flows: FxHashMap<(u64, Reading), (u64, Arc<Flow>)>,
}

impl Code {
    pub fn new(chip: &'static Chip, spec: &'static Spec, trap_word: u32, is_checked: bool) -> Self {
        let (pages, readings, breakpoints, flows) = Default::default();
        Self {
            chip,
            spec,
            pages,
            readings,
            breakpoints,
            trap_word,
            armed: true,
            is_checked,
            generation: 0,
            flows,
        }
    }

    /// The inner loop. Runs until the bus's tick is `end`, or an instruction gives another outcome than `Next`.
    pub fn run(&mut self, wave: &mut Wave, bus: &mut Bus, end: Tick) -> Outcome {
        while bus.tick < end {
            let Some(page) = self.decoded_page(wave) else {
                if self.page(wave, bus.gpuvm.memory()).is_none() {
                    return Outcome::Unsupported;
                }
                continue;
            };
            let start = wave.pc - wave.pc % PAGE as u64;
            let index = |wave: &Wave| index_in_page(start, wave.pc);
            while let Some(Some(instruction)) = page.get(index(wave)) {
                let budget = end - bus.tick;
                // A wave that is about to stop goes one by one, and would make a block at each instruction.
                let block = match instruction.block.get() {
                    None if budget < Block::MOST_INSTRUCTIONS as u64 => None,
                    _ => Some(instruction.block.get_or_init(|| block_at(page, index(wave)))),
                };
                let (went_on, outcome) = match block.filter(|block| block.suits(wave)) {
                    Some(block) => block.run(wave, bus, budget),
                    None => match instruction.op.execute(wave, bus) {
                        Outcome::Next => (1, Outcome::Next),
                        outcome => (0, outcome),
                    },
                };
                bus.tick += went_on;
                if !matches!(outcome, Outcome::Next) {
                    bus.tick += u64::from(has_retired(&outcome));
                    return outcome;
                }
                if bus.tick == end {
                    break;
                }
            }
        }
        Outcome::Next
    }

    /// A wave's next instruction; `None` if there is no such instruction, or no code there at all.
    #[inline]
    pub fn fetch(&mut self, wave: &Wave, memory: &Memory) -> Option<&Instruction> {
        self.page(wave, memory)?[wave.pc as usize % PAGE / 4].as_ref()
    }

    /// The page that holds a wave's next instruction, with that one decoded.
    #[inline]
    pub fn page(&mut self, wave: &Wave, memory: &Memory) -> Option<&CodePage> {
        if self.decoded_page(wave).is_none() {
            self.decode_run(wave.pc, Reading::of(wave), memory)?;
        }
        self.decoded_page(wave)
    }

    #[inline]
    fn decoded_page(&self, wave: &Wave) -> Option<&CodePage> {
        let page = self.pages.get(&(wave.pc / PAGE as u64, Reading::of(wave)))?;
        (wave.pc.is_multiple_of(4) && page[wave.pc as usize % PAGE / 4].is_some()).then_some(page)
    }

    /// Decodes the instruction at `pc`, and those in its page that run straight on from it.
    #[cold]
    fn decode_run(&mut self, mut pc: u64, reading: Reading, memory: &Memory) -> Option<()> {
        self.readings.insert(reading);
        let (number, mut next) = (pc / PAGE as u64, Some(self.decode(pc, reading, memory)?));
        while let Some(instruction) = next.take() {
            let page = self.pages.entry((number, reading)).or_insert_with(empty_page);
            let op = &page[pc as usize % PAGE / 4].insert(instruction).op;
            pc += op.bytes();
            if op.is_straight() && pc / PAGE as u64 == number && page[pc as usize % PAGE / 4].is_none() {
                next = self.decode(pc, reading, memory);
            }
        }
        Some(())
    }

    fn decode(
        &self,
        pc: u64,
        Reading { lanes, vgpr_banks }: Reading,
        memory: &Memory,
    ) -> Option<Instruction> {
        let mut bytes = bytes_at(pc, memory)?;
        if self.armed {
            self.show_breakpoints(pc, &mut bytes);
        }
        let inst = isa::decode(self.chip, lanes, &bytes)?.in_banks(vgpr_banks);
        let op = Op::new(&inst, self.chip, lanes);
        let nearby = |distance| self.listing(pc.wrapping_add(distance), lanes, memory).next();
        let traits = self
            .is_checked
            .then(|| Box::new(Traits::new((&inst, &op), self.chip, self.spec, lanes, &nearby)));
        Some(Instruction { op, block: OnceCell::new(), traits })
    }

    /// The program's instructions from `pc` on, in the order of their addresses.
    pub fn listing(&self, mut pc: u64, lanes: u8, memory: &Memory) -> impl Iterator<Item = Inst> {
        std::iter::from_fn(move || {
            isa::decode(self.chip, lanes, &bytes_at(pc, memory)?).inspect(|inst| pc += inst.size as u64)
        })
    }

    /// The program's own instruction at `pc`, as a wave would run it.
    pub fn flow(&mut self, pc: u64, wave: &Wave, memory: &Memory) -> Option<Arc<Flow>> {
        let reading @ Reading { lanes, vgpr_banks } = Reading::of(wave);
        if let Some((_, flow)) = self.flows.get(&(pc, reading)).filter(|(of, _)| *of == self.generation) {
            return Some(flow.clone());
        }
        let inst = isa::decode(self.chip, lanes, &bytes_at(pc, memory)?)?.in_banks(vgpr_banks);
        let flow = Arc::new(Flow::new(inst, self.chip, lanes)?);
        self.flows.insert((pc, reading), (self.generation, flow.clone()));
        Some(flow)
    }

    /// The bytes and the text of what the program has at `pc`; `None` if waves cannot fetch from there.
    pub fn disassemble(&self, pc: u64, lanes: u8, memory: &Memory) -> Option<(Vec<u8>, String)> {
        let mut bytes = bytes_at(pc, memory)?;
        let (size, text) = isa::disassemble(self.chip, lanes, &bytes);
        bytes.truncate(size);
        Some((bytes, text))
    }

    /// Forgets the instructions that hold any of these addresses.
    pub fn invalidate(&mut self, written: Range<u64>) {
        if written.end - written.start > PAGE as u64 {
            return self.invalidate_pages(written);
        }
        self.generation += 1;
        let pcs = (written.start.saturating_sub(MAX_BYTES as u64) & !3..written.end).step_by(4);
        for (pc, &reading) in pcs.flat_map(|pc| self.readings.iter().map(move |reading| (pc, reading))) {
            if let Some(page) = self.pages.get_mut(&(pc / PAGE as u64, reading)) {
                let index = pc as usize % PAGE / 4;
                if page[index].take_if(|old| pc + old.op.bytes() > written.start).is_some() {
                    page[..index].iter_mut().flatten().for_each(|earlier| drop(earlier.block.take()));
                }
            }
        }
    }

    /// Forgets every page that holds any of these addresses.
    pub fn invalidate_pages(&mut self, range: Range<u64>) {
        self.generation += 1;
        let numbers =
            range.start.saturating_sub(MAX_BYTES as u64) / PAGE as u64..range.end.div_ceil(PAGE as u64);
        self.pages.retain(|(number, _), _| !numbers.contains(number));
    }

    pub fn set_breakpoint(&mut self, address: u64, set: bool) {
        let changed = if set { self.breakpoints.insert(address) } else { self.breakpoints.remove(&address) };
        if changed && self.armed {
            self.invalidate(address..address + 4);
        }
    }

    /// Whether waves run into the breakpoints, or the program's own instructions.
    #[inline]
    pub fn arm_breakpoints(&mut self, armed: bool) {
        if std::mem::replace(&mut self.armed, armed) != armed {
            self.breakpoints.clone().into_iter().for_each(|address| self.invalidate(address..address + 4));
        }
    }

    pub fn traps_at(&self, address: u64) -> bool {
        self.armed && self.breakpoints.contains(&address)
    }

    /// Puts the breakpoints' traps into a copy of the memory at `start`.
    pub fn show_breakpoints(&self, start: u64, bytes: &mut [u8]) {
        for &address in
            self.breakpoints.range(start.saturating_sub(3)..start.saturating_add(bytes.len() as u64))
        {
            for (at, value) in (address..).zip(self.trap_word.to_le_bytes()) {
                bytes.get_mut(at.wrapping_sub(start) as usize).into_iter().for_each(|byte| *byte = value);
            }
        }
    }

    /// An empty cache with the same breakpoints, for another thread.
    pub fn fork(&self) -> Self {
        Self {
            pages: FxHashMap::default(),
            flows: FxHashMap::default(),
            readings: BTreeSet::new(),
            breakpoints: self.breakpoints.clone(),
            ..*self
        }
    }

    /// Whether a fork is still true to `original`.
    pub fn follows(&self, original: &Self) -> bool {
        self.generation == original.generation
    }
}

/// Whether an instruction that ended this way has run. The caller decides for `s_trap`.
#[inline]
pub fn has_retired(outcome: &Outcome) -> bool {
    !matches!(outcome, Outcome::Trap(_) | Outcome::Fault(_) | Outcome::Unsupported)
}

/// The rotation turns a misaligned PC into an index that is out of range, as is that of a PC in another page.
#[inline]
pub fn index_in_page(start: u64, pc: u64) -> usize {
    pc.wrapping_sub(start).rotate_right(2) as usize
}

/// The block that starts at a dword of a page.
#[cold]
fn block_at(page: &CodePage, mut index: usize) -> Box<Block> {
    Box::new(Block::new(std::iter::from_fn(|| {
        let op = &page.get(index)?.as_ref()?.op;
        index += op.bytes() as usize / 4;
        Some(op)
    })))
}

fn bytes_at(pc: u64, memory: &Memory) -> Option<Vec<u8>> {
    let mut bytes = vec![0; MAX_BYTES];
    let length = memory.read(pc, &mut bytes);
    bytes.truncate(length);
    (length > 0 && pc.is_multiple_of(4) && memory.is_executable(pc)).then_some(bytes)
}

#[cold]
fn empty_page() -> Box<CodePage> {
    let slots: Box<[_]> = std::iter::repeat_with(|| None).take(PAGE / 4).collect();
    slots.try_into().unwrap_or_else(|_| unreachable!("that many were taken"))
}
