//! Page tables for the simulator's mappings, built as `amdgpu_vm_pt.c` and `gmc_v*_get_vm_pde` build them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;

const VALID: u64 = 1;
const SYSTEM_SNOOPED: u64 = 6;
/// Executable, readable and writable, with a fragment size that is only a hint.
const ACCESS: u64 = 7 << 4 | 4 << 7;
const TRANSLATE_FURTHER: u64 = 1 << 56;
pub const PAGE: u64 = 1 << 12;
const HUGE_PAGE: u64 = 1 << 21;
/// Each mapping has a window of physical addresses this large. The first window holds the tables.
const WINDOW: u64 = 1 << 36;
/// Neighbouring small pages are not neighbours in physical memory.
const SCATTER: u64 = 0x15 * PAGE;

/// How the tables are arranged.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// Four levels of 512 entries.
    Usual,
    /// The hardware counts three levels, the last of 2 MiB pages, and translate-further leads to a fourth.
    Further,
    /// As `Further`, with one large top level for two, as on later Ravens.
    Shallow,
    /// As `Usual`, with the tables, the code and the buffers in system memory.
    System,
}

/// An address in VRAM, counted from its start, or a DMA address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Physical {
    pub system: bool,
    pub address: u64,
}

struct Mapping {
    range: Range<u64>,
    system: bool,
    /// The offset from which its pages are small.
    small_from: u64,
}

pub struct PageTables {
    shape: Shape,
    gfx12: bool,
    vram_base: u64,
    entries: BTreeMap<Physical, u64>,
    /// The table below each directory entry.
    tables: BTreeMap<Physical, u64>,
    next_table: u64,
    mappings: Vec<Mapping>,
}

impl PageTables {
    const ROOT: u64 = 0x10_0000;

    pub fn new(shape: Shape, gfx12: bool, vram_base: u64) -> Self {
        let (entries, tables) = Default::default();
        Self {
            shape,
            gfx12,
            vram_base,
            entries,
            tables,
            next_table: Self::ROOT + HUGE_PAGE,
            mappings: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.shape, self.gfx12, self.vram_base);
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.mappings.iter().map(|mapping| mapping.range.clone())
    }

    pub fn vram_size(&self) -> u64 {
        (self.mappings.len() as u64 + 1) * WINDOW
    }

    /// PAGE_TABLE_DEPTH and PAGE_TABLE_BLOCK_SIZE.
    pub fn depth_and_block_size(&self) -> (u32, u32) {
        match self.shape {
            Shape::Usual | Shape::System => (3, 0),
            Shape::Further => (2, 9),
            Shape::Shallow => (1, 9),
        }
    }

    pub fn root(&self) -> u64 {
        self.entry(self.table(Self::ROOT))
    }

    fn table(&self, address: u64) -> Physical {
        Physical { system: self.shape == Shape::System, address }
    }

    fn entry(&self, target: Physical) -> u64 {
        VALID | if target.system { target.address | SYSTEM_SNOOPED } else { target.address + self.vram_base }
    }

    /// Uses the largest pages that fit, and that the range's start is a multiple of.
    pub fn map(&mut self, range: Range<u64>, system: bool) {
        let (window, bytes) = (self.vram_size(), (range.end - range.start).next_multiple_of(PAGE));
        let (mut offset, mut small_from) = (0, 0);
        for shift in [30, 21, 12].into_iter().filter(|&shift| range.start.trailing_zeros() >= shift) {
            small_from = offset;
            while bytes - offset >= 1 << shift {
                let address = window + if shift == 12 { offset ^ SCATTER } else { offset };
                self.map_page(range.start + offset, shift, Physical { system, address });
                offset += 1 << shift;
            }
        }
        self.mappings.push(Mapping { range: range.start..range.start + bytes, system, small_from });
    }

    fn map_page(&mut self, address: u64, page_shift: u32, page: Physical) {
        let further = matches!(self.shape, Shape::Further | Shape::Shallow);
        let top = if self.shape == Shape::Shallow { 30 } else { 39 };
        let mut table = Self::ROOT;
        for shift in (page_shift..=top).rev().step_by(9) {
            let index = if shift == top { address >> shift } else { address >> shift & 511 };
            let place = self.table(table + 8 * index);
            let entry = if shift == page_shift {
                let is_page = match shift {
                    _ if self.gfx12 => 1 << 63,
                    12 => 0,
                    21 if further => 0,
                    _ => 1 << 54,
                };
                self.entry(page) | ACCESS | is_page
            } else {
                table = *self.tables.entry(place).or_insert_with(|| {
                    self.next_table += PAGE;
                    self.next_table
                });
                let flags = match shift {
                    30 if further => 9 << 59,
                    21 if further => TRANSLATE_FURTHER,
                    _ => 0,
                };
                self.entry(self.table(table)) | flags
            };
            self.entries.insert(place, entry);
        }
    }

    /// `None` outside the tables.
    pub fn table_byte(&self, place: Physical) -> Option<u8> {
        let entry = self.entries.get(&Physical { address: place.address & !7, ..place }).unwrap_or(&0);
        (place == self.table(place.address) && place.address < WINDOW)
            .then(|| entry.to_le_bytes()[place.address as usize % 8])
    }

    /// The GPUVM address that is backed by `place`.
    pub fn mapped_at(&self, place: Physical) -> Option<u64> {
        let mapping = self.mappings.get((place.address / WINDOW).checked_sub(1)? as usize)?;
        let offset = place.address % WINDOW;
        let address =
            mapping.range.start + if offset < mapping.small_from { offset } else { offset ^ SCATTER };
        (mapping.system == place.system && mapping.range.contains(&address)).then_some(address)
    }
}
