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
