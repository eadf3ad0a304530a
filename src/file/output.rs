//! Writes a file whole or not at all, and replaces nothing that a shell's `>` would not.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{Access, OFlags, PROC_SUPER_MAGIC};
use rustix::io::{Errno, FdFlags};

use super::draft::{Draft, folder_of};
use super::owner::{give_to_sudo_user, sudo_user};
use crate::model::{Error, Result};

/// As in Linux's own path walk.
const MAX_LINKS: usize = 40;

/// The outputs that the command line asked for and that could not be written.
static UNSAVED: Mutex<BTreeMap<PathBuf, Error>> = Mutex::new(BTreeMap::new());

fn unsaved_files() -> MutexGuard<'static, BTreeMap<PathBuf, Error>> {
    UNSAVED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Why a `Log` or an output from `Output::replace` is missing, if one is. Those are written in the middle of a
/// session, which goes on, so the exit status is settled from this at the end.
pub fn unsaved() -> Option<Error> {
    unsaved_files().values().next().cloned()
}

/// A path that could be written when it was checked. Nothing is there or has changed until `write` succeeds.
pub struct Output {
    path: PathBuf,
    replaces: bool,
}

/// What a path leads to.
enum Target {
    /// A free name, at the end of any links.
    Absent(PathBuf),
    /// A regular file, opened for writing, and its name at the end of any links.
    Regular(File, PathBuf),
    /// A descriptor that we inherited, as `/dev/stdout` names one. Opening it again would lose its position.
    Inherited(File),
    /// A device or a pipe, or a file that only another process's descriptor leads to.
    Stream,
}

impl Output {
    /// A new file that only its owner may read, since it holds the target's state.
    pub fn create(path: &Path) -> Result<Self> {
        Self { path: path.into(), replaces: false }.checked()
    }

    /// As a shell's `>`: a file keeps its mode, owner and links, and one that is write-protected is refused.
    pub fn replace(path: &Path) -> Result<Self> {
        Self { path: path.into(), replaces: true }.checked()
    }

    fn checked(self) -> Result<Self> {
        let checked = self.target().and_then(|target| match target {
            Target::Absent(path) => Draft::new(folder_of(&path), 0o600).map(drop),
            // Opening a pipe would wait for its reader, and closing it would end the reader's input.
            Target::Stream => Ok(rustix::fs::access(&self.path, Access::WRITE_OK)?),
            Target::Regular(..) | Target::Inherited(_) => Ok(()),
        });
        checked.map_err(|error| Error::Input(describe(&self.path, &error))).map(|()| self)
    }

    /// Whether writing would replace the file at `path`, by that name or another.
    pub fn overwrites(&self, path: &Path) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let place = |path: &Path| (identity(folder_of(path)), path.file_name().map(ToOwned::to_owned));
        match self.target() {
            Ok(Target::Regular(_, ours)) => identity(&ours) == identity(path),
            Ok(Target::Absent(ours)) => follow_links(path).is_ok_and(|theirs| place(&ours) == place(&theirs)),
            _ => false,
        }
    }

    /// Writes what `fill` gives.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = self.try_write(fill).map_err(|error| Error::System(describe(&self.path, &error)));
        match &written {
            Err(error) if self.replaces => unsaved_files().insert(self.path.clone(), error.clone()),
            _ => unsaved_files().remove(&self.path),
        };
        written
    }

    fn try_write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 20, file);
            let written = fill(&mut out).and_then(|()| out.flush());
            // Dropping it would try the write again.
            drop(out.into_parts());
            written
        };
        // Some file systems report a full disk only when they are synchronised.
        let finish = |draft: &Draft, filled: io::Result<()>| filled.and_then(|()| draft.file.sync_all());
        match self.target()? {
            Target::Absent(path) => {
                let draft = Draft::new(folder_of(&path), if self.replaces { 0o666 } else { 0o600 })?;
                finish(&draft, fill(&draft.file))?;
                draft.link(&path)?;
                hand_over(&path);
                Ok(())
            }
            Target::Regular(old, path) => match Draft::to_replace(&old, &path) {
                Some(draft) => {
                    finish(&draft, fill(&draft.file))?;
                    // A file that is mounted, as containers have them, cannot be renamed over.
                    draft.rename(&path).or_else(|error| match error.kind() {
                        ErrorKind::ResourceBusy | ErrorKind::PermissionDenied => draft.copy_over(&old),
                        _ => Err(error),
                    })
                }
                None => {
                    let draft = Draft::new(folder_of(&path), 0o600)
                        .or_else(|_| Draft::new(&std::env::temp_dir(), 0o600))?;
                    fill(&draft.file).and_then(|()| draft.copy_over(&old))
                }
            },
            Target::Inherited(file) => append(&file, fill),
            Target::Stream => {
                append(&File::options().write(true).append(self.path.is_file()).open(&self.path)?, fill)
            }
        }
    }

    fn target(&self) -> io::Result<Target> {
        let path = &self.path;
        // The kernel's own walk comes first, since it refuses a stranger's link in a folder such as /tmp.
        let kind = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            metadata => Some(metadata?.file_type()),
        };
        let bytes = path.as_os_str().as_encoded_bytes();
        if kind.is_some_and(|kind| kind.is_dir()) || bytes.is_empty() || bytes.ends_with(b"/") {
            return Err(ErrorKind::IsADirectory.into());
        }
        if !self.replaces && path.symlink_metadata().is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let end = follow_links(path)?;
        Ok(match kind {
            None => Target::Absent(end),
            Some(_) if end.is_symlink() => inherited(&end)?.map_or(Target::Stream, Target::Inherited),
            Some(kind) if kind.is_socket() => return Err(Errno::NXIO.into()),
            // With O_CREAT, Linux applies the rules for a stranger's file in /tmp, as it does to a shell.
            Some(kind) if kind.is_file() => {
                Target::Regular(File::options().write(true).create(true).truncate(false).open(path)?, end)
            }
            Some(_) => Target::Stream,
        })
    }
}

/// Stops at a link in /proc, which stands for an open file and not for a name.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() || rustix::fs::statfs(folder_of(&path))?.f_type == PROC_SUPER_MAGIC {
            return Ok(path);
        }
        path = folder_of(&path).join(path.read_link()?);
    }
    Err(Errno::LOOP.into())
}

/// A copy of the descriptor that a link in /proc stands for, if it is this process's.
fn inherited(link: &Path) -> io::Result<Option<File>> {
    let is_ours = folder_of(link).canonicalize()?.starts_with(std::fs::canonicalize("/proc/self")?);
    let number = link.file_name().and_then(|name| name.to_str()?.parse().ok());
    let Some(number) = number.filter(|_| is_ours) else { return Ok(None) };
    #[allow(unsafe_code)]
    // SAFETY: /proc has just listed the descriptor, and no other thread closes any.
    let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
    // Every descriptor that we open ourselves is closed on exec.
    if rustix::io::fcntl_getfd(descriptor)?.contains(FdFlags::CLOEXEC)
        || !rustix::fs::fcntl_getfl(descriptor)?.intersects(OFlags::WRONLY | OFlags::RDWR)
    {
        return Err(Errno::BADF.into());
    }
    Ok(Some(descriptor.try_clone_to_owned()?.into()))
}

/// Writes to an open file. A regular one gets all of it, or is cut back to what it held.
fn append(mut file: &File, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let before = file.metadata()?;
    if !before.is_file() {
        return fill(file);
    }
    let position = file.stream_position()?;
    super::termination::uninterrupted(|| {
        fill(file).inspect_err(|_| {
            let _ = file.set_len(before.len()).and_then(|()| file.seek(SeekFrom::Start(position)));
        })
    })
}

/// Under sudo, a new file in the user's own folder or in one like /tmp is the user's, who could not read it otherwise.
fn hand_over(path: &Path) {
    let folder = folder_of(path).metadata();
    if folder.is_ok_and(|folder| Some(folder.uid()) == sudo_user() || folder.mode() & 0o002 != 0) {
        let _ = give_to_sudo_user(path);
    }
}

fn describe(path: &Path, error: &io::Error) -> String {
    let path = path.display();
    match error.kind() {
        ErrorKind::AlreadyExists => format!("{path} exists already: choose another name"),
        ErrorKind::IsADirectory => format!("{path} is a directory: name a file"),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            format!("cannot write {path}: {error}; make room, or choose another folder")
        }
        _ => format!("cannot write {path}: {error}; name a writable file in a writable directory"),
    }
}

/// A new private file that grows line by line, so that it survives a crash of the machine.
pub struct Log {
    path: PathBuf,
    /// `None` once a write has failed.
    file: Option<File>,
}

impl Log {
    pub fn create(path: &Path, first_line: &str) -> Result<Self> {
        Output::create(path)?.write(|out| writeln!(out, "{first_line}"))?;
        let file =
            File::options().append(true).open(path).map_err(|error| Error::System(describe(path, &error)))?;
        Ok(Self { path: path.into(), file: Some(file) })
    }

    /// A failure removes the file and sets `unsaved`. It is no error here: the caller may have a GPU to release.
    pub fn write_line(&mut self, line: &str) {
        let Some(Err(error)) = self.file.as_mut().map(|file| file.write_all(format!("{line}\n").as_bytes()))
        else {
            return;
        };
        self.file = None;
        let _ = std::fs::remove_file(&self.path);
        let message = describe(&self.path, &error);
        log::warn!("{message}");
        unsaved_files().insert(self.path.clone(), Error::System(message));
    }
}
