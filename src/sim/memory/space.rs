//! The address space: which mapping an address is in, and how the host's pages are kept in step.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::allocation::Allocations;
use super::backing::Backing;
use super::mapping::{Area, Mapping};
use super::page::{Arc, PAGE, Page, page_parts, page_start, within_page};
use crate::model::{Error, Region, Result, SavedMapping, canonical};

/// With no history to keep them for, more copies of one mapping's host pages than this are dropped.
const MOST_COPIES: usize = 1 << 14;

/// How waves reach the host's pages.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum HostAccess {
    /// Directly, where they are `Backing::Shared`.
    #[default]
    InPlace,
    /// Through copies, which checkpoints can share. Stores are written back.
    Cached,
    /// Through copies, and no store reaches the host: for the past.
    Detached,
}

/// Whether the memory comes from a snapshot or a core.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Saved {
    #[default]
    No,
    /// The file names every mapping, though it may lack their pages.
    Whole,
    /// An address that is not mapped here may have been mapped on the GPU.
    InPart,
}

/// Cheap to copy, because copies share the pages that neither has written.
#[derive(Clone, Default)]
pub struct Memory {
    /// By address.
    pub(super) areas: Vec<Area>,
    pub(super) allocations: Allocations,
    pub(super) has_unfilled: bool,
    hints: Hints,
    host_access: HostAccess,
    has_host_pages: bool,
    /// Each host page with stores that the host has yet to see, as it was before them.
    dirty: FxHashMap<u64, Arc<Page>>,
    /// The last store to a coherent page that is dirty.
    last_coherent_store: Option<u64>,
    /// Whether a wave's atomic has found a value that the device's copy did not hold. No replay can repeat that.
    pub raced_with_host: bool,
    pub saved: Saved,
}

/// For a hash of an address, the index of the area that last held such an address. It may be out of date.
struct Hints([AtomicU32; 256]);

impl Default for Hints {
    fn default() -> Self {
        Self([const { AtomicU32::new(0) }; 256])
    }
}

impl Clone for Hints {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Memory {
    /// Its cost does not depend on the size.
    pub fn map(&mut self, mapping: Mapping) -> Result<()> {
        let Range { start, end } = mapping.region.range;
        let refuse = |why| Err(Error::Refused(format!("cannot map {start:#x} to {end:#x}: {why}")));
        if page_start(start) != start || end < start || end > canonical(u64::MAX) + 1 {
            return refuse("that is no range of pages with 48-bit addresses");
        }
        let area = Area::new(mapping);
        let at = self.areas.partition_point(|other| other.pages.start < start);
        let neighbours = &self.areas[at.saturating_sub(1)..self.areas.len().min(at + 1)];
        if neighbours.iter().any(|other| other.pages.start < area.pages.end && start < other.pages.end) {
            return refuse("part of it is mapped already");
        }
        if !area.backing.covers(area.pages.end - start) {
            return refuse("the shared file has no such pages");
        }
        self.allocations.remove_if(area.pages.clone(), |allocation| allocation.freed_by.is_some());
        self.has_host_pages |= area.backing.is_hosts();
        self.areas.insert(at, area);
        Ok(())
    }

    /// Unmaps every page that holds part of `range`. Returns whether any was executable.
    pub fn unmap(&mut self, range: Range<u64>) -> bool {
        self.write_back();
        let (start, end) = (page_start(range.start), range.end.next_multiple_of(PAGE as u64));
        let first = self.areas.partition_point(|area| area.pages.end <= start);
        let hit = first..self.areas.partition_point(|area| area.pages.start < end).max(first);
        let areas = &self.areas[hit.clone()];
        let held_code = areas.iter().any(|area| area.executable);
        let rest: Vec<_> =
            areas.iter().flat_map(|area| [area.part(0..start), area.part(end..u64::MAX)]).flatten().collect();
        self.areas.splice(hit, rest);
        held_code
    }

    /// Lets waves write only those pages of the mapping at `start` that hold part of `writable`.
    pub fn protect(&mut self, start: u64, writable: Range<u64>) {
        if let Some(area) = self.area_mut(start) {
            let end = writable.end.next_multiple_of(PAGE as u64).min(area.pages.end);
            area.writable = if writable.is_empty() { 0..0 } else { page_start(writable.start)..end };
        }
    }

    /// From now on, what no allocation holds of the mapping at `start` is out of bounds.
    pub fn make_pool(&mut self, start: u64) {
        self.area_mut(start).into_iter().for_each(|area| area.is_pool = true);
    }

    pub fn regions(&self) -> impl ExactSizeIterator<Item = &Region> {
        self.areas.iter().map(|area| &*area.region)
    }

    pub fn mappings(&self) -> impl Iterator<Item = SavedMapping> {
        self.areas.iter().map(|Area { region, writable, executable, .. }| SavedMapping {
            start: region.range.start,
            end: region.range.end,
            writable: [writable.start, writable.end],
            executable: *executable,
        })
    }

    /// The runs of unmapped pages that hold part of `range`.
    pub fn gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (mut start, end) = (page_start(range.start), range.end.next_multiple_of(PAGE as u64));
        let later = &self.areas[self.areas.partition_point(|area| area.pages.end <= start)..];
        let mapped = later.iter().map(|area| area.pages.clone()).take_while(|pages| pages.start < end);
        let gaps = mapped
            .chain(std::iter::once(end..end))
            .map(|pages| std::mem::replace(&mut start, pages.end)..pages.start);
        gaps.filter(|gap| !gap.is_empty() && !range.is_empty()).collect()
    }

    /// Why a mapped page is absent, if it is.
    pub fn why_absent(&self, address: u64) -> Option<std::io::Error> {
        self.area(address)?.read(page_start(address), &mut [0; PAGE], false).err()
    }

    pub fn is_mapped(&self, address: u64) -> bool {
        self.area(address).is_some()
    }

    pub fn is_read_only(&self, address: u64) -> bool {
        self.area(address).is_some_and(|area| !area.writable.contains(&address))
    }

    /// Where our own loader has put code, waves fetch only what they cannot write. Other loaders mix the two.
    pub fn is_executable(&self, address: u64) -> bool {
        let is_stable =
            |area: &Area| !matches!(area.backing, Backing::Zeros) || !area.writable.contains(&address);
        self.area(address).is_some_and(|area| area.executable && is_stable(area))
    }

    #[inline]
    fn index(&self, address: u64) -> Option<usize> {
        let hint = &self.hints.0[usize::from((address >> 21 ^ address >> 36) as u8)];
        let index = hint.load(Relaxed) as usize;
        match self.areas.get(index) {
            Some(area) if area.pages.contains(&address) => Some(index),
            _ => self.search(address, hint),
        }
    }

    #[inline(never)]
    fn search(&self, address: u64, hint: &AtomicU32) -> Option<usize> {
        let index = self.areas.partition_point(|area| area.pages.end <= address);
        self.areas.get(index).filter(|area| area.pages.start <= address)?;
        hint.store(index as u32, Relaxed);
        Some(index)
    }

    #[inline]
    pub(super) fn area(&self, address: u64) -> Option<&Area> {
        self.areas.get(self.index(address)?)
    }

    pub(super) fn area_mut(&mut self, address: u64) -> Option<&mut Area> {
        self.index(address).map(|index| &mut self.areas[index])
    }

    #[inline]
    pub(super) fn page_of<'a>(&self, area: &'a Area, address: u64) -> Option<&'a Page> {
        area.page(address, self.host_access == HostAccess::InPlace)
    }

    /// For a wave's load: at most `bytes` bytes, within one page. `None` if that is unmapped or absent.
    #[inline]
    pub fn readable(&self, address: u64, bytes: usize) -> Option<&[u8]> {
        Some(&self.page_of(self.area(address)?, address)?.0[within_page(address, bytes)])
    }

    /// The same for a wave's store.
    #[inline]
    pub fn writable(&mut self, address: u64, bytes: usize) -> Option<&mut [u8]> {
        let index = self.index(address)?;
        let area = &mut self.areas[index];
        if !area.writable.contains(&address) {
            return None;
        }
        area.has_stores = true;
        let page = if area.backing.is_hosts() {
            self.host_page_mut(index, address)?
        } else {
            self.areas[index].own_page(address)?
        };
        Some(&mut page.0[within_page(address, bytes)])
    }

    /// Fills the prefix of `buffer` that can be read, and returns its length.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        for (address, part) in page_parts(address, buffer.len()) {
            let Some(area) = self.area(address) else { return part.start };
            // A page that has been read looks like one that the host has filled.
            area.shared(address).inspect(|(pages, offset)| pages.settle(*offset));
            let fresh = self.reaches_host(area) && !self.dirty.contains_key(&page_start(address));
            if area.read(address, &mut buffer[part.clone()], fresh).is_err() {
                return part.start;
            }
        }
        buffer.len()
    }

    /// As `read` after `write_back`, but a shared page that nobody has touched goes on costing no memory.
    pub fn read_untouched(&self, address: u64, buffer: &mut [u8]) -> usize {
        let area = self
            .area(address)
            .filter(|area| self.reaches_host(area) && area.pages.end - address >= buffer.len() as u64);
        match area.and_then(|area| area.shared(address)) {
            Some((pages, offset)) => pages.read_at(offset, buffer).map_or(0, |()| buffer.len()),
            None => self.read(address, buffer),
        }
    }

    /// From `address` up to the result, nobody has touched a page.
    pub fn next_touched(&self, address: u64) -> u64 {
        let Some(area) = self.area(address).filter(|area| self.reaches_host(area)) else { return address };
        let skipped = area.shared(address).map_or(0, |(pages, offset)| pages.next_touched(offset) - offset);
        (address + skipped).min(area.pages.end)
    }

    /// Writes even what is read-only to waves. It stops at a page that is unmapped or absent, and gives `None`.
    /// Otherwise it tells whether a page that the device holds has changed.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Option<bool> {
        self.write_back();
        let mut changed = false;
        for (address, part) in page_parts(address, bytes.len()) {
            let (bytes, place) = (&bytes[part.clone()], within_page(address, part.len()));
            self.settle(address);
            let reaches_host = self.reaches_host(self.area(address)?);
            let area = self.area_mut(address)?;
            if reaches_host {
                area.backing.write(area.offset(address) + place.start as u64, bytes).ok()?;
            }
            if !reaches_host || area.held(address).is_some() {
                area.own_page(address)?.0[place].copy_from_slice(bytes);
                changed = true;
            }
        }
        Some(changed)
    }

    /// Frees the pages of a private mapping that lie wholly within `range`. They then read as they first did.
    pub fn clear(&mut self, range: Range<u64>) {
        if let Some(area) = self.area_mut(range.start).filter(|area| !area.backing.is_hosts()) {
            area.clear(range);
        }
    }

    /// Whether no store can have come to an address between the two copies.
    pub fn shares_page(&self, other: &Self, address: u64) -> bool {
        self.area(address)
            .zip(other.area(address))
            .is_some_and(|(ours, theirs)| ours.shares_page(theirs, address))
    }

    /// The host memory that this copy holds and `other` does not share.
    pub fn bytes_not_in(&self, other: &Self) -> usize {
        let areas = self.areas.iter().map(|area| area.bytes_not_in(other.area(area.pages.start)));
        size_of::<Self>() + areas.sum::<usize>()
    }
}

// Keeping in step with the host.
impl Memory {
    pub fn has_host_pages(&self) -> bool {
        self.has_host_pages
    }

    pub fn set_host_access(&mut self, access: HostAccess) {
        self.write_back();
        self.host_access = access;
    }

    /// For a copy, whose stores are the original's to write back.
    pub fn detach(&mut self) {
        (self.host_access, self.dirty, self.last_coherent_store) =
            (HostAccess::Detached, FxHashMap::default(), None);
    }

    fn reaches_host(&self, area: &Area) -> bool {
        area.backing.is_hosts() && self.host_access != HostAccess::Detached
    }

    #[inline(never)]
    fn host_page_mut(&mut self, index: usize, address: u64) -> Option<&mut Page> {
        let area = &self.areas[index];
        if self.host_access == HostAccess::InPlace && matches!(area.backing, Backing::Shared { .. }) {
            let offset = area.offset(address);
            return self.areas[index].backing.in_place_mut(offset);
        }
        if self.host_access != HostAccess::Detached {
            // The host must see coherent stores in their order, and a page is written back from its start.
            if area.backing.is_coherent()
                && let Some(last) = self.last_coherent_store.replace(address)
                && (address < last || page_start(address) != page_start(last))
            {
                self.write_page_back(page_start(last));
            }
            if !self.dirty.contains_key(&page_start(address)) {
                let area = &self.areas[index];
                area.page(address, false)?;
                self.dirty.insert(page_start(address), area.held(address)?.clone());
            }
        }
        self.areas[index].own_page(address)
    }

    /// Whether a wave's atomic at `address` must go through `update_for_wave`.
    #[inline]
    pub fn is_coherent(&self, address: u64) -> bool {
        self.has_host_pages
            && self.area(address).is_some_and(|area| area.backing.is_coherent() && self.reaches_host(area))
    }

    /// Atomically updates 4 or 8 aligned bytes of the host's, and returns their old value.
    pub fn update(&self, address: u64, bytes: usize, new: impl FnMut(u64) -> u64) -> Option<u64> {
        let area = self.area(address).filter(|area| self.reaches_host(area))?;
        area.backing.update(area.offset(address) + address % PAGE as u64, bytes, new).ok()
    }

    /// As `update`, after the waves' earlier stores have reached the host. Their later loads see the host's.
    pub fn update_for_wave(
        &mut self,
        address: u64,
        bytes: usize,
        new: &mut dyn FnMut(u64) -> u64,
    ) -> Option<u64> {
        self.write_coherent_page_back();
        let mut expected = [0; 8];
        expected.get_mut(..bytes)?.copy_from_slice(self.readable(address, bytes)?.get(..bytes)?);
        let old = self.update(address, bytes, &mut *new)?;
        let area = self.area_mut(address)?;
        if area.held(address).is_some() {
            if old == u64::from_le_bytes(expected) {
                let place = within_page(address, bytes);
                area.own_page(address)?.0[place].copy_from_slice(&new(old).to_le_bytes()[..bytes]);
            } else {
                self.raced_with_host = true;
                self.forget_coherent_pages();
            }
        }
        Some(old)
    }

    /// Gives the host every store that it has yet to see.
    pub fn write_back(&mut self) {
        if !self.dirty.is_empty() {
            let pages: Vec<_> = self.dirty.keys().copied().collect();
            pages.into_iter().for_each(|page| self.write_page_back(page));
        }
    }

    pub fn write_coherent_page_back(&mut self) {
        if let Some(last) = self.last_coherent_store.take() {
            self.write_page_back(page_start(last));
        }
    }

    fn write_page_back(&mut self, page: u64) {
        let Some((old, area)) = self.dirty.remove(&page).zip(self.area_mut(page)) else { return };
        let Some(new) = area.held(page).cloned() else { return };
        if let Err(error) = area.backing.write_changes(area.offset(page), &old, &new) {
            log::warn!("stores to the host's page at {page:#x} are lost: {error}");
        }
    }

    /// Makes waves see all that the host has written, as at the start of a dispatch. Returns whether the device
    /// held any of the host's pages.
    pub fn acquire(&mut self) -> bool {
        self.write_back();
        let attached = self.host_access != HostAccess::Detached;
        self.areas.iter_mut().fold(false, |held, area| {
            area.has_stores = false;
            held | (attached && area.forget_host_pages())
        })
    }

    /// Makes waves see what the host has written to coherent pages. Returns whether there was anything, and how
    /// many pages it compared.
    pub fn refresh(&mut self) -> (bool, usize) {
        self.write_coherent_page_back();
        let (mut stale, mut compared) = (false, 0);
        for area in self.areas.iter().filter(|area| area.backing.is_coherent() && self.reaches_host(area)) {
            let pages: Vec<_> = area.copied_pages().collect();
            compared += pages.len().min(MOST_COPIES);
            stale = stale
                || self.host_access == HostAccess::InPlace && pages.len() > MOST_COPIES
                || pages.into_iter().any(|page| area.is_stale(page));
        }
        if stale {
            self.forget_coherent_pages();
        }
        (stale, compared)
    }

    /// All go together, lest a wave see the host's flag and not the data that the host wrote before it.
    fn forget_coherent_pages(&mut self) {
        for area in self.areas.iter_mut().filter(|area| area.backing.is_coherent()) {
            area.forget_host_pages();
        }
    }
}
