//! Which GPU a dump is from. Few dumps say, so clues narrow down a list of families.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;

use super::wave::{Source, Wave};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa;
use crate::model::{HwReg, Scalar};

/// More mnemonics than any GPU has.
const MAX_MNEMONICS: usize = 4096;

/// From the surest to the weakest. `regdb/dumps.json` has the families that each allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Clue {
    ComputeUnits,
    Wgps,
    StatePriv,
    Trapsts,
    /// TBA and TMA are registers of the wave.
    TrapBase,
    NoTrapBase,
    /// A PC above 40 bits.
    WideAddress,
    NoInstDw0,
    Agprs,
    Wave32,
    AllSgprs,
    DebugAgent,
    /// Fault registers are called GCVM_*.
    GcHub,
    /// Cache policies that only some generations' instructions have: `sc0`, `dlc` and `scope:`.
    ScBits,
    DlcBit,
    ScopeField,
    /// Here the printed instructions are compared with each family's.
    Instructions,
    InstDw0,
    /// The debugger lists only the SGPRs that were allocated.
    FewSgprs,
    /// gfx10.1 has one too, but ROCm seldom runs there.
    XnackMask,
    NarrowAddress,
}

/// `regdb/dumps.json`.
#[derive(Deserialize)]
struct Tables {
    /// Where several fit, the first is taken.
    families: Vec<String>,
    clues: BTreeMap<Clue, Vec<String>>,
    /// The clue in each word that can follow an instruction's operands.
    modifiers: BTreeMap<String, Clue>,
    /// Mesa's names for chips, and the versions of the graphics core that tell more than their first numbers.
    code_names: BTreeMap<String, String>,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../regdb/dumps.json")).expect("regdb/dumps.json is valid")
});

#[derive(Default)]
pub struct Hints {
    /// By the user, or else by a file.
    pub named: Option<&'static Chip>,
    clues: BTreeSet<Clue>,
    /// Printed mnemonics, each with the first word of one such instruction where that is printed too.
    mnemonics: FxHashMap<String, Option<u32>>,
    /// The high halves of those words, which saves looking at most of a large dump's text.
    encodings: FxHashSet<u16>,
}

impl Hints {
    pub fn name(&mut self, chip: &'static Chip) {
        self.named.get_or_insert(chip);
    }

    /// Takes a name such as `NAVI21` or `gfx1100`, if it is a chip's.
    pub fn name_by_text(&mut self, name: &str) -> Option<()> {
        let target = TABLES.code_names.get(&name.to_ascii_uppercase()).map_or(name, String::as_str);
        let is_target = target.get(..3)?.eq_ignore_ascii_case("gfx");
        self.name(Chip::named(target).ok().filter(|chip| is_target && chip.family.is_some())?);
        Some(())
    }

    pub fn clue(&mut self, clue: Clue) {
        self.clues.insert(clue);
    }

    pub fn sample<'a>(&mut self, mnemonic: impl FnOnce() -> Option<&'a str>, word: Option<u32>) {
        let encoding = word.map(|word| (word >> 16) as u16);
        if encoding.is_some_and(|it| self.encodings.contains(&it)) || self.mnemonics.len() == MAX_MNEMONICS {
            return;
        }
        let Some(mnemonic) = mnemonic() else { return };
        self.encodings.extend(encoding);
        match self.mnemonics.get_mut(mnemonic) {
            Some(known) => *known = known.or(word),
            None => _ = self.mnemonics.insert(mnemonic.into(), word),
        }
    }

    /// The clue in a word such as `sc1`, if it follows an instruction.
    pub fn modifier(word: &[u8]) -> Option<Clue> {
        TABLES.modifiers.get(str::from_utf8(word).ok()?).copied()
    }

    pub fn look_at(&mut self, wave: &Wave) {
        let last_sgpr = Scalar::Sgpr(Scalar::SGPRS - 1);
        let signs = [
            (wave.has(HwReg::HwId), Clue::ComputeUnits),
            (wave.has(HwReg::HwId1), Clue::Wgps),
            (wave.has(HwReg::StatePriv), Clue::StatePriv),
            (wave.has(HwReg::Trapsts), Clue::Trapsts),
            (wave.has(HwReg::InstDw0), Clue::InstDw0),
            (wave.scalar(Scalar::Pc).is_some_and(|pc| pc >> 40 != 0), Clue::WideAddress),
            (wave.has(HwReg::HwId), Clue::NarrowAddress),
            (wave.info.agprs > 0, Clue::Agprs),
            (wave.info.lanes == 32, Clue::Wave32),
            (wave.source == Source::Debugger && wave.scalar(last_sgpr).is_some(), Clue::AllSgprs),
        ];
        self.clues.extend(signs.into_iter().filter_map(|(seen, clue)| seen.then_some(clue)));
    }

    /// Whether the names of the registers rule the chip out.
    pub fn contradict(&self, chip: &Chip) -> bool {
        let is_kin = |name: &String| Chip::named(name).is_ok_and(|other| other.family == chip.family);
        self.clues.range(..=Clue::StatePriv).any(|clue| !TABLES.clues[clue].iter().any(is_kin))
    }

    /// The families that fit the clues up to `weakest`. A clue that would leave none is passed over.
    pub fn candidates(&self, weakest: Clue) -> Vec<&'static Chip> {
        let mut chips: Vec<_> = TABLES.families.iter().filter_map(|name| Chip::named(name).ok()).collect();
        let mut clues = self.clues.clone();
        clues.insert(Clue::Instructions);
        for clue in clues.range(..=weakest) {
            let score = |chip: &'static Chip| match TABLES.clues.get(clue) {
                Some(families) => families.contains(&chip.name).into(),
                None => self.mnemonics.iter().filter(|(mnemonic, word)| fits(chip, mnemonic, **word)).count(),
            };
            if chips.len() > 1 {
                let scores: Vec<_> = chips.iter().map(|chip| score(chip)).collect();
                let (best, mut scores) = (scores.iter().max(), scores.iter());
                chips.retain(|_| scores.next() == best);
            }
        }
        chips
    }
}

fn fits(chip: &'static Chip, mnemonic: &str, word: Option<u32>) -> bool {
    let Some(word) = word else { return isa::has_mnemonic(chip, mnemonic) };
    let mut bytes = [0; isa::MAX_BYTES];
    bytes[..4].copy_from_slice(&word.to_le_bytes());
    same_mnemonic(&isa::disassemble(chip, 64, &bytes).1, mnemonic)
}

/// Whether two instructions' texts start alike. Versions of LLVM differ in where they add the encoding.
pub fn same_mnemonic(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|text| {
        text.split(' ').next().map(|word| word.trim_end_matches("_e32").trim_end_matches("_e64"))
    });
    one == other
}
