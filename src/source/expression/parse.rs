//! Bytes to operations. gimli reads the standard's, and those under `DW_OP_LLVM_user` are read here.

use std::rc::Rc;

use gimli::{DieReference, EndianSlice, LittleEndian, Operation, Reader, UnitOffset, UnitRef};

use super::operation::{Binary, Claim, Expression, Op};

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const DW_OP_LLVM_USER: u8 = 0xe9;
/// For one expression with all that it calls.
const MAX_OPERATIONS: usize = 4096;
const MAX_CALL_DEPTH: usize = 16;

pub struct Parser<'u, 'a> {
    /// `None` in call-frame information, which refers to no entry.
    unit: Option<UnitRef<'u, Bytes<'a>>>,
    depth: usize,
    /// How many operations and list entries have been read.
    pub work: usize,
}

impl<'u, 'a> Parser<'u, 'a> {
    pub fn new(unit: Option<UnitRef<'u, Bytes<'a>>>) -> Self {
        Self { unit, depth: 0, work: 0 }
    }

    /// `None` if it is damaged, too long, or has an operation that needs what a wave does not keep.
    pub fn parse(&mut self, code: Bytes<'a>) -> Option<Expression> {
        let (mut rest, mut ops, mut starts) = (code, Vec::new(), Vec::new());
        while !rest.is_empty() {
            self.spend()?;
            let start = code.len() - rest.len();
            if rest[0] == DW_OP_LLVM_USER {
                rest.skip(1).ok()?;
                ops.push(extension(&mut rest)?);
            } else {
                self.standard(&mut rest, code.len(), &mut ops)?;
            }
            starts.resize(ops.len(), start);
        }
        starts.push(code.len());
        for op in &mut ops {
            if let Op::Skip(target) | Op::Branch(target) = op {
                *target = starts.iter().position(|start| start == target)?;
            }
        }
        Some(ops.into())
    }

    fn spend(&mut self) -> Option<()> {
        self.work += 1;
        (self.work <= MAX_OPERATIONS).then_some(())
    }

    /// A jump's target is left as a byte offset into the expression, which has `length` bytes.
    fn standard(&mut self, rest: &mut Bytes<'a>, length: usize, ops: &mut Vec<Op>) -> Option<()> {
        let usual = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 5 };
        let operation = Operation::parse(rest, self.unit.map_or(usual, |unit| unit.encoding())).ok()?;
        let jump = |distance: i16| (length - rest.len()).checked_add_signed(distance.into());
        let op = match operation {
            Operation::UnsignedConstant { value } => Op::Constant(value),
            Operation::SignedConstant { value } => Op::Constant(value as u64),
            Operation::Address { address } => Op::Address(address),
            Operation::AddressIndex { index } => Op::Address(self.unit?.address(index).ok()?),
            Operation::Pick { index } => Op::Pick(index),
            Operation::Drop => Op::Drop,
            Operation::Swap => Op::Swap,
            Operation::Rot => Op::Rotate,
            Operation::Nop | Operation::Reinterpret { .. } => Op::Nop,
            Operation::Neg => Op::Negate,
            Operation::Not => Op::Not,
            Operation::Abs => Op::Absolute,
            Operation::PlusConstant { value } => Op::PlusConstant(value),
            Operation::Convert { base_type } => self.conversion(base_type)?,
            Operation::Skip { target } => Op::Skip(jump(target)?),
            Operation::Bra { target } => Op::Branch(jump(target)?),
            Operation::Call { offset } => Op::Call(self.callee(offset)?),
            Operation::Register { register } => Op::Register(register.0),
            Operation::RegisterOffset { register, offset, base_type } => {
                ops.push(Op::Based(register.0, offset));
                return self.convert_to(base_type, ops);
            }
            Operation::Deref { base_type, size, space } => {
                ops.push(if space { Op::DerefInSpace(size) } else { Op::Deref(size) });
                return self.convert_to(base_type, ops);
            }
            Operation::TypedLiteral { base_type, value } if value.len() <= 8 => {
                ops.push(Op::Constant(value.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte))));
                return self.convert_to(base_type, ops);
            }
            Operation::FrameOffset { offset } => Op::FrameOffset(offset),
            Operation::CallFrameCFA => Op::Cfa,
            Operation::ImplicitValue { data } => Op::Implicit(data.slice().into()),
            Operation::StackValue => Op::StackValue,
            Operation::Piece { size_in_bits, bit_offset } => {
                Op::Piece { bytes: whole_bytes(size_in_bits)?, offset: whole_bytes(bit_offset.unwrap_or(0))? }
            }
            other => Op::Binary(binary(other)?),
        };
        ops.push(op);
        Some(())
    }

    /// Offset 0 stands for the generic type, which needs no conversion.
    fn convert_to(&self, base_type: UnitOffset, ops: &mut Vec<Op>) -> Option<()> {
        if base_type.0 != 0 {
            ops.push(self.conversion(base_type)?);
        }
        Some(())
    }

    /// Only to integers of whole bytes.
    fn conversion(&self, base_type: UnitOffset) -> Option<Op> {
        if base_type.0 == 0 {
            return Some(Op::Nop);
        }
        let (unit, entry) = (self.unit?, self.unit?.entry(base_type).ok()?);
        let bytes = entry.attr_value(gimli::DW_AT_byte_size)?.u8_value().filter(|it| (1..=8).contains(it))?;
        // LLVM names its own types for their exact width, which `DW_AT_byte_size` rounds up.
        let name = entry.attr_value(gimli::DW_AT_name).and_then(|name| unit.attr_string(name).ok());
        let bits = name.and_then(|name| name.to_string().ok()?.rsplit_once('_')?.1.parse::<u8>().ok());
        let signed = match entry.attr_value(gimli::DW_AT_encoding)? {
            gimli::AttributeValue::Encoding(gimli::DW_ATE_float) => return None,
            gimli::AttributeValue::Encoding(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char) => true,
            _ => false,
        };
        bits.is_none_or(|bits| bits == 8 * bytes).then_some(Op::Convert { bytes, signed })
    }

    /// The location of an entry in the same unit.
    fn callee(&mut self, reference: DieReference) -> Option<Rc<[Claim]>> {
        let unit = self.unit.filter(|_| self.depth < MAX_CALL_DEPTH)?;
        let offset = match reference {
            DieReference::UnitRef(offset) => offset,
            DieReference::DebugInfoRef(offset) => offset.to_unit_offset(&unit.header)?,
        };
        let Some(location) = unit.entry(offset).ok()?.attr_value(gimli::DW_AT_location) else {
            return Some([(None, Expression::default())].into());
        };
        let mut claims = Vec::new();
        self.depth += 1;
        if let Some(code) = location.exprloc_value() {
            claims.push((None, self.parse(code.0)?));
        } else {
            let mut list = unit.attr_locations(location).ok()??;
            while let Some(entry) = list.next().ok()? {
                self.spend()?;
                claims.push((Some(entry.range.begin..entry.range.end), self.parse(entry.data.0)?));
            }
        }
        self.depth -= 1;
        Some(claims.into())
    }
}

fn whole_bytes(bits: u64) -> Option<u64> {
    bits.is_multiple_of(8).then_some(bits / 8)
}

/// What follows `DW_OP_LLVM_user`. The numbers are those of LLVM's `Dwarf.def`.
fn extension(rest: &mut Bytes) -> Option<Op> {
    let mut number = || rest.read_uleb128().ok();
    Some(match number()? {
        1 => Op::Nop,
        2 => Op::InSpace,
        3 => Op::Lane,
        4 => Op::Offset,
        5 => Op::OffsetConstant(number()?),
        6 => Op::BitOffset,
        7 => Op::EntryRegister(number()?.try_into().ok()?),
        8 => Op::Undefined,
        9 => Op::BasedInSpace(number()?.try_into().ok()?, rest.read_sleb128().ok()?),
        10 => Op::PieceEnd,
        11 => Op::Extend { bytes: whole_bytes(number()?)?, count: number()? },
        12 => Op::Select { bytes: whole_bytes(number()?)?, count: number()? },
        _ => return None,
    })
}

fn binary(operation: Operation<Bytes>) -> Option<Binary> {
    Some(match operation {
        Operation::Plus => Binary::Plus,
        Operation::Minus => Binary::Minus,
        Operation::Mul => Binary::Times,
        Operation::Div => Binary::Divide,
        Operation::Mod => Binary::Modulo,
        Operation::And => Binary::And,
        Operation::Or => Binary::Or,
        Operation::Xor => Binary::Xor,
        Operation::Shl => Binary::ShiftLeft,
        Operation::Shr => Binary::ShiftRight,
        Operation::Shra => Binary::ShiftRightSigned,
        Operation::Eq => Binary::Equal,
        Operation::Ne => Binary::NotEqual,
        Operation::Lt => Binary::Less,
        Operation::Le => Binary::LessOrEqual,
        Operation::Gt => Binary::Greater,
        Operation::Ge => Binary::GreaterOrEqual,
        _ => return None,
    })
}
