//! Everything that running waves change. A copy of it is a checkpoint.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::model::WaveId;
use crate::sim::check::DispatchRecord;
use crate::sim::dispatch::{Dispatch, Queue, QueueId};
use crate::sim::memory::Memory;
use crate::sim::workgroup::{Turn, Workgroup};
use crate::target::Tick;

#[derive(Clone, Default)]
pub struct State {
    pub memory: Memory,
    pub tick: Tick,
    pub(super) queues: BTreeMap<QueueId, Queue>,
    /// At most one for each queue, by rising wave ids.
    pub(super) active: Vec<ActiveDispatch>,
    /// Those behind an active dispatch of their queue, oldest first.
    pub(super) waiting: Vec<Arc<Dispatch>>,
    /// The turn of the workgroup that the scheduler chose last.
    pub(super) turn: Turn,
    /// Two states with the same number hold the same code.
    pub(super) code_version: u64,
}

#[derive(Clone)]
pub struct ActiveDispatch {
    pub dispatch: Arc<Dispatch>,
    /// How many workgroups have been launched.
    pub launched: u32,
    /// The resident workgroups, by rising number.
    pub groups: VecDeque<WorkgroupSlot>,
    /// Made when a checked wave first runs.
    pub record: Option<Box<DispatchRecord>>,
}

#[derive(Clone)]
pub struct WorkgroupSlot {
    /// The workgroup's, in the order of launch.
    pub number: u32,
    pub slot: u32,
    /// Built on first use. Most workgroups end within their first turn, so few exist at once.
    pub built: OnceCell<Arc<Workgroup>>,
}

/// Indices into `State::active`, and into that dispatch's `groups`.
pub type Place = (usize, usize);

impl ActiveDispatch {
    pub fn new(dispatch: Arc<Dispatch>) -> Self {
        let launched = dispatch.max_resident_groups;
        let groups = (0..launched).map(|number| WorkgroupSlot::new(number, number)).collect();
        Self { dispatch, launched, groups, record: None }
    }

    /// Where the workgroup with this number is in `groups`, or else the first one after it.
    #[inline]
    pub fn search(&self, number: u32) -> Result<usize, usize> {
        // Workgroups mostly end in the order of their launch, which leaves no gaps.
        let guess = number.wrapping_sub(self.groups.front().map_or(0, |first| first.number)) as usize;
        match self.groups.get(guess) {
            Some(group) if group.number == number => Ok(guess),
            _ if self.groups.front().is_none_or(|first| number < first.number) => Err(0),
            _ => self.groups.binary_search_by_key(&number, |group| group.number),
        }
    }
}

impl WorkgroupSlot {
    pub fn new(number: u32, slot: u32) -> Self {
        Self { number, slot, built: OnceCell::new() }
    }

    pub fn get(&self, dispatch: &Arc<Dispatch>) -> &Arc<Workgroup> {
        self.built.get_or_init(|| Arc::new(Workgroup::new(dispatch, self.number, self.slot)))
    }

    pub fn get_mut(&mut self, dispatch: &Arc<Dispatch>) -> &mut Workgroup {
        self.get(dispatch);
        Arc::make_mut(self.built.get_mut().expect("`get` has built it"))
    }

    pub fn is_resident(&self, dispatch: &Dispatch, index: u32) -> bool {
        self.built
            .get()
            .map_or_else(|| index < dispatch.waves_in(self.number), |group| group.resident(index).is_some())
    }

    /// Every wave of a workgroup that has yet to be built can run.
    #[inline]
    pub fn can_run(&self, dispatch: &Dispatch, index: u32) -> bool {
        self.built.get().map_or_else(|| index < dispatch.waves_in(self.number), |group| group.can_run(index))
    }
}

impl State {
    /// The place of the resident workgroup that a wave was launched in, and the wave's index there.
    #[inline]
    pub(super) fn locate(&self, wave: WaveId) -> Option<(Place, u32)> {
        let at = self.active.iter().rposition(|active| active.dispatch.first_wave <= wave)?;
        let (number, index) = self.active[at].dispatch.locate(wave);
        Some(((at, self.active[at].search(number).ok()?), index))
    }

    #[inline]
    pub(super) fn at(&self, (dispatch, group): Place) -> (&Arc<Dispatch>, &WorkgroupSlot) {
        let active = &self.active[dispatch];
        (&active.dispatch, &active.groups[group])
    }

    /// A resident wave's workgroup, and its index there.
    pub(super) fn group(&self, wave: WaveId) -> Option<(&Arc<Workgroup>, u32)> {
        let (place, index) = self.locate(wave)?;
        let (dispatch, slot) = self.at(place);
        slot.is_resident(dispatch, index).then(|| (slot.get(dispatch), index))
    }

    /// The workgroup that a wave was launched in, and the wave's index there. The wave itself may have ended.
    pub(super) fn group_mut(&mut self, wave: WaveId) -> Option<(&mut Workgroup, u32)> {
        let ((at, group), index) = self.locate(wave)?;
        let ActiveDispatch { dispatch, groups, .. } = &mut self.active[at];
        Some((groups[group].get_mut(dispatch), index))
    }

    #[inline]
    pub(super) fn queue(&self, dispatch: &Dispatch) -> Queue {
        self.queues[&dispatch.queue]
    }

    /// Gives the slot of a workgroup that has ended to the next, and returns that one's place.
    pub(super) fn replace_group(&mut self, (at, group): Place) -> Option<Place> {
        let ActiveDispatch { dispatch, launched, groups, .. } = &mut self.active[at];
        let slot = groups.remove(group)?.slot;
        if dispatch.registers.scratch.wave_bytes > 0 {
            self.memory.clear(dispatch.group_scratch(slot..slot + 1));
        }
        (*launched < dispatch.groups).then(|| {
            groups.push_back(WorkgroupSlot::new(*launched, slot));
            *launched += 1;
            (at, groups.len() - 1)
        })
    }

    /// Of the active dispatches.
    pub(super) fn unlaunched_groups(&self) -> u64 {
        self.active.iter().map(|active| u64::from(active.dispatch.groups - active.launched)).sum()
    }

    /// The host memory that this copy holds and `other` does not share.
    pub fn bytes_not_in(&self, other: &Self) -> usize {
        let slots = self.active.iter().flat_map(|active| &active.groups);
        let is_shared = |ours: &&Arc<Workgroup>| {
            let theirs = other.locate(ours.wave_id(0)).and_then(|(place, _)| other.at(place).1.built.get());
            theirs.is_some_and(|theirs| Arc::ptr_eq(ours, theirs))
        };
        let own = slots.map(|slot| slot.built.get().filter(|group| !is_shared(group)));
        let groups = own.map(|group| size_of::<WorkgroupSlot>() + group.map_or(0, |group| group.bytes()));
        let records = self.active.iter().filter_map(|ours| {
            let theirs = other.active.iter().find(|theirs| theirs.dispatch.id == ours.dispatch.id);
            Some(ours.record.as_ref()?.bytes_not_in(theirs.and_then(|theirs| theirs.record.as_deref())))
        });
        groups.chain(records).sum::<usize>() + self.memory.bytes_not_in(&other.memory)
    }
}
