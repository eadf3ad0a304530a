//! The copy engine. The packets are those of ROCr's `sdma_registers.h`, from SDMA 4 on.

use super::engine::{Engine, Failure, Outcome, Ring, compare, gpu_counter, wide};

const NOP: u8 = 0;
const COPY: u8 = 1;
const WRITE: u8 = 2;
const FENCE: u8 = 5;
const TRAP: u8 = 6;
const POLL_REGMEM: u8 = 8;
const ATOMIC: u8 = 10;
const CONSTANT_FILL: u8 = 11;
const TIMESTAMP: u8 = 13;
const GCR: u8 = 17;

const LINEAR: u8 = 0;
const SUB_WINDOW: u8 = 4;
const GET_GLOBAL: u8 = 2;
const ADD_64: u32 = 47;
/// A count is one less than the number of bytes.
const COUNT_MASK: u32 = (1 << 30) - 1;

/// Runs the packet at the read pointer, which counts bytes. Returns whether there was one that could run.
pub fn step(ring: &Ring, engine: &mut Engine) -> Outcome<bool> {
    let Some(at) = ring.next(engine)? else { return Ok(false) };
    let [header, .., count] = ring.words(engine, at, 4)?[..] else { unreachable!("four words were read") };
    let [operation, variant, ..] = header.to_le_bytes();
    let length = match (operation, variant) {
        (NOP, _) => 1 + (header >> 16 & 0x3fff),
        (COPY, LINEAR) => 7,
        (COPY, SUB_WINDOW) => 13,
        (WRITE, LINEAR) => 5 + (count & 0xf_ffff),
        (FENCE, _) => 4,
        (TRAP, _) => 2,
        (POLL_REGMEM, 0) => 6,
        (ATOMIC, _) if header >> 25 == ADD_64 => 8,
        (CONSTANT_FILL | GCR, _) => 5,
        (TIMESTAMP, GET_GLOBAL) => 3,
        _ => {
            return Err(Failure::Unsupported(format!(
                "the SDMA packet {operation}.{variant} ({header:#010x})"
            )));
        }
    };
    let packet = ring.words(engine, at, length)?;
    let address = || wide(&packet[1..]);
    match operation {
        COPY if variant == LINEAR => {
            engine.copy(wide(&packet[3..]), wide(&packet[5..]), u64::from(packet[1] & COUNT_MASK) + 1)?;
        }
        COPY => copy_window(engine, &packet)?,
        WRITE => engine.write(address(), bytemuck::cast_slice(&packet[4..]))?,
        FENCE => engine.store(address(), packet[3])?,
        TRAP => engine.interrupts.push(packet[1] & 0xfff_ffff),
        // A poll of a register flushes the HDP, a cache that the simulator lacks.
        POLL_REGMEM if header >> 31 == 1 => {
            let value = engine.load::<u32>(address())?;
            if !compare(header >> 28, value & packet[4], packet[3]) {
                return Ok(false);
            }
        }
        ATOMIC => engine.update(address(), |value| value.wrapping_add(wide(&packet[3..])))?,
        CONSTANT_FILL => fill(engine, &packet)?,
        TIMESTAMP => engine.store(address(), gpu_counter())?,
        _ => {}
    }
    ring.advance(engine, at.wrapping_add(4 * u64::from(length))).map(|()| true)
}

/// A fill of dwords counts the bytes before its last dword.
fn fill(engine: &mut Engine, packet: &[u32]) -> Outcome<()> {
    let size = if packet[0] >> 30 == 2 { 4 } else { 1 };
    let bytes = (u64::from(packet[4] & COUNT_MASK) + 1).next_multiple_of(size);
    engine.fill(wide(&packet[1..]), &packet[3].to_le_bytes()[..size as usize], bytes)
}

/// Copies a box between two arrays of three dimensions. Sizes and pitches count elements, less one.
fn copy_window(engine: &mut Engine, packet: &[u32]) -> Outcome<()> {
    let (element, pitch_shift) = (packet[0] >> 29, engine.asic.sdma_pitch_shift);
    let position =
        |xy: u32, z: u32| [xy & 0xffff, xy >> 16, z & ((1 << (pitch_shift.min(14))) - 1)].map(u64::from);
    let pitches = |side: &[u32]| [side[3] >> pitch_shift, side[4]].map(|pitch| u64::from(pitch) + 1);
    let row = |side: &[u32], row: u64, slice: u64| {
        let ([x, y, z], [pitch, slice_pitch]) = (position(side[2], side[3]), pitches(side));
        wide(side).wrapping_add((x + (y + row) * pitch + (z + slice) * slice_pitch) << element)
    };
    let [width, height, depth] = position(packet[11], packet[12]).map(|size| size + 1);
    // Rows that do not overlap also bound the work by the memory that is mapped.
    let [pitch, slice_pitch] = pitches(&packet[6..]);
    if (height > 1 && pitch < width) || (depth > 1 && slice_pitch < (height - 1) * pitch + width) {
        return Err(Failure::Invalid("the rows that an SDMA copy writes overlap".into()));
    }
    for z in 0..depth {
        for y in 0..height {
            engine.copy(row(&packet[1..], y, z), row(&packet[6..], y, z), width << element)?;
        }
    }
    Ok(())
}
