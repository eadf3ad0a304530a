//! The COMPUTE_* registers that packets set, and the launch that they describe.

use crate::model::canonical;
use crate::sim::dispatch::ComputeRegisters;
use crate::sim::packets::engine::{Engine, wide};

/// Where COMPUTE_DISPATCH_INITIATOR is among the SH registers. The others are counted from it.
const FIRST_COMPUTE_REGISTER: usize = 0x200;
const START: usize = 0x04;
const NUM_THREAD: usize = 0x07;
const PIPELINESTAT_ENABLE: usize = 0x0a;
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

pub struct Registers([u32; REGISTERS]);

impl Default for Registers {
    fn default() -> Self {
        let mut registers = Self([0; REGISTERS]);
        registers.enable_statistics(true);
        registers
    }
}

impl Registers {
    /// Sets SH registers, from the one that the low half of `first` names. Those of graphics stages are dropped.
    pub fn set(&mut self, first: u32, values: &[u32]) {
        for (number, &value) in ((first & 0xffff) as usize..).zip(values) {
            let register = self.0.get_mut(number.wrapping_sub(FIRST_COMPUTE_REGISTER));
            register.into_iter().for_each(|register| *register = value);
        }
    }

    pub fn enable_statistics(&mut self, enable: bool) {
        self.0[PIPELINESTAT_ENABLE] = enable.into();
    }

    pub fn has_statistics(&self) -> bool {
        self.0[PIPELINESTAT_ENABLE] & 1 != 0
    }

    pub fn launch(&self, size: [u32; 3], initiator: u32, engine: &Engine) -> ComputeRegisters {
        let (registers, has) = (&self.0, |bit| initiator & bit != 0);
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
        // Before scratch was architected, drivers passed its address in the first user SGPRs.
        let scratch_base = if engine.device.spec().architected_scratch {
            wide(&registers[DISPATCH_SCRATCH_BASE..]) << 8
        } else {
            wide(&registers[USER_DATA..])
        };
        ComputeRegisters {
            program: canonical(wide(&registers[PGM..]) << 8),
            resources,
            user_data: registers[USER_DATA..].into(),
            wave32: has(CS_W32_EN),
            block,
            partial,
            start,
            grid: [0, 1, 2].map(|axis| end[axis].saturating_sub(start[axis])),
            lds_bytes: lds_size * engine.device.spec().lds_granule,
            scratch: engine.scratch(canonical(scratch_base), tmpring_size, lanes),
            ..ComputeRegisters::default()
        }
    }
}
