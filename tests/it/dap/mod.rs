//! `wavestub dap`, driven as an editor drives it.

mod breakpoints;
mod failures;
mod panes;
mod sessions;

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{Editor, compile_with, repository};

/// `kernel.hip`, compiled in a folder whose name tries every quoting on the way to gdb.
struct Project {
    folder: TempDir,
    source: PathBuf,
}

impl Project {
    fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("é \"a\" 'b', $c -d ").tempdir().unwrap();
        let project = Self { source: folder.path().join("kernel.hip"), folder };
        project.build(str::to_owned);
        project
    }

    fn build(&self, edit: impl Fn(&str) -> String) {
        let text = std::fs::read_to_string(repository("tests/it/dap/kernel.hip")).unwrap();
        std::fs::write(&self.source, edit(&text)).unwrap();
        compile_with(
            "clang-19",
            &self.source,
            "gfx1100",
            &["-g", "-O0"],
            &self.folder.path().join("kernel.hsaco"),
        );
    }

    /// Launches a kernel on this many workgroups of two waves, with these line breakpoints.
    fn launch(&self, kernel: &str, groups: u32, breakpoints: Value) -> Editor {
        let (mut editor, grid) = (Editor::start(), format!("--grid={groups}"));
        let command = ["run", "kernel.hsaco", "--kernel", kernel, &grid, "--block=64", "--arg=zeros:1M"];
        editor.ask("launch", json!({"command": command, "cwd": self.folder.path()}));
        self.set(&mut editor, breakpoints);
        editor.ask("configurationDone", Value::Null);
        editor
    }

    fn set(&self, editor: &mut Editor, breakpoints: Value) -> Value {
        editor.ask("setBreakpoints", json!({"source": {"path": self.source}, "breakpoints": breakpoints}))["breakpoints"].clone()
    }

    /// `fill`, stopped before the store in its first wave, and the thread that stopped.
    fn stopped(&self) -> (Editor, Value) {
        let mut editor = self.launch("fill", 2, json!([{"line": 20}]));
        let thread = editor.event("stopped")["threadId"].clone();
        self.set(&mut editor, json!([]));
        (editor, thread)
    }
}

#[track_caller]
fn named(items: &[Value], name: &str) -> Value {
    items
        .iter()
        .find(|item| item["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {items:#?}"))
        .clone()
}

#[track_caller]
fn thread_named(editor: &mut Editor, name: &str) -> Value {
    let threads = editor.threads();
    let found = threads.iter().find(|(_, each)| each.ends_with(name));
    found.unwrap_or_else(|| panic!("no {name} in {threads:?}")).0.clone()
}
