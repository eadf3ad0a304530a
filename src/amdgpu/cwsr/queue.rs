//! Reads the waves of suspended queues, in three rounds however many there are.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Layout, SavedWave};
use crate::amdgpu::aql::PACKET_BYTES;
use crate::amdgpu::process::{ProcessMemory, decode};
use crate::model::{Error, Result};

/// KFD allows up to 12 bytes for each wave, and no XCC holds 10,000.
const STACK_LIMIT: u32 = 128 << 10;
/// The runtime sets this much aside for each wave.
const DEBUGGER_BYTES: u32 = 32;

/// The start of `kfd_context_save_area_header`. Offsets count from the header.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    control_stack_offset: u32,
    control_stack_size: u32,
    /// The end of the waves' data.
    wave_state_offset: u32,
    wave_state_size: u32,
    debug_offset: u32,
    debug_size: u32,
}

/// ROCr's `amd_queue_t`, from the field that KFD knows as the read pointer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AmdQueue {
    read_dispatch_id: u64,
    read_dispatch_id_field_base_byte_offset: u32,
    compute_tmpring_size: u32,
    scratch_resource_descriptor: [u32; 4],
    scratch_backing_memory_location: u64,
}

/// An AQL queue, as KFD describes it.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// Each XCC has an area of `area_bytes`, one after the other.
    pub save_area: u64,
    pub area_bytes: u64,
    pub xccs: u32,
    /// Shader engines in each XCC.
    pub engines: u32,
    pub ring: u64,
    pub ring_bytes: u64,
    pub read_pointer: u64,
}

pub struct SavedQueue {
    pub waves: Vec<SavedWave>,
    /// Where a debugger may put a few instructions of its own.
    pub debugger_memory: Option<u64>,
    ring: u64,
    packets: u64,
    read_dispatch_id: Option<u64>,
}

impl SavedQueue {
    /// The number since the queue began, and the address, of the live packet with this index in the ring.
    pub fn packet(&self, index: u32) -> Option<(u64, u64)> {
        let (index, oldest) = (u64::from(index), self.read_dispatch_id?);
        (index < self.packets).then(|| {
            let ahead = (index + self.packets - oldest % self.packets) % self.packets;
            (oldest.wrapping_add(ahead), self.ring.wrapping_add(index * PACKET_BYTES))
        })
    }
}

/// One XCC's part of a queue's save area.
struct Area {
    queue: usize,
    xcc: u32,
    stack: Range<u64>,
    data: Range<u64>,
}

pub fn read_queues(
    layout: Layout,
    memory: &mut dyn ProcessMemory,
    queues: &[Queue],
) -> Result<Vec<SavedQueue>> {
    let span = |start: u64, bytes: usize| start..start.saturating_add(bytes as u64);
    let bases = |queue: &Queue| {
        let Queue { save_area, area_bytes, .. } = *queue;
        (0..queue.xccs).map(move |xcc| (xcc, save_area.saturating_add(u64::from(xcc) * area_bytes)))
    };
    let fixed = queues.iter().flat_map(|queue| {
        let headers = bases(queue).map(|(_, base)| span(base, size_of::<Header>()));
        [span(queue.read_pointer, size_of::<AmdQueue>())].into_iter().chain(headers)
    });
    let mut fixed = memory.gather(&fixed.collect::<Vec<_>>())?.into_iter();

    let (mut saved, mut runtime, mut areas) = (Vec::new(), Vec::new(), Vec::new());
    for (index, queue) in queues.iter().enumerate() {
        let amd_queue = fixed.next().and_then(|bytes| decode::<AmdQueue>(&bytes));
        let mut debugger_memory = None;
        for ((xcc, base), header) in bases(queue).zip(&mut fixed) {
            let header: Header = decode(&header).ok_or_else(|| bad(queue, "is missing"))?;
            let (stack, data) =
                header.parts(base, queue.area_bytes).ok_or_else(|| bad(queue, "is corrupt"))?;
            if xcc == 0 && header.debug_size >= DEBUGGER_BYTES {
                debugger_memory = base.checked_add(u64::from(header.debug_offset).next_multiple_of(4));
            }
            areas.push(Area { queue: index, xcc, stack, data });
        }
        runtime.push(amd_queue);
        saved.push(SavedQueue {
            waves: Vec::new(),
            debugger_memory,
            ring: queue.ring,
            packets: queue.ring_bytes / PACKET_BYTES,
            read_dispatch_id: amd_queue.map(|queue| queue.read_dispatch_id),
        });
    }

    areas.retain(|area| !area.stack.is_empty());
    let stacks = memory.gather(&areas.iter().map(|area| area.stack.clone()).collect::<Vec<_>>())?;
    let mut records = Vec::new();
    for (area, stack) in areas.iter().zip(stacks) {
        let found = layout.records(&stack, area.data.clone());
        let found = found.ok_or_else(|| bad(&queues[area.queue], "does not match its control stack"))?;
        records.extend(found.into_iter().map(|record| (area, record)));
    }

    let blocks =
        memory.gather(&records.iter().map(|(_, record)| record.scalars.clone()).collect::<Vec<_>>())?;
    for ((area, record), block) in records.into_iter().zip(blocks) {
        let queue = &queues[area.queue];
        if (block.len() as u64) < record.scalars.end - record.scalars.start {
            return Err(bad(queue, "is cut short"));
        }
        let scratch = runtime[area.queue].zip(record.scratch_slot);
        let scratch = scratch.and_then(|(runtime, slot)| runtime.scratch(layout, queue, area.xcc, slot));
        saved[area.queue].waves.push(SavedWave::new(layout, record, &block, scratch));
    }
    Ok(saved)
}

fn bad(queue: &Queue, fault: &str) -> Error {
    Error::Input(format!("the save area at {:#x} {fault}", queue.save_area))
}

impl Header {
    /// The control stack, and the waves' data, which starts where the stack ends.
    fn parts(self, base: u64, area_bytes: u64) -> Option<(Range<u64>, Range<u64>)> {
        let middle = self.control_stack_offset.checked_add(self.control_stack_size)?;
        let sound = self.wave_state_offset.checked_sub(self.wave_state_size) == Some(middle)
            && u64::from(self.wave_state_offset) <= area_bytes
            && self.control_stack_size <= STACK_LIMIT;
        let at = |offset: u32| base.checked_add(offset.into()).filter(|_| sound);
        Some((at(self.control_stack_offset)?..at(middle)?, at(middle)?..at(self.wave_state_offset)?))
    }
}

impl AmdQueue {
    fn scratch(self, layout: Layout, queue: &Queue, xcc: u32, slot: (u32, u32)) -> Option<Range<u64>> {
        let (offset, bytes) = layout.scratch(self.compute_tmpring_size, queue.engines, xcc, slot)?;
        let start = self.scratch_backing_memory_location.checked_add(offset)?;
        Some(start..start.checked_add(bytes.into())?)
    }
}

/// C expressions over `kfd_ioctl.h`, and the value that we take each to have.
#[cfg(test)]
pub fn header_claims() -> [(String, u64); 6] {
    use std::mem::offset_of;
    [
        ("wave_state.control_stack_offset", offset_of!(Header, control_stack_offset)),
        ("wave_state.control_stack_size", offset_of!(Header, control_stack_size)),
        ("wave_state.wave_state_offset", offset_of!(Header, wave_state_offset)),
        ("wave_state.wave_state_size", offset_of!(Header, wave_state_size)),
        ("debug_offset", offset_of!(Header, debug_offset)),
        ("debug_size", offset_of!(Header, debug_size)),
    ]
    .map(|(field, offset)| (format!("offsetof(struct kfd_context_save_area_header, {field})"), offset as u64))
}
