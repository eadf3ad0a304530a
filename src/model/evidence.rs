//! What a bug report says beside its waves.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// Nothing in the report tells the generation, so `Inspect::chip` is only a default.
    pub chip_unknown: bool,
    /// The most trustworthy comes first.
    pub faults: Vec<PageFault>,
    pub probes: Probes,
    /// Instructions known only as text, by GPUVM address.
    pub listing: BTreeMap<u64, String>,
    /// Where code objects lay in GPUVM, whether or not we have their bytes. Each starts at its load bias.
    pub images: Vec<Range<u64>>,
    /// Other things worth showing, such as the process or the ring that timed out.
    pub facts: Vec<String>,
    pub warnings: Vec<String>,
}

/// Whether pages were mapped, by VMID and address. A dump that merely lacks a page says nothing of that.
pub type Probes = BTreeMap<(Option<u8>, u64), bool>;

/// A GPUVM fault as the kernel or a runtime logged it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PageFault {
    pub address: u64,
    pub vmid: Option<u8>,
    /// `VM_L2_PROTECTION_FAULT_STATUS`.
    pub status: Option<u32>,
    /// The block that asked, such as `TCP` or `SQC (data)`.
    pub client: Option<String>,
    /// For logs that say it in words and have no status.
    pub writes: Option<bool>,
}
