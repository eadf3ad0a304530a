//! Opens an input: a file, a pipe or standard input, compressed or not.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use super::contents::Contents;
use crate::model::{Error, Result};

/// The most that is read from start to end. A regular file that is read by `Input::contents` may be larger.
const MAX_BYTES: u64 = 1 << 30;
/// Enough for tar's header, whose magic number comes latest.
const HEAD_BYTES: u64 = 512;
static HAS_READ_STREAM: AtomicBool = AtomicBool::new(false);

/// Smaller files are read at once, since those of /proc and /sys misstate their sizes.
const LAZY_FROM: u64 = 1 << 20;
/// Web servers compress attachments again. A file can also unpack to itself.
const MAX_LAYERS: usize = 3;

/// The unpacked bytes of an input. Its errors give the cause and the remedy, and leave the name to the caller.
pub struct Input<'a> {
    /// What to call it in messages.
    pub name: String,
    head: Cursor<Vec<u8>>,
    rest: Box<dyn Read + 'a>,
    /// Where the bytes lie as they are in a large regular file.
    file: Option<Contents>,
    bytes_read: u64,
    compressed: bool,
    cut_short: bool,
    cut_short_allowed: bool,
}

impl<'a> Input<'a> {
    /// `-` is standard input. gzip, bzip2, xz and zstd are unpacked, whatever the file's name.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_raw(path)?.unpacked()
    }

    /// As `open`, but nothing is unpacked.
    pub fn open_raw(path: &Path) -> Result<Self> {
        let (name, file) = if path == "-" {
            ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
        } else {
            (path.display().to_string(), File::open(path))
        };
        let opened = file.and_then(|file| {
            let metadata = file.metadata()?;
            HAS_READ_STREAM.fetch_or(path == "-" || !metadata.is_file(), Ordering::Relaxed);
            let lazy = metadata.is_file() && metadata.len() >= LAZY_FROM;
            Ok((lazy.then(|| Contents::of_file(file.try_clone()?)).transpose()?, file))
        });
        let (contents, file) =
            opened.map_err(|error| Error::Input(format!("cannot read {name}: {error}; check the path")))?;
        Ok(Self { file: contents, ..Self::new(name, Box::new(file), false)? })
    }

    /// Whether standard input or a pipe has been opened, which would not give the same bytes again.
    pub fn has_read_stream() -> bool {
        HAS_READ_STREAM.load(Ordering::Relaxed)
    }

    /// As `open`, for bytes from elsewhere, such as a member of an archive.
    pub fn from_reader(name: impl Into<String>, reader: impl Read + 'a) -> Result<Self> {
        Self::new(name.into(), Box::new(reader), false)?.unpacked()
    }

    fn new(name: String, rest: Box<dyn Read + 'a>, compressed: bool) -> Result<Self> {
        let (cut_short, cut_short_allowed) = (false, true);
        let head = Cursor::default();
        let mut input =
            Self { name, head, rest, file: None, bytes_read: 0, compressed, cut_short, cut_short_allowed };
        let mut head = Vec::new();
        (&mut input).take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| input.error(error))?;
        Ok(Self { head: Cursor::new(head), cut_short_allowed: false, ..input })
    }

    fn unpacked(mut self) -> Result<Self> {
        for _ in 0..=MAX_LAYERS {
            if !is_compressed(self.head()) {
                return Ok(self);
            }
            let name = self.name.clone();
            let reader: Box<dyn Read> = match niffler::sniff(Box::new(self.head())).map(|(_, format)| format)
            {
                // niffler ends at the first of several xz streams without a word.
                Ok(niffler::Format::Lzma) => Box::new(liblzma::read::XzDecoder::new_multi_decoder(self)),
                _ if is_skippable_zstd(self.head()) => Box::new(
                    zstd::Decoder::new(self).map_err(|error| Error::Input(format!("{name}: {error}")))?,
                ),
                _ => {
                    niffler::get_reader(Box::new(self))
                        .map_err(|error| Error::Input(format!("{name}: {error}")))?
                        .0
                }
            };
            self = Self::new(name, reader, true)?;
        }
        Err(self.error(format_args!("it is compressed more than {MAX_LAYERS} times: unpack it first")))
    }

    /// Its first 512 bytes, or all of a shorter input. Reading starts with them too.
    pub fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    /// Lets a compressed input end where it was cut, which is otherwise an error. Other damage stays one, since it
    /// yields wrong bytes.
    pub fn allow_cut_short(&mut self) {
        self.cut_short_allowed = true;
    }

    /// Known once the end has been read.
    pub fn was_cut_short(&self) -> bool {
        self.cut_short
    }

    /// The whole input, of which nothing may have been read yet.
    pub fn contents(&mut self) -> io::Result<Contents> {
        match &self.file {
            Some(contents) => Ok(contents.clone()),
            None => Contents::collect(|out| io::copy(self, out).map(drop)),
        }
    }

    /// The whole input, for a format that is parsed in memory and never has more than `limit` bytes.
    pub fn read_all(&mut self, limit: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.take(limit.saturating_add(1)).read_to_end(&mut bytes).map_err(|error| self.error(error))?;
        if bytes.len() as u64 > limit {
            return Err(self.error(format_args!("the limit for this kind of file is {} MiB", limit >> 20)));
        }
        Ok(bytes)
    }

    /// An error that names this input.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::Input(format!("{}: {cause}", self.name))
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let length @ 1.. = self.head.read(buffer)? {
            return Ok(length);
        }
        let length = match self.rest.read(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.cut_short = true;
                0
            }
            // An error of the layer below has been worded already.
            Err(error) if self.compressed && !error.get_ref().is_some_and(|inner| inner.is::<Error>()) => {
                return Err(refusal(format!("cannot unpack it ({error}): get the file again")));
            }
            read => read?,
        };
        if length == 0 && self.cut_short && !self.cut_short_allowed {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "it is cut short: get the file again"));
        }
        self.bytes_read += length as u64;
        if self.file.as_ref().map_or(self.bytes_read, Contents::len) > MAX_BYTES {
            let limit = MAX_BYTES >> 30;
            return Err(refusal(format!(
                "it holds more than the limit of {limit} GiB: cut text down, and pass anything else as a regular \
                 file that is not compressed"
            )));
        }
        Ok(length)
    }
}

fn refusal(message: String) -> io::Error {
    io::Error::other(Error::Input(message))
}

/// niffler goes by two bytes for gzip and bzip2, which arrays of numbers and text such as `BZ#123` also start with.
fn is_compressed(head: &[u8]) -> bool {
    use niffler::Format;
    match niffler::sniff(Box::new(head)).map(|(_, format)| format) {
        Ok(Format::Gzip) => matches!(head, [_, _, 8, ..0x20, ..]),
        Ok(Format::Bzip) => matches!(head, [_, _, b'h', b'1'..=b'9', b'1' | 0x17, ..]),
        format => format.is_ok_and(|format| format != Format::No) || is_skippable_zstd(head),
    }
}

/// pzstd starts its output with a skippable frame (RFC 8878, 3.1.2), which niffler does not know.
fn is_skippable_zstd(head: &[u8]) -> bool {
    matches!(head, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}
