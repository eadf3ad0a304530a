//! Bytes to [`Inst`]. Fields that an opcode does not use are ignored, as newer compilers set some of them.

use super::format::Format;
use super::table::{OperandSlot, Slot, Source, Table};
use super::{Encoding, Field, Inst, Operand, Place, Role, Special, Type, memory};
use crate::amdgpu::chip::Chip;
use crate::model::Scalar;

/// No instruction is longer.
pub const MAX_BYTES: usize = 20;

/// The inline constants from operand code 240 up. The last is the hardware's 1/2π, which is rounded down.
pub(super) const FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3fc4_5f30_6dc9_c882)];

/// The instruction at the start of `bytes`, for a wave of 32 or 64 `lanes`. `None` if they hold none, or only
/// the start of one.
pub fn decode(chip: &Chip, lanes: u8, bytes: &[u8]) -> Option<Inst> {
    let table = Table::of(chip)?;
    let mut padded = [0; 16];
    let length = bytes.len().min(padded.len());
    padded[..length].copy_from_slice(&bytes[..length]);
    let word = u128::from_le_bytes(padded);
    let decoder =
        Decoder { table, word, bytes, wave64: lanes == 64 || !chip.wave32, vgpr_banks: chip.vgpr_banks };

    let format = table.formats.iter().find(|f| f.mask != 0 && word as u32 & f.mask == f.pattern)?;
    let mut inst = decoder.instruction(format)?;
    if inst.opcode.encoding == Encoding::Vopd {
        let is_second = |other: &&&Format| other.name.strip_suffix('Y') == Some(format.name);
        let second = decoder.instruction(table.formats.iter().find(is_second)?)?;
        inst.size = inst.size.max(second.size);
        inst.dual = Some(Box::new(second));
    }
    if inst.opcode.mnemonic.contains("_ld_scale")
        && let Some(rest) = bytes.get(inst.size..).and_then(|rest| rest.get(..inst.size))
        && let Some(product) = decode(chip, lanes, rest).filter(|it| it.opcode.mnemonic.ends_with("f4"))
    {
        inst = with_scales(product, inst);
    }
    (inst.size <= bytes.len() && !table.is_lacking(inst.opcode, chip)).then_some(inst)
}

/// A scaled matrix product is two instructions in a row, of which the first gives the scales.
fn with_scales(mut product: Inst, scales: Inst) -> Inst {
    let renamed = scales.operands.iter().zip([Role::ScaleA, Role::ScaleB]);
    product.operands.extend(renamed.map(|(&operand, role)| Operand { role, ..operand }));
    Inst { size: product.size + scales.size, scales: Some(Box::new(scales)), ..product }
}

struct Decoder<'a> {
    table: &'static Table,
    word: u128,
    bytes: &'a [u8],
    wave64: bool,
    vgpr_banks: bool,
}

impl Decoder<'_> {
    fn instruction(&self, format: &Format) -> Option<Inst> {
        let field = |field| format.fields.get(&field).map_or(0, |bits| bits.get(self.word));
        let opcode = self.table.opcodes.get(&(format.name, field(Field::Op)))?;
        let mut extensions = opcode.signature.extensions.iter();
        let extension = extensions.find(|it| it.format.selectors.contains(&field(Field::Src0)));
        let size = 4 * extension.map_or(format.dwords, |it| it.format.dwords);
        let (table, word) = (self.table, self.word);
        let mut inst =
            Inst { opcode, size, operands: Vec::new(), dual: None, scales: None, word, extension, table };

        for slot in &opcode.signature.slots {
            if let Slot::Operand(slot) = slot {
                let operand = self.operand(&inst, slot)?;
                inst.operands.push(operand);
            }
        }
        let literal_bytes = |operand: &Operand| match operand.place {
            Place::Literal(_) => 4,
            Place::Literal64(_) => 8,
            _ => 0,
        };
        inst.size += inst.operands.iter().map(literal_bytes).max().unwrap_or(0);
        if opcode.mnemonic.ends_with("f8f6f4") {
            narrow_matrices(&mut inst)?;
        }
        memory::shape(&mut inst, self.bytes)?;
        inst.operands.iter_mut().try_for_each(|operand| fit(operand, self.vgpr_banks))?;
        let valid_extension = extension.is_none() || inst.sdwa().is_some() || inst.dpp().is_some();
        valid_extension.then_some(inst)
    }

    fn operand(&self, inst: &Inst, slot: &OperandSlot) -> Option<Operand> {
        let place = match slot.source {
            Source::Field(field @ (Field::MatrixA | Field::MatrixB)) if inst.field(field) & 0x100 == 0 => {
                return None;
            }
            Source::Field(field) => self.place(inst, inst.field(field))?,
            Source::Vcc if inst.field(Field::Sd) == 1 && slot.role == Role::Dst => {
                self.place(inst, inst.field(Field::Sdst))?
            }
            Source::Vcc => Place::Special(Special::VccLo),
            Source::Literal if slot.ty == Type::F64 => self.literal64(inst)?,
            Source::Literal => self.literal(inst)?,
        };
        let mut operand = Operand::new(slot.role, place, slot.dwords[usize::from(self.wave64)], slot.ty);
        if !slot.hidden || inst.opcode.encoding == Encoding::Vop3 {
            modify(inst, slot, &mut operand);
        }
        if let Place::Vgpr(number) = place
            && inst.opcode.signature.format.half_registers
            && slot.ty.is_16_bit()
        {
            (operand.place, operand.high) = (Place::Vgpr(number & 0x7f), number >= 0x80);
        }
        (!operand.is_written() || operand.constant().is_none()).then_some(operand)
    }

    /// What an operand code means. Bit 8 marks a VGPR, and bit 9 then makes it an AGPR.
    fn place(&self, inst: &Inst, code: u32) -> Option<Place> {
        Some(match code & 0x1ff {
            code @ 128..=192 => Place::Integer((code - 128) as i8),
            code @ 193..=208 => Place::Integer(-((code - 192) as i8)),
            code @ 240..=248 => Place::Float(FLOATS[code as usize - 240]),
            254 if inst.opcode.signature.format.literal64 => self.literal64(inst)?,
            254 if inst.opcode.mnemonic.starts_with("v_") => Place::Special(Special::SrcLdsDirect),
            255 => self.literal(inst)?,
            256.. if code >= 0x200 => Place::Agpr(code as u8),
            256.. => Place::Vgpr(code as u8),
            code => self.table.register(code)?,
        })
    }

    fn literal64(&self, inst: &Inst) -> Option<Place> {
        inst.extension.is_none().then(|| Place::Literal64((self.word >> (8 * inst.size)) as u64))
    }

    fn literal(&self, inst: &Inst) -> Option<Place> {
        let allowed = inst.opcode.signature.format.literal && inst.extension.is_none();
        allowed.then(|| Place::Literal((self.word >> (8 * inst.size)) as u32))
    }
}

/// Applies an operand's bit of each of the fields that have one for each operand.
fn modify(inst: &Inst, slot: &OperandSlot, operand: &mut Operand) {
    let signature = inst.opcode.signature;
    let bit = match slot.source {
        Source::Field(Field::Src0 | Field::MatrixA) => 0,
        Source::Field(Field::Src1 | Field::MatrixB) => 1,
        Source::Field(Field::Src2) => 2,
        _ if slot.role == Role::Src2 => 2,
        Source::Field(Field::Vdst) => 3,
        _ => return,
    };
    let is_set = |field| inst.field(field) >> bit & 1 == 1;
    let applies = |field| is_set(field) && (signature.takes_bit(field, bit) || inst.extension_has(field));
    operand.neg = applies(Field::Neg) || applies(Field::NegLo) || applies(Field::NegMatrix);
    operand.abs = applies(Field::Abs);
    operand.neg_hi = applies(Field::NegHi);
    operand.sext = applies(Field::Sext);
    // Newer compilers use op_sel with opcodes for which LLVM 19 has no syntax. Some opcodes reuse its bits.
    let reused = signature.takes(Field::OpSel)
        || signature.takes(Field::ScaleSel)
        || signature.takes(Field::ByteSel)
        || signature.takes(Field::SrcByteSel)
        || signature.slots.iter().any(|slot| matches!(slot, Slot::Operand(it) if it.role == Role::Carry));
    let unlisted = inst.opcode.encoding == Encoding::Vop3 && !reused;
    operand.high = applies(Field::OpSel) || unlisted && is_set(Field::OpSel);
    operand.high_hi = applies(Field::OpSelHi);
    if operand.high_hi && inst.is_mixed_precision() {
        operand.ty = if inst.opcode.mnemonic.ends_with("bf16") { Type::Bf16 } else { Type::F16 };
    }
}

/// Two fields give the formats of the two matrices, whose elements have 8, 6 or 4 bits.
fn narrow_matrices(inst: &mut Inst) -> Option<()> {
    for (index, fields) in [(1, [Field::Cbsz, Field::MatrixAFmt]), (2, [Field::Blgp, Field::MatrixBFmt])] {
        let bits = [8, 8, 6, 6, 4].get((inst.field(fields[0]) | inst.field(fields[1])) as usize)?;
        inst.operands[index].dwords = inst.operands[index].dwords / 8 * bits;
    }
    Some(())
}

/// Aligns a group of scalar registers as the hardware does. `None` if a group runs off its register file.
fn fit(operand: &mut Operand, spans_banks: bool) -> Option<()> {
    let dwords = operand.dwords;
    let fits = match &mut operand.place {
        Place::Sgpr(first) | Place::Ttmp(first) => {
            *first -= *first % dwords.next_power_of_two().min(4);
            let end = *first + dwords;
            end <= if matches!(operand.place, Place::Sgpr(_)) { Scalar::SGPRS } else { Scalar::TTMPS }
        }
        Place::Vgpr(first) | Place::Agpr(first) => spans_banks || first.checked_add(dwords - 1).is_some(),
        Place::Special(special) => special.name(dwords).is_some(),
        Place::Integer(_) | Place::Float(_) | Place::Literal(_) | Place::Literal64(_) => true,
    };
    fits.then_some(())
}
