//! PM4 on a compute queue. The packets are those of amdgpu's `soc15d.h` and `nvd.h`.

use super::engine::{Engine, Failure, Outcome, Ring, compare, gpu_counter, wide};
use crate::sim::dispatch::ComputeRegisters;

const NOP: u8 = 0x10;
const DISPATCH_DIRECT: u8 = 0x15;
const WRITE_DATA: u8 = 0x37;
const WAIT_REG_MEM: u8 = 0x3c;
const INDIRECT_BUFFER: u8 = 0x3f;
const EVENT_WRITE: u8 = 0x46;
const RELEASE_MEM: u8 = 0x49;
const ACQUIRE_MEM: u8 = 0x58;
const SET_SH_REG: u8 = 0x76;

/// A NOP with no body, though its count is the largest.
const PADDING: u32 = 0xffff_1000;
/// Indirect buffers call each other to this depth.
const MAX_DEPTH: usize = 2;

/// Where COMPUTE_DISPATCH_INITIATOR is among the SH registers. The others are counted from it.
const FIRST_COMPUTE_REGISTER: usize = 0x200;
const START: usize = 0x04;
const NUM_THREAD: usize = 0x07;
const PGM: usize = 0x0c;
const DISPATCH_SCRATCH_BASE: usize = 0x10;
const PGM_RSRC: usize = 0x12;
const TMPRING_SIZE: usize = 0x18;
const USER_DATA: usize = 0x40;
const REGISTERS: usize = USER_DATA + 16;

/// Bits of COMPUTE_DISPATCH_INITIATOR.
const PARTIAL_TG_EN: u32 = 1 << 1;
const FORCE_START_AT_000: u32 = 1 << 2;
const USE_THREAD_DIMENSIONS: u32 = 1 << 5;
const CS_W32_EN: u32 = 1 << 15;

pub struct Pm4 {
    registers: [u32; REGISTERS],
    /// What is left of each indirect buffer that has been entered, innermost last.
    buffers: Vec<std::ops::Range<u64>>,
}

impl Default for Pm4 {
    fn default() -> Self {
        Self { registers: [0; REGISTERS], buffers: Vec::new() }
    }
}

impl Pm4 {
    pub fn is_in_buffer(&self) -> bool {
        !self.buffers.is_empty()
    }

    /// Enters the buffer that the body of an INDIRECT_BUFFER packet names.
    pub fn enter(&mut self, [low, high, control]: [u32; 3]) -> Outcome<()> {
        const CHAIN: u32 = 1 << 20;
        if control & CHAIN != 0 {
            self.buffers.pop();
        }
        if self.buffers.len() == MAX_DEPTH {
            return Err(Failure::Invalid(format!("PM4 indirect buffers nest more than {MAX_DEPTH} deep")));
        }
        let start = wide(&[low & !3, high & 0xffff]);
        self.buffers.push(start..start + 4 * u64::from(control & 0xf_ffff));
        Ok(())
    }

    /// Runs the next packet of the innermost buffer, or else of `ring`. Returns whether one could run.
    pub fn step(&mut self, ring: Option<&Ring>, engine: &mut Engine) -> Outcome<bool> {
        let (source, at) = match (self.buffers.last(), ring) {
            (Some(buffer), _) if buffer.is_empty() => return Ok(self.buffers.pop().is_some()),
            (Some(buffer), _) => (None, buffer.start),
            (None, Some(ring)) if let Some(at) = ring.next(engine)? => (Some(ring), at),
            _ => return Ok(false),
        };
        let words = |at: u64, count: u32| match source {
            Some(ring) => ring.words(engine, at, count),
            None => (0..u64::from(count)).map(|index| engine.load(at + 4 * index)).collect(),
        };
        let header = words(at, 1)?[0];
        if header >> 30 != 3 {
            return Err(Failure::Invalid(format!(
                "{header:#010x} is not the header of a PM4 packet of type 3"
            )));
        }
        let length = if header == PADDING { 0 } else { (header >> 16 & 0x3fff) + 1 };
        let (opcode, body) = ((header >> 8) as u8, words(at.wrapping_add(4), length)?);
        if must_wait(opcode, &body, engine)? {
            return Ok(false);
        }
        let end = at.wrapping_add(4 + 4 * u64::from(length));
        match source {
            Some(ring) => ring.advance(engine, end)?,
            None => self.buffers.last_mut().into_iter().for_each(|buffer| buffer.start = end),
        }
        self.execute(opcode, &body, engine).map(|()| true)
    }

    fn execute(&mut self, opcode: u8, body: &[u32], engine: &mut Engine) -> Outcome<()> {
        match (opcode, body) {
            // A packet starts only when the launch before it has ended, and there is no data cache to flush.
            (NOP, _) | (EVENT_WRITE, [_]) | (WAIT_REG_MEM, [_, _, _, _, _, _]) => {}
            (ACQUIRE_MEM, [gfx9_control, _, _, _, _, _, later_control @ ..]) => {
                const SH_ICACHE_ACTION_ENA: u32 = 1 << 29;
                const GLI_INV: u32 = 3;
                if later_control.first().map_or(gfx9_control & SH_ICACHE_ACTION_ENA, |gcr| gcr & GLI_INV) != 0
                {
                    engine.invalidate_code();
                }
            }
            (SET_SH_REG, [first, values @ ..]) => {
                for (number, &value) in ((first & 0xffff) as usize..).zip(values) {
                    let number = number.wrapping_sub(FIRST_COMPUTE_REGISTER);
                    self.registers.get_mut(number).into_iter().for_each(|register| *register = value);
                }
            }
            (DISPATCH_DIRECT, &[x, y, z, initiator]) => {
                engine.launch(self.launch([x, y, z], initiator, engine))?
            }
            (INDIRECT_BUFFER, &[low, high, control]) => self.enter([low, high, control])?,
            // Destinations 2 and 5 are memory, and bit 16 keeps the address from rising.
            (WRITE_DATA, [control, _, _, words @ ..]) if matches!(control >> 8 & 0x10f, 2 | 5) => {
                engine.write(wide(&body[1..]), bytemuck::cast_slice(words))?;
            }
            (RELEASE_MEM, &[_, control, _, _, low, high, context]) if control >> 29 <= 3 => {
                match control >> 29 {
                    1 => engine.store(wide(&body[2..]), low)?,
                    2 => engine.store(wide(&body[2..]), wide(&[low, high]))?,
                    3 => engine.store(wide(&body[2..]), gpu_counter())?,
                    _ => {}
                }
                engine.interrupts.extend(matches!(control >> 24 & 7, 1 | 2 | 4).then_some(context));
            }
            _ => {
                return Err(Failure::Unsupported(format!(
                    "the PM4 packet {opcode:#04x} with {} words",
                    body.len()
                )));
            }
        }
        Ok(())
    }

    fn launch(&self, size: [u32; 3], initiator: u32, engine: &Engine) -> ComputeRegisters {
        let (registers, has) = (&self.registers, |bit| initiator & bit != 0);
        let axes = |first: usize| [0, 1, 2].map(|axis| registers[first + axis]);
        let block = axes(NUM_THREAD).map(|threads| threads & 0xffff);
        let start = if has(FORCE_START_AT_000) { [0; 3] } else { axes(START) };
        let (mut end, mut partial) = (size, axes(NUM_THREAD).map(|threads| threads >> 16));
        for axis in 0..3 {
            if has(USE_THREAD_DIMENSIONS) {
                let threads = block[axis].max(1);
                (end[axis], partial[axis]) = (size[axis].div_ceil(threads), size[axis] % threads);
            } else if !has(PARTIAL_TG_EN) {
                partial[axis] = 0;
            }
        }
        let rsrc3 = engine.asic.rsrc3.map_or(0, |number| registers[number]);
        let resources = [registers[PGM_RSRC], registers[PGM_RSRC + 1], rsrc3];
        let (uses_scratch, lds_size) = (resources[1] & 1 != 0, resources[1] >> 15 & 0x1ff);
        let tmpring_size = if uses_scratch { registers[TMPRING_SIZE] } else { 0 };
        let lanes = if has(CS_W32_EN) { 32 } else { 64 };
        ComputeRegisters {
            program: wide(&registers[PGM..]) << 8,
            resources,
            user_data: registers[USER_DATA..].into(),
            wave32: has(CS_W32_EN),
            block,
            partial,
            start,
            grid: [0, 1, 2].map(|axis| end[axis].saturating_sub(start[axis])),
            lds_bytes: lds_size * engine.device.spec().lds_granule,
            scratch: engine.scratch(wide(&registers[DISPATCH_SCRATCH_BASE..]) << 8, tmpring_size, lanes),
            ..ComputeRegisters::default()
        }
    }
}

/// A wait on a register flushes the HDP, a cache that the simulator lacks.
fn must_wait(opcode: u8, body: &[u32], engine: &Engine) -> Outcome<bool> {
    const MEM_SPACE: u32 = 1 << 4;
    match (opcode, body) {
        (WAIT_REG_MEM, &[control, low, high, reference, mask, _]) if control & MEM_SPACE != 0 => {
            Ok(!compare(control, engine.load::<u32>(wide(&[low & !3, high]))? & mask, reference))
        }
        _ => Ok(false),
    }
}
