//! Snapshots: the state of any back end in one file. `docs/tools.md` specifies it.

mod census;
mod collect;
pub mod format;
mod memory;
mod packed;

use std::fmt;
use std::io::{self, BufWriter, Read};
use std::path::Path;

use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use format::Snapshot;
pub use packed::{PIECE_BYTES, Packer};

use crate::file::{Contents, Output};
use crate::model::{Error, Probes, Result};
use crate::target::Inspect;

/// Its first and last bytes do not survive being treated as text.
pub const MAGIC: &[u8; 16] = b"\x89wavestub snap\r\n";
/// Rises only when an older release would misread a file. New fields alone do not raise it. A file with no packed
/// memory is written as version 1.
const VERSION: u32 = 2;
const HEADER_BYTES: u64 = MAGIC.len() as u64 + 4;
/// The most that the body may unpack to. What `collect` takes stays below it.
const MAX_BODY_BYTES: u64 = 2 << 30;
/// A value of one byte in the body takes tens in memory. Real snapshots have far fewer for each byte of the file.
const MAX_VALUES_PER_BYTE: u64 = 128;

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

/// Saves a GPU at rest to a new file. It may leave any address space in use.
pub fn save(gpu: &mut dyn Inspect, probes: Probes, path: &Path) -> Result<Saved> {
    let output = Output::create(path)?;
    Capture::take(gpu, probes)?.write(&output)
}

/// The state of a GPU, in memory. The GPU can run again while it is written.
pub struct Capture {
    snapshot: Snapshot,
    omissions: Vec<String>,
}

impl Capture {
    pub fn write(self, output: &Output) -> Result<Saved> {
        let mut bytes = 0;
        output.write(|out| {
            let file = encode(&self.snapshot)?;
            bytes = file.len();
            out.write_all(&file)
        })?;
        Ok(Saved { waves: self.snapshot.waves.len(), bytes, omissions: self.omissions })
    }

    /// As `write`, with more memory, which `fill` streams to the file. It may also amend the snapshot.
    pub fn write_packed(
        mut self,
        output: &Output,
        fill: impl FnOnce(&mut Packer, &mut Snapshot) -> io::Result<()>,
    ) -> Result<Saved> {
        let mut bytes = 0;
        output.write(|out| {
            out.write_all(&header(2))?;
            let mut packer = Packer::new(out)?;
            fill(&mut packer, &mut self.snapshot)?;
            let start = HEADER_BYTES + self.snapshot.packed.insert(packer.finish()).bytes_in_file();
            let end = [&seal(&self.snapshot)?[..], &start.to_le_bytes()].concat();
            bytes = start as usize + end.len();
            out.write_all(&end)
        })?;
        Ok(Saved { waves: self.snapshot.waves.len(), bytes, omissions: self.omissions })
    }

    /// The bytes of its file.
    pub fn encode(&self) -> Result<Vec<u8>> {
        encode(&self.snapshot).map_err(|error| Error::System(format!("cannot encode the snapshot: {error}")))
    }
}

fn header(version: u32) -> Vec<u8> {
    [&MAGIC[..], &version.to_le_bytes()].concat()
}

pub fn encode(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    Ok([header(1), seal(snapshot)?].concat())
}

/// The body, packed, after its checksum and its size.
fn seal(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let mut body = BufWriter::new(ZlibEncoder::new(Vec::new(), Compression::fast()));
    rmp_serde::encode::write_named(&mut body, snapshot).map_err(io::Error::other)?;
    let body = body.into_inner()?;
    let size = body.total_in();
    let checked = [&size.to_le_bytes()[..], &body.finish()?].concat();
    Ok([&crc32fast::hash(&checked).to_le_bytes()[..], &checked].concat())
}

/// Checks a file, and reads its body and the places of its packed memory. Their values are still a stranger's.
pub fn decode(file: &Contents) -> Result<(Snapshot, Vec<(u64, Contents)>)> {
    let read =
        |start: u64, end| file.slice(start..end).to_vec().map_err(|error| Error::Input(error.to_string()));
    let head = read(0, HEADER_BYTES)?;
    let version = head.strip_prefix(MAGIC).ok_or_else(|| damaged("its header is wrong"))?;
    let body = match u32::from_le_bytes(version.try_into().map_err(|_| cut_short())?) {
        0 => return Err(damaged("its header is wrong")),
        1 => HEADER_BYTES..file.len(),
        2 => {
            let end = file.len() - 8;
            let start = u64::from_le_bytes(read(end, file.len())?.try_into().map_err(|_| cut_short())?);
            (HEADER_BYTES..end).contains(&start).then_some(start..end).ok_or_else(cut_short)?
        }
        version => {
            return Err(Error::Input(format!(
                "it is a snapshot of version {version}, and this wavestub reads up to version {VERSION}: get a newer wavestub"
            )));
        }
    };
    if body.end - body.start > MAX_BODY_BYTES {
        return Err(damaged(format_args!(
            "its body is larger than the limit of {} GiB",
            MAX_BODY_BYTES >> 30
        )));
    }
    let mut snapshot = unseal(&read(body.start, body.end)?)?;
    let pieces = snapshot.packed.take().unwrap_or_default().open(&file.slice(HEADER_BYTES..body.start));
    Ok((snapshot, pieces.map_err(damaged)?))
}

fn cut_short() -> Error {
    damaged("it is cut short")
}

fn unseal(sealed: &[u8]) -> Result<Snapshot> {
    let (checksum, checked) = sealed.split_first_chunk().ok_or_else(cut_short)?;
    if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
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
    let body = || io::BufReader::new(ZlibDecoder::new(packed).take(size));
    let most_values = (1 << 20) + MAX_VALUES_PER_BYTE * packed.len() as u64;
    if size > most_values {
        census::check(body(), most_values).map_err(damaged)?;
    }
    rmp_serde::from_read(body()).map_err(damaged)
}

pub fn damaged(cause: impl fmt::Display) -> Error {
    Error::Input(format!("the snapshot is damaged ({cause}): get the file again"))
}
