//! Describes the device's tables for a snapshot, and sets them up again from such a description.

use std::sync::Arc;

use super::gpu::Device;
use super::state::{ActiveDispatch, WorkgroupSlot};
use crate::amdgpu::chip::Flag;
use crate::model::{Continuation, Error, Result, SavedDispatch, SavedGroup, SavedProgress, WaveId};
use crate::sim::dispatch::{ComputeRegisters, Dispatch, Placement, Queue, QueueId, Scratch, TrapHandler};
use crate::sim::memory::Saved;
use crate::sim::workgroup::{Turn, Workgroup};

/// No launch has larger scratch for a wave, or more workgroups resident at once.
const MAX_WAVE_SCRATCH: u64 = 1 << 30;
const MAX_RESIDENT_GROUPS: u32 = 1 << 24;

impl Device {
    pub fn continuation(&self) -> Continuation {
        let active = self.state.active.iter().map(|active| SavedDispatch {
            launched: active.launched,
            groups: active.groups.iter().map(save_group).collect(),
            ..save_dispatch(&active.dispatch)
        });
        let mut dispatches: Vec<_> =
            active.chain(self.state.waiting.iter().map(|one| save_dispatch(one))).collect();
        dispatches.sort_by_key(|dispatch| dispatch.id);
        let (turn, mappings) = (Some(self.state.turn.save()), self.memory().mappings().collect());
        Continuation {
            has_every_mapping: false,
            clock: self.now(),
            turn,
            dispatches,
            mappings,
            ..Continuation::default()
        }
    }

    /// For a device that has had no dispatch. Workgroups that have run come back as they were launched, less the
    /// waves that have ended. It is for the caller to fill in their registers and LDS.
    pub fn continue_from(&mut self, saved: &Continuation) -> Result<()> {
        (self.state.tick, self.state.turn) =
            (saved.clock, saved.turn.as_ref().map_or_else(Turn::default, Turn::restore));
        self.state.memory.saved = if saved.has_every_mapping { Saved::Whole } else { Saved::InPart };
        if saved.clock >> 62 != 0 {
            return Err(impossible());
        }
        for one in &saved.dispatches {
            let dispatch = Arc::new(self.restore_dispatch(one)?);
            self.state.queues.insert(dispatch.queue, Queue::default());
            let is_behind = self.state.active.iter().any(|active| active.dispatch.queue == dispatch.queue);
            let is_sound =
                self.last_submitted().map_or(WaveId(1), |last| last.end_wave()) <= dispatch.first_wave
                    && one.launched <= dispatch.groups
                    && one.groups.is_empty() == is_behind
                    && one.groups.is_sorted_by(|earlier, later| earlier.number < later.number)
                    && one.groups.iter().all(|group| {
                        group.number < one.launched && group.slot < dispatch.max_resident_groups
                    });
            if !is_sound {
                return Err(impossible());
            }
            self.last_dispatch = Some(dispatch.clone());
            if is_behind {
                self.state.waiting.push(dispatch);
            } else {
                let groups =
                    one.groups.iter().map(|group| restore_group(&dispatch, group)).collect::<Result<_>>()?;
                self.state.active.push(ActiveDispatch {
                    dispatch,
                    launched: one.launched,
                    groups,
                    record: None,
                });
            }
        }
        let turn = self.state.turn;
        if self
            .state
            .locate(turn.group)
            .is_some_and(|(place, index)| index != 0 || turn.index >= self.state.at(place).0.group_waves)
        {
            return Err(impossible());
        }
        Ok(())
    }

    fn restore_dispatch(&self, saved: &SavedDispatch) -> Result<Dispatch> {
        let ComputeRegisters { block, wave32, scratch, .. } = saved.registers;
        let Scratch { base, wave_bytes, lane_bytes, .. } = scratch;
        let is_sound = base >> 48 == 0
            && wave_bytes <= MAX_WAVE_SCRATCH
            && 32 * u64::from(lane_bytes) <= wave_bytes
            && saved.max_resident_groups <= MAX_RESIDENT_GROUPS;
        if !is_sound {
            return Err(impossible());
        }
        let registers =
            ComputeRegisters { scratch: Scratch { waves: u32::MAX, ..scratch }, ..saved.registers.clone() };
        let group_waves =
            block.into_iter().fold(1, u32::saturating_mul).div_ceil(if wave32 { 32 } else { 64 });
        let placement = Placement {
            save_room: None,
            id: saved.id,
            queue: QueueId(saved.queue),
            first_wave: WaveId(saved.first_wave),
            wave_slots: saved.max_resident_groups.saturating_mul(group_waves),
            busy_units: 0,
            trap_handler: TrapHandler::default(),
        };
        Dispatch::new(self.chip(), registers, placement)
    }
}

fn impossible() -> Error {
    Error::Input("the snapshot is damaged (no GPU has such dispatches): get the file again".into())
}

fn save_dispatch(dispatch: &Dispatch) -> SavedDispatch {
    SavedDispatch {
        id: dispatch.id,
        queue: dispatch.queue.0,
        first_wave: dispatch.first_wave.0,
        registers: dispatch.registers.clone(),
        max_resident_groups: dispatch.max_resident_groups,
        launched: 0,
        groups: Vec::new(),
    }
}

fn save_group(slot: &WorkgroupSlot) -> SavedGroup {
    let waves = slot.built.get().filter(|group| !group.is_as_launched()).into_iter().flat_map(|group| {
        group.residents().map(|(index, resident)| SavedProgress {
            id: group.wave_id(index).0,
            index,
            scratch_base: resident.scratch_base,
            signals: resident.signals,
            waits: resident.waits,
            halted: resident.wave.flag(Flag::Halt),
        })
    });
    SavedGroup { number: slot.number, slot: slot.slot, waves: waves.collect() }
}

fn restore_group(dispatch: &Arc<Dispatch>, saved: &SavedGroup) -> Result<WorkgroupSlot> {
    let mut slot = WorkgroupSlot::new(saved.number, saved.slot);
    if saved.waves.is_empty() {
        return Ok(slot);
    }
    let group: &mut Workgroup = slot.get_mut(dispatch);
    // A snapshot does not say what has been written, so all counts as that.
    group.record.has_begun = true;
    let mut launched = std::mem::take(&mut group.waves);
    group.waves.resize_with(launched.len(), || None);
    for &SavedProgress { index, scratch_base, signals, waits, halted, .. } in &saved.waves {
        let resident = launched.get_mut(index as usize).and_then(Option::take);
        let mut resident = resident
            .filter(|_| (signals | waits) >> 62 == 0 && scratch_base >> 48 == 0)
            .ok_or_else(impossible)?;
        (resident.scratch_base, resident.signals, resident.waits) = (scratch_base, signals, waits);
        resident.wave.set_flag(Flag::Halt, halted);
        group.waves[index as usize] = Some(resident);
    }
    group.open_barrier();
    Ok(slot)
}
