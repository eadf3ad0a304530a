//! Machine code: bytes to [`Inst`] to text, for every generation, from the tables in `regdb/isa/`.

mod inst;
mod operand;

pub use inst::{Counters, Dpp, DppControl, Encoding, Field, Inst, Opcode, Sdwa, Select, Unused};
pub use operand::{Operand, Place, Role, Special, Type};

use crate::chip::Chip;

/// No instruction is longer.
pub const MAX_BYTES: usize = 20;

/// The instruction at the start of `bytes`, for a wave of 32 or 64 `lanes`. `None` if they hold none, or only
/// the start of one.
pub fn decode(_chip: &Chip, _lanes: u8, _bytes: &[u8]) -> Option<Inst> {
    None
}

/// The size and text of whatever `bytes` start with: an instruction, else `.long`, else `.byte`.
pub fn disassemble(chip: &Chip, lanes: u8, bytes: &[u8]) -> (usize, String) {
    if let Some(inst) = decode(chip, lanes, bytes) {
        return (inst.size, inst.to_string());
    }
    match bytes.first_chunk() {
        Some(word) => (4, format!(".long {:#010x}", u32::from_le_bytes(*word))),
        None => {
            let values: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
            (bytes.len(), format!(".byte {}", values.join(", ")))
        }
    }
}
