//! Shows the layer to the program's Vulkan loader, and to no other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use crate::os::intercept::Entry;
use crate::sim::kmd::topology::OWN_FOLDER;

/// What an empty XDG_DATA_DIRS stands for.
const DATA_DIRS: &str = "/usr/local/share:/usr/share";

/// It is an implicit layer, which every version of the loader finds through XDG_DATA_DIRS.
pub fn add_layer(files: &mut BTreeMap<PathBuf, Entry>, command: &mut Command) {
    let library = format!("{OWN_FOLDER}/libVkLayer_wavestub.so");
    let manifest = serde_json::json!({
        "file_format_version": "1.1.2",
        "layer": {
            "name": "VK_LAYER_WAVESTUB_exec",
            "type": "GLOBAL",
            "library_path": library,
            "api_version": "1.4.0",
            "implementation_version": "1",
            "description": "Names shaders and buffers for wavestub exec",
            "disable_environment": { "WAVESTUB_NO_LAYER": "1" },
        },
    });
    files.insert(library.into(), Entry::Bytes(include_bytes!(concat!(env!("OUT_DIR"), "/layer.so"))));
    files.insert(
        format!("{OWN_FOLDER}/vulkan/implicit_layer.d/wavestub.json").into(),
        Entry::Text(manifest.to_string()),
    );
    let mut folders =
        std::env::var_os("XDG_DATA_DIRS").filter(|it| !it.is_empty()).unwrap_or(DATA_DIRS.into());
    folders.push(format!(":{OWN_FOLDER}"));
    command.env("XDG_DATA_DIRS", folders);
}
