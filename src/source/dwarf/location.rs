//! Where a variable is: in the compiler's words, in the stub's, and in the client's.

use gimli::{Operation, UnitRef};

use super::read::Bytes;
use crate::model::{Scalar, Vector};
use crate::source::unwind::Register;

/// Where the client finds a variable.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// At this ELF address.
    Global(u64),
    Lds(u32),
    /// In one of its frame's slots, where the stub shows a `Location`.
    Slot(u16),
    /// In memory, near the address that a slot holds.
    Behind {
        slot: u16,
        displacement: i64,
    },
}

/// What the stub shows in a slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// Each with its size in bytes.
    pub pieces: Vec<(Source, u64)>,
    /// The pieces make up a pointer, and the slot shows the client's address for what it points to.
    pub pointer: Option<Pointee>,
    /// It is true only of lanes that are active. The compiler's ranges follow the wave's PC, and an inactive
    /// lane has been left behind somewhere else.
    pub active_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pointee {
    /// A 64-bit pointer: into GPUVM or an aperture.
    Generic,
    /// These two are 32 bits wide, and their null is all ones.
    Lds,
    Private,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Register(Register),
    /// Private memory, this far from the frame's base.
    Frame(i64),
    /// A number that is stored nowhere, in postfix form.
    Computed(Vec<Step>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Register(Register),
    Constant(u64),
    /// Keeps the low `bytes` and extends them.
    Convert {
        bytes: u8,
        signed: bool,
    },
    Plus,
    Minus,
    Times,
    And,
    Or,
    Xor,
    ShiftLeft,
}

impl Step {
    pub fn evaluate(steps: &[Self], mut read: impl FnMut(Register) -> Option<u32>) -> Option<u64> {
        let mut stack = Vec::<u64>::with_capacity(steps.len());
        for &step in steps {
            let mut binary =
                |operate: fn(u64, u64) -> u64| stack.pop().and_then(|b| Some(operate(stack.pop()?, b)));
            let value = match step {
                Self::Register(register) => read(register)?.into(),
                Self::Constant(value) => value,
                Self::Convert { bytes, signed } => extend(stack.pop()?, bytes.into(), signed),
                Self::Plus => binary(u64::wrapping_add)?,
                Self::Minus => binary(u64::wrapping_sub)?,
                Self::Times => binary(u64::wrapping_mul)?,
                Self::And => binary(|a, b| a & b)?,
                Self::Or => binary(|a, b| a | b)?,
                Self::Xor => binary(|a, b| a ^ b)?,
                Self::ShiftLeft => binary(|a, b| a.unbounded_shl(b.min(64) as u32))?,
            };
            stack.push(value);
        }
        stack.pop()
    }
}

/// The low `bytes` of `value`, 1 to 8, as a 64-bit number.
pub fn extend(value: u64, bytes: u64, signed: bool) -> u64 {
    let spare = 64 - 8 * bytes;
    if signed { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
}

/// One of the compiler's location expressions.
#[derive(Clone, Debug, PartialEq)]
pub enum Parsed {
    Global(u64),
    /// The compiler says no more than that: the address that it gives is always 0.
    Lds,
    Whole(Term),
    /// Each with its size in bytes. `None` is lost.
    Pieces(Vec<(Option<Term>, u64)>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Source(Source),
    /// `DW_OP_bregx`, which LLVM writes both for a value in the register and for memory that it points to.
    Based(Register, i64),
}

/// A longer expression is given up on.
const MAX_OPERATIONS: usize = 1024;

impl Parsed {
    pub(super) fn new<'a>(
        unit: UnitRef<'_, Bytes<'a>>,
        expression: gimli::Expression<Bytes<'a>>,
    ) -> Option<Self> {
        let (mut reader, mut operations, mut space) =
            (expression.operations(unit.encoding()), Vec::new(), None);
        while let Some(operation) = reader.next().ok().filter(|_| operations.len() < MAX_OPERATIONS)? {
            operations.push(operation);
            // Clang appends an address space to all of a variable's locations, even to those in registers.
            if let [
                ..,
                Operation::UnsignedConstant { value },
                Operation::Swap,
                Operation::Deref { space: true, .. },
            ] = operations[..]
            {
                space = Some(value);
                operations.truncate(operations.len() - 3);
            }
        }
        let address = match operations[..] {
            [Operation::Address { address }] => Some(address),
            [Operation::AddressIndex { index }] => Some(unit.address(index).ok()?),
            _ => None,
        };
        if let Some(address) = address {
            // LDS is 2 until clang 21, and 3 from clang 22.
            return Some(if matches!(space, Some(2 | 3)) { Self::Lds } else { Self::Global(address) });
        }
        if !matches!(operations.last()?, Operation::Piece { .. }) {
            return term(unit, &operations).map(Self::Whole);
        }
        let pieces = operations.split_inclusive(|operation| matches!(operation, Operation::Piece { .. }));
        let pieces = pieces.map(|piece| match piece {
            [rest @ .., Operation::Piece { size_in_bits, bit_offset: None }] => {
                Some((term(unit, rest), size_in_bits / 8))
            }
            _ => None,
        });
        pieces.collect::<Option<_>>().map(Self::Pieces)
    }

    fn terms(&self) -> Vec<&Term> {
        match self {
            Self::Global(_) | Self::Lds => Vec::new(),
            Self::Whole(term) => vec![term],
            Self::Pieces(pieces) => pieces.iter().flat_map(|(term, _)| term).collect(),
        }
    }

    pub(super) fn registers(&self) -> Vec<Register> {
        let mut registers = Vec::new();
        for term in self.terms() {
            match term {
                Term::Based(register, _) | Term::Source(Source::Register(register)) => {
                    registers.push(*register)
                }
                Term::Source(Source::Computed(steps)) => {
                    registers.extend(steps.iter().filter_map(|step| match step {
                        Step::Register(register) => Some(register),
                        _ => None,
                    }))
                }
                Term::Source(Source::Frame(_)) => {}
            }
        }
        registers
    }
}

fn term<'a>(unit: UnitRef<'_, Bytes<'a>>, operations: &[Operation<Bytes<'a>>]) -> Option<Term> {
    Some(match *operations {
        [Operation::Register { register }] => Term::Source(Source::Register(dwarf_register(register)?)),
        [Operation::RegisterOffset { register, offset, .. }] => {
            Term::Based(dwarf_register(register)?, offset)
        }
        [Operation::FrameOffset { offset }] => Term::Source(Source::Frame(offset)),
        [Operation::ImplicitValue { data }] if data.len() <= 8 => {
            let value = data.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
            Term::Source(Source::Computed(vec![Step::Constant(value)]))
        }
        [ref computation @ .., Operation::StackValue] => {
            Term::Source(Source::Computed(steps(unit, computation)?))
        }
        _ => return None,
    })
}

/// Only operations whose low bits follow from their operands' low bits are taken, since the expression does
/// not say how wide the compiler's own arithmetic was.
fn steps<'a>(unit: UnitRef<'_, Bytes<'a>>, operations: &[Operation<Bytes<'a>>]) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    for operation in operations {
        match *operation {
            Operation::RegisterOffset { register, offset, .. } => {
                steps.extend([
                    Step::Register(dwarf_register(register)?),
                    Step::Constant(offset as u64),
                    Step::Plus,
                ]);
            }
            Operation::UnsignedConstant { value } => steps.push(Step::Constant(value)),
            Operation::SignedConstant { value } => steps.push(Step::Constant(value as u64)),
            Operation::PlusConstant { value } => steps.extend([Step::Constant(value), Step::Plus]),
            Operation::Not => steps.extend([Step::Constant(u64::MAX), Step::Xor]),
            Operation::Plus => steps.push(Step::Plus),
            Operation::Minus => steps.push(Step::Minus),
            Operation::Mul => steps.push(Step::Times),
            Operation::And => steps.push(Step::And),
            Operation::Or => steps.push(Step::Or),
            Operation::Xor => steps.push(Step::Xor),
            Operation::Shl => steps.push(Step::ShiftLeft),
            Operation::Convert { base_type } => {
                // LLVM names these types for their exact width, which `DW_AT_byte_size` rounds up.
                let name =
                    unit.attr_string(unit.entry(base_type).ok()?.attr_value(gimli::DW_AT_name)?).ok()?;
                let (kind, bits) = name.to_string().ok()?.rsplit_once('_')?;
                let bytes = bits.parse::<u8>().ok().filter(|bits| [8, 16, 32, 64].contains(bits))? / 8;
                steps.push(Step::Convert { bytes, signed: kind == "DW_ATE_signed" });
            }
            _ => return None,
        }
    }
    Some(steps)
}

/// "DWARF Register Mapping" in LLVM's AMDGPU guide. Vector registers have a number for each wave size.
fn dwarf_register(register: gimli::Register) -> Option<Register> {
    Some(match register.0 {
        n @ 32..96 => Register::Sgpr((n - 32) as u8),
        n @ 1088.. if n - 1024 < Scalar::SGPRS.into() => Register::Sgpr((n - 1024) as u8),
        n @ (1536..1792 | 2560..2816) => Register::Vector(Vector::Vgpr(n as u8)),
        n @ (2048..2304 | 3072..3328) => Register::Vector(Vector::Agpr(n as u8)),
        _ => return None,
    })
}
