//! What ROCr asks of the driver for a launch: events, queues with their save areas, scratch and packets.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};

use super::memory::AddressSpace;
use crate::amdgpu::aql::queue;
use crate::model::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::os::SysResult;
use crate::sim::asic::ENGINES;
use crate::sim::dispatch::{Dispatch, TrapHandler};
use crate::sim::kmd::{Driver, Process, uapi};
use crate::sim::via::front::PID;

/// For what the arguments of ioctls point to.
const BUFFER: u64 = 0x7f1f_0000_0000;
/// Each compute queue has a mapping: `amd_queue_t`, the ring, the save areas and the debugger's memory.
const QUEUES: u64 = 0x7f20_0000_0000;
const PAGE: u64 = 4096;
const RING: u64 = PAGE;
const SAVE_AREA: u64 = 2 * PAGE;
const STACK_BYTES: u32 = 0x1_0000;
/// The offsets in `amd_queue_t` that only the runtime uses, and then a word for the queue's exceptions.
const WRITE_DISPATCH_ID: u64 = 0x38;
const APERTURES: u64 = 0x40;
const SCRATCH_LOCATION: u64 = 0xa0;
const PAYLOAD: u64 = 0x100;
/// The ring has gone round a few times.
const FIRST_INDEX: u64 = 192;
/// More than a debugger is likely to leave room for at first.
const SDMA_QUEUES: u32 = 9;

pub struct Rocr {
    pub driver: Driver,
    memory: Arc<AddressSpace>,
    /// The launch, and then its destructors.
    dispatches: Vec<Arc<Dispatch>>,
    trap_handler: TrapHandler,
    /// For a queue's exceptions, and for a page fault.
    events: [u32; 2],
    pub queues: Vec<Queue>,
}

pub struct Queue {
    pub id: u32,
    address: u64,
    /// How many of the dispatches it has been given.
    pub submitted: usize,
}

/// What the driver has told the runtime.
pub enum Exception {
    OfQueue(u64),
    PageFault { gpu_id: u32 },
}

impl Rocr {
    pub fn new(
        driver: Driver,
        memory: Arc<AddressSpace>,
        dispatches: Vec<Arc<Dispatch>>,
        trap_handler: TrapHandler,
    ) -> SysResult<Self> {
        memory.map(BUFFER, vec![0; PAGE as usize], false);
        let mut rocr = Self { driver, memory, dispatches, trap_handler, events: [0; 2], queues: Vec::new() };
        for (index, event_type) in [uapi::EVENT_SIGNAL, uapi::EVENT_MEMORY].into_iter().enumerate() {
            let event = uapi::CreateEvent { event_type, auto_reset: 1, ..Default::default() };
            rocr.events[index] = rocr.call(uapi::CREATE_EVENT, event)?.event_id;
        }
        Ok(rocr)
    }

    pub fn process(&mut self) -> &mut Process {
        self.driver.processes.get_mut(&PID).expect("it is never forgotten")
    }

    fn try_call<T: Pod>(&mut self, number: u8, argument: &mut T) -> SysResult<Poll<i64>> {
        let request = u32::from_le_bytes([number, b'K', 0, 0]);
        self.driver.ioctl(PID, request, bytes_of_mut(argument), Duration::ZERO)
    }

    /// For the calls that never wait.
    fn call<T: Pod>(&mut self, number: u8, mut argument: T) -> SysResult<T> {
        self.try_call(number, &mut argument).map(|_| argument)
    }

    /// `mode_mask` is 0 to disable it. Returns whether the call has come back.
    pub fn enable(&mut self, r_debug: u64, mode_mask: u32) -> SysResult<bool> {
        let mut call = uapi::RuntimeEnable { r_debug, mode_mask, capabilities_mask: 0 };
        Ok(self.try_call(uapi::RUNTIME_ENABLE, &mut call)?.is_ready())
    }

    /// `device_memory` maps it from the render node, as libhsakmt does without SVM.
    pub fn create_queue(&mut self, gpu_id: u32, device_memory: bool, cu_mask: bool) -> SysResult<()> {
        let TrapHandler { tba: tba_addr, tma: tma_addr } = self.trap_handler;
        self.call(uapi::SET_TRAP_HANDLER, uapi::SetTrapHandler { tba_addr, tma_addr, gpu_id, pad: 0 })?;
        let waves =
            self.dispatches.iter().map(|it| u64::from(it.max_resident_groups) * it.saved_group_bytes).max();
        let area_bytes = (u64::from(STACK_BYTES) + waves.unwrap_or(0)).next_multiple_of(PAGE);
        let areas = area_bytes * u64::from(self.driver.topology.xccs);
        let address = QUEUES + ((self.queues.len() as u64) << 36);
        self.share(address, SAVE_AREA + areas + PAGE, gpu_id, device_memory)?;
        self.memory.put(
            address + APERTURES,
            bytes_of(&[SHARED_APERTURE, PRIVATE_APERTURE].map(|at| (at >> 32) as u32)),
        );
        [queue::READ_DISPATCH_ID, WRITE_DISPATCH_ID]
            .into_iter()
            .for_each(|at| self.memory.put(address + at, bytes_of(&FIRST_INDEX)));
        let header = uapi::SaveAreaHeader {
            debug_offset: areas as u32,
            debug_size: PAGE as u32,
            err_payload_addr: address + PAYLOAD,
            err_event_id: self.events[0],
            ..Default::default()
        };
        self.memory.put(address + SAVE_AREA, bytes_of(&header));
        let idle = uapi::CreateQueue {
            ring_base_address: address + RING,
            ring_size: PAGE as u32,
            write_pointer_address: address + WRITE_DISPATCH_ID,
            read_pointer_address: address + queue::READ_DISPATCH_ID,
            gpu_id,
            queue_type: uapi::QUEUE_SDMA,
            ..Default::default()
        };
        (0..SDMA_QUEUES).try_for_each(|_| self.call(uapi::CREATE_QUEUE, idle).map(drop))?;
        let compute = uapi::CreateQueue {
            queue_type: uapi::QUEUE_AQL,
            queue_percentage: 100,
            ctx_save_restore_address: address + SAVE_AREA,
            ctx_save_restore_size: area_bytes as u32,
            ctl_stack_size: STACK_BYTES,
            ..idle
        };
        let id = self.call(uapi::CREATE_QUEUE, compute)?.queue_id;
        self.queues.push(Queue { id, address, submitted: 0 });
        if cu_mask { self.call(uapi::SET_CU_MASK, id).map(drop) } else { Ok(()) }
    }

    /// Maps new memory, at one address for the process and the GPU.
    fn share(&mut self, address: u64, size: u64, gpu_id: u32, device_memory: bool) -> SysResult<()> {
        self.memory.map(address, vec![0; size as usize], device_memory);
        let flags = uapi::MEMORY_USERPTR | uapi::MEMORY_WRITABLE | uapi::MEMORY_EXECUTABLE;
        let call = uapi::Allocate { va_addr: address, size, handle: 0, mmap_offset: address, gpu_id, flags };
        let handle = self.call(uapi::ALLOC_MEMORY_OF_GPU, call)?.handle;
        self.memory.put(BUFFER, bytes_of(&gpu_id));
        let call = uapi::Map { handle, device_ids_array_ptr: BUFFER, n_devices: 1, n_success: 0 };
        self.call(uapi::MAP_MEMORY_TO_GPU, call).map(drop)
    }

    /// Gives each idle queue its next dispatch. Returns whether all have completed.
    pub fn submit(&mut self) -> bool {
        let (topology, mut done) = (self.driver.topology, true);
        for queue in &mut self.queues {
            let (put, index) =
                (|at, bytes: &[u8]| self.memory.put(queue.address + at, bytes), queue.submitted);
            let next = FIRST_INDEX + index as u64;
            let is_idle = self.memory.at(queue.address + queue::READ_DISPATCH_ID, 8) == next.to_le_bytes();
            done &= is_idle && index == self.dispatches.len();
            let Some(dispatch) = self.dispatches.get(index).filter(|_| is_idle) else { continue };
            let (scratch, mut packet) = (dispatch.registers.scratch, [0; 64]);
            let address = dispatch.registers.packet.map_or(0, |packet| packet.address);
            self.driver.processes[&PID].device.memory().read(address, &mut packet);
            let per_engine =
                dispatch.max_resident_groups.div_ceil(topology.xccs * ENGINES) * dispatch.group_waves;
            let tmpring = match topology.asic.fine_tmpring {
                true => (scratch.wave_bytes as u32 / 256) << 12 | per_engine.min(0xfff),
                false => (scratch.wave_bytes as u32 / 1024) << 12 | (per_engine * ENGINES).min(0xffe),
            };
            put(queue::COMPUTE_TMPRING_SIZE, bytes_of(&tmpring));
            [queue::SCRATCH_RESOURCE_DESCRIPTOR, SCRATCH_LOCATION]
                .into_iter()
                .for_each(|at| put(at, bytes_of(&scratch.base)));
            put(RING + next * 64 % PAGE, &packet);
            put(WRITE_DISPATCH_ID, bytes_of(&(next + 1)));
            queue.submitted += 1;
        }
        done
    }

    /// Returns whether they are gone. That waits for a debugger to resume them.
    pub fn destroy_queues(&mut self) -> SysResult<bool> {
        while let Some(mut id) = self.queues.last().map(|queue| queue.id) {
            if self.try_call(uapi::DESTROY_QUEUE, &mut id)?.is_pending() {
                return Ok(false);
            }
            (id - SDMA_QUEUES..id).try_for_each(|id| self.call(uapi::DESTROY_QUEUE, id).map(drop))?;
            self.queues.pop();
        }
        Ok(true)
    }

    pub fn take_exception(&mut self) -> SysResult<Option<Exception>> {
        if !self.driver.take_news() {
            return Ok(None);
        }
        for (index, event_id) in self.events.into_iter().enumerate().rev() {
            let mut event = uapi::EventData::zeroed();
            event.event_id = event_id;
            self.memory.put(BUFFER, bytes_of(&event));
            let wait = uapi::WaitEvents { events_ptr: BUFFER, num_events: 1, ..Default::default() };
            if self.call(uapi::WAIT_EVENTS, wait)?.wait_result == uapi::WAIT_COMPLETE {
                let fault: uapi::MemoryException = bytemuck::pod_read_unaligned(&self.memory.at(BUFFER, 32));
                let payload = |queue: &Queue| {
                    bytemuck::pod_read_unaligned::<u64>(&self.memory.at(queue.address + PAYLOAD, 8))
                };
                return Ok(Some(match index {
                    0 => Exception::OfQueue(self.queues.iter().map(payload).fold(0, |all, one| all | one)),
                    _ => Exception::PageFault { gpu_id: fault.gpu_id },
                }));
            }
        }
        Ok(None)
    }
}
