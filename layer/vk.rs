//! The few types of `vulkan_core.h` and `vk_layer.h` that the layer needs. Some stop after the last field used.

use std::ffi::{c_char, c_void};

/// A dispatchable handle. Its first word is the same for an instance and its GPUs, and for a device and its queues.
pub type Object = *const usize;
pub type Handle = u64;
pub type Opaque = *const c_void;
/// Of any signature, or null.
pub type Function = *const c_void;
pub type GetProcAddr = unsafe extern "C" fn(Object, *const c_char) -> Function;

pub const SUCCESS: i32 = 0;
pub const NOT_READY: i32 = 1;
pub const ERROR_INITIALIZATION_FAILED: i32 = -3;
pub const ERROR_DEVICE_LOST: i32 = -4;

pub const SHADER_MODULE_CREATE_INFO: u32 = 16;
pub const LOADER_INSTANCE_CREATE_INFO: u32 = 47;
pub const LOADER_DEVICE_CREATE_INFO: u32 = 48;
pub const PHYSICAL_DEVICE_FEATURES_2: u32 = 1_000_059_000;
pub const PIPELINE_ROBUSTNESS_CREATE_INFO: u32 = 1_000_068_000;

pub const SHADER_STAGE_COMPUTE: u32 = 0x20;
pub const SHADER_CODE_TYPE_SPIRV: u32 = 1;
pub const QUERY_RESULT_WAIT: u32 = 2;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    pub kind: u32,
    pub next: *mut Header,
}

impl Header {
    /// The structures of one kind that are chained behind this one.
    pub unsafe fn chained<T>(&self, kind: u32) -> impl Iterator<Item = &'static mut T> + use<T>
    where
        T: 'static,
    {
        let all = std::iter::successors(Some(self.next), |&it| it.as_ref().map(|it| it.next));
        all.filter(move |&it| it.as_ref().is_some_and(|it| it.kind == kind)).map(|it| &mut *it.cast())
    }
}

/// `VkLayerInstanceCreateInfo` and `VkLayerDeviceCreateInfo`.
#[repr(C)]
pub struct LoaderInfo {
    pub header: Header,
    /// 0 if `link` is one.
    pub function: u32,
    pub link: *mut Link,
}

/// How a layer reaches the one below it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Link {
    pub next: *mut Link,
    pub get_instance_proc_addr: GetProcAddr,
    /// In an instance's chain this is another function, or null.
    pub get_device_proc_addr: Option<GetProcAddr>,
}

#[repr(C)]
pub struct Negotiation {
    pub header: Header,
    pub version: u32,
    pub get_instance_proc_addr: GetProcAddr,
    pub get_device_proc_addr: GetProcAddr,
    pub get_physical_device_proc_addr: Function,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct DeviceCreateInfo {
    pub header: Header,
    pub queues: [u64; 2],
    pub layers: [u64; 2],
    pub extension_count: u32,
    pub extensions: *const *const c_char,
    /// The first is `robustBufferAccess`.
    pub features: *const u32,
}

#[repr(C)]
pub struct Features2 {
    pub header: Header,
    pub robust_buffer_access: u32,
}

#[repr(C)]
pub struct PhysicalDeviceProperties {
    pub api_version: u32,
    pub driver_version: u32,
    pub vendor_id: u32,
    pub rest: [u64; 101],
}

#[repr(C)]
pub struct BufferCreateInfo {
    pub header: Header,
    pub flags: u32,
    pub size: u64,
}

/// `VkBufferDeviceAddressInfo`.
#[repr(C)]
pub struct BufferInfo {
    pub header: Header,
    pub buffer: Handle,
}

#[repr(C)]
pub struct BindBufferMemoryInfo {
    pub header: Header,
    pub buffer: Handle,
    pub memory: Handle,
    pub offset: u64,
}

#[repr(C)]
pub struct ShaderModuleCreateInfo {
    pub header: Header,
    pub flags: u32,
    pub code_size: usize,
    pub code: *const u8,
}

#[repr(C)]
pub struct ComputePipelineCreateInfo {
    pub header: Header,
    pub flags: u32,
    pub stage_header: Header,
    pub stage: [u32; 2],
    pub module: Handle,
    pub rest: [u64; 5],
}

/// Each behaviour is 0 for the device's, 1 for none, and else robust.
#[repr(C)]
pub struct PipelineRobustnessCreateInfo {
    pub header: Header,
    pub buffers: [u32; 2],
}

#[repr(C)]
pub struct ShaderCreateInfo {
    pub header: Header,
    pub flags: u32,
    pub stage: u32,
    pub next_stage: u32,
    pub code_type: u32,
    pub code_size: usize,
    pub code: *const u8,
    pub rest: [u64; 6],
}

#[repr(C)]
pub struct ObjectNameInfo {
    pub header: Header,
    pub kind: u32,
    pub handle: Handle,
    pub name: *const c_char,
}
