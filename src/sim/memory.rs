//! GPUVM: sparse, and cheap to copy because copies share the pages that neither has written.
//!
//! Each mapping starts on a multiple of 64 GiB and takes at most half of that. An address's high bits therefore
//! name its mapping, and no 32-bit index reaches from one buffer into another.

use std::ops::Range;
use std::rc::Rc;

use crate::model::{Error, Region, RegionKind, Result, printable};

pub const PAGE: usize = 4096;

const STRIDE: u64 = 1 << 36;
const MAX_MAPPING: u64 = STRIDE / 2;
/// Keeps the mappings away from small integers that are used as pointers.
const FIRST: u64 = 0x1000_0000_0000;
const MAX_MAPPINGS: usize = 1024;
const TABLE: usize = 512;
const TABLE_SPAN: u64 = (TABLE * PAGE) as u64;

#[derive(Clone)]
#[repr(align(16))]
struct Page([u8; PAGE]);
type Table = [Option<Rc<Page>>; TABLE];

static ZEROS: Page = Page([0; PAGE]);

#[derive(Clone)]
struct Mapping {
    region: Rc<Region>,
    /// The region's size in whole pages: as on hardware, the rest of the last page does not fault.
    mapped: u64,
    /// The offsets that waves may write.
    writable: Range<u64>,
    tables: Vec<Option<Rc<Table>>>,
}

#[derive(Clone, Default)]
pub struct Memory {
    mappings: Vec<Mapping>,
}

impl Memory {
    /// Maps `bytes` writable zeros and returns their address. They cost nothing until they are written.
    pub fn map(&mut self, name: impl Into<String>, kind: RegionKind, bytes: u64) -> Result<u64> {
        let name = name.into();
        if bytes > MAX_MAPPING {
            let most = MAX_MAPPING >> 30;
            return Err(Error::Input(format!("{name} needs {bytes} bytes; the limit is {most} GiB")));
        }
        if self.mappings.len() == MAX_MAPPINGS {
            return Err(Error::Input(format!("no room for {name}: the limit is {MAX_MAPPINGS} buffers")));
        }
        let start = FIRST + self.mappings.len() as u64 * STRIDE;
        let mapped = bytes.next_multiple_of(PAGE as u64);
        self.mappings.push(Mapping {
            region: Rc::new(Region { name, range: start..start + bytes, kind }),
            mapped,
            writable: 0..mapped,
            tables: vec![None; mapped.div_ceil(TABLE_SPAN) as usize],
        });
        Ok(start)
    }

    /// Maps bytes that waves cannot write.
    pub fn map_constant(&mut self, name: &str, kind: RegionKind, bytes: &[u8]) -> Result<u64> {
        let start = self.map(name, kind, bytes.len() as u64)?;
        self.write(start, bytes);
        self.protect(start, 0..0);
        Ok(start)
    }

    /// Lets waves write only the pages that hold these offsets of the mapping at `start`.
    pub fn protect(&mut self, start: u64, writable: Range<u64>) {
        let page = PAGE as u64;
        if let Some(mapping) = self.mappings.get_mut(split(start).0) {
            let end = writable.end.next_multiple_of(page).min(mapping.mapped);
            mapping.writable = if writable.is_empty() { 0..0 } else { writable.start / page * page..end };
        }
    }

    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        self.mappings.iter().map(|mapping| &*mapping.region)
    }

    /// The region that holds `address`, or the one within 16 GiB that it has strayed from.
    pub fn nearest(&self, address: u64) -> Option<&Region> {
        Some(&self.mappings.get(split(address.wrapping_add(STRIDE / 4)).0)?.region)
    }

    /// An address, and where it lies from the nearest region.
    pub fn describe(&self, address: u64) -> String {
        let Some(Region { name, range, .. }) = self.nearest(address) else { return format!("{address:#x}") };
        let (name, size) = (printable(name), range.end - range.start);
        if address < range.start {
            format!("{address:#x}, {} bytes before {name}, which has {size} bytes", range.start - address)
        } else {
            format!("{address:#x}, byte {} of {name}, which has {size} bytes", address - range.start)
        }
    }

    /// Whether a wave may access all these bytes.
    #[inline]
    pub fn allows(&self, address: u64, bytes: u64, write: bool) -> bool {
        let (index, offset) = split(address);
        self.mappings.get(index).is_some_and(|mapping| {
            let range = if write { mapping.writable.clone() } else { 0..mapping.mapped };
            range.start <= offset && offset.saturating_add(bytes) <= range.end
        })
    }

    /// The page that holds `address`; `None` if it is unmapped.
    #[inline]
    pub fn page(&self, address: u64) -> Option<&[u8; PAGE]> {
        let (index, offset) = split(address);
        let mapping = self.mappings.get(index).filter(|mapping| offset < mapping.mapped)?;
        let table = mapping.tables[(offset / TABLE_SPAN) as usize].as_deref();
        Some(&table.and_then(|table| table[entry(offset)].as_deref()).unwrap_or(&ZEROS).0)
    }

    /// The page that holds `address`; `None` if a wave may not write it.
    #[inline]
    pub fn page_mut(&mut self, address: u64) -> Option<&mut [u8; PAGE]> {
        let (index, offset) = split(address);
        let mapping = self.mappings.get_mut(index).filter(|mapping| mapping.writable.contains(&offset))?;
        Some(mapping.own_page(offset))
    }

    /// Fills the prefix of `buffer` that is mapped, and returns its length.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        for (address, part) in page_parts(address, buffer.len()) {
            let Some(page) = self.page(address) else { return part.start };
            buffer[part.clone()].copy_from_slice(&page[address as usize % PAGE..][..part.len()]);
        }
        buffer.len()
    }

    /// Writes even what is read-only to waves. Writes nothing, and returns false, unless all of it is mapped.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        let mapped = self.allows(address, bytes.len() as u64, false);
        if mapped {
            for (address, part) in page_parts(address, bytes.len()) {
                let (index, offset) = split(address);
                let page = self.mappings[index].own_page(offset);
                page[address as usize % PAGE..][..part.len()].copy_from_slice(&bytes[part]);
            }
        }
        mapped
    }

    /// Frees whole pages, which then read as zeros.
    pub fn clear(&mut self, pages: Range<u64>) {
        for (index, offset) in pages.step_by(PAGE).map(split) {
            if let Some(table) = &mut self.mappings[index].tables[(offset / TABLE_SPAN) as usize]
                && table[entry(offset)].is_some()
            {
                Rc::make_mut(table)[entry(offset)] = None;
            }
        }
    }

    /// The host memory that this copy holds and `other` does not share.
    pub fn bytes_not_in(&self, other: &Self) -> usize {
        let mut bytes = 0;
        for (index, mapping) in self.mappings.iter().enumerate() {
            bytes += size_of::<Mapping>() + size_of_val(&*mapping.tables);
            for (at, table) in mapping.tables.iter().enumerate() {
                let theirs = other.mappings.get(index).and_then(|mapping| mapping.tables.get(at)?.as_ref());
                let Some(table) = unshared(table.as_ref(), theirs) else { continue };
                let own =
                    |&at: &usize| unshared(table[at].as_ref(), theirs.and_then(|t| t[at].as_ref())).is_some();
                bytes += size_of::<Table>() + PAGE * (0..TABLE).filter(own).count();
            }
        }
        bytes
    }
}

impl Mapping {
    #[inline]
    fn own_page(&mut self, offset: u64) -> &mut [u8; PAGE] {
        let table = self.tables[(offset / TABLE_SPAN) as usize].get_or_insert_with(new_table);
        &mut Rc::make_mut(Rc::make_mut(table)[entry(offset)].get_or_insert_with(new_page)).0
    }
}

/// `ours`, unless it is the very allocation that `theirs` is.
pub fn unshared<'a, T>(ours: Option<&'a Rc<T>>, theirs: Option<&Rc<T>>) -> Option<&'a Rc<T>> {
    ours.filter(|ours| theirs.is_none_or(|theirs| !Rc::ptr_eq(ours, theirs)))
}

#[cold]
fn new_table() -> Rc<Table> {
    Rc::new([const { None }; TABLE])
}

#[cold]
fn new_page() -> Rc<Page> {
    Rc::new(ZEROS.clone())
}

/// The index of an address's mapping, and its offset there.
#[inline]
fn split(address: u64) -> (usize, u64) {
    ((address.wrapping_sub(FIRST) / STRIDE) as usize, address % STRIDE)
}

#[inline]
fn entry(offset: u64) -> usize {
    offset as usize / PAGE % TABLE
}

/// Cuts `bytes` bytes at page boundaries: each part's address, and its place among the bytes.
fn page_parts(address: u64, bytes: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, address) = (done, address.wrapping_add(done as u64));
        done = bytes.min(done + PAGE - address as usize % PAGE);
        (start < done).then_some((address, start..done))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_its_bytes_and_shares_the_rest() {
        let mut memory = Memory::default();
        let buffer = memory.map("buffer", RegionKind::Data, 1 << 30).unwrap();
        assert!(memory.write(buffer + 4090, &[7; 3 * PAGE]));
        let copy = memory.clone();
        memory.page_mut(buffer + 4096).unwrap()[0] = 9;

        let (mut old, mut new) = ([1; 8], [1; 8]);
        copy.read(buffer + 4089, &mut old);
        memory.read(buffer + 4089, &mut new);
        assert_eq!((old, new), ([0, 7, 7, 7, 7, 7, 7, 7], [0, 7, 7, 7, 7, 7, 7, 9]));
        assert_eq!(copy.bytes_not_in(&memory) - copy.bytes_not_in(&copy), size_of::<Table>() + PAGE);
    }

    #[test]
    fn accesses_end_with_the_last_page() {
        let mut memory = Memory::default();
        let buffer = memory.map("buffer", RegionKind::Data, 10).unwrap();
        assert_eq!(memory.read(buffer + 4000, &mut [0; 200]), 96);
        assert!(!memory.write(buffer + 4000, &[1; 200]));
        assert!(memory.page(buffer - 1).is_none() && memory.page(0).is_none());
        assert_eq!(memory.nearest(buffer - 4).unwrap().name, "buffer");
        memory.protect(buffer, 0..0);
        assert!(memory.page_mut(buffer).is_none() && memory.allows(buffer, 4, false));
    }
}
