//! What one wave would do if it ran alone and passed every barrier. The device does not change.

use std::ops::Range;

use super::group::Workgroup;
use crate::amdgpu::isa::Inst;
use crate::model::lanes_in;
use crate::sim::bus::{Bus, Gpuvm};
use crate::sim::code::Code;
use crate::sim::dispatch::Dispatch;
use crate::sim::exec::{Access, Direction, Memory as _, Outcome, Segment, swizzle};
use crate::sim::memory::{Memory, Overlay};
use crate::sim::wave::Wave;
use crate::target::Tick;

pub struct Lookahead<'a> {
    pub wave: Wave,
    /// Those of the instruction that ran last.
    pub accesses: Vec<Access>,
    pub clock_read: bool,
    dispatch: &'a Dispatch,
    memory: &'a Memory,
    code: &'a mut Code,
    overlay: Overlay,
    lds: Vec<u8>,
    scratch: Range<u64>,
    now: Tick,
}

impl<'a> Lookahead<'a> {
    /// `None` if the wave has ended.
    pub fn new(
        group: &'a Workgroup,
        index: u32,
        memory: &'a Memory,
        code: &'a mut Code,
        now: Tick,
    ) -> Option<Self> {
        code.arm_breakpoints(false);
        Some(Self {
            wave: group.resident(index)?.wave.clone(),
            accesses: Vec::new(),
            clock_read: false,
            dispatch: &group.dispatch,
            memory,
            code,
            overlay: Overlay::default(),
            lds: group.lds.clone(),
            scratch: group.scratch(index),
            now,
        })
    }

    pub fn inst_at(&self, pc: u64) -> Option<Inst> {
        self.code.listing(pc, self.wave.lanes(), self.memory).next()
    }

    /// Runs an instruction. Shows `changed` each byte that it changes: its segment, its address there (in GPUVM,
    /// for scratch), its old value and its new one.
    pub fn step(&mut self, mut changed: impl FnMut(Segment, u64, u8, u8)) -> Outcome {
        let Some(instruction) = self.code.fetch(&self.wave, self.memory) else { return Outcome::Unsupported };
        self.accesses.clear();
        if instruction.op.accesses_memory() {
            instruction.op.accesses(&self.wave, &mut |access| self.accesses.push(access.clone()));
        }
        let gpuvm = Gpuvm::Overlaid(self.memory, &mut self.overlay);
        let mut bus = Bus::new(self.dispatch, self.scratch.clone(), gpuvm, &mut self.lds, self.now);
        let stores = self.accesses.iter().filter(|access| access.direction != Direction::Read);
        let places = stores.flat_map(|access| bytes_of(access, self.wave.lanes()));
        let before: Vec<_> = places.map(|(segment, at)| (segment, at, byte(&bus, segment, at))).collect();
        let outcome = instruction.op.execute(&mut self.wave, &mut bus);
        self.clock_read |= bus.clock_read.get();
        for (segment, at, old) in before {
            let new = byte(&bus, segment, at);
            if new != old {
                changed(segment, at, old, new);
            }
        }
        outcome
    }
}

fn bytes_of(access: &Access, lanes: u8) -> impl Iterator<Item = (Segment, u64)> {
    lanes_in(access.lanes).flat_map(move |lane| {
        (0..access.bytes).map(move |byte| {
            let offset = access.addresses[usize::from(lane)].wrapping_add(byte.into());
            match access.segment {
                Segment::Private { base } => {
                    (access.segment, base.wrapping_add(swizzle(offset, lane, lanes)))
                }
                segment => (segment, offset),
            }
        })
    })
}

fn byte(bus: &Bus, segment: Segment, address: u64) -> u8 {
    let byte = match segment {
        Segment::Lds => bus.lds.get(address as usize),
        _ => bus.readable(crate::model::canonical(address), 1).and_then(<[u8]>::first),
    };
    byte.copied().unwrap_or(0)
}
