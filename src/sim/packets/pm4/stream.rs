//! Follows a stream of packets through its indirect buffers, and carries each out.

use super::opcode::*;
use super::registers::Registers;
use super::transfer::{self, address};
use crate::sim::packets::engine::{Engine, Failure, Outcome, Ring};

/// A NOP with no body, though its count is the largest.
const PADDING: u32 = 0xffff_1000;
/// The bit of a header by which SET_PREDICATION may skip the packet.
const PREDICATED: u32 = 1;
/// Indirect buffers call each other to this depth.
const MAX_DEPTH: usize = 2;

#[derive(Default)]
pub struct Pm4 {
    is_graphics: bool,
    registers: Registers,
    /// What is left of each indirect buffer that has been entered, innermost last.
    buffers: Vec<std::ops::Range<u64>>,
    /// From where a graphics ring counts the offset of an indirect dispatch's grid.
    indirect_base: u64,
    skips_predicated: bool,
    /// CS_INVOCATIONS of the pipeline statistics.
    invocations: u64,
}

impl Pm4 {
    /// The default is for a compute ring.
    pub fn graphics() -> Self {
        Self { is_graphics: true, ..Self::default() }
    }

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
        let start = address(&[low & !3, high]);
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
            None => engine.words(at, count),
        };
        let header = words(at, 1)?[0];
        if header >> 30 != 3 {
            return Err(Failure::Invalid(format!(
                "{header:#010x} is not the header of a PM4 packet of type 3"
            )));
        }
        let length = if header == PADDING { 0 } else { (header >> 16 & 0x3fff) + 1 };
        let opcode =
            if header & PREDICATED != 0 && self.skips_predicated { NOP } else { (header >> 8) as u8 };
        let body = words(at.wrapping_add(4), length)?;
        let skipped = match (opcode, &body[..]) {
            (WAIT_REG_MEM, _)
                if let Some(body) = body.as_array()
                    && transfer::must_wait(body, engine)? =>
            {
                return Ok(false);
            }
            (COND_EXEC, [_, _, _, count]) if engine.load::<u32>(address(&body))? == 0 => count & 0x3fff,
            _ => 0,
        };
        let end = at.wrapping_add(4 + 4 * u64::from(length + skipped));
        match source {
            Some(ring) => ring.advance(engine, end)?,
            None => self.buffers.last_mut().into_iter().for_each(|buffer| buffer.start = end),
        }
        self.execute(opcode, &body, engine).map(|()| true)
    }

    fn execute(&mut self, opcode: u8, body: &[u32], engine: &mut Engine) -> Outcome<()> {
        match (opcode, body) {
            // A packet starts only when the launch before it has ended, and there is no data cache to flush.
            (NOP | PFP_SYNC_ME, _) | (WAIT_REG_MEM, [_, _, _, _, _, _]) | (COND_EXEC, [_, _, _, _]) => {}
            _ if GRAPHICS_STATE.contains(&opcode) => {}
            (ACQUIRE_MEM, [gfx9_control, _, _, _, _, _, later_control @ ..]) => {
                const SH_ICACHE_ACTION_ENA: u32 = 1 << 29;
                const GLI_INV: u32 = 3;
                if later_control.first().map_or(gfx9_control & SH_ICACHE_ACTION_ENA, |gcr| gcr & GLI_INV) != 0
                {
                    engine.invalidate_code();
                }
            }
            (INDIRECT_BUFFER, &[low, high, control]) => self.enter([low, high, control])?,
            (SET_PREDICATION, &[control, _, _]) => {
                const DRAW_VISIBLE: u32 = 1 << 8;
                let is_set = match control >> 16 & 7 {
                    0 => None,
                    3 => Some(engine.load::<u64>(address(&body[1..]))? != 0),
                    4 => Some(engine.load::<u32>(address(&body[1..]))? != 0),
                    _ => return Err(refuse(opcode, body)),
                };
                self.skips_predicated = is_set == Some(control & DRAW_VISIBLE == 0);
            }

            (SET_SH_REG | SET_SH_REG_INDEX, [first, values @ ..]) => self.registers.set(*first, values),
            (SET_SH_REG_PAIRS, _) => body.chunks(2).for_each(|pair| self.registers.set(pair[0], &pair[1..])),
            // The other forms read an offset from a base, or registers' numbers too.
            (LOAD_SH_REG_INDEX, &[low, _, first, count]) if low & 3 == 0 && first >> 31 == 0 => {
                self.registers.set(first, &engine.words(address(body), count & 0x3fff)?);
            }
            (SET_BASE, &[1, _, _]) => self.indirect_base = address(&body[1..]),
            (DISPATCH_DIRECT, &[x, y, z, initiator]) => self.dispatch([x, y, z], initiator, engine)?,
            (DISPATCH_INDIRECT, &[_, _, initiator]) => {
                self.dispatch(engine.load(address(body))?, initiator, engine)?
            }
            (DISPATCH_INDIRECT, &[offset, initiator]) => {
                self.dispatch(engine.load(self.indirect_base + u64::from(offset))?, initiator, engine)?;
            }

            (EVENT_WRITE, _) => self.event(body, engine)?,
            (WRITE_DATA, _) => transfer::write_data(body, engine)?,
            (RELEASE_MEM, _) if let Some(body) = body.as_array() => transfer::release_mem(body, engine)?,
            (COPY_DATA, _) if let Some(body) = body.as_array() => transfer::copy_data(body, engine)?,
            (DMA_DATA, _) if let Some(body) = body.as_array() => transfer::dma_data(body, engine)?,
            _ => return Err(refuse(opcode, body)),
        }
        Ok(())
    }

    fn dispatch(&mut self, size: [u32; 3], initiator: u32, engine: &mut Engine) -> Outcome<()> {
        let launch = self.registers.launch(size, initiator, engine);
        let items = |axis: usize| match (u64::from(launch.grid[axis]), launch.partial[axis]) {
            (groups @ 1.., partial @ 1..) => {
                (groups - 1) * u64::from(launch.block[axis]) + u64::from(partial)
            }
            (groups, _) => groups * u64::from(launch.block[axis]),
        };
        let counted = (0..3).map(items).fold(self.registers.has_statistics().into(), u64::wrapping_mul);
        self.invocations = self.invocations.wrapping_add(counted);
        engine.launch(launch)
    }

    fn event(&mut self, body: &[u32], engine: &mut Engine) -> Outcome<()> {
        const ZPASS_DONE: u32 = 0x15;
        const PIPELINESTAT_START: u32 = 0x19;
        const PIPELINESTAT_STOP: u32 = 0x1a;
        const SAMPLE_PIPELINESTAT: u32 = 0x1e;
        const PIXEL_PIPE_STAT_CONTROL: u32 = 0x38;
        match (body.first().map(|event| event & 0x3f), body.len()) {
            (Some(event @ (PIPELINESTAT_START | PIPELINESTAT_STOP)), 1) => {
                self.registers.enable_statistics(event == PIPELINESTAT_START);
            }
            // A graphics ring writes the ten counters of its other stages first.
            (Some(SAMPLE_PIPELINESTAT), 3) => {
                let counters =
                    [vec![0; if self.is_graphics { 10 } else { 0 }], vec![self.invocations]].concat();
                engine.write(address(&body[1..]), bytemuck::cast_slice(&counters))?;
            }
            // On gfx9, RADV dumps the occlusion counters before each timestamp, and never reads them.
            (_, 1) | (Some(PIXEL_PIPE_STAT_CONTROL | ZPASS_DONE), _) => {}
            _ => return Err(refuse(EVENT_WRITE, body)),
        }
        Ok(())
    }
}
