//! Finds the code objects in a file, and picks those for the GPU that the user means.
//!
//! Offload bundles, host programs and libraries all hold their code objects whole, so one search for ELF
//! headers serves them all. Only a compressed bundle (CCOB) has to be unpacked first.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};
use std::path::Path;

use memchr::memmem;
use object::LittleEndian as LE;
use object::elf::{ELFMAG, EM_AMDGPU, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, SectionHeader};

use super::code_object::damaged;
use super::target::Wanted;
use super::{CodeObject, Setting, Target};
use crate::file::{Contents, Input};
use crate::model::{Error, Result, printable};

const MAX_UNPACKED_BYTES: u64 = 2 << 30;
/// How much of a file is searched at a time.
const WINDOW_BYTES: u64 = 1 << 20;

/// The file's code objects for one target, in the file's order. `gfx` may be `None` if it has only one GPU.
pub fn open(path: &Path, gfx: Option<&str>) -> Result<Vec<CodeObject>> {
    let mut input = Input::open(path)?;
    let contents = input.contents().map_err(|error| input.error(error))?;
    extract(contents, gfx).map_err(|error| input.error(error))
}

fn unreadable(error: io::Error) -> Error {
    Error::Input(error.to_string())
}

/// Calls `found` with each offset at which `magic` starts.
fn find_all(contents: &Contents, magic: &[u8], mut found: impl FnMut(u64)) -> Result<()> {
    for start in (0..contents.len()).step_by(WINDOW_BYTES as usize) {
        let window = contents.slice(start..start + WINDOW_BYTES + magic.len() as u64 - 1);
        memmem::find_iter(&window.to_vec().map_err(unreadable)?, magic)
            .for_each(|at| found(start + at as u64));
    }
    Ok(())
}

/// `open`, for a file's contents.
pub fn extract(contents: impl Into<Contents>, gfx: Option<&str>) -> Result<Vec<CodeObject>> {
    let contents = contents.into();
    let mut search = Search { wanted: gfx.map(Wanted::parse).transpose()?, ..Search::default() };
    search.plain(&contents)?;
    search.compressed(&contents)?;
    let Search { wanted, seen, mut found, problem, has_bitcode } = search;
    if seen.is_empty() {
        return Err(problem.unwrap_or_else(|| {
            Error::Input(if has_bitcode {
                "it holds GPU code only as LLVM bitcode, as -fgpu-rdc and -flto leave it: link it, and pass the result"
            } else {
                "it holds no AMD GPU code: pass a code object, an offload bundle or a HIP program"
            }.into())
        }));
    }
    let chips: BTreeSet<_> = seen.iter().map(|id| id.split(':').next()).collect();
    if wanted.is_none() && chips.len() > 1 {
        return Err(Error::Input(format!(
            "it holds code for {}: choose one with --gfx",
            list(&seen, usize::MAX)
        )));
    }
    // A chip's own code comes before generic code, and xnack- before xnack+, as on a default system.
    let rank = |target: &Target| {
        let settings = [target.xnack, target.sramecc].map(|setting| (setting < Setting::Off, setting));
        (target.chip.name.ends_with("-generic"), settings)
    };
    let Some(best) = found.iter().map(|(target, _)| *target).min_by_key(rank) else {
        let (gfx, seen) = (printable(gfx.unwrap_or_default()), list(&seen, usize::MAX));
        return Err(Error::Input(format!("it holds no code for {gfx}, only for {seen}: change --gfx")));
    };
    found.retain(|(target, _)| target.agrees_with(&best));
    found.into_iter().map(|(_, elf)| CodeObject::parse(elf)).collect()
}

#[derive(Default)]
struct Search<'a> {
    wanted: Option<Wanted<'a>>,
    /// Every target ID in the file.
    seen: BTreeSet<String>,
    found: Vec<(Target, std::sync::Arc<[u8]>)>,
    /// Why the first candidate was passed over. A host program may hold a magic number by chance.
    problem: Option<Error>,
    has_bitcode: bool,
}

impl Search<'_> {
    fn plain(&mut self, contents: &Contents) -> Result<()> {
        let mut end = 0;
        find_all(contents, &ELFMAG, |at| {
            if at >= end {
                match self.take(&contents.slice(at..u64::MAX)) {
                    Ok(length) => end = at + length,
                    Err(error) => _ = self.problem.get_or_insert(error),
                }
            }
        })?;
        if self.seen.is_empty() {
            let (mut is_bitcode, mut is_for_amdgpu) = (false, false);
            find_all(contents, b"BC\xc0\xde", |_| is_bitcode = true)?;
            find_all(contents, b"amdgcn-amd-amdhsa", |_| is_for_amdgpu = true)?;
            self.has_bitcode |= is_bitcode && is_for_amdgpu;
        }
        Ok(())
    }

    /// Returns the length of the code object that starts `contents`, or 0 if this is another ELF file.
    fn take(&mut self, contents: &Contents) -> Result<u64> {
        let bytes = &ReadCache::new(contents.reader());
        let header = FileHeader64::<LE>::parse(bytes).ok().filter(|header| header.e_machine(LE) == EM_AMDGPU);
        let Some(header) = header else { return Ok(0) };
        let target = Target::of(header)?;
        let sections = header.section_headers(LE, bytes).map_err(|_| damaged("it is cut short"))?;
        let table = (header.e_shoff(LE), size_of_val(sections) as u64);
        let parts = sections.iter().filter_map(|section| section.file_range(LE));
        let end = parts.chain([table]).fold(0, |end, (at, size)| at.saturating_add(size).max(end));
        if end > contents.len() {
            return Err(damaged("it is cut short"));
        }
        self.seen.insert(target.to_string());
        let first_chip = self.found.first().is_none_or(|(first, _)| first.chip.name == target.chip.name);
        if self.wanted.as_ref().map_or(first_chip, |wanted| wanted.runs(&target)) {
            self.found.push((target, contents.slice(0..end).to_vec().map_err(unreadable)?.into()));
        }
        Ok(end)
    }

    fn compressed(&mut self, contents: &Contents) -> Result<()> {
        find_all(contents, b"CCOB", |at| {
            let header = contents.slice(at..at + 32).to_vec().unwrap_or_default();
            let Some((method, size, data)) = compressed_bundle(&header) else { return };
            let packed = io::BufReader::new(contents.slice(at + data..u64::MAX).reader());
            if let Err(error) = decompress(method, packed, size).and_then(|bundle| self.plain(&bundle.into()))
            {
                self.problem.get_or_insert(error);
            }
        })
    }
}

pub(super) enum Method {
    Zlib,
    Zstd,
}

/// The method, the unpacked size and the data's offset of a CCOB, as Clang's "Offload Bundler" page lays it out.
fn compressed_bundle(bytes: &[u8]) -> Option<(Method, u64, u64)> {
    let number = |at: usize, width: usize| {
        Some(bytes.get(at..at + width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    let (size, data) = match number(4, 2)? {
        1 => (number(8, 4)?, 20),
        2 => (number(12, 4)?, 24),
        3 => (number(16, 8)?, 32),
        _ => return None,
    };
    let method = match number(6, 2)? {
        0 => Method::Zlib,
        1 => Method::Zstd,
        _ => return None,
    };
    Some((method, size, data))
}

/// Memory follows what the data really holds, whatever `size` claims.
pub(super) fn decompress(method: Method, packed: impl BufRead, size: u64) -> Result<Vec<u8>> {
    if size > MAX_UNPACKED_BYTES {
        return Err(Error::Input(format!(
            "a compressed part unpacks to {size} bytes, over the limit of 2 GiB: build for fewer GPUs"
        )));
    }
    let reader: Box<dyn Read> = match method {
        Method::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        Method::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(packed).map_err(damaged)?;
            // The bundler's window spans the whole bundle.
            decoder.window_log_max(MAX_UNPACKED_BYTES.ilog2()).map_err(damaged)?;
            Box::new(decoder.single_frame())
        }
    };
    let mut bytes = Vec::new();
    reader.take(size).read_to_end(&mut bytes).map_err(damaged)?;
    if (bytes.len() as u64) < size { Err(damaged("its compressed data is cut short")) } else { Ok(bytes) }
}

pub(super) fn list(names: impl IntoIterator<Item = impl AsRef<str>>, limit: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> =
        names.by_ref().take(limit).map(|name| printable(name.as_ref()).into_owned()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
