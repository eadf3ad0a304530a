//! A decoded instruction.

use std::fmt;

use serde::Deserialize;

use super::{Operand, Role};

/// The microcode formats of AMD's manuals. gfx12's VBUFFER, VIMAGE and so on go by their older names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Encoding {
    Sop1,
    Sop2,
    Sopk,
    Sopc,
    Sopp,
    Smem,
    Vop1,
    Vop2,
    Vopc,
    Vop3,
    Vop3p,
    Vopd,
    Vintrp,
    Vinterp,
    Ldsdir,
    Ds,
    Mubuf,
    Mtbuf,
    Mimg,
    Flat,
    Global,
    Scratch,
    Exp,
}

/// Fields that are not operands, for [`Inst::field`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    Simm16,
    Clamp,
    /// 1 doubles the result, 2 quadruples it, 3 halves it.
    Omod,
    /// All of `op_sel`, for `v_permlane16`, where its bits 0 and 1 are FI and BOUND_CTRL.
    OpSel,
    /// The two offsets of `ds_*_2addr`, in elements.
    Offset0,
    Offset1,
    Gds,
    Offen,
    Idxen,
    /// The load writes LDS, not VGPRs.
    Lds,
    Tfe,
    Format,
    Dmask,
    Cbsz,
    Abid,
    Blgp,
}

/// One row of the opcode table.
#[derive(Debug)]
pub struct Opcode {
    /// Without `_e32`, `_e64`, `_sdwa` or `_dpp`.
    pub mnemonic: &'static str,
    /// The same in every generation: gfx11's mnemonic where it has the instruction, whatever others call it.
    /// gfx9's `s_load_dword` is `s_load_b32`, its `v_add_u32` is `v_add_nc_u32`, and gfx12's `s_add_co_u32` is
    /// `s_add_u32`. A half of a dual instruction has the operation's usual name, without `dual_`.
    pub operation: &'static str,
    pub encoding: Encoding,
}

/// `Display` gives the text that LLVM 19 prints.
#[derive(Clone, Debug)]
pub struct Inst {
    pub opcode: &'static Opcode,
    /// In bytes.
    pub size: usize,
    pub operands: Vec<Operand>,
    /// The Y half of a VOPD instruction. Both halves read their sources before either writes.
    pub dual: Option<Box<Inst>>,
}

/// The part of a dword that SDWA reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    Byte(u8),
    Word(u8),
    Dword,
}

/// What SDWA does with the bits of the destination that it does not select.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unused {
    Pad,
    Sext,
    Preserve,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sdwa {
    pub dst: Select,
    pub unused: Unused,
    pub src: [Select; 2],
}

/// Which lane's `Src0` each lane reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DppControl {
    QuadPerm([u8; 4]),
    RowShl(u8),
    RowShr(u8),
    RowRor(u8),
    WaveShl,
    WaveRol,
    WaveShr,
    WaveRor,
    RowMirror,
    RowHalfMirror,
    RowBcast15,
    RowBcast31,
    /// gfx90a calls it `row_newbcast`.
    RowShare(u8),
    RowXmask(u8),
    Dpp8([u8; 8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dpp {
    pub control: DppControl,
    /// Both are 0xf for DPP8.
    pub row_mask: u8,
    pub bank_mask: u8,
    /// A lane whose source is out of range or inactive reads zero; otherwise it is not written.
    pub bound_ctrl: bool,
    /// Inactive lanes can be read.
    pub fetch_inactive: bool,
}

/// How many operations a wait lets stay in flight, by counter. `None` if it does not wait on that one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// `vmcnt`, or gfx12's `loadcnt`. Before gfx10 it counts stores too.
    pub vm: Option<u8>,
    /// `vscnt`, or gfx12's `storecnt`.
    pub store: Option<u8>,
    /// LDS, scalar memory and messages together, before gfx12.
    pub lgkm: Option<u8>,
    pub export: Option<u8>,
    /// gfx12's `dscnt`, `kmcnt`, `samplecnt` and `bvhcnt`.
    pub ds: Option<u8>,
    pub km: Option<u8>,
    pub sample: Option<u8>,
    pub bvh: Option<u8>,
}

impl Inst {
    pub fn operand(&self, role: Role) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.role == role)
    }

    /// Zero if the instruction has no such field.
    pub fn field(&self, _field: Field) -> u32 {
        0
    }

    /// A memory instruction's immediate byte offset, sign-extended where the encoding has it signed. Also the
    /// pattern of `ds_swizzle_b32`.
    pub fn offset(&self) -> i32 {
        0
    }

    pub fn sdwa(&self) -> Option<Sdwa> {
        None
    }

    pub fn dpp(&self) -> Option<Dpp> {
        None
    }

    /// For every form of `s_waitcnt` and `s_wait_*cnt`.
    pub fn wait(&self) -> Option<Counters> {
        None
    }

    /// Where `s_branch`, `s_cbranch_*` or `s_call_b64` at `pc` goes when it is taken.
    pub fn branch_target(&self, _pc: u64) -> Option<u64> {
        None
    }

    /// The register, first bit and bit count of `s_getreg` and `s_setreg`. The name is LLVM's, after `HW_REG_`.
    pub fn hardware_register(&self) -> Option<(&'static str, u32, u32)> {
        None
    }
}

impl fmt::Display for Inst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.opcode.mnemonic)
    }
}
