//! What a debugged GPU does: it saves and restores a queue's waves, and traps on watched addresses.

use super::process::{Process, Report};
use super::save::{Saved, leave_barrier, waves_of};
use crate::amdgpu::chip::Flag;
use crate::model::WaveId;
use crate::os::kfd::{QUEUE_ERROR, QUEUE_INVALID, QUEUE_NEW};
use crate::sim::wave::Wave;

/// The scheduler preempts queues of its own accord too. Here it does after so many resumes.
const PREEMPTION_PERIOD: u32 = 4;

impl Process {
    /// Clears `exceptions` of the queue. An error is the mark for its id.
    pub(super) fn suspend(&mut self, id: u32, exceptions: u64) -> Result<(), u32> {
        let queue =
            self.queues.get(&id).filter(|queue| queue.exceptions & QUEUE_NEW == 0).ok_or(QUEUE_INVALID)?;
        if queue.saved.is_none() && !self.is_hung {
            self.save(id);
        }
        self.queues.get_mut(&id).ok_or(QUEUE_INVALID)?.exceptions &= !exceptions;
        if self.is_hung { Err(QUEUE_ERROR) } else { Ok(()) }
    }

    /// Takes a queue's waves off the GPU, into its save area.
    pub fn save(&mut self, id: u32) -> Option<&Saved> {
        self.enter_save_handler(id);
        let queue = self.queues.get_mut(&id)?;
        self.device.suspend_queue(queue.id_in_device, true);
        let (topology, client) = (&self.topology, &*self.client);
        queue.saved =
            queue.save_area.save(topology, &mut self.device, queue.id_in_device, client, queue.resumes).ok();
        if queue.saved.is_none() {
            self.hang("a queue's waves could not be written to its save area");
        }
        self.queues[&id].saved.as_ref()
    }

    pub(super) fn resume(&mut self, id: u32) -> Result<(), u32> {
        let queue = self.queues.get_mut(&id).ok_or(QUEUE_INVALID)?;
        if self.is_hung {
            return Err(QUEUE_ERROR);
        }
        let Some(saved) = queue.saved.take() else { return Ok(()) };
        self.device.suspend_queue(queue.id_in_device, queue.paused);
        self.device.invalidate_caches();
        // The runtime may be waiting to destroy the queue.
        self.events.announce();
        self.resumes += 1;
        queue.resumes += 1;
        if let Err(cause) = saved.restore(self.topology.asic, &mut self.device, &*self.client) {
            self.hang(cause);
        } else if queue.resumes.is_multiple_of(PREEMPTION_PERIOD) {
            self.enter_save_handler(id);
        }
        Ok(())
    }

    /// What the kernel's handler does to waves before it saves them.
    fn enter_save_handler(&mut self, id: u32) {
        // SINGLE_STEP_MISSED_WORKAROUND: a stepping wave traps, whether or not its instruction has run.
        let is_stepping = |wave: &Wave| wave.flag(Flag::DebugEn) && !wave.flag(Flag::Halt);
        for wave in self.waves_of(id, is_stepping).into_iter().filter(|_| !self.topology.asic.exact_steps) {
            leave_barrier(self.topology.asic, &mut self.device, wave);
            self.device.trap(wave, 0);
        }
        self.waves_of(id, |wave| wave.flag(Flag::NoVgprs))
            .into_iter()
            .for_each(|wave| self.device.end_wave(wave));
        let events = self.device.take_events();
        self.handle(&events);
    }

    fn waves_of(&self, id: u32, test: impl Fn(&Wave) -> bool) -> Vec<WaveId> {
        let own =
            self.queues.get(&id).into_iter().flat_map(|queue| waves_of(&self.device, queue.id_in_device));
        own.filter(|&wave| self.device.wave(wave).is_some_and(&test)).collect()
    }

    /// A wave has accessed the memory of the device's watch with this index.
    pub(super) fn hit_watch(&mut self, id: WaveId, index: usize) {
        let Some((gpu_id, number, _)) = self.debug.as_ref().and_then(|debug| debug.watches().nth(index))
        else {
            return;
        };
        let queue =
            self.device.dispatch_of(id).and_then(|dispatch| self.queues.get(&self.queue_id(dispatch.queue)?));
        let is_own = queue.is_some_and(|queue| queue.gpu_id == gpu_id);
        let Some(wave) = self.device.wave_mut(id).filter(|_| is_own) else { return };
        let ((raised, hit), (enabled, traps)) =
            (self.topology.asic.watch_hit(number), self.topology.asic.watch_enable());
        wave.set_hardware(raised, wave.hardware(raised) | hit);
        // A stepping wave has trapped already.
        if wave.hardware(enabled) & traps != 0 && !wave.flag(Flag::Halt) {
            self.device.trap(id, 0);
        }
    }

    /// The debugger has done something that hardware does not survive.
    pub fn hang(&mut self, cause: &str) {
        self.reports.push(Report::Fault(format!("the GPU hangs: {cause}")));
        self.is_hung = true;
        self.reset(self.topology.gpu_ids().next().unwrap_or_default());
    }
}
