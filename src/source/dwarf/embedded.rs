//! Source text that `-gembed-source` put into the line table. gdb cannot read it from there.

use std::path::Path;

use super::translate::Translation;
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
            // gdb shows the main file by the unit's name, so that should be short.
            if let Some(main) = unit.files.first().filter(|main| main.text.is_some()) {
                let (root, directory, name) = (unit.root, main.directory.clone(), main.name.clone());
                let old =
                    Path::new(self.tree.text(root, gimli::DW_AT_comp_dir).unwrap_or_default()).to_owned();
                for file in &mut self.tree.units[index].files {
                    file.directory = old.join(&*file.directory).to_string_lossy().into();
                }
                self.tree[root].set(gimli::DW_AT_comp_dir, Value::Text(directory));
                self.tree[root].set(gimli::DW_AT_name, Value::Text(name));
            }
        }
        Ok(())
    }
}
