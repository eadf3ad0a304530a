//! The breakpoints that are planted in the process's code.

use std::collections::BTreeSet;

use crate::amdgpu::process::{ProcessMemory, decode};
use crate::amdgpu::trap::{self, Abi};
use crate::model::Result;
use crate::os::memory::Memory;

const S_NOP: u32 = trap::sopp(0);

#[derive(Default)]
pub struct Patches {
    pub breakpoints: BTreeSet<u64>,
    /// The addresses at which `s_nop` stands in for a release of VGPRs.
    kept_vgprs: BTreeSet<u64>,
}

impl Patches {
    /// Plants or lifts a breakpoint.
    ///
    /// The kernel's save handler ends a wave that has released its VGPRs, so a hit of the `s_endpgm` after that
    /// would be lost. Such a breakpoint takes the release out, which only delays it by one instruction.
    pub fn patch(&mut self, abi: &Abi, memory: &mut Memory, address: u64, word: u32) -> Result<()> {
        let before = address.wrapping_sub(4);
        if word != abi.s_trap(trap::BREAKPOINT) {
            if let Some(release) = abi.vgpr_release().filter(|_| self.kept_vgprs.contains(&before)) {
                memory.write(before, &release.to_le_bytes())?;
                self.kept_vgprs.remove(&before);
            }
            self.breakpoints.remove(&address);
            return memory.write(address, &word.to_le_bytes());
        }
        let old = abi.vgpr_release().map(|_| memory.read(before..address.saturating_add(4))).transpose()?;
        self.breakpoints.insert(address);
        memory.write(address, &word.to_le_bytes())?;
        if let Some([previous, replaced]) = old.and_then(|bytes| decode::<[u32; 2]>(&bytes))
            && (Some(previous), replaced) == (abi.vgpr_release(), abi.s_endpgm())
        {
            self.kept_vgprs.insert(before);
            memory.write(before, &S_NOP.to_le_bytes())?;
        }
        Ok(())
    }
}
