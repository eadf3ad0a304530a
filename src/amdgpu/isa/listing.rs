//! Machine code as text.

use super::decode::decode;
use super::inst::Inst;
use super::table::Table;
use crate::amdgpu::chip::Chip;

/// Whether the chip has an instruction of this name, with or without a suffix such as `_e32`.
pub fn has_mnemonic(chip: &Chip, name: &str) -> bool {
    Table::of(chip).is_some_and(|table| table.named(name).is_some())
}

/// LLVM's name for each value of a buffer's FORMAT that has one, such as `[BUF_FMT_16_16_FLOAT]`.
pub fn buffer_format(chip: &Chip, code: u32) -> Option<&'static str> {
    Table::of(chip)?.symbol("format", code)
}

/// The size and text of whatever `bytes` start with: an instruction, else `.long`, else `.byte`.
pub fn disassemble(chip: &Chip, lanes: u8, bytes: &[u8]) -> (usize, String) {
    text(decode(chip, lanes, bytes), bytes)
}

fn text(inst: Option<Inst>, bytes: &[u8]) -> (usize, String) {
    if let Some(inst) = inst {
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
    let mut banks = 0;
    std::iter::from_fn(move || {
        let inst = decode(chip, lanes, bytes).map(|inst| inst.in_banks(banks));
        banks = inst.as_ref().and_then(Inst::new_banks).unwrap_or(banks);
        let (size, text) = (!bytes.is_empty()).then(|| text(inst, bytes))?;
        let start = address;
        (address, bytes) = (address.wrapping_add(size as u64), &bytes[size..]);
        Some((start, text))
    })
}
