//! A process's GPU memory.
//!
//! VRAM and GTT are ranges of one sparse file, which the process is given as `/dev/kfd` and as each render node. So
//! its `mmap` needs no interception, and an allocation costs only the pages that are touched.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::client::Client;
use super::topology::{VRAM_BYTES, system_memory_bytes};
use super::uapi::{self, Allocate, Apertures};
use crate::model::{PRIVATE_APERTURE, Region, RegionKind, SHARED_APERTURE};
use crate::os::{Errno, SysResult};
use crate::sim::device::Device;
use crate::sim::memory::{Backing, Mapping, SharedPages, Userptr};

/// The addresses that a process may map.
pub const GPUVM: Range<u64> = 0x1_0000..1 << 47;
pub const PAGE: u64 = 4096;
/// Offsets in the file are never reused, so that a stale mapping of the process cannot reach a new allocation.
const ALLOCATIONS: Range<u64> = 1 << 40..1 << 60;

/// Where the pages that no allocation holds are in the file. ROCm 5.2 drops the low half of these offsets.
pub const EVENT_PAGE_OFFSET: u64 = 1 << 32;

pub fn doorbells_offset(gpu_index: u32) -> u64 {
    u64::from(2 + gpu_index) << 32
}

pub fn apertures(gpu_id: u32) -> Apertures {
    const APERTURE_BYTES: u64 = 1 << 32;
    Apertures {
        lds_base: SHARED_APERTURE,
        lds_limit: SHARED_APERTURE + APERTURE_BYTES - 1,
        scratch_base: PRIVATE_APERTURE,
        scratch_limit: PRIVATE_APERTURE + APERTURE_BYTES - 1,
        gpuvm_base: GPUVM.start,
        gpuvm_limit: GPUVM.end - 1,
        gpu_id,
        pad: 0,
    }
}

pub struct Vm {
    pub file: Arc<File>,
    next_offset: u64,
    /// By handle, which is also the offset in the file.
    allocations: BTreeMap<u64, Allocation>,
    /// The bytes taken from each GPU's VRAM, and from system memory, which is 0.
    used: BTreeMap<u32, u64>,
}

pub struct Allocation {
    pub range: Range<u64>,
    extent: Extent,
    flags: u32,
    /// A key of `Vm::used`.
    bank: u32,
    /// Where the process has it, if it is the process's own memory.
    userptr: Option<u64>,
    /// The GPUs to which it is mapped. They share one address space, so it is there while any has it.
    gpus: BTreeSet<u32>,
}

/// Who beside a running kernel can write to some memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    /// Nobody: it is the runtime's scratch, say.
    Private,
    /// A copy or another kernel, though HIP does not promise that a running kernel sees it.
    Device,
    Host,
}

impl Vm {
    pub fn new() -> SysResult<Self> {
        let file = memfd_create(c"wavestub-gpu", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        nix::unistd::ftruncate(&file, ALLOCATIONS.end as i64)?;
        // A process that shortened the file would kill us with SIGBUS.
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL))?;
        let (allocations, used) = Default::default();
        Ok(Self { file: Arc::new(file.into()), next_offset: ALLOCATIONS.start, allocations, used })
    }

    /// `bank` is a GPU's id, or 0 for system memory.
    pub fn available(&self, bank: u32) -> u64 {
        let size = if bank == 0 { system_memory_bytes() } else { VRAM_BYTES };
        size.saturating_sub(self.used.get(&bank).copied().unwrap_or(0))
    }

    pub fn allocate(&mut self, call: &mut Allocate, client: &dyn Client) -> SysResult<()> {
        const KINDS: u32 = uapi::MEMORY_VRAM
            | uapi::MEMORY_GTT
            | uapi::MEMORY_USERPTR
            | uapi::MEMORY_DOORBELL
            | uapi::MEMORY_MMIO;
        let userptr = (call.flags & uapi::MEMORY_USERPTR != 0).then_some(call.mmap_offset);
        if call.size == 0
            || call.flags & KINDS == 0
            || !(call.va_addr | userptr.unwrap_or(0)).is_multiple_of(PAGE)
        {
            return Err(Errno::EINVAL);
        }
        let bank = if call.flags & uapi::MEMORY_VRAM != 0 { call.gpu_id } else { 0 };
        if call.size > self.available(bank) {
            return Err(Errno::ENOMEM);
        }
        let size = call.size.next_multiple_of(PAGE);
        if call.va_addr > GPUVM.end - size {
            return Err(Errno::EINVAL);
        }
        for address in userptr.into_iter().flat_map(|start| [start, start.wrapping_add(size - 1)]) {
            client.read(address, &mut [0])?;
        }
        let extent = self.reserve(size)?;
        (call.handle, call.mmap_offset) = (extent.offset, extent.offset);
        *self.used.entry(bank).or_default() += size;
        let range = call.va_addr..call.va_addr + size;
        self.allocations.insert(
            call.handle,
            Allocation { range, extent, flags: call.flags, bank, userptr, gpus: [].into() },
        );
        Ok(())
    }

    pub fn free(&mut self, handle: u64, device: &mut Device) -> SysResult<()> {
        let allocation = self.allocations.remove(&handle).ok_or(Errno::EINVAL)?;
        if !allocation.gpus.is_empty() {
            device.unmap(allocation.range.clone());
        }
        *self.used.entry(allocation.bank).or_default() -= allocation.size();
        Ok(())
    }

    /// `bytes` is a whole number of pages.
    pub fn reserve(&mut self, bytes: u64) -> SysResult<Extent> {
        let offset = self.next_offset;
        self.next_offset =
            offset.checked_add(bytes).filter(|&end| end <= ALLOCATIONS.end).ok_or(Errno::ENOMEM)?;
        Ok(Extent { file: self.file.clone(), offset, bytes })
    }

    pub fn map(
        &mut self,
        handle: u64,
        gpu_id: u32,
        client: &Arc<dyn Client>,
        device: &mut Device,
    ) -> SysResult<()> {
        let allocation = self.allocations.get_mut(&handle).ok_or(Errno::EINVAL)?;
        if allocation.range.start < GPUVM.start {
            return Err(Errno::EINVAL);
        }
        if allocation.gpus.is_empty() {
            let backing = match allocation.userptr {
                Some(start) => userptr(client, start),
                None => {
                    allocation.extent.backing(0..allocation.size(), allocation.sharing() == Sharing::Host)?
                }
            };
            let region = Region {
                name: allocation.name().into(),
                range: allocation.range.clone(),
                kind: RegionKind::Data,
            };
            let [writable, executable] =
                [uapi::MEMORY_WRITABLE, uapi::MEMORY_EXECUTABLE].map(|flag| allocation.flags & flag != 0);
            device.map(Mapping { region, writable, executable, backing }).map_err(|_| Errno::EINVAL)?;
        }
        allocation.gpus.insert(gpu_id);
        Ok(())
    }

    pub fn unmap(&mut self, handle: u64, gpu_id: u32, device: &mut Device) -> SysResult<()> {
        let allocation = self.allocations.get_mut(&handle).ok_or(Errno::ENOMEM)?;
        if allocation.gpus.remove(&gpu_id) && allocation.gpus.is_empty() {
            device.unmap(allocation.range.clone());
        }
        Ok(())
    }

    /// ROCr maps host memory to a GPU only when asked, by when the program may have begun to fill it.
    pub fn mark_if_unmapped(&self, range: &Range<u64>) {
        let holds = |one: &&Allocation| one.range.start <= range.start && range.end <= one.range.end;
        let holder = self.allocations.values().find(holds);
        if let Some(holder) = holder.filter(|one| one.gpus.is_empty() && one.userptr.is_none())
            && let Ok(backing) = holder.extent.backing(0..holder.size(), true)
        {
            backing.mark_unfilled(range.start - holder.range.start..range.end - holder.range.start);
        }
    }

    pub fn mapped(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.values().filter(|allocation| !allocation.gpus.is_empty())
    }

    pub fn at(&self, address: u64) -> Option<&Allocation> {
        self.mapped().find(|allocation| allocation.range.contains(&address))
    }
}

impl Allocation {
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn sharing(&self) -> Sharing {
        if self.bank == 0 || self.flags & uapi::MEMORY_COHERENT != 0 {
            Sharing::Host
        } else if self.flags & uapi::MEMORY_PUBLIC != 0 {
            Sharing::Device
        } else {
            Sharing::Private
        }
    }

    fn name(&self) -> &'static str {
        match (self.userptr, self.bank) {
            (Some(_), _) => "registered host memory",
            (None, 0) => "host memory",
            _ => "device memory",
        }
    }
}

/// A range of the file. Dropping it frees the pages.
pub struct Extent {
    file: Arc<File>,
    pub offset: u64,
    bytes: u64,
}

impl Extent {
    /// For a range of whole pages within it.
    pub fn backing(&self, part: Range<u64>, coherent: bool) -> SysResult<Backing> {
        let (offset, bytes) = (self.offset + part.start, part.end - part.start);
        let map = SharedPages::new(&self.file, offset, bytes);
        Ok(Backing::Shared { map: map.map_err(|_| Errno::ENOMEM)?, offset: 0, coherent })
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> SysResult<()> {
        let fits = offset + bytes.len() as u64 <= self.bytes;
        (fits && self.file.write_all_at(bytes, self.offset + offset).is_ok())
            .then_some(())
            .ok_or(Errno::EINVAL)
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let _ = fallocate(&*self.file, punch, self.offset as i64, self.bytes as i64);
    }
}

pub fn userptr(client: &Arc<dyn Client>, start: u64) -> Backing {
    Backing::Userptr(Arc::new(HostPages { client: client.clone(), start }))
}

/// Ordinary memory of the process, which it has registered.
struct HostPages {
    client: Arc<dyn Client>,
    start: u64,
}

impl Userptr for HostPages {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        Ok(self.client.read(self.start + offset, buffer)?)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        Ok(self.client.write(self.start + offset, bytes)?)
    }
}
