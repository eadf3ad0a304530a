//! The core files of a process that its runtime aborts: ROCr's, after `amd_core_dump.cpp`, and Linux's.

use std::io;
use std::path::Path;

use bytemuck::{bytes_of, cast_slice};

use super::memory::AddressSpace;
use crate::sim::kmd::Process;
use crate::sim::via::front::PID;

const EM_X86_64: u16 = 62;
const EM_AMDGPU: u16 = 224;

/// Writes `gpucore.PID`, `core.PID`, and the two as `roccoremerge` joins them.
pub fn write_cores(process: &Process, memory: &AddressSpace, folder: &Path) -> io::Result<()> {
    let (mut device, mut host, mappings) = (Vec::new(), Vec::new(), memory.mappings().clone());
    for region in
        process.device.memory().regions().filter(|region| !mappings.contains_key(&region.range.start))
    {
        let mut bytes = vec![0; (region.range.end - region.range.start) as usize];
        process.device.memory().read(region.range.start, &mut bytes);
        device.push((region.range.start, bytes));
    }
    for (address, (bytes, is_device)) in mappings {
        if is_device { &mut device } else { &mut host }.push((address, bytes));
    }
    let (runtime, gpus, queues) = (process.runtime_info(), process.device_entries(), process.queue_entries());
    let counts = [1, 0, 1, 17, 16, 0, gpus.len() as u32, 120, queues.len() as u32, 64];
    let state = [bytes_of(&counts), bytes_of(&runtime), cast_slice(&gpus), cast_slice(&queues)].concat();
    let gpu_note = [bytes_of(&[7, state.len() as u32, 33]), &b"AMDGPU\0\0"[..], &state].concat();
    let host_note = [bytes_of(&[5u32, 4, 6]), &b"CORE\0\0\0\0auxv"[..]].concat();
    let merged = core(EM_X86_64, &[&host_note, &gpu_note], &[host.clone(), device.clone()].concat());
    std::fs::write(folder.join(format!("gpucore.{PID}")), core(EM_AMDGPU, &[&gpu_note], &device))?;
    std::fs::write(folder.join(format!("core.{PID}")), core(EM_X86_64, &[&host_note], &host))?;
    std::fs::write(folder.join("merged"), merged)
}

/// As ROCr writes one: `p_flags` holds section flags, and `p_align` a shift.
fn core(machine: u16, notes: &[&[u8]], memory: &[(u64, Vec<u8>)]) -> Vec<u8> {
    let notes = notes.iter().map(|note| (4, 2, 0, *note));
    let segments: Vec<_> =
        notes.chain(memory.iter().map(|(address, bytes)| (1, 4, *address, &bytes[..]))).collect();
    let mut file = [
        &b"\x7fELF\x02\x01\x01\x40\0\0\0\0\0\0\0\0"[..],
        bytes_of(&[4, machine, 1, 0]),
        bytes_of(&[0u64, 64, 0]),
        bytes_of(&[0, 0, 64, 56, segments.len() as u16, 0, 0, 0]),
    ]
    .concat();
    file.resize(64 + 56 * segments.len(), 0);
    for (index, (kind, shift, address, bytes)) in segments.into_iter().enumerate() {
        file.resize(file.len().next_multiple_of(1 << shift), 0);
        let size = bytes.len() as u64;
        let header = [2 << 32 | kind, file.len() as u64, address, 0, size, size, shift];
        file[64 + 56 * index..][..56].copy_from_slice(bytes_of(&header));
        file.extend(bytes);
    }
    file
}
