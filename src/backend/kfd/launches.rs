//! Waves that launched halted. KFD's launch mode applies to every queue on every GPU of the process.

use super::link::Devices;
use crate::amdgpu::chip::Flag;
use crate::amdgpu::cwsr::{self, Layout, SavedWave};
use crate::amdgpu::object::PRELOAD_HEADER_BYTES;
use crate::amdgpu::process::read_dispatch;
use crate::amdgpu::trap::Abi;
use crate::model::Result;
use crate::os::kfd::{self, DebugTrap, QueueEntry};
use crate::os::memory::Memory;

/// Clears HALT of a wave that has run nothing. `entry` is its kernel's, if that is known.
pub fn undo_halt(wave: &mut SavedWave, abi: &Abi, entry: Option<u64>) {
    let pc = abi.pc(wave);
    let at_entry =
        entry.is_none_or(|entry| pc == Some(entry) || pc == Some(entry.wrapping_add(PRELOAD_HEADER_BYTES)));
    if at_entry && !abi.is_stopped(wave) {
        wave.set_flag(Flag::Halt, false);
    }
}

/// Whether `release_all` could free the waves of every GPU.
pub fn can_be_halted(devices: &Devices) -> bool {
    devices.all().all(|device| device.chip().and_then(Layout::of).is_ok())
}

/// Lets the halted new waves of queues that are not debugged run.
pub fn release_all(
    trap: &DebugTrap,
    memory: &mut Memory,
    devices: &Devices,
    mut queues: Vec<QueueEntry>,
) -> Result<()> {
    queues.retain(QueueEntry::has_waves);
    trap.suspend(&mut queues, 0)?;
    for entry in &queues {
        let Some(device) = devices.all().find(|device| device.gpu_id == entry.gpu_id) else { continue };
        let layout = Layout::of(device.chip()?)?;
        let abi = Abi::new(layout.chip)?;
        let saved = cwsr::read_queues(layout, memory, &[device.queue(entry)]);
        let mut queue = saved.map_err(kfd::unexpected)?.remove(0);
        let mut waves = std::mem::take(&mut queue.waves);
        for wave in waves.iter_mut().filter(|wave| wave.flag(Flag::Halt)) {
            let origin = abi.origin(wave).filter(|_| entry.queue_type == kfd::QUEUE_TYPE_AQL);
            let packet = origin.and_then(|origin| queue.packet(origin.packet));
            let dispatch = packet.map(|(_, address)| read_dispatch(memory, 0, address)).transpose()?;
            undo_halt(wave, &abi, dispatch.and_then(|dispatch| dispatch.entry));
        }
        memory.scatter(&waves.iter().filter_map(SavedWave::changes).collect::<Vec<_>>())?;
    }
    trap.resume(&queues)
}
