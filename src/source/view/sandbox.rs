//! Runs one function on one lane, in the simulator's interpreter, against a copy of a wave's memory.
//!
//! The wave itself does not move, so it needs no spare registers or scratch, and may be a live GPU's or a dump's.
//! What the function stores is written back only if it returns.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::slot::execute;
use crate::amdgpu::isa;
use crate::model::{Address, Error, Focus, HwReg, Result, Scalar, Space, Vector, canonical};
use crate::sim::exec::{Memory, Op, Outcome, Segment, swizzle};
use crate::sim::wave::Wave;
use crate::source::work_item::Launch;
use crate::target::Inspect;

const MAX_INSTRUCTIONS: usize = 5_000_000;
/// For each lane, beyond the wave's own scratch.
const STACK_BYTES: usize = 96 << 10;
/// GPUVM is copied in pieces of this size, to which runtimes align their allocations.
const CHUNK_BYTES: u64 = 256;
/// Addresses at the top of GPUVM's lower half, which no process maps.
const SCRATCH: u64 = 0x7fff_f000_0000;
const PACKET: u64 = SCRATCH - CHUNK_BYTES;
const RETURN_ADDRESS: u64 = PACKET - 4;

pub struct Sandbox {
    focus: Focus,
    wave: Wave,
    memory: Copies,
    /// The lane's private memory and the workgroup's LDS, as they were found.
    private: Vec<u8>,
    lds: Vec<u8>,
    /// The end of what is in use of the lane's private memory.
    stack_top: usize,
}

struct Copies {
    /// Each chunk as it is now, and as it was found.
    chunks: BTreeMap<u64, [Vec<u8>; 2]>,
    scratch: Vec<u8>,
    lds: Vec<u8>,
}

impl Memory for Copies {
    fn readable(&self, address: u64, bytes: usize) -> Option<&[u8]> {
        let rest = match address.checked_sub(SCRATCH).filter(|offset| *offset < self.scratch.len() as u64) {
            Some(offset) => &self.scratch[offset as usize..],
            None => self.chunks.get(&(address & !(CHUNK_BYTES - 1)))?[0]
                .get((address % CHUNK_BYTES) as usize..)?,
        };
        Some(&rest[..bytes.min(rest.len())]).filter(|found| !found.is_empty())
    }

    fn writable(&mut self, address: u64, bytes: usize) -> Option<&mut [u8]> {
        let length = self.readable(address, bytes)?.len();
        let rest = match address.checked_sub(SCRATCH).filter(|offset| *offset < self.scratch.len() as u64) {
            Some(offset) => &mut self.scratch[offset as usize..],
            None => &mut self.chunks.get_mut(&(address & !(CHUNK_BYTES - 1)))?[0]
                [(address % CHUNK_BYTES) as usize..],
        };
        Some(&mut rest[..length])
    }

    fn lds(&self) -> &[u8] {
        &self.lds
    }

    fn lds_mut(&mut self) -> &mut [u8] {
        &mut self.lds
    }

    fn clock(&self) -> u64 {
        0
    }
}

fn refused(why: impl Into<String>) -> Error {
    Error::Refused(why.into())
}

impl Sandbox {
    /// Sets up what LLVM's calling convention gives every function. `hidden_arguments` is the offset of the kernel's
    /// hidden arguments, if it has any.
    pub fn new(gpu: &mut dyn Inspect, focus: Focus, hidden_arguments: Option<u32>) -> Result<Self> {
        let launch = Launch::of(gpu, focus.wave).ok_or_else(|| refused("the wave's dispatch is unknown"))?;
        let (info, dispatch) = (&launch.wave, &launch.dispatch);
        let position = (launch.work_item(focus.lane), info.workgroup, dispatch.block, dispatch.grid);
        let (Some([x, y, z]), Some(group), Some(block), Some(grid)) = position else {
            return Err(refused("the lane has no work-item, or its position is unknown"));
        };
        let mut read = |space, bytes: u32| {
            let found = gpu.read_up_to(Address { space, offset: 0 }, bytes as usize)?;
            Some(found)
                .filter(|it| it.len() == bytes as usize)
                .ok_or_else(|| refused("the wave's memory is unavailable"))
        };
        let private = read(Space::Private(focus.wave, focus.lane), info.private_bytes)?;
        let lds = read(Space::Lds(focus.wave), info.lds_bytes)?;

        let mut wave = Wave::new(gpu.chip(), info.lanes, 256, if gpu.chip().agprs { 256 } else { 0 });
        for register in (0..4).map(Scalar::Sgpr).chain([Scalar::Hw(HwReg::Mode)]) {
            let value = gpu
                .scalar(focus.wave, register)?
                .ok_or_else(|| refused(format!("{register} is unavailable")))?;
            wave.set_scalar(register, value);
        }
        // Where scratch is reached through the descriptor in s0 to s3, this moves it. Its base takes 48 bits.
        let descriptor = wave.pair(0) >> 48 << 48 | SCRATCH;
        let kernarg = dispatch.kernarg.unwrap_or(0);
        let hidden =
            hidden_arguments.filter(|_| kernarg != 0).map_or(0, |offset| kernarg + u64::from(offset));
        for (first, value) in
            [(0, descriptor), (4, PACKET), (8, hidden), (10, dispatch.id), (30, RETURN_ADDRESS)]
        {
            wave.set_pair(first, value);
        }
        // s15 picks the kernel's row in a table of LDS offsets. It is unknown, so a use of it must fault.
        (12..)
            .zip(group.into_iter().chain([1 << 28]))
            .for_each(|(number, value)| wave.set_word(number, value));
        // gfx12 has the workgroup's id here instead.
        wave.set_scalar(Scalar::Ttmp(9), group[0].into());
        wave.set_scalar(Scalar::Ttmp(7), (group[1] & 0xffff | group[2] << 16).into());
        wave.set_scalar(Scalar::FlatScratch, SCRATCH);
        wave.set_scalar(Scalar::Exec, 1 << focus.lane);

        // The sizes in an AQL dispatch packet, where `get_local_size` and `get_global_size` find them.
        let mut packet = vec![0; 4];
        packet.extend(block.into_iter().chain([0]).flat_map(|size| (size as u16).to_le_bytes()));
        packet.extend((0..3).flat_map(|axis| grid[axis].wrapping_mul(block[axis]).to_le_bytes()));
        let scratch = vec![0; (private.len().next_multiple_of(4) + STACK_BYTES) * usize::from(info.lanes)];
        let memory =
            Copies { chunks: [(PACKET, [packet.clone(), packet])].into(), scratch, lds: lds.clone() };
        let mut sandbox = Self { focus, wave, memory, private: private.clone(), lds, stack_top: 0 };
        sandbox.set_vgpr(31, x | y << 10 | z << 20);
        sandbox.push(&private)?;
        Ok(sandbox)
    }

    fn scratch_index(&self, offset: usize) -> usize {
        swizzle(offset as u64, self.focus.lane, self.wave.lanes()) as usize
    }

    /// Copies `bytes` to the lane's stack, and returns their private address.
    pub fn push(&mut self, bytes: &[u8]) -> Result<u32> {
        let start = self.stack_top;
        for (offset, &byte) in (start..).zip(bytes) {
            let index = self.scratch_index(offset);
            *self.memory.scratch.get_mut(index).ok_or_else(|| refused("its arguments are too large"))? = byte;
        }
        self.stack_top = (start + bytes.len()).next_multiple_of(16);
        Ok(start as u32)
    }

    pub fn vgpr(&self, number: u8) -> Option<u32> {
        self.wave.vector(Vector::Vgpr(number))?.get(usize::from(self.focus.lane)).copied()
    }

    pub fn set_vgpr(&mut self, number: u8, value: u32) {
        if let Some(lanes) = self.wave.vector_mut(Vector::Vgpr(number)) {
            lanes.fill(value);
        }
    }

    /// `stack_scale` is what the stack pointer grows by for one byte of each lane.
    pub fn call(&mut self, gpu: &mut dyn Inspect, function: u64, stack_scale: u32) -> Result<()> {
        self.wave.set_word(32, self.stack_top as u32 * stack_scale);
        self.wave.pc = function;
        let (chip, lanes, mut ops) = (gpu.chip(), self.wave.lanes(), FxHashMap::default());
        for _ in 0..MAX_INSTRUCTIONS {
            let pc = canonical(self.wave.pc);
            if pc == RETURN_ADDRESS {
                return self.write_back(gpu);
            }
            if !ops.contains_key(&pc) {
                let inst = isa::decode(chip, lanes, &gpu.read_up_to(Address::global(pc), isa::MAX_BYTES)?);
                ops.extend(inst.map(|inst| (pc, Op::new(&inst, chip, lanes))));
            }
            let outcome =
                ops.get(&pc).map_or(Outcome::Unsupported, |op| op.execute(&mut self.wave, &mut self.memory));
            let why = match outcome {
                Outcome::Next | Outcome::Sleep | Outcome::StateChanged => continue,
                Outcome::Fault(fault)
                    if fault.segment == Segment::Global && self.fetch(gpu, fault.address)? =>
                {
                    continue;
                }
                Outcome::Fault(fault) => format!("it faults on the address {:#x}", fault.address),
                Outcome::Barrier | Outcome::BarrierSignal { .. } | Outcome::BarrierWait => {
                    "it waits at a barrier".into()
                }
                Outcome::Trap(_) | Outcome::FloatException(_) => "it traps".into(),
                _ => "it has an instruction that cannot run on its own".into(),
            };
            return Err(refused(format!("{why}, at {pc:#x}")));
        }
        Err(refused(format!("it has not returned after {MAX_INSTRUCTIONS} instructions")))
    }

    /// Copies the chunk at `address`, or the next if an access runs on into it. False if there is nothing new.
    fn fetch(&mut self, gpu: &mut dyn Inspect, address: u64) -> Result<bool> {
        let first = canonical(address) & !(CHUNK_BYTES - 1);
        let Some(start) =
            [first, first + CHUNK_BYTES].into_iter().find(|it| !self.memory.chunks.contains_key(it))
        else {
            return Ok(false);
        };
        let bytes = gpu.read_up_to(Address::global(start), CHUNK_BYTES as usize)?;
        self.memory.chunks.insert(start, [bytes.clone(), bytes]);
        Ok(true)
    }

    fn write_back(&self, gpu: &mut dyn Inspect) -> Result<()> {
        let Focus { wave, lane } = self.focus;
        let private: Vec<_> =
            (0..self.private.len()).map(|offset| self.memory.scratch[self.scratch_index(offset)]).collect();
        let own = [
            (Space::Private(wave, lane), 0, &private, &self.private),
            (Space::Lds(wave), 0, &self.memory.lds, &self.lds),
        ];
        let global =
            self.memory.chunks.iter().map(|(&start, [now, found])| (Space::Global, start, now, found));
        for (space, start, now, found) in own.into_iter().chain(global) {
            let changed: Vec<_> = (0..now.len()).filter(|&index| now[index] != found[index]).collect();
            for run in changed.chunk_by(|a, b| a + 1 == *b) {
                execute(gpu)?
                    .write(Address { space, offset: start + run[0] as u64 }, &now[run[0]..][..run.len()])?;
            }
        }
        Ok(())
    }
}
