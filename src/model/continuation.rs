//! What a simulator needs in order to go on from a moment, beyond the waves' registers and memory.
//!
//! These types are also part of the snapshot format. Never rename or remove a field, and give each new one a default.

use serde::{Deserialize, Serialize};

use super::ComputeRegisters;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Continuation {
    pub clock: u64,
    pub turn: Option<SavedTurn>,
    /// In the order of their submission.
    pub dispatches: Vec<SavedDispatch>,
    pub mappings: Vec<SavedMapping>,
    /// Whether the GPU had no others.
    pub has_every_mapping: bool,
    pub printf_buffers: Vec<u64>,
    /// By rising address.
    #[serde(default)]
    pub allocations: Vec<SavedAllocation>,
}

/// What the program has asked its runtime for, to the byte.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedAllocation {
    pub start: u64,
    pub end: u64,
    pub padding: u64,
    pub name: String,
    pub freed_by: Option<String>,
    pub unfilled: bool,
    /// A VkBuffer, say. The rest of its mapping is then out of bounds, and `--save` can name it.
    pub is_buffer: bool,
}

/// The scheduler's position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedTurn {
    /// The id of the workgroup's wave 0, and the index of the wave that ran last.
    pub group: u32,
    pub index: u32,
    /// What each wave may still retire.
    pub allowances: Vec<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedDispatch {
    pub id: u64,
    pub queue: u32,
    pub first_wave: u32,
    pub registers: ComputeRegisters,
    pub max_resident_groups: u32,
    /// How many workgroups have been launched. Zero while it waits for an earlier dispatch of its queue.
    pub launched: u32,
    /// The resident ones, by rising number.
    pub groups: Vec<SavedGroup>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedGroup {
    /// In the order of launch.
    pub number: u32,
    pub slot: u32,
    /// Those that have not ended. Empty if the workgroup is still as it was launched.
    pub waves: Vec<SavedProgress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedProgress {
    /// Of the wave that has its registers.
    pub id: u32,
    pub index: u32,
    pub scratch_base: u64,
    /// How often it has signalled the barrier, and how often it has begun to wait for it.
    pub signals: u64,
    pub waits: u64,
    /// Whether the program itself has set HALT.
    pub halted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedMapping {
    /// As for its region, which may end earlier.
    pub start: u64,
    pub end: u64,
    /// The start and the end of the pages that waves may write.
    pub writable: [u64; 2],
    pub executable: bool,
}
