//! What the symbol files expect of the x86-64 registers and of the memory behind them.

use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, Expression, FrameDescriptionEntry, FrameTable,
};
use gimli::{Encoding, Register, X86_64};

use super::builtins::Builtin;
use super::location::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Gdb,
    Lldb,
}

/// The x86-64 registers that carry something. The others are unavailable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Carrier {
    /// The frame's slots, as the focused lane sees them.
    Rbx,
    /// The frame's record in a made-up call stack. It holds the return address, and then for our gdb script's
    /// unwinder the start of the frame's function, or 0 if backtraces end there.
    Rsp,
    /// The start of LDS.
    R12,
    /// These hold a function's result just after it returns, or the arguments of the client's own call.
    Rax,
    Rdx,
    Xmm(u8),
    Rdi,
    Rsi,
    Rcx,
    R8,
    R9,
    /// gdb knows the frame of its call by this.
    Rbp,
}

pub const RECORD_BYTES: u64 = 16;
/// A slot shows one variable. lldb reads memory in aligned lines of this size, so that no two share a line.
pub const SLOT_BYTES: u64 = 512;
/// A slot's last byte is 1 if the value can be had, and 0 if not.
pub const SLOT_STATUS: u64 = SLOT_BYTES - 1;
/// The distance from a caller's slots to its callee's.
pub const FRAME_BYTES: u64 = 8192 * SLOT_BYTES;

const FRAME_SLOTS: Register = X86_64::RBX;
/// `lane` in `target-xml/lldb.xml`. lldb writes a register in an outer frame only if it has an unwind rule.
const LANE: Register = Register(200);

/// The DWARF for a variable. gdb can turn it into agent bytecode only if `may_compile`.
pub(super) fn expression(place: &Place, client: Client, may_compile: bool) -> Expression {
    let mut expression = Expression::new();
    let push_slot = |expression: &mut Expression, slot: u16| {
        let offset = u64::from(slot) * SLOT_BYTES;
        // gdb prints `<unavailable>` for a value that depends on an unavailable register, and an error for one
        // in unreadable memory. An empty piece would give `<optimized out>`, but gdb 13 aborts on `x == 1` then.
        if client == Client::Gdb {
            expression.op_breg(FRAME_SLOTS, (offset + SLOT_STATUS) as i64);
            expression.op_deref_size(1);
            let present = expression.op_bra();
            expression.op_breg(X86_64::RCX, 0);
            expression.set_target(present, expression.next_index());
        }
        expression.op_breg(FRAME_SLOTS, offset as i64);
    };
    match *place {
        Place::Global(address) | Place::Managed(address) => {
            // Once the program has ended, lldb would show zeros for a variable that needs no register.
            if client == Client::Lldb {
                expression.op_breg(X86_64::RSP, 0);
                expression.op(gimli::DW_OP_drop);
            } else {
                // gdb 13 indexes a bare address as the unit's code, and then warns of an internal error in printing it.
                expression.op(gimli::DW_OP_nop);
            }
            expression.op_addr(Address::Constant(address));
            if let Place::Managed(_) = place {
                expression.op_deref();
            }
        }
        Place::Lds(offset) => expression.op_breg(X86_64::R12, offset.into()),
        Place::Slot(slot) if usize::from(slot) < Builtin::ALL.len() => {
            // These are in scope in host threads too, where the register may point to real memory. No slot lacks this bit.
            push_slot(&mut expression, slot);
            expression.op_constu(1 << 63);
            expression.op(gimli::DW_OP_or);
        }
        Place::Slot(slot) => push_slot(&mut expression, slot),
        Place::Behind(slot) => {
            push_slot(&mut expression, slot);
            expression.op_deref();
        }
    }
    if !may_compile && client == Client::Gdb {
        // An operation that is never reached, and that gdb has no bytecode for.
        let past = expression.op_skip();
        expression.op(gimli::DW_OP_push_object_address);
        expression.set_target(past, expression.next_index());
        expression.op(gimli::DW_OP_nop);
    }
    expression
}

/// What a backtrace shows above a function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Function,
    Unknown,
    /// It is a kernel.
    Dispatch,
    /// Only a kernel's wrapper calls it, and that is not shown.
    Wrapper,
}

/// Unwind rules for each function's start, size and caller.
pub(super) fn frame_table(functions: impl Iterator<Item = (u64, u32, Caller)>, client: Client) -> FrameTable {
    let encoding = Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 };
    let mut common = CommonInformationEntry::new(encoding, 1, -8, X86_64::RA);
    common.add_instruction(CallFrameInstruction::Cfa(X86_64::RSP, RECORD_BYTES as i32));
    let mut callers_slots = Expression::new();
    callers_slots.op_breg(FRAME_SLOTS, -(FRAME_BYTES as i64));
    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    for (start, bytes, caller) in functions {
        let return_address = match (caller, client) {
            (Caller::Unknown, _) | (Caller::Dispatch | Caller::Wrapper, Client::Gdb) => {
                CallFrameInstruction::Undefined(X86_64::RA)
            }
            // lldb's `thread until` needs a caller, so the kernel's record names one.
            (Caller::Wrapper, Client::Lldb) => CallFrameInstruction::Offset(X86_64::RA, 0),
            _ => CallFrameInstruction::Offset(X86_64::RA, -(RECORD_BYTES as i32)),
        };
        let mut entry = FrameDescriptionEntry::new(Address::Constant(start), bytes);
        entry.add_instruction(0, return_address);
        entry.add_instruction(0, CallFrameInstruction::ValExpression(FRAME_SLOTS, callers_slots.clone()));
        entry.add_instruction(0, CallFrameInstruction::SameValue(X86_64::R12));
        entry.add_instruction(0, CallFrameInstruction::SameValue(LANE));
        table.add_fde(common, entry);
    }
    table
}
