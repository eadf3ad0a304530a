//! `--save N=PATH`.

use std::fs::{File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;

use super::argument::Given;
use super::npy;
use crate::model::{Error, RegionKind};
use crate::sim::Argument;
use crate::sim::memory::{Memory, PAGE};

pub struct Save {
    index: u32,
    /// With links followed, so that renaming a file to it does not replace one.
    path: PathBuf,
    header: Vec<u8>,
}

impl Save {
    /// Refuses now whatever would fail, or lose the user's data, once the kernel has run.
    pub fn plan(specs: &[String], given: &[Given], code_object: &Path) -> anyhow::Result<Vec<Self>> {
        let mut saves: Vec<Self> = Vec::new();
        for spec in specs {
            let save = Self::parse(spec, given).and_then(|save| {
                let others = (0..).zip(given).filter(|(index, _)| *index != save.index);
                let mut inputs = others.filter_map(|(_, given)| given.path.as_deref()).chain([code_object]);
                let is_target = |input: &Path| input.canonicalize().is_ok_and(|input| input == save.path);
                let taken = inputs.any(is_target) || saves.iter().any(|other| other.path == save.path);
                ensure!(
                    !taken || save.is_stream(),
                    "that file is in use for something else here: name another"
                );
                Ok(save)
            });
            saves.push(save.with_context(|| format!("--save {spec}"))?);
        }
        Ok(saves)
    }

    fn parse(spec: &str, given: &[Given]) -> anyhow::Result<Self> {
        let parts = spec
            .split_once('=')
            .and_then(|(index, path)| Some((index.parse::<u32>().ok()?, Path::new(path))));
        let (index, path) = parts.context("write N=PATH, where N counts the --arg flags from 0")?;
        let Some(Given { argument: Argument::Buffer(size, _), npy_header, .. }) = given.get(index as usize)
        else {
            anyhow::bail!(
                "argument {index} is not a buffer: name a file: or zeros: argument, counting from 0"
            );
        };
        let header = npy::is_named_so(path)
            .then(|| npy_header.clone().unwrap_or_else(|| npy::header_for_bytes(*size)));
        ensure!(path.file_name().is_some() && !path.is_dir(), "that is a directory: name a file");
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let save = Self { index, path, header: header.unwrap_or_default() };
        if !save.is_stream() {
            save.draft()
                .map_err(|error| anyhow::anyhow!("{}: name a file in a writable directory", error.kind()))?;
        }
        Ok(save)
    }

    /// Such as a pipe or /dev/null.
    fn is_stream(&self) -> bool {
        self.path.exists() && !self.path.is_file()
    }

    /// Where the bytes go until they are whole, so that a failure leaves an older file as it was.
    fn draft(&self) -> std::io::Result<NamedTempFile> {
        let permissions = self.path.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
        tempfile::Builder::new()
            .permissions(permissions)
            .tempfile_in(self.path.parent().unwrap_or(&self.path))
    }

    pub fn write(&self, memory: &Memory) -> crate::model::Result<()> {
        let write = || {
            if self.is_stream() {
                return self.copy(memory, &File::create(&self.path)?);
            }
            let draft = self.draft()?;
            self.copy(memory, draft.as_file())?;
            draft.persist(&self.path).map(drop).map_err(std::io::Error::from)
        };
        write().map_err(|error| Error::System(format!("cannot save {}: {error}", self.path.display())))
    }

    fn copy(&self, memory: &Memory, file: &File) -> std::io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 20, file);
        out.write_all(&self.header)?;
        for region in memory.regions().filter(|region| region.kind == RegionKind::Argument(self.index)) {
            for address in region.range.clone().step_by(PAGE) {
                let length = PAGE.min((region.range.end - address) as usize);
                out.write_all(&memory.page(address).expect("a region is mapped")[..length])?;
            }
        }
        out.flush()
    }
}
