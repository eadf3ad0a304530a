//! Runs the jobs that a process submits through its render nodes, and ends those that fault or hang.

use std::time::Instant;

use super::client::with_argument;
use super::drm::{Call, Hang, Reply, uapi};
use super::process::{Process, Report};
use super::vulkan;
use crate::model::{Address, Reason, Space, Stop, WaveId, canonical};
use crate::os::{Errno, SysResult};
use crate::sim::dispatch::{QueueId, VMID};
use crate::sim::packets::{Engine, Failure, Notice};

/// The clients of GCVM_L2_PROTECTION_FAULT_STATUS: vector memory, and scalar data.
const TCP: u32 = 8;
const SQC: u32 = 10;

impl Process {
    pub(super) fn drm_ioctl(&mut self, call: &mut Call) -> SysResult<Reply> {
        if call.request == vulkan::REQUEST {
            return self.hear_layer(with_argument(call.argument, |notice| *notice)).map(Reply::Value);
        }
        let reply = self.drm.ioctl(call, (&self.topology, &self.client), &mut self.vm, &mut self.device);
        match reply {
            Err(Errno::ENOTTY) => {
                self.reports.push(Report::Refusal(uapi::name(call.request as u8, call.argument)))
            }
            Ok(Reply::Pending) => {}
            _ => self.announce_fences(),
        }
        reply
    }

    fn hear_layer(&mut self, notice: [u64; 8]) -> SysResult<i64> {
        if notice[0] != vulkan::IS_LOST {
            return self.vulkan.hear(notice, &*self.client, &self.drm.gem, &mut self.device).map(|()| 0);
        }
        if self.drm.scheduler.recover(true, &mut self.device) {
            self.announce_fences();
        }
        Ok(self.drm.scheduler.has_lost_context().into())
    }

    /// A fence may have been signalled, or added to a sync object.
    fn announce_fences(&mut self) {
        self.drm.syncobjs.wake_pollers();
        self.events.announce();
    }

    /// Runs each ring's packets until it has to wait. Returns whether any ran.
    pub(super) fn run_jobs(&mut self) -> bool {
        let mut moved = self.drm.scheduler.recover(false, &mut self.device);
        self.drm.gem.update(&mut self.device);
        let mut failures = Vec::new();
        for entity in &mut self.drm.scheduler.entities {
            let mut engine = Engine {
                device: &mut self.device,
                asic: self.topology.asic,
                xccs: self.topology.xccs,
                queue: entity.queue,
                busy: &mut entity.busy,
                interrupts: &mut Vec::new(),
                notices: &mut |device, notice| {
                    if let Notice::Launching(registers) = notice {
                        self.vulkan.before_launch(registers, &*self.client, device);
                    }
                },
            };
            match entity.stream.run(&mut engine, &mut self.drm.gem) {
                Ok(ran) => moved |= ran,
                Err(failure) => failures.push((entity.queue, failure)),
            }
        }
        for (queue, failure) in failures {
            self.reports.push(match failure {
                Failure::Page(address) => Report::Fault(format!(
                    "SIGSEGV, memory violation: a packet of a command buffer accesses {address:#x}, which is not mapped"
                )),
                Failure::Invalid(cause) => Report::Fault(format!("bad packet in a command buffer: {cause}")),
                Failure::Unsupported(packet) => Report::Unsupported(packet),
            });
            self.drm.scheduler.reset(queue, &mut self.device);
            moved = true;
        }
        if moved {
            self.spin = None;
            self.announce_fences();
        }
        moved
    }

    /// A wave of a job has faulted, failed a check or deadlocked. The user hears of the first.
    pub(super) fn hang_job(&mut self, queue: QueueId, wave: WaveId, stop: &Stop) {
        let Some(entity) = self.drm.scheduler.entity(queue).filter(|entity| entity.hang.is_none()) else {
            return;
        };
        entity.hang =
            Some(Hang { since: Instant::now(), has_other_processes: self.client.has_other_processes() });
        self.report(wave, stop);
        self.is_doomed |= stop.reason == Reason::Check;
        if let (Reason::MemoryViolation, Some(Address { space: Space::Global, offset: address })) =
            (stop.reason, stop.address)
            && address == canonical(address)
        {
            let status = self.fault_status(wave, stop, address);
            self.drm.fault = uapi::GpuvmFault { addr: address & !0xfff, status, vmhub: 0 };
        }
        self.announce_fences();
    }

    /// GCVM_L2_PROTECTION_FAULT_STATUS, which has had these fields since gfx9.
    fn fault_status(&self, wave: WaveId, stop: &Stop, address: u64) -> u32 {
        let instruction = stop.instruction.and_then(|pc| self.device.disassemble(wave, pc));
        let writes = instruction.is_some_and(|(_, text)| text.contains("_store") || text.contains("_atomic"));
        // The permissions that are missing: valid, read and write.
        let missing = u32::from(!self.device.memory().is_mapped(address)) | if writes { 4 } else { 2 };
        let client = if stop.lanes == 0 { SQC } else { TCP };
        missing << 4 | client << 9 | u32::from(writes) << 18 | u32::from(VMID) << 20
    }
}
