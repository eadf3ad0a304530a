//! What is loaded and running on a GPU.

use std::ops::Range;
use std::sync::Arc;

/// A code object and where it was loaded.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadedCode {
    /// For people only: never a path to open.
    pub name: String,
    /// GPUVM address minus ELF address.
    pub load_bias: u64,
    pub elf: Arc<[u8]>,
}

impl LoadedCode {
    /// The same bytes at the same address, whatever the name.
    pub fn is_same(&self, other: &Self) -> bool {
        self.load_bias == other.load_bias && (Arc::ptr_eq(&self.elf, &other.elf) || self.elf == other.elf)
    }

    /// The only one of `all` that may hold `address`.
    pub fn holding(all: &[Self], address: u64) -> Option<&Self> {
        all.iter().filter(|code| code.load_bias <= address).max_by_key(|code| code.load_bias)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionKind {
    /// Instructions, with or without a code object.
    Code,
    /// The buffer of the kernel argument with this index.
    Argument(u32),
    Data,
}

/// A range of GPUVM that is known to be readable.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub name: String,
    pub range: Range<u64>,
    pub kind: RegionKind,
}

/// One launch of a kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Dispatch {
    pub id: u64,
    pub kernel: Option<String>,
    pub entry: Option<u64>,
    pub kernarg: Option<u64>,
    /// Workgroups, and work-items in each.
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
}

/// A queue that dispatches come from.
#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub id: u32,
    /// The address and size of its ring of AQL packets.
    pub ring: Option<(u64, u64)>,
    /// The ids of its dispatches that have waves.
    pub dispatches: Vec<u64>,
}
