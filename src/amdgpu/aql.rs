//! AQL queues as ROCr lays them out, from `amd_hsa_queue.h`.

pub const PACKET_BYTES: u64 = 64;

/// Offsets in `amd_queue_t`.
pub mod queue {
    pub const READ_DISPATCH_ID: u64 = 0x80;
    pub const COMPUTE_TMPRING_SIZE: u64 = 0x8c;
    pub const SCRATCH_RESOURCE_DESCRIPTOR: u64 = 0x90;
    pub const PROPERTIES: u64 = 0xb4;
    pub const INACTIVE_SIGNAL: u64 = 0xc0;
}
