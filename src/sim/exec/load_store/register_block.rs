//! gfx12's `*_load_block` and `*_store_block`, which move those of 32 registers whose bits are set in M0.

use std::ops::Range;

use super::address::Addressing;
use super::places::{Data, Places};
use crate::amdgpu::isa::Role;
use crate::model::{Cause, lanes_in};
use crate::sim::exec::access::{Access, Direction, Fault, Memory};
use crate::sim::exec::action::{Action, Outcome};
use crate::sim::exec::effect::{Dataflow, Output, copy};
use crate::sim::exec::operand::{Context, Register, Source};
use crate::sim::wave::{Wave, slot};

pub struct RegisterBlock {
    addressing: Addressing,
    first: Register,
    direction: Direction,
}

impl RegisterBlock {
    pub fn new(context: &Context) -> Option<Self> {
        let loads = context.name().contains("_load_");
        let (direction, role) =
            if loads { (Direction::Read, Role::Dst) } else { (Direction::Write, Role::Data) };
        Some(Self { addressing: Addressing::new(context, 4)?, first: context.register(role)?, direction })
    }

    fn registers(&self, wave: &Wave) -> Vec<(Register, Places)> {
        let places = self.addressing.places(wave, 4);
        let register =
            |index: u8| (self.first.plus(index.into()), places.clone().displaced(4 * u64::from(index)));
        lanes_in(wave.word(slot::M0).into()).map(register).collect()
    }

    /// Nothing changes until every access is known to succeed.
    fn transfer(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Result<(), Box<Fault>> {
        let registers = self.registers(wave);
        if self.direction == Direction::Write {
            registers.iter().try_for_each(|(_, places)| places.check_writable(memory, self.direction))?;
            for (register, places) in registers {
                places.write(memory, &[Source::Vector(register).column(wave); 4]);
            }
            return Ok(());
        }
        let mut loaded: Vec<Data> = vec![[[0; 64]; 4]; registers.len()];
        registers.iter().zip(&mut loaded).try_for_each(|((_, places), data)| places.read(memory, data))?;
        for ((register, _), data) in registers.iter().zip(&loaded) {
            register.write(wave, wave.exec(), &data[0]);
        }
        Ok(())
    }
}

impl Action for RegisterBlock {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        self.transfer(wave, memory).map_or_else(Outcome::Fault, |()| Outcome::Next)
    }

    fn accesses_memory(&self) -> bool {
        true
    }

    fn accesses(&self, wave: &Wave, each: &mut dyn FnMut(&Access)) {
        self.registers(wave).iter().for_each(|(_, places)| places.show(self.direction, each));
    }
}

impl Dataflow for RegisterBlock {
    fn outputs(&self, wave: &Wave) -> Vec<Output> {
        let outputs =
            self.registers(wave).into_iter().filter_map(|(register, places)| match self.direction {
                Direction::Read => Some(Output::new(register.location(0, 4), wave.exec())),
                _ => Some(Output::in_memory(&places.access(places.pieces().next()?, self.direction))),
            });
        outputs.collect()
    }

    fn cause(&self, wave: &Wave, output: usize, lane: u8, part: Range<u32>) -> Cause {
        let (register, places) = &self.registers(wave)[output];
        match self.direction {
            Direction::Read => places.location(lane, part).map_or(Cause::OutOfRange, copy),
            _ => copy(register.location(lane, 4).part(part)),
        }
    }
}
