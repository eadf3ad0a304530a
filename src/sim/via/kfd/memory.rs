//! The address spaces of the simulated process and of its debugger, as the driver's clients.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use crate::os::{Errno, SysResult};
use crate::sim::kmd::Client;

#[derive(Default)]
pub struct AddressSpace {
    /// Each with whether it maps a device.
    mappings: Mutex<BTreeMap<u64, (Vec<u8>, bool)>>,
    pub has_ended: AtomicBool,
    /// A debugger's: the process that it traces, and its one pipe.
    pub tracee: OnceLock<Arc<Self>>,
    pub pipe: Pipe,
}

/// Counts the bytes in it.
#[derive(Clone, Default)]
pub struct Pipe(pub Arc<AtomicUsize>);

impl AddressSpace {
    pub fn mappings(&self) -> MutexGuard<'_, BTreeMap<u64, (Vec<u8>, bool)>> {
        self.mappings.lock().expect("nothing panics under this lock")
    }

    pub fn map(&self, address: u64, bytes: Vec<u8>, device: bool) {
        self.mappings().insert(address, (bytes, device));
    }

    /// Up to `length` bytes, or none if they are not mapped.
    pub fn at(&self, address: u64, length: usize) -> Vec<u8> {
        let mappings = self.mappings();
        let mapping = mappings.range(..=address).next_back();
        let rest = mapping.and_then(|(start, (bytes, _))| bytes.get((address - start) as usize..));
        rest.map_or(Vec::new(), |rest| rest[..length.min(rest.len())].into())
    }

    /// For memory that is known to be mapped.
    pub fn put(&self, address: u64, bytes: &[u8]) {
        self.write(address, bytes).expect("the process has mapped it");
    }

    /// The first ranges, as long as `get_user_pages` can pin them.
    pub fn pinned<'a>(&self, ranges: &'a [Range<u64>]) -> SysResult<&'a [Range<u64>]> {
        if ranges.len() > 1024 {
            return Err(Errno::EINVAL);
        }
        let mappings = self.mappings();
        let is_plain = |range: &&Range<u64>| {
            let mapping = mappings.range(..=range.start).next_back();
            mapping.is_some_and(|(start, (bytes, device))| !device && range.end <= start + bytes.len() as u64)
        };
        let plain = &ranges[..ranges.iter().take_while(is_plain).count()];
        if plain.is_empty() { Err(Errno::EFAULT) } else { Ok(plain) }
    }
}

impl Client for AddressSpace {
    fn name_call(&self, frames: &[u64]) -> crate::sim::memory::Name {
        Arc::new(format!("the call from {frames:#x?}"))
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        let bytes = self.at(address, buffer.len());
        (bytes.len() == buffer.len()).then(|| buffer.copy_from_slice(&bytes)).ok_or(Errno::EFAULT)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> SysResult<()> {
        let mut mappings = self.mappings();
        let mapping = mappings.range_mut(..=address).next_back();
        let place = mapping
            .and_then(|(start, (all, _))| all.get_mut((address - start) as usize..)?.get_mut(..bytes.len()));
        place.map(|place| place.copy_from_slice(bytes)).ok_or(Errno::EFAULT)
    }

    fn exists(&self) -> bool {
        !self.has_ended.load(Relaxed)
    }

    fn has_open(&self, _: i32, _: &File) -> bool {
        false
    }

    fn awaits_other_things(&self) -> bool {
        false
    }

    fn tracee(&self, _: i32) -> SysResult<Arc<dyn Client>> {
        Ok(self.tracee.get().ok_or(Errno::EPERM)?.clone())
    }

    fn pipe(&self, _: i32) -> SysResult<Box<dyn Write + Send>> {
        Ok(Box::new(self.pipe.clone()))
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.fetch_add(bytes.len(), Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
