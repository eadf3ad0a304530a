//! The packets that write, copy and wait for memory.

use super::opcode::{self, refuse};
use crate::model::canonical;
use crate::sim::packets::engine::{Engine, Outcome, compare, gpu_counter, wide};

/// Drivers leave an address's sign in its top bits.
pub fn address(words: &[u32]) -> u64 {
    canonical(wide(words))
}

pub fn write_data(body: &[u32], engine: &mut Engine) -> Outcome<()> {
    match body {
        // Destinations 1, 2 and 5 are memory, and bit 16 keeps the address from rising.
        [control, _, _, words @ ..] if matches!(control >> 8 & 0x10f, 1 | 2 | 5) => {
            engine.write(address(&body[1..]), bytemuck::cast_slice(words))
        }
        _ => Err(refuse(opcode::WRITE_DATA, body)),
    }
}

pub fn release_mem(body: &[u32; 7], engine: &mut Engine) -> Outcome<()> {
    let (control, to) = (body[1], address(&body[2..]));
    match control >> 29 {
        0 => {}
        1 => engine.store(to, body[4])?,
        2 => engine.store(to, wide(&body[4..]))?,
        3 => engine.store(to, gpu_counter())?,
        _ => return Err(refuse(opcode::RELEASE_MEM, body)),
    }
    engine.interrupts.extend(matches!(control >> 24 & 7, 1 | 2 | 4).then_some(body[6]));
    Ok(())
}

/// Copies one or two dwords to memory.
pub fn copy_data(body: &[u32; 5], engine: &mut Engine) -> Outcome<()> {
    const COUNT_SEL: u32 = 1 << 16;
    let (control, mut value) = (body[0], [0; 8]);
    let bytes = if control & COUNT_SEL == 0 { 4 } else { 8 };
    match (control & 0xf, control >> 8 & 0xf) {
        (1 | 2, 1 | 2 | 5) => engine.read(address(&body[1..]), &mut value[..bytes])?,
        (5, 1 | 2 | 5) => value = wide(&body[1..]).to_le_bytes(),
        (9, 1 | 2 | 5) => value = gpu_counter().to_le_bytes(),
        _ => return Err(refuse(opcode::COPY_DATA, body)),
    }
    engine.write(address(&body[3..]), &value[..bytes])
}

pub fn dma_data(body: &[u32; 6], engine: &mut Engine) -> Outcome<()> {
    const DATA: u32 = 2;
    const NOWHERE: u32 = 2;
    let (control, to, bytes) = (body[0], address(&body[3..]), u64::from(body[5] & 0x3ff_ffff));
    // Selections 0 and 3 are memory. The last word's next four bits ask for registers, or for addresses that stay.
    match (control >> 29 & 3, control >> 20 & 3, body[5] >> 26 & 0xf) {
        // A prefetch.
        (_, NOWHERE, _) => Ok(()),
        (0 | 3, 0 | 3, 0) => engine.copy(address(&body[1..]), to, bytes),
        (DATA, 0 | 3, 0) => engine.fill(to, &body[1].to_le_bytes(), bytes),
        _ => Err(refuse(opcode::DMA_DATA, body)),
    }
}

/// A wait on a register flushes the HDP, a cache that the simulator lacks.
pub fn must_wait(&[control, low, high, reference, mask, _]: &[u32; 6], engine: &Engine) -> Outcome<bool> {
    const MEM_SPACE: u32 = 1 << 4;
    if control & MEM_SPACE == 0 {
        return Ok(false);
    }
    Ok(!compare(control, engine.load::<u32>(address(&[low & !3, high]))? & mask, reference))
}
