//! Decides, cell by cell, whether an access races with those on record.

use super::cells::{Cell, Mark, Stamps};
use super::order::{Acquired, Releases, place};
use super::stamp::{Stamp, Use, Viewer};
use crate::sim::bus::{AccessSummary, Bus};
use crate::sim::check::question::{Answers, OtherAccess, Purpose, Question};
use crate::sim::check::runs::Runs;
use crate::sim::check::site::Site;
use crate::sim::check::transfer::Transfer;
use crate::sim::exec::{Direction, Memory, Segment};
use crate::sim::wave::Wave;

pub struct Race {
    pub access: AccessSummary,
    pub other_access: OtherAccess,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// Between waves of one workgroup, and between workgroups.
    NoBarrier,
    NoOrder,
    /// A flag or a lock orders the two, but the other wave released it without waiting for its stores.
    NoFence,
    /// Lanes of one store have different values for one address.
    LanesDiffer,
    /// Lanes read one address and all change it, so that one change is left.
    LanesUpdate,
}

pub struct Judge<'a> {
    pub site: &'a Site<'a>,
    pub runs: Runs<'a>,
    pub stamp: Stamp,
    pub viewer: Viewer,
    pub acquired: Acquired,
    pub transfer: &'a Transfer,
    pub wave: &'a Wave,
    pub bus: &'a Bus<'a>,
    pub releases: &'a Releases,
    pub answers: &'a Answers,
    pub verdict: Result<Option<Race>, Question>,
}

impl Judge<'_> {
    /// A cell that races keeps its marks, so that the instruction can be judged again.
    #[inline]
    pub fn read_or_update(&mut self, stamps: &Stamps, cell: Cell, marks: &mut [Mark; 3]) {
        for &mark in marks.iter() {
            let Some(other_access) = self.other_access(stamps, mark, cell) else { continue };
            // Once waves have agreed on a value, any of them may read it.
            let is_write =
                |mark: &Mark| stamps.get(*mark).is_some_and(|it| it.usage.direction() == Direction::Write);
            let is_agreed =
                self.stamp.usage != Use::Update && is_write(&mark) && marks[1..].iter().any(is_write);
            if is_agreed || !self.accuse(other_access, mark, cell) {
                continue;
            }
            return;
        }
        share(stamps, &self.viewer, cell.mark, marks);
    }

    #[inline]
    pub fn write(&mut self, stamps: &Stamps, cell: Cell, marks: &mut [Mark; 3]) {
        if *marks == [Mark::NONE; 3] {
            marks[0] = cell.mark;
            return;
        }
        if marks[0].is_same_access(cell.mark) {
            return self.between_lanes(stamps, cell, marks);
        }
        let (writer, mut agreed) = (self.other_access(stamps, marks[0], cell), None);
        for &mark in marks.iter() {
            let Some(other_access) = self.other_access(stamps, mark, cell) else { continue };
            // Every order of stores of one value gives the same memory, and so do reads after a wave's own.
            let is_write = other_access.usage.direction() == Direction::Write;
            let reads_own = other_access.usage != Use::Update
                && writer.is_some_and(|writer| {
                    writer.wave == other_access.wave && writer.retired < other_access.retired
                });
            if (is_write || reads_own) && (agreed.is_some() || self.is_in_memory(cell)) {
                agreed = agreed.or(Some(mark));
            } else if self.accuse(other_access, mark, cell) {
                return;
            }
        }
        match agreed {
            Some(earlier) => *marks = [cell.mark, earlier, Mark::NONE],
            None => overwrite(stamps, &self.viewer, cell.mark, marks),
        }
    }

    /// The access behind a mark, if it needs an order with this one and has none.
    #[inline]
    fn other_access<'s>(&self, stamps: &'s Stamps, mark: Mark, cell: Cell) -> Option<&'s Stamp> {
        let stamp = stamps.get(mark)?;
        let is_open = self.viewer.is_rival(stamp, self.stamp.usage);
        (is_open && (self.acquired.places() == 0 || !self.is_released(stamp, cell, &self.viewer)))
            .then_some(stamp)
    }

    fn is_released(&self, stamp: &Stamp, cell: Cell, viewer: &Viewer) -> bool {
        let both_write = [stamp, &self.stamp].iter().all(|it| it.usage.direction() == Direction::Write);
        let rewritten = if both_write { place(self.runs.access.segment, cell.address) } else { 0 };
        self.releases.orders(
            stamp,
            self.site.dispatch.locate(stamp.wave).0,
            viewer,
            &self.acquired,
            rewritten,
        )
    }

    /// Returns false if the two are the parts of an atomic that only look plain.
    #[cold]
    fn accuse(&mut self, other_access: &Stamp, mark: Mark, cell: Cell) -> bool {
        match self.is_excused(other_access, cell) {
            Ok(true) => return false,
            Ok(false) if self.viewer.is_near(other_access) => {
                self.report(other_access, mark, cell, Cause::NoBarrier)
            }
            Ok(false) => {
                let as_neighbour = Viewer { first: other_access.wave, ..self.viewer };
                let cause = if self.is_released(other_access, cell, &as_neighbour) {
                    Cause::NoFence
                } else {
                    Cause::NoOrder
                };
                self.report(other_access, mark, cell, cause);
            }
            Err(question) => self.verdict = Err(question),
        }
        true
    }

    fn is_excused(&self, other_access: &Stamp, cell: Cell) -> Result<bool, Question> {
        for (one, other) in [(&self.stamp, other_access), (other_access, &self.stamp)] {
            // An atomic on 8 or 16 bits is one on the whole dword, which leaves the other bytes as they are.
            let is_beside = other.bytes < one.bytes.min(4);
            let purpose = || self.purpose(one, cell);
            let is_excused = match one.usage {
                Use::Update => is_beside || other.usage == Use::Write && purpose()? == Purpose::Flag,
                Use::Read | Use::ScalarRead => match purpose()? {
                    Purpose::Data => false,
                    Purpose::Flag => true,
                    Purpose::Guess => is_beside || other.usage != Use::Write,
                },
                _ => false,
            };
            if is_excused {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Another lane of this very store has the cell. Lanes go in step, so their different instructions never race.
    fn between_lanes(&mut self, stamps: &Stamps, cell: Cell, &mut [other, first, second]: &mut [Mark; 3]) {
        if self.stamp.usage == Use::Signal || !self.transfer.is_plain {
            return;
        }
        if !self.stored(cell, cell.mark).eq(self.stored(cell, other)) {
            return self.report(&self.stamp.clone(), other, cell, Cause::LanesDiffer);
        }
        let Some(read) = stamps.get(first).filter(|read| self.viewer.has_just_read(read)) else { return };
        if (read.usage == Use::ScalarRead || first.is_same_access(second)) && !self.is_in_memory(cell) {
            match self.purpose(read, cell) {
                Ok(Purpose::Flag) => {}
                Ok(_) => self.report(read, first, cell, Cause::LanesUpdate),
                Err(question) => self.verdict = Err(question),
            }
        }
    }

    /// What the lanes from a mark's on store in a cell.
    fn stored(&self, cell: Cell, mark: Mark) -> impl Iterator<Item = Option<u8>> {
        let (access, skipped) = (self.runs.access, (cell.address - self.runs.address(mark.lane())) as u32);
        (skipped..skipped + cell.bytes).map(move |byte| {
            let lane = mark.lane() + (byte / access.bytes) as u8;
            self.transfer.stored(self.wave, access, lane, byte % access.bytes)
        })
    }

    fn is_in_memory(&self, cell: Cell) -> bool {
        let held = match self.runs.access.segment {
            Segment::Lds => self.bus.lds.get(cell.address as usize..),
            _ => self.bus.readable(cell.address, cell.bytes as usize),
        };
        let held = held.and_then(|held| held.get(..cell.bytes as usize));
        held.is_some_and(|held| self.stored(cell, cell.mark).eq(held.iter().copied().map(Some)))
    }

    fn purpose(&self, read: &Stamp, cell: Cell) -> Result<Purpose, Question> {
        self.answers.purpose(read.wave, self.pc_of(read), (self.runs.access.segment, cell.address))
    }

    fn pc_of(&self, stamp: &Stamp) -> u64 {
        self.site.pc >> 32 << 32 | u64::from(stamp.pc)
    }

    #[cold]
    fn report(&mut self, stamp: &Stamp, mark: Mark, cell: Cell, cause: Cause) {
        let access = self.runs.access;
        let lanes = access.lanes_within(self.runs.lanes, cell.address, cell.bytes.into());
        let other_access = OtherAccess {
            wave: stamp.wave,
            lane: (stamp.usage != Use::ScalarRead).then_some(mark.lane()),
            direction: stamp.usage.direction(),
            pc: self.pc_of(stamp),
        };
        match &mut self.verdict {
            Ok(Some(_)) if matches!(cause, Cause::LanesDiffer | Cause::LanesUpdate) => {}
            // The first lane stays the one that the other access is named for.
            Ok(Some(race)) => race.access.lanes |= lanes & race.access.lanes.wrapping_neg(),
            Ok(none) => {
                let lanes = if cause == Cause::LanesDiffer { lanes & !(1 << mark.lane()) } else { lanes };
                *none = Some(Race { access: AccessSummary::of(access, lanes), other_access, cause });
            }
            Err(_) => {}
        }
    }
}

/// Makes a write a cell's last. It stands for all before it, except the reads that `between_lanes` looks for.
#[inline]
pub fn overwrite(stamps: &Stamps, viewer: &Viewer, mark: Mark, marks: &mut [Mark; 3]) {
    let kept = |mark: Mark| {
        if stamps.get(mark).is_some_and(|it| viewer.has_just_read(it)) { mark } else { Mark::NONE }
    };
    *marks = [mark, kept(marks[1]), kept(marks[2])];
}

/// Puts a read or an atomic among a cell's last two, if they would else miss a later write's race with it.
#[inline]
pub fn share(stamps: &Stamps, viewer: &Viewer, mark: Mark, [_, first, second]: &mut [Mark; 3]) {
    let (Some(own), Some(a)) = (stamps.get(mark), stamps.get(*first)) else {
        *first = mark;
        return;
    };
    if first.is_same_access(mark) {
        // Two lanes of one read are what `between_lanes` looks for.
        if own.usage == Use::Read && stamps.get(*second).is_none_or(|b| viewer.follows(b)) {
            *second = mark;
        }
    } else if viewer.follows(a) && a.usage == own.usage {
        *first = mark;
    } else if let Some(b) = stamps.get(*second).filter(|b| !viewer.follows(b) && b.wave != a.wave) {
        if viewer.follows(a) {
            *first = mark;
        } else if !viewer.is_near(a) && a.wave.0.abs_diff(b.wave.0) < viewer.waves {
            *second = mark;
        }
    } else if viewer.follows(a) {
        (*first, *second) = (mark, *first);
    } else {
        *second = mark;
    }
}
