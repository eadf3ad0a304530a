//! The device functions that the layer wraps, just above the driver.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_ulong};
use std::io::{Error, ErrorKind};
use std::mem::transmute;
use std::slice::from_raw_parts;
use std::sync::Mutex;
use std::time::Duration;

use crate::notice;
use crate::vk::{self, Function, GetProcAddr, Handle, Object, Opaque};

unsafe extern "C" {
    fn ioctl(descriptor: c_int, request: c_ulong, ...) -> c_int;
}

#[derive(Clone, Copy)]
struct Device {
    handle: usize,
    driver: GetProcAddr,
    /// Those of `notice::SHADER`.
    flags: u64,
}

/// A shader module, which the program may destroy as soon as it has made a pipeline.
struct Module {
    code: Vec<u8>,
    name: Vec<u8>,
}

/// By their first word.
static DEVICES: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
static MODULES: Mutex<BTreeMap<Handle, Module>> = Mutex::new(BTreeMap::new());
static BUFFER_SIZES: Mutex<BTreeMap<Handle, u64>> = Mutex::new(BTreeMap::new());

pub unsafe fn add_device(device: Object, driver: GetProcAddr, flags: u64) {
    DEVICES.lock().unwrap().insert(*device, Device { handle: device as usize, driver, flags });
}

unsafe fn device_of(object: Object) -> Device {
    DEVICES.lock().unwrap()[&*object]
}

/// The driver's function. One that an extension has brought into the core may be there only under its old name.
unsafe fn driver_function(object: Object, name: &str) -> Function {
    let Device { handle, driver, .. } = device_of(object);
    let find = |suffix| driver(handle as Object, format!("{name}{suffix}\0").as_ptr().cast());
    Some(find("")).filter(|function| !function.is_null()).unwrap_or_else(|| find("KHR"))
}

unsafe fn tell(kind: u64, handle: Handle, words: &[u64]) -> c_int {
    let mut argument = [kind, handle, 0, 0, 0, 0, 0, 0];
    argument[2..][..words.len()].copy_from_slice(words);
    loop {
        let result = ioctl(-1, notice::REQUEST.into(), argument.as_ptr());
        if result != -1 || Error::last_os_error().kind() != ErrorKind::Interrupted {
            return result;
        }
    }
}

unsafe fn tell_shader(handle: Handle, code: &[u8], name: &[u8], flags: u64) {
    let [code, name] = [code, name].map(|bytes| [bytes.as_ptr() as u64, bytes.len() as u64]);
    tell(notice::SHADER, handle, &[code[0], code[1], name[0], name[1], flags]);
}

pub unsafe fn tell_name(info: &vk::ObjectNameInfo) {
    let name = info.name.as_ref().map_or(&[][..], |name| CStr::from_ptr(name).to_bytes());
    match MODULES.lock().unwrap().get_mut(&info.handle) {
        Some(module) => module.name = name.into(),
        None => _ = tell(notice::NAME, info.handle, &[name.as_ptr() as u64, name.len() as u64]),
    }
}

unsafe fn tell_bound(device: Object, buffer: Handle) {
    const BUFFER_DEVICE_ADDRESS_INFO: u32 = 1_000_244_001;
    let get_address: unsafe extern "C" fn(Object, &vk::BufferInfo) -> u64 =
        transmute(driver_function(device, "vkGetBufferDeviceAddress"));
    let header = vk::Header { kind: BUFFER_DEVICE_ADDRESS_INFO, next: std::ptr::null_mut() };
    let size = BUFFER_SIZES.lock().unwrap().get(&buffer).copied();
    if let Some(size) = size {
        tell(notice::BUFFER, buffer, &[get_address(device, &vk::BufferInfo { header, buffer }), size]);
    }
}

/// RADV calls a wait that the kernel has refused an unknown error, and polls events and queries for ever.
unsafe fn unless_lost(result: i32) -> i32 {
    const EVENT_SET: i32 = 3;
    let is_lost = !matches!(result, vk::SUCCESS | EVENT_SET) && tell(notice::IS_LOST, 0, &[]) == 1;
    if is_lost { vk::ERROR_DEVICE_LOST } else { result }
}

/// Defines each hook, in which `next` is the driver's function, and `hook`, which finds one by its name.
macro_rules! hooks {
    ($(
        fn $name:ident($object:ident $(, $argument:ident: $type:ty)*) $(-> $result:ty)? = |$next:ident| $body:expr;
    )*) => {
        $(
            #[allow(non_snake_case)]
            unsafe extern "C" fn $name($object: Object $(, $argument: $type)*) $(-> $result)? {
                let $next: unsafe extern "C" fn(Object $(, $type)*) $(-> $result)? =
                    transmute(driver_function($object, stringify!($name)));
                $body
            }
        )*

        fn hook(name: &str) -> Option<Function> {
            match name.trim_end_matches("KHR") {
                "vkGetDeviceProcAddr" => Some(get_device_proc_addr as Function),
                $(stringify!($name) => Some($name as Function),)*
                _ => None,
            }
        }
    };
}

pub unsafe extern "C" fn get_device_proc_addr(device: Object, name: *const c_char) -> Function {
    let own = (device_of(device).driver)(device, name);
    CStr::from_ptr(name).to_str().ok().and_then(hook).filter(|_| !own.is_null()).unwrap_or(own)
}

hooks! {
    fn vkCreateBuffer(device, info: &vk::BufferCreateInfo, allocator: Opaque, buffer: *mut Handle) -> i32 = |next| {
        let result = next(device, info, allocator, buffer);
        if result == vk::SUCCESS {
            BUFFER_SIZES.lock().unwrap().insert(*buffer, info.size);
        }
        result
    };
    fn vkBindBufferMemory(device, buffer: Handle, memory: Handle, offset: u64) -> i32 = |next| {
        let result = next(device, buffer, memory, offset);
        if result == vk::SUCCESS {
            tell_bound(device, buffer);
        }
        result
    };
    fn vkBindBufferMemory2(device, count: u32, infos: *const vk::BindBufferMemoryInfo) -> i32 = |next| {
        let result = next(device, count, infos);
        if result == vk::SUCCESS {
            (0..count as usize).for_each(|index| tell_bound(device, (*infos.add(index)).buffer));
        }
        result
    };
    fn vkDestroyBuffer(device, buffer: Handle, allocator: Opaque) = |next| {
        BUFFER_SIZES.lock().unwrap().remove(&buffer);
        tell(notice::DESTROYED, buffer, &[]);
        next(device, buffer, allocator)
    };

    fn vkCreateShaderModule(
        device, info: &vk::ShaderModuleCreateInfo, allocator: Opaque, module: *mut Handle
    ) -> i32 = |next| {
        let result = next(device, info, allocator, module);
        if result == vk::SUCCESS {
            let code = from_raw_parts(info.code, info.code_size).into();
            MODULES.lock().unwrap().insert(*module, Module { code, name: Vec::new() });
        }
        result
    };
    fn vkDestroyShaderModule(device, module: Handle, allocator: Opaque) = |next| {
        MODULES.lock().unwrap().remove(&module);
        next(device, module, allocator)
    };
    fn vkCreateComputePipelines(
        device, cache: Handle, count: u32, infos: *const vk::ComputePipelineCreateInfo, allocator: Opaque,
        pipelines: *mut Handle
    ) -> i32 = |next| {
        let result = next(device, cache, count, infos, allocator, pipelines);
        for index in (0..count as usize).filter(|&index| *pipelines.add(index) != 0) {
            tell_pipeline(*pipelines.add(index), &*infos.add(index), device_of(device).flags);
        }
        result
    };
    fn vkDestroyPipeline(device, pipeline: Handle, allocator: Opaque) = |next| {
        tell(notice::DESTROYED, pipeline, &[]);
        next(device, pipeline, allocator)
    };
    fn vkCreateShadersEXT(
        device, count: u32, infos: *const vk::ShaderCreateInfo, allocator: Opaque, shaders: *mut Handle
    ) -> i32 = |next| {
        let result = next(device, count, infos, allocator, shaders);
        for (info, shader) in (0..count as usize).map(|index| (&*infos.add(index), *shaders.add(index))) {
            if shader != 0 && info.stage == vk::SHADER_STAGE_COMPUTE {
                let size = if info.code_type == vk::SHADER_CODE_TYPE_SPIRV { info.code_size } else { 0 };
                let flags = device_of(device).flags | notice::SHADER_OBJECT;
                tell_shader(shader, from_raw_parts(info.code, size), b"", flags);
            }
        }
        result
    };
    fn vkDestroyShaderEXT(device, shader: Handle, allocator: Opaque) = |next| {
        tell(notice::DESTROYED, shader, &[]);
        next(device, shader, allocator)
    };
    fn vkSetDebugUtilsObjectNameEXT(device, info: &vk::ObjectNameInfo) -> i32 = |next| {
        tell_name(info);
        next(device, info)
    };

    fn vkWaitForFences(device, count: u32, fences: Opaque, all: u32, timeout: u64) -> i32 =
        |next| unless_lost(next(device, count, fences, all, timeout));
    fn vkGetFenceStatus(device, fence: Handle) -> i32 = |next| unless_lost(next(device, fence));
    fn vkWaitSemaphores(device, info: Opaque, timeout: u64) -> i32 = |next| unless_lost(next(device, info, timeout));
    fn vkGetSemaphoreCounterValue(device, semaphore: Handle, value: Opaque) -> i32 =
        |next| unless_lost(next(device, semaphore, value));
    fn vkGetEventStatus(device, event: Handle) -> i32 = |next| unless_lost(next(device, event));
    fn vkQueueWaitIdle(queue) -> i32 = |next| unless_lost(next(queue));
    fn vkDeviceWaitIdle(device) -> i32 = |next| unless_lost(next(device));
    fn vkGetQueryPoolResults(
        device, pool: Handle, first: u32, count: u32, size: usize, data: Opaque, stride: u64, flags: u32
    ) -> i32 = |next| loop {
        match unless_lost(next(device, pool, first, count, size, data, stride, flags & !vk::QUERY_RESULT_WAIT)) {
            vk::NOT_READY if flags & vk::QUERY_RESULT_WAIT != 0 => std::thread::sleep(Duration::from_millis(1)),
            result => break result,
        }
    };
}

unsafe fn tell_pipeline(pipeline: Handle, info: &vk::ComputePipelineCreateInfo, mut flags: u64) {
    for header in [&info.header, &info.stage_header] {
        for own in header.chained::<vk::PipelineRobustnessCreateInfo>(vk::PIPELINE_ROBUSTNESS_CREATE_INFO) {
            match own.buffers {
                [1, 1] => flags &= !notice::ROBUST,
                behaviours if behaviours.iter().any(|&it| it > 1) => flags |= notice::ROBUST,
                _ => {}
            }
        }
    }
    let inline =
        info.stage_header.chained::<vk::ShaderModuleCreateInfo>(vk::SHADER_MODULE_CREATE_INFO).next();
    match (MODULES.lock().unwrap().get(&info.module), inline) {
        (Some(module), _) => tell_shader(pipeline, &module.code, &module.name, flags),
        (None, Some(inline)) => {
            tell_shader(pipeline, from_raw_parts(inline.code, inline.code_size), b"", flags)
        }
        (None, None) => tell_shader(pipeline, b"", b"", flags),
    }
}
