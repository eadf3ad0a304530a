//! What an instruction reads and writes.

use serde::Deserialize;

/// What an operand is for. The same operation has the same roles in every encoding and generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The result: of an ALU, a comparison (VCC in the short form; none for `v_cmpx` from gfx10 on), a load,
    /// or an atomic that returns. Where a buffer or scalar atomic returns, it overlaps `Data`.
    Dst,
    /// A second result, a lane mask: the carry of `v_add_co_u32` and `v_mad_u64_u32`, `v_div_scale`'s flag.
    Carry,
    /// ALU inputs, in the order of the three-operand form. So `Src2` is the lane mask of `v_cndmask_b32`, a
    /// carry in, and the addend of `v_fmac` and `v_dot2c` (a hidden copy of `Dst`); the constant of `v_fmamk`
    /// is `Src1`, that of `v_fmaak` `Src2`. The register that `s_cmpk`, `s_setreg` and `s_setpc` read is
    /// `Src0`, as is the constant of `s_setreg_imm32_b32`. SOPK's and SOPP's 16 bits are `Field::Simm16`.
    Src0,
    Src1,
    Src2,
    /// The scales of a matrix product, in the byte that `high_hi` and `high` number.
    ScaleA,
    ScaleB,
    /// Exports and tensor transfers only.
    Src3,
    /// The VGPRs of an address, an index or an offset; absent if `off`. An image instruction may have
    /// several.
    Address,
    /// The SGPRs of a base address: SMEM's `sbase` (a descriptor for `s_buffer_*`), or `saddr`; absent if
    /// `off`.
    Base,
    /// A buffer's or an image's descriptor.
    Resource,
    Sampler,
    /// A scalar byte offset.
    Offset,
    /// What a store or an atomic writes to memory.
    Data,
    /// The second data operand of an LDS instruction.
    Data1,
}

/// How an ALU reads a constant in this place. Operands that take no constant are `B32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    /// 32-bit integers and floats read constants alike.
    B32,
    I16,
    F16,
    Bf16,
    /// Two halves in a dword.
    PkI16,
    PkF16,
    PkBf16,
    /// A literal is zero-extended.
    B64,
    /// A literal is sign-extended.
    I64,
    F64,
    /// One bit for each lane: a dword in wave32, two in wave64.
    Mask,
}

impl Type {
    /// Half a dword.
    pub(super) fn is_16_bit(self) -> bool {
        matches!(self, Self::I16 | Self::F16 | Self::Bf16)
    }
}

/// A scalar register or value with a name of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Special {
    VccLo,
    VccHi,
    ExecLo,
    ExecHi,
    FlatScratchLo,
    FlatScratchHi,
    XnackMaskLo,
    XnackMaskHi,
    TbaLo,
    TbaHi,
    TmaLo,
    TmaHi,
    M0,
    /// Reads as zero and drops writes.
    Null,
    SrcSharedBase,
    SrcSharedLimit,
    SrcPrivateBase,
    SrcPrivateLimit,
    SrcFlatScratchBaseLo,
    SrcFlatScratchBaseHi,
    SrcPopsExitingWaveId,
    SrcVccz,
    SrcExecz,
    SrcScc,
    SrcLdsDirect,
}

impl Special {
    /// The name of so many dwords from here, if they make a register.
    pub(super) fn name(self, dwords: u8) -> Option<&'static str> {
        let name = match self {
            Self::VccLo => "vcc_lo",
            Self::VccHi => "vcc_hi",
            Self::ExecLo => "exec_lo",
            Self::ExecHi => "exec_hi",
            Self::FlatScratchLo => "flat_scratch_lo",
            Self::FlatScratchHi => "flat_scratch_hi",
            Self::XnackMaskLo => "xnack_mask_lo",
            Self::XnackMaskHi => "xnack_mask_hi",
            Self::TbaLo => "tba_lo",
            Self::TbaHi => "tba_hi",
            Self::TmaLo => "tma_lo",
            Self::TmaHi => "tma_hi",
            Self::M0 => "m0",
            Self::Null => "null",
            Self::SrcSharedBase => "src_shared_base",
            Self::SrcSharedLimit => "src_shared_limit",
            Self::SrcPrivateBase => "src_private_base",
            Self::SrcPrivateLimit => "src_private_limit",
            Self::SrcFlatScratchBaseLo => "src_flat_scratch_base_lo",
            Self::SrcFlatScratchBaseHi => "src_flat_scratch_base_hi",
            Self::SrcPopsExitingWaveId => "src_pops_exiting_wave_id",
            Self::SrcVccz => "src_vccz",
            Self::SrcExecz => "src_execz",
            Self::SrcScc => "src_scc",
            Self::SrcLdsDirect => "src_lds_direct",
        };
        let any_width = self == Self::Null || name.starts_with("src_");
        if dwords == 1 || any_width { Some(name) } else { name.strip_suffix("_lo").filter(|_| dwords == 2) }
    }
}

/// Where an operand is. A register is the first of `Operand::dwords`: `vcc` is `VccLo` with two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Sgpr(u8),
    Ttmp(u8),
    Special(Special),
    Vgpr(u8),
    Agpr(u8),
    /// An inline constant, -16 to 64.
    Integer(i8),
    /// An inline constant: ±0.5, ±1, ±2, ±4 or 1/2π.
    Float(f64),
    /// The dword after the instruction.
    Literal(u32),
    /// The two dwords after it.
    Literal64(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub role: Role,
    pub place: Place,
    pub dwords: u8,
    /// For a VGPR, the bank of 256 in which it is. See `Inst::in_banks`.
    pub bank: u8,
    pub ty: Type,
    /// Applied after `abs`. In packed maths, to the low half only.
    pub neg: bool,
    pub abs: bool,
    /// Packed maths: negate the high half.
    pub neg_hi: bool,
    /// SDWA: sign-extend the selected part.
    pub sext: bool,
    /// `op_sel`, or a 16-bit register's `.h`: a 16-bit operand, or the low half of a packed one, is bits
    /// 31:16.
    pub high: bool,
    /// `op_sel_hi`: the high half of a packed operand is bits 31:16. For `v_fma_mix`, the operand is an f16.
    pub high_hi: bool,
}

impl Operand {
    pub(super) fn new(role: Role, place: Place, dwords: u8, ty: Type) -> Self {
        Self {
            role,
            place,
            dwords,
            bank: 0,
            ty,
            neg: false,
            abs: false,
            neg_hi: false,
            sext: false,
            high: false,
            high_hi: false,
        }
    }

    pub(super) fn is_64_bit(&self) -> bool {
        matches!((self.ty, self.dwords), (Type::B64 | Type::I64 | Type::F64 | Type::Mask, 2))
    }

    pub fn is_written(&self) -> bool {
        matches!(self.role, Role::Dst | Role::Carry)
    }

    /// The bits of a constant, as wide as `ty` and before any modifier. `None` for a register.
    pub fn constant(&self) -> Option<u64> {
        let wide = self.is_64_bit();
        Some(match (self.place, self.ty) {
            (Place::Integer(value), _) if wide => i64::from(value) as u64,
            (Place::Integer(value), _) => u64::from(i32::from(value) as u32),
            (Place::Float(value), _) if wide => value.to_bits(),
            (Place::Float(value), Type::F16 | Type::PkF16) => half::f16::from_f64(value).to_bits().into(),
            (Place::Float(value), Type::Bf16 | Type::PkBf16) => ((value as f32).to_bits() >> 16).into(),
            (Place::Float(value), _) => (value as f32).to_bits().into(),
            (Place::Literal(value), Type::F64) => u64::from(value) << 32,
            (Place::Literal(value), Type::I64) => i64::from(value as i32) as u64,
            (Place::Literal(value), _) => value.into(),
            (Place::Literal64(value), _) => value,
            _ => return None,
        })
    }
}
