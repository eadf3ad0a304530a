//! `run SNAPSHOT`: a launch that is already under way.

use std::path::Path;

use super::argument::Given;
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

/// Also returns what `--save` must know of the kernel's arguments: which are buffers, and their sizes.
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
    let held = dump.held_ranges();
    let started = Runtime::resume(Box::new(dump), &held, config);
    Ok((started.map_err(|error| crate::model::Error::Input(format!("{}: {error}", path.display())))?, given))
}
