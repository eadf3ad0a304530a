//! The runtime's ioctls, from Linux's `kfd_ioctl.h`.

#[cfg(test)]
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

crate::os::kfd::uapi! {
    const GET_VERSION: u8 = 0x01, "_IOC_NR(AMDKFD_IOC_GET_VERSION)";
    const CREATE_QUEUE: u8 = 0x02, "_IOC_NR(AMDKFD_IOC_CREATE_QUEUE)";
    const DESTROY_QUEUE: u8 = 0x03, "_IOC_NR(AMDKFD_IOC_DESTROY_QUEUE)";
    const SET_MEMORY_POLICY: u8 = 0x04, "_IOC_NR(AMDKFD_IOC_SET_MEMORY_POLICY)";
    const GET_CLOCK_COUNTERS: u8 = 0x05, "_IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS)";
    const UPDATE_QUEUE: u8 = 0x07, "_IOC_NR(AMDKFD_IOC_UPDATE_QUEUE)";
    const CREATE_EVENT: u8 = 0x08, "_IOC_NR(AMDKFD_IOC_CREATE_EVENT)";
    const DESTROY_EVENT: u8 = 0x09, "_IOC_NR(AMDKFD_IOC_DESTROY_EVENT)";
    const SET_EVENT: u8 = 0x0a, "_IOC_NR(AMDKFD_IOC_SET_EVENT)";
    const RESET_EVENT: u8 = 0x0b, "_IOC_NR(AMDKFD_IOC_RESET_EVENT)";
    const WAIT_EVENTS: u8 = 0x0c, "_IOC_NR(AMDKFD_IOC_WAIT_EVENTS)";
    const SET_SCRATCH_BACKING_VA: u8 = 0x11, "_IOC_NR(AMDKFD_IOC_SET_SCRATCH_BACKING_VA)";
    const GET_TILE_CONFIG: u8 = 0x12, "_IOC_NR(AMDKFD_IOC_GET_TILE_CONFIG)";
    const SET_TRAP_HANDLER: u8 = 0x13, "_IOC_NR(AMDKFD_IOC_SET_TRAP_HANDLER)";
    const GET_PROCESS_APERTURES_NEW: u8 = 0x14, "_IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW)";
    const ACQUIRE_VM: u8 = 0x15, "_IOC_NR(AMDKFD_IOC_ACQUIRE_VM)";
    const ALLOC_MEMORY_OF_GPU: u8 = 0x16, "_IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU)";
    const FREE_MEMORY_OF_GPU: u8 = 0x17, "_IOC_NR(AMDKFD_IOC_FREE_MEMORY_OF_GPU)";
    const MAP_MEMORY_TO_GPU: u8 = 0x18, "_IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU)";
    const UNMAP_MEMORY_FROM_GPU: u8 = 0x19, "_IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU)";
    const SET_CU_MASK: u8 = 0x1a, "_IOC_NR(AMDKFD_IOC_SET_CU_MASK)";
    const SVM: u8 = 0x20, "_IOC_NR(AMDKFD_IOC_SVM)";
    const SET_XNACK_MODE: u8 = 0x21, "_IOC_NR(AMDKFD_IOC_SET_XNACK_MODE)";
    const AVAILABLE_MEMORY: u8 = 0x23, "_IOC_NR(AMDKFD_IOC_AVAILABLE_MEMORY)";
    const RUNTIME_ENABLE: u8 = 0x25, "_IOC_NR(AMDKFD_IOC_RUNTIME_ENABLE)";
    const DBG_TRAP: u8 = 0x26, "_IOC_NR(AMDKFD_IOC_DBG_TRAP)";

    const QUEUE_PM4: u32 = 0, "KFD_IOC_QUEUE_TYPE_COMPUTE";
    const QUEUE_SDMA: u32 = 1, "KFD_IOC_QUEUE_TYPE_SDMA";
    const QUEUE_AQL: u32 = 2, "KFD_IOC_QUEUE_TYPE_COMPUTE_AQL";
    const QUEUE_SDMA_BY_ENGINE: u32 = 4, "KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID";
    const EVENT_SIGNAL: u32 = 0, "KFD_IOC_EVENT_SIGNAL";
    const EVENT_HW_EXCEPTION: u32 = 3, "KFD_IOC_EVENT_HW_EXCEPTION";
    const EVENT_DEBUG: u32 = 5, "KFD_IOC_EVENT_DEBUG_EVENT";
    const EVENT_MEMORY: u32 = 8, "KFD_IOC_EVENT_MEMORY";
    const SIGNAL_EVENT_LIMIT: u32 = 4096, "KFD_SIGNAL_EVENT_LIMIT";
    const WAIT_COMPLETE: u32 = 0, "KFD_IOC_WAIT_RESULT_COMPLETE";
    const WAIT_TIMEOUT: u32 = 1, "KFD_IOC_WAIT_RESULT_TIMEOUT";
    const MEMORY_VRAM: u32 = 1, "KFD_IOC_ALLOC_MEM_FLAGS_VRAM";
    const MEMORY_GTT: u32 = 2, "KFD_IOC_ALLOC_MEM_FLAGS_GTT";
    const MEMORY_USERPTR: u32 = 4, "KFD_IOC_ALLOC_MEM_FLAGS_USERPTR";
    const MEMORY_DOORBELL: u32 = 8, "KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL";
    const MEMORY_MMIO: u32 = 16, "KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP";
    const MEMORY_COHERENT: u32 = 1 << 26, "KFD_IOC_ALLOC_MEM_FLAGS_COHERENT";
    const MEMORY_PUBLIC: u32 = 1 << 29, "KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC";
    const MEMORY_EXECUTABLE: u32 = 1 << 30, "KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE";
    const MEMORY_WRITABLE: u32 = 1 << 31, "1u << 31";
    const RUNTIME_ON: u32 = 1, "KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK";
    const RUNTIME_TTMPS: u32 = 2, "KFD_RUNTIME_ENABLE_MODE_TTMP_SAVE_MASK";
    const PACKET_UNSUPPORTED: u64 = 1 << 19, "KFD_EC_MASK(EC_QUEUE_PACKET_UNSUPPORTED)";

    struct Version "kfd_ioctl_get_version_args" { major_version: u32, minor_version: u32 }
    struct CreateQueue "kfd_ioctl_create_queue_args" {
        ring_base_address: u64, write_pointer_address: u64, read_pointer_address: u64, doorbell_offset: u64,
        ring_size: u32, gpu_id: u32, queue_type: u32, queue_percentage: u32, queue_priority: u32, queue_id: u32,
        eop_buffer_address: u64, eop_buffer_size: u64, ctx_save_restore_address: u64,
        ctx_save_restore_size: u32, ctl_stack_size: u32, sdma_engine_id: u32, pad: u32,
    }
    struct UpdateQueue "kfd_ioctl_update_queue_args" {
        ring_base_address: u64, queue_id: u32, ring_size: u32, queue_percentage: u32, queue_priority: u32,
    }
    struct ClockCounters "kfd_ioctl_get_clock_counters_args" {
        gpu_clock_counter: u64, cpu_clock_counter: u64, system_clock_counter: u64, system_clock_freq: u64,
        gpu_id: u32, pad: u32,
    }
    struct Apertures "kfd_process_device_apertures" {
        lds_base: u64, lds_limit: u64, scratch_base: u64, scratch_limit: u64, gpuvm_base: u64, gpuvm_limit: u64,
        gpu_id: u32, pad: u32,
    }
    struct GetApertures "kfd_ioctl_get_process_apertures_new_args" {
        kfd_process_device_apertures_ptr: u64, num_of_nodes: u32, pad: u32,
    }
    struct CreateEvent "kfd_ioctl_create_event_args" {
        event_page_offset: u64, event_trigger_data: u32, event_type: u32, auto_reset: u32, node_id: u32,
        event_id: u32, event_slot_index: u32,
    }
    struct WaitEvents "kfd_ioctl_wait_events_args" {
        events_ptr: u64, num_events: u32, wait_for_all: u32, timeout: u32, wait_result: u32,
    }
    struct TileConfig "kfd_ioctl_get_tile_config_args" {
        tile_config_ptr: u64, macro_tile_config_ptr: u64, num_tile_configs: u32, num_macro_tile_configs: u32,
        gpu_id: u32, gb_addr_config: u32, num_banks: u32, num_ranks: u32,
    }
    struct SetTrapHandler "kfd_ioctl_set_trap_handler_args" { tba_addr: u64, tma_addr: u64, gpu_id: u32, pad: u32 }
    struct AcquireVm "kfd_ioctl_acquire_vm_args" { drm_fd: u32, gpu_id: u32 }
    struct Allocate "kfd_ioctl_alloc_memory_of_gpu_args" {
        va_addr: u64, size: u64, handle: u64, mmap_offset: u64, gpu_id: u32, flags: u32,
    }
    struct Map "kfd_ioctl_map_memory_to_gpu_args" {
        handle: u64, device_ids_array_ptr: u64, n_devices: u32, n_success: u32,
    }
    struct AvailableMemory "kfd_ioctl_get_available_memory_args" { available: u64, gpu_id: u32, pad: u32 }
    struct RuntimeEnable "kfd_ioctl_runtime_enable_args" { r_debug: u64, mode_mask: u32, capabilities_mask: u32 }
    struct HwException "kfd_hsa_hw_exception_data" {
        reset_type: u32, reset_cause: u32, memory_lost: u32, gpu_id: u32,
    }
    struct SaveAreaHeader "kfd_context_save_area_header" {
        wave_state: [u32; 4], debug_offset: u32, debug_size: u32, err_payload_addr: u64, err_event_id: u32,
        reserved1: u32,
    }
}

/// ROCm 5's libhsakmt enables the runtime through this ioctl of AMD's out-of-tree driver.
pub const OLD_DBG_TRAP: u8 = 0x82;
pub const OLD_GET_VERSION: u32 = 7;
pub const OLD_RUNTIME_ENABLE: u32 = 13;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct OldDbgTrap {
    exception_mask: u64,
    pub ptr: u64,
    pid: u32,
    pub op: u32,
    pub data: [u32; 4],
}

/// `kfd_event_data`. `data` is a signal's last age, or an exception.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct EventData {
    pub data: [u64; 4],
    extension: u64,
    pub event_id: u32,
    pad: u32,
}

/// `kfd_hsa_memory_exception_data`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct MemoryException {
    pub not_present: u32,
    pub read_only: u32,
    pub no_execute: u32,
    pub imprecise: u32,
    pub va: u64,
    pub gpu_id: u32,
    pub error_type: u32,
}

/// What to call an ioctl that the driver lacks, with the feature that needs it where that is known.
pub fn name(number: u8) -> String {
    let shares = matches!(number, 0x1c | 0x1d | 0x24 | 0x80 | 0x81);
    let feature = if shares { ", which shares memory between processes or drivers" } else { "" };
    format!("the KFD ioctl {number:#04x}{feature}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layouts_and_numbers_are_those_of_the_kernels_headers() {
        let mut claims = claims();
        let irregular = [
            ("sizeof(struct kfd_event_data)", size_of::<EventData>()),
            ("offsetof(struct kfd_event_data, event_id)", offset_of!(EventData, event_id)),
            ("offsetof(struct kfd_hsa_memory_exception_data, gpu_id)", offset_of!(MemoryException, gpu_id)),
        ];
        claims.extend(irregular.map(|(expression, value)| (expression.into(), value as u64)));
        crate::os::headers::assert_claims(&["include/uapi/linux/kfd_ioctl.h"], &claims);
    }
}
