//! Keeps the device's table of allocations in step with the program's buffers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::model::printable;
use crate::sim::device::Device;
use crate::sim::memory::Allocation;

#[derive(Default)]
pub struct Buffers {
    /// By handle.
    bound: BTreeMap<u64, Range<u64>>,
    names: BTreeMap<u64, String>,
}

impl Buffers {
    pub fn bind(&mut self, handle: u64, range: Range<u64>, device: &mut Device) {
        self.bound.insert(handle, range.clone());
        device.make_pool(range.start);
        self.publish(range, device);
    }

    /// An object may be named before it is bound, and may be of another kind.
    pub fn name(&mut self, handle: u64, name: String, device: &mut Device) {
        self.names.insert(handle, name);
        self.bound.get(&handle).inspect(|&range| self.publish(range.clone(), device));
    }

    pub fn destroy(&mut self, handle: u64, device: &mut Device) {
        let name = self.describe(handle);
        self.names.remove(&handle);
        let Some(range) = self.bound.remove(&handle) else { return };
        let merged = device.memory().allocations().at(range.start).map_or(range.clone(), Allocation::extent);
        device.add_allocation(Allocation {
            freed_by: Some(Arc::new("vkDestroyBuffer")),
            ..allocation(range, name)
        });
        self.publish(merged, device);
    }

    fn describe(&self, handle: u64) -> String {
        match self.names.get(&handle).filter(|name| !name.is_empty()) {
            Some(name) => format!("VkBuffer \"{}\"", printable(name)),
            None => format!("VkBuffer {handle:#x}"),
        }
    }

    /// Enters the buffers in a range. Those that share bytes count as one, since an address does not tell which it is for.
    fn publish(&self, changed: Range<u64>, device: &mut Device) {
        let mut sorted = Vec::from_iter(&self.bound);
        sorted.sort_by_key(|(_, range)| range.start);
        let mut groups: Vec<(Range<u64>, u64, bool)> = Vec::new();
        for (&handle, range) in sorted {
            match groups.last_mut().filter(|(last, ..)| range.start < last.end) {
                Some((last, _, has_aliases)) => (last.end, *has_aliases) = (last.end.max(range.end), true),
                None => groups.push((range.clone(), handle, false)),
            }
        }
        groups.retain(|(range, ..)| range.start < changed.end && changed.start < range.end);
        for (range, first, has_aliases) in groups {
            let name = self.describe(first) + if has_aliases { " with its aliases" } else { "" };
            device.add_allocation(allocation(range, name));
        }
    }
}

/// The program may have filled the memory before it bound the buffer.
fn allocation(range: Range<u64>, name: String) -> Allocation {
    Allocation { range, padding: 0, name: Arc::new(name), freed_by: None, unfilled: false }
}
