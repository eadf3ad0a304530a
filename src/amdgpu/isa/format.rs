//! Where each field of an instruction is, from `regdb/isa/encodings.json`.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::Error;

/// The microcode formats of AMD's manuals. gfx12's VBUFFER, VIMAGE and so on go by their older names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[rustfmt::skip]
pub enum Encoding {
    Sop1, Sop2, Sopk, Sopc, Sopp, Smem,
    Vop1, Vop2, Vopc, Vop3, Vop3p, Vopd,
    Vintrp, Vinterp, Ldsdir, Exp,
    Ds, Mubuf, Mtbuf, Mimg, Flat, Global, Scratch, Tensor,
}

/// The fields of all formats, named as in AMD's manuals or else as LLVM prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Field {
    Op,
    // Operand codes.
    Sdst, Vdst, Adst, Carry, Src0, Src1, Src2, Src3, Asrc0, MatrixA, MatrixB, MatrixC, MatrixD,
    Sdata, Sbase, Soffset, Saddr, Srsrc, Ssamp, Vaddr, Vaddr1_3, Vaddr4, Vdata, Vdata1,
    Ssrc2, Group0, Group1, Group2, Group3,
    // Immediates.
    Simm16, Imm8, Vmcnt, Expcnt, Lgkmcnt, HoldCnt, Attr, Param, Target,
    // Vector ALU.
    Neg, Abs, Clamp, Omod, OpSel, OpSelHi, NegLo, NegHi, High, ByteSel, SrcByteSel, Bitop3,
    Cbsz, Abid, Blgp, NegMatrix, IndexKey, ScaleSel, MatrixAFmt, MatrixBFmt, MatrixAReuse, MatrixBReuse,
    MatrixAScale, MatrixBScale, MatrixAScaleFmt, MatrixBScaleFmt,
    Sext, Sd, DstSel, DstUnused, Src0Sel, Src1Sel, DppCtrl, Dpp8, RowMask, BankMask, BoundCtrl, Fi,
    // Memory. `Returns` is whichever bit makes an atomic return the old value.
    Offset, Offset0, Offset1, Imm, Soe, Sve, Offen, Idxen, Gds, Lds, Tfe, Format, Returns,
    Glc, Slc, Dlc, Scc, Sc0, Sc1, Nt, Th, Scope, Nv, ScaleOffset,
    // Graphics.
    Dmask, Dim, Nsa, Unorm, Da, R128, A16, D16, Lwe,
    En, Compr, Done, Vm, RowEn, WaitExp, WaitVdst, WaitVaVdst, WaitVmVsrc,
}

/// A variant of one of our enums, by its name in the tables.
pub(super) fn variant<'a, T: Deserialize<'a>>(name: &'a str) -> Option<T> {
    T::deserialize(IntoDeserializer::<Error>::into_deserializer(name)).ok()
}

/// The bits that make up a field. `regdb/isa/README.md` has the syntax.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "&str")]
pub(super) struct Bits {
    runs: Vec<Run>,
    /// The value when every bit in the instruction is clear.
    constant: u32,
    width: u32,
    signed: bool,
}

#[derive(Clone, Debug)]
struct Run {
    in_word: u32,
    in_value: u32,
    mask: u32,
}

impl TryFrom<&str> for Bits {
    type Error = std::num::ParseIntError;

    fn try_from(text: &str) -> Result<Self, Self::Error> {
        let mut bits = Self { signed: text.starts_with("signed "), ..Self::default() };
        for part in text.trim_start_matches("signed ").rsplit(',') {
            if let Some(digits) = part.strip_prefix('b') {
                bits.constant |= u32::from_str_radix(digits, 2)? << bits.width;
                bits.width += digits.len() as u32;
                continue;
            }
            bits.constant |= u32::from(part.starts_with('!')) << bits.width;
            let range = part.trim_start_matches('!');
            let (high, low) = range.split_once(':').unwrap_or((range, range));
            let (high, low): (u32, u32) = (high.parse()?, low.parse()?);
            bits.runs.push(Run { in_word: low, in_value: bits.width, mask: (2 << (high - low)) - 1 });
            bits.width += high - low + 1;
        }
        Ok(bits)
    }
}

impl Bits {
    pub fn get(&self, word: u128) -> u32 {
        let runs = self.runs.iter().map(|run| ((word >> run.in_word) as u32 & run.mask) << run.in_value);
        let value = runs.sum::<u32>() ^ self.constant;
        let spare = 32 - self.width;
        if self.signed { ((value << spare) as i32 >> spare) as u32 } else { value }
    }

    pub fn set(&self, word: u128, value: u32) -> u128 {
        self.runs.iter().fold(word, |word, run| {
            let part = (value ^ self.constant) >> run.in_value & run.mask;
            word & !(u128::from(run.mask) << run.in_word) | u128::from(part) << run.in_word
        })
    }

    pub fn max(&self) -> u32 {
        (1 << self.width) - 1
    }
}

/// One family's layout of a microcode format, or of a dword that extends one (SDWA, DPP).
#[derive(Debug, Default)]
pub(super) struct Format {
    pub name: &'static str,
    pub encoding: Option<Encoding>,
    pub dwords: usize,
    /// The first dword is of this format if it has `pattern` under `mask`.
    pub mask: u32,
    pub pattern: u32,
    /// The values of SRC0 that call for this extension.
    pub selectors: &'static [u32],
    /// Whether a literal can follow.
    pub literal: bool,
    /// Whether one of 64 bits can.
    pub literal64: bool,
    /// Whether the top bit of a 16-bit operand's VGPR number selects the register's high half.
    pub half_registers: bool,
    pub fields: FxHashMap<Field, &'static Bits>,
}

#[derive(Deserialize)]
struct File {
    #[serde(borrow)]
    families: Vec<&'static str>,
    only_in_llvm_22: Vec<&'static str>,
    formats: Vec<Entry>,
}

/// Adds to, or overrides, the entries before it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    names: &'static str,
    #[serde(rename = "in")]
    families: &'static str,
    encoding: Option<Encoding>,
    dwords: Option<usize>,
    prefix: Option<&'static str>,
    selectors: Option<Vec<u32>>,
    #[serde(default)]
    literal: bool,
    #[serde(default)]
    literal64: bool,
    #[serde(default)]
    half_registers: bool,
    #[serde(default)]
    fields: FxHashMap<Field, Option<Bits>>,
}

static FILE: LazyLock<File> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../regdb/isa/encodings.json")).expect("tests read this file")
});

pub(super) fn families() -> &'static [&'static str] {
    &FILE.families
}

/// The others print as LLVM 19 does.
pub(super) fn is_only_in_llvm_22(family: &str) -> bool {
    FILE.only_in_llvm_22.contains(&family)
}

/// Whether a span such as `gfx900-gfx1030` holds a family.
pub(super) fn span_holds(span: &str, family: &str) -> bool {
    let position = |name| families().iter().position(|&known| known == name);
    match span.split_once('-') {
        Some((first, last)) => (position(first)..=position(last)).contains(&position(family)),
        None => span == family,
    }
}

pub(super) fn formats_of(family: &str) -> FxHashMap<&'static str, Format> {
    let mut formats = FxHashMap::<_, Format>::default();
    for entry in FILE.formats.iter().filter(|entry| span_holds(entry.families, family)) {
        for name in entry.names.split(' ') {
            let format = formats.entry(name).or_default();
            format.name = name;
            format.encoding = entry.encoding.or(format.encoding).or_else(|| variant(name));
            format.dwords = entry.dwords.unwrap_or(format.dwords);
            format.selectors = entry.selectors.as_deref().unwrap_or(format.selectors);
            format.literal |= entry.literal;
            format.literal64 |= entry.literal64;
            format.half_registers |= entry.half_registers;
            if let Some(prefix) = entry.prefix {
                let bits = |wanted: &str| -> u32 {
                    prefix
                        .chars()
                        .zip((0..32).rev())
                        .map(|(c, bit)| u32::from(wanted.contains(c)) << bit)
                        .sum()
                };
                (format.mask, format.pattern) = (bits("01"), bits("1"));
            }
            for (&field, bits) in &entry.fields {
                match bits {
                    Some(bits) => format.fields.insert(field, bits),
                    None => format.fields.remove(&field),
                };
            }
        }
    }
    formats
}
