//! The ioctls that concern only the calling process. The source is `kfd_chardev.c`.

use std::task::Poll;
use std::time::Duration;

use bytemuck::{cast_slice, cast_slice_mut};

use super::client::with_argument;
use super::hook;
use super::process::{Process, Report};
use super::topology::MAX_GPUS;
use super::uapi::{self, *};
use super::vm::{EVENT_PAGE_OFFSET, apertures};
use crate::os::{Errno, SysResult};
use crate::sim::dispatch::TrapHandler;
use crate::sim::packets::{gpu_counter, system_counter};

impl Process {
    /// A call that is pending has changed nothing. It is made again, with the time since it was first made.
    pub(super) fn ioctl(
        &mut self,
        request: u32,
        argument: &mut [u8],
        waited: Duration,
    ) -> SysResult<Poll<()>> {
        self.hook.follow(&*self.client, &self.vm, &mut self.device);
        let number = request as u8;
        let result = match number {
            WAIT_EVENTS => {
                return with_argument(argument, |call| self.events.wait(call, &*self.client, waited));
            }
            RUNTIME_ENABLE => {
                let RuntimeEnable { r_debug, mode_mask, .. } = with_argument(argument, |call| *call);
                return Ok(self.enable_runtime(
                    r_debug,
                    mode_mask & RUNTIME_ON != 0,
                    mode_mask & RUNTIME_TTMPS != 0,
                ));
            }
            OLD_DBG_TRAP => return with_argument(argument, |call| self.old_debug_trap(call)),
            DESTROY_QUEUE => return with_argument(argument, |id| self.destroy_queue(*id)),
            _ => self.kfd_ioctl(number, argument),
        };
        let Some(result) = result else {
            self.reports.push(Report::Refusal(uapi::name(number)));
            return Err(Errno::ENOTTY);
        };
        result.map(Poll::Ready)
    }

    /// `None` if it is one that we lack.
    fn kfd_ioctl(&mut self, number: u8, argument: &mut [u8]) -> Option<SysResult<()>> {
        Some(match number {
            GET_VERSION => with_argument(argument, |call| {
                *call = Version { major_version: 1, minor_version: 17 };
                Ok(())
            }),
            GET_PROCESS_APERTURES_NEW => with_argument(argument, |call| self.apertures(call)),
            // A child that used its parent's render node would map its parent's memory.
            ACQUIRE_VM => with_argument(argument, |call: &mut AcquireVm| {
                self.client.has_open(call.drm_fd as i32, self.file()).then_some(()).ok_or(Errno::EINVAL)
            }),
            SET_TRAP_HANDLER => with_argument(argument, |call| self.set_trap_handler(call)),
            GET_CLOCK_COUNTERS => with_argument(argument, |call: &mut ClockCounters| {
                (call.gpu_clock_counter, call.system_clock_counter) = (gpu_counter(), system_counter());
                (call.cpu_clock_counter, call.system_clock_freq) = (call.system_clock_counter, 1_000_000_000);
                Ok(())
            }),
            GET_TILE_CONFIG => with_argument(argument, |call: &mut TileConfig| {
                (call.num_tile_configs, call.num_macro_tile_configs) = (0, 0);
                Ok(())
            }),
            // A negative mode asks. No page fault can be retried.
            SET_XNACK_MODE => {
                with_argument(
                    argument,
                    |mode: &mut i32| {
                        if std::mem::take(mode) > 0 { Err(Errno::EPERM) } else { Ok(()) }
                    },
                )
            }
            // Neither changes a result.
            SET_MEMORY_POLICY | SET_SCRATCH_BACKING_VA => Ok(()),
            // The topology says that there is no SVM, but libhsakmt tries it to explain a fault.
            SVM => Err(Errno::EPERM),

            ALLOC_MEMORY_OF_GPU => with_argument(argument, |call: &mut Allocate| {
                self.check_gpu(call.gpu_id).and_then(|()| self.vm.allocate(call, &*self.client))
            }),
            FREE_MEMORY_OF_GPU => with_argument(argument, |handle| self.vm.free(*handle, &mut self.device)),
            MAP_MEMORY_TO_GPU | UNMAP_MEMORY_FROM_GPU => {
                with_argument(argument, |call| self.change_mapping(call, number == MAP_MEMORY_TO_GPU))
            }
            AVAILABLE_MEMORY => with_argument(argument, |call: &mut AvailableMemory| {
                self.check_gpu(call.gpu_id).map(|()| call.available = self.vm.available(call.gpu_id))
            }),

            CREATE_QUEUE => with_argument(argument, |call| self.create_queue(call)),
            UPDATE_QUEUE => with_argument(argument, |call| self.update_queue(call)),
            SET_CU_MASK => with_argument(argument, |id| {
                self.queues.get_mut(id).map(|queue| queue.has_cu_mask = true).ok_or(Errno::EFAULT)
            }),

            CREATE_EVENT => with_argument(argument, |call: &mut CreateEvent| {
                let id = self.events.create(call.event_type, call.auto_reset != 0)?;
                (call.event_id, call.event_trigger_data) = (id, id);
                if id < SIGNAL_EVENT_LIMIT {
                    (call.event_slot_index, call.event_page_offset) = (id, EVENT_PAGE_OFFSET);
                }
                Ok(())
            }),
            DESTROY_EVENT => with_argument(argument, |id| self.events.destroy(*id)),
            SET_EVENT => with_argument(argument, |id| self.events.set(*id)),
            RESET_EVENT => with_argument(argument, |id| self.events.reset(*id)),
            hook::NUMBER => with_argument(argument, |call| self.hook.answer(call, &mut self.device)),
            _ => return None,
        })
    }

    fn old_debug_trap(&mut self, call: &mut OldDbgTrap) -> SysResult<Poll<()>> {
        match call.op {
            OLD_GET_VERSION => call.data = [10, 0, 0, 0],
            OLD_RUNTIME_ENABLE => {
                return Ok(self.enable_runtime(call.ptr, call.data[0] != 0, call.data[1] != 0));
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(Poll::Ready(()))
    }

    fn set_trap_handler(&mut self, call: &SetTrapHandler) -> SysResult<()> {
        self.check_gpu(call.gpu_id)?;
        self.trap_handlers.insert(call.gpu_id, TrapHandler { tba: call.tba_addr, tma: call.tma_addr });
        self.trap_handlers.retain(|_, handler| handler.tba != 0);
        for queue in self.queues.values().filter(|queue| queue.gpu_id == call.gpu_id) {
            if let Some(queue) = self.device.queue_mut(queue.id_in_device) {
                queue.trap_handler = self.trap_handlers.get(&call.gpu_id).copied();
            }
        }
        Ok(())
    }

    /// Room for none asks how many there are.
    fn apertures(&self, call: &mut GetApertures) -> SysResult<()> {
        let mut all: Vec<_> = self.topology.gpu_ids().map(apertures).collect();
        if call.num_of_nodes > 0 {
            all.truncate(call.num_of_nodes as usize);
            self.client.write(call.kfd_process_device_apertures_ptr, cast_slice(&all))?;
        }
        call.num_of_nodes = all.len() as u32;
        Ok(())
    }

    /// Goes on from `n_success`, so that a call can be repeated.
    fn change_mapping(&mut self, call: &mut Map, map: bool) -> SysResult<()> {
        if !(1..=MAX_GPUS).contains(&call.n_devices) || call.n_success > call.n_devices {
            return Err(Errno::EINVAL);
        }
        let mut gpu_ids = vec![0; call.n_devices as usize];
        self.client.read(call.device_ids_array_ptr, cast_slice_mut(&mut gpu_ids))?;
        for &gpu_id in &gpu_ids[call.n_success as usize..] {
            self.check_gpu(gpu_id)?;
            if map {
                self.vm.map(call.handle, gpu_id, &self.client, &mut self.device)?;
            } else {
                self.vm.unmap(call.handle, gpu_id, &mut self.device)?;
            }
            call.n_success += 1;
        }
        Ok(())
    }
}
