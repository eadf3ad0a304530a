//! One family's opcodes, read from `regdb/isa/opcodes.txt` when first needed.

use std::cmp::Reverse;
use std::sync::{LazyLock, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;

use super::format::{Encoding, Field, Format, families, formats_of, is_only_in_llvm_22, span_holds, variant};
use super::operand::{Place, Role, Type};
use crate::amdgpu::chip::Chip;

const OPCODES: &str = include_str!("../../../regdb/isa/opcodes.txt");

/// What the table's `cache` stands for, in the order that LLVM prints them.
const CACHE_POLICY: [&str; 10] = ["glc", "sc0", "slc", "nt", "dlc", "scc", "sc1", "th", "scope", "nv"];

/// One row of the opcode table.
#[derive(Debug)]
pub struct Opcode {
    /// Without `_e32`, `_e64`, `_sdwa` or `_dpp`.
    pub mnemonic: &'static str,
    /// The same in every generation: gfx11's mnemonic where it has the instruction, whatever others call it.
    /// gfx9's `s_load_dword` is `s_load_b32`, its `v_add_u32` is `v_add_nc_u32`, and gfx12's `s_add_co_u32`
    /// is `s_add_u32`. A half of a dual instruction has the operation's usual name, without `dual_`.
    pub operation: &'static str,
    pub encoding: Encoding,
    /// `_e32`, `_e64` or nothing.
    pub(super) suffix: &'static str,
    pub(super) signature: &'static Signature,
}

/// What a group of opcodes take.
#[derive(Debug)]
pub(super) struct Signature {
    pub format: &'static Format,
    pub slots: Vec<Slot>,
    pub modifiers: Vec<Modifier>,
    pub extensions: Vec<Extension>,
    /// LLVM prints `.l` after the low half of a VGPR.
    pub true16: bool,
}

/// A place in an instruction's list of operands.
#[derive(Debug)]
pub(super) enum Slot {
    Operand(OperandSlot),
    Immediate(Field, Style),
}

/// How LLVM prints an immediate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Style {
    Hex,
    /// Decimal if it could be an inline constant.
    Number,
    /// Nothing if it is zero.
    Optional,
    Branch,
    Waitcnt,
    Depctr,
    Delay,
    Hwreg,
    Sendmsg,
    GprIdx,
    Version,
    Attr,
    Param,
    Target,
}

#[derive(Debug)]
pub(super) struct OperandSlot {
    pub role: Role,
    pub source: Source,
    pub ty: Type,
    /// In wave32 and in wave64.
    pub dwords: [u8; 2],
    /// The text leaves it out.
    pub hidden: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Field(Field),
    Vcc,
    Literal,
}

#[derive(Debug)]
pub(super) struct Modifier {
    pub field: Field,
    pub name: &'static str,
    /// For a list such as `op_sel:[0,0,1]`, the number of each entry's bit, or `-` where there is none.
    /// For `neg`, `abs` and `sext`, the bits that count.
    pub entries: &'static str,
}

#[derive(Debug)]
pub(super) struct Extension {
    pub format: &'static Format,
    /// Replaces the opcode's.
    pub suffix: &'static str,
}

impl Signature {
    pub fn takes(&self, field: Field) -> bool {
        self.modifiers.iter().any(|modifier| modifier.field == field)
    }

    pub fn takes_bit(&self, field: Field, bit: u8) -> bool {
        self.modifiers.iter().any(|it| it.field == field && it.entries.contains(char::from(b'0' + bit)))
    }

    /// `None` for one that the family cannot have.
    fn parse(line: &'static str, formats: &'static FxHashMap<&str, Format>) -> Option<Self> {
        let (operands, rest) = line.split_once(" | ").unwrap_or((line, ""));
        let mut operands = operands.split(' ');
        let format = formats.get(operands.next()?)?;
        let slots = operands.map(Slot::parse).collect::<Option<_>>()?;
        let mut signature = Self {
            format,
            slots,
            modifiers: Vec::new(),
            extensions: Vec::new(),
            true16: rest.contains("true16"),
        };
        for word in rest.split_whitespace().filter(|&word| word != "true16") {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            if let Some(name) = name.strip_prefix('+') {
                signature.extensions.push(Extension { format: formats.get(name)?, suffix: value });
                continue;
            }
            for &name in if name == "cache" { &CACHE_POLICY[..] } else { std::slice::from_ref(&name) } {
                signature.modifiers.push(Modifier { field: variant(name)?, name, entries: value });
            }
        }
        Some(signature)
    }
}

impl Slot {
    fn parse(word: &str) -> Option<Self> {
        let (name, kind) = word.trim_matches(['(', ')']).split_once(':')?;
        if let Some(field) = name.strip_prefix('#') {
            return Some(Self::Immediate(variant(field)?, variant(kind)?));
        }
        let (role, source) = name.split_once('=').unwrap_or((name, name));
        let source = match source {
            "vcc" => Source::Vcc,
            "literal" => Source::Literal,
            field => Source::Field(variant(field)?),
        };
        let (kind, wave64) = kind.split_once('/').unwrap_or((kind, ""));
        let (ty, count) = kind.split_once('x').unwrap_or((kind, "1"));
        let ty = variant(ty)?;
        let count = count.parse().ok()?;
        let dwords = match ty {
            Type::Mask => [1, 2],
            Type::B64 | Type::I64 | Type::F64 => [2, 2],
            _ => [count, wave64.parse().unwrap_or(count)],
        };
        Some(Self::Operand(OperandSlot {
            role: variant(role)?,
            source,
            ty,
            dwords,
            hidden: word.starts_with('('),
        }))
    }
}

pub(super) struct Table {
    pub prints_as_llvm_22: bool,
    /// Longest prefix first.
    pub formats: Vec<&'static Format>,
    /// By format and opcode number.
    pub opcodes: FxHashMap<(&'static str, u32), Opcode>,
    by_mnemonic: FxHashMap<&'static str, (&'static str, u32)>,
    /// Mnemonics, each with a chip that does not have it.
    lacking: FxHashSet<(&'static str, &'static str)>,
    /// The names of some fields' values, by kind and value.
    symbols: FxHashMap<(&'static str, u32), &'static str>,
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Table").finish_non_exhaustive()
    }
}

impl Table {
    pub fn of(chip: &Chip) -> Option<&'static Self> {
        static TABLES: LazyLock<Vec<OnceLock<Table>>> =
            LazyLock::new(|| families().iter().map(|_| OnceLock::new()).collect());
        let family = chip.family.as_deref()?;
        let index = families().iter().position(|&known| known == family)?;
        Some(TABLES[index].get_or_init(|| Self::parse(family).expect("tests read every family")))
    }

    fn parse(family: &str) -> Option<Self> {
        let formats: &'static _ = Box::leak(Box::new(formats_of(family)));
        let mut table = Self {
            prints_as_llvm_22: is_only_in_llvm_22(family),
            formats: formats.values().collect(),
            opcodes: FxHashMap::default(),
            by_mnemonic: FxHashMap::default(),
            lacking: FxHashSet::default(),
            symbols: FxHashMap::default(),
        };
        table.formats.sort_by_key(|format| Reverse(format.mask));
        for group in OPCODES.split("\n\n").skip(1) {
            let (header, lines) = group.split_once('\n')?;
            let rows: Vec<_> = lines.lines().flat_map(|line| rows_in(line, family)).collect();
            if let Some(kind) = header.strip_prefix("symbols ") {
                table.symbols.extend(rows.into_iter().map(|(name, value)| ((kind, value), name)));
            } else if let Some(chips) = header.strip_prefix("lacking ") {
                table
                    .lacking
                    .extend(lines.lines().flat_map(|line| chips.split(' ').map(|chip| (line.trim(), chip))));
            } else if !rows.is_empty() {
                let signature: &'static _ = Box::leak(Box::new(Signature::parse(header, formats)?));
                for (names, number) in rows {
                    table.opcodes.insert((signature.format.name, number), Opcode::parse(names, signature)?);
                }
            }
        }
        table.by_mnemonic = table.opcodes.iter().map(|(&key, opcode)| (opcode.mnemonic, key)).collect();
        Some(table)
    }

    /// One of the opcodes with this mnemonic. Its forms have the same operands in the same order.
    pub fn named(&self, name: &str) -> Option<&Opcode> {
        let bare =
            ["_dpp", "_sdwa", "_e32", "_e64"].iter().fold(name, |name, suffix| name.trim_end_matches(suffix));
        self.opcodes.get(self.by_mnemonic.get(bare)?)
    }

    /// Whether an opcode is only for other chips of the family.
    pub fn is_lacking(&self, opcode: &Opcode, chip: &Chip) -> bool {
        self.lacking.contains(&(opcode.mnemonic, &chip.name))
    }

    pub fn symbol(&self, kind: &'static str, value: u32) -> Option<&'static str> {
        self.symbols.get(&(kind, value)).copied()
    }

    /// The scalar register with this operand code.
    pub fn register(&self, code: u32) -> Option<Place> {
        // The SGPRs that every family has.
        if code < 102 {
            return Some(Place::Sgpr(code as u8));
        }
        let name = self.symbol("register", code)?;
        let numbered = |prefix| name.strip_prefix(prefix)?.parse().ok();
        numbered("ttmp")
            .map(Place::Ttmp)
            .or_else(|| numbered("s").map(Place::Sgpr))
            .or_else(|| variant(name).map(Place::Special))
    }
}

/// A line's name, with each number that it has in this family.
fn rows_in(line: &'static str, family: &str) -> impl Iterator<Item = (&'static str, u32)> {
    let (name, numbers) = line.trim_start().split_once('@').unwrap_or_default();
    numbers.split_ascii_whitespace().filter_map(move |entry| {
        let (_, number) = entry.split_once(':').filter(|(span, _)| span_holds(span, family))?;
        Some((name.trim_end(), number.parse().ok()?))
    })
}

impl Opcode {
    fn parse(names: &'static str, signature: &'static Signature) -> Option<Self> {
        let (name, operation) =
            names.split_once('=').map_or((names, None), |(a, b)| (a.trim(), Some(b.trim())));
        let mnemonic = name.strip_suffix("_e32").or(name.strip_suffix("_e64")).unwrap_or(name);
        Some(Self {
            mnemonic,
            operation: operation.unwrap_or(mnemonic),
            encoding: signature.format.encoding?,
            suffix: &name[mnemonic.len()..],
            signature,
        })
    }
}
