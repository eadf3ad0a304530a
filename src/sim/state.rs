//! Everything that a running kernel changes. A copy of it is a checkpoint.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::rc::Rc;

use super::bus::Bus;
use super::check::GroupRecord;
use super::dispatch::Dispatcher;
use super::memory::{Memory, unshared};
use super::workgroup::{Resident, Workgroup};
use crate::model::WaveId;
use crate::target::Tick;

/// A wave, and how many instructions it has retired.
pub type Point = (WaveId, u64);

#[derive(Clone)]
pub struct State {
    pub memory: Memory,
    pub tick: Tick,
    /// How many workgroups have been launched.
    pub launched: u32,
    /// The resident workgroups, by their number in the grid.
    groups: BTreeMap<u32, Berth>,
}

#[derive(Clone)]
struct Berth {
    number: u32,
    /// Made when it is first needed. Most workgroups end within their first turn, so few exist at once.
    group: Option<Rc<Workgroup>>,
}

/// A wave that is about to run, and what it can reach.
pub struct Running<'a> {
    pub resident: &'a mut Resident,
    pub bus: Bus<'a>,
    pub record: &'a mut GroupRecord,
}

impl State {
    pub fn new(memory: Memory, berths: u32) -> Self {
        let groups = (0..berths).map(|number| (number, Berth { number, group: None })).collect();
        Self { memory, tick: 0, launched: berths, groups }
    }

    /// The numbers of the resident workgroups.
    pub fn groups(&self, numbers: impl RangeBounds<u32>) -> impl Iterator<Item = u32> {
        self.groups.range(numbers).map(|(number, _)| *number)
    }

    pub fn resident_groups(&self) -> u32 {
        self.groups.len() as u32
    }

    /// Whether a wave of a workgroup passes a test. A wave that has yet to be made passes any.
    pub fn is(&self, number: u32, test: impl FnOnce(&Workgroup) -> bool) -> bool {
        self.groups.get(&number).is_some_and(|berth| berth.group.as_deref().is_none_or(test))
    }

    pub fn group(&mut self, number: u32, dispatcher: &Dispatcher) -> Option<&Rc<Workgroup>> {
        Some(self.groups.get_mut(&number)?.group(number, dispatcher))
    }

    pub fn group_mut(&mut self, number: u32, dispatcher: &Dispatcher) -> Option<&mut Workgroup> {
        Some(Rc::make_mut(self.groups.get_mut(&number)?.group(number, dispatcher)))
    }

    pub fn running(&mut self, wave: WaveId, dispatcher: &Dispatcher) -> Running<'_> {
        let (number, index) = dispatcher.locate(wave);
        let berth = self.groups.get_mut(&number).expect("only resident waves run");
        let Workgroup { waves, lds, berth, record, .. } = Rc::make_mut(berth.group(number, dispatcher));
        let scratch_base = dispatcher.scratch_base(*berth, index);
        Running {
            resident: waves[index as usize].as_mut().expect("only resident waves run"),
            bus: Bus::new(dispatcher, scratch_base, &mut self.memory, lds, self.tick),
            record,
        }
    }

    /// Gives the berth of a workgroup that has ended to the next, and returns that one's number.
    pub fn replace_group(&mut self, ended: u32, dispatcher: &Dispatcher) -> Option<u32> {
        let number = self.groups.remove(&ended)?.number;
        self.memory.clear(dispatcher.scratch_base(number, 0)..dispatcher.scratch_base(number + 1, 0));
        let next = (self.launched < dispatcher.groups).then_some(self.launched)?;
        self.groups.insert(next, Berth { number, group: None });
        self.launched += 1;
        Some(next)
    }

    /// The host memory that this copy holds and `other` does not share.
    pub fn bytes_not_in(&self, other: &Self) -> usize {
        let own = self.groups.iter().filter_map(|(number, berth)| {
            unshared(berth.group.as_ref(), other.groups.get(number).and_then(|berth| berth.group.as_ref()))
        });
        // A B-tree's nodes are about half full.
        let berths = 2 * self.groups.len() * size_of::<(u32, Berth)>();
        berths + own.map(|group| group.bytes()).sum::<usize>() + self.memory.bytes_not_in(&other.memory)
    }
}

impl Berth {
    fn group(&mut self, number: u32, dispatcher: &Dispatcher) -> &mut Rc<Workgroup> {
        self.group.get_or_insert_with(|| Rc::new(Workgroup::new(dispatcher, number, self.number)))
    }
}
