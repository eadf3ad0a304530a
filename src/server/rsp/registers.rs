//! Register numbers.
//!
//! The first 57 are x86-64's, without which gdb rejects a description: the carrier.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use gdbstub::arch::RegId;
use gdbstub_arch::x86::reg::id::X86_64CoreRegId;

use super::position::Position;
use crate::amdgpu::chip::{Chip, Flag};
use crate::model::{Focus, Result, Scalar, Vector};
use crate::source::view::{Carrier, View};
use crate::target::Inspect;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Register {
    Carrier(Carrier),
    /// A carrier register that carries nothing, with its number and its size in bytes.
    Idle(usize, usize),
    Scalar(Scalar),
    Scc,
    Lane,
    Position(Position),
    /// With its number of lanes: gdbstub needs a number to imply a size, so each width has its own.
    Vector(Vector, u8),
}

static NUMBERED: LazyLock<Vec<Register>> = LazyLock::new(|| {
    let core =
        (0..).map_while(X86_64CoreRegId::from_raw_id).enumerate().map(|(number, (id, bytes))| match id {
            X86_64CoreRegId::Gpr(0) => Register::Carrier(Carrier::Rax),
            X86_64CoreRegId::Gpr(1) => Register::Carrier(Carrier::Rbx),
            X86_64CoreRegId::Gpr(2) => Register::Carrier(Carrier::Rcx),
            X86_64CoreRegId::Gpr(3) => Register::Carrier(Carrier::Rdx),
            X86_64CoreRegId::Gpr(4) => Register::Carrier(Carrier::Rsi),
            X86_64CoreRegId::Gpr(5) => Register::Carrier(Carrier::Rdi),
            X86_64CoreRegId::Gpr(6) => Register::Carrier(Carrier::Rbp),
            X86_64CoreRegId::Gpr(7) => Register::Carrier(Carrier::Rsp),
            X86_64CoreRegId::Gpr(8) => Register::Carrier(Carrier::R8),
            X86_64CoreRegId::Gpr(9) => Register::Carrier(Carrier::R9),
            X86_64CoreRegId::Gpr(12) => Register::Carrier(Carrier::R12),
            X86_64CoreRegId::Xmm(number @ ..8) => Register::Carrier(Carrier::Xmm(number)),
            X86_64CoreRegId::Rip => Register::Scalar(Scalar::Pc),
            _ => Register::Idle(number, bytes.map_or(0, NonZeroUsize::get)),
        });
    let scalars = Scalar::all().filter(|scalar| *scalar != Scalar::Pc).map(Register::Scalar);
    let vectors = [64, 32].into_iter().flat_map(|lanes| {
        let files = (0..=255).map(Vector::Vgpr).chain((0..=255).map(Vector::Agpr));
        files.map(move |vector| Register::Vector(vector, lanes))
    });
    // gdb has no computed variables, so `$_lane` is a second number for `$lane`.
    core.chain([Register::Lane, Register::Lane, Register::Scc])
        .chain(scalars)
        .chain(vectors)
        .chain(Position::ALL.map(|(position, ..)| Register::Position(position)))
        .collect()
});

impl Register {
    /// Every register with its number.
    pub fn all() -> impl Iterator<Item = (usize, Self)> {
        NUMBERED.iter().copied().enumerate()
    }

    pub fn numbered(number: usize) -> Option<Self> {
        NUMBERED.get(number).copied()
    }

    /// Its number, if a host thread has it.
    pub fn host_number(self) -> Option<usize> {
        NUMBERED[..57].iter().position(|register| *register == self)
    }

    /// What `g` returns: rax to rip. gdb asks for the rest one by one, so listing threads reads no SGPR.
    pub fn first() -> impl Iterator<Item = Self> {
        NUMBERED[..17].iter().copied()
    }

    /// `None` if the chip lacks it, or if the files in `target-xml/` spell it out.
    pub fn name(self, chip: &Chip) -> Option<String> {
        match self {
            Self::Scalar(Scalar::Pc) => None,
            Self::Scalar(scalar @ Scalar::Hw(hardware)) => {
                chip.registers().register(&format!("SQ_WAVE_{}", hardware.name())).map(|_| scalar.to_string())
            }
            Self::Scalar(scalar) => Some(scalar.to_string()),
            Self::Scc => Some("scc".into()),
            Self::Vector(vector, _) if chip.agprs || matches!(vector, Vector::Vgpr(_)) => {
                Some(vector.to_string())
            }
            _ => None,
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Carrier(Carrier::Xmm(_)) => 16,
            Self::Carrier(_) => 8,
            Self::Idle(_, bytes) => bytes,
            Self::Scalar(scalar) => scalar.bytes(),
            Self::Scc | Self::Lane => 4,
            Self::Position(position) => position.bytes(),
            Self::Vector(_, lanes) => 4 * usize::from(lanes),
        }
    }
}

/// Any register but a vector. `None` if it is unavailable.
pub fn number_in(
    view: &mut View,
    gpu: &mut dyn Inspect,
    focus: Option<Focus>,
    register: Register,
) -> Result<Option<u64>> {
    Ok(match (register, focus) {
        (Register::Carrier(carrier), _) => view.carrier(gpu, focus, carrier).map(|value| value as u64),
        (Register::Scalar(scalar), Some(focus)) => gpu.scalar(focus.wave, scalar)?,
        (Register::Scc, Some(focus)) => gpu.flag(focus.wave, Flag::Scc)?.map(u64::from),
        (Register::Position(position), Some(focus)) if position.bytes() == 4 => {
            position.words(gpu, focus).map(|words| words[0].into())
        }
        (Register::Lane, Some(focus)) => Some(focus.lane.into()),
        _ => None,
    })
}
