//! What each instruction does to a wave and to memory.
//!
//! Each module here has a table from an operation's name, which is the same in every generation, to what it
//! does. `Op::new` asks them once, so that running an instruction decodes nothing.

mod access;
mod alu;
mod block;
mod control;
mod cross_lane;
mod load_store;
mod matrix;
mod number;
mod operand;
mod quirks;
mod scalar;
mod shortcut;
#[cfg(test)]
mod tests;

pub use access::{Access, Direction, Fault, Memory, Segment, swizzle};
pub use block::Block;

use std::rc::Rc;

use super::wave::{Wave, slot};
use crate::amdgpu::chip::{Chip, Flag};
use crate::amdgpu::isa::{Inst, Place, Special};
use crate::model::Scalar;
use operand::Context;
use quirks::Quirks;
use shortcut::{Compiled, Needs, Shortcut};

/// How an instruction ended. Unless a variant says otherwise, the PC is on the next instruction to run.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Next,
    /// `s_barrier`: signal, then wait.
    Barrier,
    /// `s_barrier_signal` on the workgroup's barrier. With `is_first`, the caller sets SCC to whether it was.
    BarrierSignal {
        is_first: bool,
    },
    BarrierWait,
    /// `s_sleep`: a hint to run other waves.
    Sleep,
    /// `s_sendmsg` with this immediate, or the message of an `s_sendmsg_rtn`.
    Message(u16),
    /// HALT may have changed, or PRIV, or DEBUG_EN: `s_sethalt`, `s_setreg`, `s_sendmsghalt`.
    StateChanged,
    /// `s_rfe` has cleared PRIV and jumped.
    Returned,
    /// `s_endpgm`. The PC stays on it.
    End,
    /// `s_endpgm_saved`. The PC stays on it.
    EndSaved,
    /// `s_trap` with this id. The PC stays on it, and entering the handler is up to the caller.
    Trap(u8),
    /// The instruction has run, and raised enabled exceptions: bits in the order of TRAPSTS.EXCP, now set there.
    FloatException(u8),
    /// Nothing has changed, not even the PC.
    Fault(Box<Fault>),
    /// Illegal, or beyond this simulator. Nothing has changed, not even the PC.
    Unsupported,
}

/// An instruction made ready to run, for one chip and wave size. It does not depend on its address.
#[derive(Clone)]
pub struct Op {
    action: Rc<dyn Action>,
    bytes: u8,
    accesses_memory: bool,
}

impl Op {
    pub fn new(inst: &Inst, chip: &'static Chip, lanes: u8) -> Self {
        let action = prepare(inst, chip, lanes).unwrap_or_else(|| ending(|_| Outcome::Unsupported));
        Self { bytes: inst.size as u8, accesses_memory: action.accesses_memory(), action: action.into() }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.into()
    }

    /// Whether it can be part of a `Block`.
    pub fn is_straight(&self) -> bool {
        self.action.shortcut().is_some()
    }

    #[inline]
    pub fn execute(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        let pc = wave.pc;
        wave.pc = pc.wrapping_add(self.bytes.into());
        match self.action.run(wave, memory) {
            Outcome::Next => Outcome::Next,
            outcome => {
                use Outcome::{End, EndSaved, Fault, Trap, Unsupported};
                if matches!(outcome, End | EndSaved | Trap(_) | Fault(_) | Unsupported) {
                    wave.pc = pc;
                }
                outcome
            }
        }
    }

    pub fn accesses_memory(&self) -> bool {
        self.accesses_memory
    }

    /// Shows what `execute` would access, and changes nothing.
    pub fn accesses(&self, wave: &Wave, each: &mut dyn FnMut(&Access)) {
        self.action.accesses(wave, each);
    }

    /// The lanes in which `execute` would make a NaN from inputs that are not. Changes nothing.
    pub fn new_nans(&self, wave: &Wave) -> u64 {
        self.action.new_nans(wave)
    }
}

/// One instruction's behaviour, with its operands bound. It runs with the PC already past the instruction.
trait Action {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome;

    /// Only an action that neither reads nor moves the PC, and leaves MODE and the clock alone, may have one.
    fn shortcut(&self) -> Option<&Shortcut> {
        None
    }

    fn accesses_memory(&self) -> bool {
        false
    }

    fn accesses(&self, _wave: &Wave, _each: &mut dyn FnMut(&Access)) {}

    fn new_nans(&self, _wave: &Wave) -> u64 {
        0
    }
}

/// `None` for an instruction that we cannot execute.
type Prepared = Option<Box<dyn Action>>;

impl<F: Fn(&mut Wave, &mut dyn Memory) -> Outcome> Action for F {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        self(wave, memory)
    }
}

/// An action on registers that says how it ends.
fn ending(run: impl Fn(&mut Wave) -> Outcome + 'static) -> Box<dyn Action> {
    Box::new(move |wave: &mut Wave, _: &mut dyn Memory| run(wave))
}

/// An action on registers other than the PC and MODE, after which the wave goes on.
fn plain(run: impl Fn(&mut Wave) + 'static) -> Box<dyn Action> {
    let step = Compiled::portable(move |wave| {
        run(wave);
        true
    });
    Box::new(Shortcut { steps: vec![step], needs: Needs::default() })
}

fn prepare(inst: &Inst, chip: &'static Chip, lanes: u8) -> Prepared {
    let context = &Context { inst, chip, quirks: Quirks::of(chip)?, lanes };
    let tables = [
        alu::prepare,
        scalar::prepare,
        control::prepare,
        load_store::prepare,
        cross_lane::prepare,
        matrix::prepare,
    ];
    let action = tables.iter().find_map(|table| table(context))?;
    let needs_guard = context.inst.operands.iter().any(|operand| match operand.place {
        Place::Ttmp(_) => operand.is_written(),
        place => matches!(place, Place::Special(Special::SrcVccz | Special::SrcExecz)),
    });
    Some(if needs_guard { Box::new(Guarded(action)) } else { action })
}

/// Keeps two rare duties out of every other instruction's way: VCCZ and EXECZ must be computed before they are
/// read, and only a trap handler may write TTMPs.
struct Guarded(Box<dyn Action>);

impl Action for Guarded {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        wave.set_word(slot::VCCZ, (wave.lane_mask(slot::VCC) == 0).into());
        wave.set_word(slot::EXECZ, (wave.exec() == 0).into());
        let ttmps = usize::from(slot::TTMP)..usize::from(slot::TTMP + Scalar::TTMPS);
        let protected = (!wave.flag(Flag::Priv)).then_some(wave.scalars);
        let outcome = self.0.run(wave, memory);
        if let Some(before) = protected {
            wave.scalars[ttmps.clone()].copy_from_slice(&before[ttmps]);
        }
        outcome
    }

    fn accesses_memory(&self) -> bool {
        self.0.accesses_memory()
    }

    fn accesses(&self, wave: &Wave, each: &mut dyn FnMut(&Access)) {
        self.0.accesses(wave, each);
    }
}
