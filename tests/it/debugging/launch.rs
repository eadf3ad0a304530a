//! Launches of `kernels.cl`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::common::{Stub, compile, offset_in, repository, run};

/// That runtime loads no later version, and crashes on OpenCL's hidden arguments for enqueueing.
const FOR_DEBIANS_HIP: [&str; 5] = [
    "-mcode-object-version=4",
    "-Xclang=-default-function-attr",
    "-Xclang=amdgpu-no-default-queue",
    "-Xclang=-default-function-attr",
    "-Xclang=amdgpu-no-completion-action",
];

static LAUNCHER: LazyLock<PathBuf> = LazyLock::new(|| {
    let (source, program) = (
        repository("tests/it/debugging/launcher.c"),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("launcher"),
    );
    run(Command::new("gcc").arg(source).args(["-D__HIP_PLATFORM_AMD__", "-lamdhip64", "-o"]).arg(&program))
        .success();
    program
});

#[derive(Clone, Copy)]
pub struct Route {
    /// A live back end over the simulated driver, or `exec` for a program on the HIP runtime.
    pub via: Option<&'static str>,
    pub target: &'static str,
}

impl Route {
    pub const SIMULATOR: Self = Self { via: None, target: "gfx1030" };
    pub const EXEC: Self = Self { via: Some("exec"), target: "gfx1030" };

    pub fn lanes(self) -> usize {
        if self.target.starts_with("gfx9") { 64 } else { 32 }
    }
}

pub const GROUPS: usize = 2;
pub const BLOCK: usize = 128;

pub struct Launch {
    folder: TempDir,
    kernel: &'static str,
    code: String,
    args: Vec<String>,
    pub waves: usize,
}

impl Launch {
    pub fn new(route: Route, kernel: &'static str, level: &str) -> Self {
        Self::of(route, kernel, level, GROUPS)
    }

    pub fn of(route: Route, kernel: &'static str, level: &str, groups: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let is_exec = route.via == Route::EXEC.via;
        let flags = [&["-g", level][..], if is_exec { &FOR_DEBIANS_HIP } else { &[] }].concat();
        let code = compile("tests/it/debugging/kernels.cl", route.target, &flags, folder.path());
        let (bytes, output) = (4 * groups * BLOCK + 4, folder.path().join("out.bin").display().to_string());
        let words = |text: String| Vec::from_iter(text.split(' ').map(String::from));
        let mut args;
        if is_exec {
            args = words(format!("exec --gfx {} --", route.target));
            args.extend([LAUNCHER.display().to_string(), code.clone()]);
            args.extend(words(format!("{kernel} {groups} {BLOCK}")).into_iter().chain([output]));
        } else {
            args = vec!["run".into(), code.clone(), "--save".into(), format!("0={output}")];
            args.extend(words(format!(
                "--kernel {kernel} --grid {groups} --block {BLOCK} --arg zeros:{bytes}"
            )));
            args.extend((kernel == "scale").then(|| "--arg=i32:3".into()));
            args.extend(route.via.map(|via| format!("--via={via}")));
        }
        Self { folder, kernel, code, args, waves: groups * BLOCK / route.lanes() }
    }

    pub fn with(mut self, flag: &str) -> Self {
        self.args.insert(1, flag.into());
        self
    }

    pub fn args(&self) -> Vec<&str> {
        self.args.iter().map(String::as_str).collect()
    }

    pub fn code(&self) -> &str {
        &self.code
    }

    pub fn serve(&self) -> Stub {
        Stub::start(&self.args)
    }

    /// The distance from the kernel's entry to its first instruction that starts with `mnemonic`.
    pub fn offset_of(&self, mnemonic: &str) -> u64 {
        offset_in(&self.code, self.kernel, mnemonic)
    }

    /// The instruction at which a wave waits for its workgroup.
    pub fn barrier(&self, route: Route) -> u64 {
        self.offset_of(if route.target.starts_with("gfx12") { "s_barrier_wait" } else { "s_barrier" })
    }

    pub fn output(&self) -> Vec<i32> {
        let bytes = std::fs::read(self.folder.path().join("out.bin")).unwrap();
        bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect()
    }

    /// Asserts that the stub ends well, with what `scale` or `exchange` should have written.
    #[track_caller]
    pub fn assert_right_output(&self, stub: Stub) {
        let (status, log) = stub.finish();
        assert_eq!(status, 0, "{log}");
        let block = BLOCK as i32;
        let right = |i: i32| match self.kernel {
            "scale" => i * if i % 2 == 1 { -3 } else { 3 },
            _ => block - 1 - i % block + 1000 * (i / block),
        };
        let output = self.output();
        assert_eq!(output[..output.len() - 1], Vec::from_iter((0..output.len() as i32 - 1).map(right)));
    }
}

/// The PC of each wave in each `monitor waves` table of a transcript.
pub fn pc_tables(transcript: &str) -> Vec<Vec<u64>> {
    let tables = transcript.split("id  wave").skip(1).map(|table| table.split("waves match").next().unwrap());
    let pc = |row: &str| u64::from_str_radix(row.split(" 0x").nth(1)?.trim(), 16).ok();
    tables.map(|table| table.lines().filter_map(pc).collect()).collect()
}

/// The names of the waves on the lines that hold `marker`, sorted.
pub fn waves_with(transcript: &str, marker: &str) -> Vec<String> {
    let lines = transcript.lines().filter(|line| line.contains(marker));
    let name = |line: &str| Some(line.split_once("AMDGPU Wave ")?.1.split(['"', '\'']).next()?.to_owned());
    let mut names: Vec<_> = lines.filter_map(name).collect();
    names.sort();
    names
}

/// Asserts that these are `count` different waves.
#[track_caller]
pub fn assert_each_once(mut names: Vec<String>, count: usize) {
    assert_eq!(names.len(), count, "{names:?}");
    names.dedup();
    assert_eq!(names.len(), count, "{names:?}");
}
