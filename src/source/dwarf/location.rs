//! Where the client finds a variable, and what the stub shows it there.

use crate::source::expression::Expression;

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// At this ELF address.
    Global(u64),
    Lds(u32),
    /// In one of its frame's slots.
    Slot(u16),
    /// In memory, at the address that a slot shows.
    Behind(u16),
}

/// What the stub shows in a slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub source: Source,
    pub shown: Shown,
    /// It is true only of lanes that are active. The compiler's ranges follow the wave's PC, and an inactive
    /// lane has been left behind somewhere else.
    pub active_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Expression(Expression),
    /// At this offset in the arguments that the kernel was launched with.
    Kernarg(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shown {
    /// The client's address for the variable.
    Address,
    /// A copy of its bytes. The pointers at these offsets become the client's addresses for what they point to.
    Value { bytes: u64, pointers: Vec<(u64, Pointee)> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pointee {
    /// A 64-bit pointer: into GPUVM or an aperture.
    Generic,
    /// These two are 32 bits wide, and their null is all ones.
    Lds,
    Private,
}

impl Pointee {
    /// The size of a pointer.
    pub fn bytes(self) -> u64 {
        if self == Self::Generic { 8 } else { 4 }
    }
}
