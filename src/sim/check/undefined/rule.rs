//! Which registers an instruction without a memory access reads and writes, and in which lanes.

use super::registers::RegisterSet;
use crate::amdgpu::isa::{Encoding, Field, Inst, Operand, Place, Role, Type};
use crate::sim::check::register_id::RegisterId;
use crate::sim::wave::{Wave, slot};

/// Scalar operations that read SCC, and those that leave it alone.
const READ_SCC: &[&str] = &["s_addc", "s_subb", "s_cselect", "s_cmov", "s_cbranch_scc"];
const KEEP_SCC: &[&str] = &[
    "s_mov",
    "s_cmov",
    "s_cselect",
    "s_mul",
    "s_bfm",
    "s_brev",
    "s_ff",
    "s_ctz",
    "s_clz",
    "s_cls",
    "s_sext",
    "s_bitset",
    "s_bitreplicate",
    "s_pack",
    "s_get",
    "s_set",
    "s_swappc",
    "s_call",
    "s_add_nc",
    "s_sub_nc",
    "s_sendmsg",
    "s_cvt",
];
/// Operations by which compilers move a struct's bytes about. Packed ones also work on the padding of a `float3`.
const MOVES: &[&str] = &[
    "_mov",
    "_cndmask",
    "_cselect",
    "accvgpr",
    "_perm",
    "lane",
    "_swizzle",
    "_bpermute",
    "_swap",
    "_pack",
    "_pk_",
    "_and",
    "_or",
    "_bfi",
    "_bfe",
    "_lshl",
    "_lshr",
    "_align",
    "_bitop",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Active,
    /// A scalar instruction, or one that reads lanes whether they are active or not.
    Every,
    First,
    /// `v_readlane` and `v_writelane`, with the operand that names the lane.
    ReadsLane(Operand),
    WritesLane(Operand),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Moves,
    Computes,
    /// Its sources decide where the wave goes on.
    Branches,
    /// It concerns the wave's state. Its results are defined.
    Controls,
}

#[derive(Clone)]
pub struct Rule {
    /// All that it reads and writes. A rule that M0 changes has every register.
    pub touched: RegisterSet,
    pub reads: Box<[RegisterId]>,
    pub writes: Box<[RegisterId]>,
    pub reach: Reach,
    pub effect: Effect,
    /// A whole register, copied to another.
    pub is_copy: bool,
    /// Whether M0 is added to the numbers of its source and its result.
    pub relative: [bool; 2],
    /// The sides of a comparison.
    pub compared: Option<Box<[Operand; 2]>>,
    /// For each of `reads`, which source it is part of.
    sources: Box<[u8]>,
}

impl Rule {
    pub fn new(inst: &Inst, lanes: u8) -> Self {
        let (name, encoding) = (inst.opcode.operation, inst.opcode.encoding);
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let mask = |first: RegisterId| (0..usize::from(lanes) / 32).map(move |half| first.plus(half));

        let (mut reads, mut writes) =
            (Vec::new(), Vec::from_iter(inst.written().flat_map(RegisterId::all_of)));
        let updates = starts(&["v_swap", "s_addk", "s_mulk", "v_smfmac", "v_swmmac"]) || has(&["_swap_"]);
        for operand in inst.operands.iter().chain(inst.dual.iter().flat_map(|dual| &dual.operands)) {
            let source = [Role::Src0, Role::Src1, Role::Src2].iter().position(|&role| role == operand.role);
            let used =
                RegisterId::all_of(operand).enumerate().filter(|&(dword, _)| is_used(inst, operand, dword));
            let used = used.filter(|_| updates || !operand.is_written());
            reads.extend(used.map(|(_, register)| (register, source.unwrap_or(3) as u8)));
        }
        let mut also_reads =
            |registers: &mut dyn Iterator<Item = RegisterId>| reads.extend(registers.map(|it| (it, 3)));
        if starts(READ_SCC) {
            also_reads(&mut [RegisterId::SCC].into_iter());
        }
        if starts(&["s_cbranch_vcc", "v_div_fmas"]) {
            also_reads(&mut mask(RegisterId::VCC));
        }
        if has(&["_swap_"]) {
            writes.extend(inst.operand(Role::Src0).into_iter().flat_map(RegisterId::all_of));
        }
        let is_scalar_alu = matches!(encoding, Encoding::Sop1 | Encoding::Sop2 | Encoding::Sopk);
        if encoding == Encoding::Sopc || is_scalar_alu && !starts(KEEP_SCC) && !has(&["_f16", "_f32"]) {
            writes.push(RegisterId::SCC);
        }
        if inst.writes_exec() {
            writes.extend(mask(RegisterId::EXEC));
        }

        let reach = match (name, inst.operand(Role::Src1)) {
            ("v_readlane_b32", Some(&lane)) => Reach::ReadsLane(lane),
            ("v_writelane_b32", Some(&lane)) => Reach::WritesLane(lane),
            ("v_readfirstlane_b32", _) => Reach::First,
            _ if starts(&["s_", "v_s_", "v_mfma", "v_smfmac", "v_wmma", "v_swmmac"]) => Reach::Every,
            _ => Reach::Active,
        };
        let effect = match encoding {
            _ if starts(&["s_cbranch", "s_setpc", "s_swappc"]) => Effect::Branches,
            Encoding::Sopp => Effect::Controls,
            _ if starts(&[
                "s_set",
                "s_sendmsg",
                "s_barrier",
                "s_wait",
                "s_sleep",
                "s_rfe",
                "s_subvector",
            ]) =>
            {
                Effect::Controls
            }
            _ if has(MOVES) && !has(&["_add"]) || has(&["_pk_"]) => Effect::Moves,
            _ => Effect::Computes,
        };
        let is_unmodified = inst.dual.is_none() && inst.dpp().is_none() && inst.sdwa().is_none();
        let relative = [has(&["movrels"]), has(&["movreld", "movrelsd"])];
        let immediate =
            |&first: &Operand| Operand { place: Place::Literal(inst.field(Field::Simm16)), ..first };
        let compared = inst.operand(Role::Src0).filter(|_| has(&["_cmp"]));
        let compared = compared
            .map(|first| Box::new([*first, inst.operand(Role::Src1).map_or(immediate(first), |it| *it)]));
        let (reads, sources): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
        let touched = match relative {
            [false, false] => reads.iter().chain(&writes).copied().collect(),
            _ => (0..RegisterId::A0.0).map(RegisterId).collect(),
        };
        Self {
            touched,
            is_copy: is_unmodified
                && starts(&["s_mov_b", "v_mov_b32", "v_mov_b64", "v_accvgpr"])
                && reads.len() == writes.len(),
            reads: reads.into(),
            writes: writes.into(),
            reach,
            effect,
            relative,
            compared,
            sources: sources.into(),
        }
    }

    /// For an instruction that accesses memory, which has its `Transfer`.
    pub fn none() -> Self {
        let (touched, reads, writes, sources, relative, compared) = Default::default();
        Self {
            touched,
            reads,
            writes,
            reach: Reach::Every,
            effect: Effect::Controls,
            is_copy: false,
            relative,
            compared,
            sources,
        }
    }

    #[inline]
    pub fn is_indexed(&self, wave: &Wave) -> bool {
        wave.mode.gpr_index || self.relative != [false; 2]
    }

    /// With M0 added to the numbers of its registers.
    #[cold]
    pub fn indexed(&self, wave: &Wave) -> Self {
        let m0 = wave.word(slot::M0) as usize;
        let offsets = match self.relative {
            [false, false] => [12, 13, 14, 15].map(|bit| (m0 >> bit & 1) * (m0 & 0xff)),
            [source, result] => [source, false, false, result].map(|is| usize::from(is) * (m0 & 0x3ff)),
        };
        let moved = |register: RegisterId, offset| {
            let is_indexed =
                register.is_vector() || self.reach == Reach::Every && self.relative != [false; 2];
            let moved = register.plus(if is_indexed { offset } else { 0 });
            if moved.is_vector() == register.is_vector() { moved } else { register }
        };
        let sources = self.reads.iter().zip(&self.sources);
        let reads = sources.map(|(&register, &source)| {
            moved(register, offsets[..3].get(usize::from(source)).map_or(0, |it| *it))
        });
        let writes = self.writes.iter().map(|&register| moved(register, offsets[3]));
        Self { reads: reads.collect(), writes: writes.collect(), ..self.clone() }
    }

    /// The lanes that it reads, and those that it writes.
    #[inline]
    pub fn lanes(&self, wave: &Wave) -> (u64, u64) {
        let named = |operand: &Operand| 1 << (value(operand, 0, 0, wave) % u32::from(wave.lanes()));
        match &self.reach {
            Reach::Active => (wave.exec(), wave.exec()),
            Reach::Every => (u64::MAX, u64::MAX),
            Reach::First => (1 << (wave.exec().trailing_zeros() % u32::from(wave.lanes())), u64::MAX),
            Reach::ReadsLane(operand) => (named(operand), u64::MAX),
            Reach::WritesLane(operand) => (named(operand), named(operand)),
        }
    }
}

/// One dword of an operand in one lane.
pub fn value(operand: &Operand, dword: usize, lane: u8, wave: &Wave) -> u32 {
    let constant = operand.constant().map(|constant| constant.unbounded_shr(32 * dword as u32) as u32);
    constant.or_else(|| RegisterId::all_of(operand).nth(dword)?.value(wave, lane)).unwrap_or(0)
}

/// Compilers leave half of a pair unwritten where they want 32 bits of a 64-bit instruction.
fn is_used(inst: &Inst, operand: &Operand, dword: usize) -> bool {
    let name = inst.opcode.operation;
    if name.starts_with("v_pk_")
        && operand.dwords == 2
        && !matches!(operand.ty, Type::PkF16 | Type::PkBf16 | Type::PkI16)
    {
        return usize::from(operand.high) == dword
            || name != "v_pk_mov_b32" && usize::from(operand.high_hi) == dword;
    }
    !(name.starts_with("v_mad_") && name.contains("64_") && (operand.role, dword) == (Role::Src2, 1))
}
