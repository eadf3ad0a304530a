//! Buffer objects, and where they are mapped. The source is `amdgpu_gem.c`.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::fence::{Fence, Status};
use super::uapi::{self, GemCreate, GemUserptr, GemVa};
use crate::model::{Region, RegionKind, canonical};
use crate::os::{Errno, SysResult};
use crate::sim::device::Device;
use crate::sim::kmd::client::Client;
use crate::sim::kmd::topology::{VRAM_BYTES, system_memory_bytes};
use crate::sim::kmd::vm::{self, Extent, GPUVM, PAGE, Sharing, Vm};
use crate::sim::memory::Mapping;

#[derive(Clone, Copy, PartialEq)]
pub enum Heap {
    Vram,
    Gtt,
}

impl Heap {
    pub fn bytes(self) -> u64 {
        if self == Self::Vram { VRAM_BYTES } else { system_memory_bytes() }
    }
}

pub struct Object {
    bytes: u64,
    heap: Heap,
    sharing: Sharing,
    pages: Pages,
}

enum Pages {
    File(Extent),
    /// The process's own, from this address.
    Userptr(u64),
}

impl Object {
    /// Its place in the file that the process maps.
    pub fn extent(&self) -> SysResult<&Extent> {
        match &self.pages {
            Pages::File(extent) => Ok(extent),
            Pages::Userptr(_) => Err(Errno::EPERM),
        }
    }
}

struct Binding {
    range: Range<u64>,
    writable: bool,
    object: Rc<Object>,
}

/// A change of the page tables.
enum Update {
    Map(Mapping),
    /// The object's pages last until this is done.
    Unmap(Binding),
}

#[derive(Default)]
pub struct Gem {
    handles: BTreeMap<u32, Rc<Object>>,
    last_handle: u32,
    /// As the process sees them, by address.
    bindings: BTreeMap<u64, Binding>,
    /// The jobs that were submitted before an unmapping still find the pages: RADV relies on that when it enlarges
    /// its scratch. So each update here waits for its fence, and for those before it.
    delayed: VecDeque<(Fence, Update)>,
}

impl Gem {
    pub fn used(&self, heap: Heap) -> u64 {
        self.handles.values().filter(|object| object.heap == heap).map(|object| object.bytes).sum()
    }

    pub fn get(&self, handle: u32) -> SysResult<&Rc<Object>> {
        self.handles.get(&handle).ok_or(Errno::ENOENT)
    }

    fn insert(&mut self, object: Object) -> u32 {
        self.last_handle += 1;
        self.handles.insert(self.last_handle, Rc::new(object));
        self.last_handle
    }

    pub fn create(&mut self, call: &GemCreate, vm: &mut Vm) -> SysResult<u32> {
        let heap = if call.domains & uapi::DOMAIN_VRAM != 0 { Heap::Vram } else { Heap::Gtt };
        match call.bo_size {
            0 => return Err(Errno::EINVAL),
            bytes if bytes > heap.bytes().saturating_sub(self.used(heap)) => return Err(Errno::ENOMEM),
            _ => {}
        }
        let bytes = call.bo_size.next_multiple_of(PAGE);
        // Vulkan does not promise that a running shader sees what the host writes.
        let sharing =
            if call.domain_flags & uapi::NO_CPU_ACCESS != 0 { Sharing::Private } else { Sharing::Device };
        Ok(self.insert(Object { bytes, heap, sharing, pages: Pages::File(vm.reserve(bytes)?) }))
    }

    pub fn register(&mut self, call: &mut GemUserptr, client: &dyn Client) -> SysResult<()> {
        if call.size == 0 || !(call.addr | call.size).is_multiple_of(PAGE) {
            return Err(Errno::EINVAL);
        }
        if call.size > Heap::Gtt.bytes() {
            return Err(Errno::ENOMEM);
        }
        [call.addr, call.addr.wrapping_add(call.size - 1)]
            .into_iter()
            .try_for_each(|at| client.read(at, &mut [0]))?;
        let pages = Pages::Userptr(call.addr);
        call.handle =
            self.insert(Object { bytes: call.size, heap: Heap::Gtt, sharing: Sharing::Device, pages });
        Ok(())
    }

    /// `busy` is the fence of all jobs so far, here and below.
    pub fn close(&mut self, handle: u32, busy: &Fence) -> SysResult<()> {
        let object = self.handles.remove(&handle).ok_or(Errno::EINVAL)?;
        let own = self.bindings.extract_if(.., |_, binding| Rc::ptr_eq(&binding.object, &object));
        self.delayed.extend(own.map(|(_, binding)| (busy.clone(), Update::Unmap(binding))));
        Ok(())
    }

    pub fn unmap(&mut self, call: &GemVa, busy: &Fence) -> SysResult<()> {
        let binding = self.bindings.remove(&canonical(call.va_address)).ok_or(Errno::ENOENT)?;
        self.delayed.push_back((busy.clone(), Update::Unmap(binding)));
        Ok(())
    }

    pub fn map(&mut self, call: &GemVa, client: &Arc<dyn Client>, device: &mut Device) -> SysResult<()> {
        let (object, start, offset) =
            (self.get(call.handle)?.clone(), canonical(call.va_address), call.offset_in_bo);
        let fits = offset.checked_add(call.map_size).is_some_and(|end| end <= object.bytes);
        if !fits
            || call.map_size == 0
            || start < GPUVM.start
            || !(start | offset | call.map_size).is_multiple_of(PAGE)
        {
            return Err(Errno::EINVAL);
        }
        let range = start..start + call.map_size;
        if self.bindings.range(..range.end).next_back().is_some_and(|(_, before)| before.range.end > start) {
            return Err(Errno::EINVAL);
        }
        let backing = match &object.pages {
            Pages::File(extent) => extent.backing(offset..offset + call.map_size, false)?,
            Pages::Userptr(address) => vm::userptr(client, address + offset),
        };
        let name = if object.heap == Heap::Vram { "device memory" } else { "host memory" };
        let region = Region { name: name.into(), range: range.clone(), kind: RegionKind::Data };
        let [writable, executable] =
            [uapi::PAGE_WRITEABLE, uapi::PAGE_EXECUTABLE].map(|flag| call.flags & flag != 0);
        let mapping = Mapping { region, writable, executable, backing };
        let is_in_the_way = |(_, update): &(Fence, Update)| matches!(update, Update::Unmap(old) if old.range.start < range.end && start < old.range.end);
        if self.delayed.iter().any(is_in_the_way) {
            let mut earlier = Fence::default();
            self.delayed.iter().for_each(|(fence, _)| earlier.merge(fence));
            self.delayed.push_back((earlier, Update::Map(mapping)));
        } else {
            device.map(mapping).map_err(|_| Errno::EINVAL)?;
        }
        // The buffers that were once here are no longer what an access means.
        device.forget_allocations(range.clone());
        self.bindings.insert(start, Binding { range, writable, object });
        Ok(())
    }

    /// What a new job must wait for, to find all that the process has mapped.
    pub fn mapped(&self) -> Fence {
        let last = self.delayed.iter().rfind(|(_, update)| matches!(update, Update::Map(_)));
        last.map(|(fence, _)| fence.clone()).unwrap_or_default()
    }

    /// Makes the updates that are due.
    pub fn update(&mut self, device: &mut Device) {
        while let Some((_, update)) =
            self.delayed.pop_front_if(|(fence, _)| fence.status() != Status::Pending)
        {
            match update {
                Update::Map(mapping) => device.map(mapping).unwrap_or_else(|error| log::warn!("{error}")),
                Update::Unmap(binding) => device.unmap(binding.range),
            }
        }
    }

    /// Takes every mapping out of the device.
    pub fn clear(&mut self, device: &mut Device) {
        self.update(device);
        self.bindings.values().for_each(|binding| device.unmap(binding.range.clone()));
    }

    fn at(&self, address: u64) -> Option<&Binding> {
        self.bindings
            .range(..=address)
            .next_back()
            .map(|(_, binding)| binding)
            .filter(|it| address < it.range.end)
    }

    pub fn sharing_at(&self, address: u64) -> Option<Sharing> {
        self.at(address).map(|binding| binding.object.sharing)
    }

    pub fn is_read_only(&self, address: u64) -> bool {
        self.at(address).is_some_and(|binding| !binding.writable)
    }
}
