//! What run control needs to know about the program: whether it can run, and its instructions.

use crate::amdgpu::isa::{self, Inst};
use crate::model::{Error, Result};
use crate::source::view::View;
use crate::target::{Execute, Inspect};

pub fn execute(gpu: &mut dyn Inspect) -> Result<&mut dyn Execute> {
    gpu.execute()
        .ok_or_else(|| Error::Refused("this is a dump: it can be read, but not changed or run".into()))
}

pub fn waits_for_workgroup(inst: &Inst) -> bool {
    matches!(inst.opcode.mnemonic, "s_barrier" | "s_barrier_wait")
}

/// Whether `address` is known to lie inside an instruction, where a trap would change the program.
pub fn splits_instruction(view: &View, address: u64) -> bool {
    !address.is_multiple_of(4)
        || view.objects_at(address).any(|(object, target)| {
            let Some(function) = object.function_at(target) else { return false };
            let (lanes, mut at) = (object.lanes_at(target), function.range.start);
            while at < target {
                match isa::decode(object.target.chip, lanes, object.code_in(at..function.range.end)) {
                    Some(inst) => at += inst.size as u64,
                    None => return false,
                }
            }
            at > target
        })
}
