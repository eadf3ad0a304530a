//! The patterns of `regdb/hazards.json`: which instructions a rule means, and which of their registers.

use std::collections::BTreeMap;

use super::super::registers::{
    AGPR, EXEC, HARDWARE, M0, Registers, SCALAR, Use, VCC, Way, is_vector_memory, moves_lds,
};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{Counters, Encoding, Field, Inst, Place, Role, Select, Special, Type};
use crate::model::fits_glob;

pub const BOTH_HALVES: u8 = 3;

/// An instruction, as one wave runs it.
pub struct Subject {
    pub inst: Inst,
    pub uses: Vec<Use>,
    pub chip: &'static Chip,
    pub lanes: u8,
}

impl Subject {
    fn is(&self, encodings: &[Encoding]) -> bool {
        encodings.contains(&self.inst.opcode.encoding)
    }

    fn with(&self, way: Way) -> impl Iterator<Item = Registers> {
        self.uses.iter().filter(move |one| one.way == way).map(|one| one.registers)
    }

    fn waits(&self, test: fn(Counters) -> bool) -> bool {
        self.inst.wait().is_some_and(test)
    }

    /// Whether it is an `s_waitcnt_depctr` that has zero in these bits.
    fn drains(&self, bits: u32) -> bool {
        self.inst.opcode.operation == "s_waitcnt_depctr" && self.inst.field(Field::Simm16) & bits == 0
    }

    /// A sparse product accumulates in its destination, and its third source holds indices.
    fn is_addend(&self, one: &Use) -> bool {
        let is_sparse = ["smfmac", "swmmac"].iter().any(|part| self.inst.opcode.operation.contains(part));
        if is_sparse { one.way == Way::Kept } else { one.role == Some(Role::Src2) }
    }
}

type Test = fn(&Subject) -> bool;

/// What a mnemonic does not tell.
const PROPERTIES: [(&str, Test); 31] = {
    use Encoding::{
        Ds, Mtbuf, Mubuf, Smem, Sop1, Sop2, Sopc, Sopk, Sopp, Vop1, Vop2, Vop3, Vop3p, Vopc, Vopd,
    };
    [
        ("valu", |it| it.is(&[Vop1, Vop2, Vopc, Vop3, Vop3p, Vopd])),
        ("salu", |it| it.is(&[Sop1, Sop2, Sopk, Sopc, Sopp])),
        ("sopp", |it| it.is(&[Sopp])),
        ("smem", |it| it.is(&[Smem])),
        ("vmem", |it| is_vector_memory(&it.inst)),
        ("ds", |it| it.is(&[Ds])),
        ("wave64", |it| it.lanes == 64),
        ("dpp", |it| it.inst.dpp().is_some()),
        ("zero-flag", |it| {
            let is_flag = |place| matches!(place, Place::Special(Special::SrcVccz | Special::SrcExecz));
            it.inst.operands.iter().any(|operand| is_flag(operand.place))
        }),
        ("gds", |it| it.inst.field(Field::Gds) != 0),
        ("lds-copy", |it| moves_lds(&it.inst)),
        ("has-result", |it| it.with(Way::Written).next().is_some()),
        ("has-data", |it| it.inst.operand(Role::Data).is_some()),
        ("wide-data", |it| it.inst.operand(Role::Data).is_some_and(|data| data.dwords > 2)),
        ("sgpr-offset", |it| {
            it.is(&[Mubuf, Mtbuf])
                && it.inst.operand(Role::Offset).is_some_and(|offset| offset.constant().is_none())
        }),
        ("partial-result", |it| {
            let selects = it.inst.sdwa().is_some_and(|sdwa| sdwa.dst != Select::Dword);
            // A carry's register has the bits of OP_SEL.
            let has_op_sel = it.is(&[Vop3]) && it.inst.operand(Role::Carry).is_none();
            selects || has_op_sel && it.inst.field(Field::OpSel) & 8 != 0
        }),
        ("odd-byte-result", |it| it.inst.field(Field::OpSel) & 4 != 0),
        ("high-first-source", |it| {
            it.is(&[Vop3p]) && it.inst.operand(Role::Src0).is_some_and(|it| it.high_hi)
        }),
        ("eight-bit-factor", |it| {
            let formats = [Field::Cbsz, Field::Blgp];
            formats.into_iter().any(|format| it.inst.field(format) < 2)
        }),
        ("writes-exec", |it| it.inst.writes_exec()),
        ("writes-scalar", |it| it.with(Way::Written).any(|written| written.start >= SCALAR)),
        ("scalar-source", |it| {
            it.inst.operands.iter().any(|operand| matches!(operand.place, Place::Literal(_)))
                || it
                    .with(Way::Read)
                    .chain(it.with(Way::Implied))
                    .any(|read| (SCALAR..EXEC).contains(&read.start))
        }),
        ("overwrites-source", |it| {
            let sources = || it.with(Way::Read).chain(it.with(Way::Kept));
            it.with(Way::Written).any(|written| sources().any(|read| read.common(written).is_some()))
        }),
        ("lgkmcnt(0)", |it| it.waits(|wait| wait.lgkm == Some(0))),
        ("vscnt(0)", |it| it.waits(|wait| wait.store == Some(0))),
        ("all-counters(0)", |it| it.waits(|wait| [wait.vm, wait.lgkm, wait.export] == [Some(0); 3])),
        ("sa-sdst(0)", |it| it.drains(0x0001)),
        ("va-vcc(0)", |it| it.drains(0x0002)),
        ("vm-vsrc(0)", |it| it.drains(0x001c)),
        ("va-sdst(0)", |it| it.drains(0x0e00)),
        ("va-vdst(0)", |it| it.drains(0xf000)),
    ]
};

type Part = fn(&Subject, &Use) -> bool;

const PARTS: [(&str, Part); 11] = [
    ("reads", |_, one| matches!(one.way, Way::Read | Way::Kept)),
    ("implies", |_, one| one.way == Way::Implied),
    ("writes", |_, one| one.way == Way::Written),
    ("src0", |_, one| (one.way, one.role) == (Way::Read, Some(Role::Src0))),
    ("src1", |_, one| one.role == Some(Role::Src1)),
    ("data", |_, one| one.role == Some(Role::Data)),
    ("dst", |_, one| (one.way, one.role) == (Way::Written, Some(Role::Dst))),
    ("addend", |it, one| it.is_addend(one)),
    ("factors", |it, one| one.way == Way::Read && !it.is_addend(one)),
    ("mask", |it, one| match one.role {
        Some(Role::Src2) => it.inst.operand(Role::Src2).is_some_and(|operand| operand.ty == Type::Mask),
        _ => one.way == Way::Implied && one.registers.start == VCC,
    }),
    ("pair", |_, one| matches!(one.way, Way::Read | Way::Implied)),
];

const FILES: [(&str, Registers); 10] = [
    ("vgpr", Registers { start: 0, end: AGPR }),
    ("agpr", Registers { start: AGPR, end: SCALAR }),
    ("vector", Registers { start: 0, end: SCALAR }),
    ("sgpr", Registers { start: SCALAR, end: VCC }),
    ("sgpr|vcc", Registers { start: SCALAR, end: VCC + 2 }),
    ("scalar", Registers { start: SCALAR, end: HARDWARE }),
    ("vcc", Registers::new(VCC, 2)),
    ("m0", Registers::new(M0, 1)),
    ("exec", Registers::new(EXEC, 2)),
    ("hwreg", Registers::new(HARDWARE, 64)),
];

/// Patterns by name. An instruction is in a class if it matches any of them.
pub type Classes = BTreeMap<String, Vec<String>>;

enum Term {
    Property(Test),
    /// An operation, in which `*` stands for any text.
    Operation(String),
    Chip(String),
    Class(Vec<Pattern>),
}

pub struct Pattern {
    /// Each must have a term that holds; or, if the flag is false, none.
    conditions: Vec<(bool, Vec<Term>)>,
    parts: Vec<Part>,
    file: Registers,
    /// Whether a register stands for the aligned pair that it is in.
    by_pairs: bool,
    /// Whether the operation, and the registers, must be the earlier instruction's or must not.
    pub same_operation: Option<bool>,
    pub same_registers: Option<bool>,
}

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
}

impl Pattern {
    /// Panics at an unknown word, since the table is part of the program.
    pub fn parse(text: &str, classes: &Classes) -> Self {
        let (instruction, registers) = text.split_once(": ").unwrap_or((text, ""));
        let (parts, file) = registers.split_once(' ').unwrap_or((registers, ""));
        let unknown = |word: &str| -> ! { panic!("regdb/hazards.json: `{word}` in `{text}` is unknown") };
        let mut pattern = Self {
            conditions: Vec::new(),
            parts: (parts.split_terminator('|'))
                .map(|part| find(&PARTS, part).unwrap_or_else(|| unknown(part)))
                .collect(),
            file: if file.is_empty() {
                Registers::new(0, u16::MAX)
            } else {
                find(&FILES, file).unwrap_or_else(|| unknown(file))
            },
            by_pairs: parts == "pair",
            same_operation: None,
            same_registers: None,
        };
        let term = |word: &str| match (find(&PROPERTIES, word), classes.get(word)) {
            (Some(test), _) => Term::Property(test),
            (_, Some(class)) => Term::Class(class.iter().map(|text| Self::parse(text, classes)).collect()),
            _ if word.starts_with("gfx") => Term::Chip(word.into()),
            _ if word.contains(['_', '*']) => Term::Operation(word.into()),
            _ => unknown(word),
        };
        for condition in instruction.split(' ') {
            let wanted = !condition.starts_with('!');
            match condition.trim_start_matches('!') {
                "same-operation" => pattern.same_operation = Some(wanted),
                "same-registers" => pattern.same_registers = Some(wanted),
                words => pattern.conditions.push((wanted, words.split('|').map(term).collect())),
            }
        }
        pattern
    }

    pub fn matches(&self, subject: &Subject) -> bool {
        let holds = |term: &Term| match term {
            Term::Property(test) => test(subject),
            Term::Operation(glob) => fits_glob(glob, subject.inst.opcode.operation),
            Term::Chip(name) => is_named(subject.chip, name),
            Term::Class(patterns) => patterns.iter().any(|pattern| pattern.matches(subject)),
        };
        self.conditions.iter().all(|(wanted, terms)| terms.iter().any(holds) == *wanted)
    }

    pub fn names_registers(&self) -> bool {
        !self.parts.is_empty()
    }

    /// A bit for each half of `registers` that it means. From gfx11 on, LLVM follows 16-bit operands by their halves.
    pub fn halves(&self, subject: &Subject, registers: Registers) -> u8 {
        let of = |one: &Use| match one.role.and_then(|role| subject.inst.operand(role)) {
            Some(operand)
                if subject.chip.wave32 && matches!(operand.ty, Type::I16 | Type::F16 | Type::Bf16) =>
            {
                1 << u8::from(operand.high)
            }
            _ => BOTH_HALVES,
        };
        let meant = self.meant(subject).filter(|one| one.registers.common(registers).is_some());
        if registers.is_empty() || registers.start >= AGPR {
            BOTH_HALVES
        } else {
            meant.fold(0, |all, one| all | of(one))
        }
    }

    fn meant<'a>(&self, subject: &'a Subject) -> impl Iterator<Item = &'a Use> {
        subject.uses.iter().filter(move |one| self.parts.iter().any(|part| part(subject, one)))
    }

    /// Those that it means, of an instruction that `matches`.
    pub fn registers(&self, subject: &Subject) -> impl Iterator<Item = Registers> {
        self.meant(subject).filter_map(|one| one.registers.common(self.file)).map(
            |Registers { start, end }| {
                if self.by_pairs {
                    Registers { start: start & !1, end: end.next_multiple_of(2) }
                } else {
                    Registers { start, end }
                }
            },
        )
    }
}

/// By its own name, its family's or its generation's.
pub fn is_named(chip: &Chip, name: &str) -> bool {
    chip.name == name || chip.family.as_deref() == Some(name) || chip.generation == name
}
