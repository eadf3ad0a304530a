//! GPUs by name, and what differs between them, from `regdb/`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;

use crate::amdgpu::regdb::{Database, Field, File, Layout, Register};
use crate::model::{Error, HwReg, Result};

/// One target of the compiler, such as gfx1030.
#[derive(Debug, Deserialize)]
pub struct Chip {
    pub name: String,
    /// `EF_AMDGPU_MACH`.
    pub mach: u8,
    /// `gfx6` to `gfx12`: for people and for JSON, not for code to branch on.
    pub generation: String,
    /// The chip that stands for its siblings in every table of `regdb/`: gfx803, gfx900, gfx906, gfx908, gfx90a,
    /// gfx942, gfx950, gfx1010, gfx1030, gfx1100, gfx1150, gfx1201 or gfx1250. `None` if we know only its name.
    pub family: Option<String>,
    /// The generic target whose code it runs too, by LLVM's table "AMDGPU Generic Processors".
    pub generic: Option<String>,
    /// Whether it has wave32, and with it WGPs.
    pub wave32: bool,
    pub agprs: bool,
    /// MODE says in which bank of 256 VGPRs each operand is.
    #[serde(default)]
    pub vgpr_banks: bool,
    /// A buffer descriptor has a base of 57 bits and a size of 45.
    #[serde(default)]
    pub wide_buffers: bool,
    /// A key of `Catalog::register_sets`.
    register_set: Option<String>,
    #[serde(skip)]
    flags: OnceLock<Flags>,
    /// Every launch reads dozens of their fields.
    #[serde(skip)]
    wave_registers: OnceLock<Vec<(HwReg, &'static Register)>>,
}

/// A one-bit field of a wave's state, whichever register a generation keeps it in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
pub enum Flag {
    Scc,
    Priv,
    TrapEn,
    Execz,
    Vccz,
    InBarrier,
    Halt,
    FatalHalt,
    Valid,
    SkipExport,
    NoVgprs,
    Wave64,
    /// Trap after each instruction: MODE.DEBUG_EN.
    DebugEn,
    /// The trap was raised by `DebugEn`.
    TrapAfterInst,
    IllegalInst,
    MemViol,
    XnackError,
    SaveCtx,
}

type Flags = [Option<(HwReg, &'static Field)>; Flag::COUNT];

impl Flag {
    const COUNT: usize = Self::SaveCtx as usize + 1;
}

/// `regdb/chips.json`.
#[derive(Deserialize)]
struct Catalog {
    chips: Vec<Chip>,
    /// The chip that a generation's name stands for.
    aliases: BTreeMap<String, String>,
    register_sets: BTreeMap<String, RegisterSet>,
    /// Where each flag may be, as register, field and bit of that field. The first that a chip has counts.
    flags: BTreeMap<Flag, Vec<(HwReg, String, u8)>>,
}

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../regdb/chips.json")).expect("regdb/chips.json is valid")
});

/// What the chips with one set of registers have in common.
#[derive(Deserialize)]
pub struct RegisterSet {
    #[serde(flatten)]
    pub layout: Layout,
    /// The unit of GPR_ALLOC.VGPR_SIZE.
    pub vgpr_granule: u16,
    /// The unit of GPR_ALLOC.SGPR_SIZE. `None` where every wave has all SGPRs.
    pub sgpr_granule: Option<u16>,
    #[serde(skip)]
    database: OnceLock<Database>,
}

impl Chip {
    pub fn all() -> &'static [Chip] {
        &CATALOG.chips
    }

    /// By a target's name such as `gfx90a:xnack-`, or a generation's such as `gfx9` or `gfx10.3`.
    pub fn named(name: &str) -> Result<&'static Chip> {
        let target = name.split(':').next().unwrap_or(name).to_ascii_lowercase();
        let target = if target.starts_with("gfx") { target } else { format!("gfx{target}") };
        let target = CATALOG.aliases.get(&target).unwrap_or(&target);
        Self::all().iter().find(|chip| chip.name == *target).ok_or_else(|| {
            Error::Input(format!(
                "unknown GPU {}: name a target such as gfx90a or gfx1030, or a generation such as gfx10.3",
                crate::model::printable(name)
            ))
        })
    }

    pub fn from_mach(mach: u8) -> Option<&'static Chip> {
        Self::all().iter().find(|chip| chip.mach == mach)
    }

    /// `None` if we know only the chip's name.
    pub fn register_set(&self) -> Option<&'static RegisterSet> {
        CATALOG.register_sets.get(self.register_set.as_ref()?)
    }

    /// Empty if we know only the chip's name.
    pub fn registers(&self) -> &'static Database {
        static EMPTY: LazyLock<Database> = LazyLock::new(Database::default);
        match self.register_set.as_ref().zip(self.register_set()) {
            Some((name, set)) => set.database.get_or_init(|| Database::built_in(name, &set.layout)),
            None => &EMPTY,
        }
    }

    /// Its registers, with those of Mesa's `files` added.
    pub fn registers_with(&self, files: &[PathBuf]) -> Result<Database> {
        let unknown = Layout { mesa_names: vec![self.generation.clone()], segments: vec![0] };
        let layout = self.register_set().map_or(&unknown, |set| &set.layout);
        let mut database = self.registers().clone();
        for path in files {
            database
                .add(&File::read(path)?, layout)
                .map_err(|error| Error::Input(format!("{}: {error}", path.display())))?;
        }
        if files.is_empty() && self.register_set.is_none() {
            let name = &self.name;
            return Err(Error::Input(format!(
                "no registers of {name} are built in: add a file with --regdb"
            )));
        }
        Ok(database)
    }

    /// A field of one of the wave's registers.
    pub fn field(&self, register: HwReg, name: &str) -> Option<&'static Field> {
        let locate =
            |&own: &HwReg| Some((own, self.registers().register(&format!("SQ_WAVE_{}", own.name()))?));
        let located = self.wave_registers.get_or_init(|| HwReg::ALL.iter().filter_map(locate).collect());
        located.iter().find(|(own, _)| *own == register)?.1.field(name)
    }

    /// Cheap enough for every instruction.
    #[inline]
    pub fn flag(&self, flag: Flag) -> Option<(HwReg, &'static Field)> {
        self.flags.get_or_init(|| self.locate_flags())[flag as usize]
    }

    fn locate_flags(&self) -> Flags {
        let mut flags = [None; Flag::COUNT];
        for (&flag, places) in &CATALOG.flags {
            flags[flag as usize] = places.iter().find_map(|(register, field, bit)| {
                // Once for each chip, which lives as long.
                Some((*register, &*Box::leak(Box::new(self.field(*register, field)?.bit(*bit)))))
            });
        }
        flags
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// What an llvm-readelf calls each EF_AMDGPU_MACH.
    fn targets_of(readelf: &str) -> Vec<(u8, String)> {
        let folder = tempfile::tempdir().unwrap();
        let files = (0x20..=0xff).map(|mach: u8| {
            let mut header = [0; 64];
            header[..9].copy_from_slice(b"\x7fELF\x02\x01\x01\x40\x02");
            (header[16], header[18], header[20], header[48], header[52]) = (3, 224, 1, mach, 64);
            let path = folder.path().join(mach.to_string());
            std::fs::write(&path, header).unwrap();
            path
        });
        let output = Command::new(readelf).arg("-h").args(files).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let flags =
            text.lines().filter_map(|line| line.trim().strip_prefix("Flags:")?.trim().split_once(", "));
        flags.map(|(mach, name)| (u8::from_str_radix(&mach[2..], 16).unwrap(), name.to_owned())).collect()
    }

    #[test]
    fn the_chips_are_those_that_llvm_names() {
        let theirs: BTreeMap<_, _> =
            ["llvm-readelf-19", "llvm-readelf-22"].into_iter().flat_map(targets_of).collect();
        let ours: BTreeMap<_, _> = Chip::all().iter().map(|chip| (chip.mach, chip.name.clone())).collect();
        assert_eq!(ours, theirs);
    }

    #[test]
    fn generations_and_target_features_are_accepted() {
        let names = ["gfx9", "gfx10", "GFX10.3", "gfx90a:xnack-", "1100"];
        let found = names.map(|name| Chip::named(name).unwrap().name.as_str());
        assert_eq!(found, ["gfx900", "gfx1010", "gfx1030", "gfx90a", "gfx1100"]);
        assert!(CATALOG.aliases.keys().all(|alias| Chip::named(alias).is_ok()));
    }

    #[test]
    fn every_family_has_what_run_control_needs() {
        for chip in Chip::all().iter().filter(|chip| chip.family.is_some()) {
            assert_eq!(Chip::named(chip.family.as_ref().unwrap()).unwrap().family, chip.family);
            for flag in [Flag::Scc, Flag::Halt, Flag::Valid, Flag::DebugEn, Flag::MemViol] {
                assert!(chip.flag(flag).is_some(), "{} lacks {flag:?}", chip.name);
            }
            assert_eq!(chip.flag(Flag::Wave64).is_some(), chip.wave32, "{}", chip.name);
        }
    }

    /// The masks of the driver's trap handlers, cwsr_trap_handler_gfx*.asm.
    #[test]
    fn flags_follow_a_generation_to_their_registers() {
        let place = |chip, flag| Chip::named(chip).unwrap().flag(flag).map(|(at, field)| (at, field.mask()));
        assert_eq!(place("gfx900", Flag::MemViol), Some((HwReg::Trapsts, 0x100)));
        assert_eq!(place("gfx1030", Flag::DebugEn), Some((HwReg::Mode, 0x800)));
        assert_eq!(place("gfx1100", Flag::Halt), Some((HwReg::Status, 0x2000)));
        assert_eq!(place("gfx1201", Flag::Halt), Some((HwReg::StatePriv, 0x4000)));
        assert_eq!(place("gfx1201", Flag::DebugEn), Some((HwReg::TrapCtrl, 0x200)));
    }
}
