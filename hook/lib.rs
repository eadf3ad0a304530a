//! The library that `wavestub exec` has a program's runtime load. It tells the simulated driver of each allocation,
//! to the byte and with the calls that led to it. It also keeps the runtime from spinning while waves run.
//!
//! ROCr loads it as it does a profiler, through `HSA_TOOLS_LIB`, and lets it replace entries of the API table. HIP,
//! OpenCL and OpenMP all allocate through that table, however the program has linked them.

#![no_std]

mod driver;
#[allow(dead_code, reason = "the driver uses the rest")]
#[path = "../src/sim/kmd/hook/log.rs"]
mod log;

use core::ffi::c_void;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use driver::Driver;

/// `hsa_status_t`.
type Status = u32;
const SUCCESS: Status = 0;
/// ROCr rounds each allocation up to this.
const PAGE: u64 = 4096;

type Allocate = unsafe extern "C" fn(region: u64, bytes: u64, pointer: *mut u64) -> Status;
type PoolAllocate = unsafe extern "C" fn(pool: u64, bytes: u64, flags: u32, pointer: *mut u64) -> Status;
type Free = unsafe extern "C" fn(pointer: u64) -> Status;
type Wait = unsafe extern "C" fn(signal: u64, condition: u32, value: i64, timeout: u64, hint: u32) -> i64;

/// The start of `HsaApiTable`, from ROCr's `hsa_api_trace.h`.
#[repr(C)]
pub struct ApiTable {
    version: [u32; 4],
    core: *mut Table,
    amd_ext: *mut Table,
}

/// The start of `CoreApiTable` or `AmdExtTable`. New functions come after these.
#[repr(C)]
struct Table {
    version: [u32; 4],
    functions: [usize; 45],
}

const HSA_MEMORY_ALLOCATE: usize = 33;
const HSA_MEMORY_FREE: usize = 34;
const HSA_SIGNAL_WAIT_RELAXED: usize = 43;
const HSA_SIGNAL_WAIT_SCACQUIRE: usize = 44;
const HSA_AMD_MEMORY_POOL_ALLOCATE: usize = 13;
const HSA_AMD_MEMORY_POOL_FREE: usize = 14;

/// The runtime's own functions. Both of its ways to free do the same.
static ALLOCATE: AtomicUsize = AtomicUsize::new(0);
static POOL_ALLOCATE: AtomicUsize = AtomicUsize::new(0);
static FREE: AtomicUsize = AtomicUsize::new(0);
static WAIT: AtomicUsize = AtomicUsize::new(0);

/// # Safety
///
/// `table` is the runtime's, and no other thread uses it yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn OnLoad(
    table: &ApiTable,
    _version: u64,
    _failed: u64,
    _names: *const c_void,
) -> bool {
    if Driver::connect().is_some() {
        // SAFETY: each table has at least the functions that are replaced here.
        let replace = |table: *mut Table, index: usize, own: *const ()| unsafe {
            (&raw mut (*table).functions).cast::<usize>().add(index).replace(own as usize)
        };
        ALLOCATE.store(replace(table.core, HSA_MEMORY_ALLOCATE, memory_allocate as _), Relaxed);
        POOL_ALLOCATE
            .store(replace(table.amd_ext, HSA_AMD_MEMORY_POOL_ALLOCATE, pool_allocate as _), Relaxed);
        FREE.store(replace(table.amd_ext, HSA_AMD_MEMORY_POOL_FREE, free as _), Relaxed);
        replace(table.core, HSA_MEMORY_FREE, free as _);
        WAIT.store(replace(table.core, HSA_SIGNAL_WAIT_SCACQUIRE, wait as _), Relaxed);
        replace(table.core, HSA_SIGNAL_WAIT_RELAXED, wait as _);
    }
    true
}

unsafe extern "C" fn memory_allocate(region: u64, bytes: u64, pointer: *mut u64) -> Status {
    // SAFETY: `OnLoad` has stored such a function, and the caller answers for the arguments.
    unsafe {
        let real = core::mem::transmute::<usize, Allocate>(ALLOCATE.load(Relaxed));
        allocate(bytes, |bytes| real(region, bytes, pointer), || *pointer)
    }
}

unsafe extern "C" fn pool_allocate(pool: u64, bytes: u64, flags: u32, pointer: *mut u64) -> Status {
    // SAFETY: as above.
    unsafe {
        let real = core::mem::transmute::<usize, PoolAllocate>(POOL_ALLOCATE.load(Relaxed));
        allocate(bytes, |bytes| real(pool, bytes, flags, pointer), || *pointer)
    }
}

fn really_free(pointer: u64) -> Status {
    // SAFETY: `OnLoad` has stored such a function, which refuses a pointer that it does not know.
    unsafe { core::mem::transmute::<usize, Free>(FREE.load(Relaxed))(pointer) }
}

/// With guards, each allocation has padding after it, lest an overrun land in the next one.
fn allocate(bytes: u64, real: impl Fn(u64) -> Status, result: impl Fn() -> u64) -> Status {
    let Some(driver) = Driver::get().filter(|_| bytes > 0) else { return real(bytes) };
    let gap = bytes.clamp(PAGE, 1 << 20).next_multiple_of(PAGE) + bytes.wrapping_neg() % PAGE;
    let mut padding = if driver.guards() { gap } else { 0 };
    let mut status = real(bytes.saturating_add(padding));
    // The guards must not be why memory runs out.
    if status != SUCCESS && driver.guards() {
        driver.release(log::EMPTY).for_each(|old| _ = really_free(old));
        (status, padding) = (real(bytes), 0);
    }
    if status == SUCCESS {
        driver.record(result(), bytes, padding);
    }
    status
}

/// With guards, freed memory is kept for a while, lest a stale pointer land in a new allocation.
extern "C" fn free(pointer: u64) -> Status {
    let Some(driver) = Driver::get() else { return really_free(pointer) };
    driver.record(pointer, 0, 0);
    if !driver.guards() || !driver.has_in_quarantine(pointer) {
        return really_free(pointer);
    }
    driver.release(log::TRIM).for_each(|old| _ = really_free(old));
    SUCCESS
}

/// HIP hints that a wait is to spin, which would take a core from the simulator.
unsafe extern "C" fn wait(signal: u64, condition: u32, value: i64, timeout: u64, _hint: u32) -> i64 {
    const HSA_WAIT_STATE_BLOCKED: u32 = 0;
    // SAFETY: `OnLoad` has stored such a function, and the caller answers for the arguments.
    unsafe {
        core::mem::transmute::<usize, Wait>(WAIT.load(Relaxed))(
            signal,
            condition,
            value,
            timeout,
            HSA_WAIT_STATE_BLOCKED,
        )
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
