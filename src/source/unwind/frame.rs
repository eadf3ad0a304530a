//! One frame of a call stack, and the code objects that frames are in.

use std::ops::Range;
use std::rc::Rc;

use super::program::{Program, Site};
use super::state::{Base, STACK_POINTER};
use crate::model::canonical;

/// Both kinds of call instruction are one dword.
pub const CALL_BYTES: u64 = 4;

pub struct Loaded {
    pub program: Program,
    pub load_bias: u64,
}

impl Loaded {
    /// Whether any of its code is in this range of GPUVM.
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.program.object.code().any(|(address, bytes)| {
            let start = canonical(address.wrapping_add(self.load_bias));
            start <= canonical(range.end.wrapping_sub(1))
                && canonical(range.start) < start + bytes.len() as u64
        })
    }
}

pub struct Frame {
    /// In GPUVM. For an outer frame, the return address.
    pub pc: u64,
    /// The index of its `Loaded`, and the ELF address of its function.
    pub module: usize,
    pub function: u64,
    /// The ELF address of its instruction. For an outer frame, that is the call.
    pub address: u64,
    pub load_bias: u64,
    pub(super) site: Rc<Site>,
    /// The stack pointer that its function was entered with.
    pub(super) entry_sp: Option<u32>,
}

impl Frame {
    /// The innermost frame of a wave at `pc`.
    pub fn at(modules: &[Loaded], pc: u64) -> Option<Self> {
        modules.iter().enumerate().rev().find_map(|(module, &Loaded { ref program, load_bias })| {
            let address = canonical(pc.wrapping_sub(load_bias));
            program.object.function_at(address)?;
            let site = program.site(address)?;
            Some(Self { pc, module, function: site.function, address, load_bias, site, entry_sp: None })
        })
    }

    /// The frame that a call returns to at `pc`, if one does.
    pub fn returning_to(modules: &[Loaded], pc: u64) -> Option<Self> {
        let call = Self::at(modules, pc.wrapping_sub(CALL_BYTES)).filter(|frame| frame.site.is_call)?;
        Some(Self { pc, ..call })
    }

    pub fn is_kernel(&self) -> bool {
        self.site.frame_base == Base::Zero
    }

    /// What the stack pointer grows by for one byte of each lane.
    pub fn stack_scale(&self) -> u32 {
        self.site.stack_scale
    }

    /// Where its variables start in each lane's private memory.
    pub(super) fn base(&self) -> Option<u32> {
        self.private_address(self.site.frame_base)
    }

    pub(super) fn private_address(&self, base: Base) -> Option<u32> {
        let scaled = match base {
            Base::Zero => 0,
            Base::Entry(STACK_POINTER) => self.entry_sp?,
            Base::Aligned(power) => self.entry_sp?.checked_next_multiple_of(1 << power)?,
            Base::Entry(_) | Base::Code => return None,
        };
        Some(scaled / self.site.stack_scale)
    }
}
