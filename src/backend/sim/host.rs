//! Whatever feeds the device: `run`'s runtime, or the driver under a whole program.

use crate::model::{Exit, Mismatch, Region, Result, Stop, WaveId};
use crate::sim::{Device, DeviceEvent, Runtime};
use crate::target::{HostThreads, Wake};

pub trait Host {
    /// Whether it is a real process, as opposed to a part of wavestub.
    const IS_A_PROGRAM: bool = false;

    /// Maps, submits and answers events. It is called at each poll and after each event, but never in the past.
    /// Returns the exit status once the program has ended.
    fn serve(&mut self, device: &mut Device, events: &[DeviceEvent]) -> Result<Option<Exit>>;

    /// What `serve` can do without the device, which is in the past.
    fn serve_in_the_past(&mut self) -> Result<Option<Exit>> {
        Ok(None)
    }

    /// The buffers that it has found wrong at the end of the run, if it has yet to say so.
    fn take_mismatches(&mut self) -> Vec<Mismatch> {
        Vec::new()
    }

    /// Whether the host could still free waves that spin on these addresses. If so, they are in no deadlock.
    fn may_intervene(&mut self, _polled: &[u64]) -> bool {
        false
    }

    /// As `Execute::pass_fault`.
    fn take_fault(&mut self, _device: &mut Device, _wave: WaveId, _stop: &Stop) -> bool {
        false
    }

    /// When to poll again while the device is idle.
    fn wake(&self) -> Wake<'_> {
        Wake::Soon
    }

    /// The memory that is worth showing and saving.
    fn regions(&self, device: &Device) -> Vec<Region> {
        device.memory().regions().cloned().collect()
    }

    /// The addresses of the buffers that kernels print into, for a snapshot to name.
    fn printf_buffers(&self) -> Vec<u64> {
        Vec::new()
    }

    /// The most lanes that a wave will ever have.
    fn max_lanes(&self) -> u8 {
        64
    }

    fn threads(&mut self) -> Option<&mut dyn HostThreads> {
        None
    }

    /// The debugger has left for good, and the device is in the present.
    fn release(&mut self, _device: &mut Device) -> Result<()> {
        Ok(())
    }

    fn kill(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Host for Runtime {
    fn serve(&mut self, device: &mut Device, events: &[DeviceEvent]) -> Result<Option<Exit>> {
        self.hostcalls.serve(device)?;
        self.observe(device, events)?;
        Ok(device.is_idle().then_some(Exit::Code((!self.mismatches.is_empty()).into())))
    }

    fn take_mismatches(&mut self) -> Vec<Mismatch> {
        if std::mem::replace(&mut self.has_reported, true) { Vec::new() } else { self.mismatches.clone() }
    }

    fn wake(&self) -> Wake<'_> {
        Wake::Now
    }

    fn regions(&self, device: &Device) -> Vec<Region> {
        // Scratch is read lane by lane.
        let mut regions = Runtime::regions(self, device);
        regions.retain(|region| region.range.start != self.dispatch.registers.scratch.base);
        regions
    }

    fn printf_buffers(&self) -> Vec<u64> {
        self.printf_buffers.clone()
    }

    fn max_lanes(&self) -> u8 {
        self.max_lanes
    }
}
