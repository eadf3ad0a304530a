//! What a simulator needs in order to go on from a moment, beyond the waves' registers and memory.
//!
//! These types are also part of the snapshot format. Never rename or remove a field, and give each new one a default.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Continuation {
    pub clock: u64,
    pub turn: Option<SavedTurn>,
    /// In the order of their submission.
    pub dispatches: Vec<SavedDispatch>,
    pub mappings: Vec<SavedMapping>,
    pub printf_buffers: Vec<u64>,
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
    /// The registers of the launch: COMPUTE_PGM, COMPUTE_PGM_RSRC1 to 3, COMPUTE_USER_DATA and so on.
    pub program: u64,
    pub resources: [u32; 3],
    pub user_data: Vec<u32>,
    pub wave32: bool,
    pub block: [u32; 3],
    pub partial: [u32; 3],
    pub start: [u32; 3],
    pub grid: [u32; 3],
    pub lds_bytes: u32,
    pub guards_lds: bool,
    #[serde(default)]
    pub guards_buffers: bool,
    /// Its address, its bytes for each wave, and those for each lane.
    pub scratch: (u64, u64, u32),
    pub scratch_sgprs: Vec<u8>,
    /// The AQL packet's address and its index in the ring, the kernel's entry, and the kernarg segment.
    pub packet: Option<(u64, u32, u64, u64)>,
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
