//! The render node, as far as libhsakmt and ROCr query it through libdrm.

use bytemuck::bytes_of;

use super::client::{Client, with_argument};
use super::topology::{DEVICE_ID, ENGINE_CLOCK_MHZ, Topology};
use super::uapi::{self, DeviceInfo, DrmClient, DrmVersion, Info};
use super::vm::GPUVM;
use crate::os::SysResult;
use crate::sim::asic::{COMPUTE_UNITS, ENGINES};
use crate::sim::packets::COUNTER_HZ;

/// `None` if it is an ioctl or a query that we lack.
pub fn ioctl(
    topology: &Topology,
    client: &dyn Client,
    number: u8,
    argument: &mut [u8],
) -> Option<SysResult<()>> {
    match number {
        uapi::DRM_VERSION => Some(with_argument(argument, |call| version(call, client))),
        uapi::DRM_GET_CLIENT => with_argument(argument, |call: &mut DrmClient| {
            call.auth = 1;
            Some(Ok(()))
        }),
        uapi::DRM_AMDGPU_INFO => with_argument(argument, |call: &mut Info| {
            let mut answer = match call.query {
                uapi::INFO_ACCEL_WORKING => bytes_of(&1u32).to_vec(),
                // libdrm reads the tiling of images, which kernels that we can run do not use.
                uapi::INFO_READ_MMR_REG => vec![0; 4 * call.parameters[1].min(128) as usize],
                uapi::INFO_DEV_INFO => bytes_of(&device_info(topology)).to_vec(),
                _ => return None,
            };
            answer.truncate(call.return_size as usize);
            Some(client.write(call.return_pointer, &answer))
        }),
        _ => None,
    }
}

/// The caller asks once for the lengths, and again for the strings.
fn version(call: &mut DrmVersion, client: &dyn Client) -> SysResult<()> {
    call.version = [3, 59, 0];
    for ([length, address], text) in call.strings.iter_mut().zip(["amdgpu", "20150101", "AMD GPU"]) {
        if *address != 0 {
            client.write(*address, &text.as_bytes()[..text.len().min(*length as usize)])?;
        }
        *length = text.len() as u64;
    }
    Ok(())
}

fn device_info(topology: &Topology) -> DeviceInfo {
    let units = |engine| if engine < ENGINES as usize { (1 << (COMPUTE_UNITS / ENGINES)) - 1 } else { 0 };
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
        virtual_address_offset: GPUVM.start,
        virtual_address_max: GPUVM.end,
        virtual_address_alignment: 4096,
        pte_fragment_size: 2 << 20,
        ..DeviceInfo::default()
    }
}
