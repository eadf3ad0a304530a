//! LLVM's text to [`Inst`], for reports that list instructions without their bytes.

use super::format::variant;
use super::table::{OperandSlot, Slot, Style, Table};
use super::{Encoding, Field, Inst, Operand, Place, Role, Special, Type};
use crate::amdgpu::chip::Chip;
use crate::model::parse_number;

/// Enough of an instruction to follow its data and its control: registers, offsets, flags, waits and branch
/// targets. Operand modifiers, SDWA and DPP are dropped, and `size` is the format's least.
pub fn parse(chip: &Chip, text: &str) -> Option<Inst> {
    let table = Table::of(chip)?;
    if let Some((first, second)) = text.split_once("::") {
        let dual = Some(Box::new(parse_single(table, second)?));
        return Some(Inst { dual, ..parse_single(table, first)? });
    }
    parse_single(table, text)
}

fn parse_single(table: &'static Table, text: &str) -> Option<Inst> {
    let words = words(text);
    let (&name, words) = words.split_first()?;
    let opcode = table.named(name)?;
    let size = 4 * opcode.signature.format.dwords;
    let mut inst = Inst {
        opcode,
        size,
        operands: Vec::new(),
        dual: None,
        scales: None,
        word: 0,
        extension: None,
        table,
    };
    let count = words.iter().take_while(|word| modifier(word).is_none()).count();
    let (mut operands, modifiers) = (words[..count].iter(), &words[count..]);
    for field in [Field::Vmcnt, Field::Expcnt, Field::Lgkmcnt, Field::Imm] {
        inst.set(field, u32::MAX);
    }
    for (field, value) in modifiers.iter().filter_map(|word| modifier(word)) {
        inst.set(field, value);
    }
    let returns = modifiers.iter().any(|word| matches!(*word, "glc" | "sc0") || word.contains("RETURN"));
    let has_result = (returns || !inst.is_atomic()) && !inst.is_set(Field::Lds);
    for slot in &opcode.signature.slots {
        match slot {
            Slot::Operand(slot) if slot.role == Role::Dst && !has_result => {}
            // Only the longer dual form names its mask.
            Slot::Operand(slot) if opcode.encoding == Encoding::Vopd && slot.ty == Type::Mask => {
                add_operand(&mut inst, slot, operands.next().unwrap_or(&"vcc_lo"))?;
            }
            Slot::Operand(slot) if slot.hidden => {
                let twin = inst.operands.first().copied().filter(|_| slot.dwords[0] == slot.dwords[1]);
                let (place, dwords) =
                    twin.map_or((Place::Special(Special::VccLo), 1), |it| (it.place, it.dwords));
                let dwords = if opcode.mnemonic.contains("cmpswap") { dwords.div_ceil(2) } else { dwords };
                inst.operands.push(Operand::new(slot.role, place, dwords, slot.ty));
            }
            Slot::Operand(slot) => match operands.next() {
                Some(word) => add_operand(&mut inst, slot, word)?,
                None if matches!(opcode.encoding, Encoding::Flat | Encoding::Tensor)
                    && inst.operands.len()
                        > usize::from(has_result && !opcode.mnemonic.contains("prefetch")) => {}
                None => return None,
            },
            Slot::Immediate(_, Style::Waitcnt) => {}
            Slot::Immediate(field, style) => match operands.next().and_then(|word| number(word)) {
                Some(value) => inst.set(*field, value),
                None if *style == Style::Branch => return None,
                None => {}
            },
        }
    }
    Some(inst)
}

/// Splits at the commas and spaces that are outside brackets.
fn words(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_boundary = |c: char| {
        depth += i32::from(matches!(c, '[' | '(')) - i32::from(matches!(c, ']' | ')'));
        depth == 0 && (c == ',' || c.is_whitespace())
    };
    text.split(is_boundary).filter(|word| !word.is_empty()).collect()
}

fn number(word: &str) -> Option<u32> {
    let value = parse_number(word.trim_start_matches('-')).ok()? as u32;
    Some(if word.starts_with('-') { value.wrapping_neg() } else { value })
}

/// `offen`, `offset:16` or `vmcnt(0)`.
fn modifier(word: &str) -> Option<(Field, u32)> {
    let (name, value) = word.trim_end_matches(')').split_once([':', '(']).unwrap_or((word, "1"));
    let field = variant(name).filter(|_| !word.starts_with("neg(") && !word.starts_with("sext("))?;
    // `a16` is also a register.
    (field != Field::A16).then(|| (field, number(value).unwrap_or(0)))
}

fn add_operand(inst: &mut Inst, slot: &OperandSlot, word: &str) -> Option<()> {
    if let (Encoding::Smem, Role::Offset, Some(offset)) = (inst.opcode.encoding, slot.role, number(word)) {
        inst.set(Field::Offset, offset);
        return Some(());
    }
    let list = word.strip_prefix('[').and_then(|list| list.strip_suffix(']'));
    for word in list.map_or(vec![word], words).into_iter().filter(|&word| word != "off") {
        let (place, dwords) = place(word)?;
        inst.operands.push(Operand::new(slot.role, place, dwords, slot.ty));
    }
    Some(())
}

fn place(word: &str) -> Option<(Place, u8)> {
    let word = word.trim_end_matches([')', '|']).rsplit(['(', '|']).next()?;
    if let Some(value) = number(word) {
        return Some((Place::Literal(value), 1));
    }
    if let Ok(value) = word.parse() {
        return Some((Place::Float(value), 1));
    }
    let word = word.trim_start_matches('-').trim_end_matches(".l").trim_end_matches(".h");
    if let Some(special) =
        variant(word).map(|it| (it, 1)).or_else(|| Some((variant(&format!("{word}_lo"))?, 2)))
    {
        return Some((Place::Special(special.0), special.1));
    }
    let (bank, numbers) = word.split_at(word.find(|c: char| !c.is_ascii_alphabetic())?);
    let numbers = numbers.trim_matches(['[', ']']);
    let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
    let (first, last): (u8, u16) = (first.parse().ok()?, last.parse().ok()?);
    let place = match bank {
        "s" => Place::Sgpr(first),
        "ttmp" => Place::Ttmp(first),
        "v" => Place::Vgpr(first),
        "a" => Place::Agpr(first),
        _ => return None,
    };
    Some((place, u8::try_from(last.checked_sub(first.into())?).ok()?.checked_add(1)?))
}
