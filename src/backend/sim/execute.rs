//! The simulator's side of `Execute`.

use super::host::Host;
use super::plan::ActivePlan;
use super::simulator::Simulator;
use crate::amdgpu::trap::BREAKPOINT;
use crate::model::{
    Address, Error, Event, Lanes, Location, Reason, Result, Scalar, Vector, Watch, WaveId, lanes_in,
};
use crate::sim::RegisterId;
use crate::target::{Execute, HostThreads, Plan, Rewind, Run, Wake};

impl<H: Host> Execute for Simulator<H> {
    fn write_scalar(&mut self, wave: WaveId, register: Scalar, value: u64) -> Result<()> {
        if !self.device.knows(wave, self.known_part(register)) {
            self.edit()?;
            self.device.set_known(wave, self.known_part(register), true);
        }
        let shown = self.shown_scalar(wave, register)?;
        let changed = value ^ shown.ok_or_else(|| Error::Refused(format!("this GPU has no {register}")))?;
        if changed != 0 {
            self.edit()?;
            let point = self.point(wave)?;
            self.marks.unflip(point, register, changed);
            if let Some(wave) = self.device.wave_to_write(wave, &RegisterId::of_scalar(register), u64::MAX) {
                wave.set_scalar(register, wave.scalar(register) & !changed | value & changed);
            }
        }
        Ok(())
    }

    fn write_vector(&mut self, wave: WaveId, register: Vector, lanes: &Lanes) -> Result<()> {
        let old = self.shown_vector(wave, register)?;
        let allocated = self.device.wave(wave).and_then(|wave| wave.vector(register)).map(<[u32]>::len);
        let count =
            allocated.ok_or_else(|| Error::Refused(format!("the kernel does not allocate {register}")))?;
        for lane in lanes_in(lanes.known)
            .filter(|&lane| usize::from(lane) < count && lanes.get(lane) != old.get(lane))
        {
            self.edit()?;
            self.device.set_known(wave, Location::of_vector(register, lane), true);
            let wave = self.device.wave_to_write(wave, &[RegisterId::of_vector(register)], 1 << lane);
            if let Some(values) = wave.and_then(|wave| wave.vector_mut(register)) {
                values[usize::from(lane)] = lanes.values[usize::from(lane)];
            }
        }
        Ok(())
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.write_memory(address, bytes)
    }

    fn breakpoint_word(&self) -> Result<u32> {
        Ok(self.device.abi().s_trap(BREAKPOINT))
    }

    fn patch(&mut self, address: u64, word: u32) -> Result<()> {
        self.device.set_breakpoint(address, word == self.breakpoint_word()?)
    }

    fn set_watches(&mut self, watches: &[Watch]) -> Result<()> {
        self.device.watches = watches.to_vec();
        Ok(())
    }

    fn resume(&mut self, plan: &Plan) -> Result<()> {
        // It would only fault again. lldb has no other way to let a fault take its course.
        if let Some(wave) = self.doomed.take_if(|_| *plan == Plan { step: None, run: Run::All }) {
            self.pass_fault(wave);
        }
        self.keep_changes();
        self.replay = None;
        let plan = ActivePlan::new(plan, self.device.now());
        self.stops.retain(|&wave, _| !plan.names(wave));
        self.plan = Some(plan);
        Ok(())
    }

    fn poll(&mut self) -> Result<Vec<Event>> {
        self.follow_plan()
    }

    fn halt(&mut self) -> Result<Vec<Event>> {
        self.plan = None;
        self.device.write_back();
        Ok(Vec::new())
    }

    fn wake(&self) -> Wake<'_> {
        match &self.plan {
            Some(plan) if !plan.stalled && self.device.is_idle() => self.host.wake(),
            Some(plan) if !plan.stalled && !plan.awaits_host => Wake::Now,
            _ => Wake::Soon,
        }
    }

    fn release(&mut self) -> Result<()> {
        self.halt()?;
        // Only a real program goes on without us, and it has seen the end of history.
        if let Some(history) = self.history.as_ref().filter(|_| H::IS_A_PROGRAM) {
            self.seek(history.end())?;
        }
        self.host.release(&mut self.device)
    }

    fn kill(&mut self) -> Result<()> {
        self.halt().and_then(|_| self.host.kill())
    }

    fn pass_fault(&mut self, wave: WaveId) -> bool {
        self.doomed = None;
        let stop = self.stops.get(&wave).filter(|stop| H::IS_A_PROGRAM && stop.reason > Reason::Check);
        let Some(stop) = stop.cloned() else { return false };
        self.with_device(|device, host| host.take_fault(device, wave, &stop)).unwrap_or(false)
    }

    fn sustains_program(&self) -> bool {
        H::IS_A_PROGRAM
    }

    fn host(&mut self) -> Option<&mut dyn HostThreads> {
        self.host.threads()
    }

    fn rewind(&mut self) -> Option<&mut dyn Rewind> {
        self.history.is_some().then_some(self)
    }
}
