//! The driver's side of `hook/`, a library in the program that tells of each allocation of the runtime.

mod log;

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use log::NUMBER;
use log::{Log, RECORDS};
use memmap2::{MmapOptions, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::client::Client;
use super::vm::{GPUVM, Vm};
use crate::os::{Errno, SysResult};
use crate::sim::check::{Checks, Kind};
use crate::sim::device::Device;
use crate::sim::memory::{Allocation, Name};

/// So much of what was freed last is kept from being used again.
const QUARANTINE_BYTES: u64 = 256 << 20;

/// Has the command's ROCr load the hook, which it can do for as long as the returned file is open.
pub fn offer(command: &mut Command) -> io::Result<File> {
    // A temporary folder may forbid executing.
    let mut file = File::from(memfd_create(c"wavestub-hook", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(include_bytes!(concat!(env!("OUT_DIR"), "/hook.so")))?;
    let mut tools = std::env::var_os("HSA_TOOLS_LIB").unwrap_or_default();
    let gap = if tools.is_empty() { "" } else { " " };
    tools.push(format!("{gap}/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
    command.env("HSA_TOOLS_LIB", tools);
    Ok(file)
}

pub struct Hook {
    log: MmapRaw,
    read: u64,
    options: u64,
    is_loaded: bool,
    /// By their frames.
    calls: HashMap<Vec<u64>, Name>,
    /// Oldest first.
    quarantine: VecDeque<Range<u64>>,
    quarantined_bytes: u64,
}

impl Hook {
    /// `file` is the driver's, for one process.
    pub fn new(file: &File, checks: Checks) -> io::Result<Self> {
        let log = MmapOptions::new().offset(log::OFFSET).len(size_of::<Log>()).map_raw(file)?;
        let option = |kind, bit| if checks.has(kind) { bit } else { 0 };
        let options = option(Kind::OutOfBounds, log::GUARDS) | option(Kind::Uninitialised, log::MARKS);
        let (calls, quarantine) = Default::default();
        let hook = Self { log, read: 0, options, is_loaded: false, calls, quarantine, quarantined_bytes: 0 };
        hook.log().options.store(options, Relaxed);
        Ok(hook)
    }

    /// True once, if a check depends on the hook and the runtime has not loaded it.
    pub fn is_missed(&mut self) -> bool {
        self.options != 0 && !std::mem::replace(&mut self.is_loaded, true)
    }

    #[allow(unsafe_code)]
    fn log(&self) -> &Log {
        // SAFETY: the mapping has that size and starts on a page, and a `Log` is atomics with any values.
        unsafe { &*self.log.as_ptr().cast() }
    }

    /// Puts the records that are new into the device's table.
    pub fn follow(&mut self, client: &dyn Client, vm: &Vm, device: &mut Device) {
        let written = self.log().written.load(Acquire);
        if written == self.read {
            return;
        }
        for number in self.read.max(written.saturating_sub(RECORDS as u64))..written {
            let record = &self.log().records[number as usize % RECORDS];
            let [address, bytes, padding] =
                [&record.address, &record.bytes, &record.padding].map(|one| one.load(Relaxed));
            let frames =
                record.frames.iter().map(|frame| frame.load(Relaxed)).take_while(|&frame| frame != 0);
            let frames = Vec::from_iter(frames);
            let name = self.calls.entry(frames).or_insert_with_key(|frames| client.name_call(frames)).clone();
            if bytes == 0 {
                self.free(address, name, device);
            } else if address.saturating_add(bytes).saturating_add(padding) <= GPUVM.end {
                let (range, unfilled) = (address..address + bytes, self.options & log::MARKS != 0);
                if unfilled {
                    vm.mark_if_unmapped(&range);
                }
                device.add_allocation(Allocation { range, padding, name, freed_by: None, unfilled });
            }
        }
        self.read = written;
        self.log().read.store(written, Release);
    }

    fn free(&mut self, address: u64, by: Name, device: &mut Device) {
        let live = device.memory().allocations().at(address).filter(|one| one.freed_by.is_none());
        let Some(extent) = live.map(Allocation::extent).filter(|extent| extent.start == address) else {
            return;
        };
        device.free_allocation(address, by);
        if self.options & log::GUARDS != 0 {
            self.quarantined_bytes += extent.end - extent.start;
            self.quarantine.push_back(extent);
        }
    }

    /// The ioctl, after `follow`.
    pub fn answer(&mut self, [operation, address]: &mut [u64; 2], device: &mut Device) -> SysResult<()> {
        self.is_loaded = true;
        // The last allocation to be freed stays, whatever its size.
        let is_full = self.quarantine.len() > 1 && self.quarantined_bytes > QUARANTINE_BYTES;
        let extent = match *operation {
            log::FIND => self.quarantine.iter().rfind(|extent| extent.start == *address).cloned(),
            log::READ_LOG => None,
            log::TRIM if !is_full => None,
            log::TRIM | log::EMPTY => self.quarantine.pop_front().inspect(|extent| {
                self.quarantined_bytes -= extent.end - extent.start;
                device.forget_allocations(extent.clone());
            }),
            _ => return Err(Errno::EINVAL),
        };
        *address = extent.map_or(0, |extent| extent.start);
        Ok(())
    }
}
