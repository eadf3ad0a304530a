//! Creates a process's queues, and runs them.

use std::task::Poll;

use super::process::{Process, Queue, Report};
use super::save::SaveArea;
use super::uapi::{self, CreateQueue, UpdateQueue};
use super::vm::doorbells_offset;
use crate::amdgpu::chip::Flag;
use crate::os::{Errno, SysResult, kfd};
use crate::sim::device::ProofSchedule;
use crate::sim::dispatch;
use crate::sim::packets::{Engine, Processor, Ring};
use crate::sim::workgroup::DeviceEvent;

/// As many as the two pages of doorbells hold.
const MAX_QUEUES: u32 = 1024;
const MIN_RING_BYTES: u32 = 1024;

impl Process {
    pub(super) fn create_queue(&mut self, call: &mut CreateQueue) -> SysResult<()> {
        let gpu_index = self.topology.gpu_ids().position(|id| id == call.gpu_id).ok_or(Errno::EINVAL)?;
        let processor = match call.queue_type {
            uapi::QUEUE_AQL => Processor::aql(),
            uapi::QUEUE_PM4 => Processor::pm4(),
            uapi::QUEUE_SDMA | uapi::QUEUE_SDMA_BY_ENGINE => Processor::Sdma,
            _ => return Err(Errno::EINVAL),
        };
        let ring = Ring {
            base: call.ring_base_address,
            bytes: call.ring_size.max(MIN_RING_BYTES).into(),
            read_pointer: call.read_pointer_address,
            write_pointer: call.write_pointer_address,
            unit: processor.pointer_unit(),
        };
        let is_mapped = |address| self.vm.at(address).is_some();
        if !ring.bytes.is_power_of_two()
            || ![ring.base, ring.read_pointer, ring.write_pointer].into_iter().all(is_mapped)
        {
            return Err(Errno::EINVAL);
        }
        let id = (0..MAX_QUEUES).find(|id| !self.queues.contains_key(id)).ok_or(Errno::ENOMEM)?;
        let trap_handler = self.trap_handlers.get(&call.gpu_id).copied();
        let (address, bytes, stack_bytes) =
            (call.ctx_save_restore_address, call.ctx_save_restore_size, call.ctl_stack_size);
        let (save_area, debugged) = (SaveArea { address, bytes, stack_bytes }, self.is_debugged());
        let save_room = save_area.room(self.topology.asic);
        let queue = Queue {
            gpu_id: call.gpu_id,
            ring,
            processor,
            id_in_device: self.device.create_queue(dispatch::Queue {
                doorbell: id,
                trap_handler,
                debugged,
                save_room,
                suspended: false,
            }),
            kind: call.queue_type,
            has_cu_mask: false,
            save_area,
            saved: None,
            resumes: 0,
            exceptions: if debugged { kfd::QUEUE_NEW } else { 0 },
            busy: false,
            paused: call.queue_percentage as u8 == 0,
            failed: false,
        };
        self.queues.insert(id, queue);
        self.debug.iter_mut().for_each(|debug| _ = debug.notify(kfd::QUEUE_NEW));
        (call.queue_id, call.doorbell_offset) = (id, doorbells_offset(gpu_index as u32) + 8 * u64::from(id));
        Ok(())
    }

    /// A queue with no ring, or no share of the GPU, is paused.
    pub(super) fn update_queue(&mut self, call: &UpdateQueue) -> SysResult<()> {
        let queue = self.queues.get_mut(&call.queue_id).ok_or(Errno::EFAULT)?;
        queue.paused = call.queue_percentage as u8 == 0 || call.ring_base_address == 0;
        if !queue.paused {
            let bytes = Some(call.ring_size.max(MIN_RING_BYTES)).filter(|bytes| bytes.is_power_of_two());
            (queue.ring.base, queue.ring.bytes) =
                (call.ring_base_address, bytes.ok_or(Errno::EINVAL)?.into());
        }
        self.device.suspend_queue(queue.id_in_device, queue.paused || queue.saved.is_some());
        Ok(())
    }

    /// Waits while a debugger has the queue suspended.
    pub(super) fn destroy_queue(&mut self, id: u32) -> SysResult<Poll<()>> {
        if self.queues.get(&id).is_some_and(|queue| queue.saved.is_some()) && !self.is_hung {
            return Ok(Poll::Pending);
        }
        self.device.destroy_queue(self.queues.remove(&id).ok_or(Errno::EINVAL)?.id_in_device);
        Ok(Poll::Ready(()))
    }

    /// Runs each queue's packets until it has to wait. Returns whether any ran.
    pub(super) fn run_packets(&mut self) -> bool {
        let (mut moved, mut interrupts, mut failures) = (false, Vec::new(), Vec::new());
        for (&id, queue) in self
            .queues
            .iter_mut()
            .filter(|(_, queue)| !queue.paused && !queue.failed && queue.saved.is_none())
        {
            let mut engine = Engine {
                device: &mut self.device,
                asic: self.topology.asic,
                xccs: self.topology.xccs,
                queue: queue.id_in_device,
                busy: &mut queue.busy,
                interrupts: &mut interrupts,
                notices: &mut |device, notice| {
                    self.hook.follow(&*self.client, &self.vm, device);
                    self.loader.hear(notice, &*self.client, device);
                },
            };
            match queue.processor.run(&queue.ring, &mut engine) {
                Ok(ran) => moved |= ran,
                Err(failure) => failures.push((id, failure)),
            }
        }
        interrupts.into_iter().for_each(|event| _ = self.events.set(event));
        failures.into_iter().for_each(|(id, failure)| self.fail_queue(id, failure));
        self.spin.take_if(|_| moved);
        if self.loader.r_debug != 0 && !self.device.is_idle() && self.hook.is_missed() {
            let text = "ROCr has not loaded the library in HSA_TOOLS_LIB, so --check knows allocations only by pages";
            self.reports.push(Report::Warning(text.into()));
        }
        moved
    }

    /// Runs waves for about `budget` instructions. Returns whether any ran.
    pub(super) fn run_waves(&mut self, budget: u64) -> bool {
        let start = self.device.now();
        self.device.run(budget);
        let events = self.device.take_events();
        self.handle(&events);
        if !self.is_debugged() && self.proofs.is_due(self.device.now()) {
            self.look_for_deadlock();
        }
        self.device.now() > start || !events.is_empty()
    }

    fn look_for_deadlock(&mut self) {
        let waves: Vec<_> = self.device.waves().collect();
        // Whoever has halted a wave or paused a queue may let it go on.
        let is_held = self.queues.values().any(|queue| queue.busy && (queue.paused || queue.failed))
            || waves.iter().any(|&wave| {
                !self.device.can_run(wave) && self.device.wave(wave).is_some_and(|wave| wave.flag(Flag::Halt))
            });
        let Some(polled) = self.device.prove_stuck(&waves).filter(|_| !is_held) else {
            self.spin = None;
            return;
        };
        if self.may_release(&polled) {
            self.proofs = ProofSchedule::new(self.device.now());
        } else if let Some((wave, stop)) = self.device.deadlock(&waves) {
            self.stop(wave, &stop);
        }
    }

    pub(super) fn handle(&mut self, events: &[DeviceEvent]) {
        for event in events {
            match event {
                &DeviceEvent::DispatchComplete { queue } => {
                    let own = self.queues.values_mut().find(|own| own.id_in_device == queue);
                    own.into_iter().for_each(|queue| queue.busy = false);
                    if let Some(entity) = self.drm.scheduler.entity(queue) {
                        (entity.busy, entity.hang) = (false, None);
                    }
                }
                &DeviceEvent::Interrupt { queue, m0, in_handler, .. }
                    if let Some(queue) = self.queue_id(queue) =>
                {
                    self.interrupt(queue, m0, in_handler);
                }
                &DeviceEvent::Watched(wave, index, _) if self.is_debugged() => self.hit_watch(wave, index),
                DeviceEvent::Trapped(trapped) if self.is_debugged() => self.fault_under_debugger(trapped),
                DeviceEvent::Trapped(trapped) if let Some(stop) = self.fault_of(trapped) => {
                    self.stop(trapped.wave, &stop)
                }
                DeviceEvent::Held(wave, stop) => self.stop(*wave, stop),
                _ => {}
            }
        }
    }
}
