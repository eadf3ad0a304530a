//! Opens what the user names, and tells each file's kind by its content.

use std::io;
use std::path::{Path, PathBuf};

use object::elf::{ELFMAG, ET_CORE};

use super::incident::Incident;
use super::{snapshot, text};
use crate::file::Input;
use crate::model::{Error, Result};

const MAX_FILES: usize = 4096;
/// How many levels of a folder are read.
const MAX_DEPTH: usize = 3;

const READABLE: &str = "pass the output of umr or the ROCm Debug Agent, a RADV hang folder, a kernel log, a GPU \
    core or a snapshot";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The name of a way of packing that we do not undo.
    Packed(&'static str),
    Snapshot,
    Core,
    Code,
    Text,
}

impl Kind {
    fn of(head: &[u8]) -> Self {
        const MAGIC: [(&[u8], Kind); 6] = [
            (b"\x89wavestub", Kind::Snapshot),
            (b"PK\x03\x04", Kind::Packed("zip")),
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
    read_input(Input::open(path)?, incident)
}

pub fn read_input(mut input: Input, incident: &mut Incident) -> Result<bool> {
    incident.begin_file();
    input.allow_cut_short();
    let found = read_by_kind(&mut input, incident).map_err(|error| input.error(error))?;
    if input.was_cut_short() {
        incident.cut_short();
    }
    Ok(found)
}

fn read_by_kind(input: &mut Input, incident: &mut Incident) -> Result<bool> {
    let name = input.name.clone();
    match Kind::of(input.head()) {
        Kind::Text => return text::read(input, incident),
        Kind::Packed(how) => {
            incident.warn(format!("{name} is packed with {how}: unpack it first"));
            return Ok(false);
        }
        Kind::Snapshot => {
            snapshot::read(&input.contents().and_then(|file| file.to_vec()).map_err(unreadable)?, incident)?
        }
        Kind::Core => incident.cores.push((name, input.contents().map_err(unreadable)?)),
        Kind::Code => incident.containers.push((name, input.contents().map_err(unreadable)?)),
    }
    Ok(true)
}

/// The errors of an `Input` are worded already.
pub fn unreadable(error: io::Error) -> Error {
    Error::Input(error.to_string())
}
