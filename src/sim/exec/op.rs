//! An instruction made ready to run.

use std::sync::Arc;

use super::access::{Access, Memory};
use super::action::{Action, Branch, Outcome, Prepared, Shortcut, ending};
use super::operand::Context;
use super::quirks::Quirks;
use super::{alu, control, cross_lane, load_store, lookup, matrix, scalar, scaled};
use crate::amdgpu::chip::{Chip, Flag};
use crate::amdgpu::isa::{Inst, Place, Special};
use crate::model::Scalar;
use crate::sim::wave::{Wave, slot};

/// An instruction made ready to run, for one chip and wave size. It does not depend on its address.
#[derive(Clone)]
pub struct Op {
    action: Arc<dyn Action>,
    bytes: u8,
    accesses_memory: bool,
    is_vector: bool,
}

impl Op {
    pub fn new(inst: &Inst, chip: &'static Chip, lanes: u8) -> Self {
        let action = prepare(inst, chip, lanes).unwrap_or_else(|| ending(|_| Outcome::Unsupported));
        let is_vector = !inst.opcode.mnemonic.starts_with("s_");
        Self {
            bytes: inst.size as u8,
            is_vector,
            accesses_memory: action.accesses_memory(),
            action: action.into(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.into()
    }

    /// Whether it can be part of a `Block`.
    pub fn is_straight(&self) -> bool {
        self.shortcut().is_some() || self.branch().is_some()
    }

    pub(super) fn shortcut(&self) -> Option<&Shortcut> {
        self.action.shortcut()
    }

    pub(super) fn branch(&self) -> Option<Branch> {
        self.action.branch()
    }

    #[inline]
    pub fn execute(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        let pc = wave.pc;
        wave.pc = pc.wrapping_add(self.bytes.into());
        if self.is_skipped(wave) {
            return Outcome::Next;
        }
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

    #[inline]
    pub(super) fn is_skipped(&self, wave: &Wave) -> bool {
        wave.mode.skips_vectors && self.is_vector
    }

    pub fn accesses_memory(&self) -> bool {
        self.accesses_memory
    }

    /// Shows what `execute` would access, and changes nothing.
    pub fn accesses(&self, wave: &Wave, each: &mut dyn FnMut(&Access)) {
        if !self.is_skipped(wave) {
            self.action.accesses(wave, each);
        }
    }

    /// The lanes in which `execute` would make a NaN from inputs that are not. Changes nothing.
    pub fn new_nans(&self, wave: &Wave) -> u64 {
        if self.is_skipped(wave) { 0 } else { self.action.new_nans(wave) }
    }
}

pub(super) fn prepare(inst: &Inst, chip: &'static Chip, lanes: u8) -> Prepared {
    let context = &Context { inst, chip, quirks: Quirks::of(chip)?, lanes };
    if context.quirks.unknown.iter().any(|start| context.name().starts_with(start)) {
        return None;
    }
    let tables = [
        scaled::prepare,
        alu::prepare,
        scalar::prepare,
        control::prepare,
        load_store::prepare,
        cross_lane::prepare,
        matrix::prepare,
        lookup::prepare,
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
