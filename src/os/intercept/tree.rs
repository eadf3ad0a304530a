//! The files that a program sees in place of the machine's, kept in a temporary folder.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use tempfile::TempDir;

/// Major and minor.
pub type DeviceNumber = (u64, u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Text(String),
    Bytes(&'static [u8]),
    /// A symbolic link, to a relative path.
    Link(&'static str),
    Folder,
    /// A character device, by its major and minor number.
    Device(u64, u64),
}

pub struct Tree {
    folder: TempDir,
    /// Each of these paths is ours, with all below it. What `entries` lacks there does not exist.
    roots: Vec<String>,
    entries: BTreeMap<PathBuf, Entry>,
}

/// What stands in for a path.
pub struct Substitute {
    pub path: PathBuf,
    pub device: Option<DeviceNumber>,
}

impl Tree {
    pub fn new(roots: Vec<String>, entries: BTreeMap<PathBuf, Entry>) -> io::Result<Self> {
        let parent = std::env::temp_dir().canonicalize()?;
        let folder = tempfile::Builder::new().prefix("wavestub-").tempdir_in(parent)?;
        let tree = Self { folder, roots, entries };
        for (path, entry) in &tree.entries {
            let path = tree.place(path);
            std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
            match entry {
                Entry::Text(text) => std::fs::write(path, text)?,
                Entry::Bytes(bytes) => std::fs::write(path, bytes)?,
                Entry::Link(target) => std::os::unix::fs::symlink(target, path)?,
                Entry::Device(..) => std::fs::write(path, "")?,
                Entry::Folder => std::fs::create_dir_all(path)?,
            }
        }
        Ok(tree)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn place(&self, path: &Path) -> PathBuf {
        self.folder().join(path.strip_prefix("/").unwrap_or(path))
    }

    pub(super) fn device(&self, (major, minor): DeviceNumber) -> Option<Substitute> {
        let (path, _) = self.entries.iter().find(|(_, entry)| **entry == Entry::Device(major, minor))?;
        self.substitute(path)
    }

    /// `None` if the absolute `path` is the machine's own.
    pub(super) fn substitute(&self, path: &Path) -> Option<Substitute> {
        // A path that starts at the descriptor of one of our folders is in the temporary folder already.
        let mut plain = PathBuf::from("/");
        for component in path.strip_prefix(self.folder()).unwrap_or(path).components() {
            match component {
                Component::Normal(name) => plain.push(name),
                Component::ParentDir => _ = plain.pop(),
                _ => {}
            }
        }
        self.roots.iter().any(|root| plain.starts_with(root)).then(|| Substitute {
            path: self.place(&plain),
            device: match self.entries.get(&plain) {
                Some(&Entry::Device(major, minor)) => Some((major, minor)),
                _ => None,
            },
        })
    }
}
