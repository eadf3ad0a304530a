//! Follows the runtime's list of code objects, so that the device has symbols for reports and debuggers.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::client::Client;
use crate::amdgpu::object::CodeObject;
use crate::amdgpu::process::{CodeSource, ListedCode, OBJECT_BYTES_LIMIT, ProcessMemory, RDebug};
use crate::model::{Error, Result, printable};
use crate::sim::device::Device;
use crate::sim::packets::Notice;

#[derive(Default)]
pub struct Loader {
    /// The address of the runtime's `r_debug`, or 0.
    pub r_debug: u64,
    listed: Vec<ListedCode>,
    /// The kernels that have been launched since code was last loaded.
    launched: BTreeSet<u64>,
}

impl Loader {
    pub fn hear(&mut self, notice: Notice, client: &dyn Client, device: &mut Device) {
        match notice {
            // ROCr invalidates the instruction caches whenever it has loaded code.
            Notice::CodeInvalidated => self.launched.clear(),
            Notice::Launching(registers) => self.before_launch(registers.program, client, device),
        }
    }

    /// Reading the list takes many system calls, so it is done only for a kernel's first launch.
    fn before_launch(&mut self, program: u64, client: &dyn Client, device: &mut Device) {
        if self.r_debug == 0 || self.launched.contains(&program) {
            return;
        }
        let memory = &mut Memory(client);
        let Ok(Some(list)) = RDebug::read(memory, self.r_debug).and_then(|debug| debug.list(memory)) else {
            return;
        };
        self.launched.insert(program);
        self.update(list, client, device);
    }

    pub fn update(&mut self, list: Vec<ListedCode>, client: &dyn Client, device: &mut Device) {
        for gone in self.listed.iter().filter(|listed| !list.contains(listed)) {
            device.unload_code(gone.load_bias);
        }
        for new in list.iter().filter(|listed| !self.listed.contains(listed)) {
            match read(&new.uri, client).and_then(|elf| CodeObject::parse(elf.into())) {
                Ok(object) => device.load_code(new.uri.clone(), new.load_bias, object),
                Err(error) => log::info!("no symbols for {}: {error}", printable(&new.uri)),
            }
        }
        self.listed = list;
    }
}

fn read(uri: &str, client: &dyn Client) -> Result<Vec<u8>> {
    match CodeSource::parse(uri)? {
        CodeSource::Memory(range) => Memory(client).read(range),
        CodeSource::File { path, offset, size } => {
            // Opening anything but a plain file could block.
            let rest = std::fs::metadata(&path)
                .ok()
                .filter(|file| file.is_file())
                .map(|file| file.len().saturating_sub(offset));
            let rest = rest.ok_or_else(|| Error::System("it is not a file".into()))?;
            let mut elf = vec![0; size.unwrap_or(OBJECT_BYTES_LIMIT).min(rest) as usize];
            let read = std::fs::File::open(&path).and_then(|file| file.read_exact_at(&mut elf, offset));
            read.map(|()| elf).map_err(|error| Error::System(error.to_string()))
        }
    }
}

struct Memory<'a>(&'a dyn Client);

impl ProcessMemory for Memory<'_> {
    fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        if self.0.read(range.start, &mut bytes).is_err() {
            // A name is read with room to spare, which may reach into a page that is not mapped.
            bytes.truncate(4096 - range.start as usize % 4096);
            self.0.read(range.start, &mut bytes).unwrap_or_else(|_| bytes.clear());
        }
        Ok(bytes)
    }
}
