//! The fast path's moves between a run of bytes and the lanes that reach into it.

use super::atomic::Update;
use crate::model::lanes_in;
use crate::sim::exec::host::Vectors;
use crate::sim::exec::operand::Column;

/// So many neighbouring lanes usually reach either one element or a run of them.
pub const GROUP: usize = 16;

/// Some lanes, and where each reaches in a run of bytes: at its offset less `start`.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub offsets: &'a Column,
    pub lanes: u64,
    pub start: u32,
}

/// Consecutive registers, each with all of a wave's lanes.
pub struct Registers<'a> {
    pub values: &'a mut [u32],
    pub lanes: usize,
}

/// How a byte or a short goes into a register, or comes out of it.
#[derive(Clone, Copy)]
pub struct Narrow {
    pub signed: bool,
    pub shift: u32,
    /// The bits that a load changes.
    pub changed: u32,
}

impl Narrow {
    /// For one dword of an element of `BYTES`.
    #[inline(always)]
    fn load<const BYTES: usize>(self, element: &[u8; BYTES], dword: usize, old: u32) -> u32 {
        let mut bytes = [0; 4];
        bytes[..BYTES.min(4)].copy_from_slice(&element[4 * dword..][..BYTES.min(4)]);
        let value = u32::from_le_bytes(bytes);
        if BYTES >= 4 {
            return value;
        }
        let sign = u32::from(self.signed) << (8 * BYTES.min(4) - 1);
        old & !self.changed | (value ^ sign).wrapping_sub(sign) << self.shift & self.changed
    }

    #[inline(always)]
    fn store<const BYTES: usize>(self, element: &mut [u8; BYTES], dword: usize, value: u32) {
        let value = if BYTES >= 4 { value } else { value >> self.shift };
        element[4 * dword..][..BYTES.min(4)].copy_from_slice(&value.to_le_bytes()[..BYTES.min(4)]);
    }
}

impl Registers<'_> {
    #[inline(always)]
    fn group(&mut self, dword: usize, group: usize) -> &mut [u32; GROUP] {
        array_mut(self.values, dword * self.lanes + group * GROUP)
    }

    #[inline(always)]
    pub fn load_lane<const BYTES: usize>(&mut self, lane: usize, bytes: &[u8], narrow: Narrow) {
        for dword in 0..BYTES.div_ceil(4) {
            let value = &mut self.values[dword * self.lanes + lane];
            *value = narrow.load::<BYTES>(array(bytes, 0), dword, *value);
        }
    }

    #[inline(always)]
    pub fn store_lane<const BYTES: usize>(&self, lane: usize, bytes: &mut [u8], narrow: Narrow) {
        for dword in 0..BYTES.div_ceil(4) {
            narrow.store::<BYTES>(array_mut(bytes, 0), dword, self.values[dword * self.lanes + lane]);
        }
    }
}

#[inline(always)]
fn array<T, const N: usize>(items: &[T], start: usize) -> &[T; N] {
    items[start..start + N].try_into().expect("it has that length")
}

#[inline(always)]
fn array_mut<T, const N: usize>(items: &mut [T], start: usize) -> &mut [T; N] {
    (&mut items[start..start + N]).try_into().expect("it has that length")
}

/// Whether each offset is `step` above the one before it.
#[inline(always)]
pub fn rises(offsets: &[u32; GROUP], step: usize) -> bool {
    // Hidden from the optimiser, which would otherwise leave lane 0 out of the loop, and vectorise the rest badly.
    let (first, mut differences) = (std::hint::black_box(offsets[0]), 0);
    for (lane, &offset) in offsets.iter().enumerate() {
        differences |= offset ^ first.wrapping_add((lane * step) as u32);
    }
    differences == 0
}

impl Window<'_> {
    #[inline(always)]
    fn place(&self, lane: usize) -> usize {
        self.offsets[lane % 64].wrapping_sub(self.start) as usize
    }

    #[inline(always)]
    fn has_whole(&self, group: usize) -> bool {
        (self.lanes >> (group * GROUP)) as u16 == u16::MAX
    }

    #[inline(always)]
    fn rises(&self, group: usize, step: usize) -> bool {
        rises(array(self.offsets, group * GROUP), step)
    }

    #[inline(always)]
    pub fn load<const BYTES: usize>(
        &self,
        vectors: Vectors,
        bytes: &[u8],
        registers: &mut Registers,
        narrow: Narrow,
    ) {
        let mut scattered = self.lanes;
        for group in (0..registers.lanes.min(64) / GROUP).filter(|&group| self.has_whole(group)) {
            let bytes = &bytes[self.place(group * GROUP)..];
            if self.rises(group, BYTES) {
                let elements: [[u8; BYTES]; GROUP] = *array(bytes.as_chunks().0, 0);
                for dword in 0..BYTES.div_ceil(4) {
                    for (value, element) in registers.group(dword, group).iter_mut().zip(&elements) {
                        *value = narrow.load(element, dword, *value);
                    }
                }
            } else if self.rises(group, 0) {
                let element: [u8; BYTES] = *array(bytes, 0);
                for dword in 0..BYTES.div_ceil(4) {
                    for value in registers.group(dword, group) {
                        *value = narrow.load(&element, dword, *value);
                    }
                }
            } else {
                continue;
            }
            scattered &= !(0xffff << (group * GROUP));
        }
        if BYTES >= 4 && scattered.count_ones() > 4 {
            for dword in 0..BYTES / 4 {
                let shift = (4 * dword as u32).wrapping_sub(self.start);
                let values = registers.values[dword * registers.lanes..][..registers.lanes].as_chunks_mut().0;
                let eights = values.iter_mut().zip(self.offsets.as_chunks().0).zip(scattered.to_le_bytes());
                for ((values, offsets), lanes) in eights {
                    vectors.gather(bytes, offsets, shift, lanes, values);
                }
            }
            return;
        }
        for lane in lanes_in(scattered).map(usize::from) {
            registers.load_lane::<BYTES>(lane, &bytes[self.place(lane)..], narrow);
        }
    }

    /// Where lanes write the same byte, the highest wins.
    #[inline(always)]
    pub fn store<const BYTES: usize>(&self, bytes: &mut [u8], registers: &mut Registers, narrow: Narrow) {
        let mut scattered = self.lanes;
        for group in (0..registers.lanes.min(64) / GROUP).filter(|&group| self.has_whole(group)) {
            if scattered.trailing_zeros() as usize != group * GROUP || !self.rises(group, BYTES) {
                break;
            }
            let mut elements = [[0; BYTES]; GROUP];
            for dword in 0..BYTES.div_ceil(4) {
                for (value, element) in registers.group(dword, group).iter().zip(&mut elements) {
                    narrow.store(element, dword, *value);
                }
            }
            *array_mut(bytes[self.place(group * GROUP)..].as_chunks_mut().0, 0) = elements;
            scattered &= !(0xffff << (group * GROUP));
        }
        for lane in lanes_in(scattered).map(usize::from) {
            let place = self.place(lane);
            registers.store_lane::<BYTES>(lane, &mut bytes[place..place + BYTES], narrow);
        }
    }

    /// Lane by lane, from the lowest. Each lane's first operand is replaced by the value that it found.
    #[inline(always)]
    pub fn update<const BYTES: usize>(
        &self,
        bytes: &mut [u8],
        update: &Update,
        [first, second]: &mut [[u64; 64]; 2],
    ) {
        for lane in lanes_in(self.lanes).map(|lane| usize::from(lane) % 64) {
            let (place, mut old) = (&mut bytes[self.place(lane)..][..BYTES], [0; 8]);
            old[..BYTES].copy_from_slice(place);
            let old = u64::from_le_bytes(old);
            place.copy_from_slice(&update(old, first[lane], second[lane]).to_le_bytes()[..BYTES]);
            first[lane] = old;
        }
    }
}
