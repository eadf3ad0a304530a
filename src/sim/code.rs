//! Instructions, decoded once.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::check::Traits;
use super::exec::{Block, Op};
use super::memory::{Memory, PAGE};
use super::spec::Spec;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{self, MAX_BYTES};
use crate::model::RegionKind;

pub struct Instruction {
    pub op: Op,
    /// The straight run that starts here and stays in the page. Made when a wave first comes in here.
    pub block: OnceCell<Box<Block>>,
    /// Boxed, so that a run without checks keeps more instructions in the host's cache.
    pub traits: Box<Traits>,
}

/// A place for an instruction at each dword of a page.
pub type CodePage = [Option<Instruction>; PAGE / 4];

pub struct Code {
    chip: &'static Chip,
    spec: &'static Spec,
    lanes: u8,
    pages: FxHashMap<u64, Box<CodePage>>,
}

impl Code {
    pub fn new(chip: &'static Chip, spec: &'static Spec, lanes: u8) -> Self {
        Self { chip, spec, lanes, pages: FxHashMap::default() }
    }

    /// The instruction at `pc`; `None` if there is no such instruction, or no code there at all.
    #[inline]
    pub fn fetch(&mut self, pc: u64, memory: &Memory) -> Option<&Instruction> {
        self.page(pc, memory)?[pc as usize % PAGE / 4].as_ref()
    }

    /// The page that holds `pc`, with the instruction there decoded.
    #[inline]
    pub fn page(&mut self, pc: u64, memory: &Memory) -> Option<&CodePage> {
        let (number, index) = (pc / PAGE as u64, pc as usize % PAGE / 4);
        if !pc.is_multiple_of(4) || self.pages.get(&number).is_none_or(|page| page[index].is_none()) {
            self.decode_run(pc, memory)?;
        }
        self.pages.get(&number).map(|page| &**page)
    }

    /// Decodes the instruction at `pc`, and those in its page that run straight on from it.
    #[cold]
    fn decode_run(&mut self, mut pc: u64, memory: &Memory) -> Option<()> {
        let (number, mut next) = (pc / PAGE as u64, Some(self.decode(pc, memory)?));
        while let Some(instruction) = next.take() {
            let page = self.pages.entry(number).or_insert_with(empty_page);
            let op = &page[pc as usize % PAGE / 4].insert(instruction).op;
            pc += op.bytes();
            if op.is_straight() && pc / PAGE as u64 == number && page[pc as usize % PAGE / 4].is_none() {
                next = self.decode(pc, memory);
            }
        }
        Some(())
    }

    fn decode(&self, pc: u64, memory: &Memory) -> Option<Instruction> {
        let inst = isa::decode(self.chip, self.lanes, &bytes_at(pc, memory)?)?;
        Some(Instruction {
            op: Op::new(&inst, self.chip, self.lanes),
            block: OnceCell::new(),
            traits: Box::new(Traits::new(&inst, self.spec)),
        })
    }

    /// The bytes and the text of whatever is at `pc`; `None` if waves cannot fetch from there.
    pub fn disassemble(&self, pc: u64, memory: &Memory) -> Option<(Vec<u8>, String)> {
        let mut bytes = bytes_at(pc, memory)?;
        let (size, text) = isa::disassemble(self.chip, self.lanes, &bytes);
        bytes.truncate(size);
        Some((bytes, text))
    }

    /// Forgets the instructions that hold any of these addresses.
    pub fn invalidate(&mut self, written: Range<u64>) {
        for pc in (written.start.saturating_sub(MAX_BYTES as u64) & !3..written.end).step_by(4) {
            if let Some(page) = self.pages.get_mut(&(pc / PAGE as u64)) {
                let index = pc as usize % PAGE / 4;
                if page[index].take_if(|old| pc + old.op.bytes() > written.start).is_some() {
                    page[..index].iter_mut().flatten().for_each(|earlier| drop(earlier.block.take()));
                }
            }
        }
    }

    pub fn clear(&mut self) {
        self.pages.clear();
    }
}

/// The rotation turns a misaligned PC into an index that is out of range, as is that of a PC in another page.
#[inline]
pub fn index_in_page(start: u64, pc: u64) -> usize {
    pc.wrapping_sub(start).rotate_right(2) as usize
}

/// The block that starts at a dword of a page.
#[cold]
pub fn block_at(page: &CodePage, mut index: usize) -> Box<Block> {
    Box::new(Block::new(std::iter::from_fn(|| {
        let op = &page.get(index)?.as_ref()?.op;
        index += op.bytes() as usize / 4;
        Some(op)
    })))
}

pub fn is_code(address: u64, memory: &Memory) -> bool {
    memory.nearest(address).is_some_and(|region| region.kind == RegionKind::Code)
}

/// Waves fetch only what they cannot write, so none of them can make a decoded instruction stale.
fn bytes_at(pc: u64, memory: &Memory) -> Option<Vec<u8>> {
    let mut bytes = vec![0; MAX_BYTES];
    let length = memory.read(pc, &mut bytes);
    bytes.truncate(length);
    (length > 0 && pc.is_multiple_of(4) && is_code(pc, memory) && !memory.allows(pc, 1, true))
        .then_some(bytes)
}

#[cold]
fn empty_page() -> Box<CodePage> {
    let slots: Box<[_]> = std::iter::repeat_with(|| None).take(PAGE / 4).collect();
    slots.try_into().unwrap_or_else(|_| unreachable!("that many were taken"))
}
