//! [`Inst`] to the text that LLVM 19 prints.

use std::fmt::{self, Display, Formatter};

use super::decode::FLOATS;
use super::immediate::{self, signed_hex};
use super::table::{Modifier, OperandSlot, Slot, Source, Style};
use super::{DppControl, Encoding, Field, Inst, Operand, Place, Role, Select, Special, Type};

const DIMENSIONS: [&str; 8] = ["1D", "2D", "3D", "CUBE", "1D_ARRAY", "2D_ARRAY", "2D_MSAA", "2D_MSAA_ARRAY"];

/// The FORMAT that LLVM leaves out: 8-bit unorm.
const DEFAULT_FORMAT: u32 = 1;

impl Display for Inst {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.scales {
            Some(scales) => f.write_str(&self.opcode.mnemonic.replacen(
                "ma_",
                if scales.operands[0].dwords == 2 { "ma_scale16_" } else { "ma_scale_" },
                1,
            ))?,
            None => f.write_str(self.opcode.mnemonic)?,
        }
        f.write_str(self.extension.map_or(self.opcode.suffix, |extension| extension.suffix))?;
        // The second space is LLVM's.
        let mut separator =
            if self.is_set(Field::Nsa) && self.operand(Role::Sampler).is_some() { "  " } else { " " };
        for slot in &self.opcode.signature.slots {
            let text = match slot {
                Slot::Operand(slot) => self.operand_text(slot),
                Slot::Immediate(field, style) => immediate::text(self, *field, *style),
            };
            if !text.is_empty() {
                write!(f, "{separator}{text}")?;
                separator = if matches!(slot, Slot::Immediate(_, Style::Target)) { " " } else { ", " };
            }
        }
        // LLVM puts the scales' modifiers after a WMMA's formats, and before all others.
        let modifiers = &self.opcode.signature.modifiers;
        let (formats, others) = modifiers
            .split_at(if modifiers.first().is_some_and(|it| it.field == Field::MatrixAFmt) { 2 } else { 0 });
        for operand in self.scales.iter().flat_map(|scales| &scales.operands) {
            write!(f, ", {operand}")?;
        }
        formats.iter().try_for_each(|modifier| self.write_modifier(f, modifier))?;
        self.scales.as_ref().map_or(Ok(()), |scales| scales.write_scale_modifiers(f))?;
        others.iter().try_for_each(|modifier| self.write_modifier(f, modifier))?;
        self.write_sdwa(f)?;
        self.write_dpp(f)?;
        self.dual.as_ref().map_or(Ok(()), |second| write!(f, " :: {second}"))
    }
}

impl Inst {
    fn write_scale_modifiers(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.opcode.signature.modifiers.iter().try_for_each(|modifier| {
            match (modifier.field, self.field(modifier.field) & 3) {
                (Field::OpSel, 0) => Ok(()),
                (Field::OpSel | Field::OpSelHi, bits) => {
                    write!(f, " {}:{}", modifier.name, list([bits & 1, bits >> 1, 0]))
                }
                _ => self.write_modifier(f, modifier),
            }
        })
    }

    /// Empty if nothing is printed in this place.
    fn operand_text(&self, slot: &OperandSlot) -> String {
        if slot.role == Role::Offset && self.offset_replaces_register() {
            return signed_hex(self.offset());
        }
        if slot.source == Source::Literal
            && !self.opcode.operation.starts_with("s_setreg")
            && let Some(Operand { place: Place::Literal(value), .. }) = self.operand(slot.role)
        {
            return format!("{value:#x}");
        }
        if let (Source::Literal, Some(Place::Literal64(value))) =
            (slot.source, self.operand(slot.role).map(|it| it.place))
        {
            return format!("{:#x}", if value as u32 == 0 { value >> 32 } else { value });
        }
        let operands = self.operands.iter().filter(|operand| operand.role == slot.role && !slot.hidden);
        let mut texts: Vec<_> = operands.map(|operand| self.modified_text(operand)).collect();
        match texts.len() {
            0 if slot.hidden || slot.role == Role::Dst || self.opcode.encoding == Encoding::Tensor => {
                String::new()
            }
            0 if slot.role == Role::Base && self.opcode.encoding == Encoding::Flat => String::new(),
            0 => "off".into(),
            1 => texts.remove(0),
            _ => format!("[{}]", texts.join(", ")),
        }
    }

    /// A scalar access with no offset register has its immediate offset printed in that place.
    fn offset_replaces_register(&self) -> bool {
        let register = self.operand(Role::Offset).map(|operand| operand.place);
        self.opcode.encoding == Encoding::Smem
            && (register.is_none()
                || register == Some(Place::Special(Special::Null))
                    && self.shows_offset()
                    && self.opcode.signature.takes(Field::Offset))
    }

    /// In gfx12's format, LLVM prints a scalar offset of zero too.
    fn shows_offset(&self) -> bool {
        self.offset() != 0 || self.has(Field::Scope)
    }

    fn modified_text(&self, operand: &Operand) -> String {
        let signature = self.opcode.signature;
        // LLVM takes the halves of these two formats for 32-bit values.
        let whole =
            operand.ty == Type::F16 && matches!(self.opcode.encoding, Encoding::Sop1 | Encoding::Sopc);
        let mut text = Operand { ty: if whole { Type::B32 } else { operand.ty }, ..*operand }.to_string();
        if matches!(operand.place, Place::Vgpr(_)) && (signature.true16 || !signature.takes(Field::OpSel)) {
            text += if operand.high {
                ".h"
            } else if signature.true16 {
                ".l"
            } else {
                ""
            };
        }
        if operand.abs {
            text = format!("|{text}|");
        }
        if operand.neg && !signature.takes(Field::NegLo) && !signature.takes(Field::NegMatrix) {
            let bare_constant = operand.constant().is_some() && !operand.abs;
            text = if bare_constant { format!("neg({text})") } else { format!("-{text}") };
        }
        if operand.sext { format!("sext({text})") } else { text }
    }

    fn write_modifier(
        &self,
        f: &mut Formatter<'_>,
        &Modifier { field, name, entries }: &Modifier,
    ) -> fmt::Result {
        let value = self.field(field);
        match field {
            Field::Neg | Field::Abs | Field::Sext | Field::DstSel => Ok(()),
            _ if !entries.is_empty() => self.write_list(f, field, name.trim_end_matches("_matrix"), entries),
            Field::Offset if self.opcode.encoding == Encoding::Smem => {
                let both = if self.has(Field::Imm) { self.is_set(Field::Imm) } else { self.shows_offset() };
                if both && !self.offset_replaces_register() {
                    write!(f, " offset:{}", signed_hex(self.offset()))?;
                }
                Ok(())
            }
            Field::Dim => write!(f, " dim:SQ_RSRC_IMG_{}", DIMENSIONS[value as usize]),
            Field::Format if value == DEFAULT_FORMAT => Ok(()),
            Field::Format => match self.table.symbol("format", value) {
                Some(format) => write!(f, " format:{format}"),
                None => write!(f, " format:{value}"),
            },
            Field::WaitExp | Field::WaitVdst | Field::WaitVaVdst | Field::WaitVmVsrc => {
                write!(f, " {name}:{value}")
            }
            _ if value == 0 => Ok(()),
            Field::Offset if self.opcode.operation == "ds_swizzle_b32" => {
                write!(f, " offset:{}", immediate::swizzle(self, value))
            }
            Field::Omod => write_omod(f, value),
            Field::Th => write!(f, " th:{}", immediate::temporal_hint(self)),
            Field::Scope => write!(f, " scope:SCOPE_{}", ["SE", "DEV", "SYS"][value as usize - 1]),
            Field::SrcByteSel => write!(f, " byte_sel:{value}"),
            Field::MatrixAFmt | Field::MatrixBFmt => {
                write!(f, " {name}:MATRIX_FMT_{}", ["BF8", "FP6", "BF6", "FP4"][(value as usize - 1) % 4])
            }
            Field::MatrixAScale | Field::MatrixBScale => write!(f, " {name}:MATRIX_SCALE_ROW1"),
            Field::MatrixAScaleFmt | Field::MatrixBScaleFmt if value < 3 => {
                write!(f, " {name}:MATRIX_SCALE_FMT_E{}M3", 6 - value)
            }
            Field::IndexKey => write!(f, " {name}:{value}"),
            Field::Dmask => write!(f, " dmask:{value:#x}"),
            Field::Bitop3 if value > 10 => write!(f, " bitop3:{value:#x}"),
            _ if self.field_max(field) == 1 => write!(f, " {name}"),
            _ => write!(f, " {name}:{}", value as i32),
        }
    }

    /// As `op_sel:[0,1,0]`, unless every entry has its default.
    fn write_list(&self, f: &mut Formatter<'_>, field: Field, name: &str, entries: &str) -> fmt::Result {
        let default = u32::from(field == Field::OpSelHi && !self.is_mixed_precision());
        let value = self.field(field);
        let bits = entries.chars().map(|entry| entry.to_digit(10).map_or(default, |bit| value >> bit & 1));
        if bits.clone().all(|bit| bit == default) { Ok(()) } else { write!(f, " {name}:{}", list(bits)) }
    }

    fn write_sdwa(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(sdwa) = self.sdwa() else { return Ok(()) };
        if self.is_set(Field::Clamp) {
            f.write_str(" clamp")?;
        }
        write_omod(f, self.field(Field::Omod))?;
        if self.opcode.signature.takes(Field::DstSel) {
            write!(
                f,
                " dst_sel:{} dst_unused:UNUSED_{}",
                sdwa.dst,
                format!("{:?}", sdwa.unused).to_uppercase()
            )?;
        }
        for (index, role) in [Role::Src0, Role::Src1].into_iter().enumerate() {
            if self.operand(role).is_some() {
                write!(f, " src{index}_sel:{}", sdwa.src[index])?;
            }
        }
        Ok(())
    }

    fn write_dpp(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(dpp) = self.dpp() else { return Ok(()) };
        match dpp.control {
            DppControl::Dpp8(lanes) => write!(f, " dpp8:{}", list(lanes))?,
            DppControl::QuadPerm(lanes) => write!(f, " quad_perm:{}", list(lanes))?,
            _ => write!(f, " {}", self.table.symbol("dpp", self.field(Field::DppCtrl)).unwrap_or_default())?,
        }
        if self.has(Field::RowMask) {
            write!(f, " row_mask:{:#x} bank_mask:{:#x}", dpp.row_mask, dpp.bank_mask)?;
        }
        f.write_str(if dpp.bound_ctrl { " bound_ctrl:1" } else { "" })?;
        f.write_str(if dpp.fetch_inactive { " fi:1" } else { "" })
    }
}

fn write_omod(f: &mut Formatter<'_>, omod: u32) -> fmt::Result {
    f.write_str(["", " mul:2", " mul:4", " div:2"][omod as usize])
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
}

impl Display for Select {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Byte(n) => write!(f, "BYTE_{n}"),
            Self::Word(n) => write!(f, "WORD_{n}"),
            Self::Dword => f.write_str("DWORD"),
        }
    }
}

/// The register or constant, without modifiers.
impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (bank, first) = match self.place {
            Place::Sgpr(n) => ("s", n),
            Place::Ttmp(n) => ("ttmp", n),
            Place::Vgpr(n) => ("v", n),
            Place::Agpr(n) => ("a", n),
            Place::Special(special) => return f.write_str(special.name(self.dwords).unwrap_or_default()),
            Place::Integer(value) => return write!(f, "{value}"),
            Place::Float(_) | Place::Literal(_) => return self.write_constant(f),
            Place::Literal64(value) => return self.write_literal64(f, value),
        };
        let write = |f: &mut Formatter<'_>, first: u16| match u16::from(self.dwords) {
            1 => write!(f, "{bank}{first}"),
            dwords => write!(f, "{bank}[{first}:{}]", first + dwords - 1),
        };
        write(f, first.into())?;
        if self.bank != 0 && matches!(self.place, Place::Vgpr(_)) {
            f.write_str(" /*")?;
            write(f, 256 * u16::from(self.bank) + u16::from(first))?;
            f.write_str("*/")?;
        }
        Ok(())
    }
}

impl Operand {
    /// LLVM marks one that 32 bits could have held.
    fn write_literal64(&self, f: &mut Formatter<'_>, value: u64) -> fmt::Result {
        match (self.ty, value >> 32, value as u32) {
            (Type::F64, high, 0) => write!(f, "lit64({high:#x})"),
            (Type::F64, ..) | (_, 1.., _) => write!(f, "{value:#x}"),
            _ => write!(f, "lit64({value:#x})"),
        }
    }

    /// A literal that could have been an inline constant is printed as one.
    fn write_constant(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let (Place::Float(value), Type::I16) = (self.place, self.ty) {
            return write!(f, "{:#x}", half::f16::from_f64(value).to_bits());
        }
        let bits = self.constant().unwrap_or_default();
        let (bits, signed) = match self.ty {
            Type::F16 | Type::Bf16 => (bits & 0xffff, i64::from(bits as i16)),
            _ if self.is_64_bit() => (bits, bits as i64),
            _ => (bits, i64::from(bits as i32)),
        };
        let same = |&value: &f64| Self { place: Place::Float(value), ..*self }.constant() == Some(bits);
        match (FLOATS.into_iter().find(same), self.place) {
            _ if (-16..=64).contains(&signed) && self.ty != Type::I64 => write!(f, "{signed}"),
            (Some(value), _) if value.abs() >= 0.5 => write!(f, "{value:.1}"),
            (Some(_), _) if self.is_64_bit() => f.write_str("0.15915494309189532"),
            (Some(_), _) => f.write_str("0.15915494"),
            (_, Place::Literal(value @ 0..=64)) if self.ty == Type::I64 => write!(f, "{value}"),
            (_, Place::Literal(value)) if !self.ty.is_16_bit() => write!(f, "{value:#x}"),
            _ => write!(f, "{:#x}", bits & 0xffff),
        }
    }
}
