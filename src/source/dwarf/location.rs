//! Where the client finds a variable, and what a pointer can point to.

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// At this ELF address.
    Global(u64),
    /// Where the pointer at this ELF address points.
    Managed(u64),
    Lds(u32),
    /// In one of its frame's slots.
    Slot(u16),
    /// In memory, at the address that a slot shows.
    Behind(u16),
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
