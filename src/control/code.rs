//! What run control needs to know about the program: whether it can run, and its instructions.

use crate::amdgpu::isa::{self, Inst};
use crate::amdgpu::object::CodeObject;
use crate::model::{Error, Result};
use crate::target::{Execute, Inspect};

pub fn execute(gpu: &mut dyn Inspect) -> Result<&mut dyn Execute> {
    gpu.execute()
        .ok_or_else(|| Error::Refused("this is a dump: it can be read, but not changed or run".into()))
}

pub fn waits_for_workgroup(inst: &Inst) -> bool {
    matches!(inst.opcode.mnemonic, "s_barrier" | "s_barrier_wait")
}

/// Whether a call returns to `address`. Every call instruction is one dword.
pub fn follows_call(gpu: &mut dyn Inspect, address: u64) -> Result<bool> {
    let before = gpu.instruction_at(64, address.wrapping_sub(4))?;
    Ok(before.is_some_and(|inst| matches!(inst.opcode.mnemonic, "s_swappc_b64" | "s_call_b64")))
}

/// Whether `address` is known to lie inside an instruction, where a trap would change the program.
pub fn splits_instruction(gpu: &mut dyn Inspect, address: u64) -> bool {
    let chip = gpu.chip();
    !address.is_multiple_of(4)
        || gpu.code_objects().into_iter().any(|loaded| {
            let target = address.wrapping_sub(loaded.load_bias);
            let Ok(object) = CodeObject::parse(loaded.elf) else { return false };
            let Some(function) = object.function_at(target) else { return false };
            let (lanes, mut at) = (object.lanes_at(target), function.range.start);
            while at < target {
                match isa::decode(chip, lanes, object.code_in(at..function.range.end)) {
                    Some(inst) => at += inst.size as u64,
                    None => return false,
                }
            }
            at > target
        })
}
