//! Opens what the user names, with the files in its folders and archives, and tells each file's kind by its content.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use object::elf::{ELFMAG, ET_CORE};
use zip::CompressionMethod::{Deflated, Stored};

use super::builder::Builder;
use super::{snapshot, text};
use crate::file::{Contents, Input};
use crate::model::{Error, Result};

/// For each thing that the user names: how many files it may hold, and how much its archives may unpack to.
const MAX_FILES: usize = 4096;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// Archives inside archives.
const MAX_NESTING: usize = 3;

const READABLE: &str = "pass the output of umr or the ROCm Debug Agent, a RADV hang folder, a kernel log, a GPU \
    core or a snapshot";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Tar,
    Zip,
    /// The name of a way of packing that we do not undo.
    Packed(&'static str),
    Snapshot,
    Core,
    Code,
    Text,
}

impl Kind {
    fn of(head: &[u8]) -> Self {
        /// An offset, and the bytes there.
        const MAGIC: [(usize, &[u8], Kind); 9] = [
            (0, b"\x89wavestub", Kind::Snapshot),
            (0, b"PK\x03\x04", Kind::Zip),
            (0, b"7z\xbc\xaf", Kind::Packed("7z")),
            (0, b"Rar!\x1a\x07", Kind::Packed("RAR")),
            (0, b"\x04\x22\x4d\x18", Kind::Packed("lz4")),
            (0, &ELFMAG, Kind::Code),
            (0, b"__CLANG_OFFLOAD_BUNDLE__", Kind::Code),
            (0, b"CCOB", Kind::Code),
            (257, b"ustar", Kind::Tar),
        ];
        if head.starts_with(&ELFMAG) && head.get(16..18) == Some(&ET_CORE.0.to_le_bytes()) {
            return Self::Core;
        }
        let found =
            MAGIC.iter().find(|(at, magic, _)| head.get(*at..).is_some_and(|rest| rest.starts_with(magic)));
        match found {
            // Text can have the word there too, but has no zero bytes.
            Some((.., Self::Tar)) if !head.contains(&0) => Self::Text,
            _ => found.map_or(Self::Text, |&(.., kind)| kind),
        }
    }
}

pub fn read_all(paths: &[PathBuf], builder: &mut Builder) -> Result<()> {
    let (mut empty, mut seen) = (Vec::new(), BTreeSet::new());
    let paths =
        Vec::from_iter(paths.iter().filter(|path| path.canonicalize().map_or(true, |it| seen.insert(it))));
    for &path in &paths {
        let mut walk = Walk::new(builder);
        if path.is_dir() {
            walk.folder(path)?;
        } else {
            walk.file(Input::open(path)?)?;
        }
        if !walk.found {
            empty.push(if path == "-" { "standard input".into() } else { path.display().to_string() });
        }
    }
    if empty.len() == paths.len() {
        let nothing = format!("{}: no waves, faults or GPU code: {READABLE}", empty.join(", "));
        return Err(Error::Input(builder.evidence.warnings.pop().unwrap_or(nothing)));
    }
    for name in empty {
        builder.warn(format!("{name} holds no waves, faults or GPU code"));
    }
    Ok(())
}

/// Sorts `waves_9` before `waves_10`.
fn in_order(path: &Path) -> PathBuf {
    let text = path.to_string_lossy();
    let runs = text.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    let width = |run: &[u8]| if run[0].is_ascii_digit() { 20 } else { 0 };
    String::from_iter(runs.map(|run| format!("{:0>1$}", String::from_utf8_lossy(run), width(run)))).into()
}

/// Reads one file, folder or archive. The files of a folder or an archive are read in the order of their paths.
pub struct Walk<'a> {
    builder: &'a mut Builder,
    /// Whether any file held something.
    found: bool,
    files: usize,
    unpacked_bytes: u64,
    nesting: usize,
    in_folder: bool,
}

impl<'a> Walk<'a> {
    pub fn new(builder: &'a mut Builder) -> Self {
        Self { builder, found: false, files: 0, unpacked_bytes: 0, nesting: 0, in_folder: false }
    }

    fn count_file(&mut self) -> io::Result<()> {
        self.files += 1;
        match self.files > MAX_FILES {
            true => Err(io::Error::other(format!("it holds over {MAX_FILES} files: name those that matter"))),
            false => Ok(()),
        }
    }

    fn skip(&mut self, name: impl std::fmt::Display, why: &str) {
        self.builder.warn(format!("{name} is not read: {why}"));
    }

    fn folder(&mut self, root: &Path) -> Result<()> {
        let mut files = self
            .list(root)
            .map_err(|error| Error::Input(format!("cannot read {}: {error}", root.display())))?;
        files.sort_by_cached_key(|path| in_order(path));
        self.in_folder = true;
        let mut seen = BTreeSet::new();
        let mut distinct =
            files.iter().filter(|path| path.canonicalize().is_ok_and(|target| seen.insert(target)));
        distinct.try_for_each(|path| self.file(Input::open(path)?))
    }

    /// The regular files below `root`, and those that links there lead to.
    fn list(&mut self, root: &Path) -> io::Result<Vec<PathBuf>> {
        let (mut folders, mut files) = (vec![root.to_owned()], Vec::new());
        let real_root = root.canonicalize()?;
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir()? {
                let (path, is_link) =
                    entry.and_then(|entry| Ok((entry.path(), entry.file_type()?.is_symlink())))?;
                self.count_file()?;
                match path.metadata() {
                    Ok(target) if target.is_dir() && !is_link => folders.push(path),
                    // Its files are listed under their own names.
                    Ok(target) if target.is_dir() && path.canonicalize()?.starts_with(&real_root) => {}
                    Ok(target) if target.is_dir() => {
                        self.skip(path.display(), "it links to another folder; name it too")
                    }
                    // The files of /proc claim to be empty, and reading one may never end.
                    Ok(target) if target.is_file() && is_link && target.len() == 0 => {
                        self.skip(path.display(), "it links to a file without a size")
                    }
                    Ok(target) if target.is_file() => files.push(path),
                    Ok(_) => self.skip(path.display(), "it is no regular file"),
                    Err(_) => self.skip(path.display(), "its link leads nowhere"),
                }
            }
        }
        Ok(files)
    }

    pub fn file(&mut self, mut input: Input) -> Result<()> {
        input.allow_cut_short();
        let (name, kind) = (input.name.clone(), Kind::of(input.head()));
        let named = |error: &dyn std::fmt::Display| Error::Input(format!("{name}: {error}"));
        let is_member = self.in_folder || self.nesting > 0;
        // RADV leaves its shaders' SPIR-V in every report.
        let is_binary = input.head().contains(&0) && !input.head().starts_with(b"\x03\x02\x23\x07");
        self.builder
            .file_names
            .insert((name.rsplit('/').next().unwrap_or_default().into(), self.nesting > 0));
        let mut contents = || input.contents().map_err(|error| named(&error));
        self.builder.begin_file(&name);
        match kind {
            Kind::Text => {
                let found = text::read(&mut input, self.builder).map_err(|error| named(&error))?;
                if is_member && !found && (is_binary || input.was_cut_short()) {
                    self.skip(&name, "it is damaged, or of no format that wavestub reads");
                }
                self.found |= found;
            }
            Kind::Tar | Kind::Zip if self.nesting == MAX_NESTING => {
                return Err(named(&format_args!("it lies inside {MAX_NESTING} archives: unpack it first")));
            }
            Kind::Tar | Kind::Zip => {
                let contents = contents()?;
                self.nesting += 1;
                if kind == Kind::Tar { self.tar(&name, &contents) } else { self.zip(&name, &contents) }?;
                self.nesting -= 1;
            }
            Kind::Packed(how) => self.builder.warn(format!("{name} is packed with {how}: unpack it first")),
            Kind::Snapshot => snapshot::read(&contents()?, self.builder).map_err(|error| named(&error))?,
            Kind::Core => self.builder.cores.push((name.clone(), contents()?)),
            Kind::Code => self.builder.containers.push((name.clone(), contents()?)),
        }
        self.found |= matches!(kind, Kind::Snapshot | Kind::Core | Kind::Code);
        if input.was_cut_short() {
            self.builder.cut_short();
        }
        self.builder.end_file();
        Ok(())
    }

    /// Counts a member against the limits before anything is unpacked.
    fn admit(&mut self, bytes: u64) -> io::Result<()> {
        self.unpacked_bytes = self.unpacked_bytes.saturating_add(bytes);
        if self.unpacked_bytes > MAX_UNPACKED_BYTES {
            let limit = MAX_UNPACKED_BYTES >> 30;
            return Err(io::Error::other(format!(
                "it unpacks to more than the limit of {limit} GiB: unpack it first"
            )));
        }
        self.count_file()
    }

    fn tar(&mut self, name: &str, contents: &Contents) -> Result<()> {
        let members =
            self.list_tar(name, contents).map_err(|error| Error::Input(format!("{name}: {error}")))?;
        for (path, member) in members {
            self.file(Input::from_reader(format!("{name}/{}", path.display()), member.reader())?)?;
        }
        Ok(())
    }

    fn list_tar(&mut self, name: &str, contents: &Contents) -> io::Result<Vec<(PathBuf, Contents)>> {
        let (mut archive, mut members, mut links) =
            (tar::Archive::new(contents.reader()), Vec::new(), Vec::new());
        for entry in archive.entries_with_seek()? {
            let Ok(entry) = entry else {
                self.skip(format_args!("the end of {name}"), "it is cut short or damaged");
                break;
            };
            let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
            let member = contents
                .slice(entry.raw_file_position()..entry.raw_file_position().saturating_add(entry.size()));
            self.admit(member.len())?;
            if let Some(target) = entry.link_name()? {
                links.push((path, target.into_owned()));
            } else if kind.is_file() {
                if member.len() < entry.size() {
                    self.builder.cut_short();
                }
                members.push((path, member));
            } else if !kind.is_dir() && !kind.is_pax_global_extensions() {
                self.skip(format_args!("{name}/{}", path.display()), "it is sparse, or no regular file");
            }
        }
        // A link in an archive is never followed on this machine.
        for (path, target) in links {
            if members.iter().all(|(member, _)| member.file_name() != target.file_name()) {
                self.skip(format_args!("{name}/{}", path.display()), "it links to no file of the archive");
            }
        }
        members.sort_by_cached_key(|(path, _)| in_order(path));
        Ok(members)
    }

    fn zip(&mut self, name: &str, contents: &Contents) -> Result<()> {
        let damaged = |error| Error::Input(format!("{name}: cannot unpack it ({error}): get the file again"));
        let mut archive = match zip::ZipArchive::new(io::BufReader::new(contents.reader())) {
            Err(error) if self.in_folder || self.nesting > 1 => {
                self.skip(name, &format!("{error}; get the file again"));
                return Ok(());
            }
            opened => opened.map_err(damaged)?,
        };
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let member = archive.by_index_raw(index).map_err(damaged)?;
            self.admit(member.size()).map_err(|error| Error::Input(format!("{name}: {error}")))?;
            let path = format!("{name}/{}", String::from_utf8_lossy(member.name_raw()));
            if member.is_symlink() {
                self.skip(path, "it is a link");
            } else if member.is_file() {
                members.push((PathBuf::from(path), index));
            }
        }
        members.sort_by_cached_key(|(path, _)| in_order(path));
        for (path, index) in members {
            match archive.by_index(index) {
                Ok(member) if !matches!(member.compression(), Stored | Deflated) => {
                    self.skip(path.display(), "it is not compressed with deflate; unpack it first")
                }
                // The stated size is what the limit has counted. One byte more lets the checksum be checked.
                Ok(member) => {
                    let limit = member.size() + 1;
                    self.file(Input::from_reader(path.display().to_string(), member.take(limit))?)?;
                }
                Err(error) => self.skip(path.display(), &format!("{error}; unpack it first")),
            }
        }
        Ok(())
    }
}
