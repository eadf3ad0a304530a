//! The one folder in which commands create files.

use std::path::{Component, Path, PathBuf};

use crate::model::{Error, Result, printable};

pub struct SaveDir(pub PathBuf);

impl SaveDir {
    /// Where a command may create the file `name`. Whoever creates it must refuse to replace one.
    pub fn new_file(&self, name: &str) -> Result<PathBuf> {
        match Vec::from_iter(Path::new(name).components()).as_slice() {
            [Component::Normal(name)] => Ok(self.0.join(name)),
            _ => Err(Error::Refused(format!(
                "`{}` is not a plain file name: files go into {}, which --save-dir changes",
                printable(name),
                self.0.display()
            ))),
        }
    }
}
