//! `regdb/debugfs.json`: what this route must know about each chip, beside its registers.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::amdgpu::chip::Chip;
use crate::amdgpu::gpuvm::EntryFormat;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tables {
    /// By the version of their GC block, as in `kgd2kfd_probe`.
    chips: BTreeMap<String, String>,
    without_discovery: Vec<Revisions>,
    layouts: Vec<Layout>,
}

/// External revisions from this one up to the next row's, as `soc15_common_early_init` numbers them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Revisions {
    family: u32,
    from_revision: u32,
    gc: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    families: Vec<String>,
    /// Wave slots in each SIMD.
    pub slots: u8,
    /// The SGPRs that instructions can name.
    pub sgprs: u16,
    /// SOPP opcodes. Where barriers are split, a wave waits on `s_barrier_wait` and no flag says so.
    pub s_branch: u32,
    pub s_barrier_wait: Option<u32>,
    pub entries: EntryFormat,
    /// The first dword from `read_wave_data`, and the SQ_WAVE registers that follow it.
    pub record_type: u32,
    pub record: Vec<String>,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../regdb/debugfs.json")).expect("regdb/debugfs.json is valid")
});

pub fn chip_of_gc(gc: &str) -> Option<&'static str> {
    TABLES.chips.get(gc).map(String::as_str)
}

/// For the chips from before IP discovery.
pub fn gc_of_revision(family: u32, revision: u32) -> Option<&'static str> {
    let mut rows = TABLES.without_discovery.iter();
    rows.rfind(|row| row.family == family && row.from_revision <= revision)?.gc.as_deref()
}

pub fn layout(chip: &Chip) -> Option<&'static Layout> {
    let family = chip.family.as_ref()?;
    TABLES.layouts.iter().find(|layout| layout.families.contains(family))
}
