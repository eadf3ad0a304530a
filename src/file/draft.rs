//! Where an output's bytes go until they are whole.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FallocateFlags, OFlags};
use rustix::io::Errno;

use super::termination::{Temporary, uninterrupted};

const PREFIX: &str = ".wavestub-";

pub struct Draft {
    pub file: File,
    /// Only on a file system without O_TMPFILE, such as NFS. Elsewhere not even SIGKILL leaves a draft behind.
    name: Option<Temporary>,
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref())
}

impl Draft {
    /// The umask applies to `mode`.
    pub fn new(folder: &Path, mode: u32) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).mode(mode).custom_flags(OFlags::TMPFILE.bits() as i32);
        // Without /proc, a file that has no name cannot be given one.
        if let Some(file) = options.open(folder).ok().filter(|file| Path::new(&proc_path(file)).exists()) {
            return Ok(Self { file, name: None });
        }
        let (file, name) = Temporary::create(|| {
            let named = tempfile::Builder::new().prefix(PREFIX).make_in(folder, |path| {
                File::options().read(true).write(true).create_new(true).mode(mode).open(path)
            });
            Ok(named?.keep()?)
        })?;
        Ok(Self { file, name: Some(name) })
    }

    /// A draft that can take the place of `old`, the file at `path`, with nothing lost: `None` if that file has a
    /// second name or an ACL, if we cannot give a file its owner, or if its folder is closed to us.
    pub fn to_replace(old: &File, path: &Path) -> Option<Self> {
        let (metadata, draft) = (old.metadata().ok()?, Self::new(folder_of(path), 0o600).ok()?);
        let has_acl = |file| rustix::fs::fgetxattr(file, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
        if metadata.nlink() > 1 || has_acl(old) || has_acl(&draft.file) {
            return None;
        }
        fchown(&draft.file, Some(metadata.uid()), Some(metadata.gid())).ok()?;
        draft.file.set_permissions(Permissions::from_mode(metadata.mode() & 0o7777)).ok()?;
        Some(draft)
    }

    /// Gives the draft the name `path`, which must be free.
    pub fn link(&self, path: &Path) -> io::Result<()> {
        let Some(name) = &self.name else {
            return Ok(rustix::fs::linkat(CWD, proc_path(&self.file), CWD, path, AtFlags::SYMLINK_FOLLOW)?);
        };
        match std::fs::hard_link(name.path(), path) {
            // FAT has no links. Creating the file claims the name.
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                uninterrupted(|| File::create_new(path).and_then(|_| std::fs::rename(name.path(), path)))
            }
            linked => linked,
        }
    }

    /// Puts the draft at `path` in one step, in place of what is there.
    pub fn rename(&self, path: &Path) -> io::Result<()> {
        match &self.name {
            Some(name) => std::fs::rename(name.path(), path),
            None => uninterrupted(|| {
                let named =
                    tempfile::Builder::new().prefix(PREFIX).make_in(folder_of(path), |at| self.link(at));
                Ok(named?.persist(path)?)
            }),
        }
    }

    /// Overwrites `target` in place. The room is reserved first, so that a full disk leaves it as it was.
    pub fn copy_over(&self, mut target: &File) -> io::Result<()> {
        let (mut draft, length) = (&self.file, self.file.metadata()?.len());
        uninterrupted(|| {
            match rustix::fs::fallocate(target, FallocateFlags::KEEP_SIZE, 0, length.max(1)) {
                Ok(()) | Err(Errno::OPNOTSUPP) => {}
                Err(errno) => return Err(errno.into()),
            }
            draft.rewind()?;
            io::copy(&mut draft, &mut target)?;
            target.set_len(length)?;
            target.sync_all()
        })
    }
}

fn proc_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
