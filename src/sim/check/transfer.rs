//! What a memory instruction does with its registers.

use super::register_id::RegisterId;
use crate::amdgpu::isa::{Field, Inst, Role};
use crate::sim::exec::Access;
use crate::sim::wave::Wave;

pub struct Transfer {
    pub addresses: Box<[RegisterId]>,
    /// What it stores and what it loads, both by `Access::first_dword`.
    pub data: Box<[RegisterId]>,
    pub results: Box<[RegisterId]>,
    /// Where the bytes start in a register.
    pub shift: u32,
    /// Whether a load leaves the other half of its register alone.
    pub is_d16: bool,
    pub is_signed: bool,
    /// Whether bytes go between memory and registers as they are, with no conversion and no change of lanes.
    pub is_plain: bool,
    /// It goes past the nearest cache, as an atomic or volatile load or store must.
    pub is_coherent: bool,
    /// An atomic that replaces the value, always or after a comparison.
    pub swaps: bool,
    pub compares: bool,
}

impl Transfer {
    pub fn new(inst: &Inst) -> Self {
        let name = inst.opcode.operation;
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let registers = |roles: &[Role]| {
            roles.iter().filter_map(|&role| inst.operand(role)).flat_map(RegisterId::all_of).collect()
        };
        let compares = has(&["_cmpst", "_cmpswap"]);
        Self {
            addresses: registers(&[Role::Address, Role::Base, Role::Resource, Role::Offset]),
            data: registers(&[Role::Data, Role::Data1]),
            results: registers(&[Role::Dst]),
            shift: if has(&["d16_hi"]) { 16 } else { 0 },
            is_d16: has(&["d16"]),
            is_signed: has(&["_i8", "_i16"]),
            is_plain: !has(&["format", "_block", "_tr", "_lds"]) && inst.field(Field::Lds) == 0,
            is_coherent: [Field::Glc, Field::Sc0, Field::Sc1, Field::Scope]
                .iter()
                .any(|&field| inst.field(field) != 0),
            swaps: compares || has(&["_swap", "xchg"]),
            compares,
        }
    }

    /// The register from which a store takes one of a lane's bytes, and the byte's first bit there.
    #[inline]
    pub fn source(&self, access: &Access, byte: u32) -> Option<(RegisterId, u32)> {
        let register = self.data.get(access.first_dword + byte as usize / 4).filter(|_| self.is_plain)?;
        Some((*register, (byte % 4 * 8 + self.shift) % 32))
    }

    pub fn stored(&self, wave: &Wave, access: &Access, lane: u8, byte: u32) -> Option<u8> {
        let (register, bit) = self.source(access, byte)?;
        Some((register.value(wave, lane)? >> bit) as u8)
    }
}
