//! A Vulkan layer that tells `wavestub exec` what only the API knows: each shader's SPIR-V, and each buffer's bounds.
//!
//! The loader puts it above the program's own layers. In a device's chain it also links itself in below them all,
//! where `hooks` see RADV's own handles and no validation layer sees their calls. The source is the loader's
//! "Layer Interface to the Loader". Every pointer here is one that Vulkan requires to be valid.
#![allow(unsafe_op_in_unsafe_fn, reason = "all of it is a foreign interface")]

mod hooks;
mod notice;
mod vk;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::mem::transmute;
use std::sync::Mutex;

use vk::{Function, GetProcAddr, Link, Object, Opaque};

const AMD: u32 = 0x1002;
/// The first Mesa whose line tables have the right addresses.
const MESA_WITH_LINES: u32 = 25 << 22 | 3 << 12;

type CreateDevice = unsafe extern "C" fn(Object, &vk::DeviceCreateInfo, Opaque, *mut Object) -> i32;

/// For each instance and device, by its first word: its handle, and how to find the next layer's functions.
static NEXT: Mutex<BTreeMap<usize, (usize, GetProcAddr)>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// While a device is created: the link to its driver, its instance, and the flags of its shaders.
    static CREATING: Cell<Option<(Link, Object, u64)>> = const { Cell::new(None) };
}

#[unsafe(export_name = "vkNegotiateLoaderLayerInterfaceVersion")]
extern "C" fn negotiate(interface: &mut vk::Negotiation) -> i32 {
    interface.version = 2;
    interface.get_instance_proc_addr = get_instance_proc_addr;
    interface.get_device_proc_addr = get_next_proc_addr;
    interface.get_physical_device_proc_addr = std::ptr::null();
    vk::SUCCESS
}

unsafe extern "C" fn get_instance_proc_addr(instance: Object, name: *const c_char) -> Function {
    match CStr::from_ptr(name).to_bytes() {
        b"vkGetInstanceProcAddr" => get_instance_proc_addr as Function,
        b"vkCreateInstance" => create_instance as Function,
        b"vkCreateDevice" => create_device as Function,
        b"vkSetDebugUtilsObjectNameEXT" if !get_next_proc_addr(instance, name).is_null() => {
            set_object_name as Function
        }
        _ => get_next_proc_addr(instance, name),
    }
}

unsafe extern "C" fn get_next_proc_addr(object: Object, name: *const c_char) -> Function {
    next_of(object).map_or(std::ptr::null(), |(_, next)| next(object, name))
}

unsafe fn next_of(object: Object) -> Option<(usize, GetProcAddr)> {
    NEXT.lock().unwrap().get(object.as_ref()?).copied()
}

/// The loader looks this up in the instance's chain, so it reaches `hooks` only through another layer.
unsafe extern "C" fn set_object_name(device: Object, info: &vk::ObjectNameInfo) -> i32 {
    hooks::tell_name(info);
    let next: Option<unsafe extern "C" fn(Object, &vk::ObjectNameInfo) -> i32> =
        transmute(get_next_proc_addr(device, c"vkSetDebugUtilsObjectNameEXT".as_ptr()));
    next.map_or(vk::SUCCESS, |next| next(device, info))
}

/// This layer's link. The next layer will find its own in its place.
unsafe fn take_link(info: &vk::Header, kind: u32) -> Option<*mut Link> {
    let loader = info.chained::<vk::LoaderInfo>(kind).find(|loader| loader.function == 0)?;
    let next = loader.link.as_ref()?.next;
    Some(std::mem::replace(&mut loader.link, next))
}

/// Adds an option to one of Mesa's lists, unless the user wants the code that RADV usually makes.
unsafe fn ask_for_lines(variable: &str, option: &str) -> bool {
    let wanted = std::env::var_os("WAVESTUB_NO_LINES").is_none();
    let options = std::env::var(variable).unwrap_or_default();
    if wanted && !options.split(',').any(|given| given == option) {
        std::env::set_var(variable, format!("{options},{option}").trim_start_matches(','));
    }
    wanted
}

unsafe extern "C" fn create_instance(info: &vk::Header, allocator: Opaque, instance: *mut Object) -> i32 {
    let Some(link) = take_link(info, vk::LOADER_INSTANCE_CREATE_INFO) else {
        return vk::ERROR_INITIALIZATION_FAILED;
    };
    ask_for_lines("RADV_DEBUG", "nirdebuginfo");
    let next = (*link).get_instance_proc_addr;
    let create: unsafe extern "C" fn(&vk::Header, Opaque, *mut Object) -> i32 =
        transmute(next(std::ptr::null(), c"vkCreateInstance".as_ptr()));
    let result = create(info, allocator, instance);
    if result == vk::SUCCESS {
        NEXT.lock().unwrap().insert(**instance, (*instance as usize, next));
    }
    result
}

unsafe extern "C" fn create_device(
    gpu: Object,
    info: &vk::DeviceCreateInfo,
    allocator: Opaque,
    device: *mut Object,
) -> i32 {
    let Some((link, (instance, _))) =
        take_link(&info.header, vk::LOADER_DEVICE_CREATE_INFO).zip(next_of(gpu))
    else {
        return vk::ERROR_INITIALIZATION_FAILED;
    };
    let instance = instance as Object;
    let get_properties: unsafe extern "C" fn(Object, &mut vk::PhysicalDeviceProperties) =
        transmute(get_next_proc_addr(instance, c"vkGetPhysicalDeviceProperties".as_ptr()));
    let mut properties = std::mem::zeroed();
    get_properties(gpu, &mut properties);
    if properties.vendor_id == AMD {
        let flags = if properties.driver_version < MESA_WITH_LINES {
            notice::TOO_OLD_FOR_LINES
        } else {
            // ACO's scheduler would move instructions away from the marks of their lines.
            notice::HAS_LINES * u64::from(ask_for_lines("ACO_DEBUG", "nosched"))
        };
        let mut last = link;
        while !(*last).next.is_null() {
            last = (*last).next;
        }
        CREATING.set(Some((*last, instance, flags)));
        (*last).get_instance_proc_addr = get_lowest_instance_proc_addr;
        (*last).get_device_proc_addr = Some(hooks::get_device_proc_addr);
    }
    let Link { get_instance_proc_addr, get_device_proc_addr, .. } = *link;
    let create: CreateDevice = transmute(get_instance_proc_addr(instance, c"vkCreateDevice".as_ptr()));
    let result = create(gpu, info, allocator, device);
    if let Some(next) = get_device_proc_addr.filter(|_| result == vk::SUCCESS) {
        NEXT.lock().unwrap().insert(**device, (*device as usize, next));
    }
    result
}

unsafe extern "C" fn get_lowest_instance_proc_addr(instance: Object, name: *const c_char) -> Function {
    match CREATING.get() {
        _ if CStr::from_ptr(name) == c"vkCreateDevice" => create_lowest_device as Function,
        Some((driver, ..)) => (driver.get_instance_proc_addr)(instance, name),
        None => std::ptr::null(),
    }
}

unsafe extern "C" fn create_lowest_device(
    gpu: Object,
    info: &vk::DeviceCreateInfo,
    allocator: Opaque,
    device: *mut Object,
) -> i32 {
    let Some((driver, instance, flags)) = CREATING.get() else { return vk::ERROR_INITIALIZATION_FAILED };
    // With this extension RADV tells the address of any buffer, whatever its usage.
    let mut extensions = vec![c"VK_KHR_buffer_device_address".as_ptr()];
    extensions.extend((0..info.extension_count as usize).map(|index| *info.extensions.add(index)));
    let extended = vk::DeviceCreateInfo {
        extension_count: extensions.len() as u32,
        extensions: extensions.as_ptr(),
        ..*info
    };
    let create: CreateDevice =
        transmute((driver.get_instance_proc_addr)(instance, c"vkCreateDevice".as_ptr()));
    let result = create(gpu, &extended, allocator, device);
    if let Some(next) = driver.get_device_proc_addr.filter(|_| result == vk::SUCCESS) {
        let mut features = info.header.chained::<vk::Features2>(vk::PHYSICAL_DEVICE_FEATURES_2);
        let robust = info.features.as_ref().copied().or(features.next().map(|it| it.robust_buffer_access));
        hooks::add_device(*device, next, flags | notice::ROBUST * u64::from(robust.unwrap_or(0) != 0));
    }
    result
}
