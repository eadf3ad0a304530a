//! What the driver keeps for each process.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use super::client::Client;
use super::debug::Debug;
use super::drm::Drm;
use super::events::Events;
use super::hook::Hook;
use super::loader::Loader;
use super::save::{SaveArea, Saved};
use super::topology::Topology;
use super::vm::{Allocation, Sharing, Vm};
use super::vulkan::Objects;
use crate::amdgpu::object::demangle;
use crate::model::{Reason, Stop, WaveId, printable};
use crate::os::kfd::RuntimeInfo;
use crate::os::{Errno, SysResult};
use crate::sim::device::{Config, Device, ProofSchedule};
use crate::sim::dispatch::{QueueId, TrapHandler};
use crate::sim::packets::{Processor, Ring};

pub struct Process {
    /// All of its GPUs, which share one address space.
    pub device: Device,
    /// For the user, since their reader last took them.
    pub reports: Vec<Report>,
    /// Its GPU work has failed, and it has no way to hear of that. It would wait for ever.
    pub is_doomed: bool,
    pub client: Arc<dyn Client>,
    pub(super) topology: Topology,
    pub(super) vm: Vm,
    pub(super) drm: Drm,
    pub(super) vulkan: Objects,
    pub(super) events: Events,
    pub(super) loader: Loader,
    pub(super) hook: Hook,
    /// By id, which is also the number of the doorbell.
    pub(super) queues: BTreeMap<u32, Queue>,
    /// By GPU id.
    pub(super) trap_handlers: BTreeMap<u32, TrapHandler>,
    pub(super) proofs: ProofSchedule,
    /// Set while waves spin on memory that the program could still change.
    pub(super) spin: Option<Spin>,
    /// A debugger has passed a fault on, so it is no deadlock that waves stand still.
    pub(super) awaits_runtime: bool,
    pub(super) debug: Option<Debug>,
    pub(super) runtime: RuntimeInfo,
    /// The runtime is in RUNTIME_ENABLE, until the debugger answers.
    pub(super) runtime_waits: bool,
    /// How many times a debugger has resumed any queue.
    pub resumes: u32,
    pub is_hung: bool,
}

pub enum Report {
    /// The program is at fault.
    Fault(String),
    /// A `--check` finding.
    Finding(String),
    /// Names an ioctl that the driver lacks. The program has been given an error.
    Refusal(String),
    /// Names a packet that the simulator lacks.
    Unsupported(String),
    Warning(String),
}

pub(super) struct Queue {
    pub gpu_id: u32,
    pub ring: Ring,
    pub processor: Processor,
    pub id_in_device: QueueId,
    /// Its `KFD_IOC_QUEUE_TYPE`.
    pub kind: u32,
    pub has_cu_mask: bool,
    pub save_area: SaveArea,
    /// Set while a debugger has it suspended.
    pub saved: Option<Saved>,
    pub resumes: u32,
    /// Those that the debugger has yet to clear.
    pub exceptions: u64,
    /// Whether a launch is running.
    pub busy: bool,
    /// The runtime has stopped it.
    pub paused: bool,
    /// It has faulted, and takes no more packets.
    pub failed: bool,
}

pub(super) struct Spin {
    pub since: Instant,
    /// Whether the program has been seen to wait for anything else meanwhile.
    pub host_is_active: bool,
    pub reported: bool,
}

impl Process {
    pub(super) fn new(client: Arc<dyn Client>, topology: Topology, config: Config) -> SysResult<Self> {
        let vm = Vm::new()?;
        Ok(Self {
            hook: Hook::new(&vm.file, config.checks).map_err(|_| Errno::ENOMEM)?,
            device: Device::new(topology.chip, config).map_err(|_| Errno::ENODEV)?,
            reports: Vec::new(),
            is_doomed: false,
            client,
            topology,
            vm,
            drm: Drm::default(),
            vulkan: Objects::default(),
            events: Events::default(),
            loader: Loader::default(),
            queues: BTreeMap::new(),
            trap_handlers: BTreeMap::new(),
            proofs: ProofSchedule::new(0),
            spin: None,
            awaits_runtime: false,
            debug: None,
            runtime: RuntimeInfo::default(),
            runtime_waits: false,
            resumes: 0,
            is_hung: false,
        })
    }

    /// What the process is given when it opens `/dev/kfd` or a render node.
    pub fn file(&self) -> &File {
        &self.vm.file
    }

    /// Takes all that is this process's out of the device.
    pub(super) fn clear(&mut self, device: &mut Device) {
        self.queues.values().for_each(|queue| device.destroy_queue(queue.id_in_device));
        self.vm.mapped().for_each(|allocation| device.unmap(allocation.range.clone()));
        device.forget_allocations(0..u64::MAX);
        self.drm.scheduler.clear(device);
        self.drm.gem.clear(device);
        self.vulkan.clear(device);
        self.loader.update(Vec::new(), &*self.client, device);
    }

    /// The program was held by a debugger, so its silence until now says nothing.
    pub fn forget_spin(&mut self) {
        self.spin = None;
    }

    pub fn is_debugged(&self) -> bool {
        self.debug.is_some()
    }

    /// How many bytes from `address` on are GPU memory that the process itself cannot access.
    pub fn private_bytes_at(&self, address: u64) -> Option<u64> {
        let allocation = self.vm.at(address).filter(|allocation| allocation.sharing() == Sharing::Private)?;
        Some(allocation.range.end - address)
    }

    pub(super) fn sharing_at(&self, address: u64) -> Option<Sharing> {
        self.vm.at(address).map(Allocation::sharing).or(self.drm.gem.sharing_at(address))
    }

    /// Tells the user why a wave has stopped.
    pub(super) fn report(&mut self, wave: WaveId, stop: &Stop) {
        let mut text = self.device.report(wave, stop);
        if let Some(dispatch) = self.device.dispatch_of(wave) {
            let kernel = self.device.dispatch_info(dispatch).kernel;
            text.extend(kernel.map(|name| format!("\n  kernel:      {}", printable(&demangle(&name)))));
            let note = self.vulkan.why_no_lines(dispatch.registers.program);
            text.extend(note.map(|note| format!("\n  no lines:    {note}")));
        }
        self.reports.push(if stop.reason == Reason::Check {
            Report::Finding(text)
        } else {
            Report::Fault(text)
        });
    }

    pub(super) fn check_gpu(&self, gpu_id: u32) -> SysResult<()> {
        self.topology.has_gpu(gpu_id).then_some(()).ok_or(Errno::EINVAL)
    }

    /// The id of the queue that the device knows as `queue`.
    pub(super) fn queue_id(&self, queue: QueueId) -> Option<u32> {
        self.queues.iter().find(|(_, own)| own.id_in_device == queue).map(|(&id, _)| id)
    }
}
