//! Chooses addresses, and fills the memory there.
//!
//! Each mapping starts on a multiple of 64 GiB and takes at most half of that. So no 32-bit index reaches from one
//! buffer into another, and a stray address still tells which buffer it came from.

use std::io;
use std::sync::Arc;

use crate::amdgpu::object::CodeObject;
use crate::file::Contents;
use crate::model::{Address, Error, Region, RegionKind, Result};
use crate::sim::device::Device;
use crate::sim::memory::{Backing, Mapping, Source};

const STRIDE: u64 = 1 << 36;
const MAX_BYTES: u64 = STRIDE / 2;
/// Keeps the mappings away from small integers that are used as pointers.
const FIRST: u64 = 0x1000_0000_0000;
const MAX_MAPPINGS: usize = 1024;

pub struct Loader {
    pub device: Device,
}

impl Loader {
    /// The address of the next mapping.
    pub fn place(&self, name: &str, bytes: u64) -> Result<u64> {
        let count = self.device.memory().regions().len();
        if bytes > MAX_BYTES {
            let most = MAX_BYTES >> 30;
            return Err(Error::Input(format!("{name} needs {bytes} bytes; the limit is {most} GiB")));
        }
        if count == MAX_MAPPINGS {
            return Err(Error::Input(format!("no room for {name}: the limit is {MAX_MAPPINGS} buffers")));
        }
        Ok(FIRST + count as u64 * STRIDE)
    }

    fn map_backed(&mut self, name: String, kind: RegionKind, bytes: u64, backing: Backing) -> Result<u64> {
        let start = self.place(&name, bytes)?;
        let region = Region { name, range: start..start + bytes, kind };
        self.device.map(Mapping { region, writable: true, executable: kind == RegionKind::Code, backing })?;
        Ok(start)
    }

    /// Maps writable zeros and returns their address. They cost nothing until they are written.
    pub fn map(&mut self, name: impl Into<String>, kind: RegionKind, bytes: u64) -> Result<u64> {
        self.map_backed(name.into(), kind, bytes, Backing::Zeros)
    }

    /// Zeros follow the contents, of which only the pages that waves touch are read.
    pub fn map_contents(
        &mut self,
        name: &str,
        kind: RegionKind,
        bytes: u64,
        contents: Contents,
    ) -> Result<u64> {
        let backing = if contents.len() == 0 { Backing::Zeros } else { Backing::Source(Arc::new(contents)) };
        self.map_backed(name.into(), kind, bytes, backing)
    }

    /// Maps bytes that waves cannot write.
    pub fn map_constant(&mut self, name: &str, bytes: &[u8]) -> Result<u64> {
        let start = self.map(name, RegionKind::Data, bytes.len() as u64)?;
        self.write(start, bytes)?;
        self.device.protect(start, 0..0);
        Ok(start)
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.device.write(Address::global(address), bytes)
    }

    /// Puts a code object's segments into one mapping, and returns its load bias.
    pub fn load(&mut self, name: &str, object: &Arc<CodeObject>) -> Result<u64> {
        let size = object.segments(0)?.last().map_or(0, |segment| segment.address + segment.size);
        let load_bias = self.map(name, RegionKind::Code, size)?;
        let mut writable = std::ops::Range { start: u64::MAX, end: 0 };
        for segment in object.segments(load_bias)? {
            self.write(segment.address, &segment.bytes)?;
            if segment.writable {
                writable = writable.start.min(segment.address)..segment.address + segment.size;
            }
        }
        for [pointer, value] in object.managed_variables() {
            self.write(load_bias.wrapping_add(pointer), &load_bias.wrapping_add(value).to_le_bytes())?;
        }
        self.device.protect(load_bias, writable);
        self.device.load_code(name.into(), load_bias, object.clone());
        Ok(load_bias)
    }
}

impl Source for Contents {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (held, zeros) = buffer.split_at_mut(buffer.len().min(self.len().saturating_sub(offset) as usize));
        zeros.fill(0);
        if held.is_empty() { Ok(()) } else { Contents::read_at(self, offset, held) }
    }
}
