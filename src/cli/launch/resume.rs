//! `run SNAPSHOT`: a launch that is already under way.

use std::path::Path;

use super::argument::Given;
use crate::amdgpu::object::{CodeObject, NumberType};
use crate::backend::dump::Dump;
use crate::file::Input;
use crate::model::RegionKind;
use crate::sim::{Config, Device, Runtime};
use crate::target::{Inspect, snapshot};

/// A snapshot's index of an argument is a stranger's number.
const MAX_ARGUMENTS: u32 = 1 << 16;

/// Whether it is a snapshot or a core. A pipe can be read only once, so it is taken for a code object.
pub fn is_saved_gpu(path: &Path) -> bool {
    use object::elf::{ELFMAG, ET_CORE};
    let is_core =
        |head: &[u8]| head.starts_with(&ELFMAG) && head.get(16..18) == Some(&ET_CORE.0.to_le_bytes());
    path.is_file()
        && Input::open(path)
            .is_ok_and(|input| input.head().starts_with(snapshot::MAGIC) || is_core(input.head()))
}

/// Also returns what `--save` and `--expect` must know of the kernel's arguments: which are buffers, and their sizes.
pub fn open(
    path: &Path,
    gfx: Option<&str>,
    config: Config,
) -> anyhow::Result<((Device, Runtime), Vec<Given>)> {
    let mut dump = Dump::open(&[path.into()], gfx, None)?;
    dump.evidence().iter().flat_map(|evidence| &evidence.warnings).for_each(|text| log::warn!("{text}"));
    let mut given = Vec::new();
    for region in dump.regions() {
        if let RegionKind::Argument(index @ ..MAX_ARGUMENTS) = region.kind {
            given.resize_with(given.len().max(index as usize + 1), || Given::scratch(0));
            given[index as usize] = Given::scratch(region.range.end - region.range.start);
        }
    }
    for (given, number) in given.iter_mut().zip(parameter_types(&mut dump).unwrap_or_default()) {
        given.number = number;
    }
    let buffers = dump.continuation().into_iter().flat_map(|saved| saved.allocations);
    for buffer in buffers.filter(|one| one.is_buffer && one.freed_by.is_none()) {
        given.push(Given {
            name: Some(buffer.name),
            ..Given::scratch(buffer.end.saturating_sub(buffer.start))
        });
    }
    let held = dump.held_ranges();
    let started = Runtime::resume(Box::new(dump), &held, config);
    Ok((started.map_err(|error| crate::model::Error::Input(format!("{}: {error}", path.display())))?, given))
}

/// Those of the kernel, if there is only one.
fn parameter_types(dump: &mut Dump) -> Option<Vec<Option<NumberType>>> {
    let [dispatch] = &dump.dispatches()[..] else { return None };
    dump.code_objects().into_iter().find_map(|code| {
        let object = CodeObject::parse(code.elf).ok()?;
        Some(object.parameter_types(object.kernel_at(dispatch.entry?.wrapping_sub(code.load_bias))?))
    })
}
