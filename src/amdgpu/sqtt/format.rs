//! A generation's token layouts.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::class::Class;
use crate::amdgpu::chip::Chip;
use crate::model::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Kind {
    Header,
    WaveAlloc,
    WaveStart,
    WaveStartExt,
    WaveReady,
    WaveEnd,
    Inst,
    ValuInst,
    ImmOne,
    Immediate,
    AluExec,
    VmemExec,
    NewPc,
    ShaderData,
    ShaderDataShort,
    UtilCounter,
    Event,
    EventSync,
    Reg,
    RegInit,
    Misc,
    Time,
    Timestamp,
    Nop,
    /// A nibble that starts no other token.
    Unknown,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A field of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Cycles since the token before.
    Delta,
    /// Which clock `Delta` belongs to.
    Clock,
    /// The unit has dropped tokens.
    Lost,
    Version,
    Array,
    Wgp,
    Simd,
    Wave,
    /// One bit for each wave slot.
    Waves,
    /// The pipe and the low bit of the micro-engine.
    Pipe,
    Count,
    Op,
    /// `Register` counts from the first compute register.
    Compute,
    Register,
    /// A register's value, or a PC in dwords.
    Data,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Layout {
    pub kind: Kind,
    /// The low bits that select it, as a binary number. The first layout that matches counts.
    prefix: String,
    pub bits: u32,
    /// The lowest and the highest bit of each.
    parts: BTreeMap<Part, [u32; 2]>,
    #[serde(default)]
    pub delta_bias: u64,
    /// The value of `Part::Clock` with which `Part::Delta` advances the trace's time.
    #[serde(default)]
    pub shader_clock: u64,
}

impl Layout {
    pub fn prefix(&self) -> u64 {
        u64::from_str_radix(&self.prefix, 2).expect("prefixes in regdb/sqtt.json are binary")
    }

    /// The first bit of a part and its largest value, which is 0 if this token lacks it.
    pub fn place(&self, part: Part) -> (u32, u64) {
        self.parts.get(&part).map_or((0, 0), |&[low, high]| (low, u64::MAX >> (63 - (high - low))))
    }
}

#[derive(Debug, Deserialize)]
pub struct Format {
    pub name: String,
    families: Vec<String>,
    /// The first and the last version in a HEADER token.
    pub versions: [u64; 2],
    /// MASK.WTYPE_INCLUDE with every shader stage that the generation has.
    pub stages: u32,
    /// WPTR starts at the buffer's address, not at zero.
    pub wptr_counts_from_address: bool,
    tokens: Vec<Layout>,
    /// The class of each range of INST ops. `None` for the work of the other SIMD, which is no wave's instruction.
    ops: Vec<(u64, u64, Option<Class>)>,
    /// An index into `tokens` for each value of a token's first byte.
    #[serde(skip)]
    by_first_byte: Vec<usize>,
}

static FORMATS: LazyLock<Vec<Format>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        tokens: Vec<Layout>,
        formats: Vec<Format>,
    }
    let mut file: File =
        serde_json::from_str(include_str!("../../../regdb/sqtt.json")).expect("regdb/sqtt.json is valid");
    for format in &mut file.formats {
        format.tokens.extend_from_slice(&file.tokens);
        let starts = |byte: u64, layout: &Layout| byte % (1 << layout.prefix.len()) == layout.prefix();
        format.by_first_byte = (0..256)
            .map(|byte| format.tokens.iter().position(|layout| starts(byte, layout)))
            .collect::<Option<_>>()
            .expect("every byte starts a token");
    }
    file.formats
});

impl Format {
    pub fn of(chip: &Chip) -> Result<&'static Self> {
        let fits =
            |format: &&Self| chip.family.as_ref().is_some_and(|family| format.families.contains(family));
        FORMATS.iter().find(fits).ok_or_else(|| {
            Error::Input(format!(
                "the thread trace of {} is not supported, only gfx10's and gfx11's",
                chip.name
            ))
        })
    }

    /// The format that a buffer's first token names.
    pub fn of_buffer(bytes: &[u8]) -> Result<&'static Self> {
        // HEADER is alike in all formats.
        let (low, most) = FORMATS[0].layout(Kind::Header).place(Part::Version);
        let header =
            bytes.first_chunk().filter(|token| FORMATS[0].starting_with(token[0]).kind == Kind::Header);
        let version = header.map(|token| u64::from_le_bytes(*token) >> low & most).ok_or_else(|| {
            Error::Input("it starts with no HEADER token: expected a raw gfx10 or gfx11 trace buffer".into())
        })?;
        FORMATS.iter().find(|format| (format.versions[0]..=format.versions[1]).contains(&version)).ok_or_else(
            || {
                // gfx9's header starts with the same byte, and has no version.
                let what = if version == 0 { "is gfx9's".into() } else { format!("has version {version}") };
                Error::Input(format!("its header {what}: only gfx10's and gfx11's are supported"))
            },
        )
    }

    /// `None` if the op is no instruction of the traced SIMD.
    pub fn class(&self, op: u64) -> Option<Class> {
        self.ops
            .iter()
            .find(|range| (range.0..=range.1).contains(&op))
            .map_or(Some(Class::Other), |range| range.2)
    }

    /// The first op of a class; its others differ in the cycles that they take. `None` if INST never has it.
    pub fn op(&self, class: Class) -> Option<u64> {
        Some(self.ops.iter().find(|range| range.2 == Some(class))?.0)
    }

    /// The token that reports a loss.
    pub fn loss(&self) -> Kind {
        self.tokens
            .iter()
            .find(|layout| layout.parts.contains_key(&Part::Lost))
            .expect("one token has it")
            .kind
    }

    pub(super) fn starting_with(&self, byte: u8) -> &Layout {
        &self.tokens[self.by_first_byte[usize::from(byte)]]
    }

    pub(super) fn layout(&self, kind: Kind) -> &Layout {
        self.tokens.iter().find(|layout| layout.kind == kind).expect("every format has every token")
    }
}
