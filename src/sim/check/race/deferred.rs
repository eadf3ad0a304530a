//! Accesses to global memory that another thread has made, to be put on record in the schedule's order.

use super::cells::Cells;
use super::judge::{overwrite, share};
use super::stamp::{Stamp, Viewer};
use crate::sim::check::runs::{Run, Runs};
use crate::sim::exec::Direction;

#[derive(Clone, Default)]
pub struct Deferred {
    /// Each with the number of its runs.
    accesses: Vec<(Stamp, Viewer, u32)>,
    runs: Vec<Run>,
}

impl Deferred {
    #[inline]
    pub fn push(&mut self, stamp: Stamp, viewer: Viewer, runs: Runs) {
        let before = self.runs.len();
        self.runs.extend(runs.iter());
        self.accesses.push((stamp, viewer, (self.runs.len() - before) as u32));
    }

    /// Does what a `Judge` does where there is nothing to judge. Stops at the first access that needs one.
    pub fn record(self, cells: &mut Cells) -> bool {
        let mut runs = self.runs.into_iter();
        self.accesses.into_iter().all(|(stamp, viewer, count)| {
            let (mut is_plain, writes) = (true, stamp.usage.direction() == Direction::Write);
            cells.visit(runs.by_ref().take(count as usize), stamp, |stamps, cell, marks| {
                let is_rival = |&mark| stamps.get(mark).is_some_and(|it| viewer.is_rival(it, stamp.usage));
                is_plain &= !marks.iter().any(is_rival) && !marks[0].is_same_access(cell.mark);
                if writes {
                    overwrite(stamps, &viewer, cell.mark, marks)
                } else {
                    share(stamps, &viewer, cell.mark, marks)
                }
            });
            is_plain
        })
    }
}
