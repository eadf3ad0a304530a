//! Whether a page is mapped. Only a live GPU can tell, so a snapshot keeps the answers that triage will want.

use crate::model::{WaveInfo, canonical};
use crate::target::{Inspect, Mapping};

const PAGE_BYTES: u64 = 4096;

pub fn page(address: u64) -> u64 {
    canonical(address) / PAGE_BYTES * PAGE_BYTES
}

pub fn in_gpuvm(address: u64) -> bool {
    matches!(address >> 48, 0 | 0xffff)
}

/// For the selected wave.
pub fn is_mapped(gpu: &mut dyn Inspect, wave: &WaveInfo, address: u64) -> Option<bool> {
    match gpu.mapping(canonical(address)).ok()? {
        Mapping::Mapped => Some(true),
        Mapping::Unmapped => Some(false),
        Mapping::Unknown => gpu.evidence()?.probes.get(&(wave.vmid, page(address))).copied(),
    }
}
