//! Tells the user and the runtime of faults, traps and hangs.

use std::time::{Duration, Instant};

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};

use super::process::{Process, Report, Spin};
use super::uapi::{self, HwException, MemoryException, SaveAreaHeader};
use super::vm::Sharing;
use crate::amdgpu::trap::{ASSERT, DEBUG_TRAP};
use crate::model::{Reason, Space, Stop, WaveId};
use crate::os::kfd;
use crate::sim::packets::Failure;
use crate::sim::workgroup::{Trapped, page_fault_address};

/// How long waves may spin on device memory while the program only waits. amdgpu's job timeout is the same.
const SPIN_LIMIT: Duration = Duration::from_secs(10);
/// The trap handler's interrupt has the doorbell in these low bits of M0, and the exceptions above them.
const DOORBELL_BITS: u32 = 10;
const INTERRUPT_DATA: u32 = 0xff_ffff;

impl Process {
    /// An `s_sendmsg` interrupt: the runtime's trap handler reports exceptions, and a kernel fires an event.
    pub(super) fn interrupt(&mut self, queue: u32, m0: u32, in_handler: bool) {
        match m0 & INTERRUPT_DATA {
            data if in_handler => self.raise_on_queue(queue, (data >> DOORBELL_BITS).into()),
            event => _ = self.events.set(event),
        }
    }

    /// `kfd_set_dbg_ev_from_interrupt`: the runtime hears only of what no debugger wants.
    fn raise_on_queue(&mut self, id: u32, exceptions: u64) {
        if let Some((debug, queue)) = self.debug.as_mut().zip(self.queues.get_mut(&id)) {
            queue.exceptions |= exceptions;
            if debug.notify(exceptions) {
                return;
            }
        }
        self.signal_queue(id, exceptions);
    }

    /// `kfd_send_exception_to_runtime`. The header of the queue's save area names a signal and its event.
    pub(super) fn signal_queue(&mut self, queue: u32, exceptions: u64) {
        let Some(queue) = self.queues.get(&queue).filter(|_| exceptions != 0) else { return };
        let mut header = SaveAreaHeader::zeroed();
        let told = self.client.read(queue.save_area.address, bytes_of_mut(&mut header)).and_then(|()| {
            self.client.write(header.err_payload_addr, &exceptions.to_le_bytes())?;
            self.events.set(header.err_event_id)
        });
        self.is_doomed |= told.is_err();
    }

    fn page_fault(&mut self, gpu_id: u32, address: u64) {
        let is_mapped = self.vm.at(address).is_some();
        let (not_present, read_only) = (u32::from(!is_mapped), u32::from(is_mapped));
        let fault =
            MemoryException { not_present, read_only, va: address & !0xfff, gpu_id, ..Default::default() };
        if let Some(debug) = &mut self.debug {
            let gpu = debug.gpus.entry(gpu_id).or_default();
            gpu.exceptions |= kfd::DEVICE_MEMORY_VIOLATION;
            gpu.fault.get_or_insert(fault);
            if debug.notify(kfd::DEVICE_MEMORY_VIOLATION) {
                return;
            }
        }
        self.signal_page_fault(fault);
    }

    /// `kfd_signal_vm_fault_event`.
    pub(super) fn signal_page_fault(&mut self, fault: MemoryException) {
        self.is_doomed |= !self.events.raise(uapi::EVENT_MEMORY, bytes_of(&fault));
    }

    /// The trap handler reports the rest, and the debugger tells the user.
    pub(super) fn fault_under_debugger(&mut self, trapped: &Trapped) {
        let queue = self.device.dispatch_of(trapped.wave).and_then(|dispatch| self.queue_id(dispatch.queue));
        let gpu_id = queue.map(|id| self.queues[&id].gpu_id);
        if let Some((gpu_id, address)) = gpu_id.zip(trapped.fault.as_ref().and_then(page_fault_address)) {
            self.page_fault(gpu_id, address);
        }
    }

    /// `kfd_signal_reset_event`: what becomes of a GPU that hangs.
    pub(super) fn reset(&mut self, gpu_id: u32) {
        for queue in self.queues.values_mut() {
            queue.failed = true;
            self.device.suspend_queue(queue.id_in_device, true);
        }
        let hang = HwException { memory_lost: 1, gpu_id, ..Default::default() };
        self.is_doomed |= !self.events.raise(uapi::EVENT_HW_EXCEPTION, bytes_of(&hang));
    }

    /// `None` for a trap that a program survives.
    pub(super) fn fault_of(&self, trapped: &Trapped) -> Option<Stop> {
        let (reason, detail) = match trapped.id {
            0 if trapped.fault.is_some() => return trapped.fault.clone(),
            0 => {
                let stop = self.device.abi().reason(self.device.wave(trapped.wave)?);
                return stop.filter(|stop| stop.reason.is_fault());
            }
            ASSERT => (Reason::Assert, String::new()),
            DEBUG_TRAP => return None,
            id => (Reason::DebugTrap, format!("trap id {id}")),
        };
        Some(Stop { detail, instruction: Some(trapped.pc), ..reason.into() })
    }

    /// A wave has faulted, failed a check or deadlocked. The user hears of the first in each queue, and the runtime
    /// of what its trap handler cannot tell it.
    pub(super) fn stop(&mut self, wave: WaveId, stop: &Stop) {
        let Some(in_device) = self.device.dispatch_of(wave).map(|dispatch| dispatch.queue) else { return };
        let Some(queue) = self.queue_id(in_device).and_then(|id| self.queues.get_mut(&id)) else {
            return self.hang_job(in_device, wave, stop);
        };
        if std::mem::replace(&mut queue.failed, true) {
            return;
        }
        let gpu_id = queue.gpu_id;
        self.report(wave, stop);
        match stop.reason {
            Reason::MemoryViolation => {
                let address = stop.address.filter(|address| address.space == Space::Global);
                self.page_fault(gpu_id, address.map_or(0, |address| address.offset));
            }
            Reason::Check => self.is_doomed = true,
            Reason::Deadlock => self.reset(gpu_id),
            _ if !self.trap_handlers.contains_key(&gpu_id) => self.reset(gpu_id),
            _ => {}
        }
    }

    /// Our own debugger has stopped a wave at a fault, and now passes that on. The runtime's trap handler never ran.
    pub fn take_fault(&mut self, wave: WaveId, stop: &Stop) {
        let Some(queue) = self.device.dispatch_of(wave).map(|dispatch| dispatch.queue) else { return };
        self.stop(wave, stop);
        self.device.suspend_queue(queue, true);
        let exceptions = kfd::wave_exception(stop.reason, true) & !kfd::WAVE_MEMORY_VIOLATION;
        if let Some(id) =
            self.queue_id(queue).filter(|id| self.trap_handlers.contains_key(&self.queues[id].gpu_id))
        {
            self.signal_queue(id, exceptions);
        }
        self.awaits_runtime = true;
    }

    pub(super) fn fail_queue(&mut self, id: u32, failure: Failure) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.failed = true;
        let gpu_id = queue.gpu_id;
        match failure {
            Failure::Page(address) => {
                let text = format!(
                    "SIGSEGV, memory violation: a packet of queue {id} accesses {address:#x}, which is not mapped"
                );
                self.reports.push(Report::Fault(text));
                self.page_fault(gpu_id, address);
            }
            Failure::Invalid(cause) => {
                self.reports.push(Report::Fault(format!("bad packet in queue {id}: {cause}")));
                self.raise_on_queue(id, uapi::PACKET_UNSUPPORTED);
            }
            Failure::Unsupported(packet) => {
                self.reports.push(Report::Unsupported(packet));
                self.is_doomed = true;
            }
        }
    }

    /// Every wave is known to spin until someone changes memory at `polled`. Returns whether the program may yet.
    pub fn may_release(&mut self, polled: &[u64]) -> bool {
        if self.awaits_runtime {
            return true;
        }
        let sharing = polled.iter().filter_map(|&address| self.sharing_at(address)).max();
        let Some(sharing @ (Sharing::Device | Sharing::Host)) = sharing else { return false };
        let spin =
            self.spin.get_or_insert(Spin { since: Instant::now(), host_is_active: false, reported: false });
        spin.host_is_active |= self.client.awaits_other_things();
        if spin.since.elapsed() < SPIN_LIMIT {
            return true;
        }
        if sharing == Sharing::Device && !spin.host_is_active {
            return false;
        }
        if !std::mem::replace(&mut spin.reported, true) {
            let (address, seconds) = (polled[0], SPIN_LIMIT.as_secs());
            let text =
                format!("every wave has waited for {seconds} s for the program to write to {address:#x}");
            self.reports.push(Report::Warning(text));
        }
        true
    }
}
