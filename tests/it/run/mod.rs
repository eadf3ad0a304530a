//! `wavestub run`: launching, scheduling, faults, checks, watchpoints and reverse execution.

mod arrays;
mod checks;
mod device;
mod expect;
mod faults;
mod findings;
mod hazards;
mod history;
mod launch;
mod origin;
mod races;
mod tiles;
mod toolchains;

use std::path::Path;

use crate::common::Outcome;
use tempfile::TempDir;

/// One for each way of launching a wave and of counting its loads.
const TARGETS: [&str; 7] = ["gfx900", "gfx90a", "gfx942", "gfx1010", "gfx1030:w64", "gfx1100", "gfx1201"];

/// A file of this folder, compiled.
struct Program {
    folder: TempDir,
    path: String,
    source: String,
    /// For a failing test to say which build it was.
    name: String,
}

impl Program {
    fn new(source: &str, target: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = crate::common::compile(
            &format!("tests/it/run/{source}"),
            target,
            &[&["-g"], flags].concat(),
            folder.path(),
        );
        Self { folder, path, source: source.into(), name: format!("{target} {flags:?}") }
    }

    /// For every target, with and without optimisation.
    fn builds(source: &str) -> impl Iterator<Item = Self> {
        TARGETS
            .into_iter()
            .flat_map(move |target| ["-O0", "-O2"].map(|level| Self::new(source, target, &[level])))
    }

    fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// `flags` are split at spaces.
    fn command<'a>(&'a self, kernel: &'a str, flags: &'a str) -> Vec<&'a str> {
        ["run", &self.path, "--kernel", kernel].into_iter().chain(flags.split_whitespace()).collect()
    }

    fn batch(&self, kernel: &str, flags: &str) -> Outcome {
        crate::common::wavestub(self.command(kernel, &format!("--batch {flags}")))
    }

    /// What a run that passes every check leaves in its first argument.
    #[track_caller]
    fn result<T: bytemuck::Pod>(&self, kernel: &str, flags: &str) -> Vec<T> {
        let saved = self.file("result");
        let outcome = self.batch(kernel, &format!("--check --save 0={saved} {flags}"));
        assert_eq!(outcome.status, 0, "{kernel} for {}: {outcome:?}", self.name);
        read(saved)
    }

    /// Asserts that a run exits with 1 and says each of `parts`, in order.
    #[track_caller]
    fn fails(&self, kernel: &str, flags: &str, parts: &[&str]) {
        let Outcome { status, stdout, stderr } = self.batch(kernel, flags);
        let text = format!("{}: {stdout}{stderr}", self.name);
        assert_eq!(status, 1, "{kernel} for {text}");
        crate::common::assert_in_order(&text, parts);
    }

    /// `file:line` of the first line that holds `text`.
    fn line(&self, text: &str) -> String {
        let source =
            std::fs::read_to_string(crate::common::repository(&format!("tests/it/run/{}", self.source)))
                .unwrap();
        format!("{}:{}", self.source, source.lines().position(|line| line.contains(text)).unwrap() + 1)
    }
}

fn read<T: bytemuck::Pod>(path: impl AsRef<Path>) -> Vec<T> {
    std::fs::read(path).unwrap().chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}
