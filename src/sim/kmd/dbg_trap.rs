//! DBG_TRAP, the debugger's ioctl, after `kfd_ioctl_set_debug_trap` in `kfd_chardev.c`.

use std::sync::Arc;
use std::task::Poll;

use bytemuck::{Pod, bytes_of, cast_slice_mut};

use super::client::{Client, with_argument};
use super::debug::Debug;
use super::process::Process;
use super::topology::{DEVICE_ID, FIRMWARE_VERSION, VENDOR_ID};
use super::vm::apertures;
use crate::model::{Address, Watch, WatchKind};
use crate::os::kfd::{self, DeviceEntry, QueueEntry, RuntimeInfo};
use crate::os::{Errno, SysResult};
use crate::sim::asic::{COMPUTE_UNITS, ENGINES};

impl Process {
    /// The runtime starts or ends. It waits until a debugger has answered, or has left.
    pub(super) fn enable_runtime(&mut self, r_debug: u64, enable: bool, ttmp_setup: bool) -> Poll<()> {
        if !self.runtime_waits && (enable || self.runtime.runtime_state != kfd::RUNTIME_DISABLED) {
            self.loader.r_debug = if enable { r_debug } else { 0 };
            let (runtime_state, ttmp_setup) = (kfd::RUNTIME_ENABLED, ttmp_setup.into());
            self.runtime =
                if enable { RuntimeInfo { r_debug, runtime_state, ttmp_setup } } else { Default::default() };
            self.undo_debug_settings();
            if let Some(debug) = &mut self.debug {
                debug.exceptions |= kfd::PROCESS_RUNTIME;
                debug.notify(kfd::PROCESS_RUNTIME);
                self.runtime_waits = true;
            }
        }
        self.runtime_waits &=
            self.debug.as_mut().is_some_and(|debug| !std::mem::take(&mut debug.has_answered));
        if self.runtime_waits { Poll::Pending } else { Poll::Ready(()) }
    }

    /// `argument` is what follows the pid and the operation. Its pointers are the `debugger`'s.
    pub(super) fn debug_trap(
        &mut self,
        debugger: &Arc<dyn Client>,
        op: u32,
        argument: &mut [u8],
    ) -> SysResult<i64> {
        if op == kfd::ENABLE {
            return with_argument(argument, |call| self.enable_debugging(debugger, call)).map(|()| 0);
        }
        let (is_running, debugger) = (self.runtime_info().runtime_state == kfd::RUNTIME_ENABLED, &**debugger);
        let debug = self.debug.as_mut().ok_or(Errno::EINVAL)?;
        if (kfd::SET_WAVE_LAUNCH_OVERRIDE..=kfd::SET_FLAGS).contains(&op) && !is_running {
            return Err(Errno::EPERM);
        }
        match op {
            kfd::DISABLE => self.disable_debugging(),
            kfd::SEND_RUNTIME_EVENT => with_argument(argument, |call| self.send_to_runtime(call))?,
            kfd::SET_EXCEPTIONS_ENABLED => with_argument(argument, |mask| debug.subscribed = *mask),
            kfd::SET_WAVE_LAUNCH_OVERRIDE => with_argument(argument, |call| self.override_launches(call))?,
            kfd::SET_WAVE_LAUNCH_MODE => {
                self.device.launch_halted = match with_argument(argument, |mode| *mode) {
                    kfd::LAUNCH_NORMAL => false,
                    kfd::LAUNCH_HALT => true,
                    _ => return Err(Errno::EINVAL),
                };
                // With no queue to resume, this is the only sign that a debugger is done with the code.
                self.device.invalidate_caches();
            }
            kfd::SUSPEND_QUEUES => {
                let call: kfd::Suspend = with_argument(argument, |call| *call);
                let suspend = |process: &mut Self, id| process.suspend(id, call.exception_mask);
                return self.on_queues(debugger, call.queue_array_ptr, call.num_queues, suspend);
            }
            kfd::RESUME_QUEUES => {
                let call: kfd::Resume = with_argument(argument, |call| *call);
                return self.on_queues(debugger, call.queue_array_ptr, call.num_queues, Self::resume);
            }
            kfd::SET_NODE_ADDRESS_WATCH => with_argument(argument, |call| self.set_watch(call))?,
            kfd::CLEAR_NODE_ADDRESS_WATCH => {
                let kfd::ClearWatch { gpu_id, id } = with_argument(argument, |call| *call);
                let watches = &mut debug.gpus.get_mut(&gpu_id).ok_or(Errno::ENODEV)?.watches;
                watches.get_mut(id as usize).and_then(Option::take).ok_or(Errno::EINVAL)?;
                self.load_watches();
            }
            kfd::SET_FLAGS => with_argument(argument, |flags| self.set_flags(flags))?,
            kfd::QUERY_DEBUG_EVENT => with_argument(argument, |call| self.next_event(call))?,
            kfd::QUERY_EXCEPTION_INFO => with_argument(argument, |call| self.exception_info(debugger, call))?,
            kfd::GET_QUEUE_SNAPSHOT => with_argument(argument, |call: &mut kfd::QueueSnapshot| {
                let (entries, sizes) = (self.queue_entries(), [&mut call.num_queues, &mut call.entry_size]);
                let copied = copy_entries(debugger, call.snapshot_buf_ptr, sizes, &entries)?;
                self.queues
                    .values_mut()
                    .take(copied)
                    .for_each(|queue| queue.exceptions &= !call.exception_mask);
                SysResult::Ok(())
            })?,
            kfd::GET_DEVICE_SNAPSHOT => with_argument(argument, |call: &mut kfd::DeviceSnapshot| {
                let (entries, sizes) = (self.device_entries(), [&mut call.num_devices, &mut call.entry_size]);
                let copied = copy_entries(debugger, call.snapshot_buf_ptr, sizes, &entries)?;
                let gpus = self.debug.iter_mut().flat_map(|debug| debug.gpus.values_mut());
                gpus.take(copied).for_each(|gpu| gpu.exceptions &= !call.exception_mask);
                SysResult::Ok(())
            })?,
            _ => return Err(Errno::EINVAL),
        }
        Ok(0)
    }

    fn enable_debugging(&mut self, debugger: &Arc<dyn Client>, call: &mut kfd::Enable) -> SysResult<()> {
        if self.debug.is_some() {
            return Err(Errno::EALREADY);
        }
        let pipe = debugger.pipe(call.dbg_fd as i32)?;
        copy_out(&**debugger, call.rinfo_ptr, &mut call.rinfo_size, bytes_of(&self.runtime_info()))?;
        self.set_debug(Some(Debug::new(
            debugger.clone(),
            pipe,
            call.exception_mask,
            self.topology.gpu_ids(),
        )));
        Ok(())
    }

    /// KFD does this too when the debugger dies. Halted waves stay halted.
    pub(super) fn disable_debugging(&mut self) {
        self.undo_debug_settings();
        self.set_debug(None);
        self.events.announce();
    }

    fn set_debug(&mut self, debug: Option<Debug>) {
        for queue in self.queues.values_mut() {
            queue.exceptions = 0;
            self.device
                .queue_mut(queue.id_in_device)
                .into_iter()
                .for_each(|it| it.debugged = debug.is_some());
        }
        self.debug = debug;
    }

    /// `kfd_dbg_trap_deactivate`.
    fn undo_debug_settings(&mut self) {
        let Some(debug) = &mut self.debug else { return };
        debug.gpus.values_mut().for_each(|gpu| gpu.watches = Default::default());
        (debug.precise_memory, self.device.launch_halted, self.device.launch_bits) = (false, false, None);
        self.load_watches();
        Vec::from_iter(self.queues.keys().copied()).into_iter().for_each(|id| _ = self.resume(id));
    }

    fn send_to_runtime(&mut self, call: &kfd::RuntimeEvent) -> SysResult<()> {
        let debug = self.debug.as_mut().ok_or(Errno::EINVAL)?;
        if call.exception_mask & kfd::PROCESS_RUNTIME != 0 {
            debug.has_answered = true;
            self.events.announce();
        }
        if call.exception_mask & kfd::DEVICE_MEMORY_VIOLATION != 0 {
            let fault = debug.gpus.get(&call.gpu_id).ok_or(Errno::ENODEV)?.fault;
            self.signal_page_fault(fault.unwrap_or_default());
        }
        let of_queue = call.exception_mask & !(kfd::PROCESS_RUNTIME | kfd::DEVICE_MEMORY_VIOLATION);
        if of_queue != 0 {
            self.queues.get(&call.queue_id).ok_or(Errno::EFAULT)?;
            self.signal_queue(call.queue_id, of_queue);
        }
        Ok(())
    }

    /// Takes what every chip does, which is to OR in the trap on address watches.
    fn override_launches(&mut self, call: &mut kfd::LaunchOverride) -> SysResult<()> {
        let watch = kfd::TRAP_ADDRESS_WATCH;
        if call.override_mode != kfd::OVERRIDE_OR || call.enable_mask & !watch != 0 {
            return Err(Errno::EACCES);
        }
        let bits =
            (call.enable_mask & call.support_request_mask != 0).then(|| self.topology.asic.watch_enable());
        let was_on = std::mem::replace(&mut self.device.launch_bits, bits).is_some();
        (call.enable_mask, call.support_request_mask) =
            (watch * u32::from(was_on), call.support_request_mask & watch);
        Ok(())
    }

    fn set_flags(&mut self, flags: &mut u32) -> SysResult<()> {
        let (debug, asic) = (self.debug.as_mut().ok_or(Errno::EINVAL)?, self.topology.asic);
        if *flags & !(kfd::FLAG_SINGLE_MEM_OP * u32::from(asic.precise_memory)) != 0 {
            return Err(Errno::EACCES);
        }
        let precise = *flags != 0;
        *flags = std::mem::replace(&mut debug.precise_memory, precise).into();
        // Linux 6.12 offers the mode on RDNA too, where the first `s_clause` hangs in it.
        if precise && self.topology.chip.wave32 {
            self.hang("precise memory was turned on");
        }
        Ok(())
    }

    /// `act` gives the mark for a queue on which it fails. Returns on how many it did not.
    fn on_queues(
        &mut self,
        debugger: &dyn Client,
        address: u64,
        count: u32,
        act: impl Fn(&mut Self, u32) -> Result<(), u32>,
    ) -> SysResult<i64> {
        let mut ids =
            vec![0; Some(count).filter(|&count| count <= kfd::ENTRY_LIMIT).ok_or(Errno::ENOMEM)? as usize];
        debugger.read(address, cast_slice_mut(&mut ids))?;
        let done = ids.iter_mut().filter_map(|id| act(self, *id).map_err(|mark| *id |= mark).ok()).count();
        debugger.write(address, cast_slice_mut(&mut ids)).map(|()| done as i64)
    }

    fn set_watch(&mut self, call: &mut kfd::SetWatch) -> SysResult<()> {
        let gpu =
            self.debug.as_mut().and_then(|debug| debug.gpus.get_mut(&call.gpu_id)).ok_or(Errno::ENODEV)?;
        let free = gpu.watches.iter().position(Option::is_none).ok_or(Errno::ENOMEM)?;
        let kind = match call.mode {
            kfd::WATCH_READ => WatchKind::Read,
            kfd::WATCH_ALL => WatchKind::Access,
            _ => WatchKind::Write,
        };
        let least_bit = self.topology.asic.debug_prop & kfd::DBG_WATCH_MASK_LO_BIT;
        let ignored = u64::from(!call.mask) | ((1 << least_bit) - 1);
        let address = Address::global(call.address & !ignored);
        (gpu.watches[free], call.id) = (Some(Watch { address, bytes: ignored + 1, kind }), free as u32);
        self.load_watches();
        Ok(())
    }

    fn load_watches(&mut self) {
        self.device.watches = self.debug.iter().flat_map(Debug::watches).map(|(.., watch)| watch).collect();
    }

    /// Tells of one source: queues come first, then GPUs, then the process.
    fn next_event(&mut self, call: &mut kfd::DebugEvent) -> SysResult<()> {
        let Debug { subscribed, exceptions, gpus, .. } = self.debug.as_mut().ok_or(Errno::EINVAL)?;
        let queues = self.queues.iter_mut().map(|(&id, queue)| (&mut queue.exceptions, queue.gpu_id, id));
        let gpus = gpus.iter_mut().map(|(&id, gpu)| (&mut gpu.exceptions, id, 0));
        let mut sources = queues.chain(gpus).chain([(exceptions, 0, 0)]);
        let (raised, gpu_id, queue_id) =
            sources.find(|source| *source.0 & *subscribed != 0).ok_or(Errno::EAGAIN)?;
        let exception_mask = std::mem::replace(raised, *raised & !call.exception_mask);
        *call = kfd::DebugEvent { exception_mask, gpu_id, queue_id };
        Ok(())
    }

    fn exception_info(&mut self, debugger: &dyn Client, call: &mut kfd::ExceptionInfo) -> SysResult<()> {
        let exception = 1u64.checked_shl(call.exception_code.wrapping_sub(1)).ok_or(Errno::EINVAL)?;
        let (runtime, clear) = (self.runtime_info(), call.clear_exception != 0);
        let debug = self.debug.as_mut().ok_or(Errno::EINVAL)?;
        let (raised, info) = match exception {
            kfd::PROCESS_RUNTIME => (&mut debug.exceptions, bytes_of(&runtime).to_vec()),
            kfd::DEVICE_MEMORY_VIOLATION => {
                let gpu = debug.gpus.get_mut(&call.source_id).ok_or(Errno::EINVAL)?;
                let fault = gpu.fault.filter(|_| self.topology.gives_fault_address);
                gpu.fault.take_if(|_| clear && gpu.exceptions & exception != 0);
                (&mut gpu.exceptions, fault.map_or(Vec::new(), |fault| bytes_of(&fault).into()))
            }
            _ => (&mut self.queues.get_mut(&call.source_id).ok_or(Errno::EINVAL)?.exceptions, Vec::new()),
        };
        if *raised & exception == 0 {
            return Err(Errno::ENODATA);
        }
        *raised &= if clear { !exception } else { u64::MAX };
        copy_out(debugger, call.info_ptr, &mut call.info_size, &info)
    }

    pub fn runtime_info(&self) -> RuntimeInfo {
        // `kfd_dbg_set_queue_workaround` needs every CU of a queue.
        let is_busy =
            self.topology.asic.gc[..2] == [11, 0] && self.queues.values().any(|queue| queue.has_cu_mask);
        RuntimeInfo {
            runtime_state: if is_busy { kfd::RUNTIME_BUSY } else { self.runtime.runtime_state },
            ..self.runtime
        }
    }

    pub fn queue_entries(&self) -> Vec<QueueEntry> {
        let entries = self.queues.iter().map(|(&queue_id, queue)| QueueEntry {
            exception_status: queue.exceptions,
            ring_base_address: queue.ring.base,
            write_pointer_address: queue.ring.write_pointer,
            read_pointer_address: queue.ring.read_pointer,
            ctx_save_restore_address: queue.save_area.address,
            queue_id,
            gpu_id: queue.gpu_id,
            ring_size: queue.ring.bytes as u32,
            queue_type: queue.kind,
            ctx_save_restore_area_size: queue.save_area.bytes,
            reserved: 0,
        });
        entries.collect()
    }

    pub fn device_entries(&self) -> Vec<DeviceEntry> {
        let topology = &self.topology;
        let entries = (1..).zip(topology.gpu_ids()).map(|(bus, gpu_id)| {
            let apertures = apertures(gpu_id);
            DeviceEntry {
                exception_status: self.debug.as_ref().map_or(0, |debug| debug.gpus[&gpu_id].exceptions),
                lds_base: apertures.lds_base,
                lds_limit: apertures.lds_limit,
                scratch_base: apertures.scratch_base,
                scratch_limit: apertures.scratch_limit,
                gpuvm_base: apertures.gpuvm_base,
                gpuvm_limit: apertures.gpuvm_limit,
                gpu_id,
                location_id: bus << 8,
                vendor_id: VENDOR_ID,
                device_id: DEVICE_ID,
                fw_version: FIRMWARE_VERSION,
                gfx_target_version: topology.target_version(),
                simd_count: COMPUTE_UNITS * topology.simds_per_unit(),
                max_waves_per_simd: topology.waves_per_simd(),
                array_count: ENGINES,
                simd_arrays_per_engine: 1,
                num_xcc: topology.xccs,
                capability: topology.capability(),
                debug_prop: topology.asic.debug_prop,
                ..DeviceEntry::default()
            }
        });
        entries.collect()
    }
}

/// Copies as much as `size` allows, and leaves the whole size there.
fn copy_out(client: &dyn Client, address: u64, size: &mut u32, bytes: &[u8]) -> SysResult<()> {
    let room = std::mem::replace(size, bytes.len() as u32);
    client.write(address, &bytes[..bytes.len().min(room as usize)])
}

/// Copies as many entries as there is room for, and returns how many. `count` becomes the number of them all.
fn copy_entries<T: Pod>(
    client: &dyn Client,
    address: u64,
    [count, size]: [&mut u32; 2],
    all: &[T],
) -> SysResult<usize> {
    let (room, stride) = (std::mem::replace(count, all.len() as u32) as usize, u64::from(*size));
    if stride == 0 {
        return Err(Errno::EINVAL);
    }
    *size = (*size).min(size_of::<T>() as u32);
    for (index, entry) in (0..).zip(all).take(room) {
        client.write(address.wrapping_add(index * stride), &bytes_of(entry)[..*size as usize])?;
    }
    Ok(room.min(all.len()))
}
