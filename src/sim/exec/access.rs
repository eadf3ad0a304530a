//! What instructions ask of memory.

use crate::model::lanes_in;

/// The memories that one wave can reach. Scratch is part of GPUVM.
pub trait Memory {
    /// At most `bytes` from a 48-bit `address` on, and fewer where they stop being contiguous in the host. `None`
    /// if the address is not mapped.
    fn readable(&self, address: u64, bytes: usize) -> Option<&[u8]>;
    /// The same, or `None` if waves may not write there. Not all of the bytes need then be written.
    fn writable(&mut self, address: u64, bytes: usize) -> Option<&mut [u8]>;
    /// `readable` for each of some lanes, with one dynamic call for all. `None` unless each gets all of its `bytes`.
    fn gather<'a>(
        &'a self,
        base: u64,
        offsets: &[u32; 64],
        lanes: u64,
        bytes: usize,
        found: &mut [&'a [u8]; 64],
    ) -> Option<()> {
        for lane in lanes_in(lanes).map(|lane| usize::from(lane) % 64) {
            found[lane] = self.readable(base + u64::from(offsets[lane]), bytes)?.get(..bytes)?;
        }
        Some(())
    }
    /// Whether the host may use an address at the same time, so that atomics there must go through `update`.
    fn is_coherent(&self, _address: u64) -> bool {
        false
    }
    /// Atomically changes a value of 4 or 8 `bytes`, and returns the old one.
    fn update(&mut self, address: u64, bytes: usize, change: &mut dyn FnMut(u64) -> u64) -> Option<u64> {
        let (place, mut old) = (self.writable(address, bytes)?.get_mut(..bytes)?, [0; 8]);
        old[..bytes].copy_from_slice(place);
        let old = u64::from_le_bytes(old);
        place.copy_from_slice(&change(old).to_le_bytes()[..bytes]);
        Some(old)
    }
    /// The doorbell of the wave's queue.
    fn doorbell(&self) -> u32 {
        0
    }
    /// The workgroup's LDS. Beyond its end loads give zero and stores are dropped, as on hardware.
    fn lds(&self) -> &[u8];
    fn lds_mut(&mut self) -> &mut [u8];
    /// Addresses beyond the workgroup's LDS at which a store faults instead.
    fn guarded_lds(&self) -> std::ops::Range<u64> {
        0..0
    }
    /// For `s_memtime` and its like. It must never fall, and must repeat when a run is replayed.
    fn clock(&self) -> u64;
}

/// For trying an instruction that uses only registers.
pub struct NoMemory;

impl Memory for NoMemory {
    fn readable(&self, _: u64, _: usize) -> Option<&[u8]> {
        None
    }

    fn writable(&mut self, _: u64, _: usize) -> Option<&mut [u8]> {
        None
    }

    fn lds(&self) -> &[u8] {
        &[]
    }

    fn lds_mut(&mut self) -> &mut [u8] {
        &mut []
    }

    fn clock(&self) -> u64 {
        0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Global,
    Lds,
    /// Addresses are offsets into each lane's scratch, for a wave whose scratch starts at `base` in GPUVM.
    Private {
        base: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
    Atomic,
}

/// One run of bytes for each of some lanes. A scalar instruction's access is given as lane 0's.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub segment: Segment,
    pub direction: Direction,
    pub scalar: bool,
    /// Without the lanes that a buffer descriptor's range check has dropped.
    pub lanes: u64,
    pub bytes: u32,
    /// Where those bytes start among the dwords that the instruction moves for each lane.
    pub first_dword: usize,
    pub addresses: [u64; 64],
}

/// Where a byte of a lane's scratch is, from the wave's base: lanes are interleaved dword by dword.
pub fn swizzle(offset: u64, lane: u8, lanes: u8) -> u64 {
    (offset / 4 * u64::from(lanes) + u64::from(lane)) * 4 + offset % 4
}

/// An access to GPUVM that is not mapped for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub segment: Segment,
    pub direction: Direction,
    /// The lanes whose addresses are bad; 0 for a scalar instruction.
    pub lanes: u64,
    /// What the first of them accessed, within `segment`.
    pub address: u64,
}
