//! Pages of a sparse file that the host has mapped too.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};

use super::page::{PAGE, page_start, whole_pages};

/// What each dword of a new allocation holds until something fills it. The host stores to these pages unseen, so
/// only their contents can tell. It is a NaN as f32, f16 and bf16, and two of them make no valid address.
pub const UNFILLED: u32 = 0x7fd3_7fb9;

/// Offsets count from the start of the pages.
pub struct SharedPages {
    pub(super) map: MmapRaw,
    file: Arc<File>,
    start: u64,
    /// One bit for each page that is to get `UNFILLED` when a wave first comes to it.
    unmarked: OnceLock<Box<[AtomicU64]>>,
}

impl SharedPages {
    pub fn new(file: &Arc<File>, start: u64, bytes: u64) -> io::Result<Arc<Self>> {
        let map = MmapOptions::new().offset(start).len(bytes as usize).map_raw(&**file)?;
        Ok(Arc::new(Self { map, file: file.clone(), start, unmarked: OnceLock::new() }))
    }

    /// Unlike a read through the mapping, this gives memory to no page.
    pub(super) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, self.start + offset)
    }

    /// The first offset from `offset` on that anybody has touched. It may lie past these pages.
    pub(super) fn next_touched(&self, offset: u64) -> u64 {
        match seek(&*self.file, SeekFrom::Data(self.start + offset)) {
            Ok(found) => found - self.start,
            Err(rustix::io::Errno::NXIO) => self.map.len() as u64,
            Err(_) => offset,
        }
    }

    /// Puts `UNFILLED` into `range`: at once into `edge` bytes at each end, and into the pages between when `settle`
    /// is called. So a huge allocation still costs only the pages that are touched.
    pub(super) fn mark(&self, range: Range<u64>, edge: u64) -> io::Result<()> {
        let first = (range.start + edge).next_multiple_of(PAGE as u64).min(range.end);
        let middle = first..page_start(range.end.saturating_sub(edge)).max(first);
        for part in [range.start..middle.start, middle.end..range.end] {
            self.dwords(part).for_each(|dword| dword.store(UNFILLED, Relaxed));
        }
        if !middle.is_empty() {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(&*self.file, punch, self.start + middle.start, middle.end - middle.start)?;
            let words = self.map.len().div_ceil(64 * PAGE);
            self.unmarked.get_or_init(|| std::iter::repeat_with(AtomicU64::default).take(words).collect());
            for (word, bit) in whole_pages(middle).filter_map(|page| self.unmarked_bit(page)) {
                word.fetch_or(bit, Relaxed);
            }
        }
        Ok(())
    }

    /// Marks the page of `offset`, if that is still to do. A page that the host has touched counts as filled.
    #[inline]
    pub(super) fn settle(&self, offset: u64) {
        let Some((word, bit)) = self.unmarked_bit(offset).filter(|(word, bit)| word.load(Relaxed) & bit != 0)
        else {
            return;
        };
        word.fetch_and(!bit, Relaxed);
        let page = page_start(offset);
        if self.next_touched(page) > page {
            // What the host stores at this very moment must stay.
            let dwords = self.dwords(page..page + PAGE as u64);
            dwords.for_each(|dword| _ = dword.compare_exchange(0, UNFILLED, Relaxed, Relaxed));
        }
    }

    #[inline]
    fn unmarked_bit(&self, offset: u64) -> Option<(&AtomicU64, u64)> {
        let page = offset as usize / PAGE;
        Some((self.unmarked.get()?.get(page / 64)?, 1 << (page % 64)))
    }

    /// Those that start in `range`.
    #[allow(unsafe_code)]
    fn dwords(&self, range: Range<u64>) -> impl Iterator<Item = &AtomicU32> {
        let indices =
            range.start.div_ceil(4) as usize..(range.end.div_ceil(4) as usize).min(self.map.len() / 4);
        // SAFETY: each place is aligned, and lies in a mapping that `self` keeps alive.
        indices.map(|index| unsafe { AtomicU32::from_ptr(self.map.as_mut_ptr().cast::<u32>().add(index)) })
    }
}
