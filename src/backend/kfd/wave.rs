//! One saved wave, and what the debugger knows of it beyond its registers.
//!
//! Nothing restores a wave into a barrier: it is saved on the instruction that waits, and runs that again.
//! Run control sees such a wave past the instruction, so that a step into a barrier makes progress.

use std::collections::BTreeSet;

use crate::amdgpu::chip::Flag;
use crate::amdgpu::cwsr::SavedWave;
use crate::amdgpu::isa;
use crate::amdgpu::process::ProcessMemory;
use crate::amdgpu::trap::{self, Abi};
use crate::model::{Error, Reason, Result, Scalar, Stop, WaveInfo};
use crate::os::kfd::{self, QueueEntry};

/// Where in a queue's debugger memory the instructions of `debugger_code` lie.
const PARKING: u64 = 0;
const DISPLACED_BARRIER: u64 = 4;

/// A trap for parked waves, which never runs. Then a barrier and a breakpoint, for waves that must wait again
/// while a breakpoint hides their own barrier.
pub fn debugger_code(abi: &Abi) -> [u32; 3] {
    [abi.s_trap(trap::ASSERT), abi.barrier_wait(), abi.s_trap(trap::BREAKPOINT)]
}

/// What the wave does while its queue runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Hold,
    Run,
    /// `past_barrier`: it was saved in a barrier with its PC past the instruction, so the step ends in place.
    Step {
        from: u64,
        past_barrier: bool,
    },
}

pub struct Wave {
    pub saved: SavedWave,
    pub info: WaveInfo,
    pub queue: QueueEntry,
    pub debugger_memory: Option<u64>,
    pub intent: Intent,
    /// The runtime has been told of its stop.
    pub runtime_knows: bool,
    /// It waits, with its saved PC on the barrier's instruction.
    pub on_barrier: bool,
    /// The address of that instruction, while the PC is on the copy in `debugger_code`.
    pub displaced_from: Option<u64>,
}

impl Wave {
    /// Takes from its earlier self what the save area does not tell.
    pub fn remember(&mut self, known: &Self, abi: &Abi) {
        (self.intent, self.runtime_knows) = (known.intent, known.runtime_knows);
        (self.info.id, self.info.dispatch) = (known.info.id, known.info.dispatch);
        self.info.stop = known.info.stop.clone();
        if self.intent == Intent::Hold {
            (self.on_barrier, self.info.in_barrier) = (known.on_barrier, known.info.in_barrier);
        }
        self.displaced_from = known.displaced_from;
        self.undo_displacement(abi);
    }

    /// Moves the PC from `debugger_code` back into the program.
    pub fn undo_displacement(&mut self, abi: &Abi) {
        let Some((barrier, memory)) = self.displaced_from.take().zip(self.debugger_memory) else { return };
        // This takes back the copy's breakpoint, if the wave has got that far.
        abi.accept(&mut self.saved);
        self.on_barrier = abi.pc(&self.saved) == Some(memory + DISPLACED_BARRIER);
        self.info.in_barrier = self.on_barrier;
        abi.set_pc(&mut self.saved, if self.on_barrier { barrier } else { barrier + 4 });
    }

    pub fn saved_pc(&self, abi: &Abi) -> u64 {
        self.displaced_from.or(abi.pc(&self.saved)).unwrap_or_default()
    }

    pub fn scalar(&self, register: Scalar, abi: &Abi) -> Option<u64> {
        match register {
            Scalar::Pc => Some(self.saved_pc(abi) + if self.on_barrier { 4 } else { 0 }),
            _ => self.saved.scalar(register, abi),
        }
    }

    pub fn set_scalar(&mut self, register: Scalar, value: u64, abi: &Abi) {
        if register == Scalar::Pc && self.on_barrier {
            if self.scalar(register, abi) == Some(value) {
                return;
            }
            (self.on_barrier, self.info.in_barrier, self.displaced_from) = (false, false, None);
        }
        self.saved.set_scalar(register, value, abi);
    }

    /// Whether it waits, should the instruction at its PC be a barrier's. `has_flag` says that the chip has
    /// IN_BARRIER, which a wave loses when it is restored or enters the trap handler.
    pub fn may_wait(&self, abi: &Abi, has_flag: bool) -> bool {
        match self.intent {
            _ if self.on_barrier => false,
            Intent::Step { from, .. } => from == self.saved_pc(abi) && abi.reason(&self.saved).is_none(),
            _ => !abi.is_stopped(&self.saved) && (self.info.in_barrier || !has_flag),
        }
    }

    /// Whether it has stopped for something that it cannot try again: its PC may be well past the cause.
    pub fn has_faulted(&self) -> bool {
        let reason = self.info.stop.as_ref().map(|stop| stop.reason);
        matches!(reason, Some(Reason::Assert | Reason::FloatException | Reason::MemoryViolation))
    }

    /// What ROCr's trap handler would have told the runtime of its stop.
    pub fn exceptions(&self) -> u64 {
        self.info
            .stop
            .as_ref()
            .map_or(0, |stop| kfd::wave_exception(stop.reason, self.saved.flag(Flag::XnackError)))
    }

    /// Holds a wave that has stopped for a reason, and returns that. Any other goes on at the next resume.
    pub fn take_stop(&mut self, abi: &Abi, memory: &mut dyn ProcessMemory) -> Result<Option<Stop>> {
        let trapped = abi.is_stopped(&self.saved);
        let cause = if trapped { abi.accept(&mut self.saved) } else { None };
        let stop = match (cause, self.intent) {
            (Some(stop), _) if stop.reason != Reason::Step => stop,
            (cause, Intent::Step { from, past_barrier }) => {
                // A context save can swallow the trap of a step. So the kernel's handler takes every save of a
                // stepping wave for that trap, whether or not the instruction has run.
                let moved = cause.is_some() || past_barrier || self.saved_pc(abi) != from;
                if self.info.in_barrier || !(moved || trapped && self.may_branch(abi, from, memory)?) {
                    return Ok(None);
                }
                Stop::from(Reason::Step)
            }
            _ => return Ok(None),
        };
        (self.intent, self.info.stop) = (Intent::Hold, Some(stop.clone()));
        Ok(Some(stop))
    }

    /// Whether the instruction at `pc` can leave the PC where it is.
    fn may_branch(&self, abi: &Abi, pc: u64, memory: &mut dyn ProcessMemory) -> Result<bool> {
        let bytes = memory.read(pc..pc.saturating_add(isa::MAX_BYTES as u64))?;
        let Some(inst) = isa::decode(self.saved.chip(), self.info.lanes, &bytes) else { return Ok(true) };
        let indirect = matches!(inst.opcode.operation, "s_setpc_b64" | "s_swappc_b64");
        let target =
            inst.operand(isa::Role::Src0).filter(|_| indirect).and_then(|source| match source.place {
                isa::Place::Sgpr(low) => {
                    let half = |number| self.saved.scalar(Scalar::Sgpr(number), abi);
                    Some(half(low)? | half(low + 1)? << 32)
                }
                _ => Some(pc),
            });
        Ok(target.or(inst.branch_target(pc)) == Some(pc))
    }

    /// Edits the saved registers to carry out `intent`. Returns the debugger memory if that needs `debugger_code`.
    pub fn prepare(&mut self, abi: &Abi, breakpoints: &BTreeSet<u64>) -> Result<Option<u64>> {
        self.undo_displacement(abi);
        let memory = || {
            let missing = || Error::System("the runtime left no memory for a debugger: update ROCm".into());
            self.debugger_memory.ok_or_else(missing)
        };
        let pc = self.saved_pc(abi);
        match self.intent {
            Intent::Hold if abi.is_stopped(&self.saved) => return Ok(None),
            Intent::Hold => {
                let memory = abi.parks().then(memory).transpose()?;
                abi.stop(&mut self.saved, memory.map_or(0, |memory| memory + PARKING));
                return Ok(memory);
            }
            Intent::Run => abi.run(&mut self.saved),
            Intent::Step { .. } => abi.step(&mut self.saved),
        }
        let memory = (self.on_barrier && breakpoints.contains(&pc)).then(memory).transpose()?;
        if let Some(memory) = memory {
            abi.set_pc(&mut self.saved, memory + DISPLACED_BARRIER);
            self.displaced_from = Some(pc);
        }
        Ok(memory)
    }
}
