//! Where one operation behaves differently between chips, from `regdb/execute.json`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::amdgpu::chip::Chip;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quirks {
    /// The 16-bit operations that gfx8 already had clear bits 31:16 of their result.
    pub zeroes_high_half: bool,
    /// `ds_permute_b32` and `ds_bpermute_b32` treat a wave64 as two waves of 32.
    pub permutes_within_32_lanes: bool,
    /// 8-bit floats are the "FNUZ" formats, not the Open Compute Project's.
    pub fp8_has_one_zero: bool,
    /// `v_min` and `v_max` are IEEE 754-2019's minimumNumber and maximumNumber.
    pub min_max_ignore_signalling_nans: bool,
    /// The VGPR that is added to a scalar base address is signed.
    pub signed_vector_offsets: bool,
    /// A generic pointer to scratch is `SCRATCH_BASE` plus the offset, with the lane's number from bit 52 up.
    pub scratch_pointers_hold_lane: bool,
    /// CLAMP on a conversion of fp8 chooses a format that we lack.
    pub clamp_selects_e5m3: bool,
    /// The starts of the names of operations that differ from other chips' in ways that we have no source for.
    pub unknown: Vec<String>,
}

impl Quirks {
    /// `None` for a chip whose code we do not execute.
    pub fn of(chip: &Chip) -> Option<&'static Self> {
        static FAMILIES: LazyLock<BTreeMap<String, Quirks>> = LazyLock::new(|| {
            serde_json::from_str(include_str!("../../../regdb/execute.json"))
                .expect("regdb/execute.json is valid")
        });
        FAMILIES.get(chip.family.as_ref()?)
    }
}
