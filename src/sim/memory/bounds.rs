//! Whose an address is: which allocation or region it is in or near, and whether anything has filled it.

use std::fmt::Display;
use std::ops::Range;

use super::allocation::{Allocation, Allocations};
use super::mapping::Area;
use super::page::{PAGE, page_parts};
use super::shared::UNFILLED;
use super::space::Memory;
use crate::model::{Region, printable};

/// How far an address may lie before a region, or past its start, and still be described by it.
const REACH_BEFORE: u64 = 16 << 30;
const REACH_AFTER: u64 = 48 << 30;
/// For one stray address.
const MOST_NAMED: usize = 4;

fn is_within_reach(address: u64, start: u64) -> bool {
    address.checked_sub(start).map_or_else(|| start - address <= REACH_BEFORE, |past| past < REACH_AFTER)
}

fn distance(address: u64, range: &Range<u64>) -> u64 {
    range.start.saturating_sub(address).max(address.saturating_sub(range.end.saturating_sub(1)))
}

impl Memory {
    pub fn allocations(&self) -> &Allocations {
        &self.allocations
    }

    pub fn allocations_mut(&mut self) -> &mut Allocations {
        &mut self.allocations
    }

    /// It takes the place of those that it overlaps.
    pub fn add_allocation(&mut self, allocation: Allocation) {
        let Range { start, end } = allocation.range;
        if let Some(area) = self.area(start).filter(|area| allocation.unfilled && end <= area.pages.end) {
            let offset = area.offset(start) + start % PAGE as u64;
            area.backing.mark_unfilled(offset..offset + (end - start));
        }
        self.has_unfilled |= allocation.unfilled;
        self.allocations.insert(allocation);
    }

    /// Whether `is_unfilled` could ever be true.
    #[inline]
    pub fn has_unfilled(&self) -> bool {
        self.has_unfilled
    }

    /// Whether nothing has filled the dword that holds `address`. It must be asked before a wave first loads from
    /// a page or stores to it, or else all of that page may count as filled.
    #[inline]
    pub fn is_unfilled(&self, address: u64) -> bool {
        self.settle(address);
        let is_marked = |address: u64| self.readable(address & !3, 4) == Some(&UNFILLED.to_le_bytes());
        is_marked(address)
            && self.allocations.at(address).is_some_and(|Allocation { range, unfilled, .. }| {
                // One or two last bytes could match the mark by chance.
                let is_stub = range.end - (address & !3).min(range.end) < 4 && address >= range.start + 4;
                *unfilled && range.contains(&address) && (!is_stub || is_marked(address - 4))
            })
    }

    /// The same for any dword of a range.
    #[inline]
    pub fn any_unfilled(&self, range: Range<u64>) -> bool {
        let (start, bytes) =
            (range.start & !3, (range.end.next_multiple_of(4) - (range.start & !3)) as usize);
        page_parts(start, bytes).fold(false, |any, (address, part)| {
            self.settle(address);
            let dwords = self.readable(address, part.len()).unwrap_or_default().as_chunks().0;
            let is_marked = dwords.iter().fold(false, |any, dword| any | (*dword == UNFILLED.to_le_bytes()));
            any || is_marked && part.step_by(4).any(|offset| self.is_unfilled(start + offset as u64))
        })
    }

    #[inline]
    pub(super) fn settle(&self, address: u64) {
        if let Some((pages, offset)) = self.area(address).and_then(|area| area.shared(address)) {
            pages.settle(offset);
        }
    }

    /// What a wave that accesses `address` may access there: its allocation, or else its region.
    #[inline]
    pub fn bounds(&self, address: u64) -> Range<u64> {
        match self.allocations.at(address) {
            Some(allocation) => allocation.bounds(),
            None => {
                let Some(Region { range, .. }) = self.nearest(address) else { return 0..0 };
                if self.area(address).is_some_and(|area| area.is_pool) {
                    return 0..0;
                }
                // The other lanes may be in allocations of the same region, which have bounds of their own.
                self.allocations.around(address).map(Allocation::extent).fold(range.clone(), |own, other| {
                    if other.start > address {
                        own.start..own.end.min(other.start).max(own.start)
                    } else {
                        own.start.max(other.end).min(own.end)..own.end
                    }
                })
            }
        }
    }

    /// The region that holds `address`, or the one that it has most likely strayed from.
    pub fn nearest(&self, address: u64) -> Option<&Region> {
        if let Some(area) = self.area(address) {
            return Some(&area.region);
        }
        let (before, after) =
            self.areas.split_at(self.areas.partition_point(|area| area.pages.start <= address));
        let distance =
            |area: &&Area| address.abs_diff(area.pages.start).min(address.abs_diff(area.pages.end));
        let near = before.last().into_iter().chain(after.first());
        near.filter(|area| is_within_reach(address, area.pages.start))
            .min_by_key(distance)
            .map(|area| &*area.region)
    }

    /// The allocation that holds `address`, or those that it has most likely strayed from, nearest first.
    fn likely_allocations(&self, address: u64, pointers: &[u64]) -> Vec<&Allocation> {
        let is_near = |one: &&Allocation| is_within_reach(address, one.range.start);
        let distance = |one: &&Allocation| distance(address, &one.range);
        let nearest = Vec::from_iter(self.allocations.around(address).filter(is_near).min_by_key(distance));
        let mut given = Vec::from_iter(
            pointers.iter().filter_map(|&pointer| self.allocations.at(pointer)).filter(is_near),
        );
        match self.area(address) {
            _ if self.allocations.at(address).is_some() => nearest,
            Some(area) if !area.is_pool => Vec::new(),
            None if !given.is_empty() => {
                given.sort_by_key(|one| (distance(one), one.range.start));
                given.dedup_by_key(|one| one.range.start);
                // From afar, allocations that lie together cannot be told apart.
                let limit = 2 * distance(&given[0]);
                given.into_iter().take_while(|one| distance(one) <= limit).take(MOST_NAMED).collect()
            }
            _ => nearest,
        }
    }

    /// An address, and where it lies from the nearest allocation or region.
    pub fn describe(&self, address: u64) -> String {
        self.describe_from(address, &[])
    }

    /// As `describe`, for a kernel that was given `pointers`. A wild address has most likely come from one of them.
    pub fn describe_from(&self, address: u64, pointers: &[u64]) -> String {
        let place = |name: &dyn Display, range: &Range<u64>| {
            let from = match range.start.checked_sub(address) {
                Some(before @ 1..) => format!("{before} bytes before"),
                _ => format!("byte {} of", address - range.start),
            };
            format!("{from} {}, which has {} bytes", printable(&name.to_string()), range.end - range.start)
        };
        let in_allocation = |Allocation { name, range, freed_by, .. }: &Allocation| {
            let freed =
                freed_by.as_ref().map(|call| format!(" and was freed by {}", printable(&call.to_string())));
            place(name, range) + &freed.unwrap_or_default()
        };
        let places = self.likely_allocations(address, pointers).into_iter().map(in_allocation);
        let places = places.reduce(|nearer, further| format!("{nearer}, or {further}"));
        match places.or_else(|| self.nearest(address).map(|Region { name, range, .. }| place(name, range))) {
            Some(places) => format!("{address:#x}, {places}"),
            None => format!("{address:#x}"),
        }
    }
}
