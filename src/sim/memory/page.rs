//! Pages, and the two sparse tables that hold them. Offsets count bytes from the start of a mapping.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

// With no weak count, this `Arc` tests for a sole owner with a plain load. Every store makes that test.
pub use triomphe::Arc;

pub const PAGE: usize = 4096;
const TABLE: usize = 512;

#[derive(Clone, PartialEq)]
#[repr(align(16))]
pub struct Page(pub [u8; PAGE]);

pub static ZEROS: Page = Page([0; PAGE]);

/// Out of line, so that its callers need no page on their stack.
#[inline(never)]
pub fn copy(page: &Page) -> Arc<Page> {
    Arc::new(page.clone())
}

type Table = [Option<Arc<Page>>; TABLE];

/// Copy-on-write: copies of it share the pages that neither has written since.
#[derive(Clone, Default)]
pub struct PageTable(Vec<Option<Arc<Table>>>);

impl PageTable {
    #[inline]
    pub fn get(&self, offset: u64) -> Option<&Arc<Page>> {
        let (table, entry) = split(offset);
        self.0.get(table)?.as_ref()?[entry].as_ref()
    }

    /// Whether it has the page, and no copy shares that.
    #[inline]
    pub fn owns(&self, offset: u64) -> bool {
        let (table, entry) = split(offset);
        let table = self.0.get(table).and_then(Option::as_ref).filter(|table| table.is_unique());
        table.is_some_and(|table| table[entry].as_ref().is_some_and(Arc::is_unique))
    }

    /// A page that it `owns`.
    #[inline]
    pub fn get_mut(&mut self, offset: u64) -> Option<&mut Page> {
        let (table, entry) = split(offset);
        Arc::get_mut(Arc::get_mut(self.0.get_mut(table)?.as_mut()?)?[entry].as_mut()?)
    }

    pub fn entry(&mut self, offset: u64) -> &mut Option<Arc<Page>> {
        let (table, entry) = split(offset);
        self.0.resize(self.0.len().max(table + 1), None);
        &mut Arc::make_mut(self.0[table].get_or_insert_with(|| Arc::new([const { None }; TABLE])))[entry]
    }

    /// Frees the pages that lie wholly within `offsets`.
    pub fn clear(&mut self, offsets: Range<u64>) {
        let end = offsets.end.min((self.0.len() * TABLE * PAGE) as u64);
        for offset in whole_pages(offsets.start..end) {
            if self.get(offset).is_some() {
                *self.entry(offset) = None;
            }
        }
    }

    /// The host memory that this copy holds and `other` does not share.
    pub fn bytes_not_in(&self, other: &Self) -> usize {
        fn unshared<'a, T>(ours: Option<&'a Arc<T>>, theirs: Option<&Arc<T>>) -> Option<&'a Arc<T>> {
            ours.filter(|ours| theirs.is_none_or(|theirs| !Arc::ptr_eq(ours, theirs)))
        }
        let own_tables = self.0.iter().enumerate().filter_map(|(at, table)| {
            let theirs = other.0.get(at).and_then(Option::as_ref);
            let table = unshared(table.as_ref(), theirs)?;
            let is_own = |&at: &usize| {
                unshared(table[at].as_ref(), theirs.and_then(|theirs| theirs[at].as_ref())).is_some()
            };
            Some(size_of::<Table>() + PAGE * (0..TABLE).filter(is_own).count())
        });
        size_of_val(&*self.0) + own_tables.sum::<usize>()
    }
}

/// `None` is a page that its backing could not give.
type Loaded = OnceLock<Option<Arc<Page>>>;
type LoadedTable = OnceLock<Box<[Loaded]>>;

/// Pages as they were when first read from a backing. Checkpoints share one, so a replay reads what the run read.
pub struct PageCache {
    bytes: u64,
    tables: OnceLock<Box<[LoadedTable]>>,
    offsets: Mutex<Vec<u64>>,
}

impl PageCache {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, tables: OnceLock::new(), offsets: Mutex::default() }
    }

    /// `None` if nothing has asked for the page yet.
    #[inline]
    pub fn get(&self, offset: u64) -> Option<Option<&Arc<Page>>> {
        let (table, entry) = split(offset);
        self.tables.get()?[table].get()?[entry].get().map(Option::as_ref)
    }

    #[cold]
    pub fn load(&self, offset: u64, read: impl FnOnce() -> Option<Arc<Page>>) -> Option<&Arc<Page>> {
        fn empty<T>(count: usize) -> Box<[OnceLock<T>]> {
            std::iter::repeat_with(OnceLock::new).take(count).collect()
        }
        let (table, entry) = split(offset);
        let tables = self.tables.get_or_init(|| empty(split(self.bytes).0 + 1));
        let page = tables[table].get_or_init(|| empty(TABLE))[entry].get_or_init(|| {
            self.offsets.lock().expect("a push does not panic").push(page_start(offset));
            read()
        });
        page.as_ref()
    }

    /// Hands a page over, so that writing to it needs no copy.
    pub fn take(&mut self, offset: u64) -> Option<Arc<Page>> {
        let (table, entry) = split(offset);
        self.tables.get_mut()?[table].get_mut()?[entry].take()?
    }

    /// Those of the pages that have been asked for.
    pub fn offsets(&self) -> Vec<u64> {
        self.offsets.lock().expect("a push does not panic").clone()
    }

    pub fn is_empty(&self) -> bool {
        self.tables.get().is_none()
    }

    pub fn emptied(&self) -> Self {
        Self::new(self.bytes)
    }
}

/// The index of an offset's table, and of its page there.
#[inline]
fn split(offset: u64) -> (usize, usize) {
    (offset as usize / PAGE / TABLE, offset as usize / PAGE % TABLE)
}

#[inline]
pub fn page_start(address: u64) -> u64 {
    address - address % PAGE as u64
}

/// The starts of the pages that lie wholly within a range.
pub fn whole_pages(range: Range<u64>) -> impl Iterator<Item = u64> {
    (range.start.next_multiple_of(PAGE as u64)..page_start(range.end)).step_by(PAGE)
}

/// Where in its page a run of at most `bytes` bytes from `address` is.
#[inline]
pub fn within_page(address: u64, bytes: usize) -> Range<usize> {
    let start = address as usize % PAGE;
    start..start + bytes.min(PAGE - start)
}

/// Cuts `bytes` bytes at page boundaries: each part's address, and its place among the bytes.
pub fn page_parts(address: u64, bytes: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, address) = (done, address.wrapping_add(done as u64));
        done += within_page(address, bytes - done).len();
        (start < done).then_some((address, start..done))
    })
}
