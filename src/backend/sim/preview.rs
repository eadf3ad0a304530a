//! Shows a client the kernels in a program's file before its runtime loads them.
//!
//! A client that knows only the host's code moves a breakpoint on a kernel's line down to the next line of the host.
//! So each code object is listed from the start, at an address where nothing runs, until the real one is there.

use std::fs::File;
use std::path::Path;

use object::{Object, ObjectSection};

use crate::amdgpu::object::extract;
use crate::model::{Address, LoadedCode, Region, RegionKind, Result};
use crate::sim::Device;
use crate::sim::kmd::Topology;
use crate::sim::memory::{Backing, Mapping};

/// Linux maps nothing so low unless it is asked to, and AddressSanitizer keeps this range empty.
const FIRST_ADDRESS: u64 = 1 << 40;

#[derive(Default)]
pub struct Previews {
    /// The load bias of each that is still listed.
    listed: Vec<u64>,
    /// How much of the addresses has been used.
    used: u64,
}

impl Previews {
    /// Lists the kernels of the program that the process has just become, in place of an earlier one's.
    pub fn show(&mut self, pid: i32, device: &mut Device) -> Result<()> {
        self.listed.drain(..).for_each(|bias| device.unload_code(bias));
        let code = offloaded_code(Path::new(&format!("/proc/{pid}/exe")));
        let objects = code.and_then(|code| extract(&code, Some(&Topology::target_id(device.chip()))).ok());
        for object in objects.into_iter().flatten() {
            let bias = FIRST_ADDRESS + self.used;
            let segments = object.segments(bias).unwrap_or_default();
            let Some(end) = segments.last().map(|segment| segment.address + segment.size) else { continue };
            let name = "code that is not loaded yet";
            let region = Region { name: name.into(), range: bias..end, kind: RegionKind::Code };
            device.map(Mapping { region, writable: false, executable: false, backing: Backing::Zeros })?;
            segments
                .iter()
                .try_for_each(|segment| device.write(Address::global(segment.address), &segment.bytes))?;
            device.load_code(name.into(), bias, object);
            self.listed.push(bias);
            self.used = (end + 1 - FIRST_ADDRESS).next_multiple_of(1 << 32);
        }
        Ok(())
    }

    /// Their memory stays, since the client has yet to remove its breakpoints from it.
    pub fn withdraw_loaded(&mut self, device: &mut Device) {
        if !device.symbols.changed {
            return;
        }
        let (previews, real): (Vec<LoadedCode>, Vec<_>) =
            device.symbols.code_objects().cloned().partition(|code| self.listed.contains(&code.load_bias));
        for preview in
            previews.iter().filter(|preview| real.iter().any(|real| real.elf.starts_with(&preview.elf)))
        {
            device.unload_code(preview.load_bias);
            self.listed.retain(|&bias| bias != preview.load_bias);
        }
    }
}

/// The section in which HIP or OpenMP embeds a program's kernels.
pub fn offloaded_code(path: &Path) -> Option<Vec<u8>> {
    let file = object::ReadCache::new(File::open(path).ok()?);
    let elf = object::File::parse(&file).ok()?;
    let section =
        [".hip_fatbin", ".llvm.offloading"].into_iter().find_map(|name| elf.section_by_name(name))?;
    Some(section.data().ok()?.into())
}
