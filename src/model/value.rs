//! Values, and the places in registers and memory that hold them.

use std::fmt;
use std::ops::Range;

use super::{Address, Scalar, Space, Vector, WaveId};

/// A type of number.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Element {
    /// E4M3, as this GPU has it: FNUZ on gfx94x, and the Open Compute Project's elsewhere
    Fp8,
    /// E5M2, likewise
    Bf8,
    F16,
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    Hex,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::Fp8 | Self::Bf8 | Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 | Self::Hex => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Fp8 | Self::Bf8 | Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn integer(bytes: usize, signed: bool) -> Option<Self> {
        let all = [Self::I8, Self::U8, Self::I16, Self::U16, Self::I32, Self::U32, Self::I64, Self::U64];
        all.into_iter().find(|one| (one.bytes(), one.is_signed_integer()) == (bytes, signed))
    }

    /// The one of IEEE 754.
    pub fn float(bytes: usize) -> Option<Self> {
        [Self::F16, Self::F32, Self::F64].into_iter().find(|one| one.bytes() == bytes)
    }
}

/// At most eight little-endian bytes as a number.
pub fn bits_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// A run of bytes that one wave can reach. A file of registers counts as one: v3 is bytes 12 to 15 of a lane's VGPRs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// Of this lane, as are `Agprs` and `Private`.
    Vgprs(u8),
    Agprs(u8),
    Sgprs,
    /// VCC, EXEC, M0 and their like.
    Special(Scalar),
    Scc,
    Global,
    Lds,
    Private(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    pub storage: Storage,
    pub offset: u64,
    pub bytes: u32,
}

impl Location {
    pub const SCC: Self = Self { storage: Storage::Scc, offset: 0, bytes: 4 };

    pub fn in_memory(Address { space, offset }: Address, bytes: u32) -> Self {
        let storage = match space {
            Space::Global => Storage::Global,
            Space::Lds(_) => Storage::Lds,
            Space::Private(_, lane) => Storage::Private(lane),
        };
        Self { storage, offset, bytes }
    }

    pub fn of_scalar(register: Scalar) -> Self {
        match register {
            Scalar::Sgpr(number) => Self { storage: Storage::Sgprs, offset: 4 * u64::from(number), bytes: 4 },
            _ => Self { storage: Storage::Special(register), offset: 0, bytes: register.bytes() as u32 },
        }
    }

    pub fn of_vector(register: Vector, lane: u8) -> Self {
        let (storage, number) = match register {
            Vector::Vgpr(number) => (Storage::Vgprs(lane), number),
            Vector::Agpr(number) => (Storage::Agprs(lane), number),
        };
        Self { storage, offset: 4 * u64::from(number), bytes: 4 }
    }

    /// `None` for a register.
    pub fn address(self, wave: WaveId) -> Option<Address> {
        let space = match self.storage {
            Storage::Global => Space::Global,
            Storage::Lds => Space::Lds(wave),
            Storage::Private(lane) => Space::Private(wave, lane),
            _ => return None,
        };
        Some(Address { space, offset: self.offset })
    }

    pub fn is_memory(self) -> bool {
        matches!(self.storage, Storage::Global | Storage::Lds | Storage::Private(_))
    }

    /// `None` if the lanes share it.
    pub fn lane(self) -> Option<u8> {
        match self.storage {
            Storage::Vgprs(lane) | Storage::Agprs(lane) | Storage::Private(lane) => Some(lane),
            _ => None,
        }
    }

    pub fn in_lane(mut self, lane: u8) -> Self {
        if let Storage::Vgprs(own) | Storage::Agprs(own) | Storage::Private(own) = &mut self.storage {
            *own = lane;
        }
        self
    }

    /// Some of its bytes, counted from its first.
    pub fn part(self, bytes: Range<u32>) -> Self {
        Self { offset: self.offset.wrapping_add(bytes.start.into()), bytes: bytes.end - bytes.start, ..self }
    }

    /// Those of its bytes that `other` has too, counted from its first.
    pub fn overlap(self, other: Self) -> Option<Range<u32>> {
        let end = |one: Self| one.offset.saturating_add(one.bytes.into());
        let (start, end) = (self.offset.max(other.offset), end(self).min(end(other)));
        (self.storage == other.storage && start < end)
            .then(|| (start - self.offset) as u32..(end - self.offset) as u32)
    }
}

impl fmt::Display for Location {
    /// As an assembler has it, such as `v[4:5]` or `v3.h`. A byte is `v3.b2`. The lane is left out.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (self.offset / 4, (self.offset + u64::from(self.bytes.max(1)) - 1) / 4);
        let mut in_file = |file: char| match first == last {
            true => write!(f, "{file}{first}"),
            false => write!(f, "{file}[{first}:{last}]"),
        };
        match self.storage {
            Storage::Vgprs(_) => in_file('v')?,
            Storage::Agprs(_) => in_file('a')?,
            Storage::Sgprs => in_file('s')?,
            Storage::Special(register) if register.bytes() == 8 && first == last => {
                write!(f, "{register}_{}", if first == 0 { "lo" } else { "hi" })?
            }
            Storage::Special(register) => write!(f, "{register}")?,
            Storage::Scc => return f.write_str("scc"),
            _ => return self.address(WaveId(0)).expect("the rest is memory").fmt(f),
        }
        match (self.offset % 4, self.bytes) {
            (0, bytes) if bytes % 4 == 0 => Ok(()),
            (0, 2) => f.write_str(".l"),
            (2, 2) => f.write_str(".h"),
            (byte, 1) => write!(f, ".b{byte}"),
            (byte, bytes) => write!(f, ".b{byte}-{}", byte + u64::from(bytes) - 1),
        }
    }
}

/// What an instruction takes some bits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// It does not say, as with a move or a load.
    Bits,
    Number(Element),
    /// One bit for each lane.
    Mask,
}

/// At most eight bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    /// `None` for a constant.
    pub location: Option<Location>,
    pub bits: u64,
    pub meaning: Meaning,
}

/// A matrix, row after row.
#[derive(Clone, Debug)]
pub struct Tile {
    pub element: Element,
    pub columns: usize,
    pub bits: Vec<u64>,
}
