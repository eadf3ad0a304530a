//! Opens what the user names, and tells each file's kind by its content.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use object::elf::{ELFMAG, ET_CORE};

use super::incident::Incident;
use super::{snapshot, text};
use crate::model::{Error, Result};
use crate::os::FileBytes;

/// The most text in one file, and the most that one may unpack to.
const MAX_BYTES: u64 = 1 << 30;
/// No deflate stream unpacks to more than this many times its size.
const MAX_GZIP_RATIO: u64 = 1032;
const MAX_FILES: usize = 4096;
/// How many levels of a folder are read.
const MAX_DEPTH: usize = 3;

const READABLE: &str = "pass the output of umr or the ROCm Debug Agent, a RADV hang folder, a kernel log, a GPU \
    core or a snapshot";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Gzip,
    /// The name of a way of packing that we do not undo.
    Packed(&'static str),
    Snapshot,
    Core,
    Code,
    Text,
}

impl Kind {
    const HEAD_BYTES: u64 = 32;

    fn of(head: &[u8]) -> Self {
        const MAGIC: [(&[u8], Kind); 10] = [
            (b"\x89wavestub", Kind::Snapshot),
            (b"\x1f\x8b", Kind::Gzip),
            (b"PK\x03\x04", Kind::Packed("zip")),
            (b"\xfd7zXZ\0", Kind::Packed("xz")),
            (b"\x28\xb5\x2f\xfd", Kind::Packed("zstd")),
            (b"BZh91AY", Kind::Packed("bzip2")),
            (b"7z\xbc\xaf", Kind::Packed("7z")),
            (&ELFMAG, Kind::Code),
            (b"__CLANG_OFFLOAD_BUNDLE__", Kind::Code),
            (b"CCOB", Kind::Code),
        ];
        if head.starts_with(&ELFMAG) && head.get(16..18) == Some(&ET_CORE.0.to_le_bytes()) {
            return Self::Core;
        }
        MAGIC.iter().find(|(magic, _)| head.starts_with(magic)).map_or(Self::Text, |&(_, kind)| kind)
    }
}

pub fn read_all(paths: &[PathBuf], incident: &mut Incident) -> Result<()> {
    let mut empty = Vec::new();
    for path in paths {
        let found = if path.is_dir() { read_folder(path, incident)? } else { read_file(path, incident)? };
        if !found {
            empty.push(name_of(path));
        }
    }
    if empty.len() == paths.len() {
        let nothing = format!("{}: no waves, faults or GPU code: {READABLE}", empty.join(", "));
        return Err(Error::Input(incident.evidence.warnings.pop().unwrap_or(nothing)));
    }
    for name in empty {
        incident.warn(format!("{name} holds no waves, faults or GPU code"));
    }
    Ok(())
}

fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// This and the functions below return whether they found anything.
fn read_folder(folder: &Path, incident: &mut Incident) -> Result<bool> {
    let mut files = Vec::new();
    list(folder, MAX_DEPTH, &mut files)
        .map_err(|error| Error::Input(format!("cannot read {}: {error}", folder.display())))?;
    files.sort();
    files.iter().try_fold(false, |found, file| Ok(read_file(file, incident)? | found))
}

/// Only regular files: a link in somebody else's archive may point anywhere, and a pipe may never end.
fn list(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_file() {
            files.push(entry.path());
        } else if kind.is_dir() && depth > 1 {
            list(&entry.path(), depth - 1, files)?;
        }
        if files.len() > MAX_FILES {
            return Err(io::Error::other(format!("it holds over {MAX_FILES} files: name those that matter")));
        }
    }
    Ok(())
}

fn read_file(path: &Path, incident: &mut Incident) -> Result<bool> {
    let name = name_of(path);
    let open = || File::open(path).map_err(|error| Error::Input(format!("cannot read {name}: {error}")));
    incident.begin_file();
    let found = if path == "-" {
        read_stream(&name, &mut io::stdin().lock(), incident)
    } else if !path.is_file() {
        read_stream(&name, &mut open()?, incident)
    } else {
        match FileBytes::open(path)? {
            // Text is passed over once. Read through the map, all of it would stay in memory.
            FileBytes::Mapped(map) if Kind::of(&map) == Kind::Text => {
                check_size(map.len() as u64).and_then(|()| text::read(open()?, incident))
            }
            bytes => read_bytes(&name, Bytes::from_owner(Contents(bytes)), incident),
        }
    };
    found.map_err(|error| Error::Input(format!("{name}: {error}")))
}

fn read_stream(name: &str, stream: &mut dyn Read, incident: &mut Incident) -> Result<bool> {
    let (mut stream, mut bytes) = (stream.take(MAX_BYTES + 1), Vec::new());
    stream.by_ref().take(Kind::HEAD_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    if Kind::of(&bytes) == Kind::Text {
        let found = text::read(bytes.chain(&mut stream), incident)?;
        return check_size(MAX_BYTES + 1 - stream.limit()).map(|()| found);
    }
    stream.read_to_end(&mut bytes).map_err(unreadable)?;
    check_size(bytes.len() as u64)?;
    read_bytes(name, bytes.into(), incident)
}

struct Contents(FileBytes);

impl AsRef<[u8]> for Contents {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn read_bytes(name: &str, bytes: Bytes, incident: &mut Incident) -> Result<bool> {
    match Kind::of(&bytes) {
        Kind::Gzip => return read_gzip(name, &bytes, incident),
        Kind::Text => return text::read(&bytes[..], incident),
        Kind::Packed(how) => {
            incident.warn(format!("{name} is packed with {how}: unpack it first"));
            return Ok(false);
        }
        Kind::Snapshot => snapshot::read(&bytes, incident)?,
        Kind::Core => incident.cores.push((name.into(), bytes)),
        Kind::Code => incident.containers.push((name.into(), bytes)),
    }
    Ok(true)
}

fn read_gzip(name: &str, packed: &[u8], incident: &mut Incident) -> Result<bool> {
    let unpack = || Gunzip { decoder: MultiGzDecoder::new(packed), cut_short: false };
    // The size in a gzip file's trailer wraps and may lie. Counting is quick, and takes no memory.
    if packed.len() as u64 * MAX_GZIP_RATIO > MAX_BYTES {
        check_size(io::copy(&mut unpack().take(MAX_BYTES + 1), &mut io::sink()).map_err(unreadable)?)?;
    }
    let mut head = Vec::new();
    unpack().take(Kind::HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
    if Kind::of(&head) == Kind::Gzip {
        return Err(Error::Input("it is packed twice: run gunzip on it first".into()));
    }
    let mut stream = unpack();
    let found = read_stream(name, &mut stream, incident)?;
    if stream.cut_short {
        incident.cut_short();
    }
    Ok(found)
}

/// A gzip stream that ends where it was cut. Other damage stays an error, since it yields wrong bytes.
struct Gunzip<'a> {
    decoder: MultiGzDecoder<&'a [u8]>,
    cut_short: bool,
}

impl Read for Gunzip<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.decoder.read(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.cut_short = true;
                Ok(0)
            }
            result => result,
        }
    }
}

fn check_size(bytes: u64) -> Result<()> {
    if bytes > MAX_BYTES {
        let limit = MAX_BYTES >> 30;
        return Err(Error::Input(format!(
            "it holds more than the limit of {limit} GiB: cut it down to one dump"
        )));
    }
    Ok(())
}

pub fn unreadable(error: io::Error) -> Error {
    Error::Input(format!("cannot read it ({error}): get the file again"))
}
