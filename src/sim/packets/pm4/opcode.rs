//! The opcodes of type 3 packets.

use crate::sim::packets::engine::Failure;

macro_rules! opcodes {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: u8 = $value;)*
        const NAMES: &[(u8, &str)] = &[$(($name, stringify!($name))),*];
    };
}

opcodes! {
    NOP = 0x10, SET_BASE = 0x11, CLEAR_STATE = 0x12, INDEX_BUFFER_SIZE = 0x13, DISPATCH_DIRECT = 0x15,
    DISPATCH_INDIRECT = 0x16, ATOMIC_MEM = 0x1e, SET_PREDICATION = 0x20, COND_EXEC = 0x22, DRAW_INDIRECT = 0x24,
    DRAW_INDEX_INDIRECT = 0x25, INDEX_BASE = 0x26, DRAW_INDEX_2 = 0x27, CONTEXT_CONTROL = 0x28, INDEX_TYPE = 0x2a,
    DRAW_INDIRECT_MULTI = 0x2c, DRAW_INDEX_AUTO = 0x2d, NUM_INSTANCES = 0x2f, STRMOUT_BUFFER_UPDATE = 0x34,
    DRAW_INDEX_OFFSET_2 = 0x35, WRITE_DATA = 0x37, DRAW_INDEX_INDIRECT_MULTI = 0x38, WAIT_REG_MEM = 0x3c,
    INDIRECT_BUFFER = 0x3f, COPY_DATA = 0x40, PFP_SYNC_ME = 0x42, EVENT_WRITE = 0x46, RELEASE_MEM = 0x49,
    DISPATCH_MESH_INDIRECT_MULTI = 0x4c, DISPATCH_TASKMESH_GFX = 0x4d, DISPATCH_MESH_DIRECT = 0x4e, DMA_DATA = 0x50,
    CONTEXT_REG_RMW = 0x51, ACQUIRE_MEM = 0x58, LOAD_SH_REG_INDEX = 0x63, SET_CONTEXT_REG = 0x69, SET_SH_REG = 0x76,
    SET_UCONFIG_REG = 0x79, SET_UCONFIG_REG_INDEX = 0x7a, SET_SH_REG_INDEX = 0x9b, LOAD_CONTEXT_REG_INDEX = 0x9f,
    DISPATCH_TASK_STATE_INIT = 0xa9, DISPATCH_TASKMESH_DIRECT_ACE = 0xaa, DISPATCH_TASKMESH_INDIRECT_MULTI_ACE = 0xad,
    EVENT_WRITE_ZPASS = 0xb1, SET_CONTEXT_REG_PAIRS = 0xb8, SET_CONTEXT_REG_PAIRS_PACKED = 0xb9,
    SET_SH_REG_PAIRS = 0xba, SET_SH_REG_PAIRS_PACKED = 0xbb, SET_UCONFIG_REG_PAIRS = 0xbe,
    UPDATE_DB_SUMMARIZER_TIMEOUT = 0xef,
}

/// They set up only what a draw would use. Drivers send them before compute work too.
pub const GRAPHICS_STATE: &[u8] = &[
    CLEAR_STATE,
    CONTEXT_CONTROL,
    CONTEXT_REG_RMW,
    DISPATCH_TASK_STATE_INIT,
    INDEX_BASE,
    INDEX_BUFFER_SIZE,
    INDEX_TYPE,
    LOAD_CONTEXT_REG_INDEX,
    NUM_INSTANCES,
    SET_CONTEXT_REG,
    SET_CONTEXT_REG_PAIRS,
    SET_CONTEXT_REG_PAIRS_PACKED,
    SET_UCONFIG_REG,
    SET_UCONFIG_REG_INDEX,
    SET_UCONFIG_REG_PAIRS,
    UPDATE_DB_SUMMARIZER_TIMEOUT,
];

/// For a packet, or a form of one, that the simulator lacks.
pub fn refuse(opcode: u8, body: &[u32]) -> Failure {
    let detail = match NAMES.iter().find(|(known, _)| *known == opcode) {
        Some((_, name)) if name.starts_with("DRAW") || name.contains("MESH") => format!("({name}, a draw)"),
        Some((_, name)) => format!("({name} {:#x} with {} words)", body.first().unwrap_or(&0), body.len()),
        None => format!("with {} words", body.len()),
    };
    Failure::Unsupported(format!("the PM4 packet {opcode:#04x} {detail}"))
}
