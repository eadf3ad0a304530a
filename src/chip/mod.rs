//! GPUs by name, and what differs between them, from `regdb/`.

use serde::Deserialize;

use crate::model::{Error, HwReg, Result};
use crate::regdb::{Database, Field};

/// One target of the compiler, such as gfx1030.
#[derive(Debug, Deserialize)]
pub struct Chip {
    pub name: String,
    /// `EF_AMDGPU_MACH`.
    pub mach: u8,
    /// `gfx6` to `gfx12`: for people and for JSON, not for code to branch on.
    pub generation: String,
    /// The chip that stands for its siblings in every table of `regdb/`: gfx803, gfx900, gfx906, gfx908, gfx90a,
    /// gfx942, gfx950, gfx1010, gfx1030, gfx1100, gfx1150 or gfx1201. `None` if we know only its name.
    pub family: Option<String>,
    /// Whether it has wave32, and with it WGPs.
    pub wave32: bool,
    pub agprs: bool,
}

/// A one-bit field of a wave's state, whichever register a generation keeps it in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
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

impl Chip {
    pub fn all() -> &'static [Chip] {
        &[]
    }

    /// By a target's name such as `gfx90a:xnack-`, or a generation's such as `gfx9` or `gfx10.3`.
    pub fn named(name: &str) -> Result<&'static Chip> {
        Self::all()
            .iter()
            .find(|chip| chip.name == name)
            .ok_or_else(|| Error::Input(format!("unknown GPU {name}")))
    }

    pub fn from_mach(mach: u8) -> Option<&'static Chip> {
        Self::all().iter().find(|chip| chip.mach == mach)
    }

    pub fn registers(&self) -> &'static Database {
        static EMPTY: std::sync::LazyLock<Database> = std::sync::LazyLock::new(Database::default);
        &EMPTY
    }

    /// A field of one of the wave's registers.
    pub fn field(&self, register: HwReg, name: &str) -> Option<&'static Field> {
        self.registers().register(&format!("SQ_WAVE_{}", register.name()))?.field(name)
    }

    /// Cheap enough for every stop.
    pub fn flag(&self, _flag: Flag) -> Option<(HwReg, &'static Field)> {
        None
    }
}
