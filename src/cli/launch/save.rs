//! `--save N=PATH`.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::argument::{Given, numbered};
use super::buffer::has_extension;
use super::npy;
use crate::file::Output;
use crate::model::RegionKind;
use crate::sim::memory::Memory;

pub struct Save {
    index: u32,
    path: PathBuf,
    output: Output,
    header: Vec<u8>,
}

impl Save {
    /// Refuses now whatever would fail, or lose the user's data, once the kernel has run.
    pub fn plan(specs: &[String], given: &[Given], in_use: &[&Path]) -> anyhow::Result<Vec<Self>> {
        let mut saves: Vec<Self> = Vec::new();
        for spec in specs {
            let save = Self::parse(spec, given).and_then(|save| {
                let others = (0..).zip(given).filter(|(index, _)| *index != save.index);
                let inputs =
                    others.filter_map(|(_, given)| given.path.as_deref()).chain(in_use.iter().copied());
                let mut taken = inputs.chain(saves.iter().map(|other| &*other.path));
                ensure!(
                    !taken.any(|path| save.output.overwrites(path)),
                    "that file is in use for something else here: name another"
                );
                Ok(save)
            });
            saves.push(save.with_context(|| format!("--save {spec}"))?);
        }
        Ok(saves)
    }

    fn parse(spec: &str, given: &[Given]) -> anyhow::Result<Self> {
        let (index, size, path) = numbered(spec, given)?;
        let path = Path::new(if path == "-" { "/dev/stdout" } else { path });
        let Given { array, path: source, .. } = &given[index as usize];
        ensure!(
            !has_extension(path, &["npz", "gz", "bz2", "xz", "zst"]),
            "a buffer is not saved packed: name a .npy file, or one such as out.bin"
        );
        let output = Output::replace(path)?;
        // A file that is written back keeps its form, so one that was passed raw gets no second header.
        let is_written_back = source.as_ref().is_some_and(|source| output.overwrites(source));
        let is_npy = if is_written_back { array.is_some() } else { has_extension(path, &["npy"]) };
        let header = match array {
            _ if !is_npy => Vec::new(),
            Some(array) => array.header.clone(),
            None => npy::header_for_bytes(size),
        };
        Ok(Self { index, path: path.into(), output, header })
    }

    pub fn write(&self, memory: &Memory) -> crate::model::Result<()> {
        self.output.write(|out| {
            out.write_all(&self.header)?;
            read_buffer(memory, self.index, |piece| out.write_all(piece))
        })
    }
}

/// Where the buffer of an argument is. A captured shader has no arguments, and its buffers are counted by address.
pub fn ranges_of(memory: &Memory, index: u32) -> Vec<Range<u64>> {
    let regions = memory.regions().filter(|region| region.kind == RegionKind::Argument(index));
    let ranges = Vec::from_iter(regions.map(|region| region.range.clone()));
    let live = memory.allocations().overlapping(0..u64::MAX).filter(|one| one.freed_by.is_none());
    if ranges.is_empty() {
        live.skip(index as usize).take(1).map(|one| one.range.clone()).collect()
    } else {
        ranges
    }
}

/// Shows `each` the buffer of an argument, piece after piece.
pub fn read_buffer(
    memory: &Memory,
    index: u32,
    mut each: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut chunk = vec![0; 1 << 18];
    for range in ranges_of(memory, index) {
        for address in range.clone().step_by(chunk.len()) {
            let length = chunk.len().min((range.end - address) as usize);
            let read = memory.read(address, &mut chunk[..length]);
            if read < length {
                return Err(memory
                    .why_absent(address + read as u64)
                    .unwrap_or(io::ErrorKind::UnexpectedEof.into()));
            }
            each(&chunk[..length])?;
        }
    }
    Ok(())
}
