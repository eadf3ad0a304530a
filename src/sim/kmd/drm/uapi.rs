//! The ioctls of a render node, from Linux's `drm.h` and `amdgpu_drm.h`.

#[cfg(test)]
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

crate::os::kfd::uapi! {
    const VERSION: u8 = 0x00, "_IOC_NR(DRM_IOCTL_VERSION)";
    const GET_CLIENT: u8 = 0x05, "_IOC_NR(DRM_IOCTL_GET_CLIENT)";
    const GEM_CLOSE: u8 = 0x09, "_IOC_NR(DRM_IOCTL_GEM_CLOSE)";
    const GET_CAP: u8 = 0x0c, "_IOC_NR(DRM_IOCTL_GET_CAP)";
    const PRIME_HANDLE_TO_FD: u8 = 0x2d, "_IOC_NR(DRM_IOCTL_PRIME_HANDLE_TO_FD)";
    const PRIME_FD_TO_HANDLE: u8 = 0x2e, "_IOC_NR(DRM_IOCTL_PRIME_FD_TO_HANDLE)";
    const GEM_CREATE: u8 = 0x40, "_IOC_NR(DRM_IOCTL_AMDGPU_GEM_CREATE)";
    const GEM_MMAP: u8 = 0x41, "_IOC_NR(DRM_IOCTL_AMDGPU_GEM_MMAP)";
    const CTX: u8 = 0x42, "_IOC_NR(DRM_IOCTL_AMDGPU_CTX)";
    const CS: u8 = 0x44, "_IOC_NR(DRM_IOCTL_AMDGPU_CS)";
    const INFO: u8 = 0x45, "_IOC_NR(DRM_IOCTL_AMDGPU_INFO)";
    const GEM_VA: u8 = 0x48, "_IOC_NR(DRM_IOCTL_AMDGPU_GEM_VA)";
    const WAIT_CS: u8 = 0x49, "_IOC_NR(DRM_IOCTL_AMDGPU_WAIT_CS)";
    const GEM_USERPTR: u8 = 0x51, "_IOC_NR(DRM_IOCTL_AMDGPU_GEM_USERPTR)";
    const SYNCOBJ_CREATE: u8 = 0xbf, "_IOC_NR(DRM_IOCTL_SYNCOBJ_CREATE)";
    const SYNCOBJ_DESTROY: u8 = 0xc0, "_IOC_NR(DRM_IOCTL_SYNCOBJ_DESTROY)";
    const SYNCOBJ_HANDLE_TO_FD: u8 = 0xc1, "_IOC_NR(DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD)";
    const SYNCOBJ_FD_TO_HANDLE: u8 = 0xc2, "_IOC_NR(DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE)";
    const SYNCOBJ_WAIT: u8 = 0xc3, "_IOC_NR(DRM_IOCTL_SYNCOBJ_WAIT)";
    const SYNCOBJ_RESET: u8 = 0xc4, "_IOC_NR(DRM_IOCTL_SYNCOBJ_RESET)";
    const SYNCOBJ_SIGNAL: u8 = 0xc5, "_IOC_NR(DRM_IOCTL_SYNCOBJ_SIGNAL)";
    const SYNCOBJ_TIMELINE_WAIT: u8 = 0xca, "_IOC_NR(DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT)";
    const SYNCOBJ_QUERY: u8 = 0xcb, "_IOC_NR(DRM_IOCTL_SYNCOBJ_QUERY)";
    const SYNCOBJ_TRANSFER: u8 = 0xcc, "_IOC_NR(DRM_IOCTL_SYNCOBJ_TRANSFER)";
    const SYNCOBJ_TIMELINE_SIGNAL: u8 = 0xcd, "_IOC_NR(DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL)";

    const CAP_SYNCOBJ: u64 = 0x13, "DRM_CAP_SYNCOBJ";
    const CAP_SYNCOBJ_TIMELINE: u64 = 0x14, "DRM_CAP_SYNCOBJ_TIMELINE";
    const INFO_ACCEL_WORKING: u32 = 0x00, "AMDGPU_INFO_ACCEL_WORKING";
    const INFO_HW_IP_INFO: u32 = 0x02, "AMDGPU_INFO_HW_IP_INFO";
    const INFO_HW_IP_COUNT: u32 = 0x03, "AMDGPU_INFO_HW_IP_COUNT";
    const INFO_TIMESTAMP: u32 = 0x05, "AMDGPU_INFO_TIMESTAMP";
    const INFO_FW_VERSION: u32 = 0x0e, "AMDGPU_INFO_FW_VERSION";
    const INFO_VRAM_USAGE: u32 = 0x10, "AMDGPU_INFO_VRAM_USAGE";
    const INFO_GTT_USAGE: u32 = 0x11, "AMDGPU_INFO_GTT_USAGE";
    const INFO_VRAM_GTT: u32 = 0x14, "AMDGPU_INFO_VRAM_GTT";
    const INFO_READ_MMR_REG: u32 = 0x15, "AMDGPU_INFO_READ_MMR_REG";
    const INFO_DEV_INFO: u32 = 0x16, "AMDGPU_INFO_DEV_INFO";
    const INFO_VIS_VRAM_USAGE: u32 = 0x17, "AMDGPU_INFO_VIS_VRAM_USAGE";
    const INFO_MEMORY: u32 = 0x19, "AMDGPU_INFO_MEMORY";
    const INFO_VIDEO_CAPS: u32 = 0x21, "AMDGPU_INFO_VIDEO_CAPS";
    const INFO_MAX_IBS: u32 = 0x22, "AMDGPU_INFO_MAX_IBS";
    const INFO_GPUVM_FAULT: u32 = 0x23, "AMDGPU_INFO_GPUVM_FAULT";
    const HW_IP_GFX: u32 = 0, "AMDGPU_HW_IP_GFX";
    const HW_IP_COMPUTE: u32 = 1, "AMDGPU_HW_IP_COMPUTE";
    const DOMAIN_VRAM: u64 = 4, "AMDGPU_GEM_DOMAIN_VRAM";
    const NO_CPU_ACCESS: u64 = 2, "AMDGPU_GEM_CREATE_NO_CPU_ACCESS";
    const VA_MAP: u32 = 1, "AMDGPU_VA_OP_MAP";
    const VA_UNMAP: u32 = 2, "AMDGPU_VA_OP_UNMAP";
    const PAGE_WRITEABLE: u32 = 1 << 2, "AMDGPU_VM_PAGE_WRITEABLE";
    const PAGE_EXECUTABLE: u32 = 1 << 3, "AMDGPU_VM_PAGE_EXECUTABLE";
    const PAGE_PRT: u32 = 1 << 4, "AMDGPU_VM_PAGE_PRT";
    const CTX_ALLOC: u32 = 1, "AMDGPU_CTX_OP_ALLOC_CTX";
    const CTX_FREE: u32 = 2, "AMDGPU_CTX_OP_FREE_CTX";
    const CTX_QUERY_STATE2: u32 = 4, "AMDGPU_CTX_OP_QUERY_STATE2";
    const CTX_RESET: u32 = 1, "AMDGPU_CTX_QUERY2_FLAGS_RESET";
    const CTX_GUILTY: u32 = 4, "AMDGPU_CTX_QUERY2_FLAGS_GUILTY";
    const CHUNK_IB: u32 = 1, "AMDGPU_CHUNK_ID_IB";
    const CHUNK_FENCE: u32 = 2, "AMDGPU_CHUNK_ID_FENCE";
    const CHUNK_SYNCOBJ_IN: u32 = 4, "AMDGPU_CHUNK_ID_SYNCOBJ_IN";
    const CHUNK_SYNCOBJ_OUT: u32 = 5, "AMDGPU_CHUNK_ID_SYNCOBJ_OUT";
    const CHUNK_BO_HANDLES: u32 = 6, "AMDGPU_CHUNK_ID_BO_HANDLES";
    const CHUNK_TIMELINE_WAIT: u32 = 8, "AMDGPU_CHUNK_ID_SYNCOBJ_TIMELINE_WAIT";
    const CHUNK_TIMELINE_SIGNAL: u32 = 9, "AMDGPU_CHUNK_ID_SYNCOBJ_TIMELINE_SIGNAL";
    const CREATE_SIGNALED: u32 = 1, "DRM_SYNCOBJ_CREATE_SIGNALED";
    const SYNC_FILE: u32 = 1, "DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE";
    const WAIT_ALL: u32 = 1, "DRM_SYNCOBJ_WAIT_FLAGS_WAIT_ALL";
    const WAIT_FOR_SUBMIT: u32 = 2, "DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT";
    const WAIT_AVAILABLE: u32 = 4, "DRM_SYNCOBJ_WAIT_FLAGS_WAIT_AVAILABLE";
    const LAST_SUBMITTED: u32 = 1, "DRM_SYNCOBJ_QUERY_FLAGS_LAST_SUBMITTED";

    struct DrmClient "drm_client" { idx: i32, auth: i32, pid: u64, uid: u64, magic: u64, iocs: u64 }
    struct GetCap "drm_get_cap" { capability: u64, value: u64 }
    struct IpInfo "drm_amdgpu_info_hw_ip" {
        hw_ip_version_major: u32, hw_ip_version_minor: u32, capabilities_flags: u64, ib_start_alignment: u32,
        ib_size_alignment: u32, available_rings: u32, ip_discovery_version: u32,
    }
    struct Heap "drm_amdgpu_heap_info" {
        total_heap_size: u64, usable_heap_size: u64, heap_usage: u64, max_allocation: u64,
    }
    struct GpuvmFault "drm_amdgpu_info_gpuvm_fault" { addr: u64, status: u32, vmhub: u32 }
    struct GemCreate "drm_amdgpu_gem_create_in" { bo_size: u64, alignment: u64, domains: u64, domain_flags: u64 }
    struct GemUserptr "drm_amdgpu_gem_userptr" { addr: u64, size: u64, flags: u32, handle: u32 }
    struct GemVa "drm_amdgpu_gem_va" {
        handle: u32, _pad: u32, operation: u32, flags: u32, va_address: u64, offset_in_bo: u64, map_size: u64,
    }
    struct Ctx "drm_amdgpu_ctx_in" { op: u32, flags: u32, ctx_id: u32, priority: i32 }
    struct Cs "drm_amdgpu_cs_in" { ctx_id: u32, bo_list_handle: u32, num_chunks: u32, flags: u32, chunks: u64 }
    struct Chunk "drm_amdgpu_cs_chunk" { chunk_id: u32, length_dw: u32, chunk_data: u64 }
    struct Ib "drm_amdgpu_cs_chunk_ib" {
        _pad: u32, flags: u32, va_start: u64, ib_bytes: u32, ip_type: u32, ip_instance: u32, ring: u32,
    }
    struct UserFence "drm_amdgpu_cs_chunk_fence" { handle: u32, offset: u32 }
    struct SyncPoint "drm_amdgpu_cs_chunk_syncobj" { handle: u32, flags: u32, point: u64 }
    struct WaitCs "drm_amdgpu_wait_cs_in" {
        handle: u64, timeout: u64, ip_type: u32, ip_instance: u32, ring: u32, ctx_id: u32,
    }
    struct SyncobjCreate "drm_syncobj_create" { handle: u32, flags: u32 }
    struct SyncobjHandle "drm_syncobj_handle" { handle: u32, flags: u32, fd: i32, pad: u32 }
    struct SyncobjTransfer "drm_syncobj_transfer" {
        src_handle: u32, dst_handle: u32, src_point: u64, dst_point: u64, flags: u32, pad: u32,
    }
    struct SyncobjWait "drm_syncobj_wait" {
        handles: u64, timeout_nsec: i64, count_handles: u32, flags: u32, first_signaled: u32, pad: u32,
        deadline_nsec: u64,
    }
    struct TimelineWait "drm_syncobj_timeline_wait" {
        handles: u64, points: u64, timeout_nsec: i64, count_handles: u32, flags: u32, first_signaled: u32, pad: u32,
        deadline_nsec: u64,
    }
    struct SyncobjArray "drm_syncobj_array" { handles: u64, count_handles: u32, pad: u32 }
    struct TimelineArray "drm_syncobj_timeline_array" { handles: u64, points: u64, count_handles: u32, flags: u32 }
    struct DeviceInfo "drm_amdgpu_info_device" {
        device_id: u32, chip_rev: u32, external_rev: u32, pci_rev: u32, family: u32, num_shader_engines: u32,
        num_shader_arrays_per_engine: u32, gpu_counter_freq: u32, max_engine_clock: u64, max_memory_clock: u64,
        cu_active_number: u32, cu_ao_mask: u32, cu_bitmap: [[u32; 4]; 4], enabled_rb_pipes_mask: u32,
        num_rb_pipes: u32, num_hw_gfx_contexts: u32, pcie_gen: u32, ids_flags: u64, virtual_address_offset: u64,
        virtual_address_max: u64, virtual_address_alignment: u32, pte_fragment_size: u32, gart_page_size: u32,
        ce_ram_size: u32, vram_type: u32, vram_bit_width: u32, vce_harvest_config: u32,
        gc_double_offchip_lds_buf: u32, prim_buf_gpu_addr: u64, pos_buf_gpu_addr: u64, cntl_sb_buf_gpu_addr: u64,
        param_buf_gpu_addr: u64, prim_buf_size: u32, pos_buf_size: u32, cntl_sb_buf_size: u32, param_buf_size: u32,
        wave_front_size: u32, num_shader_visible_vgprs: u32, num_cu_per_sh: u32, num_tcc_blocks: u32,
        gs_vgt_table_depth: u32, gs_prim_buffer_depth: u32, max_gs_waves_per_vgt: u32, pcie_num_lanes: u32,
        cu_ao_bitmap: [[u32; 4]; 4], high_va_offset: u64, high_va_max: u64, pa_sc_tile_steering_override: u64,
        tcc_disabled_mask: u64, min_engine_clock: u64, min_memory_clock: u64, tcp_cache_size: u32,
        num_sqc_per_wgp: u32, sqc_data_cache_size: u32, sqc_inst_cache_size: u32, gl1c_cache_size: u32,
        gl2c_cache_size: u32, mall_size: u64, enabled_rb_pipes_mask_hi: u32, shadow_size: u32, shadow_alignment: u32,
        csa_size: u32, csa_alignment: u64,
    }
}

/// `drm_version`. The name, the date and the description are each a length and a pointer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Version {
    pub version: [u32; 3],
    pad: u32,
    pub strings: [[u64; 2]; 3],
}

/// `drm_amdgpu_info`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Info {
    pub return_pointer: u64,
    pub return_size: u32,
    pub query: u32,
    pub parameters: [u32; 4],
}

/// `sync_merge_data`, of `sync_file.h`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SyncMerge {
    name: [u8; 32],
    pub fd2: i32,
    pub fence: i32,
    flags: [u32; 2],
}

/// What to call an ioctl that the driver lacks, with the feature that needs it where that is known.
pub fn name(number: u8, argument: &[u8]) -> String {
    let word = |index: usize| argument.as_chunks().0.get(index).copied().map_or(0, u32::from_le_bytes);
    match number {
        INFO => format!("the query {:#04x} of DRM_AMDGPU_INFO", word(3)),
        CTX => format!("the operation {} of DRM_AMDGPU_CTX", word(0)),
        CS => "a chunk of DRM_AMDGPU_CS".into(),
        GEM_VA => "the forms of DRM_AMDGPU_GEM_VA that sparse resources need".into(),
        PRIME_HANDLE_TO_FD | PRIME_FD_TO_HANDLE => {
            "PRIME, which shares memory between processes or drivers".into()
        }
        _ => format!("the DRM ioctl {number:#04x}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layouts_and_numbers_are_those_of_the_kernels_headers() {
        let mut claims = claims();
        let irregular = [
            ("offsetof(struct drm_version, name_len)", offset_of!(Version, strings)),
            ("sizeof(struct drm_amdgpu_info)", size_of::<Info>()),
            ("offsetof(struct sync_merge_data, fence)", offset_of!(SyncMerge, fence)),
            ("SYNC_IOC_MERGE", crate::os::intercept::SYNC_IOC_MERGE as usize),
        ];
        claims.extend(irregular.map(|(expression, value)| (expression.into(), value as u64)));
        crate::os::headers::assert_claims(
            &["include/uapi/drm/amdgpu_drm.h", "/usr/include/linux/sync_file.h"],
            &claims,
        );
    }
}
