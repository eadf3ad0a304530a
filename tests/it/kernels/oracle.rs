//! Runs a source that includes `corpus/harness.h` on the host and on the simulator, and compares the two.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{compile_with, repository, run, wavestub};

pub const TARGETS: &[&str] = &[
    "gfx900",
    "gfx906",
    "gfx908",
    "gfx90a",
    "gfx942",
    "gfx950",
    "gfx1010",
    "gfx1030",
    "gfx1030:w64",
    "gfx1100",
    "gfx1100:w64",
    "gfx1151",
    "gfx1201",
    "gfx1201:w64",
    "gfx1250",
];

pub const CLANGS: [&str; 2] = ["clang-19", "clang-22"];

/// As in `harness.h`.
const ITEMS: usize = 256;

/// Signed overflow wraps, and each float operation rounds by itself.
const DEFINED: [&str; 4] = ["-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing", "-w"];

#[derive(Clone, Copy, Debug)]
pub struct Build {
    pub clang: &'static str,
    pub hip: bool,
    pub target: &'static str,
    pub level: &'static str,
}

impl Build {
    pub fn all() -> impl Iterator<Item = Self> {
        let levels =
            TARGETS.iter().flat_map(|&target| ["-O0", "-O1", "-O2", "-O3"].map(|level| (target, level)));
        levels.flat_map(|(target, level)| {
            CLANGS
                .into_iter()
                .flat_map(move |clang| [false, true].map(|hip| Self { clang, hip, target, level }))
        })
    }

    fn lanes(&self) -> u8 {
        if self.target.starts_with("gfx9") || self.target.ends_with(":w64") { 64 } else { 32 }
    }
}

pub struct Oracle {
    source: PathBuf,
    folder: tempfile::TempDir,
}

pub fn read_values<T: bytemuck::Pod>(path: &Path) -> Vec<T> {
    std::fs::read(path).unwrap().chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}

impl Oracle {
    pub fn new(source: &Path) -> Self {
        let oracle = Self { source: source.to_owned(), folder: tempfile::tempdir().unwrap() };
        let corpus = repository("tests/it/kernels/corpus");
        let mut clang = Command::new("clang-19");
        clang
            .args(DEFINED)
            .args(["-Xclang", "-ffloat16-excess-precision=none", "-pthread", "-I"])
            .arg(&corpus);
        clang
            .args(["-x", "c"])
            .arg(source)
            .arg(corpus.join("host.c"))
            .args(["-lm", "-o"])
            .arg(oracle.path("host"));
        run(&mut clang).success();
        for lanes in ["32", "64"] {
            let files = [oracle.path("inputs"), oracle.path(&format!("answers{lanes}"))];
            run(Command::new(oracle.path("host")).arg(lanes).args(files)).success();
        }
        oracle
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn compile(&self, build: &Build) -> PathBuf {
        let (source, code) =
            (self.path(if build.hip { "test.hip" } else { "test.cl" }), self.path("test.hsaco"));
        std::fs::copy(&self.source, &source).unwrap();
        let include = format!("-I{}", repository("tests/it/kernels/corpus").display());
        let lanes = format!("-DLANES={}", build.lanes());
        let language =
            if build.hip { "-munsafe-fp-atomics" } else { "-cl-fp32-correctly-rounded-divide-sqrt" };
        let flags = [&DEFINED[..], &[build.level, &include, &lanes, language]].concat();
        compile_with(build.clang, &source, build.target, &flags, &code);
        code
    }

    /// What is wrong with one build's run, if anything. It must also be clean under `--check`.
    pub fn fault(&self, build: &Build) -> Option<String> {
        let answers = read_values::<u64>(&self.path(&format!("answers{}", build.lanes())));
        let answers = answers.chunks(2 + ITEMS);
        assert!(answers.len() > 0);
        let (code, saved) = (self.compile(build), self.path("out"));
        let outcome = wavestub([
            "run",
            code.to_str().unwrap(),
            "--batch",
            "--check",
            "--grid=2",
            "--block=128",
            &format!("--arg=zeros:{}", answers.len() * ITEMS * 8),
            &format!("--arg=file:{}", self.path("inputs").display()),
            "--arg=zeros:65536",
            &format!("--save=0={}", saved.display()),
        ]);
        let name = self.source.file_name().unwrap().display();
        if outcome.status != 0 {
            return Some(format!("{name}, {build:?}: {}{}", outcome.stdout, outcome.stderr));
        }
        let results = read_values::<u64>(&saved);
        let wrong =
            answers.zip(results.chunks(ITEMS)).enumerate().filter_map(|(index, (answer, results))| {
                let [line, tolerance, right @ ..] = answer else { unreachable!() };
                let item = (0..ITEMS)
                    .find(|&item| (results[item] as i64).abs_diff(right[item] as i64) > *tolerance)?;
                Some(format!(
                    "value {index} (line {line}) of item {item} is {:#x}, not {:#x}",
                    results[item], right[item]
                ))
            });
        let wrong: Vec<_> = wrong.take(4).collect();
        (!wrong.is_empty()).then(|| format!("{name}, {build:?}: {}", wrong.join("; ")))
    }
}
