//! Source text that `-gembed-source` put into the line table. gdb cannot read it from there.

use std::path::Path;

use super::Translation;
use super::tree::Value;

impl Translation {
    /// Saves each text in `directory` under its base name, and points the line table there.
    pub fn save_embedded_sources(&mut self, directory: &Path) -> std::io::Result<()> {
        let mut saved = rustc_hash::FxHashMap::default();
        for index in 0..self.tree.units.len() {
            let unit = &mut self.tree.units[index];
            for file in unit.files.iter_mut() {
                let Some((text, name)) = file.text.as_ref().zip(Path::new(&*file.name).file_name()) else {
                    continue;
                };
                let next = saved.len();
                let folder =
                    directory.join(saved.entry((name.to_owned(), text.clone())).or_insert(next).to_string());
                if saved.len() > next {
                    std::fs::create_dir_all(&folder)?;
                    std::fs::write(folder.join(name), text.as_bytes())?;
                }
                (file.directory, file.name) =
                    (folder.to_string_lossy().into(), name.to_string_lossy().into());
            }
            if let Some(main) = unit.files.first().filter(|main| main.text.is_some()) {
                let (root, path) = (unit.root, format!("{}/{}", main.directory, main.name));
                self.tree[root].set(gimli::DW_AT_name, Value::Text(path.into()));
            }
        }
        Ok(())
    }
}
