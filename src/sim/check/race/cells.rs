//! Who has touched each part of a memory.
//!
//! A page is cut into cells as large as its accesses allow, so lanes that go side by side take one cell for the
//! whole wave. A cell has three marks: its last write, and two of the reads or atomics since. Each of the three is
//! allocated when the page first needs it.

use triomphe::Arc;

use super::paged::Paged;
use super::stamp::Stamp;
use crate::sim::check::runs::Run;
use crate::sim::memory::PAGE;

const LARGEST_SHIFT: u32 = 7;
const CHUNK: usize = 1024;
/// With more accesses than this on record, all are forgotten. It is half of what a `Mark` can number.
const MOST_STAMPS: usize = 1 << 25;

/// A stamp's number, counted from 1, and the lane that accessed the cell's first byte.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Mark(u32);

impl Mark {
    pub const NONE: Self = Self(0);

    #[inline]
    fn new(number: usize, lane: u8) -> Self {
        Self((number as u32) << 6 | u32::from(lane % 64))
    }

    #[inline]
    fn number(self) -> usize {
        (self.0 >> 6) as usize
    }

    #[inline]
    pub fn lane(self) -> u8 {
        self.0 as u8 % 64
    }

    #[inline]
    pub fn is_same_access(self, other: Self) -> bool {
        self.number() == other.number()
    }
}

/// In chunks, which checkpoints share.
#[derive(Clone, Default)]
pub struct Stamps {
    full: Vec<Arc<Vec<Stamp>>>,
    last: Vec<Stamp>,
}

impl Stamps {
    #[inline]
    pub fn get(&self, mark: Mark) -> Option<&Stamp> {
        let index = mark.number().checked_sub(1)?;
        self.full.get(index / CHUNK).map_or(&self.last, |chunk| chunk).get(index % CHUNK)
    }

    #[inline]
    fn len(&self) -> usize {
        self.full.len() * CHUNK + self.last.len()
    }

    fn iter(&self) -> impl Iterator<Item = &Stamp> {
        self.full.iter().flat_map(|chunk| chunk.iter()).chain(&self.last)
    }

    /// Returns its number.
    #[inline]
    fn push(&mut self, stamp: Stamp) -> usize {
        if self.last.len() == CHUNK {
            self.full.push(Arc::new(std::mem::replace(&mut self.last, Vec::with_capacity(CHUNK))));
        }
        self.last.push(stamp);
        self.len()
    }
}

#[derive(Clone)]
struct Page {
    /// A cell has `1 << shift` bytes.
    shift: u32,
    /// Each is empty, or has a mark for every cell.
    marks: [Box<[Mark]>; 3],
}

impl Default for Page {
    fn default() -> Self {
        Self { shift: LARGEST_SHIFT, marks: Default::default() }
    }
}

impl Page {
    #[inline]
    fn marks_at(&self, index: usize) -> [Mark; 3] {
        let at = |plane: usize| self.marks[plane].get(index).copied().unwrap_or_default();
        [at(0), at(1), at(2)]
    }

    #[cold]
    fn split(&mut self, shift: u32, stamps: &Stamps) {
        let parts = 1u32 << (self.shift - shift);
        let part_of = |mark: Mark, part: u32| match stamps.get(mark) {
            Some(stamp) => {
                Mark::new(mark.number(), mark.lane() + ((part << shift) / u32::from(stamp.bytes)) as u8)
            }
            None => Mark::NONE,
        };
        for marks in &mut self.marks {
            *marks = marks.iter().flat_map(|&mark| (0..parts).map(move |part| part_of(mark, part))).collect();
        }
        self.shift = shift;
    }
}

/// One cell of an access.
#[derive(Clone, Copy)]
pub struct Cell {
    pub address: u64,
    pub bytes: u32,
    /// The access's own mark there.
    pub mark: Mark,
}

#[derive(Clone, Default)]
pub struct Cells {
    pages: Paged<Page>,
    stamps: Stamps,
    /// How many stamps there may be before those are dropped that no cell has any more.
    room: usize,
}

impl Cells {
    /// Lets `change` see and change the marks of each cell that an access covers.
    #[inline]
    pub fn visit(
        &mut self,
        runs: impl Iterator<Item = Run>,
        stamp: Stamp,
        mut change: impl FnMut(&Stamps, Cell, &mut [Mark; 3]),
    ) {
        if self.stamps.len() >= self.room {
            self.collect();
        }
        let (number, width, mut is_used) = (self.stamps.push(stamp), u32::from(stamp.bytes), false);
        // A cell must hold whole lanes, or lie within one.
        let coarsest = if width.is_power_of_two() { PAGE as u64 } else { width.into() };
        for run in runs {
            let (shift, mut address) =
                ((run.bytes.start | run.bytes.end | coarsest).trailing_zeros(), run.bytes.start);
            while address < run.bytes.end {
                let page = self.pages.get_mut(address / PAGE as u64);
                if shift < page.shift {
                    page.split(shift, &self.stamps);
                }
                let end = run.bytes.end.min((address + 1).next_multiple_of(PAGE as u64));
                while address < end {
                    let (index, done) =
                        ((address as usize % PAGE) >> page.shift, (address - run.bytes.start) as u32);
                    let lane = run.lane + if done == 0 { 0 } else { (done / width) as u8 };
                    let cell = Cell { address, bytes: 1 << page.shift, mark: Mark::new(number, lane) };
                    let old = page.marks_at(index);
                    let mut new = old;
                    change(&self.stamps, cell, &mut new);
                    for plane in (0..3).filter(|&plane| new[plane] != old[plane]) {
                        if page.marks[plane].is_empty() {
                            page.marks[plane] = vec![Mark::NONE; PAGE >> page.shift].into();
                        }
                        (page.marks[plane][index], is_used) = (new[plane], true);
                    }
                    address += u64::from(cell.bytes);
                }
            }
        }
        if !is_used {
            self.stamps.last.pop();
        }
    }

    #[inline]
    pub fn last_write(&self, address: u64) -> Option<&Stamp> {
        let page = self.pages.get(address / PAGE as u64)?;
        self.stamps.get(*page.marks[0].get((address as usize % PAGE) >> page.shift)?)
    }

    /// Keeps the stamps that cells still have. The next time is far enough off to pay for going through them all.
    #[cold]
    fn collect(&mut self) {
        let (mut is_used, mut cells) = (vec![false; self.stamps.len() + 1], 0);
        for mark in self.pages.iter().flat_map(|page| page.marks.iter().flatten()) {
            (is_used[mark.number()], cells) = (true, cells + 1);
        }
        let used = is_used[1..].iter().filter(|&&is_used| is_used).count();
        if used > MOST_STAMPS {
            *self = Self::default();
        } else if 4 * used < 3 * self.stamps.len() {
            let (old, mut numbers) = (std::mem::take(&mut self.stamps), vec![0; is_used.len()]);
            for (number, stamp) in (1..).zip(old.iter()).filter(|&(number, _)| is_used[number]) {
                numbers[number] = self.stamps.push(*stamp) as u32;
            }
            for mark in self.pages.iter_mut().flat_map(|page| page.marks.iter_mut().flatten()) {
                *mark = Mark::new(numbers[mark.number()] as usize, mark.lane());
            }
        }
        self.room = (self.stamps.len() * 3 / 2 + cells / 16 + 256).min(2 * MOST_STAMPS - 1);
    }

    /// The host memory that this copy holds and `other` does not share.
    pub fn bytes_not_in(&self, other: &Self) -> usize {
        let pairs = self.stamps.full.iter().zip(&other.stamps.full);
        let own =
            self.stamps.len() - CHUNK * pairs.filter(|(ours, theirs)| Arc::ptr_eq(ours, theirs)).count();
        let marks = |page: &Page| page.marks.iter().map(|marks| size_of_val(&**marks)).sum();
        own * size_of::<Stamp>() + self.pages.bytes_not_in(&other.pages, marks)
    }
}
