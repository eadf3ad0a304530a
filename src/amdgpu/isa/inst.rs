//! A decoded instruction.

use super::format::{Bits, Encoding, Field};
use super::operand::{Operand, Place, Role, Special};
use super::table::{Extension, Opcode, Slot, Style, Table};

/// `Display` gives the text that LLVM 19 prints.
#[derive(Clone, Debug)]
pub struct Inst {
    pub opcode: &'static Opcode,
    /// In bytes.
    pub size: usize,
    /// In the order of the text, then those that it leaves out.
    pub operands: Vec<Operand>,
    /// The Y half of a VOPD instruction. Both halves read their sources before either writes.
    pub dual: Option<Box<Inst>>,
    /// The first half of a scaled matrix product. Its operands are among `operands` too.
    pub(super) scales: Option<Box<Inst>>,
    /// Its first 16 bytes.
    pub(super) word: u128,
    pub(super) extension: Option<&'static Extension>,
    pub(super) table: &'static Table,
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
    /// gfx1250's `asynccnt`.
    pub asynchronous: Option<u8>,
}

impl Inst {
    pub fn operand(&self, role: Role) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.role == role)
    }

    /// Zero if the instruction has no such field.
    pub fn field(&self, field: Field) -> u32 {
        self.bits(field).map_or(0, |bits| bits.get(self.word))
    }

    fn bits(&self, field: Field) -> Option<&'static Bits> {
        let signature = self.opcode.signature;
        // These share their bits with others, depending on the opcode.
        let present = match field {
            Field::Sd => self.opcode.encoding == Encoding::Vopc,
            Field::Clamp => !self.has(Field::Sd),
            Field::Omod if self.extension_has(field) => self.opcode.encoding != Encoding::Vopc,
            Field::Omod | Field::Lds | Field::Tfe | Field::Gds | Field::D16 | Field::Blgp => {
                signature.takes(field)
            }
            _ => true,
        };
        let formats = self.extension.map(|extension| extension.format).into_iter().chain([signature.format]);
        formats.filter(|_| present).find_map(|format| format.fields.get(&field).copied())
    }

    pub(super) fn set(&mut self, field: Field, value: u32) {
        self.word = self.bits(field).map_or(self.word, |bits| bits.set(self.word, value));
    }

    pub(super) fn has(&self, field: Field) -> bool {
        self.bits(field).is_some()
    }

    pub(super) fn is_set(&self, field: Field) -> bool {
        self.field(field) != 0
    }

    pub(super) fn field_max(&self, field: Field) -> u32 {
        self.bits(field).map_or(0, Bits::max)
    }

    pub(super) fn extension_has(&self, field: Field) -> bool {
        self.extension.is_some_and(|extension| extension.format.fields.contains_key(&field))
    }

    /// The operands that it writes, in both halves of a dual instruction.
    pub fn written(&self) -> impl Iterator<Item = &Operand> {
        [self].into_iter().chain(self.dual.as_deref()).flat_map(|half| {
            let swaps = half.opcode.operation.starts_with("v_swap");
            half.operands.iter().filter(move |operand| swaps || operand.is_written())
        })
    }

    /// By naming it as the destination, or as a side effect.
    pub fn writes_exec(&self) -> bool {
        let name = self.opcode.operation;
        let destination = self.operand(Role::Dst).map(|operand| operand.place);
        matches!(destination, Some(Place::Special(Special::ExecLo | Special::ExecHi)))
            || name.contains("exec_b")
            || name.starts_with("v_cmpx")
    }

    /// The instruction as a wave runs it whose MODE has these bits 19:12: two each for the result and three sources.
    pub fn in_banks(mut self, banks: u8) -> Self {
        let is_buffer = self.opcode.encoding == Encoding::Mubuf;
        for operand in &mut self.operands {
            let field = match operand.role {
                Role::Src2 if self.opcode.operation.contains("fmac") => 0,
                Role::Data if is_buffer || self.opcode.operation.contains("_to_lds") => 0,
                Role::Src0 | Role::Address | Role::ScaleA => 1,
                Role::Src1 | Role::Data | Role::ScaleB => 2,
                Role::Src2 | Role::Data1 => 3,
                _ => 0,
            };
            operand.bank = banks >> (2 * field) & 3;
        }
        Self { dual: self.dual.map(|dual| Box::new(dual.in_banks(banks))), ..self }
    }

    /// For `s_set_vgpr_msb`, what `in_banks` takes from then on. Its own order has the result last.
    pub fn new_banks(&self) -> Option<u8> {
        (self.opcode.operation == "s_set_vgpr_msb").then(|| (self.field(Field::Simm16) as u8).rotate_left(2))
    }

    /// Of any memory but LDS.
    pub fn is_atomic(&self) -> bool {
        self.opcode.mnemonic.contains("_atomic_") && self.opcode.encoding != Encoding::Ds
    }

    /// `v_fma_mix` and `v_mad_mix`, where `op_sel_hi` picks each operand's type.
    pub(super) fn is_mixed_precision(&self) -> bool {
        self.opcode.mnemonic.contains("_mix")
    }

    /// A memory instruction's immediate byte offset, sign-extended where the encoding has it signed. Also the
    /// pattern of `ds_swizzle_b32`.
    pub fn offset(&self) -> i32 {
        if self.has(Field::Imm) && !self.is_set(Field::Imm) { 0 } else { self.field(Field::Offset) as i32 }
    }

    pub fn sdwa(&self) -> Option<Sdwa> {
        let select = |field| match self.field(field) as u8 {
            byte @ 0..=3 => Some(Select::Byte(byte)),
            word @ 4..=5 => Some(Select::Word(word - 4)),
            6 => Some(Select::Dword),
            _ => None,
        };
        self.bits(Field::Src0Sel)?;
        let second = if self.operand(Role::Src1).is_some() { select(Field::Src1Sel)? } else { Select::Dword };
        let mut sdwa =
            Sdwa { dst: Select::Dword, unused: Unused::Pad, src: [select(Field::Src0Sel)?, second] };
        if self.opcode.signature.takes(Field::DstSel) {
            sdwa.dst = select(Field::DstSel)?;
            sdwa.unused =
                *[Unused::Pad, Unused::Sext, Unused::Preserve].get(self.field(Field::DstUnused) as usize)?;
        }
        Some(sdwa)
    }

    pub fn dpp(&self) -> Option<Dpp> {
        let mask = |field| if self.has(field) { self.field(field) as u8 } else { 0xf };
        Some(Dpp {
            control: self.dpp_control()?,
            row_mask: mask(Field::RowMask),
            bank_mask: mask(Field::BankMask),
            bound_ctrl: self.is_set(Field::BoundCtrl),
            fetch_inactive: self.is_set(Field::Fi),
        })
    }

    fn dpp_control(&self) -> Option<DppControl> {
        if let Some(bits) = self.bits(Field::Dpp8) {
            let lanes = bits.get(self.word);
            return Some(DppControl::Dpp8(std::array::from_fn(|lane| (lanes >> (3 * lane) & 7) as u8)));
        }
        let code = self.bits(Field::DppCtrl)?.get(self.word);
        if code < 0x100 {
            return Some(DppControl::QuadPerm(std::array::from_fn(|lane| (code >> (2 * lane) & 3) as u8)));
        }
        let amount = (code & 15) as u8;
        let name = self.table.symbol("dpp", code)?;
        Some(match name.trim_end_matches(|c: char| c == ':' || c.is_ascii_digit()) {
            "row_shl" => DppControl::RowShl(amount),
            "row_shr" => DppControl::RowShr(amount),
            "row_ror" => DppControl::RowRor(amount),
            "wave_shl" => DppControl::WaveShl,
            "wave_rol" => DppControl::WaveRol,
            "wave_shr" => DppControl::WaveShr,
            "wave_ror" => DppControl::WaveRor,
            "row_mirror" => DppControl::RowMirror,
            "row_half_mirror" => DppControl::RowHalfMirror,
            "row_bcast" if name.ends_with("15") => DppControl::RowBcast15,
            "row_bcast" => DppControl::RowBcast31,
            "row_share" | "row_newbcast" => DppControl::RowShare(amount),
            "row_xmask" => DppControl::RowXmask(amount),
            _ => return None,
        })
    }

    /// For every form of `s_waitcnt` and `s_wait_*cnt`.
    pub fn wait(&self) -> Option<Counters> {
        let simm16 = self.field(Field::Simm16);
        let (low, high) = (Some(simm16 as u8 & 63), Some((simm16 >> 8) as u8 & 63));
        let below_max = |field| (self.field(field) < self.field_max(field)).then(|| self.field(field) as u8);
        let none = Counters::default();
        Some(match self.opcode.operation.strip_prefix("s_wait")? {
            "cnt" => Counters {
                vm: below_max(Field::Vmcnt),
                lgkm: below_max(Field::Lgkmcnt),
                export: below_max(Field::Expcnt),
                ..none
            },
            "cnt_vmcnt" | "_loadcnt" => Counters { vm: low, ..none },
            "cnt_vscnt" | "_storecnt" => Counters { store: low, ..none },
            "cnt_lgkmcnt" => Counters { lgkm: low, ..none },
            "cnt_expcnt" | "_expcnt" => Counters { export: low, ..none },
            "_dscnt" => Counters { ds: low, ..none },
            "_kmcnt" => Counters { km: low, ..none },
            "_samplecnt" => Counters { sample: low, ..none },
            "_bvhcnt" => Counters { bvh: low, ..none },
            "_asynccnt" => Counters { asynchronous: low, ..none },
            "_loadcnt_dscnt" => Counters { vm: high, ds: low, ..none },
            "_storecnt_dscnt" => Counters { store: high, ds: low, ..none },
            "_idle" => {
                let zero = Some(0);
                Counters {
                    vm: zero,
                    store: zero,
                    lgkm: zero,
                    export: zero,
                    ds: zero,
                    km: zero,
                    sample: zero,
                    bvh: zero,
                    asynchronous: zero,
                }
            }
            _ => return None,
        })
    }

    fn immediate(&self, wanted: Style) -> Option<u32> {
        self.opcode.signature.slots.iter().find_map(|slot| match *slot {
            Slot::Immediate(field, style) if style == wanted => Some(self.field(field)),
            _ => None,
        })
    }

    /// Where `s_branch`, `s_cbranch_*` or `s_call_b64` at `pc` goes when it is taken.
    pub fn branch_target(&self, pc: u64) -> Option<u64> {
        let dwords = self.immediate(Style::Branch)? as i16;
        Some(pc.wrapping_add_signed(4 + 4 * i64::from(dwords)))
    }

    /// The register, first bit and bit count of `s_getreg` and `s_setreg`. The name is LLVM's, after
    /// `HW_REG_` or `HW_REG_WAVE_`.
    pub fn hardware_register(&self) -> Option<(&'static str, u32, u32)> {
        let (id, first, count) = hwreg_parts(self.immediate(Style::Hwreg)?);
        Some((self.table.symbol("hwreg", id)?.trim_start_matches("WAVE_"), first, count))
    }
}

/// A hardware register's number, first bit and bit count.
pub(super) fn hwreg_parts(value: u32) -> (u32, u32, u32) {
    (value & 63, value >> 6 & 31, (value >> 11) + 1)
}
