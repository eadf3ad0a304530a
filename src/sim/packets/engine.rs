//! What every packet processor works with: GPUVM, a ring, a clock and a queue of the device.

use bytemuck::Pod;
use nix::time::{ClockId, clock_gettime};

use crate::model::{Address, Error};
use crate::sim::asic::{Asic, ENGINES};
use crate::sim::device::Device;
use crate::sim::dispatch::{ComputeRegisters, QueueId, Scratch};

/// The rate of the timestamps that packets write.
pub const COUNTER_HZ: u64 = 100_000_000;
const CHUNK_BYTES: u64 = 1 << 16;

/// Why a queue can go no further.
#[derive(Debug)]
pub enum Failure {
    /// A packet names memory that is not mapped.
    Page(u64),
    /// Names what the simulator lacks.
    Unsupported(String),
    /// Says what is wrong with a packet.
    Invalid(String),
}

pub type Outcome<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Invalid(error.to_string())
    }
}

pub struct Engine<'a> {
    pub device: &'a mut Device,
    pub asic: &'static Asic,
    pub xccs: u32,
    pub queue: QueueId,
    /// Whether the queue's last launch is still running. Packets never overlap.
    pub busy: &'a mut bool,
    /// The ids of the events that packets have fired.
    pub interrupts: &'a mut Vec<u32>,
    pub notices: &'a mut dyn FnMut(&mut Device, Notice),
}

/// What whoever follows the program's code needs to know.
pub enum Notice<'a> {
    CodeInvalidated,
    Launching(&'a mut ComputeRegisters),
}

impl Engine<'_> {
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Outcome<()> {
        let length = self.device.memory().read(address, buffer);
        if length < buffer.len() { Err(Failure::Page(address.wrapping_add(length as u64))) } else { Ok(()) }
    }

    pub fn load<T: Pod>(&self, address: u64) -> Outcome<T> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value))?;
        // What this value announces is read after it.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        Ok(value)
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Outcome<()> {
        self.device.write(Address::global(address), bytes).or_else(|_| {
            self.read(address, &mut vec![0; bytes.len()])?;
            Err(Failure::Page(address))
        })
    }

    pub fn words(&self, address: u64, count: u32) -> Outcome<Vec<u32>> {
        let mut words = vec![0; count as usize];
        self.read(address, bytemuck::cast_slice_mut(&mut words)).map(|()| words)
    }

    pub fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Outcome<()> {
        let mut buffer = vec![0; bytes.min(CHUNK_BYTES) as usize];
        chunks(bytes).try_for_each(|(offset, length)| {
            self.read(from.wrapping_add(offset), &mut buffer[..length])?;
            self.write(to.wrapping_add(offset), &buffer[..length])
        })
    }

    /// `pattern` is a byte or a dword.
    pub fn fill(&mut self, to: u64, pattern: &[u8], bytes: u64) -> Outcome<()> {
        let chunk = pattern.repeat((bytes.min(CHUNK_BYTES) as usize).div_ceil(pattern.len()));
        chunks(bytes).try_for_each(|(offset, length)| self.write(to.wrapping_add(offset), &chunk[..length]))
    }

    /// Stores a `u32` or a `u64` in one piece, since the host may be polling it.
    pub fn store<T: Into<u64>>(&mut self, address: u64, value: T) -> Outcome<()> {
        let value = value.into();
        self.device
            .memory()
            .update(address, size_of::<T>(), |_| value)
            .map(drop)
            .ok_or(Failure::Page(address))
    }

    /// Changes a `u64`, atomically against the host.
    pub fn update(&mut self, address: u64, change: impl FnMut(u64) -> u64) -> Outcome<()> {
        self.device.memory().update(address, 8, change).map(drop).ok_or(Failure::Page(address))
    }

    pub fn invalidate_code(&mut self) {
        self.device.invalidate_code();
        (self.notices)(self.device, Notice::CodeInvalidated);
    }

    pub fn launch(&mut self, mut registers: ComputeRegisters) -> Outcome<()> {
        (self.notices)(self.device, Notice::Launching(&mut registers));
        self.device.submit(self.queue, registers)?;
        *self.busy = true;
        Ok(())
    }

    /// The scratch that a value of COMPUTE_TMPRING_SIZE describes, all of it given to the lanes.
    pub fn scratch(&self, base: u64, tmpring_size: u32, lanes: u8) -> Scratch {
        let (granule, engines) = if self.asic.fine_tmpring { (256, ENGINES) } else { (1024, 1) };
        let wave_bytes = u64::from(tmpring_size >> 12) * granule;
        let lane_bytes = (wave_bytes / u64::from(lanes)) as u32;
        Scratch { base, wave_bytes, waves: (tmpring_size & 0xfff) * engines * self.xccs, lane_bytes }
    }
}

/// The offset and length of each piece.
fn chunks(bytes: u64) -> impl Iterator<Item = (u64, usize)> {
    (0..bytes)
        .step_by(CHUNK_BYTES as usize)
        .map(move |offset| (offset, CHUNK_BYTES.min(bytes - offset) as usize))
}

/// A queue's ring. Positions in it count bytes, and never wrap.
#[derive(Clone, Copy)]
pub struct Ring {
    pub base: u64,
    /// A power of two.
    pub bytes: u64,
    /// The addresses of the two pointers, which count `unit` bytes.
    pub read_pointer: u64,
    pub write_pointer: u64,
    pub unit: u64,
}

impl Ring {
    /// Where the next packet is, if one has been written.
    ///
    /// A doorbell is a plain store that nothing can wait for. So the write pointer is polled in its place, which
    /// unlike an AQL doorbell never falls when several threads submit.
    pub(super) fn next(&self, engine: &Engine) -> Outcome<Option<u64>> {
        let read: u64 = engine.load(self.read_pointer)?;
        Ok((read < engine.load(self.write_pointer)?).then(|| read.wrapping_mul(self.unit)))
    }

    pub(super) fn address(&self, position: u64) -> u64 {
        self.base.wrapping_add(position % self.bytes)
    }

    pub(super) fn words(&self, engine: &Engine, position: u64, count: u32) -> Outcome<Vec<u32>> {
        (0..u64::from(count))
            .map(|index| engine.load(self.address(position.wrapping_add(4 * index))))
            .collect()
    }

    pub(super) fn advance(&self, engine: &mut Engine, position: u64) -> Outcome<()> {
        engine.store(self.read_pointer, position / self.unit)
    }
}

/// In nanoseconds.
pub fn system_counter() -> u64 {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

pub fn gpu_counter() -> u64 {
    system_counter() / (1_000_000_000 / COUNTER_HZ)
}

/// The value whose low half is the first word.
pub fn wide(words: &[u32]) -> u64 {
    u64::from(words[0]) | u64::from(words[1]) << 32
}

/// The test of PM4's and SDMA's waits, by the low three bits of `function`.
pub fn compare(function: u32, value: u32, reference: u32) -> bool {
    match function & 7 {
        1 => value < reference,
        2 => value <= reference,
        3 => value == reference,
        4 => value != reference,
        5 => value >= reference,
        6 => value > reference,
        _ => true,
    }
}
