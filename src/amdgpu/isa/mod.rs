//! Machine code: bytes to [`Inst`] to text, for every generation, from the tables in `regdb/isa/`.

mod decode;
mod format;
mod immediate;
mod inst;
mod memory;
mod operand;
mod parse;
mod print;
mod table;
#[cfg(test)]
mod tests;

pub use decode::decode;
pub use format::{Encoding, Field};
pub use inst::{Counters, Dpp, DppControl, Inst, Select, Unused};
pub use operand::{Operand, Place, Role, Special, Type};
pub use parse::parse;
pub use table::Opcode;

use crate::amdgpu::chip::Chip;

/// No instruction is longer.
pub const MAX_BYTES: usize = 20;

/// Whether the chip has an instruction of this name, with or without a suffix such as `_e32`.
pub fn has_mnemonic(chip: &Chip, name: &str) -> bool {
    table::Table::of(chip).is_some_and(|table| table.named(name).is_some())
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

/// The address and text of everything in `bytes`, which are at `address`.
pub fn listing(
    chip: &Chip,
    lanes: u8,
    mut address: u64,
    mut bytes: &[u8],
) -> impl Iterator<Item = (u64, String)> {
    std::iter::from_fn(move || {
        let (size, text) = (!bytes.is_empty()).then(|| disassemble(chip, lanes, bytes))?;
        let start = address;
        (address, bytes) = (address.wrapping_add(size as u64), &bytes[size..]);
        Some((start, text))
    })
}
