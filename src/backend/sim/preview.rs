//! Shows a client the kernels in a program's file before its runtime loads them.
//!
//! A client that knows only the host's code moves a breakpoint on a kernel's line down to the next line of the host.
//! So each code object is listed from the start, at an address where nothing runs, until the real one is there.

use crate::amdgpu::object::CodeObject;
use crate::model::{Address, LoadedCode, Region, RegionKind, Result};
use crate::sim::Device;
use crate::sim::memory::{Backing, Mapping};

/// Linux maps nothing so low unless it is asked to, and AddressSanitizer keeps this range empty.
const FIRST_ADDRESS: u64 = 1 << 40;

/// The load bias of each that is still listed.
pub struct Previews(Vec<u64>);

impl Previews {
    pub fn show(objects: Vec<CodeObject>, device: &mut Device) -> Result<Self> {
        let (mut shown, mut bias) = (Vec::new(), FIRST_ADDRESS);
        for object in objects {
            let segments = object.segments(bias).unwrap_or_default();
            let Some(end) = segments.last().map(|segment| segment.address + segment.size) else { continue };
            let name = "code that is not loaded yet";
            let region = Region { name: name.into(), range: bias..end, kind: RegionKind::Code };
            device.map(Mapping { region, writable: false, executable: false, backing: Backing::Zeros })?;
            segments
                .iter()
                .try_for_each(|segment| device.write(Address::global(segment.address), &segment.bytes))?;
            device.load_code(name.into(), bias, object);
            shown.push(bias);
            bias = (end + 1).next_multiple_of(1 << 32);
        }
        Ok(Self(shown))
    }

    /// Their memory stays, since the client has yet to remove its breakpoints from it.
    pub fn withdraw_loaded(&mut self, device: &mut Device) {
        if !device.symbols.changed {
            return;
        }
        let (previews, real): (Vec<LoadedCode>, Vec<_>) =
            device.symbols.code_objects().cloned().partition(|code| self.0.contains(&code.load_bias));
        for preview in
            previews.iter().filter(|preview| real.iter().any(|real| real.elf.starts_with(&preview.elf)))
        {
            device.unload_code(preview.load_bias);
            self.0.retain(|&bias| bias != preview.load_bias);
        }
    }
}
