//! Finds a shader's address and its line table in RADV's own structures, since no Vulkan call tells either.
//!
//! Their layouts are private and change with each release, so members are known by their shape, and what is found is
//! checked. The sources are Mesa's `radv_pipeline.h`, `radv_shader.h` and `ac_shader_debug_info.h`.

use bytemuck::{Pod, Zeroable};

use crate::amdgpu::spirv::{Line, Module};
use crate::model::canonical;
use crate::sim::kmd::client::Client;

/// How many words into each structure its member is looked for.
const PIPELINE_WORDS: usize = 40;
const ADDRESS_WORDS: usize = 20;
const TABLE_WORDS: usize = 512;
/// The stages before the compute stage in a pipeline's array of shaders.
const GRAPHICS_STAGES: usize = 5;
const MAX_ROWS: u32 = 1 << 20;

/// `ac_shader_debug_info`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    kind: u64,
    file: u64,
    /// 0 for code that has none.
    pub line: u32,
    column: u32,
    pub spirv_offset: u64,
    pub code_offset: u64,
}

/// Those of `count` words that can be read.
fn words(client: &dyn Client, address: u64, count: usize) -> Vec<u64> {
    let mut words = vec![0; count];
    if client.read(address, bytemuck::cast_slice_mut(&mut words)).is_err() {
        words.truncate((4096 - address as usize % 4096) / 8);
        client.read(address, bytemuck::cast_slice_mut(&mut words)).unwrap_or_else(|_| words.clear());
    }
    words
}

/// The `radv_shader` of a pipeline or a shader object, and the address of its code, which `is_code` accepts.
pub fn find_shader(
    client: &dyn Client,
    handle: u64,
    is_pipeline: bool,
    is_code: impl Fn(u64) -> bool,
) -> Option<(u64, u64)> {
    let members = words(client, handle, PIPELINE_WORDS);
    let candidates = members.windows(GRAPHICS_STAGES + 1).filter_map(<[u64]>::split_last);
    let mut candidates =
        candidates.filter(|(_, before)| !is_pipeline || before.iter().all(|&stage| stage == 0));
    candidates.find_map(|(&shader, _)| {
        let addresses =
            words(client, shader, ADDRESS_WORDS).into_iter().filter(|word| word >> 47 == 0x1_ffff);
        let address =
            addresses.map(canonical).find(|&address| address.is_multiple_of(256) && is_code(address))?;
        Some((shader, address))
    })
}

/// The first pointer and count in a `radv_shader` that lead to rows for this much code.
pub fn find_table(client: &dyn Client, shader: u64, code_bytes: usize) -> Option<Vec<Row>> {
    let is_row = |row: &Row| {
        row.kind == 0 && row.code_offset.is_multiple_of(4) && row.code_offset <= code_bytes as u64
    };
    words(client, shader, TABLE_WORDS).windows(2).find_map(|pair| {
        let mut rows = vec![
            Row::zeroed();
            Some(pair[1] as u32).filter(|count| (1..=MAX_ROWS).contains(count))? as usize
        ];
        client.read(pair[0], bytemuck::cast_slice_mut(&mut rows)).ok()?;
        (rows.iter().all(is_row) && rows.iter().any(|row| row.spirv_offset != 0)).then_some(rows)
    })
}

/// Where each line's code starts. `None` if any row's line is not that of its SPIR-V instruction.
pub fn lines(rows: &[Row], module: &Module, code_bytes: usize) -> Option<Vec<(u32, Option<Line>)>> {
    let mut lines = vec![(0, None)];
    for row in rows {
        let line = match row.line {
            0 => None,
            number => Some(module.line_at(row.spirv_offset as usize).filter(|line| line.number == number)?),
        };
        // A row whose code has been dropped stays at 0.
        lines.extend(
            (1..code_bytes as u64).contains(&row.code_offset).then_some((row.code_offset as u32, line)),
        );
    }
    // Of several rows at one place, only the last has any code.
    lines.sort_by_key(|(offset, _)| *offset);
    let last_ones = lines.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
    let mut lines: Vec<_> = last_ones.copied().collect();
    lines.dedup_by_key(|(_, line)| *line);
    lines.iter().any(|(_, line)| line.is_some()).then_some(lines)
}
