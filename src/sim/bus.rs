//! Connects one wave to the memories that it can reach.

use std::cell::Cell;
use std::ops::Range;

use super::dispatch::Dispatcher;
use super::exec::{self, Access, Direction, Segment};
use super::memory::{Memory, PAGE};
use crate::model::{Address, Space, WaveId, lane_ranges};
use crate::target::Tick;

pub struct Bus<'a> {
    pub memory: &'a mut Memory,
    pub lds: &'a mut [u8],
    pub tick: Tick,
    /// Whether an instruction has asked the time.
    pub clock_read: Cell<bool>,
    all_scratch: Range<u64>,
    own_scratch: Range<u64>,
    guarded_lds: Range<u64>,
}

impl<'a> Bus<'a> {
    pub fn new(
        dispatcher: &Dispatcher,
        scratch_base: u64,
        memory: &'a mut Memory,
        lds: &'a mut [u8],
        tick: Tick,
    ) -> Self {
        let (all_scratch, own_scratch) =
            (dispatcher.scratch.clone(), scratch_base..scratch_base + dispatcher.wave_scratch_bytes);
        // Some kernels store far beyond any LDS on purpose, to have the store dropped.
        let guarded_lds =
            lds.len() as u64..if dispatcher.guards_lds { dispatcher.spec.lds_bytes.into() } else { 0 };
        Self { guarded_lds, memory, lds, tick, clock_read: Cell::new(false), all_scratch, own_scratch }
    }

    /// Hardware lets a stack overflow into the next wave's scratch. A fault is of more use.
    #[inline]
    fn is_anothers(&self, address: u64) -> bool {
        self.all_scratch.contains(&address) && !self.own_scratch.contains(&address)
    }
}

impl exec::Memory for Bus<'_> {
    fn readable(&self, address: u64, bytes: usize) -> Option<&[u8]> {
        if self.is_anothers(address) {
            return None;
        }
        self.memory.page(address)?[address as usize % PAGE..].chunks(bytes).next()
    }

    fn writable(&mut self, address: u64, bytes: usize) -> Option<&mut [u8]> {
        if self.is_anothers(address) {
            return None;
        }
        self.memory.page_mut(address)?[address as usize % PAGE..].chunks_mut(bytes).next()
    }

    fn lds(&self) -> &[u8] {
        self.lds
    }

    fn lds_mut(&mut self) -> &mut [u8] {
        self.lds
    }

    fn guarded_lds(&self) -> Range<u64> {
        self.guarded_lds.clone()
    }

    fn clock(&self) -> u64 {
        self.clock_read.set(true);
        self.tick
    }
}

/// What some lanes of a wave do to memory, for a message. No lanes means a scalar instruction.
#[derive(Clone, Copy)]
pub struct Touch {
    pub segment: Segment,
    pub direction: Direction,
    pub lanes: u64,
    /// What the first of the lanes accesses.
    pub offset: u64,
}

impl Touch {
    /// For some of an access's lanes, of which there is at least one.
    pub fn of(access: &Access, lanes: u64) -> Self {
        let (&Access { segment, direction, .. }, first) = (access, lanes.trailing_zeros() as usize);
        Self {
            segment,
            direction,
            lanes: if access.scalar { 0 } else { lanes },
            offset: access.addresses[first],
        }
    }

    pub fn address(&self, wave: WaveId) -> Address {
        let space = match self.segment {
            Segment::Global => Space::Global,
            Segment::Lds => Space::Lds(wave),
            Segment::Private { .. } => Space::Private(wave, self.lanes.trailing_zeros() as u8 % 64),
        };
        Address { space, offset: self.offset }
    }

    /// As in "lanes 4-7 write, lane 4 at".
    pub fn subject(&self) -> String {
        let verb = match self.direction {
            Direction::Read => "read",
            Direction::Write => "write",
            Direction::Atomic => "atomically update",
        };
        let first = if self.lanes.count_ones() > 1 {
            format!(", lane {} at", self.lanes.trailing_zeros())
        } else {
            String::new()
        };
        who(self.lanes, verb) + &first
    }

    /// The subject, the address, and how that lies to the memory that the wave was given.
    pub fn describe(&self, wave: WaveId, dispatcher: &Dispatcher, memory: &Memory) -> String {
        let (subject, address) = (self.subject(), self.address(wave));
        match self.segment {
            Segment::Global => format!("{subject} {}", memory.describe(self.offset)),
            Segment::Lds => {
                format!("{subject} {address}; the workgroup's LDS has {} bytes", dispatcher.lds_bytes)
            }
            Segment::Private { .. } => {
                format!("{subject} {address}; a lane's scratch has {} bytes", dispatcher.private_bytes)
            }
        }
    }
}

/// As in "lane 3 uses" and "lanes 0-63 use".
pub fn who(lanes: u64, verb: &str) -> String {
    match lanes.count_ones() {
        0 => format!("the wave {verb}s"),
        1 => format!("lane {} {verb}s", lane_ranges(lanes)),
        _ => format!("lanes {} {verb}", lane_ranges(lanes)),
    }
}
