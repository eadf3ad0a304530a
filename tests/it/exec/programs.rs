//! The programs that the tests run, each compiled once.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::common::{WAVESTUB, repository, run};

/// Those that Debian's ROCm knows, one of each wave size.
pub const GPUS: [&str; 2] = ["gfx90a", "gfx1030"];

pub static SCENES: LazyLock<PathBuf> = LazyLock::new(|| scenes("-O1"));
pub static UNOPTIMIZED_SCENES: LazyLock<PathBuf> = LazyLock::new(|| scenes("-O0"));

fn scenes(level: &str) -> PathBuf {
    let targets = GPUS.map(|gfx| format!("--offload-arch={gfx}"));
    build(
        "scenes.hip",
        &format!("scenes{level}"),
        Command::new("hipcc").args(["-std=c++17", "-g", level]).args(targets),
    )
}

pub static RAW: LazyLock<PathBuf> = LazyLock::new(|| {
    let linux = run(&mut Command::new(repository("scripts/kernel-source"))).success();
    let headers = Path::new(linux.trim()).join("include/uapi");
    build("raw.c", "raw", Command::new("gcc").args(["-static", "-D__user=", "-idirafter"]).arg(headers))
});

/// A program that is newer than its source is kept from an earlier run.
pub fn build(source: &str, name: &str, compiler: &mut Command) -> PathBuf {
    let source = repository("tests/it/exec").join(source);
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let [written, built] =
        [&source, &program].map(|path| path.metadata().and_then(|file| file.modified()).ok());
    if built <= written {
        run(compiler.arg(source).arg("-o").arg(&program)).success();
    }
    program
}

/// `FILE:LINE` of the line of `scenes.hip` that ends with this comment.
pub fn line(mark: &str) -> String {
    let index = include_str!("scenes.hip").lines().position(|line| line.ends_with(&format!("// {mark}")));
    format!("scenes.hip:{}", index.unwrap() + 1)
}

/// With no core file from a runtime that aborts.
pub fn exec(flags: &[&str]) -> Command {
    let mut command = Command::new("prlimit");
    command.args(["--core=0", WAVESTUB, "exec"]).args(flags).arg("--").stdin(Stdio::null());
    command
}
