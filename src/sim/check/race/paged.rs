//! A sparse table whose copies share the pages that neither has changed, as checkpoints need.

use rustc_hash::FxHashMap;
use triomphe::Arc;

const SHELF: usize = 64;

type Shelf<T> = [Option<Arc<T>>; SHELF];

#[derive(Clone, Default)]
pub struct Paged<T>(FxHashMap<u64, Arc<Shelf<T>>>);

impl<T: Clone + Default> Paged<T> {
    #[inline]
    pub fn get(&self, number: u64) -> Option<&T> {
        self.0.get(&(number / SHELF as u64))?[number as usize % SHELF].as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, number: u64) -> &mut T {
        let shelf = self.0.entry(number / SHELF as u64).or_insert_with(|| Arc::new([const { None }; SHELF]));
        Arc::make_mut(Arc::make_mut(shelf)[number as usize % SHELF].get_or_insert_default())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(|shelf| shelf.iter().flatten().map(|page| &**page))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut().flat_map(|shelf| Arc::make_mut(shelf).iter_mut().flatten().map(Arc::make_mut))
    }

    /// The host memory that this copy holds and `other` does not share. `owned` gives what a page points to.
    pub fn bytes_not_in(&self, other: &Self, owned: impl Fn(&T) -> usize) -> usize {
        let shelves = self.0.iter().map(|(number, ours)| (ours, other.0.get(number)));
        let own = shelves.filter(|(ours, theirs)| theirs.is_none_or(|theirs| !Arc::ptr_eq(ours, theirs)));
        let bytes = |(ours, theirs): (&Arc<Shelf<T>>, Option<&Arc<Shelf<T>>>)| {
            let is_shared = |at: usize, page| {
                theirs.and_then(|it| it[at].as_ref()).is_some_and(|it| Arc::ptr_eq(it, page))
            };
            let pages = ours
                .iter()
                .enumerate()
                .filter_map(|(at, page)| page.as_ref().filter(|page| !is_shared(at, *page)));
            size_of::<Shelf<T>>() + pages.map(|page| size_of::<T>() + owned(page)).sum::<usize>()
        };
        own.map(bytes).sum()
    }
}
