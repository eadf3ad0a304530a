//! Fences: points in the order of each ring's jobs. The source is `dma-fence.c`.

use std::cell::Cell;
use std::rc::Rc;

/// How far the jobs of one ring have got. They are numbered from 1.
#[derive(Default)]
pub struct Progress {
    pub completed: Cell<u64>,
    /// The jobs that have not completed never will.
    pub is_lost: Cell<bool>,
}

/// The later variant outranks the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Signalled,
    Pending,
    Failed,
}

/// Signalled once some jobs have completed, at most one of each ring. The default is signalled.
#[derive(Clone, Default)]
pub struct Fence(Vec<(Rc<Progress>, u64)>);

impl Fence {
    pub fn new(ring: &Rc<Progress>, job: u64) -> Self {
        Self(vec![(ring.clone(), job)])
    }

    /// Makes it wait for `other` too.
    pub fn merge(&mut self, other: &Self) {
        for (ring, job) in &other.0 {
            match self.0.iter_mut().find(|(own, _)| Rc::ptr_eq(own, ring)) {
                Some((_, own)) => *own = *job.max(own),
                None => self.0.push((ring.clone(), *job)),
            }
        }
        self.0.retain(|(ring, job)| ring.completed.get() < *job);
    }

    pub fn status(&self) -> Status {
        let unfinished = self.0.iter().filter(|(ring, job)| ring.completed.get() < *job);
        let statuses =
            unfinished.map(|(ring, _)| if ring.is_lost.get() { Status::Failed } else { Status::Pending });
        statuses.max().unwrap_or(Status::Signalled)
    }
}
