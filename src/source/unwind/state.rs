//! What is known before an instruction, on every path that leads to it.

use std::collections::BTreeMap;

use crate::amdgpu::isa::{Operand, Place};
use crate::model::{Scalar, Vector};

/// The stack pointer, frame pointer and return address of LLVM's calling convention.
pub const STACK_POINTER: u8 = 32;
pub const FRAME_POINTER: u8 = 33;
pub const RETURN_ADDRESS: [u8; 2] = [30, 31];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Register {
    Sgpr(u8),
    Vector(Vector),
}

impl Register {
    pub fn all() -> impl Iterator<Item = Self> {
        let vectors = (0..=u8::MAX).flat_map(|n| [Vector::Vgpr(n), Vector::Agpr(n)]);
        (0..Scalar::SGPRS).map(Self::Sgpr).chain(vectors.map(Self::Vector))
    }

    /// The general registers that an operand names.
    pub fn of(operand: &Operand) -> impl Iterator<Item = Self> {
        (0..operand.dwords).filter_map(|dword| match operand.place {
            Place::Sgpr(first) => first.checked_add(dword).map(Self::Sgpr),
            Place::Vgpr(first) => first.checked_add(dword).map(|n| Self::Vector(Vector::Vgpr(n))),
            Place::Agpr(first) => first.checked_add(dword).map(|n| Self::Vector(Vector::Agpr(n))),
            _ => None,
        })
    }

    /// "DWARF Register Mapping" in LLVM's AMDGPU guide. Vector registers have a number for each wave size.
    pub fn from_dwarf(number: u16) -> Option<Self> {
        Some(match number {
            32..96 => Self::Sgpr((number - 32) as u8),
            1088.. if number - 1024 < Scalar::SGPRS.into() => Self::Sgpr((number - 1024) as u8),
            1536..1792 | 2560..2816 => Self::Vector(Vector::Vgpr(number as u8)),
            2048..2304 | 3072..3328 => Self::Vector(Vector::Agpr(number as u8)),
            _ => return None,
        })
    }

    pub fn dwarf_number(self, lanes: u8) -> u16 {
        let wide = if lanes == 64 { 1024 } else { 0 };
        match self {
            Self::Sgpr(n @ ..64) => 32 + u16::from(n),
            Self::Sgpr(n) => 1024 + u16::from(n),
            Self::Vector(Vector::Vgpr(n)) => 1536 + wide + u16::from(n),
            Self::Vector(Vector::Agpr(n)) => 2048 + wide + u16::from(n),
        }
    }

    /// Whether every LLVM release makes a callee save it. Later ones save only every other block of SGPRs.
    pub fn is_callee_saved(self) -> bool {
        match self {
            Self::Sgpr(n) => n >= 32 && (n % 16 < 8 || n >= 96),
            Self::Vector(Vector::Vgpr(n)) => n >= 40 && n % 16 >= 8,
            Self::Vector(Vector::Agpr(_)) => false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet([u128; 5]);

impl RegisterSet {
    fn bit(register: Register) -> (usize, u128) {
        let index = match register {
            Register::Vector(Vector::Vgpr(n)) => usize::from(n),
            Register::Vector(Vector::Agpr(n)) => 256 + usize::from(n),
            Register::Sgpr(n) => 512 + usize::from(n),
        };
        (index / 128, 1 << (index % 128))
    }

    pub fn contains(&self, register: Register) -> bool {
        let (word, bit) = Self::bit(register);
        self.0[word] & bit != 0
    }

    fn set(&mut self, register: Register, present: bool) {
        let (word, bit) = Self::bit(register);
        self.0[word] = if present { self.0[word] | bit } else { self.0[word] & !bit };
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word &= other);
    }
}

impl FromIterator<Register> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = Register>>(registers: I) -> Self {
        let mut set = Self::default();
        registers.into_iter().for_each(|register| set.set(register, true));
        set
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    Zero,
    /// What this SGPR held when the function was entered.
    Entry(u8),
    /// The low half of the load bias.
    Code,
    /// The stack pointer on entry, rounded up to a multiple of 2 to this power.
    Aligned(u8),
}

/// A scalar: `base + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value {
    pub base: Base,
    pub offset: u32,
}

impl Value {
    pub fn of(base: Base) -> Self {
        Self { base, offset: 0 }
    }

    pub fn plus(self, addend: u32) -> Self {
        Self { offset: self.offset.wrapping_add(addend), ..self }
    }

    pub fn constant(self) -> Option<u32> {
        (self.base == Base::Zero).then_some(self.offset)
    }
}

/// Something with a dword for each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// Private memory. The offset is in bytes of one lane.
    Slot(Value),
    Register(Vector),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    /// The register whose value on entry is here, in every lane but those of `lanes`.
    pub entry: Option<Vector>,
    /// Only the lanes that entered the function were copied.
    pub active_only: bool,
    /// What `v_writelane` put here.
    pub lanes: BTreeMap<u8, Option<Value>>,
}

impl Content {
    fn untouched(register: Vector) -> Self {
        Self { entry: Some(register), ..Self::default() }
    }

    fn join(mut self, other: &Self) -> Self {
        self.entry = self.entry.filter(|_| self.entry == other.entry);
        self.active_only |= other.active_only;
        for &lane in other.lanes.keys() {
            self.lanes.entry(lane).or_default();
        }
        for (lane, value) in &mut self.lanes {
            *value = value.filter(|_| other.lanes.get(lane) == Some(value));
        }
        self
    }
}

/// The compiler has changed EXEC for a moment to spill or reload a VGPR.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spilling {
    /// The first SGPR of the program's own EXEC.
    pub saved_exec: u8,
    /// EXEC is all ones, rather than the inverse of the program's.
    pub all_lanes: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The registers that still hold their own values from the function's entry. They are in neither map.
    untouched: RegisterSet,
    sgprs: BTreeMap<u8, Value>,
    holders: BTreeMap<Holder, Content>,
    /// EXEC may differ from what it was on entry.
    pub diverged: bool,
    pub spilling: Option<Spilling>,
}

impl State {
    pub fn function_entry() -> Self {
        Self { untouched: Register::all().collect(), ..Self::default() }
    }

    pub fn untouched(&self) -> &RegisterSet {
        &self.untouched
    }

    pub fn sgpr(&self, n: u8) -> Option<Value> {
        let own = n < Scalar::SGPRS && self.untouched.contains(Register::Sgpr(n));
        if own { Some(Value::of(Base::Entry(n))) } else { self.sgprs.get(&n).copied() }
    }

    pub fn set_sgpr(&mut self, n: u8, value: Option<Value>) {
        if n >= Scalar::SGPRS {
            return;
        }
        let own = value == Some(Value::of(Base::Entry(n)));
        self.untouched.set(Register::Sgpr(n), own);
        match value.filter(|_| !own) {
            Some(value) => self.sgprs.insert(n, value),
            None => self.sgprs.remove(&n),
        };
    }

    pub fn content(&self, holder: Holder) -> Content {
        match holder {
            Holder::Register(own) if self.untouched.contains(Register::Vector(own)) => {
                Content::untouched(own)
            }
            _ => self.holders.get(&holder).cloned().unwrap_or_default(),
        }
    }

    pub fn set_content(&mut self, holder: Holder, content: Content) {
        let mut informative = content.entry.is_some() || content.lanes.values().any(Option::is_some);
        if let Holder::Register(register) = holder {
            let own = content == Content::untouched(register);
            self.untouched.set(Register::Vector(register), own);
            informative &= !own;
        }
        if informative {
            self.holders.insert(holder, content)
        } else {
            self.holders.remove(&holder)
        };
    }

    /// The SGPRs that are known and not untouched.
    pub fn sgprs(&self) -> impl Iterator<Item = (u8, Value)> {
        self.sgprs.iter().map(|(&n, &value)| (n, value))
    }

    /// The slots, then the registers, that are known and not untouched.
    pub fn holders(&self) -> impl Iterator<Item = (Holder, &Content)> {
        self.holders.iter().map(|(&holder, content)| (holder, content))
    }

    /// Forgets every register but those in `kept`.
    pub fn keep(&mut self, kept: &RegisterSet) {
        self.untouched.intersect(kept);
        self.sgprs.retain(|&n, _| kept.contains(Register::Sgpr(n)));
        self.holders.retain(|holder, _| match *holder {
            Holder::Register(register) => kept.contains(Register::Vector(register)),
            Holder::Slot(_) => true,
        });
    }

    /// What is true in both.
    pub fn join(&self, other: &Self) -> Self {
        let mut joined = Self {
            untouched: self.untouched,
            sgprs: self.sgprs().filter(|&(n, value)| other.sgpr(n) == Some(value)).collect(),
            holders: BTreeMap::new(),
            diverged: self.diverged || other.diverged,
            spilling: self.spilling.filter(|_| self.spilling == other.spilling),
        };
        joined.untouched.intersect(&other.untouched);
        for &holder in self.holders.keys().chain(other.holders.keys()) {
            joined.set_content(holder, self.content(holder).join(&other.content(holder)));
        }
        joined
    }
}
