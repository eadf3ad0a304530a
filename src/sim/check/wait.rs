//! `missing-wait`: which loads hardware might not have finished, by the rules of `s_waitcnt`.
//!
//! The simulator finishes a load at once. Hardware promises only that vector memory answers in order, and that LDS
//! does; scalar memory answers in any order, so only a wait for zero covers it.

use std::ops::Range;

use super::super::exec::Segment;
use super::super::spec::Spec;
use super::site::Site;
use crate::amdgpu::isa::{Counters, Encoding, Inst, Operand, Place, Role, Special};
use crate::model::{Scalar, Vector};

/// Registers are numbered: VGPRs, AGPRs, SGPRs, VCC.
const AGPR: u16 = 1024;
const SGPR: u16 = AGPR + 256;
const VCC: u16 = SGPR + Scalar::SGPRS as u16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Vector,
    Lds,
    Scalar,
}

/// What an instruction has to do with outstanding loads.
pub struct Hazards {
    reads: Vec<Range<u16>>,
    writes: Vec<Range<u16>>,
    /// The queues that count it. A flat instruction is in two.
    queues: &'static [Queue],
    wait: Option<Counters>,
    /// The `sketch` of all its registers, and of those that it writes.
    sketch: u128,
    written_sketch: u128,
}

impl Hazards {
    pub fn new(inst: &Inst, spec: &Spec) -> Self {
        let operands = || inst.operands.iter().chain(inst.dual.iter().flat_map(|dual| &dual.operands));
        let registers = |written| {
            operands().filter(move |operand| operand.is_written() == written).filter_map(numbers).collect()
        };
        let written_sketch = sketch(operands().filter(|operand| operand.is_written()).filter_map(numbers));
        let sketch = sketch(operands().filter_map(numbers));
        let stores = inst.operand(Role::Data).is_some() && inst.operand(Role::Dst).is_none();
        let counted = !stores || spec.stores_count_as_loads;
        let queues: &[Queue] = match inst.opcode.encoding {
            Encoding::Smem => &[Queue::Scalar],
            Encoding::Sop1 if inst.opcode.operation.starts_with("s_sendmsg_rtn") => &[Queue::Scalar],
            Encoding::Ds => &[Queue::Lds],
            Encoding::Flat if counted => &[Queue::Vector, Queue::Lds],
            Encoding::Flat => &[Queue::Lds],
            Encoding::Global | Encoding::Scratch | Encoding::Mubuf | Encoding::Mtbuf if counted => {
                &[Queue::Vector]
            }
            _ => &[],
        };
        Self {
            reads: registers(false),
            writes: registers(true),
            queues,
            wait: inst.wait(),
            sketch,
            written_sketch,
        }
    }
}

fn numbers(operand: &Operand) -> Option<Range<u16>> {
    let first = match operand.place {
        Place::Vgpr(number) => 256 * u16::from(operand.bank) + u16::from(number),
        Place::Agpr(number) => AGPR + u16::from(number),
        Place::Sgpr(number) => SGPR + u16::from(number),
        Place::Special(Special::VccLo) => VCC,
        Place::Special(Special::VccHi) => VCC + 1,
        _ => return None,
    };
    Some(first..first + u16::from(operand.dwords))
}

/// A bit for each register, which it shares with a few others. Sketches with no common bit have no common register.
fn sketch(registers: impl Iterator<Item = Range<u16>>) -> u128 {
    let bit = |number| if number < SGPR { number % 96 } else { 96 + number % 32 };
    registers.flatten().fold(0, |sketch, number| sketch | 1 << bit(number))
}

#[derive(Clone)]
struct Load {
    sketch: u128,
    registers: Range<u16>,
    queue: Queue,
    /// How many instructions its queue had counted, itself included.
    position: u64,
    pc: u64,
}

/// A use of a register that a load may not have filled yet.
pub struct Early {
    register: u16,
    pub queue: Queue,
    pub load_pc: u64,
}

impl Early {
    pub fn register(&self) -> String {
        match self.register {
            number @ ..AGPR => format!("v{number}"),
            number @ ..SGPR => Vector::Agpr((number - AGPR) as u8).to_string(),
            number @ ..VCC => Scalar::Sgpr((number - SGPR) as u8).to_string(),
            _ => Scalar::Vcc.to_string(),
        }
    }
}

/// A wave's outstanding loads, the oldest first.
#[derive(Clone, Default)]
pub struct Loads {
    outstanding: Vec<Load>,
    /// By `Queue`.
    counted: [u64; 3],
    /// Of the registers that they fill.
    sketch: u128,
}

impl Loads {
    /// Whether an instruction surely has nothing to do with these loads.
    #[inline]
    pub fn ignore(&self, hazards: &Hazards) -> bool {
        self.sketch & hazards.sketch == 0 && hazards.queues.is_empty() && hazards.wait.is_none()
    }

    #[inline]
    pub fn early_use(&self, hazards: &Hazards) -> Option<Early> {
        if self.sketch & hazards.sketch == 0 {
            return None;
        }
        self.outstanding.iter().find_map(|load| {
            // A later load of the same queue cannot be overtaken, so it may fill the same registers.
            let writes = if hazards.queues.contains(&load.queue) { &[][..] } else { &hazards.writes };
            let overlaps =
                |used: &&Range<u16>| used.start < load.registers.end && load.registers.start < used.end;
            let used = hazards.reads.iter().chain(writes).find(overlaps)?;
            Some(Early {
                register: used.start.max(load.registers.start),
                queue: load.queue,
                load_pc: load.pc,
            })
        })
    }

    #[inline]
    pub fn retire(&mut self, hazards: &Hazards, site: &Site) {
        if let Some(wait) = &hazards.wait {
            self.outstanding.retain(|load| {
                let later = self.counted[load.queue as usize] - load.position;
                let covers = |allowed: Option<u8>| allowed.is_some_and(|allowed| later >= allowed.into());
                !match load.queue {
                    Queue::Vector => covers(wait.vm),
                    Queue::Lds => covers(wait.lgkm) || covers(wait.ds),
                    Queue::Scalar => wait.lgkm == Some(0) || wait.km == Some(0),
                }
            });
            self.sketch = self.outstanding.iter().fold(0, |sketch, load| sketch | load.sketch);
        }
        for &queue in hazards.queues {
            self.counted[queue as usize] += 1;
            // A flat load's data comes by the queue of the memory that its addresses name.
            let in_lds = queue == Queue::Lds;
            if hazards.queues.len() == 1
                || site.accesses.iter().any(|one| (one.segment == Segment::Lds) == in_lds)
            {
                for registers in hazards.writes.iter().cloned() {
                    let sketch = hazards.written_sketch;
                    if self.sketch & sketch != 0 {
                        self.outstanding.retain(|old| old.queue != queue || old.registers != registers);
                    }
                    self.sketch |= sketch;
                    self.outstanding.push(Load {
                        sketch,
                        registers,
                        queue,
                        position: self.counted[queue as usize],
                        pc: site.pc,
                    });
                }
            }
        }
    }
}
