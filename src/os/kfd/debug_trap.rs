//! The operations of DBG_TRAP, as calls.

use std::mem::offset_of;

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice_mut};

use super::header::*;
use crate::model::{Error, Result};
use crate::os::{Errno, File, SysResult, failed};

/// What would be bad input in a core file is, in a live process, the system's fault.
pub fn unexpected(error: Error) -> Error {
    match error {
        Error::Input(text) => Error::System(format!("{text}; please report this with a log from --record")),
        other => other,
    }
}

/// DBG_TRAP for one process. Only the thread that traces the process may use it.
pub struct DebugTrap {
    pub kfd: File,
    pub pid: i32,
}

impl DebugTrap {
    /// Returns the arguments as the kernel left them. `pointee` is the offset of a pointer in them, and its buffer.
    fn call<T: Pod>(&self, op: u32, arguments: T, pointee: Option<(usize, &mut [u8])>) -> SysResult<T> {
        let mut all = DbgTrap { pid: self.pid as u32, op, ..DbgTrap::default() };
        bytes_of_mut(&mut all.enable)[..size_of::<T>()].copy_from_slice(bytes_of(&arguments));
        let pointee = pointee.map(|(at, buffer)| (offset_of!(DbgTrap, enable) + at, buffer));
        self.kfd.ioctl(DBG_TRAP, bytes_of_mut(&mut all), pointee)?;
        Ok(bytemuck::pod_read_unaligned(&bytes_of(&all.enable)[..size_of::<T>()]))
    }

    /// Each of `exceptions` will write a byte to `pipe`.
    pub fn enable(&self, exceptions: u64, pipe: &File) -> SysResult<RuntimeInfo> {
        let mut info = RuntimeInfo::default();
        let (rinfo_size, dbg_fd) = (size_of_val(&info) as u32, pipe.fd().0 as u32);
        let arguments = Enable { exception_mask: exceptions, rinfo_ptr: 0, rinfo_size, dbg_fd };
        self.call(ENABLE, arguments, Some((offset_of!(Enable, rinfo_ptr), bytes_of_mut(&mut info))))?;
        Ok(info)
    }

    /// Resumes every queue and drops watches, launch mode and flags. Halted waves stay halted.
    pub fn disable(&self) -> SysResult<()> {
        self.call(DISABLE, (), None)
    }

    pub fn send_to_runtime(&self, exception_mask: u64, gpu_id: u32, queue_id: u32) -> SysResult<()> {
        self.call(SEND_RUNTIME_EVENT, RuntimeEvent { exception_mask, gpu_id, queue_id }, None).map(drop)
    }

    /// Makes new waves trap on address watches.
    pub fn launch_watching(&self) -> SysResult<()> {
        let (enable_mask, support_request_mask) = (TRAP_ADDRESS_WATCH, TRAP_ADDRESS_WATCH);
        let arguments =
            LaunchOverride { override_mode: OVERRIDE_OR, enable_mask, support_request_mask, pad: 0 };
        self.call(SET_WAVE_LAUNCH_OVERRIDE, arguments, None).map(drop)
    }

    pub fn launch_halted(&self, halted: bool) -> SysResult<()> {
        let launch_mode = if halted { LAUNCH_HALT } else { LAUNCH_NORMAL };
        self.call(SET_WAVE_LAUNCH_MODE, LaunchMode { launch_mode, pad: 0 }, None).map(drop)
    }

    /// Clears `exception_mask` of the queues, and drops those that are being destroyed.
    pub fn suspend(&self, queues: &mut Vec<QueueEntry>, exception_mask: u64) -> Result<()> {
        let ids = on_queues(queues, "suspend the queues", |ids, num_queues| {
            let arguments = Suspend { exception_mask, num_queues, ..Suspend::default() };
            self.call(SUSPEND_QUEUES, arguments, Some((offset_of!(Suspend, queue_array_ptr), ids))).map(drop)
        })?;
        queues.retain(|queue| !ids.contains(&(queue.queue_id | QUEUE_INVALID)));
        Ok(())
    }

    pub fn resume(&self, queues: &[QueueEntry]) -> Result<()> {
        let resume = |ids: &mut [u8], num_queues| {
            let arguments = Resume { num_queues, ..Resume::default() };
            self.call(RESUME_QUEUES, arguments, Some((offset_of!(Resume, queue_array_ptr), ids))).map(drop)
        };
        on_queues(queues, "resume the queues", resume).map(drop)
    }

    /// Returns the watch's number.
    pub fn set_watch(&self, watch: SetWatch) -> SysResult<u32> {
        Ok(self.call(SET_NODE_ADDRESS_WATCH, watch, None)?.id)
    }

    pub fn clear_watch(&self, gpu_id: u32, id: u32) -> SysResult<()> {
        self.call(CLEAR_NODE_ADDRESS_WATCH, ClearWatch { gpu_id, id }, None).map(drop)
    }

    pub fn set_flags(&self, flags: u32) -> SysResult<()> {
        self.call(SET_FLAGS, Flags { flags, pad: 0 }, None).map(drop)
    }

    /// The exceptions of the first queue, device or process that has any. Those in `clear` are then cleared.
    pub fn next_event(&self, clear: u64) -> SysResult<Option<DebugEvent>> {
        match self.call(
            QUERY_DEBUG_EVENT,
            DebugEvent { exception_mask: clear, ..DebugEvent::default() },
            None,
        ) {
            Err(Errno::EAGAIN) => Ok(None),
            result => result.map(Some),
        }
    }

    /// What goes with an exception. `None` if that is no longer raised, or if KFD gives less than all of it:
    /// Linux 6.12 keeps the address of a page fault, but copies none of its bytes.
    pub fn exception_info<T: Pod>(
        &self,
        exception: u64,
        source_id: u32,
        clear: bool,
    ) -> SysResult<Option<T>> {
        let mut info = T::zeroed();
        let arguments = ExceptionInfo {
            info_ptr: 0,
            info_size: size_of::<T>() as u32,
            source_id,
            exception_code: exception.ilog2() + 1,
            clear_exception: clear.into(),
        };
        let pointee = (offset_of!(ExceptionInfo, info_ptr), bytes_of_mut(&mut info));
        match self.call(QUERY_EXCEPTION_INFO, arguments, Some(pointee)) {
            Err(Errno::ENODATA) => Ok(None),
            reply => Ok((reply?.info_size as usize >= size_of::<T>()).then_some(info)),
        }
    }

    /// Clears `QUEUE_NEW`, without which a queue cannot be suspended.
    pub fn queues(&self) -> SysResult<Vec<QueueEntry>> {
        snapshot(|buffer, num_queues, entry_size| {
            let arguments =
                QueueSnapshot { exception_mask: QUEUE_NEW, snapshot_buf_ptr: 0, num_queues, entry_size };
            let pointee = (offset_of!(QueueSnapshot, snapshot_buf_ptr), buffer);
            Ok(self.call(GET_QUEUE_SNAPSHOT, arguments, Some(pointee))?.num_queues)
        })
    }

    pub fn devices(&self) -> SysResult<Vec<DeviceEntry>> {
        snapshot(|buffer, num_devices, entry_size| {
            let arguments = DeviceSnapshot { num_devices, entry_size, ..DeviceSnapshot::default() };
            let pointee = (offset_of!(DeviceSnapshot, snapshot_buf_ptr), buffer);
            Ok(self.call(GET_DEVICE_SNAPSHOT, arguments, Some(pointee))?.num_devices)
        })
    }
}

/// Has `call` suspend or resume queues. Returns their ids, with `QUEUE_INVALID` on those that are being destroyed.
fn on_queues(
    queues: &[QueueEntry],
    action: &str,
    call: impl FnOnce(&mut [u8], u32) -> SysResult<()>,
) -> Result<Vec<u32>> {
    let mut ids: Vec<u32> = queues.iter().map(|queue| queue.queue_id).collect();
    if !ids.is_empty() {
        call(cast_slice_mut(&mut ids), queues.len() as u32).map_err(failed(action))?;
    }
    if ids.iter().any(|id| id & QUEUE_ERROR != 0) {
        return Err(Error::Gone("the GPU has hung or was reset: see dmesg".into()));
    }
    Ok(ids)
}

/// `take` fills a buffer of so many entries of such a size, and returns how many there are in all.
fn snapshot<T: Pod>(take: impl Fn(&mut [u8], u32, u32) -> SysResult<u32>) -> SysResult<Vec<T>> {
    let mut entries = vec![T::zeroed(); 8];
    loop {
        let room = entries.len() as u32;
        let total = take(cast_slice_mut(&mut entries), room, size_of::<T>() as u32)?;
        if total > ENTRY_LIMIT {
            return Err(Errno::E2BIG);
        }
        entries.resize(total as usize, T::zeroed());
        if total <= room {
            return Ok(entries);
        }
    }
}
