//! The exceptions that a wave has raised: TRAPSTS and MODE, or EXCP_FLAG_PRIV, EXCP_FLAG_USER and TRAP_CTRL.

use super::registers::{Bits, Registers, RegistersMut};
use crate::amdgpu::chip::{Chip, Flag};
use crate::model::{HwReg, Reason, Stop};

/// The lowest bits of TRAPSTS.EXCP and MODE.EXCP_EN: each one's field where it has its own, and its meaning.
const ALU: [(&str, &str); 7] = [
    ("ALU_INVALID", "invalid operation"),
    ("ALU_INPUT_DENORM", "denormal input"),
    ("ALU_FLOAT_DIV0", "division by zero"),
    ("ALU_OVERFLOW", "overflow"),
    ("ALU_UNDERFLOW", "underflow"),
    ("ALU_INEXACT", "inexact result"),
    ("ALU_INT_DIV0", "integer division by zero"),
];
/// The bit that follows them.
const ADDR_WATCH: u8 = 7;

#[derive(Clone, Debug)]
struct Cause {
    raised: Bits,
    /// A maskable exception is recorded whether or not it traps.
    enabled: Option<Bits>,
    reason: Reason,
    detail: &'static str,
}

impl Cause {
    fn holds(&self, wave: &impl Registers) -> bool {
        self.raised.is_set(wave) && self.enabled.is_none_or(|bit| bit.is_set(wave))
    }
}

/// Works on every chip, with or without a trap handler. Making one looks fields up by name, so keep it.
#[derive(Clone, Debug)]
pub struct Exceptions {
    /// The watchpoints among them are in the hardware's order.
    causes: Vec<Cause>,
}

impl Exceptions {
    pub fn new(chip: &Chip) -> Self {
        let bit = |register, field, bit| Bits::bit(chip, register, field, bit);
        let enable = |index, field| bit(HwReg::Mode, "EXCP_EN", index).or(bit(HwReg::TrapCtrl, field, 0));
        let mut causes = Vec::new();
        let mut add = |raised: Option<Bits>, enabled, reason, detail| {
            causes.extend(raised.map(|raised| Cause { raised, enabled, reason, detail }));
        };
        for (index, (field, detail)) in (0..).zip(ALU) {
            let raised = bit(HwReg::Trapsts, "EXCP", index).or(bit(HwReg::ExcpFlagUser, field, 0));
            add(raised, enable(index, field), Reason::FloatException, detail);
        }
        for watch in 0..4 {
            let in_trapsts = match watch {
                0 => bit(HwReg::Trapsts, "EXCP", ADDR_WATCH),
                _ => bit(HwReg::Trapsts, "EXCP_HI", watch - 1),
            };
            let raised = in_trapsts.or(bit(HwReg::ExcpFlagPriv, "ADDR_WATCH", watch));
            add(raised, enable(ADDR_WATCH, "ADDR_WATCH"), Reason::Watch, "");
        }
        for (flag, reason) in [
            (Flag::TrapAfterInst, Reason::Step),
            (Flag::IllegalInst, Reason::IllegalInstruction),
            (Flag::MemViol, Reason::MemoryViolation),
            (Flag::XnackError, Reason::MemoryViolation),
        ] {
            add(Bits::flag(chip, flag), None, reason, "");
        }
        Self { causes }
    }

    /// The gravest exception that is raised and enabled. An absent register raises and enables nothing.
    pub fn reason(&self, wave: &impl Registers) -> Option<Stop> {
        let holding = || self.causes.iter().filter(|cause| cause.holds(wave));
        let reason = holding().map(|cause| cause.reason).max()?;
        let details = holding().filter(|cause| cause.reason == reason && !cause.detail.is_empty());
        Some(Stop {
            detail: details.map(|cause| cause.detail).collect::<Vec<_>>().join(", "),
            ..reason.into()
        })
    }

    /// Clears those that `reason` looks at. The program's sticky flags, which do not trap, stay.
    pub fn clear(&self, wave: &mut impl RegistersMut) {
        for cause in &self.causes {
            if cause.holds(wave) {
                cause.raised.set(wave, 0);
            }
        }
    }

    /// The numbers, 0 to 3, of the hardware watchpoints that the wave has hit.
    pub fn watches_hit(&self, wave: &impl Registers) -> Vec<u32> {
        (0..).zip(self.watches()).filter(|(_, cause)| cause.holds(wave)).map(|(number, _)| number).collect()
    }

    /// Whether the wave traps on a watchpoint. Turning that on forgets the hits that did not trap.
    pub fn enable_watches(&self, wave: &mut impl RegistersMut, on: bool) {
        let Some(enabled) = self.watches().find_map(|cause| cause.enabled) else { return };
        if enabled.is_set(wave) != on {
            self.watches().for_each(|cause| cause.raised.set(wave, 0));
            enabled.set(wave, on.into());
        }
    }

    fn watches(&self) -> impl Iterator<Item = &Cause> {
        self.causes.iter().filter(|cause| cause.reason == Reason::Watch)
    }
}
