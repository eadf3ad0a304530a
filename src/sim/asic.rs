//! What the driver and the firmware of the simulated chips do differently, from `regdb/driver.json`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::amdgpu::chip::Chip;
use crate::model::{Error, Result};

/// Few, because the runtime sizes each queue's scratch and save area by them.
pub const COMPUTE_UNITS: u32 = 8;
/// Shader engines, each with one shader array.
pub const ENGINES: u32 = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asic {
    families: Vec<String>,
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
}
