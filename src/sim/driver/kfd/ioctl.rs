//! `/dev/kfd`, after `kfd_chardev.c`, `kfd_debug.c` and `kfd_device_queue_manager.c`. Fields go by their offsets.

use bytemuck::Pod;

use super::process;
use super::{Amdkfd, GPU_ID, Node, PID, asic, save};
use crate::model::{Address, Watch, WatchKind};
use crate::os::{Errno, Fd, Pointee, SysResult};

/// Exception code n is bit n - 1.
pub mod code {
    pub const WAVE_ABORT: u64 = 0x1;
    pub const WAVE_TRAP: u64 = 0x2;
    pub const WAVE_ILLEGAL_INSTRUCTION: u64 = 0x8;
    pub const WAVE_MEMORY_VIOLATION: u64 = 0x10;
    pub const WAVE_APERTURE_VIOLATION: u64 = 0x20;
    pub const QUEUE_NEW: u64 = 0x4000_0000;
    pub const DEVICE_MEMORY_VIOLATION: u64 = 0x1_0000_0000;
    pub const PROCESS_RUNTIME: u64 = 0x8000_0000_0000;
}

const QUEUE_ID: u32 = 9;
/// More than a debugger is likely to leave room for at first.
const SDMA_QUEUES: u32 = 9;

#[derive(Default)]
pub struct Debug {
    subscribed: u64,
    /// The bytes in the pipe.
    pub unread: usize,
    /// Those of the device and of the process.
    exceptions: u64,
    /// Only the first is kept until it is cleared.
    fault_page: Option<u64>,
    watches: [Option<Watch>; 4],
    pub launch_watching: bool,
    pub precise: bool,
}

impl Debug {
    pub fn notify(&mut self, exception: u64) {
        self.unread += usize::from(self.subscribed & exception != 0);
    }

    pub fn raise(&mut self, exception: u64) {
        self.exceptions |= exception;
        self.notify(exception);
    }

    pub fn page_fault(&mut self, page: u64) {
        self.fault_page.get_or_insert(page);
        self.raise(code::DEVICE_MEMORY_VIOLATION);
    }

    /// Which register holds the machine's watch with this index.
    pub fn watch_number(&self, index: usize) -> Option<usize> {
        (0..4).filter(|&number| self.watches[number].is_some()).nth(index)
    }
}

/// An ioctl's argument, and the one buffer that it points to.
struct Arguments<'a> {
    bytes: &'a mut [u8],
    pointee: Option<&'a mut Pointee>,
}

impl Arguments<'_> {
    fn get<T: Pod>(&self, at: usize) -> T {
        bytemuck::pod_read_unaligned(&self.bytes[at..at + size_of::<T>()])
    }

    fn set<T: Pod>(&mut self, at: usize, value: T) {
        self.bytes[at..at + size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    }

    fn user(&mut self, pointer: usize, length: usize) -> SysResult<&mut [u8]> {
        let pointee = self.pointee.as_mut().filter(|pointee| pointee.at == pointer).ok_or(Errno::EFAULT)?;
        pointee.bytes.get_mut(..length).ok_or(Errno::EFAULT)
    }

    /// Copies as much as the size at `size` allows, and puts the whole size there.
    fn copy_out(&mut self, pointer: usize, size: usize, bytes: &[u8]) -> SysResult<i64> {
        let length = bytes.len().min(self.get::<u32>(size) as usize);
        self.user(pointer, length)?.copy_from_slice(&bytes[..length]);
        self.set(size, bytes.len() as u32);
        Ok(0)
    }

    /// Returns how many entries there was room for.
    fn snapshot(&mut self, entries: &[Vec<u8>]) -> SysResult<usize> {
        let (room, stride) = (self.get::<u32>(24) as usize, self.get::<u32>(28) as usize);
        if stride == 0 {
            return Err(Errno::EINVAL);
        }
        let taken = room.min(entries.len());
        for (slot, entry) in self.user(16, taken * stride)?.chunks_mut(stride).zip(entries) {
            slot.iter_mut().zip(entry).for_each(|(to, from)| *to = *from);
        }
        self.set(24, entries.len() as u32);
        self.set(28, stride.min(entries.first().map_or(stride, Vec::len)) as u32);
        Ok(taken)
    }
}

impl Amdkfd {
    pub(super) fn kfd_ioctl(
        &mut self,
        request: u32,
        bytes: &mut [u8],
        pointee: Option<&mut Pointee>,
    ) -> SysResult<i64> {
        let mut arguments = Arguments { bytes, pointee };
        match (request, arguments.bytes.len()) {
            (0x8008_4b01, 8) => {
                arguments.set(0, [1u32, 17]);
                Ok(0)
            }
            (0xc020_4b26, 32) => self.debug_trap(&mut arguments),
            _ => Err(Errno::ENOTTY),
        }
    }

    fn debug_trap(&mut self, arguments: &mut Arguments) -> SysResult<i64> {
        let op: u32 = arguments.get(4);
        if arguments.get::<i32>(0) != PID || !self.process.has_memory() {
            return Err(Errno::ESRCH);
        }
        if !self.process.is_traced() {
            return Err(Errno::EPERM);
        }
        if op == 0 {
            return self.enable(arguments);
        }
        let runtime = self.runtime_info();
        let debug = self.debug.as_mut().ok_or(Errno::EINVAL)?;
        if matches!(op, 4..=10) && !self.process.runtime_is_enabled() {
            return Err(Errno::EPERM);
        }
        match op {
            1 => {
                self.deactivate();
                (self.debug, self.queue.exceptions) = (None, 0);
            }
            2 => self.send_to_runtime(arguments)?,
            4 => {
                // gfx10 takes nothing but the OR of the watch bit.
                let [mode, enable, requested]: [u32; 3] = arguments.get(8);
                if mode != 0 || requested & !0x80 != 0 {
                    return Err(Errno::EACCES);
                }
                debug.launch_watching = enable & requested != 0;
            }
            5 => match arguments.get::<u32>(8) {
                mode @ (0 | 1) => self.machine.launch_halted = mode == 1,
                _ => return Err(Errno::EINVAL),
            },
            6 | 7 => return self.suspend_or_resume(op == 6, arguments),
            8 | 9 => self.change_watch(op == 8, arguments)?,
            10 if arguments.get::<u32>(8) & !u32::from(self.asic.precise_memory) != 0 => {
                return Err(Errno::EACCES);
            }
            10 => {
                debug.precise = arguments.get::<u32>(8) != 0;
                // gfx11 and gfx12 offer the mode, and hang in it at the first `s_clause`.
                self.hung |= debug.precise && self.asic.fine_tmpring;
                arguments.set(8, 0u32);
            }
            11 => {
                let device = debug.exceptions & code::DEVICE_MEMORY_VIOLATION;
                let sources = [
                    (self.queue.exceptions, [GPU_ID, QUEUE_ID]),
                    (device, [GPU_ID, 0]),
                    (debug.exceptions, [0, 0]),
                ];
                let (raised, ids) = sources
                    .into_iter()
                    .find(|(raised, _)| raised & debug.subscribed != 0)
                    .ok_or(Errno::EAGAIN)?;
                let cleared = raised & arguments.get::<u64>(8);
                self.queue.exceptions &= !cleared;
                debug.exceptions &= !cleared;
                arguments.set(8, raised);
                arguments.set(16, ids);
            }
            12 => {
                let [source, number, clear]: [u32; 3] = arguments.get(20);
                let (exception, info) = match (number, debug.fault_page) {
                    (48, _) => (code::PROCESS_RUNTIME, runtime),
                    (33, page) if source == GPU_ID => {
                        let info = page.map(|page| entry(&[1, 0, page], &[GPU_ID, 0]));
                        (
                            code::DEVICE_MEMORY_VIOLATION,
                            info.filter(|_| self.setup.fault_address).unwrap_or_default(),
                        )
                    }
                    _ => return Err(Errno::EINVAL),
                };
                if debug.exceptions & exception == 0 {
                    return Err(Errno::ENODATA);
                }
                if clear != 0 {
                    debug.exceptions &= !exception;
                    debug.fault_page.take_if(|_| number == 33);
                }
                return arguments.copy_out(8, 16, &info);
            }
            13 => {
                let queues = self.queue_entries();
                if arguments.snapshot(&queues)? == queues.len() {
                    self.queue.exceptions &= !arguments.get::<u64>(8);
                }
            }
            14 => _ = arguments.snapshot(&[self.device_entry()])?,
            _ => return Err(Errno::EINVAL),
        }
        Ok(0)
    }

    fn enable(&mut self, arguments: &mut Arguments) -> SysResult<i64> {
        if self.debug.is_some() {
            return Err(Errno::EALREADY);
        }
        if self.nodes.get(&Fd(arguments.get(28))) != Some(&Node::Pipe) {
            return Err(Errno::EBADF);
        }
        arguments.copy_out(16, 24, &self.runtime_info())?;
        self.debug = Some(Debug { subscribed: arguments.get(8), ..Debug::default() });
        Ok(0)
    }

    /// Halted waves stay halted.
    pub(super) fn deactivate(&mut self) {
        self.resume();
        self.machine.launch_halted = false;
        self.machine.watches.clear();
        if let Some(debug) = &mut self.debug {
            (debug.watches, debug.launch_watching) = Default::default();
        }
    }

    fn send_to_runtime(&mut self, arguments: &Arguments) -> SysResult<()> {
        let (exceptions, [gpu_id, queue_id]): (u64, [u32; 2]) = (arguments.get(8), arguments.get(16));
        if exceptions & code::DEVICE_MEMORY_VIOLATION != 0 && gpu_id != GPU_ID {
            return Err(Errno::ENODEV);
        }
        if exceptions & 0x3f != 0 && queue_id != QUEUE_ID {
            return Err(Errno::EFAULT);
        }
        let has_fault = self.debug.as_ref().is_some_and(|debug| debug.fault_page.is_some());
        self.false_page_fault |= exceptions & code::DEVICE_MEMORY_VIOLATION != 0 && !has_fault;
        if exceptions & code::PROCESS_RUNTIME != 0 {
            self.process.wake_runtime();
        }
        if exceptions & !code::PROCESS_RUNTIME != 0 {
            self.abort();
        }
        Ok(())
    }

    fn suspend_or_resume(&mut self, suspend: bool, arguments: &mut Arguments) -> SysResult<i64> {
        let (pointer, clear) = if suspend { (16, arguments.get(8)) } else { (8, 0u64) };
        let count: u32 = arguments.get(pointer + 8);
        let mut done = 0;
        for id in arguments.user(pointer, 4 * count as usize)?.as_chunks_mut().0 {
            let is_new = self.queue.exceptions & code::QUEUE_NEW != 0;
            if u32::from_le_bytes(*id) != QUEUE_ID || !self.queue.exists || suspend && is_new {
                id[3] |= 0x80;
            } else if self.hung {
                id[3] |= 0x40;
            } else {
                if suspend {
                    self.suspend()
                } else {
                    self.resume()
                }
                self.queue.exceptions &= !clear;
                done += 1;
            }
        }
        Ok(done)
    }

    fn change_watch(&mut self, set: bool, arguments: &mut Arguments) -> SysResult<()> {
        let watches = &mut self.debug.as_mut().ok_or(Errno::EINVAL)?.watches;
        let [gpu_id, id]: [u32; 2] = arguments.get(if set { 24 } else { 8 });
        if gpu_id != GPU_ID {
            return Err(Errno::ENODEV);
        }
        if set {
            let (address, [mode, mask]): (u64, [u32; 2]) = (arguments.get(8), arguments.get(16));
            let free = watches.iter().position(Option::is_none).ok_or(Errno::ENOMEM)?;
            let kind =
                [WatchKind::Read, WatchKind::Write, WatchKind::Write, WatchKind::Access][mode as usize % 4];
            let ignored = u64::from(!mask) | ((1 << (self.asic.debug_prop & 15)) - 1);
            watches[free] =
                Some(Watch { address: Address::global(address & !ignored), bytes: ignored + 1, kind });
            arguments.set(28, free as u32);
        } else {
            watches.get_mut(id as usize).and_then(Option::take).ok_or(Errno::EINVAL)?;
        }
        self.machine.watches = watches.iter().flatten().copied().collect();
        Ok(())
    }

    pub(super) fn runtime_info(&self) -> Vec<u8> {
        match self.process.runtime_is_enabled() {
            true => entry(
                &[process::R_DEBUG],
                &[1 + u32::from(self.setup.cu_mask), (!self.setup.junk_ttmps).into()],
            ),
            false => entry(&[0], &[0, 0]),
        }
    }

    pub(super) fn queue_entries(&self) -> Vec<Vec<u8>> {
        let sdma = (0..SDMA_QUEUES).map(|id| entry(&[0; 5], &[id, GPU_ID, 4096, 1, 0, 0]));
        let ring = self.machine.dispatch().registers.packet.map_or(0, |packet| packet.address);
        let addresses =
            [self.queue.exceptions, ring, process::READ_POINTER - 72, process::READ_POINTER, self.area.base];
        let compute = entry(&addresses, &[QUEUE_ID, GPU_ID, 4096, 2, self.area.bytes as u32, 0]);
        sdma.chain([compute]).filter(|_| self.queue.exists).collect()
    }

    pub(super) fn device_entry(&self) -> Vec<u8> {
        let apertures =
            [0, 1 << 48, (1 << 48) + 0xffff_ffff, 2 << 48, (2 << 48) + 0xffff_ffff, 0x1_0000, (1 << 47) - 1];
        let (version, asic) = (asic::target_version(self.machine.chip()), self.asic);
        let identity = [GPU_ID, 0x300, 0x1002, 0x687f, 0xc1, 0x1002, 0xb36, 469, version];
        let shape = [256, 10, 2 * save::ENGINES, 2, asic.xccs, asic.capability(), asic.debug_prop];
        entry(&apertures, &[&identity[..], &shape].concat())
    }
}

/// A struct of 64-bit fields and then 32-bit ones.
fn entry(longs: &[u64], words: &[u32]) -> Vec<u8> {
    [bytemuck::cast_slice::<_, u8>(longs), bytemuck::cast_slice(words)].concat()
}
