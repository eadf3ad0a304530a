//! What a token tells about an instruction.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::amdgpu::isa::{Encoding, Inst};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    Valu,
    Salu,
    Smem,
    VmemLoad,
    VmemStore,
    FlatLoad,
    FlatStore,
    LdsLoad,
    LdsStore,
    Export,
    BranchTaken,
    BranchNotTaken,
    /// To an address that a NEW_PC token gives.
    Jump,
    Trap,
    Message,
    Barrier,
    /// Needs no execution unit: `s_waitcnt`, `s_nop` and the like.
    Immediate,
    /// An op that `regdb/sqtt.json` does not list.
    Other,
}

impl Class {
    /// `None` for an instruction that leaves no token. `jumped` says that the wave did not go on to the next one.
    pub fn of(inst: &Inst, jumped: bool) -> Option<Self> {
        let name = inst.opcode.operation;
        let access = |load, store| if name.contains("load") { load } else { store };
        Some(match inst.opcode.encoding {
            _ if matches!(inst.opcode.mnemonic, "s_delay_alu" | "s_wait_alu") || Self::ends_wave(inst) => {
                return None;
            }
            _ if matches!(name, "s_setpc_b64" | "s_swappc_b64" | "s_call_b64" | "s_rfe_b64") => Self::Jump,
            Encoding::Sopp => match name {
                "s_branch" => Self::BranchTaken,
                _ if name.starts_with("s_cbranch") && jumped => Self::BranchTaken,
                _ if name.starts_with("s_cbranch") => Self::BranchNotTaken,
                "s_trap" => Self::Trap,
                "s_sendmsg" => Self::Message,
                "s_barrier" => Self::Barrier,
                _ => Self::Immediate,
            },
            Encoding::Sopk if inst.wait().is_some() => Self::Immediate,
            Encoding::Sop1 | Encoding::Sop2 | Encoding::Sopk | Encoding::Sopc => Self::Salu,
            Encoding::Smem => Self::Smem,
            Encoding::Ds | Encoding::Ldsdir => access(Self::LdsLoad, Self::LdsStore),
            Encoding::Flat => access(Self::FlatLoad, Self::FlatStore),
            Encoding::Mubuf | Encoding::Mtbuf | Encoding::Mimg | Encoding::Global | Encoding::Scratch => {
                access(Self::VmemLoad, Self::VmemStore)
            }
            Encoding::Exp => Self::Export,
            _ => Self::Valu,
        })
    }

    /// WAVE_END is the only sign of such an instruction.
    pub fn ends_wave(inst: &Inst) -> bool {
        inst.opcode.operation.starts_with("s_endpgm")
    }

    pub fn is_branch(self) -> bool {
        matches!(self, Self::BranchTaken | Self::BranchNotTaken)
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
