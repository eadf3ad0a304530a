//! Register numbers, and reading and writing by them.
//!
//! The first 57 are x86-64's, without which gdb rejects a description: the carrier.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use gdbstub::arch::{Arch, RegId, Registers};
use gdbstub::common::Tid;
use gdbstub::target::TargetResult;
use gdbstub::target::ext::base::single_register_access::SingleRegisterAccess;
use gdbstub_arch::x86::reg::id::X86_64CoreRegId;

use super::stub::{Stub, wave_of};
use crate::amdgpu::chip::Flag;
use crate::control::Debugger;
use crate::model::{Error, Focus, Lanes, Result, Scalar, Vector};
use crate::source::view::{Carrier, View, WAVE_ENDED};
use crate::target::Inspect;

pub enum Amdgpu {}

impl Arch for Amdgpu {
    type Usize = u64;
    type Registers = FirstRegisters;
    type BreakpointKind = usize;
    type RegId = Register;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Register {
    Carrier(Carrier),
    /// xmm0, where `finish` looks for a float. It holds what rax does.
    FloatResult,
    /// A carrier register that carries nothing, with its size in bytes.
    Idle(usize),
    Scalar(Scalar),
    Scc,
    Lane,
    /// With its number of lanes: gdbstub needs a number to imply a size, so each width has its own.
    Vector(Vector, u8),
}

static NUMBERED: LazyLock<Vec<Register>> = LazyLock::new(|| {
    let core = (0..).map_while(X86_64CoreRegId::from_raw_id).map(|(id, bytes)| match id {
        X86_64CoreRegId::Gpr(0) => Register::Carrier(Carrier::Rax),
        X86_64CoreRegId::Gpr(1) => Register::Carrier(Carrier::Rbx),
        X86_64CoreRegId::Gpr(7) => Register::Carrier(Carrier::Rsp),
        X86_64CoreRegId::Gpr(12) => Register::Carrier(Carrier::R12),
        X86_64CoreRegId::Xmm(0) => Register::FloatResult,
        X86_64CoreRegId::Rip => Register::Scalar(Scalar::Pc),
        _ => Register::Idle(bytes.map_or(0, NonZeroUsize::get)),
    });
    let scalars = Scalar::all().filter(|scalar| *scalar != Scalar::Pc).map(Register::Scalar);
    let vectors = [64, 32].into_iter().flat_map(|lanes| {
        let files = (0..=255).map(Vector::Vgpr).chain((0..=255).map(Vector::Agpr));
        files.map(move |vector| Register::Vector(vector, lanes))
    });
    // gdb has no computed variables, so `$_lane` is a second number for `$lane`.
    core.chain([Register::Lane, Register::Lane, Register::Scc]).chain(scalars).chain(vectors).collect()
});

impl Register {
    /// Every register with its number.
    pub fn all() -> impl Iterator<Item = (usize, Self)> {
        NUMBERED.iter().copied().enumerate()
    }

    /// Those that a client needs to show where a thread is. Sending them unasked saves packets at every stop.
    pub fn expedited() -> impl Iterator<Item = (usize, Self)> {
        Self::all().take(FirstRegisters::COUNT).filter(|(_, register)| !matches!(register, Self::Idle(_)))
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Carrier(_) => 8,
            Self::FloatResult => 16,
            Self::Idle(bytes) => bytes,
            Self::Scalar(scalar) => scalar.bytes(),
            Self::Scc | Self::Lane => 4,
            Self::Vector(_, lanes) => 4 * usize::from(lanes),
        }
    }
}

impl RegId for Register {
    fn from_raw_id(number: usize) -> Option<(Self, Option<NonZeroUsize>)> {
        NUMBERED.get(number).map(|register| (*register, NonZeroUsize::new(register.bytes())))
    }
}

/// What `g` returns: rax to rip. gdb asks for the rest one by one, so listing threads reads no SGPR.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FirstRegisters([Option<u64>; Self::COUNT]);

impl FirstRegisters {
    const COUNT: usize = 17;
}

impl Registers for FirstRegisters {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.0[Self::COUNT - 1].unwrap_or_default()
    }

    fn gdb_serialize(&self, write: impl FnMut(Option<u8>)) {
        let bytes = |value: Option<u64>| value.map_or([None; 8], |value| value.to_le_bytes().map(Some));
        self.0.into_iter().flat_map(bytes).for_each(write);
    }

    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Ok(())
    }
}

impl Stub<'_> {
    pub fn first_registers(&mut self, tid: Tid) -> Result<FirstRegisters> {
        let mut registers = FirstRegisters::default();
        let focus = self.focus(tid);
        for (number, register) in Register::expedited() {
            registers.0[number] = self.number_in(tid, focus, register)?;
        }
        Ok(registers)
    }

    /// The numbers and the values, in hex, of the expedited registers that are available.
    pub fn expedite(&mut self, tid: Tid) -> Vec<(usize, String)> {
        let values = self.first_registers(tid).unwrap_or_default().0.into_iter().enumerate();
        values.filter_map(|(number, value)| Some((number, hex::encode(value?.to_le_bytes())))).collect()
    }

    pub fn pc(&mut self, tid: Tid) -> Option<u64> {
        match wave_of(tid) {
            None => Some(self.placeholder_pc),
            Some(wave) if self.resident(tid).is_some() => self.debugger.gpu.scalar(wave, Scalar::Pc).ok()?,
            Some(_) => Some(WAVE_ENDED),
        }
    }

    fn number_in(&mut self, tid: Tid, focus: Option<Focus>, register: Register) -> Result<Option<u64>> {
        if register == Register::Scalar(Scalar::Pc) {
            return Ok(self.pc(tid));
        }
        let Debugger { view, gpu, .. } = &mut *self.debugger;
        number_in(view, &mut **gpu, focus, register)
    }

    /// `None` if it is unavailable.
    fn bytes_in(&mut self, tid: Tid, register: Register) -> Result<Option<Vec<u8>>> {
        let focus = self.focus(tid);
        let (Register::Vector(vector, width), Some(Focus { wave, .. })) = (register, focus) else {
            let value = self.number_in(tid, focus, register)?;
            return Ok(value.map(|value| u128::from(value).to_le_bytes()[..register.bytes()].to_vec()));
        };
        // A client shows the unknown part of a register as zeros, so one unknown lane withholds them all.
        let lanes = self.debugger.gpu.vector(wave, vector)?;
        let whole = self.debugger.gpu.wave(wave).is_some_and(|info| info.lane_mask() & !lanes.known == 0);
        Ok(whole.then(|| (0..width).flat_map(|lane| lanes.get(lane).unwrap_or(0).to_le_bytes()).collect()))
    }

    fn write(&mut self, tid: Tid, register: Register, bytes: &[u8]) -> Result<()> {
        let refused = |why: &str| Error::Refused(why.into());
        let Focus { wave, .. } = self.focus(tid).ok_or_else(|| refused("this thread is not a wave"))?;
        if bytes.len() != register.bytes() {
            return Err(refused("the value has another size than the register"));
        }
        let value = bytes.iter().take(8).rev().fold(0, |value, byte| value << 8 | u64::from(*byte));
        match register {
            Register::Lane => self.debugger.set_lane(wave, value),
            Register::Scalar(scalar) => self.debugger.edit()?.write_scalar(wave, scalar, value),
            Register::Scc => {
                self.debugger.edit()?;
                let gpu = &mut *self.debugger.gpu;
                let unavailable = || refused("SCC is unavailable");
                let (holder, field) = gpu.chip().flag(Flag::Scc).ok_or_else(unavailable)?;
                let old = gpu.scalar(wave, Scalar::Hw(holder))?.ok_or_else(unavailable)?;
                let new = field.set(old as u32, u32::from(value != 0));
                self.debugger.edit()?.write_scalar(wave, Scalar::Hw(holder), new.into())
            }
            Register::Vector(vector, _) => {
                let mut lanes =
                    Lanes::from_values(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
                lanes.known &= self.debugger.gpu.wave(wave).map_or(0, |info| info.lane_mask());
                self.debugger.edit()?.write_vector(wave, vector, &lanes)
            }
            Register::Carrier(_) | Register::FloatResult | Register::Idle(_) => {
                Err(refused("the GPU has no such register"))
            }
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
        (Register::Carrier(carrier), _) => view.carrier(gpu, focus, carrier),
        (Register::FloatResult, _) => view.carrier(gpu, focus, Carrier::Rax),
        (Register::Scalar(scalar), Some(focus)) => gpu.scalar(focus.wave, scalar)?,
        (Register::Scc, Some(focus)) => gpu.flag(focus.wave, Flag::Scc)?.map(u64::from),
        (Register::Lane, Some(focus)) => Some(focus.lane.into()),
        _ => None,
    })
}

impl SingleRegisterAccess<Tid> for Stub<'_> {
    fn read_register(
        &mut self,
        tid: Tid,
        register: Register,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let read = match self.bytes_in(tid, register) {
            Ok(None) if !self.dialect.knows_unavailable() => Err(Error::Refused("unavailable".into())),
            read => read,
        };
        let bytes = self.refuse(read)?.unwrap_or_default();
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }

    fn write_register(&mut self, tid: Tid, register: Register, bytes: &[u8]) -> TargetResult<(), Self> {
        let written = self.write(tid, register, bytes);
        self.refuse(written)
    }
}
