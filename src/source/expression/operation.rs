//! The operations of an expression, with every index and reference resolved.

use std::ops::Range;
use std::rc::Rc;

pub type Expression = Rc<[Op]>;

/// Where the compiler says that something is, while the PC is in the range. Without a range, it holds throughout.
pub type Claim = (Option<Range<u64>>, Expression);

/// Sizes and offsets are in bytes: a location within a byte is not supported.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant(u64),
    /// In the ELF file.
    Address(u64),
    Lane,
    Pick(u8),
    Drop,
    Swap,
    Rotate,
    Nop,
    Negate,
    Not,
    Absolute,
    Binary(Binary),
    PlusConstant(u64),
    /// Keeps the low `bytes` and extends them.
    Convert {
        bytes: u8,
        signed: bool,
    },
    /// These two go on at the operation with this index.
    Skip(usize),
    Branch(usize),
    /// Runs another entry's location on the same stack.
    Call(Rc<[Claim]>),
    /// By its DWARF number, as with the next three.
    Register(u16),
    /// The register as it was when the function was entered.
    EntryRegister(u16),
    /// The register's value plus an offset.
    Based(u16, i64),
    /// That address, in the address space on the stack.
    BasedInSpace(u16, i64),
    FrameOffset(i64),
    Cfa,
    Undefined,
    Implicit(Rc<[u8]>),
    StackValue,
    /// Makes a location of an address and an address space.
    InSpace,
    Offset,
    BitOffset,
    OffsetConstant(u64),
    Deref(u8),
    /// `DW_OP_xderef`.
    DerefInSpace(u8),
    Piece {
        bytes: u64,
        offset: u64,
    },
    PieceEnd,
    /// Repeats a location.
    Extend {
        bytes: u64,
        count: u64,
    },
    /// Takes each element from one of two locations, by a bit of a mask.
    Select {
        bytes: u64,
        count: u64,
    },
}

impl Op {
    /// Whether only the heterogeneous extensions have it.
    pub fn is_extension(&self) -> bool {
        use Op::*;
        matches!(self, Lane | EntryRegister(_) | BasedInSpace(..) | Undefined | InSpace | PieceEnd)
            || matches!(self, Offset | BitOffset | OffsetConstant(_) | Extend { .. } | Select { .. })
    }

    /// The register that it reads or names, as that is now.
    pub fn register(&self) -> Option<u16> {
        match *self {
            Self::Register(number) | Self::Based(number, _) | Self::BasedInSpace(number, _) => Some(number),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Plus,
    Minus,
    Times,
    Divide,
    Modulo,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Binary {
    pub fn apply(self, a: u64, b: u64) -> Option<u64> {
        let (x, y, shift) = (a as i64, b as i64, b.min(64) as u32);
        Some(match self {
            Self::Plus => a.wrapping_add(b),
            Self::Minus => a.wrapping_sub(b),
            Self::Times => a.wrapping_mul(b),
            Self::Divide => x.checked_div(y)? as u64,
            Self::Modulo => a.checked_rem(b)?,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.unbounded_shl(shift),
            Self::ShiftRight => a.unbounded_shr(shift),
            Self::ShiftRightSigned => x.unbounded_shr(shift) as u64,
            Self::Equal => (a == b).into(),
            Self::NotEqual => (a != b).into(),
            Self::Less => (x < y).into(),
            Self::LessOrEqual => (x <= y).into(),
            Self::Greater => (x > y).into(),
            Self::GreaterOrEqual => (x >= y).into(),
        })
    }
}

/// The low `bytes` of `value`, 1 to 8, as a 64-bit number.
pub fn extend(value: u64, bytes: u64, signed: bool) -> u64 {
    let spare = 64 - 8 * bytes;
    if signed { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
}

/// Whether a DWARF register has a dword for each lane.
pub fn is_vector_register(number: u16) -> bool {
    number >= 1536
}
