//! The fast path's addresses: one base for the wave, and 32 bits for each lane.

use super::address::{Addressing, PerLane};
use super::buffer::Buffer;
use crate::model::{PRIVATE_APERTURE, SHARED_APERTURE, translated};
use crate::sim::exec::access::Segment;
use crate::sim::exec::host::Vectors;
use crate::sim::exec::operand::{Column, LANE_BITS, Register};
use crate::sim::wave::{Row, Wave, slot};

pub const PAGE: u32 = 4096;

/// Offsets stay below this, so that adding an immediate or a size to one cannot wrap.
const LIMIT: u32 = 0xfff0_0000;

/// No lane has so much scratch.
const SCRATCH_LIMIT: u32 = 1 << 22;

pub struct Offsets {
    /// Scratch is already swizzled. A lane that takes no part repeats the offset of one that does.
    rows: [Row; 2],
    halves: usize,
    /// Those that take part: active, and within a buffer's range.
    pub lanes: u64,
    pub segment: Segment,
    /// In GPUVM, a multiple of `PAGE`.
    pub base: u64,
    pub vectors: Vectors,
}

impl Offsets {
    #[inline(always)]
    pub fn new(wave: &Wave, vectors: Vectors) -> Self {
        Self {
            rows: [Row::ZERO; 2],
            halves: wave.halves(),
            lanes: wave.exec(),
            segment: Segment::Lds,
            base: 0,
            vectors,
        }
    }

    #[inline(always)]
    pub fn column(&self) -> &Column {
        bytemuck::cast_ref(&self.rows)
    }

    #[inline(always)]
    fn rows(&self) -> &[Row] {
        &self.rows[..self.halves.min(2)]
    }

    /// The lanes, active or not, whose offsets pass a test.
    #[inline(always)]
    pub fn lanes_where(&self, test: impl Fn(u32) -> bool) -> u64 {
        let mut all = 0;
        for (half, row) in self.rows().iter().enumerate() {
            let mask = self.vectors.lanes_where(
                #[inline(always)]
                |lane| test(row.0[lane]),
            );
            all |= u64::from(mask) << (half * Row::LANES);
        }
        all
    }

    /// The least of a function of the offsets.
    #[inline(always)]
    pub fn least(&self, of: impl Fn(u32) -> u32) -> u32 {
        let mut least = u32::MAX;
        for row in self.rows() {
            for &offset in &row.0 {
                least = least.min(of(offset));
            }
        }
        least
    }

    /// The greatest of a function of the offsets. One with an `if` would not be vectorised.
    #[inline(always)]
    pub fn greatest(&self, of: impl Fn(u32) -> u32) -> u32 {
        let mut greatest = 0;
        for row in self.rows() {
            for &offset in &row.0 {
                greatest = greatest.max(of(offset));
            }
        }
        greatest
    }

    /// `change` also gets the lane's number.
    #[inline(always)]
    fn change(&mut self, change: impl Fn(u32, u32) -> u32) {
        for (half, row) in self.rows.iter_mut().enumerate().take(self.halves) {
            for (lane, offset) in row.0.iter_mut().enumerate() {
                *offset = change(*offset, (half * Row::LANES + lane) as u32);
            }
        }
    }

    /// Keeps the lanes that take no part from spoiling tests that are made on all.
    #[inline(always)]
    fn fill_in(&mut self) {
        if self.lanes.count_ones() as usize == self.halves * Row::LANES {
            return;
        }
        let stand_in = self.column()[self.lanes.trailing_zeros() as usize % 64];
        for (half, row) in self.rows.iter_mut().enumerate().take(self.halves) {
            let lanes = (self.lanes >> (half * Row::LANES)) as u32;
            for (offset, bit) in row.0.iter_mut().zip(&LANE_BITS) {
                *offset = if lanes & bit == 0 { stand_in } else { *offset };
            }
        }
    }

    #[inline(always)]
    fn read(&mut self, wave: &Wave, register: Option<Register>) {
        let Some(register) = register else { return };
        self.rows[0] = *register.row(wave, 0);
        if self.halves == 2 {
            self.rows[1] = *register.row(wave, 1);
        }
        self.fill_in();
    }

    #[inline(always)]
    fn read_per_lane(&mut self, wave: &Wave, per_lane: PerLane) -> Option<()> {
        match per_lane {
            PerLane::Nothing => {}
            PerLane::Offset(register) => self.read(wave, Some(register)),
            PerLane::Index(register, size) => {
                self.read(wave, Some(register));
                (u64::from(self.greatest(|index| index)) * u64::from(size) < 1 << 31).then_some(())?;
                self.change(|index, _| index * size);
            }
            PerLane::Pointer(_) | PerLane::Number(_) => return None,
        }
        Some(())
    }

    /// The high dword of a pointer, if all lanes agree on it. The low ones become the offsets.
    #[inline(always)]
    fn read_pointer(&mut self, wave: &Wave, pointer: Register) -> Option<u64> {
        let high = pointer.plus(1).read(wave)[self.lanes.trailing_zeros() as usize];
        self.read(wave, Some(pointer.plus(1)));
        (self.greatest(|other| other ^ high) == 0).then_some(())?;
        self.read(wave, Some(pointer));
        Some(u64::from(high) << 32)
    }

    #[inline(always)]
    fn in_gpuvm(&mut self, base: u64, segment: Segment) -> Option<()> {
        // The whole reach must be translated alike.
        let (base, last) = (translated(base)?, translated(base.wrapping_add(u32::MAX.into()))?);
        (last > base && self.greatest(|offset| offset) < LIMIT).then_some(())?;
        let within = base as u32 % PAGE;
        self.change(|offset, _| offset + within);
        (self.segment, self.base) = (segment, base - u64::from(within));
        Some(())
    }

    /// `None` if an access lies across two dwords of scratch, which are not adjacent.
    #[inline(always)]
    fn in_scratch(&mut self, base: u64, displacement: u32, bytes: u32) -> Option<()> {
        let (bad_bits, shift) = (!(SCRATCH_LIMIT - 1) | (bytes.min(4) - 1), 4 + self.halves as u32);
        (self.greatest(|offset| offset.wrapping_add(displacement) & bad_bits) == 0).then_some(())?;
        self.change(|offset, lane| {
            let offset = offset.wrapping_add(displacement);
            (offset & !3) << shift | lane << 2 | offset & 3
        });
        self.fill_in();
        self.in_gpuvm(base, Segment::Private { base })
    }

    #[inline(always)]
    fn in_buffer(&mut self, wave: &Wave, buffer: &Buffer, bytes: u32) -> Option<()> {
        let descriptor = buffer.descriptor(wave);
        self.read(wave, buffer.offset);
        if let Some((base, frame)) = buffer.as_scratch(&descriptor, wave) {
            return self.in_scratch(base, buffer.immediate.wrapping_add(frame), bytes);
        }
        (buffer.index.is_none() && !descriptor.adds_lane && descriptor.wide_size.is_none()).then_some(())?;
        self.change(|offset, _| offset.wrapping_add(buffer.immediate));
        let end = descriptor.raw_end();
        if u64::from(self.greatest(|offset| offset)) + u64::from(bytes) > end.into() {
            // Lanes that are partly in range are for the general path.
            let inside = self.lanes_where(|offset| end.saturating_sub(offset) >= bytes);
            (end != u32::MAX && inside == self.lanes_where(|offset| offset < end)).then_some(())?;
            self.lanes &= inside;
            self.fill_in();
        }
        self.in_gpuvm(descriptor.base + u64::from(buffer.scalar_offset.word(wave)), Segment::Global)
    }

    /// For a wave with active lanes. An LDS instruction's immediate offsets are left out. `None` for addresses
    /// that do not have this form.
    #[inline(always)]
    pub fn resolve(&mut self, wave: &Wave, addressing: &Addressing, bytes: u32) -> Option<()> {
        let scratch = wave.pair(slot::FLAT_SCRATCH);
        let base = match *addressing {
            Addressing::Lds { per_lane: PerLane::Offset(address), .. } => {
                self.read(wave, Some(address));
                return Some(());
            }
            Addressing::Lds { .. } => return None,
            Addressing::Buffer(ref buffer) => return self.in_buffer(wave, buffer, bytes),
            Addressing::Scratch { per_lane, base, offset } => {
                self.read_per_lane(wave, per_lane)?;
                return self.in_scratch(scratch, base.word(wave).wrapping_add(offset as u32), bytes);
            }
            Addressing::Global { per_lane: PerLane::Pointer(pointer), offset, .. } => {
                self.read_pointer(wave, pointer)?.wrapping_add_signed(offset)
            }
            Addressing::Global { per_lane, base, offset } => {
                self.read_per_lane(wave, per_lane)?;
                base.pair(wave).wrapping_add_signed(offset)
            }
            Addressing::Flat { per_lane, offset, scratch_holds_lane, .. } => {
                let PerLane::Pointer(pointer) = per_lane else { return None };
                let (high, step) = (self.read_pointer(wave, pointer)?, offset as i32);
                // A carry might take a lane into an aperture or out of one.
                (self.greatest(|low| (low.overflowing_add_signed(step).1).into()) == 0).then_some(())?;
                self.change(|low, _| low.wrapping_add_signed(step));
                match high {
                    SHARED_APERTURE => return Some(()),
                    PRIVATE_APERTURE if !scratch_holds_lane => return self.in_scratch(scratch, 0, bytes),
                    _ => high,
                }
            }
        };
        self.in_gpuvm(base, Segment::Global)
    }
}
