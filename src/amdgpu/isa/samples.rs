//! Random instructions, for tests.

use proptest::prelude::*;
use proptest::test_runner::TestRng;

use super::decode::decode;
use super::format::{Encoding, Field, Format};
use super::inst::Inst;
use super::table::{Opcode, Slot, Source, Table};
use crate::amdgpu::chip::Chip;

/// Literals that LLVM prints in different ways.
const LITERALS: [u32; 10] =
    [0x1234_5678, 0xfedc_ba98, 0x1234, 0xffff_fff5, 0xfff5, 7, 0x3800, 0x3f80, 0x3f80_0000, 0x3ff0_0000];

/// For each of a chip's opcodes, its mnemonic and a source of instructions. That gives `None` for invalid fields.
pub fn opcodes(chip: &'static Chip, lanes: u8) -> Vec<(&'static str, impl Fn(&mut TestRng) -> Option<Inst>)> {
    let table = Table::of(chip).unwrap();
    let mut opcodes: Vec<_> = table.opcodes.iter().collect();
    opcodes.sort_by_key(|(key, _)| *key);
    let source = |(&(_, number), opcode): (&(_, u32), &'static Opcode)| {
        (opcode.mnemonic, move |random: &mut TestRng| {
            decode(chip, lanes, &random_case(random, table, number, opcode))
                .filter(|inst| inst.opcode.mnemonic == opcode.mnemonic)
        })
    };
    opcodes.into_iter().map(source).collect()
}

pub fn pick<T: Copy>(random: &mut TestRng, choices: &[T]) -> T {
    choices[random.next_u32() as usize % choices.len()]
}

/// Fills most of the fields that an opcode uses, and a few of the others.
fn fill(random: &mut TestRng, format: &Format, opcode: &Opcode, mut word: u128) -> u128 {
    let signature = opcode.signature;
    for (&field, bits) in &format.fields {
        let is_register = signature.slots.iter().any(|slot| match slot {
            Slot::Operand(slot) => slot.source == Source::Field(field),
            Slot::Immediate(..) => false,
        });
        let is_immediate =
            signature.slots.iter().any(|slot| matches!(slot, Slot::Immediate(it, _) if *it == field));
        // These lie over fields that other opcodes need to have certain values.
        let is_overlay = matches!(
            field,
            Field::MatrixAFmt
                | Field::MatrixBFmt
                | Field::MatrixAReuse
                | Field::MatrixBReuse
                | Field::MatrixAScale
                | Field::MatrixBScale
                | Field::MatrixAScaleFmt
                | Field::MatrixBScaleFmt
        );
        if is_overlay && !signature.takes(field) {
            continue;
        }
        let is_extension = !format.selectors.is_empty();
        let odds = if is_register || is_immediate {
            1
        } else if signature.takes(field) || is_extension {
            2
        } else {
            4
        };
        if field != Field::Op && random.next_u32().is_multiple_of(odds) {
            let any = random.next_u32();
            let value = match field {
                _ if is_register => pick(
                    random,
                    &[any, any & 0x2ff | 0x100, any & 0x7c | 0x100, any & 0x5c, 124, 125, 193, 255],
                ),
                Field::Vaddr4 if opcode.encoding == Encoding::Tensor => 124,
                Field::Src2 if opcode.mnemonic.starts_with("v_wmma_ld_scale") => 256,
                Field::Saddr => pick(random, &[124, 125, 127]),
                _ => pick(random, &[any, any, any & 0x3f, any & 0x3ff, 1, u32::MAX]),
            };
            word = bits.set(word, value);
        }
    }
    word
}

pub(super) fn random_case(random: &mut TestRng, table: &Table, number: u32, opcode: &Opcode) -> Vec<u8> {
    let format = opcode.signature.format;
    let set = |format: &Format, field, word, value| {
        format.fields.get(&field).map_or(word, |it| it.set(word, value))
    };
    let mut word = u128::from(format.pattern);
    if opcode.encoding == Encoding::Vopd {
        for half in table
            .formats
            .iter()
            .filter(|it| it.name.trim_end_matches('Y') == format.name.trim_end_matches('Y'))
        {
            word = set(half, Field::Op, word | u128::from(half.pattern), 3);
        }
    }
    word = set(format, Field::Op, fill(random, format, opcode, word), number);
    if opcode.mnemonic.contains("intersect_ray") {
        word = [Field::Dmask, Field::Unorm, Field::R128]
            .into_iter()
            .fold(word, |word, it| set(format, it, word, 15));
    }
    let mut dwords = format.dwords;
    if let Some(extension) = opcode.signature.extensions.get(random.next_u32() as usize % 4) {
        word = set(format, Field::Src0, word, pick(random, extension.format.selectors));
        word = fill(random, extension.format, opcode, word);
        dwords = extension.format.dwords;
    }
    let mut bytes = word.to_le_bytes()[..4 * dwords].to_vec();
    bytes.extend((0..3).flat_map(|_| pick(random, &LITERALS).to_le_bytes()));
    bytes
}
