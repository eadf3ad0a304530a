//! Finds the memory that a launch can reach, as a conservative garbage collector would, and streams it out.

use std::io;
use std::ops::Range;

use crate::model::Result;
use crate::sim::memory::{Memory, Name, PAGE};
use crate::target::snapshot::{PIECE_BYTES, Packer};

/// The smallest thing that is known around an address: an allocation, or else a mapping. It starts on a page.
#[derive(Clone)]
pub struct Block {
    pub range: Range<u64>,
    pub name: Name,
    pub writable: bool,
    pub executable: bool,
}

impl Block {
    pub fn pages(&self) -> Range<u64> {
        self.range.start..self.range.end.next_multiple_of(PAGE as u64)
    }
}

pub trait ReadMemory {
    /// Fills the prefix of `buffer` that can be read, and returns its length.
    fn read_some(&mut self, address: u64, buffer: &mut [u8]) -> Result<usize>;

    /// An address before which all is zeros, from `address` on.
    fn skip_zeros(&mut self, address: u64) -> u64 {
        address
    }
}

impl ReadMemory for &Memory {
    fn read_some(&mut self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        Ok(self.read_untouched(address, buffer))
    }

    fn skip_zeros(&mut self, address: u64) -> u64 {
        self.next_touched(address)
    }
}

pub struct Reach<'a> {
    /// By address.
    blocks: &'a [Block],
    is_reached: Vec<bool>,
    unread: Vec<usize>,
}

impl<'a> Reach<'a> {
    pub fn new(blocks: &'a [Block]) -> Self {
        Self { blocks, is_reached: vec![false; blocks.len()], unread: Vec::new() }
    }

    fn index(&self, address: u64) -> Option<usize> {
        let index = self.blocks.partition_point(|block| block.range.start <= address).checked_sub(1)?;
        self.blocks[index].pages().contains(&address).then_some(index)
    }

    /// The block of `address`, unless that has been reached.
    pub fn unreached(&self, address: u64) -> Option<&'a Block> {
        self.index(address).filter(|&index| !self.is_reached[index]).map(|index| &self.blocks[index])
    }

    pub fn add(&mut self, address: u64) {
        if let Some(index) = self.index(address).filter(|&index| !self.is_reached[index]) {
            self.is_reached[index] = true;
            self.unread.push(index);
        }
    }

    /// Packs each block that has been added, and each that an aligned word of those points into. Returns them.
    pub fn follow(&mut self, memory: &mut dyn ReadMemory, packer: &mut Packer) -> io::Result<Vec<Block>> {
        let (mut kept, ends) = (Vec::new(), self.blocks.first().zip(self.blocks.last()));
        let span = ends.map_or(0..0, |(first, last)| first.range.start..last.pages().end);
        while let Some(index) = self.unread.pop() {
            kept.push(self.blocks[index].clone());
            pack(self.blocks[index].pages(), memory, packer, |bytes| {
                let words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
                words.filter(|word| span.contains(word)).for_each(|pointer| self.add(pointer));
            })?;
        }
        Ok(kept)
    }
}

/// A page that cannot be read is left out. `look` is shown the rest, but perhaps not its zeros.
pub fn pack(
    pages: Range<u64>,
    memory: &mut dyn ReadMemory,
    packer: &mut Packer,
    mut look: impl FnMut(&[u8]),
) -> io::Result<()> {
    let (mut buffer, mut at) = (vec![0; PIECE_BYTES], pages.start);
    while at < pages.end {
        let start = memory.skip_zeros(at).min(pages.end);
        packer.add_zeros(at..start);
        let length = memory
            .read_some(start, &mut buffer[..PIECE_BYTES.min((pages.end - start) as usize)])
            .map_err(io::Error::other)?;
        look(&buffer[..length]);
        packer.add(start, &buffer[..length])?;
        at = (start + length.max(1) as u64).next_multiple_of(PAGE as u64);
    }
    Ok(())
}
