//! Bytes that are read in any order, and take memory only as they are read.
//!
//! Nothing is mapped: a mapping shows what another program writes to the file, and raises SIGBUS once it shrinks.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tempfile::{SpooledData, SpooledTempFile};

/// What `Contents::collect` keeps in memory. More goes to a temporary file that has no name.
const SPOOL_BYTES: usize = 32 << 20;

/// A part of a file or of memory. Clones and slices share it.
#[derive(Clone)]
pub struct Contents {
    store: Arc<Store>,
    range: Range<u64>,
}

enum Store {
    Memory(Vec<u8>),
    /// With its size and time when it was opened.
    File(File, Metadata),
    Computed(Box<ReadAt>),
}

type ReadAt = dyn Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync;

impl Contents {
    /// A regular file, from its current position on.
    pub(super) fn of_file(mut file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let range = file.stream_position()?.min(metadata.len())..metadata.len();
        Ok(Self { store: Arc::new(Store::File(file, metadata)), range })
    }

    /// So many `bytes`, any part of which `read_at` can give.
    pub fn computed(
        bytes: u64,
        read_at: impl Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { store: Arc::new(Store::Computed(Box::new(read_at))), range: 0..bytes }
    }

    /// All that `fill` writes.
    pub fn collect(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Self> {
        let mut spool = io::BufWriter::with_capacity(1 << 16, Spool(SpooledTempFile::new(SPOOL_BYTES)));
        fill(&mut spool)?;
        match spool.into_inner()?.0.into_inner() {
            SpooledData::InMemory(bytes) => Ok(bytes.into_inner().into()),
            SpooledData::OnDisk(mut file) => file.rewind().and_then(|()| Self::of_file(file)),
        }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// As much of `range` as there is.
    pub fn slice(&self, range: Range<u64>) -> Self {
        let [start, end] = [range.start, range.end].map(|offset| self.range.start + offset.min(self.len()));
        Self { store: self.store.clone(), range: start..end.max(start) }
    }

    /// Fills all of `buffer`. Fails if the file has changed since it was opened, rather than mix two versions.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.len() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let offset = self.range.start + offset;
        match &*self.store {
            Store::Memory(bytes) => {
                buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]);
                Ok(())
            }
            Store::Computed(read_at) => read_at(offset, buffer),
            Store::File(file, before) => {
                let read = file.read_exact_at(buffer, offset);
                let now = file.metadata()?;
                if (now.len(), now.modified()?) != (before.len(), before.modified()?) {
                    return Err(io::Error::other("the file has changed since it was opened: start again"));
                }
                read
            }
        }
    }

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len() as usize];
        self.read_at(0, &mut bytes).map(|()| bytes)
    }

    pub fn reader(&self) -> impl Read + Seek + use<> {
        Reader { contents: self.clone(), position: 0 }
    }
}

impl From<Vec<u8>> for Contents {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len() as u64, store: Arc::new(Store::Memory(bytes)) }
    }
}

impl<T: AsRef<[u8]> + ?Sized> From<&T> for Contents {
    fn from(bytes: &T) -> Self {
        bytes.as_ref().to_vec().into()
    }
}

/// Its errors say that the trouble is in TMPDIR, not in the user's file.
struct Spool(SpooledTempFile);

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(|error| {
            io::Error::other(format!(
                "cannot keep a temporary copy ({error}): set TMPDIR to a folder with room"
            ))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Reader {
    contents: Contents,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let part = self.contents.slice(self.position..self.position.saturating_add(buffer.len() as u64));
        part.read_at(0, &mut buffer[..part.len() as usize])?;
        self.position += part.len();
        Ok(part.len() as usize)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.contents.len().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
