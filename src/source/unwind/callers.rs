//! A call stack for a report, where no debugger has the code objects loaded.

use super::frame::{CALL_BYTES, Loaded};
use super::program::Program;
use super::stack::{Stack, shown_pc};
use crate::amdgpu::object::CodeObject;
use crate::model::{LoadedCode, WaveId};
use crate::target::Inspect;

/// The addresses of the calls that the wave is in, innermost first, within the code object of its PC.
pub fn callers(gpu: &mut dyn Inspect, wave: WaveId) -> Vec<u64> {
    let module = shown_pc(gpu, wave).and_then(|pc| {
        let LoadedCode { load_bias, elf, .. } = LoadedCode::holding(&gpu.code_objects(), pc)?.clone();
        let object = CodeObject::parse(elf).ok()?;
        let is_in_kernel = object.kernel_at(object.function_at(pc - load_bias)?.range.start).is_some();
        (!is_in_kernel).then(|| Loaded { program: Program::new(object), load_bias })
    });
    let stack = Stack::unwind(gpu, module.as_slice(), wave);
    stack.frames.iter().skip(1).map(|frame| frame.pc - CALL_BYTES).collect()
}
