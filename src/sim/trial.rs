//! Looks ahead at what one wave would do if it ran alone and passed every barrier. The machine does not change.

use super::bus::Bus;
use super::exec::{Access, Direction, Outcome, Segment, swizzle};
use super::machine::Machine;
use super::memory::Memory;
use super::wave::Wave;
use crate::model::{WaveId, lanes_in};

pub struct Trial<'a> {
    machine: &'a mut Machine,
    pub wave: Wave,
    /// Those of the instruction that ran last.
    pub accesses: Vec<Access>,
    pub clock_read: bool,
    memory: Memory,
    lds: Vec<u8>,
    scratch_base: u64,
}

impl<'a> Trial<'a> {
    /// `None` if the wave is not resident.
    pub fn new(machine: &'a mut Machine, id: WaveId) -> Option<Self> {
        machine.plant(false);
        let (group, index) = machine.group(id)?;
        let (wave, lds, berth) = (group.resident(index)?.wave.clone(), group.lds.clone(), group.berth);
        let (memory, scratch_base) =
            (machine.memory().clone(), machine.dispatcher.scratch_base(berth, index));
        Some(Self { machine, wave, accesses: Vec::new(), clock_read: false, memory, lds, scratch_base })
    }

    /// Runs an instruction. Shows `changed` each byte that it changes: its segment, its address there (in GPUVM,
    /// for scratch), its old value and its new one.
    pub fn step(&mut self, mut changed: impl FnMut(Segment, u64, u8, u8)) -> Outcome {
        let Machine { code, dispatcher, state, .. } = &mut *self.machine;
        let Some(instruction) = code.fetch(self.wave.pc, &self.memory) else { return Outcome::Unsupported };
        self.accesses.clear();
        if instruction.op.accesses_memory() {
            instruction.op.accesses(&self.wave, &mut |access| self.accesses.push(access.clone()));
        }
        let mut bus = Bus::new(dispatcher, self.scratch_base, &mut self.memory, &mut self.lds, state.tick);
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
    let mut byte = [0];
    match segment {
        Segment::Lds => byte[0] = bus.lds.get(address as usize).copied().unwrap_or(0),
        _ => _ = bus.memory.read(address, &mut byte),
    }
    byte[0]
}
