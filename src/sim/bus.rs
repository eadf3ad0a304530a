//! Connects one wave to the memories that it can reach.

use std::cell::Cell;
use std::ops::Range;

use super::dispatch::Dispatch;
use super::exec::{self, Access, Direction, Segment};
use super::memory::{Memory, Overlay};
use crate::model::{Address, Space, WaveId, lane_ranges};
use crate::target::Tick;

/// Where a wave's stores to GPUVM go.
pub enum Gpuvm<'a> {
    Direct(&'a mut Memory),
    Overlaid(&'a Memory, &'a mut Overlay),
}

impl Gpuvm<'_> {
    #[inline]
    pub fn reborrow(&mut self) -> Gpuvm<'_> {
        match self {
            Self::Direct(memory) => Gpuvm::Direct(memory),
            Self::Overlaid(memory, overlay) => Gpuvm::Overlaid(memory, overlay),
        }
    }

    /// Without an overlay's stores.
    #[inline]
    pub fn memory(&self) -> &Memory {
        match self {
            Self::Direct(memory) => memory,
            Self::Overlaid(memory, _) => memory,
        }
    }
}

pub struct Bus<'a> {
    pub gpuvm: Gpuvm<'a>,
    pub lds: &'a mut [u8],
    pub tick: Tick,
    pub doorbell: u32,
    /// Whether an instruction has asked the time.
    pub clock_read: Cell<bool>,
    all_scratch: Range<u64>,
    own_scratch: Range<u64>,
    dispatch: &'a Dispatch,
}

impl<'a> Bus<'a> {
    #[inline]
    pub fn new(
        dispatch: &'a Dispatch,
        own_scratch: Range<u64>,
        gpuvm: Gpuvm<'a>,
        lds: &'a mut [u8],
        tick: Tick,
    ) -> Self {
        let all_scratch = dispatch.group_scratch(0..dispatch.max_resident_groups);
        Self {
            gpuvm,
            lds,
            tick,
            doorbell: 0,
            clock_read: Cell::new(false),
            all_scratch,
            own_scratch,
            dispatch,
        }
    }

    /// Hardware lets a stack overflow into the next wave's scratch. A fault is of more use.
    #[inline]
    fn is_anothers(&self, address: u64, bytes: usize) -> bool {
        self.all_scratch.contains(&address)
            && (address < self.own_scratch.start || address + bytes as u64 > self.own_scratch.end)
    }
}

impl exec::Memory for Bus<'_> {
    #[inline]
    fn readable(&self, address: u64, bytes: usize) -> Option<&[u8]> {
        if self.is_anothers(address, bytes) {
            return None;
        }
        match &self.gpuvm {
            Gpuvm::Direct(memory) => memory.readable(address, bytes),
            Gpuvm::Overlaid(memory, overlay) => overlay.readable(memory, address, bytes),
        }
    }

    #[inline]
    fn writable(&mut self, address: u64, bytes: usize) -> Option<&mut [u8]> {
        if self.is_anothers(address, bytes) {
            return None;
        }
        match &mut self.gpuvm {
            Gpuvm::Direct(memory) => memory.writable(address, bytes),
            Gpuvm::Overlaid(memory, overlay) => overlay.writable(memory, address, bytes),
        }
    }

    #[inline]
    fn is_coherent(&self, address: u64) -> bool {
        matches!(&self.gpuvm, Gpuvm::Direct(memory) if memory.is_coherent(address))
    }

    fn update(&mut self, address: u64, bytes: usize, change: &mut dyn FnMut(u64) -> u64) -> Option<u64> {
        if let Gpuvm::Direct(memory) = &mut self.gpuvm
            && memory.is_coherent(address)
        {
            return memory.update_for_wave(address, bytes, change);
        }
        let (place, mut old) = (self.writable(address, bytes)?.get_mut(..bytes)?, [0; 8]);
        old[..bytes].copy_from_slice(place);
        place.copy_from_slice(&change(u64::from_le_bytes(old)).to_le_bytes()[..bytes]);
        Some(u64::from_le_bytes(old))
    }

    fn doorbell(&self) -> u32 {
        self.doorbell
    }

    fn lds(&self) -> &[u8] {
        self.lds
    }

    fn lds_mut(&mut self) -> &mut [u8] {
        self.lds
    }

    fn guarded_lds(&self) -> Range<u64> {
        // Some kernels store far beyond any LDS on purpose, to have the store dropped.
        self.lds.len() as u64..if self.dispatch.registers.guards_lds {
            self.dispatch.spec.lds_bytes.into()
        } else {
            0
        }
    }

    fn clock(&self) -> u64 {
        self.clock_read.set(true);
        self.tick
    }
}

/// What some lanes of a wave do to memory, for a message. No lanes means a scalar instruction.
#[derive(Clone, Copy)]
pub struct AccessSummary {
    pub segment: Segment,
    pub direction: Direction,
    pub lanes: u64,
    /// What the first of the lanes accesses.
    pub offset: u64,
}

impl AccessSummary {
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
    pub fn describe(&self, wave: WaveId, dispatch: &Dispatch, memory: &Memory) -> String {
        let (subject, address) = (self.subject(), self.address(wave));
        match self.segment {
            Segment::Global => {
                format!("{subject} {}", memory.describe_from(self.offset, &arguments(dispatch, memory)))
            }
            Segment::Lds => {
                format!("{subject} {address}; the workgroup's LDS has {} bytes", dispatch.registers.lds_bytes)
            }
            Segment::Private { .. } => {
                format!(
                    "{subject} {address}; a lane's scratch has {} bytes",
                    dispatch.registers.scratch.lane_bytes
                )
            }
        }
    }
}

/// The kernel's arguments as 64-bit words, as far as they can be read. A shader has its push constants in user SGPRs.
fn arguments(dispatch: &Dispatch, memory: &Memory) -> Vec<u64> {
    let Some(packet) = dispatch.registers.packet else {
        let pairs = dispatch.registers.user_data.array_windows();
        return pairs
            .map(|&[low, high]| crate::model::canonical(u64::from(low) | u64::from(high) << 32))
            .collect();
    };
    let mut words = vec![0; dispatch.argument_bytes.min(4096) as usize / 8];
    memory.read(packet.kernarg, bytemuck::cast_slice_mut(&mut words));
    words
}

/// As in "lane 3 uses" and "lanes 0-63 use".
pub fn who(lanes: u64, verb: &str) -> String {
    match lanes.count_ones() {
        0 => format!("the wave {verb}s"),
        1 => format!("lane {} {verb}s", lane_ranges(lanes)),
        _ => format!("lanes {} {verb}", lane_ranges(lanes)),
    }
}

impl Access {
    /// Those of `lanes` whose addresses pass a test. It is tried on all, so that the host can use vectors.
    #[inline]
    pub fn lanes_where(&self, lanes: u64, test: impl Fn(u64) -> bool) -> u64 {
        if lanes == 1 {
            return test(self.addresses[0]).into();
        }
        let used = if lanes >> 32 == 0 { &self.addresses[..32] } else { &self.addresses };
        used.iter().enumerate().fold(0, |mask, (lane, &address)| mask | u64::from(test(address)) << lane)
            & lanes
    }

    /// Those of `lanes` that access any of the `bytes` bytes from `start`.
    pub fn lanes_within(&self, lanes: u64, start: u64, bytes: u64) -> u64 {
        let reach = u64::from(self.bytes).saturating_sub(1);
        self.lanes_where(lanes, |address| {
            address.wrapping_add(reach).wrapping_sub(start) < bytes.saturating_add(reach)
        })
    }
}
