//! The hook's line to the simulated driver.

use core::ffi::{c_char, c_int, c_ulong};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64};

use crate::log::{self, FRAMES, Log, RECORDS};

const O_RDWR_CLOEXEC: c_int = 0o2_000_002;
const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;
const EINTR: c_int = 4;

/// Room for a `pthread_mutex_t`, which starts as zeros.
type Mutex = [AtomicU64; 8];

unsafe extern "C" {
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn mmap(address: usize, bytes: usize, protection: c_int, flags: c_int, file: c_int, at: u64) -> *mut Log;
    fn ioctl(file: c_int, request: c_ulong, ...) -> c_int;
    fn backtrace(frames: *mut u64, room: c_int) -> c_int;
    fn __errno_location() -> *const c_int;
    safe fn getpid() -> c_int;
    safe fn pthread_mutex_lock(mutex: &Mutex) -> c_int;
    safe fn pthread_mutex_unlock(mutex: &Mutex) -> c_int;
}

static LOG: AtomicPtr<Log> = AtomicPtr::new(core::ptr::null_mut());
static KFD: AtomicI32 = AtomicI32::new(-1);
/// The process that the log is of. A forked child must leave it alone.
static OWNER: AtomicI32 = AtomicI32::new(0);
static WRITER: Mutex = [const { AtomicU64::new(0) }; _];

#[derive(Clone, Copy)]
pub struct Driver(&'static Log);

impl Driver {
    /// `None` if `/dev/kfd` is not wavestub's.
    pub fn connect() -> Option<Self> {
        // SAFETY: the path is a C string.
        KFD.store(unsafe { open(c"/dev/kfd".as_ptr(), O_RDWR_CLOEXEC) }, Relaxed);
        call(log::READ_LOG, 0)?;
        // SAFETY: Linux chooses an address that is free.
        let log =
            unsafe { mmap(0, size_of::<Log>(), PROT_READ_WRITE, MAP_SHARED, KFD.load(Relaxed), log::OFFSET) };
        if log as isize != -1 {
            LOG.store(log, Relaxed);
            OWNER.store(getpid(), Release);
        }
        Self::get()
    }

    pub fn get() -> Option<Self> {
        // SAFETY: `connect` has mapped the log for good before it named an owner.
        (OWNER.load(Acquire) == getpid()).then(|| Self(unsafe { &*LOG.load(Relaxed) }))
    }

    pub fn guards(self) -> bool {
        self.0.options.load(Relaxed) & log::GUARDS != 0
    }

    /// No bytes mean that `address` is being freed.
    pub fn record(self, address: u64, bytes: u64, padding: u64) {
        let (log, mut frames) = (self.0, [0; FRAMES]);
        // SAFETY: `frames` has room for so many.
        unsafe { backtrace(frames.as_mut_ptr(), FRAMES as c_int) };
        pthread_mutex_lock(&WRITER);
        let number = log.written.load(Relaxed);
        let record = &log.records[number as usize % RECORDS];
        let places = [&record.address, &record.bytes, &record.padding].into_iter().chain(&record.frames);
        let values = [address, bytes, padding].into_iter().chain(frames);
        places.zip(values).for_each(|(place, value)| place.store(value, Relaxed));
        log.written.store(number + 1, Release);
        let is_full = number + 1 - log.read.load(Acquire) >= RECORDS as u64;
        if is_full || bytes > 0 && log.options.load(Relaxed) & log::MARKS != 0 {
            call(log::READ_LOG, 0);
        }
        pthread_mutex_unlock(&WRITER);
    }

    pub fn has_in_quarantine(self, address: u64) -> bool {
        call(log::FIND, address).is_some_and(|found| found != 0)
    }

    /// The allocations that leave the quarantine by `log::TRIM` or `log::EMPTY`.
    pub fn release(self, operation: u64) -> impl Iterator<Item = u64> {
        core::iter::from_fn(move || call(operation, 0).filter(|&address| address != 0))
    }
}

fn call(operation: u64, address: u64) -> Option<u64> {
    let mut argument = [operation, address];
    // SAFETY: the request states the size of `argument`, and each thread has its `errno`.
    unsafe {
        while ioctl(KFD.load(Relaxed), log::REQUEST.into(), &raw mut argument) != 0 {
            if *__errno_location() != EINTR {
                return None;
            }
        }
    }
    Some(argument[1])
}
