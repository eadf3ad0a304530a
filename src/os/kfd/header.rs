//! The numbers and structs of Linux's `include/uapi/linux/kfd_ioctl.h`.

#[cfg(test)]
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable, bytes_of_mut};

use crate::amdgpu::chip::Chip;
use crate::amdgpu::cwsr::Queue;
use crate::model::{Reason, Result};
use crate::os::{File, SysResult};

pub const PATH: &str = "/dev/kfd";

const GET_VERSION: u32 = nix::request_code_read!(b'K', 0x01, size_of::<Version>()) as u32;
pub(super) const DBG_TRAP: u32 = nix::request_code_readwrite!(b'K', 0x26, size_of::<DbgTrap>()) as u32;

/// Declares constants and structs under the header's own names, and lists them for comparison with it.
macro_rules! uapi {
    (
        $(const $constant:ident: $kind:ty = $value:expr, $c_value:literal;)*
        $(struct $name:ident $c_name:literal { $($field:ident: $type:ty),* $(,)? })*
    ) => {
        $(pub const $constant: $kind = $value;)*
        $(
            #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type),* }
        )*

        /// C expressions, and the value that we take each to have.
        #[cfg(test)]
        fn claims() -> Vec<(String, u64)> {
            let mut claims = vec![$(($c_value.into(), $constant as u64)),*];
            $(
                claims.push((format!("sizeof(struct {})", $c_name), size_of::<$name>() as u64));
                $(claims.push((
                    format!("offsetof(struct {}, {})", $c_name, stringify!($field).replace("error_type", "ErrorType")),
                    offset_of!($name, $field) as u64,
                ));)*
            )*
            claims
        }
    };
}

pub(crate) use uapi;

uapi! {
    const ENABLE: u32 = 0, "KFD_IOC_DBG_TRAP_ENABLE";
    const DISABLE: u32 = 1, "KFD_IOC_DBG_TRAP_DISABLE";
    const SEND_RUNTIME_EVENT: u32 = 2, "KFD_IOC_DBG_TRAP_SEND_RUNTIME_EVENT";
    const SET_EXCEPTIONS_ENABLED: u32 = 3, "KFD_IOC_DBG_TRAP_SET_EXCEPTIONS_ENABLED";
    const SET_WAVE_LAUNCH_OVERRIDE: u32 = 4, "KFD_IOC_DBG_TRAP_SET_WAVE_LAUNCH_OVERRIDE";
    const SET_WAVE_LAUNCH_MODE: u32 = 5, "KFD_IOC_DBG_TRAP_SET_WAVE_LAUNCH_MODE";
    const SUSPEND_QUEUES: u32 = 6, "KFD_IOC_DBG_TRAP_SUSPEND_QUEUES";
    const RESUME_QUEUES: u32 = 7, "KFD_IOC_DBG_TRAP_RESUME_QUEUES";
    const SET_NODE_ADDRESS_WATCH: u32 = 8, "KFD_IOC_DBG_TRAP_SET_NODE_ADDRESS_WATCH";
    const CLEAR_NODE_ADDRESS_WATCH: u32 = 9, "KFD_IOC_DBG_TRAP_CLEAR_NODE_ADDRESS_WATCH";
    const SET_FLAGS: u32 = 10, "KFD_IOC_DBG_TRAP_SET_FLAGS";
    const QUERY_DEBUG_EVENT: u32 = 11, "KFD_IOC_DBG_TRAP_QUERY_DEBUG_EVENT";
    const QUERY_EXCEPTION_INFO: u32 = 12, "KFD_IOC_DBG_TRAP_QUERY_EXCEPTION_INFO";
    const GET_QUEUE_SNAPSHOT: u32 = 13, "KFD_IOC_DBG_TRAP_GET_QUEUE_SNAPSHOT";
    const GET_DEVICE_SNAPSHOT: u32 = 14, "KFD_IOC_DBG_TRAP_GET_DEVICE_SNAPSHOT";

    const WAVE_ABORT: u64 = 1 << 0, "KFD_EC_MASK(EC_QUEUE_WAVE_ABORT)";
    const WAVE_TRAP: u64 = 1 << 1, "KFD_EC_MASK(EC_QUEUE_WAVE_TRAP)";
    const WAVE_MATH_ERROR: u64 = 1 << 2, "KFD_EC_MASK(EC_QUEUE_WAVE_MATH_ERROR)";
    const WAVE_ILLEGAL_INSTRUCTION: u64 = 1 << 3, "KFD_EC_MASK(EC_QUEUE_WAVE_ILLEGAL_INSTRUCTION)";
    const WAVE_MEMORY_VIOLATION: u64 = 1 << 4, "KFD_EC_MASK(EC_QUEUE_WAVE_MEMORY_VIOLATION)";
    const WAVE_APERTURE_VIOLATION: u64 = 1 << 5, "KFD_EC_MASK(EC_QUEUE_WAVE_APERTURE_VIOLATION)";
    const QUEUE_NEW: u64 = 1 << 30, "KFD_EC_MASK(EC_QUEUE_NEW)";
    const DEVICE_MEMORY_VIOLATION: u64 = 1 << 32, "KFD_EC_MASK(EC_DEVICE_MEMORY_VIOLATION)";
    const PROCESS_RUNTIME: u64 = 1 << 47, "KFD_EC_MASK(EC_PROCESS_RUNTIME)";

    const RUNTIME_DISABLED: u32 = 0, "DEBUG_RUNTIME_STATE_DISABLED";
    const RUNTIME_ENABLED: u32 = 1, "DEBUG_RUNTIME_STATE_ENABLED";
    const RUNTIME_BUSY: u32 = 2, "DEBUG_RUNTIME_STATE_ENABLED_BUSY";
    const QUEUE_ERROR: u32 = 1 << 30, "KFD_DBG_QUEUE_ERROR_MASK";
    const QUEUE_INVALID: u32 = 1 << 31, "(__u32)KFD_DBG_QUEUE_INVALID_MASK";
    const QUEUE_TYPE_PM4: u32 = 0, "KFD_IOC_QUEUE_TYPE_COMPUTE";
    const QUEUE_TYPE_AQL: u32 = 2, "KFD_IOC_QUEUE_TYPE_COMPUTE_AQL";
    const LAUNCH_NORMAL: u32 = 0, "KFD_DBG_TRAP_WAVE_LAUNCH_MODE_NORMAL";
    const LAUNCH_HALT: u32 = 1, "KFD_DBG_TRAP_WAVE_LAUNCH_MODE_HALT";
    const OVERRIDE_OR: u32 = 0, "KFD_DBG_TRAP_OVERRIDE_OR";
    const TRAP_ADDRESS_WATCH: u32 = 1 << 7, "KFD_DBG_TRAP_MASK_DBG_ADDRESS_WATCH";
    const WATCH_READ: u32 = 0, "KFD_DBG_TRAP_ADDRESS_WATCH_MODE_READ";
    const WATCH_NONREAD: u32 = 1, "KFD_DBG_TRAP_ADDRESS_WATCH_MODE_NONREAD";
    const WATCH_ALL: u32 = 3, "KFD_DBG_TRAP_ADDRESS_WATCH_MODE_ALL";
    const FLAG_SINGLE_MEM_OP: u32 = 1, "KFD_DBG_TRAP_FLAG_SINGLE_MEM_OP";

    const CAP_WATCH_POINTS: u32 = 0x80, "HSA_CAP_WATCH_POINTS_SUPPORTED";
    const CAP_WATCH_POINTS_LOG2: u32 = 0xf00, "HSA_CAP_WATCH_POINTS_TOTALBITS_MASK";
    const CAP_DEBUG: u32 = 0x8000, "HSA_CAP_TRAP_DEBUG_SUPPORT";
    const CAP_PRECISE_MEMORY: u32 = 0x4_0000, "HSA_CAP_TRAP_DEBUG_PRECISE_MEMORY_OPERATIONS_SUPPORTED";
    const CAP_FIRMWARE: u32 = 0x2000_0000, "HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED";
    const DBG_WATCH_MASK_LO_BIT: u32 = 0xf, "HSA_DBG_WATCH_ADDR_MASK_LO_BIT_MASK";
    const DBG_WATCH_MASK_HI_BIT: u32 = 0x3f0, "HSA_DBG_WATCH_ADDR_MASK_HI_BIT_MASK";
    const DBG_DISPATCH_INFO_ALWAYS_VALID: u32 = 0x400, "HSA_DBG_DISPATCH_INFO_ALWAYS_VALID";

    struct Version "kfd_ioctl_get_version_args" { major_version: u32, minor_version: u32 }
    struct DbgTrap "kfd_ioctl_dbg_trap_args" { pid: u32, op: u32, enable: [u64; 3] }
    struct Enable "kfd_ioctl_dbg_trap_enable_args" {
        exception_mask: u64, rinfo_ptr: u64, rinfo_size: u32, dbg_fd: u32,
    }
    struct RuntimeEvent "kfd_ioctl_dbg_trap_send_runtime_event_args" {
        exception_mask: u64, gpu_id: u32, queue_id: u32,
    }
    struct LaunchOverride "kfd_ioctl_dbg_trap_set_wave_launch_override_args" {
        override_mode: u32, enable_mask: u32, support_request_mask: u32, pad: u32,
    }
    struct LaunchMode "kfd_ioctl_dbg_trap_set_wave_launch_mode_args" { launch_mode: u32, pad: u32 }
    struct Suspend "kfd_ioctl_dbg_trap_suspend_queues_args" {
        exception_mask: u64, queue_array_ptr: u64, num_queues: u32, grace_period: u32,
    }
    struct Resume "kfd_ioctl_dbg_trap_resume_queues_args" { queue_array_ptr: u64, num_queues: u32, pad: u32 }
    struct SetWatch "kfd_ioctl_dbg_trap_set_node_address_watch_args" {
        address: u64, mode: u32, mask: u32, gpu_id: u32, id: u32,
    }
    struct ClearWatch "kfd_ioctl_dbg_trap_clear_node_address_watch_args" { gpu_id: u32, id: u32 }
    struct Flags "kfd_ioctl_dbg_trap_set_flags_args" { flags: u32, pad: u32 }
    struct DebugEvent "kfd_ioctl_dbg_trap_query_debug_event_args" {
        exception_mask: u64, gpu_id: u32, queue_id: u32,
    }
    struct ExceptionInfo "kfd_ioctl_dbg_trap_query_exception_info_args" {
        info_ptr: u64, info_size: u32, source_id: u32, exception_code: u32, clear_exception: u32,
    }
    struct QueueSnapshot "kfd_ioctl_dbg_trap_queue_snapshot_args" {
        exception_mask: u64, snapshot_buf_ptr: u64, num_queues: u32, entry_size: u32,
    }
    struct DeviceSnapshot "kfd_ioctl_dbg_trap_device_snapshot_args" {
        exception_mask: u64, snapshot_buf_ptr: u64, num_devices: u32, entry_size: u32,
    }
    struct RuntimeInfo "kfd_runtime_info" { r_debug: u64, runtime_state: u32, ttmp_setup: u32 }
    struct MemoryException "kfd_hsa_memory_exception_data" {
        failure: [u32; 4], va: u64, gpu_id: u32, error_type: u32,
    }
    struct QueueEntry "kfd_queue_snapshot_entry" {
        exception_status: u64, ring_base_address: u64, write_pointer_address: u64, read_pointer_address: u64,
        ctx_save_restore_address: u64, queue_id: u32, gpu_id: u32, ring_size: u32, queue_type: u32,
        ctx_save_restore_area_size: u32, reserved: u32,
    }
    struct DeviceEntry "kfd_dbg_device_info_entry" {
        exception_status: u64, lds_base: u64, lds_limit: u64, scratch_base: u64, scratch_limit: u64,
        gpuvm_base: u64, gpuvm_limit: u64, gpu_id: u32, location_id: u32, vendor_id: u32, device_id: u32,
        revision_id: u32, subsystem_vendor_id: u32, subsystem_device_id: u32, fw_version: u32,
        gfx_target_version: u32, simd_count: u32, max_waves_per_simd: u32, array_count: u32,
        simd_arrays_per_engine: u32, num_xcc: u32, capability: u32, debug_prop: u32,
    }
}

pub const WAVE_EXCEPTIONS: u64 = WAVE_ABORT
    | WAVE_TRAP
    | WAVE_MATH_ERROR
    | WAVE_ILLEGAL_INSTRUCTION
    | WAVE_MEMORY_VIOLATION
    | WAVE_APERTURE_VIOLATION;

/// What the runtime hears of a wave that has stopped, or 0. `is_paged` tells a page fault from a wild address.
pub fn wave_exception(reason: Reason, is_paged: bool) -> u64 {
    match reason {
        Reason::Assert => WAVE_ABORT,
        Reason::FloatException => WAVE_MATH_ERROR,
        Reason::IllegalInstruction => WAVE_ILLEGAL_INSTRUCTION,
        Reason::MemoryViolation if is_paged => WAVE_MEMORY_VIOLATION,
        Reason::MemoryViolation => WAVE_APERTURE_VIOLATION,
        _ => 0,
    }
}

/// No GPU has more: KFD keeps the XCCs in a mask of 16 bits.
const XCC_LIMIT: u32 = 16;
/// KFD's own limit on a process's queues.
pub const ENTRY_LIMIT: u32 = 1024;

impl Version {
    pub fn of(kfd: &File) -> SysResult<Self> {
        let mut version = Self::default();
        kfd.ioctl(GET_VERSION, bytes_of_mut(&mut version), None)?;
        Ok(version)
    }
}

impl DeviceEntry {
    pub fn chip(&self) -> Result<&'static Chip> {
        let version = self.gfx_target_version;
        Chip::named(&format!("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100))
    }

    /// Whether a wave that was launched with no debugger attached knows its dispatch and workgroup.
    pub fn sets_ttmps_up(&self, runtime: &RuntimeInfo) -> bool {
        runtime.ttmp_setup != 0 || self.debug_prop & DBG_DISPATCH_INFO_ALWAYS_VALID != 0
    }

    pub fn queue(&self, entry: &QueueEntry) -> Queue {
        Queue {
            save_area: entry.ctx_save_restore_address,
            area_bytes: entry.ctx_save_restore_area_size.into(),
            xccs: self.num_xcc.clamp(1, XCC_LIMIT),
            // Unlike the count in sysfs, this one is of one XCC's arrays.
            engines: self.array_count.checked_div(self.simd_arrays_per_engine).unwrap_or(0),
            ring: entry.ring_base_address,
            ring_bytes: entry.ring_size.into(),
            read_pointer: entry.read_pointer_address,
        }
    }
}

impl QueueEntry {
    /// False for a copy engine's queue.
    pub fn has_waves(&self) -> bool {
        matches!(self.queue_type, QUEUE_TYPE_PM4 | QUEUE_TYPE_AQL) && self.ctx_save_restore_area_size != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layouts_and_numbers_are_those_of_the_kernels_headers() {
        let mut claims = claims();
        claims.push(("AMDKFD_IOC_GET_VERSION".into(), GET_VERSION.into()));
        claims.push(("AMDKFD_IOC_DBG_TRAP".into(), DBG_TRAP.into()));
        claims.extend(crate::amdgpu::cwsr::header_claims());
        crate::os::headers::assert_claims(
            &["include/uapi/linux/kfd_ioctl.h", "include/uapi/linux/kfd_sysfs.h"],
            &claims,
        );
    }
}
