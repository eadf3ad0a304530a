//! The contents of an input file, however large.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::AsFd;
use std::path::Path;

use memmap2::Mmap;

use crate::model::{Error, Result};

/// Smaller files are read: that is as fast, and works in /proc and /sys, which misstate sizes.
const MAP_FROM: u64 = 1 << 20;
/// What cannot be mapped is held in memory, and a device may never end.
const STREAM_LIMIT: u64 = 512 << 20;

/// A large file mapped read-only, or a small file or a pipe read whole.
pub enum FileBytes {
    Mapped(Mmap),
    Read(Vec<u8>),
}

impl FileBytes {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let file = if path == "-" {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        file.and_then(Self::of)
            .map_err(|error| Error::Input(format!("cannot read {}: {error}", path.display())))
    }

    #[allow(unsafe_code)]
    fn of(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.len() >= MAP_FROM {
            // SAFETY: sound unless another program changes the file while we read it. We replace files only by
            // renaming, which leaves a mapping intact.
            return unsafe { Mmap::map(&file) }.map(Self::Mapped);
        }
        let mut bytes = Vec::new();
        if file.take(STREAM_LIMIT + 1).read_to_end(&mut bytes)? as u64 > STREAM_LIMIT {
            let limit = STREAM_LIMIT >> 20;
            return Err(io::Error::other(format!("a stream may hold {limit} MiB; save it to a file first")));
        }
        Ok(Self::Read(bytes))
    }
}

impl Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Read(bytes) => bytes,
        }
    }
}
