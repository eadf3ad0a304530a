//! One mapping, and the pages that the device holds of it.

use std::io;
use std::ops::Range;

use super::backing::Backing;
use super::page::{Arc, PAGE, Page, PageCache, PageTable, ZEROS, copy, page_start, within_page};
use super::shared::SharedPages;
use crate::model::Region;

/// What to map.
pub struct Mapping {
    /// It starts on a page. As on hardware, the rest of its last page does not fault.
    pub region: Region,
    pub writable: bool,
    pub executable: bool,
    pub backing: Backing,
}

/// What is still mapped of a `Mapping`. All ranges are of addresses.
#[derive(Clone)]
pub struct Area {
    pub pages: Range<u64>,
    /// The pages that waves may write.
    pub writable: Range<u64>,
    /// The address of the backing's first byte.
    base: u64,
    written: PageTable,
    pub backing: Backing,
    cache: Arc<PageCache>,
    /// Whether a wave has stored here since the last dispatch began.
    pub has_stores: bool,
    pub executable: bool,
    /// Whether waves may access only its allocations.
    pub is_pool: bool,
    pub region: Arc<Region>,
}

impl Area {
    pub fn new(Mapping { region, writable, executable, backing }: Mapping) -> Self {
        let pages = region.range.start..region.range.end.next_multiple_of(PAGE as u64);
        Self {
            writable: if writable { pages.clone() } else { 0..0 },
            base: pages.start,
            written: PageTable::default(),
            backing,
            cache: Arc::new(PageCache::new(pages.end - pages.start)),
            has_stores: false,
            executable,
            is_pool: false,
            region: Arc::new(region),
            pages,
        }
    }

    /// The part of it within `kept`, if any.
    pub fn part(&self, kept: Range<u64>) -> Option<Self> {
        let within = |range: &Range<u64>| range.start.max(kept.start)..range.end.min(kept.end);
        let mut part = (!within(&self.pages).is_empty()).then(|| self.clone())?;
        (part.pages, part.writable) = (within(&self.pages), within(&self.writable));
        part.region = Arc::new(Region { range: within(&self.region.range), ..Region::clone(&self.region) });
        part.clear(self.pages.start..part.pages.start);
        part.clear(part.pages.end..self.pages.end);
        Some(part)
    }

    /// Where the page that holds `address` is in the backing.
    #[inline]
    pub fn offset(&self, address: u64) -> u64 {
        page_start(address) - self.base
    }

    /// The host's pages that hold `address`, if we map them too, and its offset there.
    #[inline]
    pub fn shared(&self, address: u64) -> Option<(&SharedPages, u64)> {
        let Backing::Shared { map, offset, .. } = &self.backing else { return None };
        Some((map, offset + address - self.base))
    }

    /// The page as waves see it; `None` if it is absent. With `in_place`, shared pages are not copied.
    #[inline]
    pub fn page(&self, address: u64, in_place: bool) -> Option<&Page> {
        let offset = self.offset(address);
        match (self.written.get(offset), &self.backing) {
            (Some(page), _) => Some(page),
            (_, Backing::Zeros) => Some(&ZEROS),
            (_, Backing::Shared { .. }) if in_place => self.backing.in_place(offset),
            _ => self.cached(offset).map(|page| &**page),
        }
    }

    #[inline]
    fn cached(&self, offset: u64) -> Option<&Arc<Page>> {
        self.cache.get(offset).unwrap_or_else(|| self.cache.load(offset, || self.fetch(offset).ok()))
    }

    /// The backing's page as it is now.
    fn fetch(&self, offset: u64) -> io::Result<Arc<Page>> {
        let mut page = copy(&ZEROS);
        self.backing.read(offset, &mut Arc::make_mut(&mut page).0)?;
        Ok(page)
    }

    /// The device's copy of a page, if it has one.
    pub fn held(&self, address: u64) -> Option<&Arc<Page>> {
        let offset = self.offset(address);
        self.written.get(offset).or_else(|| self.cache.get(offset)?)
    }

    /// The device's own copy of a page, to write to; `None` if it is absent.
    #[inline]
    pub fn own_page(&mut self, address: u64) -> Option<&mut Page> {
        let offset = self.offset(address);
        if !self.written.owns(offset) {
            self.take_over(offset)?;
        }
        self.written.get_mut(offset)
    }

    #[cold]
    #[inline(never)]
    fn take_over(&mut self, offset: u64) -> Option<()> {
        let mut page = match (self.written.entry(offset).take(), &self.backing) {
            (Some(page), _) => page,
            (None, Backing::Zeros) => copy(&ZEROS),
            (None, _) => {
                let cached = self.cached(offset)?.clone();
                // With no checkpoint to keep it for, the cache lets go of it, which saves a copy.
                Arc::get_mut(&mut self.cache).and_then(|cache| cache.take(offset));
                cached
            }
        };
        Arc::make_mut(&mut page);
        *self.written.entry(offset) = Some(page);
        Some(())
    }

    pub fn replace_page(&mut self, address: u64, page: Arc<Page>) {
        *self.written.entry(self.offset(address)) = Some(page);
    }

    /// Reads within one page, and keeps no copy of it. With `fresh`, the device's copy is passed over.
    pub fn read(&self, address: u64, buffer: &mut [u8], fresh: bool) -> io::Result<()> {
        match self.held(address).filter(|_| !fresh) {
            Some(page) => buffer.copy_from_slice(&page.0[within_page(address, buffer.len())]),
            None => self.backing.read(address - self.base, buffer)?,
        }
        Ok(())
    }

    /// Frees what has been written to the pages that lie wholly within `range`.
    pub fn clear(&mut self, range: Range<u64>) {
        self.written.clear(range.start - self.base..range.end - self.base);
    }

    /// The addresses of the pages that the device has copied from the backing.
    pub fn copied_pages(&self) -> impl Iterator<Item = u64> {
        let offsets = if self.cache.is_empty() { Vec::new() } else { self.cache.offsets() };
        offsets.into_iter().map(|offset| self.base + offset).filter(|address| self.pages.contains(address))
    }

    /// Whether the device's copy of a page differs from the backing's.
    pub fn is_stale(&self, address: u64) -> bool {
        self.fetch(self.offset(address)).ok().as_deref() != self.held(address).map(|page| &**page)
    }

    /// Drops the device's copies of the host's pages. Returns whether it had any.
    pub fn forget_host_pages(&mut self) -> bool {
        let had_copies = self.backing.is_hosts() && !self.cache.is_empty();
        if had_copies {
            (self.written, self.cache) = (PageTable::default(), Arc::new(self.cache.emptied()));
        }
        had_copies
    }

    /// Whether no store can have come to a page between the two copies. One would have copied it.
    pub fn shares_page(&self, other: &Self, address: u64) -> bool {
        let [ours, theirs] =
            [self, other].map(|area| area.written.get(area.offset(address)).map(Arc::as_ptr));
        Arc::ptr_eq(&self.cache, &other.cache) && ours == theirs
    }

    /// The host memory that this copy holds and `other` does not share.
    pub fn bytes_not_in(&self, other: Option<&Self>) -> usize {
        let shares_cache = other.is_some_and(|other| Arc::ptr_eq(&self.cache, &other.cache));
        let cached = if shares_cache { 0 } else { PAGE * self.copied_pages().count() };
        let nothing = PageTable::default();
        size_of::<Self>() + cached + self.written.bytes_not_in(other.map_or(&nothing, |other| &other.written))
    }
}
