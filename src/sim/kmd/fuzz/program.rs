//! The program and the GPU that the driver is given.

use std::io::Write;
use std::sync::{Arc, Mutex};

use crate::amdgpu::chip::Chip;
use crate::os::{Errno, SysResult};
use crate::sim::device::Config;
use crate::sim::kmd::client::Client;
use crate::sim::kmd::topology::Topology;
use crate::sim::memory::Name;

/// Where the one buffer is mapped, and its size.
pub const BUFFER: u64 = 0x1_0000;

/// A process whose memory starts at address 0. It is its own debugger.
#[derive(Clone)]
pub struct Flat(Arc<Mutex<Vec<u8>>>);

impl Flat {
    pub fn client(memory: Vec<u8>) -> Arc<dyn Client> {
        Arc::new(Self(Arc::new(memory.into())))
    }

    fn with(&self, address: u64, length: usize, access: impl FnOnce(&mut [u8])) -> SysResult<()> {
        let mut memory = self.0.lock().expect("nothing panics");
        memory
            .get_mut(address as usize..)
            .and_then(|rest| rest.get_mut(..length))
            .map(access)
            .ok_or(Errno::EFAULT)
    }
}

impl Client for Flat {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        self.with(address, buffer.len(), |bytes| buffer.copy_from_slice(bytes))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> SysResult<()> {
        self.with(address, bytes.len(), |place| place.copy_from_slice(bytes))
    }

    fn exists(&self) -> bool {
        true
    }

    fn has_open(&self, _: i32, _: &std::fs::File) -> bool {
        true
    }

    fn awaits_other_things(&self) -> bool {
        false
    }

    fn tracee(&self, _: i32) -> SysResult<Arc<dyn Client>> {
        Ok(Arc::new(self.clone()))
    }

    fn name_call(&self, _: &[u64]) -> Name {
        Arc::new("a call")
    }

    fn pipe(&self, _: i32) -> SysResult<Box<dyn Write + Send>> {
        Ok(Box::new(std::io::sink()))
    }
}

pub fn chip() -> &'static Chip {
    Chip::named("gfx1100").expect("regdb has it")
}

pub fn topology() -> Topology {
    Topology::new(chip(), 1).expect("the driver has this chip")
}

pub fn config() -> Config {
    Config { wave_slots: 32, ..Config::default() }
}

/// Often a handle, a count, a page or a mapped address, so that calls and packets get past their first check.
#[cfg(test)]
pub fn word() -> impl proptest::strategy::Strategy<Value = u32> {
    use proptest::prelude::*;
    let addresses = (0..32u32).prop_map(|page| page << 12);
    prop_oneof![8 => Just(0), 6 => 1..4u32, 2 => 0..600u32, 3 => addresses, 1 => Just(u32::MAX), 1 => any::<u32>()]
}
