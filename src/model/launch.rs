//! What a launch is made from, whether an AQL packet or a PM4 stream asked for it.
//!
//! These types are also part of the snapshot format. Never rename or remove a field, and give each new one a default.

use serde::{Deserialize, Serialize};

/// The COMPUTE_* registers at the moment of a launch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ComputeRegisters {
    /// COMPUTE_PGM: where waves start.
    pub program: u64,
    /// COMPUTE_PGM_RSRC1 to 3.
    pub resources: [u32; 3],
    /// The first SGPRs of every wave.
    pub user_data: Vec<u32>,
    pub wave32: bool,
    /// NUM_THREAD_FULL: the work-items of a workgroup.
    pub block: [u32; 3],
    /// NUM_THREAD_PARTIAL: those of the last workgroup along each axis, or 0 if it is full.
    pub partial: [u32; 3],
    /// The id of the first workgroup.
    pub start: [u32; 3],
    /// How many workgroups there are.
    pub grid: [u32; 3],
    /// What a workgroup asks for, before it is rounded up.
    pub lds_bytes: u32,
    /// Not a register: a store beyond the workgroup's LDS faults, where hardware would drop it.
    pub guards_lds: bool,
    /// Nor is this: the API forbids an access beyond a buffer's descriptor, so `--check` reports one.
    pub guards_buffers: bool,
    /// Nor this: the user-mode driver has launched a shader of its own, to copy or fill.
    pub is_internal: bool,
    pub scratch: Scratch,
    /// Pairs of user SGPRs, each given by its first, that get the address of the wave's own scratch. The SGPR for
    /// the wave's offset then stays zero, so scratch may be larger than an offset could reach.
    pub scratch_sgprs: Vec<u8>,
    pub packet: Option<Packet>,
}

/// The memory for private segments. The waves that are resident at once take its parts in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scratch {
    pub base: u64,
    /// Zero if the kernel has no scratch.
    pub wave_bytes: u64,
    /// How many waves it has room for.
    pub waves: u32,
    /// What the kernel may use for each lane.
    pub lane_bytes: u32,
}

/// What an AQL packet tells a debugger, beyond the registers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packet {
    pub address: u64,
    /// In its queue's ring.
    pub index: u32,
    /// The kernel's symbol, which is before `program` if arguments are preloaded.
    pub entry: u64,
    pub kernarg: u64,
}
