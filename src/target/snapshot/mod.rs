//! Snapshots: the state of any back end in one file. `docs/formats.md` specifies it.

mod collect;
pub mod format;
mod memory;

use std::fmt;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use format::Snapshot;
use tempfile::NamedTempFile;

use crate::model::{Error, Probes, Result};
use crate::target::Inspect;

/// Its first and last bytes do not survive being treated as text.
const MAGIC: &[u8; 16] = b"\x89wavestub snap\r\n";
/// Rises only when an older release would misread a file. New fields alone do not raise it.
const VERSION: u32 = 1;
/// The most that the body may unpack to. What `collect` takes stays below it.
const MAX_BODY_BYTES: u64 = 2 << 30;

/// What `save` wrote.
pub struct Saved {
    pub waves: usize,
    pub bytes: usize,
    /// What did not fit. The snapshot says so too.
    pub omissions: Vec<String>,
}

impl fmt::Display for Saved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.waves == 1 { "" } else { "s" };
        write!(f, "{} wave{plural}, {} KiB", self.waves, self.bytes.div_ceil(1024))?;
        self.omissions.iter().try_for_each(|omission| write!(f, "; {omission}"))
    }
}

/// Saves a GPU at rest to a new file. It may leave any wave selected.
pub fn save(gpu: &mut dyn Inspect, probes: Probes, path: &Path) -> Result<Saved> {
    let destination = Destination::new(path)?;
    destination.write(Capture::take(gpu, probes)?)
}

/// The state of a GPU, in memory. The GPU can run again while it is written.
pub struct Capture {
    snapshot: Snapshot,
    omissions: Vec<String>,
}

/// A path that is free, in a folder that we can write to. Nothing is left there unless `write` succeeds.
pub struct Destination<'a> {
    path: &'a Path,
    file: NamedTempFile,
}

impl<'a> Destination<'a> {
    pub fn new(path: &'a Path) -> Result<Self> {
        if path.symlink_metadata().is_ok() {
            return Err(unwritable(path, ErrorKind::AlreadyExists.into()));
        }
        let folder = path.parent().unwrap_or(path);
        let file = tempfile::Builder::new().prefix(".wavestub-").tempfile_in(folder);
        Ok(Self { path, file: file.map_err(|error| unwritable(path, error.kind().into()))? })
    }

    pub fn write(self, capture: Capture) -> Result<Saved> {
        let Self { path, mut file } = self;
        let write = || {
            let bytes = encode(&capture.snapshot)?;
            file.write_all(&bytes)?;
            file.as_file().sync_all()?;
            file.persist_noclobber(path)?;
            Ok(bytes.len())
        };
        let bytes = write().map_err(|error| unwritable(path, error))?;
        Ok(Saved { waves: capture.snapshot.waves.len(), bytes, omissions: capture.omissions })
    }
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    let path = path.display();
    Error::Input(match error.kind() {
        ErrorKind::AlreadyExists => format!("{path} exists already: choose another name"),
        _ => format!("cannot write {path}: {error}; choose another folder"),
    })
}

pub fn encode(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let mut body = BufWriter::new(ZlibEncoder::new(Vec::new(), Compression::fast()));
    rmp_serde::encode::write_named(&mut body, snapshot).map_err(io::Error::other)?;
    let body = body.into_inner()?;
    let size = body.total_in();
    let checked = [&size.to_le_bytes()[..], &body.finish()?].concat();
    Ok([&MAGIC[..], &VERSION.to_le_bytes(), &crc32fast::hash(&checked).to_le_bytes(), &checked].concat())
}

/// Checks a file's envelope and reads its body. The values in it are still those of a stranger.
pub fn decode(file: &[u8]) -> Result<Snapshot> {
    let cut_short = || damaged("it is cut short");
    let rest = file.strip_prefix(MAGIC).ok_or_else(|| damaged("its header is wrong"))?;
    let (version, rest) = rest.split_first_chunk().ok_or_else(cut_short)?;
    let version = u32::from_le_bytes(*version);
    if version > VERSION {
        return Err(Error::Input(format!(
            "it is a snapshot of version {version}, and this wavestub reads version {VERSION}: get a newer wavestub"
        )));
    }
    let (checksum, checked) = rest.split_first_chunk().ok_or_else(cut_short)?;
    if version == 0 || crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
        return Err(damaged("its checksum is wrong, so it was cut short or changed"));
    }
    let (size, packed) = checked.split_first_chunk().ok_or_else(cut_short)?;
    let size = u64::from_le_bytes(*size);
    if size > MAX_BODY_BYTES {
        return Err(damaged(format_args!(
            "it unpacks to more than the limit of {} GiB",
            MAX_BODY_BYTES >> 30
        )));
    }
    rmp_serde::from_read(io::BufReader::new(ZlibDecoder::new(packed).take(size))).map_err(damaged)
}

pub fn damaged(cause: impl fmt::Display) -> Error {
    Error::Input(format!("the snapshot is damaged ({cause}): get the file again"))
}
