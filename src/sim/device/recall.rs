//! Runs single instructions of a replay, and says what they did.

use std::ops::Range;
use std::sync::Arc;

use super::gpu::{Config, Device};
use super::state::State;
use crate::model::{
    Cause, Effect, Focus, LaneEffect, Location, Meaning, Recollection, Retired, Value, WaveId, Write,
    bits_of, lanes_in,
};
use crate::sim::exec::{Flow, Output};
use crate::sim::workgroup::{StopPolicy, WriteFilter};

impl State {
    /// The ids in a wave's workgroup. Empty if its dispatch has yet to be submitted, or has completed.
    pub fn workgroup_of(&self, wave: WaveId) -> Range<WaveId> {
        let mut dispatches = self.active.iter().map(|active| &active.dispatch).chain(&self.waiting);
        dispatches.find(|one| (one.first_wave..one.end_wave()).contains(&wave)).map_or(
            wave..wave,
            |dispatch| {
                let first = dispatch.wave_id(dispatch.locate(wave).0, 0);
                first..WaveId(first.0 + dispatch.group_waves)
            },
        )
    }
}

impl Device {
    /// A device for replaying this one's checkpoints. It has no breakpoints or checks, and its traps do nothing.
    pub fn for_replays(&self) -> Self {
        let mut device = Self::new(self.chip(), Config::default()).expect("the chip has a device already");
        (device.launch_halted, device.launch_bits) = (self.launch_halted, self.launch_bits);
        device.intercepts_traps = true;
        device
    }

    /// `None` unless all of the bytes can be read.
    pub fn read_location(&self, wave: WaveId, location: Location) -> Option<Vec<u8>> {
        let Some(address) = location.address(wave) else {
            return self.wave(wave)?.read(location).filter(|_| self.knows(wave, location));
        };
        let mut bytes = vec![0; location.bytes as usize];
        (self.read(address, &mut bytes) == bytes.len()).then_some(bytes)
    }

    pub fn bits_at(&self, wave: WaveId, location: Location) -> Option<u64> {
        self.read_location(wave, location).map(|bytes| bits_of(&bytes))
    }

    /// Whether the wave has yet to run, as far as this device can tell.
    pub fn is_unstarted(&self, wave: WaveId) -> bool {
        self.wave(wave).zip(self.dispatch_of(wave)).is_none_or(|(wave, of)| wave.pc == of.registers.program)
    }

    /// As `run_wave` in a replay. Returns whether the wave has stopped before an instruction that the filter catches.
    pub fn run_to_write(&mut self, wave: WaveId, budget: u64, filter: &mut WriteFilter) -> bool {
        let Some((place, index)) = self.state.locate(wave) else { return false };
        let end = self.now() + budget;
        self.with_runner(place, StopPolicy::Replay, |runner| {
            runner.run_filtered_slice(index, end, Some(&mut *filter))
        });
        filter.has_caught
    }

    /// A wave's next instruction.
    fn upcoming(&mut self, id: WaveId) -> Option<(Retired, Arc<Flow>)> {
        let (group, index) = self.state.group(id)?;
        let wave = &group.resident(index)?.wave;
        let flow = self.code.flow(wave.pc, wave, &self.state.memory)?;
        Some((
            Retired { tick: self.now(), wave: self.info(id)?, pc: wave.pc, text: flow.inst.to_string() },
            flow,
        ))
    }

    /// Runs a wave's next instruction, and says what it wrote to `target`, and why.
    pub fn run_write(&mut self, focus: Focus, target: Location) -> Option<(Retired, Vec<Write>)> {
        let (retired, flow) = self.upcoming(focus.wave)?;
        let (wave, mut writes) = (self.wave(focus.wave)?, Vec::new());
        // The bytes of the target that no later store of this instruction replaces.
        let mut open = (1u32 << target.bytes) - 1;
        for (index, output) in flow.outputs(wave).iter().enumerate().rev() {
            let lanes = output.lanes_at(target);
            let lanes = if output.meaning == Meaning::Mask {
                lanes & 1 << (focus.lane % wave.lanes())
            } else {
                lanes
            };
            for lane in Vec::from_iter(lanes_in(lanes)).into_iter().rev() {
                let location = output.location(lane);
                let covered = target.overlap(location)?.fold(0, |bytes, byte| bytes | 1 << byte) & open;
                if covered != 0 {
                    open &= !covered;
                    let kept = target.part(covered.trailing_zeros()..covered.ilog2() + 1);
                    let part = part_of_value(output, location.overlap(kept)?);
                    let cause = self.with_bits(focus.wave, flow.cause(wave, index, lane, part.clone()));
                    let result =
                        Value { location: Some(location.part(part)), bits: 0, meaning: output.meaning };
                    writes.insert(0, Write { lane: Some(lane).filter(|_| !output.is_scalar), result, cause });
                }
            }
        }
        self.run_wave(focus.wave, 1, StopPolicy::Replay);
        for Write { result, .. } in &mut writes {
            result.bits = self.bits_at(focus.wave, result.location?)?;
        }
        Some((retired, writes))
    }

    /// Reads the values that a cause names.
    fn with_bits(&self, wave: WaveId, cause: Cause) -> Cause {
        let read = |value: Value| {
            let bits = value.location.map_or(Some(value.bits), |location| self.bits_at(wave, location))?;
            Some(Value { bits, ..value })
        };
        match cause {
            Cause::Copy(source) => read(source).map_or(Cause::OutOfRange, Cause::Copy),
            Cause::Computed(inputs) => Cause::Computed(inputs.into_iter().filter_map(read).collect()),
            Cause::OutOfRange => cause,
        }
    }

    /// Runs a wave's next instruction, and says all that it did.
    pub fn run_and_recollect(&mut self, id: WaveId) -> Option<Recollection> {
        let (instruction, flow) = self.upcoming(id)?;
        let wave = self.wave(id)?;
        let effect = |(index, output): (usize, &Output)| {
            let is_load = flow.op.accesses_memory() && !output.location(0).is_memory();
            let is_shared = output.is_scalar || output.meaning == Meaning::Mask;
            let lanes = lanes_in(if is_shared { 1 } else { output.lanes }).map(|lane| {
                let source = match is_load.then(|| flow.cause(wave, index, lane, output.value.clone())) {
                    Some(Cause::Copy(value)) => value.location,
                    Some(Cause::Computed(inputs)) => {
                        inputs.iter().filter_map(|it| it.location).find(|it| it.is_memory())
                    }
                    _ => None,
                };
                let location = output.location(lane).part(output.value.clone());
                LaneEffect { lane: Some(lane).filter(|_| !is_shared), location, bytes: Vec::new(), source }
            });
            Effect { meaning: output.meaning, is_load, lanes: lanes.collect() }
        };
        let (mut effects, tiles) =
            (Vec::from_iter(flow.outputs(wave).iter().enumerate().map(effect)), flow.tiles(wave));
        self.run_wave(id, 1, StopPolicy::Replay);
        for effect in &mut effects {
            // A store beyond the LDS is dropped.
            effect
                .lanes
                .retain_mut(|lane| self.read_location(id, lane.location).map(|it| lane.bytes = it).is_some());
        }
        Some(Recollection { instruction, effects, tiles })
    }
}

/// The bytes of an output's value that stand for `wanted`. A number or a mask is not cut.
fn part_of_value(output: &Output, wanted: Range<u32>) -> Range<u32> {
    let common = wanted.start.max(output.value.start)..wanted.end.min(output.value.end);
    if output.meaning == Meaning::Bits && !common.is_empty() { common } else { output.value.clone() }
}
