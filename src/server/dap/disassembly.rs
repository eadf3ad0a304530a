//! The disassembly view. The gdb script makes gdb print amdgcn.

use dap_types::requests::DisassembleArguments;
use dap_types::types::{DisassembledInstruction, Source};
use serde_json::Value;

use super::gdb::Gdb;
use super::memory;
use super::mi::Fields;
use crate::model::{Error, Result};

const MAX_INSTRUCTIONS: i64 = 10_000;
/// No instruction of either architecture is longer.
const LONGEST: u64 = crate::amdgpu::isa::MAX_BYTES as u64;
/// `-data-disassemble`'s mode for instructions in order, with their bytes and source lines.
const MODE: u8 = 5;

/// The file of a frame or of a line, if it can be opened.
pub fn source_of(fields: &Value) -> Option<Source> {
    let path = std::path::Path::new(fields.text("fullname"));
    let name = Some(path.file_name()?.display().to_string());
    Some(Source { name, path: Some(fields.text("fullname").into()), ..Default::default() })
}

/// Exactly as many instructions as are asked for, as the protocol demands. Instructions differ in length, so those
/// before an address are known only from the start of its function; the rest are filler.
pub fn disassemble(gdb: &mut Gdb, arguments: DisassembleArguments) -> Result<Vec<DisassembledInstruction>> {
    let address = memory::address(&arguments.memory_reference, arguments.offset)?;
    let (first, count) = (arguments.instruction_offset.unwrap_or(0), arguments.instruction_count);
    if !(0..=MAX_INSTRUCTIONS).contains(&count) || first.unsigned_abs() > MAX_INSTRUCTIONS as u64 * 100 {
        return Err(Error::Input(format!(
            "at most {MAX_INSTRUCTIONS} instructions are disassembled at once"
        )));
    }
    let end = address.saturating_add((first + count).max(1) as u64 * LONGEST);
    let ranges = [format!("-a {address:#x}"), format!("-s {address:#x} -e {end:#x}")];
    let reply =
        ranges.iter().find_map(|range| gdb.command(&format!("-data-disassemble {range} -- {MODE}")).ok());
    let known = instructions(&reply.unwrap_or_default());
    let here = known.partition_point(|(at, _)| *at < address) as i64;
    let row = |index: i64| {
        let nearest = index.clamp(0, (known.len() as i64 - 1).max(0));
        match known.get(nearest as usize) {
            Some((_, instruction)) if nearest == index => instruction.clone(),
            other => DisassembledInstruction {
                address: format!(
                    "{:#x}",
                    other.map_or(address, |(at, _)| *at).wrapping_add_signed((index - nearest) * 4)
                ),
                instruction: "??".into(),
                ..Default::default()
            },
        }
    };
    Ok((here + first..here + first + count).map(row).collect())
}

/// Code with source lines comes grouped by line.
fn instructions(reply: &Value) -> Vec<(u64, DisassembledInstruction)> {
    let mut known = Vec::new();
    for line in reply.list("asm_insns") {
        let rows = if line["line_asm_insn"].is_null() {
            std::slice::from_ref(line)
        } else {
            line.list("line_asm_insn")
        };
        known.extend(rows.iter().filter_map(|row| {
            let address = row.number("address")?;
            let instruction = DisassembledInstruction {
                address: format!("{address:#x}"),
                instruction: row.text("inst").into(),
                instruction_bytes: Some(row.text("opcodes").into()),
                symbol: (row.number("offset") == Some(0)).then(|| row.text("func-name").into()),
                location: source_of(line),
                line: line.number("line").map(|line| line as i64),
                ..Default::default()
            };
            Some((address, instruction))
        }));
    }
    known
}
