//! What the driver and the firmware of the simulated chips do differently, from `regdb/driver.json`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::amdgpu::chip::Chip;
use crate::model::{Error, HwReg, Result};

/// Few, because the runtime sizes each queue's scratch and save area by them.
pub const COMPUTE_UNITS: u32 = 8;
/// Shader engines, each with one shader array.
pub const ENGINES: u32 = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asic {
    families: Vec<String>,
    /// Without a graphics ring, which is how Mesa tells that work-item ids come packed.
    #[serde(default)]
    pub compute_only: bool,
    /// `AMDGPU_FAMILY_*`, and the revision by which Mesa knows a chip within it.
    pub drm_family: u32,
    pub external_revision: u32,
    /// The versions of three IP blocks.
    pub gc: [u32; 3],
    pub sdma: [u32; 3],
    pub nbio: [u32; 3],
    /// As `kfd_topology_set_capabilities` sets it.
    pub debug_prop: u32,
    #[serde(default)]
    pub precise_memory: bool,
    /// How many registers COMPUTE_PGM_RSRC3 is after COMPUTE_DISPATCH_INITIATOR.
    pub rsrc3: Option<usize>,
    /// COMPUTE_TMPRING_SIZE counts 256 bytes and one engine's waves, not KiB and all waves.
    #[serde(default)]
    pub fine_tmpring: bool,
    /// Where the pitch starts in its word of SDMA's sub-window copy.
    pub sdma_pitch_shift: u32,
    pub save_format: SaveFormat,
    /// Restoring a wave that is halted on this word hangs the GPU.
    pub fatal_s_endpgm: Option<u32>,
    /// The kernel's handler can tell a save from the end of a step.
    #[serde(default)]
    pub exact_steps: bool,
}

/// The layout of saved waves.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SaveFormat {
    Gcn,
    /// With one allocation for VGPRs and AGPRs.
    Aldebaran,
    Rdna,
    Rdna4,
}

impl SaveFormat {
    pub fn is_rdna(self) -> bool {
        matches!(self, Self::Rdna | Self::Rdna4)
    }
}

impl Asic {
    pub fn of(chip: &Chip) -> Result<&'static Self> {
        static ASICS: LazyLock<Vec<Asic>> = LazyLock::new(|| {
            serde_json::from_str(include_str!("../../regdb/driver.json")).expect("regdb/driver.json is valid")
        });
        let family = chip.family.as_ref().filter(|_| !chip.name.contains("generic"));
        let asic = family.and_then(|family| ASICS.iter().find(|asic| asic.families.contains(family)));
        asic.ok_or_else(|| {
            Error::Input(format!(
                "the simulated driver has no {}: give --gfx one GPU from gfx900 to gfx1201",
                chip.name
            ))
        })
    }

    /// The bit with which a wave traps on a watched address.
    pub fn watch_enable(&self) -> (HwReg, u32) {
        if self.gc[0] >= 12 { (HwReg::TrapCtrl, 1 << 7) } else { (HwReg::Mode, 1 << 19) }
    }

    /// The bit that tells of a hit of a watch register.
    pub fn watch_hit(&self, number: usize) -> (HwReg, u32) {
        if self.gc[0] >= 12 {
            (HwReg::ExcpFlagPriv, 1 << number)
        } else {
            (HwReg::Trapsts, 1 << [7, 12, 13, 14][number])
        }
    }
}
