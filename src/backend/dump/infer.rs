//! Which GPU a dump is from. Few dumps say, so clues narrow down a list of families.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use super::incident::Incident;
use super::wave::{Source, Wave};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa;
use crate::amdgpu::object::{self, CodeObject};
use crate::model::{Error, HwReg, Result, Scalar};

/// That many instructions tell the families apart as well as any number would.
const MAX_SAMPLES: usize = 512;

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
    /// Mesa's names for chips.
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
    /// Printed mnemonics, each with the first word of its instruction where that is printed too.
    samples: BTreeSet<(String, Option<u32>)>,
    offered: usize,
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
        self.offered += 1;
        if self.offered <= MAX_SAMPLES {
            self.samples.extend(mnemonic().map(|mnemonic| (mnemonic.to_owned(), word)));
        }
    }

    fn look_at(&mut self, wave: &Wave) {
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
    fn contradict(&self, chip: &Chip) -> bool {
        let is_kin = |name: &String| Chip::named(name).is_ok_and(|other| other.family == chip.family);
        self.clues.range(..=Clue::StatePriv).any(|clue| !TABLES.clues[clue].iter().any(is_kin))
    }

    /// The families that fit the clues up to `weakest`. A clue that would leave none is passed over.
    fn candidates(&self, weakest: Clue) -> Vec<&'static Chip> {
        let mut chips: Vec<_> = TABLES.families.iter().filter_map(|name| Chip::named(name).ok()).collect();
        let mut clues = self.clues.clone();
        clues.insert(Clue::Instructions);
        for clue in clues.range(..=weakest) {
            let score = |chip: &'static Chip| match TABLES.clues.get(clue) {
                Some(families) => families.contains(&chip.name).into(),
                None => self.samples.iter().filter(|(mnemonic, word)| fits(chip, mnemonic, *word)).count(),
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

impl Incident {
    /// The chip, and the code objects for it with their files' names. Code for one GPU alone names that GPU.
    pub(super) fn settle_chip(&mut self) -> Result<(&'static Chip, Vec<(String, CodeObject)>)> {
        self.waves.iter().for_each(|wave| self.hints.look_at(wave));
        let containers = std::mem::take(&mut self.containers);
        if self.hints.named.is_none() && !containers.is_empty() {
            let possible = self.hints.candidates(Clue::GcHub);
            let objects =
                containers.iter().filter_map(|(_, bytes)| object::extract(bytes.clone(), None).ok());
            let mut chips = objects.flatten().map(|object| object.target.chip);
            self.hints.named = chips.find(|chip| possible.iter().any(|other| other.family == chip.family));
        }
        let chip = self.hints.named.unwrap_or_else(|| self.guess_chip());
        if chip.family.is_none() {
            return Err(Error::Input(format!(
                "{} is not supported: the GPU must be of gfx8 to gfx12",
                chip.name
            )));
        }
        if self.hints.contradict(chip) {
            self.warn(format!(
                "some waves have registers that {} lacks, so they are misread: check --gfx, and pass the files of \
                 one GPU",
                chip.name
            ));
        }
        let (target, mut objects) = (self.gfx.clone().unwrap_or_else(|| chip.name.clone()), Vec::new());
        for (name, bytes) in &containers {
            match object::extract(bytes.clone(), Some(&target)) {
                Ok(found) => objects.extend(found.into_iter().map(|object| (name.clone(), object))),
                Err(error) if self.is_bare() && containers.len() == 1 => {
                    return Err(Error::Input(format!("{name}: {error}")));
                }
                Err(error) => self.warn(format!("{name}: {error}")),
            }
        }
        Ok((chip, objects))
    }

    fn is_bare(&self) -> bool {
        self.waves.is_empty() && self.evidence.faults.is_empty() && self.kernel_faults.is_empty()
    }

    fn guess_chip(&mut self) -> &'static Chip {
        let candidates = self.hints.candidates(Clue::NarrowAddress);
        let chip = candidates[0];
        self.evidence.chip_unknown = candidates.iter().any(|other| other.generation != chip.generation);
        if !self.waves.is_empty() {
            self.fact(format!("the GPU is not named: read as {}, which --gfx overrides", chip.name));
        }
        chip
    }
}
