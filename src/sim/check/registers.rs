//! The registers that an instruction uses, whether or not its text names them.

use crate::amdgpu::isa::{Encoding, Field, Inst, Operand, Place, Role, Special, Unused};
use crate::sim::wave::slot;

/// All registers have one numbering: VGPRs, AGPRs, the slots of `Wave::scalars`, and hardware registers.
pub const AGPR: u16 = 1024;
pub const SCALAR: u16 = AGPR + 256;
pub const VCC: u16 = SCALAR + slot::VCC as u16;
pub const M0: u16 = SCALAR + slot::M0 as u16;
pub const EXEC: u16 = SCALAR + slot::EXEC as u16;
const FLAT_SCRATCH: u16 = SCALAR + slot::FLAT_SCRATCH as u16;
pub const HARDWARE: u16 = SCALAR + 256;

/// Consecutive registers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Registers {
    pub start: u16,
    pub end: u16,
}

impl Registers {
    pub const fn new(start: u16, count: u16) -> Self {
        Self { start, end: start + count }
    }

    fn of(operand: &Operand) -> Option<Self> {
        let start = match operand.place {
            Place::Vgpr(number) => 256 * u16::from(operand.bank) + u16::from(number),
            Place::Agpr(number) => AGPR + u16::from(number),
            Place::Sgpr(number) => SCALAR + u16::from(number),
            Place::Special(Special::VccLo | Special::SrcVccz) => VCC,
            Place::Special(Special::VccHi) => VCC + 1,
            Place::Special(Special::M0) => M0,
            Place::Special(Special::ExecLo | Special::SrcExecz) => EXEC,
            Place::Special(Special::ExecHi) => EXEC + 1,
            Place::Special(Special::FlatScratchLo) => FLAT_SCRATCH,
            Place::Special(Special::FlatScratchHi) => FLAT_SCRATCH + 1,
            _ => return None,
        };
        Some(Self::new(start, operand.dwords.into()))
    }

    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    /// Those that are in both.
    #[inline]
    pub fn common(self, other: Self) -> Option<Self> {
        Some(Self { start: self.start.max(other.start), end: self.end.min(other.end) })
            .filter(|common| !common.is_empty())
    }

    /// Those before `other`, and those after it.
    pub fn without(self, other: Self) -> impl Iterator<Item = Self> {
        let (before, after) = (
            Self { end: self.end.min(other.start), ..self },
            Self { start: self.start.max(other.end), ..self },
        );
        [before, after].into_iter().filter(|part| !part.is_empty())
    }
}

pub fn name(register: u16) -> String {
    match register {
        ..AGPR => format!("v{register}"),
        AGPR..SCALAR => format!("a{}", register - AGPR),
        SCALAR..VCC => format!("s{}", register - SCALAR),
        VCC..M0 => "vcc".into(),
        M0..EXEC => "m0".into(),
        EXEC..FLAT_SCRATCH => "exec".into(),
        FLAT_SCRATCH..HARDWARE => "flat_scratch".into(),
        _ => format!("hwreg({})", register - HARDWARE),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Read,
    /// A destination that is read too: an accumulator, or one of which some bits or lanes stay.
    Kept,
    /// Read with no operand to say so.
    Implied,
    Written,
}

#[derive(Clone, Copy)]
pub struct Use {
    pub registers: Registers,
    pub way: Way,
    pub role: Option<Role>,
}

pub fn uses(inst: &Inst, lanes: u8) -> Vec<Use> {
    let mut all = Vec::new();
    for half in [inst].into_iter().chain(inst.dual.as_deref()) {
        let swaps = half.opcode.operation.starts_with("v_") && half.opcode.operation.contains("_swap");
        for operand in &half.operands {
            let Some(registers) = Registers::of(operand) else { continue };
            let mut add = |way| all.push(Use { registers, way, role: Some(operand.role) });
            if !operand.is_written() {
                add(Way::Read);
            } else if operand.role == Role::Dst && (swaps || keeps_destination(half)) {
                add(Way::Kept);
            }
            if operand.is_written() || swaps {
                add(Way::Written);
            }
        }
    }
    all.extend(unnamed(inst, lanes).map(|(registers, way)| Use { registers, way, role: None }));
    all
}

fn keeps_destination(inst: &Inst) -> bool {
    const PARTS: [&str; 15] = [
        "smfmac",
        "swmmac",
        "v_writelane",
        "v_permlane16",
        "v_permlanex16",
        "_mixlo",
        "_mixhi",
        "_d16",
        "s_addk",
        "s_mulk",
        "s_cmov",
        "s_bitset",
        "v_cvt_pk_fp8",
        "v_cvt_pk_bf8",
        "v_cvt_sr_",
    ];
    PARTS.iter().any(|part| inst.opcode.operation.contains(part))
        || inst.sdwa().is_some_and(|sdwa| sdwa.unused == Unused::Preserve)
        || inst.dpp().is_some() && !inst.opcode.operation.starts_with("v_cmp")
}

fn unnamed(inst: &Inst, lanes: u8) -> impl Iterator<Item = (Registers, Way)> {
    let has = |parts: &[&str]| parts.iter().any(|part| inst.opcode.operation.contains(part));
    let mask = |start| Registers::new(start, u16::from(lanes) / 32);
    let is_vector = !inst.opcode.mnemonic.starts_with("s_") && !has(&["v_readlane", "v_writelane"]);
    let reads_m0 = has(&["movrel", "swaprel", "sendmsg", "ttracedata", "addtid", "ds_append", "ds_consume"])
        || inst.field(Field::Gds) != 0
        || moves_lds(inst) && !has(&["async"]);
    let hardware = Registers::new(HARDWARE + (inst.field(Field::Simm16) & 63) as u16, 1);
    let may_be_private = matches!(inst.opcode.encoding, Encoding::Flat | Encoding::Scratch);
    [
        (has(&["v_div_fmas", "s_cbranch_vcc"]), mask(VCC), Way::Implied),
        (is_vector || has(&["s_cbranch_exec", "exec_b"]), mask(EXEC), Way::Implied),
        (has(&["exec_b", "v_cmpx"]), mask(EXEC), Way::Written),
        (reads_m0, Registers::new(M0, 1), Way::Implied),
        (
            has(&["s_set_gpr_idx_on", "s_set_gpr_idx_idx", "s_set_gpr_idx_mode"]),
            Registers::new(M0, 1),
            Way::Written,
        ),
        (may_be_private, Registers::new(FLAT_SCRATCH, 2), Way::Implied),
        (has(&["s_getreg"]), hardware, Way::Read),
        (has(&["s_setreg"]), hardware, Way::Written),
    ]
    .into_iter()
    .filter_map(|(applies, registers, way)| applies.then_some((registers, way)))
}

/// Whether it copies between memory and LDS, with no register between.
pub fn moves_lds(inst: &Inst) -> bool {
    inst.field(Field::Lds) != 0 || inst.opcode.operation.contains("_lds_")
}

pub fn is_vector_memory(inst: &Inst) -> bool {
    use Encoding::{Flat, Global, Mimg, Mtbuf, Mubuf, Scratch};
    matches!(inst.opcode.encoding, Mubuf | Mtbuf | Mimg | Flat | Global | Scratch)
}
