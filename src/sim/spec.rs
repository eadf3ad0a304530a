//! What the simulated chips do differently, from `regdb/simulator.json`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::amdgpu::chip::Chip;
use crate::model::{Error, Result, Slot};

pub const SHADER_ENGINES: u8 = 4;
/// In each CU or WGP.
pub const SIMDS: u8 = 4;
/// In work-items.
pub const MAX_WORKGROUP_SIZE: u32 = 1024;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    families: Vec<String>,
    /// The unit of COMPUTE_PGM_RSRC1.VGPRS. It is twice this for a wave32.
    pub wave64_vgpr_granule: u32,
    /// A SIMD's register file, in VGPRs of 64 lanes. Where the chips of a family differ, the largest.
    pub simd_vgprs: u32,
    /// AGPRs are the VGPRs from ACCUM_OFFSET on, not a file of their own.
    pub unified_vgprs: bool,
    /// A wave64 can have VGPRs that its two halves share.
    pub shared_vgprs: bool,
    /// The three work-item ids share v0, ten bits to each.
    pub packed_work_item_ids: bool,
    /// The hardware sets FLAT_SCRATCH up, and passes no scratch offset in an SGPR.
    pub architected_scratch: bool,
    /// TGID_X_EN and its like take no SGPR.
    pub workgroup_ids_only_in_ttmps: bool,
    /// The most that a workgroup can have, and the unit in which it is given.
    pub lds_bytes: u32,
    pub lds_granule: u32,
    /// Where a trap leaves its id in TTMP1.
    pub trap_id_shift: u8,
    /// The TTMP in which the driver's first-level handler says that a debugger is attached.
    pub debug_ttmp: u8,
    /// There is no counter for stores: `vmcnt` counts them.
    pub stores_count_as_loads: bool,
    /// Shader arrays in each engine, CUs or WGPs in each array, and wave slots in each SIMD.
    /// Thread trace tokens can name 2, 8 and 16.
    pub arrays: u8,
    pub units: u8,
    pub simd_waves: u8,
}

impl Spec {
    pub fn of(chip: &Chip) -> Result<&'static Self> {
        static SPECS: LazyLock<Vec<Spec>> = LazyLock::new(|| {
            serde_json::from_str(include_str!("../../regdb/simulator.json"))
                .expect("regdb/simulator.json is valid")
        });
        let spec =
            chip.family.as_ref().and_then(|name| SPECS.iter().find(|spec| spec.families.contains(name)));
        spec.ok_or_else(|| {
            Error::Input(format!(
                "the simulator cannot run {} code: build the kernel for a GPU from gfx900 to gfx1251",
                chip.name
            ))
        })
    }

    /// Where a wave of the workgroup in `slot` sits; `None` if more waves are resident than the chip has places.
    ///
    /// A workgroup stays within a unit. The first SIMD of every engine fills first, because a thread trace
    /// details only that one.
    pub fn slot(&self, chip: &Chip, slot: u32, group_waves: u32, index: u32) -> Option<Slot> {
        let simd_waves = u32::from(self.simd_waves);
        let simds = group_waves.div_ceil(simd_waves).next_power_of_two();
        let neighbours = simds * simd_waves / group_waves;
        let (mut rest, place) = (slot / neighbours, slot % neighbours * group_waves + index);
        let counts = [SHADER_ENGINES, SIMDS / simds as u8, self.arrays, self.units];
        let [se, first_simd, array, unit] = counts.map(|count| {
            let digit = rest % u32::from(count);
            rest /= u32::from(count);
            digit as u8
        });
        let (simd, wave) =
            (first_simd * simds as u8 + (place / simd_waves) as u8, (place % simd_waves) as u8);
        (rest == 0).then_some(Slot { se, array, unit, simd, wave, has_wgps: chip.wave32 })
    }
}
