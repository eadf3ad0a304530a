//! The simulator's side of `Inspect`.

use super::host::Host;
use super::simulator::Simulator;
use crate::amdgpu::chip::Chip;
use crate::model::{
    Address, Continuation, Dispatch, Lanes, LoadedCode, Queue, Region, Result, Scalar, Vector, WaveId,
    WaveInfo,
};
use crate::sim::memory::Saved;
use crate::target::{ChipRegisters, Execute, Inspect, Mapping};

impl<H: Host> Inspect for Simulator<H> {
    fn chip(&self) -> &'static Chip {
        self.device.chip()
    }

    fn max_lanes(&mut self) -> Result<u8> {
        Ok(self.host.max_lanes())
    }

    fn waves(&mut self, limit: usize) -> Result<Vec<WaveId>> {
        Ok(self.device.waves().take(limit).collect())
    }

    fn wave(&mut self, wave: WaveId) -> Option<WaveInfo> {
        Some(WaveInfo { stop: self.stops.get(&wave).cloned(), ..self.device.info(wave)? })
    }

    fn scalar(&mut self, wave: WaveId, register: Scalar) -> Result<Option<u64>> {
        self.shown_scalar(wave, register)
    }

    fn vector(&mut self, wave: WaveId, register: Vector) -> Result<Lanes> {
        self.shown_vector(wave, register)
    }

    fn read(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize> {
        Ok(self.device.read(address, buffer))
    }

    fn mapping(&mut self, address: u64) -> Result<Mapping> {
        Ok(if self.device.memory().is_mapped(address) { Mapping::Mapped } else { Mapping::Unmapped })
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        self.device.symbols.code_objects().cloned().collect()
    }

    fn regions(&mut self) -> Vec<Region> {
        // No wave is ever seen in the trap handler.
        let mut regions = self.host.regions(&self.device);
        regions.retain(|region| region.range.start != self.handler && !region.range.is_empty());
        regions
    }

    fn dispatches(&mut self) -> Vec<Dispatch> {
        let dispatches =
            self.device.dispatches().chain(self.device.last_submitted().filter(|_| self.device.is_idle()));
        dispatches.map(|dispatch| self.device.dispatch_info(dispatch)).collect()
    }

    fn continuation(&self) -> Option<Continuation> {
        // A program's snapshot holds only the memory that its host picks.
        let has_every_mapping = !H::IS_A_PROGRAM && self.device.memory().saved != Saved::InPart;
        Some(Continuation {
            has_every_mapping,
            printf_buffers: self.host.printf_buffers(),
            ..self.device.continuation()
        })
    }

    fn queues(&mut self) -> Vec<Queue> {
        let mut queues = std::collections::BTreeMap::<_, Vec<_>>::new();
        for dispatch in self.device.dispatches() {
            queues.entry(dispatch.queue.0).or_default().push(dispatch.id);
        }
        queues.into_iter().map(|(id, dispatches)| Queue { id, ring: None, dispatches }).collect()
    }

    fn execute(&mut self) -> Option<&mut dyn Execute> {
        Some(self)
    }

    fn device(&mut self) -> Option<&mut dyn ChipRegisters> {
        Some(self)
    }
}
