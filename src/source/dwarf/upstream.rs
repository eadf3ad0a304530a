//! Upstream clang's locations, rewritten so that they mean what they say.
//!
//! It has no way to name a lane or an address space. So a vector register stands for the lane's own dword,
//! `DW_OP_bregx` stands both for a value in the register and for the memory that it points to, and every location
//! may end in `DW_OP_xderef` with the variable's address space, even one in a register.

use super::types::Shape;
use crate::source::expression::{Binary, Expression, Op, is_vector_register, space};
use crate::source::unwind::{FRAME_POINTER, Register, STACK_POINTER};

pub fn is_upstream(ops: &[Op]) -> bool {
    // AMD's clang reads a scalar register with `DW_OP_regx` and `DW_OP_deref_size`, which needs no new operation.
    !ops.iter().any(Op::is_extension)
        && !ops.windows(2).any(|pair| matches!(pair, [Op::Register(_), Op::Deref(_)]))
}

/// Whether it says only that a variable is in LDS. That space is 2 until clang 21, and 3 from clang 22. AMD's clang
/// has a placeholder too, until it adds the offset.
pub fn is_unplaced_lds(ops: &[Op]) -> bool {
    matches!(ops, [Op::Address(_), Op::Constant(2 | 3), Op::Swap, Op::DerefInSpace(_)])
        || matches!(ops, [Op::Constant(0), Op::Constant(space::LDS), Op::InSpace])
}

pub fn without_address_spaces(ops: &[Op]) -> Vec<Op> {
    let mut kept = Vec::new();
    for op in ops {
        kept.push(op.clone());
        if let [.., Op::Constant(_), Op::Swap, Op::DerefInSpace(_)] = kept[..] {
            kept.truncate(kept.len() - 3);
        }
    }
    kept
}

/// The variable that a location is of.
pub struct Subject<'a> {
    pub shape: &'a Shape,
    pub bytes: u64,
    /// A kernel keeps variables in s32 and s33, where a function has its stack and frame pointers.
    pub is_in_kernel: bool,
}

impl Subject<'_> {
    /// `None` if the location is ambiguous.
    pub fn rewrite(&self, ops: &[Op]) -> Option<Expression> {
        let ops = without_address_spaces(ops);
        match ops[..] {
            // Too big for the register, so it is a result or an argument that is passed by its address.
            [Op::Based(register, offset)]
                if matches!(self.shape, Shape::Record { bytes: 5.., .. })
                    && !self.is_frame_register(register) =>
            {
                Some([Op::Constant(space::PRIVATE_LANE), Op::BasedInSpace(register, offset)].into())
            }
            [.., Op::Piece { .. }] => {
                let mut whole = Vec::new();
                for piece in ops.split_inclusive(|op| matches!(op, Op::Piece { .. })) {
                    let [term @ .., end @ Op::Piece { bytes, offset: 0 }] = piece else { return None };
                    // When LLVM splits a number, it repeats the arithmetic on each half and loses the carry.
                    let is_computed = matches!(term, [Op::Based(..), .., Op::StackValue]);
                    if is_computed && !matches!(self.shape, Shape::Record { .. } | Shape::Array { .. }) {
                        return None;
                    }
                    whole.extend(self.term(term, *bytes)?.into_iter().chain([end.clone()]));
                }
                Some(whole.into())
            }
            _ => self.term(&ops, self.bytes).map(Into::into),
        }
    }

    pub fn is_frame_register(&self, number: u16) -> bool {
        let is_pointer =
            matches!(Register::from_dwarf(number), Some(Register::Sgpr(STACK_POINTER | FRAME_POINTER)));
        is_pointer && !self.is_in_kernel
    }

    /// Where `bytes` bytes of the variable are.
    fn term(&self, ops: &[Op], bytes: u64) -> Option<Vec<Op>> {
        // The stack pointer is not an address where it is scaled.
        let is_plain =
            |register| Register::from_dwarf(register).is_some() && !self.is_frame_register(register);
        match *ops {
            [Op::Based(register, offset)] if self.is_frame_register(register) => {
                Some(vec![Op::FrameOffset(offset)])
            }
            [Op::FrameOffset(_) | Op::Implicit(_)] => Some(ops.into()),
            [Op::Based(register, 0) | Op::Register(register)] if bytes <= 4 && is_plain(register) => {
                let own_lane = [Op::Lane, Op::Constant(4), Op::Binary(Binary::Times), Op::Offset];
                let own_lane = own_lane.into_iter().filter(|_| is_vector_register(register));
                Some([Op::Register(register)].into_iter().chain(own_lane).collect())
            }
            // Only operations whose low bits follow from their operands' low bits are taken, since the expression
            // does not say how wide the compiler's own arithmetic was.
            [ref computation @ .., Op::StackValue] => {
                use Binary::*;
                let width = computation.iter().try_fold(8, |width, op| match *op {
                    Op::Based(register, _) => is_plain(register).then_some(4),
                    Op::Convert { bytes, .. } => Some(bytes.into()),
                    Op::Binary(Plus | Minus | Times | And | Or | Xor | ShiftLeft) => Some(width),
                    Op::Constant(_) | Op::PlusConstant(_) | Op::Not => Some(width),
                    _ => None,
                });
                (bytes <= width?).then(|| ops.into())
            }
            _ => None,
        }
    }
}
