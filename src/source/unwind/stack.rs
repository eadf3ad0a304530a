//! One wave's call stack.

use std::cell::OnceCell;

use super::frame::{Frame, Loaded};
use super::lanes::{self, Wait, Waits};
use super::search::{LaneContext, Search};
use super::state::{RETURN_ADDRESS, Register};
use crate::amdgpu::isa::Inst;
use crate::model::{Reason, Scalar, WaveId};
use crate::target::Inspect;

/// A deeper backtrace ends here.
pub const MAX_DEPTH: usize = 1024;

/// The lanes that are running the wave's current code: EXEC, or the copy that the compiler keeps while it has
/// changed EXEC to spill a register. 0 if that is unknown.
pub fn active_lanes(gpu: &mut dyn Inspect, modules: &[Loaded], wave: WaveId) -> u64 {
    let Some(info) = gpu.wave(wave) else { return 0 };
    let spilling = innermost(gpu, modules, wave).and_then(|frame| frame.site.state.spilling);
    let mut scalar = |register| gpu.scalar(wave, register).ok().flatten().unwrap_or(0);
    let mask = match spilling.map(|spilling| spilling.saved_exec) {
        None => scalar(Scalar::Exec),
        Some(first) => scalar(Scalar::Sgpr(first)) | scalar(Scalar::Sgpr(first.saturating_add(1))) << 32,
    };
    mask & info.lane_mask()
}

fn innermost(gpu: &mut dyn Inspect, modules: &[Loaded], wave: WaveId) -> Option<Frame> {
    Frame::at(modules, shown_pc(gpu, wave)?)
}

/// The wave's PC, but for a failed assertion that of its `s_trap`. Trap handlers leave the PC after it, where the
/// function has often ended.
pub fn shown_pc(gpu: &mut dyn Inspect, wave: WaveId) -> Option<u64> {
    let (pc, info) = (gpu.scalar(wave, Scalar::Pc).ok()??, gpu.wave(wave)?);
    let has_failed = info.stop.is_some_and(|stop| stop.reason == Reason::Assert);
    let before = pc.wrapping_sub(4);
    let is_trap = |inst: Option<Inst>| inst.is_some_and(|inst| inst.opcode.operation == "s_trap");
    Some(if has_failed && gpu.instruction_at(info.lanes, before).is_ok_and(is_trap) { before } else { pc })
}

pub struct Stack {
    pub wave: WaveId,
    /// Innermost first. It stops short of the kernel where the rest cannot be known, and is empty in code that
    /// has no code object.
    pub frames: Vec<Frame>,
    /// As `active_lanes` gives them.
    pub active: u64,
    waits: OnceCell<Waits>,
}

impl Stack {
    pub fn unwind(gpu: &mut dyn Inspect, modules: &[Loaded], wave: WaveId) -> Self {
        let (mut frame, active) = (innermost(gpu, modules, wave), active_lanes(gpu, modules, wave));
        let mut stack = Self { wave, frames: Vec::new(), active, waits: OnceCell::new() };
        while let Some(found) = frame.take() {
            let (level, is_kernel) = (stack.frames.len(), found.is_kernel());
            stack.frames.push(found);
            if !is_kernel && stack.frames.len() < MAX_DEPTH {
                stack.frames[level].entry_sp = stack.search(gpu).entry_stack_pointer(level);
                let mut candidates = stack.search(gpu).return_addresses(level).into_iter();
                frame = candidates.find_map(|pc| Frame::returning_to(modules, pc));
            }
        }
        stack
    }

    pub fn is_active(&self, lane: u8) -> bool {
        self.active >> lane & 1 == 1
    }

    /// Where an inactive lane will next run, if that can be known.
    pub fn wait(&self, gpu: &mut dyn Inspect, lane: u8) -> Option<Wait> {
        self.waits(gpu).of(lane)
    }

    /// Whether `lane` is known to have entered frame `level`. If it has not, its memory there is left over.
    pub fn has_entered(&self, gpu: &mut dyn Inspect, level: usize, lane: u8) -> bool {
        self.is_active(lane) || self.waits(gpu).entered(level) >> lane & 1 == 1
    }

    /// The lanes that have entered frame `level`, if that is known of every lane.
    pub fn entered(&self, gpu: &mut dyn Inspect, level: usize) -> Option<u64> {
        self.waits(gpu).exactly_entered(level)
    }

    /// The registers that frame `level` expects back as they were, and that its callees have changed.
    pub fn to_restore(&self, modules: &[Loaded], level: usize) -> impl Iterator<Item = Register> {
        let Frame { module, address, .. } = self.frames[level];
        let is_changed = move |it: &Register| {
            self.frames[..level].iter().any(|frame| !frame.site.state.untouched().contains(*it))
        };
        let is_expected = move |it: &Register| modules[module].program.survives(address, *it);
        let is_linkage = |it: &Register| matches!(it, Register::Sgpr(n) if RETURN_ADDRESS.contains(n));
        Register::all().filter(move |it| is_changed(it) && is_expected(it) && !is_linkage(it))
    }

    fn waits(&self, gpu: &mut dyn Inspect) -> &Waits {
        self.waits.get_or_init(|| lanes::find_waits(self.search(gpu), self.active))
    }

    /// A register as frame `level` sees it, if its callees have kept it anywhere.
    pub fn register(&self, gpu: &mut dyn Inspect, level: usize, register: Register, lane: u8) -> Option<u32> {
        self.search(gpu).register(level, register, lane)
    }

    pub fn context<'a>(&'a self, gpu: &'a mut dyn Inspect, level: usize, lane: u8) -> LaneContext<'a> {
        LaneContext { search: self.search(gpu), level, lane }
    }

    fn search<'a>(&'a self, gpu: &'a mut dyn Inspect) -> Search<'a> {
        Search::new(gpu, self.wave, &self.frames, self.active)
    }
}
