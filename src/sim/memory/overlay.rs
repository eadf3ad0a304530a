//! Stores that are kept apart from a memory, with a record of what was read. They can be committed or dropped.

use std::cell::RefCell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::page::{Arc, PAGE, Page, copy, page_start, whole_pages, within_page};
use super::space::Memory;

#[derive(Default)]
pub struct Overlay {
    /// By address.
    pages: FxHashMap<u64, Arc<Page>>,
    /// To keep loads fast, only those from mappings in which waves have stored before.
    reads: RefCell<Extents>,
    /// The bytes that may have been written. Those that were not still hold what the memory does.
    writes: Extents,
    /// It has a store that cannot be committed: to a coherent page, or where loads are not on record.
    pub is_spoiled: bool,
}

/// Ranges of addresses.
#[derive(Default)]
struct Extents(Vec<Range<u64>>);

impl Overlay {
    /// As `Memory::readable`.
    #[inline(never)]
    pub fn readable<'a>(&'a self, memory: &'a Memory, address: u64, bytes: usize) -> Option<&'a [u8]> {
        let (area, place) = (memory.area(address)?, within_page(address, bytes));
        if area.has_stores || self.is_spoiled {
            self.reads.borrow_mut().add(address, place.len());
            if let Some(page) = self.pages.get(&page_start(address)) {
                return Some(&page.0[place]);
            }
        }
        Some(&memory.page_of(area, address)?.0[place])
    }

    /// As `Memory::writable`.
    #[inline(never)]
    pub fn writable(&mut self, memory: &Memory, address: u64, bytes: usize) -> Option<&mut [u8]> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        let page = match self.pages.entry(page_start(address)) {
            Occupied(entry) => entry.into_mut(),
            Vacant(entry) => {
                let area = memory.area(address).filter(|area| area.writable.contains(&address))?;
                self.is_spoiled |= !area.has_stores || area.backing.is_coherent();
                entry.insert(copy(memory.page_of(area, address)?))
            }
        };
        let place = within_page(address, bytes);
        self.writes.add(address, place.len());
        Some(&mut Arc::get_mut(page)?.0[place])
    }

    /// Forgets the stores to the pages that lie wholly within `range`.
    pub fn discard(&mut self, range: Range<u64>) {
        whole_pages(range).for_each(|page| _ = self.pages.remove(&page));
    }

    /// To be called after the last access, and before `depends_on` or `commit`.
    pub fn finish(&mut self) {
        self.reads.get_mut().sort();
        self.writes.sort();
    }

    /// Whether anything might have gone otherwise, had the other overlay been committed first.
    pub fn depends_on(&self, earlier: &Self) -> bool {
        earlier.writes.overlaps(&self.writes) || earlier.writes.overlaps(&self.reads.borrow())
    }

    /// `earlier` are those that have been committed since this one began.
    pub fn commit(&self, memory: &mut Memory, earlier: &[Self]) {
        for (&start, page) in &self.pages {
            let is_alone = earlier.iter().all(|other| !other.pages.contains_key(&start));
            if let Some(area) = memory.area_mut(start).filter(|area| is_alone && !area.backing.is_hosts()) {
                area.replace_page(start, page.clone());
                continue;
            }
            for extent in self.writes.within(start..start + PAGE as u64) {
                let bytes = &page.0[within_page(extent.start, extent.clone().count())];
                if let Some(place) = memory.writable(extent.start, bytes.len()) {
                    place.copy_from_slice(bytes);
                }
            }
        }
    }
}

impl Extents {
    /// A kernel walks through a few buffers at once, so a new extent mostly touches one of the last few.
    #[inline]
    fn add(&mut self, start: u64, bytes: usize) {
        let end = start + bytes as u64;
        match self.0.iter_mut().rev().take(4).find(|old| old.start <= end && start <= old.end) {
            Some(old) => *old = old.start.min(start)..old.end.max(end),
            None => self.0.push(start..end),
        }
    }

    /// Also joins those that touch. The methods below need both.
    fn sort(&mut self) {
        self.0.sort_unstable_by_key(|extent| extent.start);
        self.0.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
    }

    fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let later = self.0[self.0.partition_point(|extent| extent.end <= range.start)..].iter();
        let parts = later.map(move |extent| extent.start.max(range.start)..extent.end.min(range.end));
        parts.take_while(|part| part.start <= part.end).filter(|part| !part.is_empty())
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|extent| other.within(extent.clone()).next().is_some())
    }
}
