//! The code objects that the runtime has loaded.

use std::sync::Arc;

use crate::amdgpu::process::{CodeSource, ListedCode, OBJECT_BYTES_LIMIT, ProcessMemory};
use crate::model::{Error, LoadedCode, Result, printable};
use crate::os::kfd::DeviceEntry;
use crate::os::memory::Memory;
use crate::os::{Sys, failed};

const CHUNK: u64 = 16 << 20;
/// The offset in an ELF64 file of the low byte of `e_flags`.
const EF_AMDGPU_MACH: usize = 48;

#[derive(Default)]
pub struct Code {
    /// Each with its ELF, unless that cannot be read or is for a GPU that we leave alone.
    listed: Vec<(ListedCode, Option<Arc<[u8]>>)>,
    /// The machine numbers of those GPUs. Our breakpoints would be other instructions to them.
    foreign: Vec<u8>,
}

impl Code {
    /// Leaves out the code objects for these GPUs.
    pub fn without(devices: &[DeviceEntry]) -> Self {
        let foreign = devices.iter().filter_map(|device| Some(device.chip().ok()?.mach)).collect();
        Self { listed: Vec::new(), foreign }
    }

    pub fn loaded(&self) -> Vec<LoadedCode> {
        let loaded = |(listed, elf): &(ListedCode, Option<Arc<[u8]>>)| {
            Some(LoadedCode { name: listed.uri.clone(), load_bias: listed.load_bias, elf: elf.clone()? })
        };
        self.listed.iter().filter_map(loaded).collect()
    }

    pub fn clear(&mut self) {
        self.listed.clear();
    }

    /// Reads the objects that are new in `list`. True if anything has changed.
    pub fn update(&mut self, list: Vec<ListedCode>, sys: &Sys, pid: i32, memory: &mut Memory) -> bool {
        if list.iter().eq(self.listed.iter().map(|(listed, _)| listed)) {
            return false;
        }
        let with_elf = |listed: ListedCode| {
            let elf = match self.listed.iter().find(|(old, _)| *old == listed) {
                Some((_, elf)) => elf.clone(),
                None => read(&listed.uri, sys, pid, memory)
                    .inspect_err(|error| log::warn!("no symbols for {}: {error}", printable(&listed.uri)))
                    .ok()
                    .filter(|elf| elf.get(EF_AMDGPU_MACH).is_some_and(|mach| !self.foreign.contains(mach)))
                    .map(Arc::from),
            };
            (listed, elf)
        };
        self.listed = list.into_iter().map(with_elf).collect();
        true
    }
}

fn read(uri: &str, sys: &Sys, pid: i32, memory: &mut Memory) -> Result<Vec<u8>> {
    let (bytes, size) = match CodeSource::parse(uri)? {
        CodeSource::Memory(range) => (memory.read(range.clone())?, Some(range.end - range.start)),
        CodeSource::File { path, offset, size } => {
            // The process may be in a container, with other files than ours.
            let file = sys.open(&format!("/proc/{pid}/root{path}"), false).map_err(failed("open it"))?;
            let mut bytes = Vec::new();
            loop {
                let length = CHUNK.min(size.unwrap_or(OBJECT_BYTES_LIMIT) - bytes.len() as u64);
                let at = offset.saturating_add(bytes.len() as u64);
                let chunk = file.read_at(at, length as usize).map_err(failed("read it"))?;
                if chunk.is_empty() {
                    break (bytes, size);
                }
                bytes.extend(chunk);
            }
        }
    };
    if size.is_some_and(|size| size != bytes.len() as u64) {
        return Err(Error::System("it has changed since it was loaded".into()));
    }
    Ok(bytes)
}
