//! The body of a snapshot, in versions 1 and 2.
//!
//! These types are the file format, which every later release must read. Never rename or remove a field, and give
//! each new one a default. They repeat `model` on purpose, so that `model` is free to change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::model;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// A target of the compiler, such as `gfx1030`.
    pub gpu: String,
    /// By rising id.
    pub waves: Vec<Wave>,
    pub spaces: Vec<Space>,
    pub code_objects: Vec<CodeObject>,
    pub dispatches: Vec<Dispatch>,
    pub evidence: Evidence,
    /// What `run` needs to resume a snapshot of the simulator exactly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continuation: Option<model::Continuation>,
    /// Each distinct string of bytes once: the waves of a workgroup share their LDS, and many pages are zeros.
    pub blobs: Vec<ByteBuf>,
    /// In version 2: more global memory, which comes before the body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packed: Option<Packed>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Packed {
    /// The CRC-32 of the pieces' frames.
    pub checksum: u32,
    /// In the order of the file.
    pub pieces: Vec<Piece>,
}

/// An address, the number of bytes there, and the size of their zstd frame. Zeros have no frame.
#[derive(Serialize, Deserialize)]
pub struct Piece(pub u64, pub u64, pub u32);

#[derive(Serialize, Deserialize)]
pub struct Wave {
    pub id: u32,
    pub lanes: u8,
    /// SE, SH or SA, CU or WGP, SIMD and wave.
    pub slot: Option<[u8; 5]>,
    pub vmid: Option<u8>,
    pub dispatch: Option<u64>,
    pub workgroup: Option<[u32; 3]>,
    pub index: Option<u32>,
    pub label: Option<String>,
    pub halted: bool,
    pub in_barrier: bool,
    pub stop: Option<Stop>,
    /// By the names that the debugger uses.
    pub scalars: BTreeMap<String, u64>,
    pub vgprs: Vec<Vector>,
    pub agprs: Vec<Vector>,
    pub lds_bytes: u32,
    pub lds: Vec<Run>,
    pub private_bytes: u32,
    /// For each lane.
    pub private: Vec<Vec<Run>>,
}

/// The mask of the lanes that are known, and a little-endian dword for each lane up to the last of those.
#[derive(Serialize, Deserialize)]
pub struct Vector(pub u64, pub ByteBuf);

/// An address, and the index of the blob that is there.
#[derive(Serialize, Deserialize)]
pub struct Run(pub u64, pub usize);

#[derive(Serialize, Deserialize)]
pub struct Stop {
    /// A name in `REASONS`.
    pub reason: String,
    pub detail: String,
    pub instruction: Option<u64>,
    pub lanes: u64,
    pub address: Option<Address>,
}

pub const REASONS: [(model::Reason, &str); 13] = [
    (model::Reason::Step, "step"),
    (model::Reason::Breakpoint, "breakpoint"),
    (model::Reason::Watch, "watchpoint"),
    (model::Reason::DebugTrap, "debug-trap"),
    (model::Reason::Deadlock, "deadlock"),
    (model::Reason::Check, "check"),
    (model::Reason::Unavailable, "unavailable"),
    (model::Reason::Assert, "assert"),
    (model::Reason::FloatException, "float-exception"),
    (model::Reason::IllegalInstruction, "illegal-instruction"),
    (model::Reason::MemoryViolation, "memory-violation"),
    (model::Reason::FatalHalt, "fatal-halt"),
    (model::Reason::EccError, "ecc-error"),
];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Address {
    Global(u64),
    Lds(u64),
    /// A lane and an offset.
    Private(u8, u64),
}

/// The global memory of one VMID.
#[derive(Serialize, Deserialize)]
pub struct Space {
    pub vmid: Option<u8>,
    pub memory: Vec<Run>,
    pub regions: Vec<Region>,
}

#[derive(Serialize, Deserialize)]
pub struct Region {
    pub name: String,
    pub start: u64,
    pub end: u64,
    pub code: bool,
    /// The index of the kernel argument that points at it.
    pub argument: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct CodeObject {
    pub name: String,
    pub load_bias: u64,
    /// The index of a blob.
    pub elf: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Dispatch {
    pub id: u64,
    pub kernel: Option<String>,
    pub entry: Option<u64>,
    pub kernarg: Option<u64>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
}

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    pub gpu_unknown: bool,
    pub faults: Vec<Fault>,
    /// A VMID, a page, and whether it was mapped.
    #[serde(default)]
    pub probes: Vec<(Option<u8>, u64, bool)>,
    pub listing: BTreeMap<u64, String>,
    /// The start and the end of each.
    #[serde(default)]
    pub images: Vec<[u64; 2]>,
    #[serde(default)]
    pub incidents: Vec<Incident>,
    #[serde(default)]
    pub sources: BTreeMap<u64, SourcePlace>,
    #[serde(default)]
    pub registers: Vec<Register>,
    pub facts: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub address: u64,
    pub vmid: Option<u8>,
    pub status: Option<u32>,
    pub client: Option<String>,
    pub writes: Option<bool>,
    #[serde(default)]
    pub other_pages: Vec<u64>,
    #[serde(default)]
    pub mmhub: bool,
    #[serde(default)]
    pub incidental: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Incident {
    pub current: bool,
    pub events: Vec<Event>,
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    /// These two are names as in triage's JSON.
    pub kind: String,
    pub witness: String,
    pub text: String,
    pub time: Option<String>,
    pub device: Option<String>,
    /// Its name and its pid.
    pub process: Option<(String, u32)>,
    pub ring: Option<String>,
    pub path: Option<String>,
    pub fault: Option<Fault>,
    pub count: u64,
}

#[derive(Serialize, Deserialize)]
pub struct SourcePlace {
    pub function: Option<String>,
    pub line: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Register {
    pub queue: Option<String>,
    pub name: String,
    pub value: u32,
}
