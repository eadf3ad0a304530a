//! Modules depend one way: each uses only those that `src/lib.rs` declares before it.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Each file under `src/`, as its path and its code without the unit tests at its end.
fn files() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let rust = sources(&root).into_iter().filter(|path| path.extension().is_some_and(|end| end == "rs"));
    let read = |path: PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        (path.strip_prefix(&root).unwrap().display().to_string(), code)
    };
    rust.map(read).filter(|(path, _)| !path.contains("tests")).collect()
}

/// The word after each `prefix`.
fn after<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    code.split(prefix)
        .skip(1)
        .map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
}

#[test]
fn a_module_uses_only_those_before_it() {
    let order: Vec<_> = after(include_str!("../../src/lib.rs"), "mod ").collect();
    let rank = |module: &str| order.iter().position(|name| *name == module);
    let mut uses = 0;
    for (path, code) in files() {
        let Some(own) = rank(path.split(['/', '.']).next().unwrap()) else { continue };
        for used in after(&code.replace("$crate::", ""), "crate::") {
            assert!(rank(used).is_some_and(|rank| rank <= own), "src/{path} uses crate::{used}");
            uses += 1;
        }
    }
    assert!(uses > 0);
}

#[test]
fn back_ends_are_strangers() {
    for (path, code) in files() {
        let may_name_any = ["cli/", "fuzz"].iter().any(|place| path.starts_with(place));
        for used in after(&code, "crate::backend::").filter(|_| !may_name_any) {
            assert!(path.starts_with(&format!("backend/{used}/")), "src/{path} uses backend::{used}");
        }
    }
}

#[test]
fn gdbstub_and_tokio_stay_in_rsp() {
    for (path, code) in files().iter().filter(|(path, _)| !path.starts_with("server/rsp/")) {
        assert!(!code.contains("gdbstub::") && !code.contains("tokio::"), "src/{path}");
    }
}
