//! One wave's call stack, and the registers of its outer frames.

use std::ops::Range;
use std::rc::Rc;

use super::program::{Program, Site};
use super::state::{Base, Holder, RETURN_ADDRESS, Register, STACK_POINTER};
use crate::model::{Address, Scalar, Space, WaveId, canonical};
use crate::target::Inspect;

/// A deeper backtrace ends here.
pub const MAX_DEPTH: usize = 1024;
/// How many places one question may look in.
const FUEL: usize = 4 * MAX_DEPTH;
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
    site: Rc<Site>,
    /// The stack pointer that its function was entered with.
    entry_sp: Option<u32>,
}

impl Frame {
    fn new(modules: &[Loaded], pc: u64, instruction: u64) -> Option<Self> {
        modules.iter().enumerate().rev().find_map(|(module, loaded)| {
            let address = canonical(instruction.wrapping_sub(loaded.load_bias));
            loaded.program.object.function_at(address)?;
            let site = loaded.program.site(address)?;
            Some(Self { pc, module, function: site.function, site, entry_sp: None })
        })
    }

    fn innermost(gpu: &mut dyn Inspect, modules: &[Loaded], wave: WaveId) -> Option<Self> {
        let pc = gpu.scalar(wave, Scalar::Pc).ok()??;
        Self::new(modules, pc, pc)
    }

    /// The frame that a call returns to at `pc`, if one does.
    pub fn returning_to(modules: &[Loaded], pc: u64) -> Option<Self> {
        Self::new(modules, pc, pc.wrapping_sub(CALL_BYTES)).filter(|frame| frame.site.is_call)
    }

    pub fn is_kernel(&self) -> bool {
        self.site.frame_base == Base::Zero
    }

    /// Where its variables start in each lane's private memory.
    pub fn base(&self) -> Option<u32> {
        self.private_address(self.site.frame_base)
    }

    fn private_address(&self, base: Base) -> Option<u32> {
        let scaled = match base {
            Base::Zero => 0,
            Base::Entry(STACK_POINTER) => self.entry_sp?,
            Base::Aligned(power) => self.entry_sp?.checked_next_multiple_of(1 << power)?,
            Base::Entry(_) | Base::Code => return None,
        };
        Some(scaled / self.site.stack_scale)
    }
}

/// The lanes that are running the wave's current code: EXEC, or the copy that the compiler keeps while it has
/// changed EXEC to spill a register. 0 if that is unknown.
pub fn active_lanes(gpu: &mut dyn Inspect, modules: &[Loaded], wave: WaveId) -> u64 {
    let Some(info) = gpu.wave(wave) else { return 0 };
    let spilling = Frame::innermost(gpu, modules, wave).and_then(|frame| frame.site.state.spilling);
    let mut scalar = |register| gpu.scalar(wave, register).ok().flatten().unwrap_or(0);
    let mask = match spilling.map(|spilling| spilling.saved_exec) {
        None => scalar(Scalar::Exec),
        Some(first) => scalar(Scalar::Sgpr(first)) | scalar(Scalar::Sgpr(first.saturating_add(1))) << 32,
    };
    mask & info.lane_mask()
}

pub struct Stack {
    pub wave: WaveId,
    /// Innermost first. It stops short of the kernel where the rest cannot be known, and is empty in code that
    /// has no code object.
    pub frames: Vec<Frame>,
    /// As `active_lanes` gives them.
    pub active: u64,
}

impl Stack {
    pub fn unwind(gpu: &mut dyn Inspect, modules: &[Loaded], wave: WaveId) -> Self {
        let (mut frame, active) = (Frame::innermost(gpu, modules, wave), active_lanes(gpu, modules, wave));
        let mut stack = Self { wave, frames: Vec::new(), active };
        while let Some(found) = frame.take() {
            let (level, is_kernel) = (stack.frames.len(), found.is_kernel());
            stack.frames.push(found);
            if !is_kernel && stack.frames.len() < MAX_DEPTH {
                let sp = stack.search(gpu).on_entry(level, Register::Sgpr(STACK_POINTER), 0);
                stack.frames[level].entry_sp = only(&sp);
                frame = stack.caller(gpu, modules, level);
            }
        }
        stack
    }

    /// Of the values that the return address may have, the first that follows a call.
    fn caller(&self, gpu: &mut dyn Inspect, modules: &[Loaded], level: usize) -> Option<Frame> {
        let [lows, highs] = RETURN_ADDRESS.map(|n| self.search(gpu).on_entry(level, Register::Sgpr(n), 0));
        (lows.iter())
            .flat_map(|&low| highs.iter().map(move |&high| u64::from(high) << 32 | u64::from(low)))
            .find_map(|pc| Frame::returning_to(modules, pc))
    }

    /// Whether `lane` is known to have stayed out of frame `level`, so that its memory there is left over.
    pub fn is_outside(&self, level: usize, lane: u8) -> bool {
        self.active >> lane & 1 == 0 && self.frames[..=level].iter().all(|frame| frame.site.is_converged)
    }

    /// A register as frame `level` sees it, if its callees have kept it anywhere.
    pub fn register(&self, gpu: &mut dyn Inspect, level: usize, register: Register, lane: u8) -> Option<u32> {
        let mut search = self.search(gpu);
        if level == 0 { search.live(register, lane) } else { only(&search.now(level, register, lane)) }
    }

    fn search<'a>(&'a self, gpu: &'a mut dyn Inspect) -> Search<'a> {
        Search { stack: self, gpu, fuel: FUEL }
    }
}

fn only(values: &[u32]) -> Option<u32> {
    values.first().copied().filter(|first| values.iter().all(|value| value == first))
}

/// Looks for a value through the frames. Its answers list every value that the wave's state allows, the
/// likeliest first: a callee saves only the lanes that enter it, and which those were is not on record.
struct Search<'a> {
    stack: &'a Stack,
    gpu: &'a mut dyn Inspect,
    fuel: usize,
}

impl Search<'_> {
    fn live(&mut self, register: Register, lane: u8) -> Option<u32> {
        match register {
            Register::Sgpr(n) => {
                self.gpu.scalar(self.stack.wave, Scalar::Sgpr(n)).ok()?.map(|value| value as u32)
            }
            Register::Vector(vector) => self.gpu.vector(self.stack.wave, vector).ok()?.get(lane),
        }
    }

    /// A register's value in frame `level`, at its current instruction.
    fn now(&mut self, level: usize, register: Register, lane: u8) -> Vec<u32> {
        self.fuel = self.fuel.saturating_sub(1);
        match (level, register) {
            _ if self.fuel == 0 => Vec::new(),
            (0, _) => Vec::from_iter(self.live(register, lane)),
            // The call itself overwrote these.
            (_, Register::Sgpr(n)) if RETURN_ADDRESS.contains(&n) => Vec::new(),
            (_, Register::Sgpr(STACK_POINTER)) => Vec::from_iter(self.stack.frames[level - 1].entry_sp),
            _ => self.on_entry(level - 1, register, lane),
        }
    }

    fn held(&mut self, level: usize, holder: Holder, lane: u8) -> Vec<u32> {
        match holder {
            Holder::Register(vector) => self.now(level, Register::Vector(vector), lane),
            Holder::Slot(slot) => {
                let space = Space::Private(self.stack.wave, lane);
                let bytes = self.stack.frames[level].private_address(slot.base).and_then(|base| {
                    self.gpu.read_array(Address { space, offset: base.wrapping_add(slot.offset).into() }).ok()
                });
                Vec::from_iter(bytes.map(u32::from_le_bytes))
            }
        }
    }

    /// What a register held when the function of frame `level` was entered.
    fn on_entry(&mut self, level: usize, register: Register, lane: u8) -> Vec<u32> {
        let state = &self.stack.frames[level].site.state;
        let less = |values: Vec<u32>, offset| values.iter().map(|value| value.wrapping_sub(offset)).collect();
        let mut values =
            if state.untouched().contains(register) { self.now(level, register, lane) } else { Vec::new() };
        let wanted = match register {
            Register::Sgpr(n) => Some(Base::Entry(n)),
            Register::Vector(_) => None,
        };
        for (n, value) in state.sgprs().filter(|(_, value)| Some(value.base) == wanted) {
            if values.is_empty() {
                values = less(self.now(level, Register::Sgpr(n), 0), value.offset);
            }
        }
        for (holder, content) in state.holders() {
            if !values.is_empty() {
                break;
            }
            let mut spills = content.lanes.iter().filter_map(|(&lane, value)| Some((lane, (*value)?)));
            if let Some((lane, value)) = spills.find(|(_, value)| Some(value.base) == wanted) {
                values = less(self.held(level, holder, lane), value.offset);
            } else if content.entry.map(Register::Vector) == Some(register)
                && !content.lanes.contains_key(&lane)
            {
                if content.active_only && self.stack.active >> lane & 1 == 0 {
                    values = self.now(level, register, lane);
                }
                values.extend(self.held(level, holder, lane));
            }
        }
        values
    }
}
