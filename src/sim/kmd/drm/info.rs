//! What a render node tells of its driver and its GPU.

use bytemuck::{bytes_of, cast_slice};

use super::gem::{Gem, Heap};
use super::uapi::{self, DeviceInfo, GpuvmFault, Info, IpInfo, Version};
use crate::os::{Errno, SysResult};
use crate::sim::asic::{Asic, COMPUTE_UNITS, ENGINES};
use crate::sim::kmd::client::Client;
use crate::sim::kmd::topology::{DEVICE_ID, ENGINE_CLOCK_MHZ, FIRMWARE_VERSION, Topology};
use crate::sim::kmd::vm::GPUVM;
use crate::sim::packets::{COUNTER_HZ, gpu_counter};
use crate::sim::spec::Spec;

/// The most indirect buffers in one submission.
pub const MAX_IBS: u32 = 128;
/// A process's GPUs share one address space, so libdrm is given a part of the upper half for each.
const HIGH_ADDRESSES: u64 = 0xffff_8000_0000_0000;
const ADDRESSES_PER_GPU: u64 = 1 << 42;
const GB_ADDR_CONFIG: u32 = 0x263e;

/// The caller asks once for the lengths, and again for the strings.
pub fn version(call: &mut Version, client: &dyn Client) -> SysResult<()> {
    call.version = [3, 59, 0];
    for ([length, address], text) in call.strings.iter_mut().zip(["amdgpu", "20150101", "AMD GPU"]) {
        if *address != 0 {
            client.write(*address, &text.as_bytes()[..text.len().min(*length as usize)])?;
        }
        *length = text.len() as u64;
    }
    Ok(())
}

/// How many rings an IP block has. There are no copy or video rings.
pub fn rings(asic: &Asic, ip_type: u32) -> u32 {
    match ip_type {
        uapi::HW_IP_GFX if !asic.compute_only => 1,
        uapi::HW_IP_COMPUTE => 4,
        _ => 0,
    }
}

/// The answer to a query on the node of the GPU with this index. `ENOTTY` if it is one that we lack.
pub fn answer(
    call: &Info,
    topology: &Topology,
    gpu: u32,
    gem: &Gem,
    fault: GpuvmFault,
) -> SysResult<Vec<u8>> {
    let heaps = [Heap::Vram, Heap::Vram, Heap::Gtt];
    let subject = call.parameters[0];
    Ok(match call.query {
        uapi::INFO_ACCEL_WORKING => bytes_of(&1u32).into(),
        // libdrm reads the tiling of images, which shaders that we can run do not use.
        uapi::INFO_READ_MMR_REG if subject == GB_ADDR_CONFIG => bytes_of(&0u32).into(),
        uapi::INFO_READ_MMR_REG | uapi::INFO_VIDEO_CAPS => return Err(Errno::EINVAL),
        uapi::INFO_DEV_INFO => bytes_of(&device_info(topology, gpu)).into(),
        uapi::INFO_HW_IP_INFO => bytes_of(&ip_info(topology, subject)).into(),
        uapi::INFO_HW_IP_COUNT => bytes_of(&rings(topology.asic, subject).min(1)).into(),
        uapi::INFO_MAX_IBS => cast_slice(&[MAX_IBS; 16]).into(),
        uapi::INFO_FW_VERSION => cast_slice(&[FIRMWARE_VERSION; 2]).into(),
        uapi::INFO_TIMESTAMP => bytes_of(&gpu_counter()).into(),
        uapi::INFO_VRAM_USAGE | uapi::INFO_VIS_VRAM_USAGE => bytes_of(&gem.used(Heap::Vram)).into(),
        uapi::INFO_GTT_USAGE => bytes_of(&gem.used(Heap::Gtt)).into(),
        uapi::INFO_VRAM_GTT => cast_slice(&heaps.map(Heap::bytes)).into(),
        uapi::INFO_MEMORY => cast_slice(&heaps.map(|heap| uapi::Heap {
            total_heap_size: heap.bytes(),
            usable_heap_size: heap.bytes(),
            heap_usage: gem.used(heap),
            max_allocation: heap.bytes() / 4 * 3,
        }))
        .into(),
        uapi::INFO_GPUVM_FAULT => bytes_of(&fault).into(),
        _ => return Err(Errno::ENOTTY),
    })
}

fn ip_info(topology: &Topology, ip_type: u32) -> IpInfo {
    let rings = rings(topology.asic, ip_type);
    let [major, minor, revision] = if rings == 0 { [0; 3] } else { topology.asic.gc };
    IpInfo {
        hw_ip_version_major: major,
        hw_ip_version_minor: minor,
        capabilities_flags: 0,
        ib_start_alignment: 32,
        ib_size_alignment: 32,
        available_rings: (1 << rings) - 1,
        ip_discovery_version: major << 16 | minor << 8 | revision,
    }
}

/// Clocks are in kHz, and caches in KiB. The simulator has no caches and draws nothing, but Mesa divides by both.
fn device_info(topology: &Topology, gpu: u32) -> DeviceInfo {
    let units = |engine| if engine < ENGINES as usize { (1 << (COMPUTE_UNITS / ENGINES)) - 1 } else { 0 };
    let lanes = if topology.chip.wave32 { 32 } else { 64 };
    let high_va_offset = HIGH_ADDRESSES + u64::from(gpu) * ADDRESSES_PER_GPU;
    DeviceInfo {
        device_id: DEVICE_ID,
        external_rev: topology.asic.external_revision,
        family: topology.asic.drm_family,
        num_shader_engines: ENGINES,
        num_shader_arrays_per_engine: 1,
        gpu_counter_freq: (COUNTER_HZ / 1000) as u32,
        max_engine_clock: u64::from(ENGINE_CLOCK_MHZ) * 1000,
        cu_active_number: COMPUTE_UNITS,
        cu_bitmap: std::array::from_fn(|engine| [units(engine), 0, 0, 0]),
        num_cu_per_sh: COMPUTE_UNITS / ENGINES,
        wave_front_size: lanes,
        num_shader_visible_vgprs: Spec::of(topology.chip).map_or(0, |spec| spec.simd_vgprs * 64 / lanes),
        virtual_address_offset: GPUVM.start,
        virtual_address_max: GPUVM.end,
        high_va_offset,
        high_va_max: high_va_offset + ADDRESSES_PER_GPU,
        virtual_address_alignment: 4096,
        gart_page_size: 4096,
        pte_fragment_size: 2 << 20,
        num_rb_pipes: ENGINES,
        enabled_rb_pipes_mask: (1 << ENGINES) - 1,
        num_tcc_blocks: 4,
        tcp_cache_size: 16,
        gl2c_cache_size: 4096,
        ..DeviceInfo::default()
    }
}
