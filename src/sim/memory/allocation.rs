//! What a program has asked its runtime for, to the byte. A driver sees only the pages around that.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

/// Put into words only for a report, since that may mean reading the program's debug information.
pub type Name = Arc<dyn Display + Send + Sync>;

#[derive(Clone)]
pub struct Allocation {
    pub range: Range<u64>,
    /// So many bytes after it belong to nothing.
    pub padding: u64,
    /// Fits "byte 4 of NAME".
    pub name: Name,
    /// Fits "was freed by NAME".
    pub freed_by: Option<Name>,
    /// Whether it is a bug to read what nothing has written there.
    pub unfilled: bool,
}

impl Allocation {
    /// With its padding.
    pub fn extent(&self) -> Range<u64> {
        self.range.start..self.range.end + self.padding
    }

    /// What waves may access.
    pub fn bounds(&self) -> Range<u64> {
        self.range.start..if self.freed_by.is_some() { self.range.start } else { self.range.end }
    }
}

/// By address. No two extents overlap. Checkpoints share it until it changes.
#[derive(Clone, Default)]
pub struct Allocations(Arc<BTreeMap<u64, Allocation>>);

impl Allocations {
    /// It takes the place of those that it overlaps.
    pub fn insert(&mut self, allocation: Allocation) {
        self.remove_if(allocation.extent(), |_| true);
        Arc::make_mut(&mut self.0).insert(allocation.range.start, allocation);
    }

    /// Among those that overlap `range`.
    pub fn remove_if(&mut self, range: Range<u64>, test: impl Fn(&Allocation) -> bool) {
        let starts = self.overlapping(range).filter(|one| test(one)).map(|one| one.range.start);
        for start in Vec::from_iter(starts) {
            Arc::make_mut(&mut self.0).remove(&start);
        }
    }

    pub fn starting_at(&mut self, start: u64) -> Option<&mut Allocation> {
        Arc::make_mut(&mut self.0).get_mut(&start)
    }

    /// By rising address.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Allocation> {
        let first = self.at(range.start).map_or(range.start, |holder| holder.range.start);
        self.0.range(first..range.end.max(first)).map(|(_, allocation)| allocation)
    }

    /// The one whose extent holds `address`.
    #[inline]
    pub fn at(&self, address: u64) -> Option<&Allocation> {
        let (_, last) = self.0.range(..=address).next_back()?;
        last.extent().contains(&address).then_some(last)
    }

    /// The last that starts at or before `address`, and the first after it.
    pub fn around(&self, address: u64) -> impl Iterator<Item = &Allocation> {
        let (before, after) = (self.0.range(..=address).next_back(), self.0.range(address..).next());
        before.into_iter().chain(after).map(|(_, allocation)| allocation)
    }
}
