//! Compiles kernels.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use super::paths::repository;
use super::process::{run, wavestub};

/// Compiles OpenCL (`.cl`), HIP (`.hip`) or assembly (`.s`) for a target such as `gfx900` or `gfx1030:w64`. Targets
/// that clang 19 lacks get clang 22.
pub fn compile_with(clang: &str, source: &Path, target: &str, flags: &[&str], output: &Path) {
    let cpu = target.trim_end_matches(":w64");
    let mut command = Command::new(if matches!(cpu, "gfx950" | "gfx1250") { "clang-22" } else { clang });
    match source.extension().and_then(OsStr::to_str) {
        Some("hip") => command
            .args(["--cuda-device-only", "--no-gpu-bundle-output", "-nogpulib", "-nogpuinc"])
            .arg(format!("--offload-arch={cpu}")),
        Some("cl") => command.args([
            "-target",
            "amdgcn-amd-amdhsa",
            "-nogpulib",
            "-cl-std=CL2.0",
            &format!("-mcpu={cpu}"),
        ]),
        _ => command.args(["-target", "amdgcn-amd-amdhsa", &format!("-mcpu={cpu}")]),
    };
    command.args(target.ends_with(":w64").then_some("-mwavefrontsize64"));
    run(command.arg("-I").arg(repository("tests/it/common")).args(flags).arg(source).arg("-o").arg(output))
        .success();
}

/// Compiles a file of this repository with clang 19 into `folder`, and returns the code object's path.
pub fn compile(source: &str, target: &str, flags: &[&str], folder: &Path) -> String {
    let source = repository(source);
    let output =
        folder.join(format!("{}-{target}{}.hsaco", source.file_stem().unwrap().display(), flags.concat()));
    compile_with("clang-19", &source, target, flags, &output);
    output.display().to_string()
}

/// The distance from a kernel's entry to its first instruction that starts with `mnemonic`.
pub fn offset_in(code: &str, kernel: &str, mnemonic: &str) -> u64 {
    let listing = wavestub(["disasm", code]).success();
    let body = listing.lines().skip_while(|line| *line != format!("{kernel}:")).skip(1);
    let mut instructions = body.map_while(|line| line.split_once(": ")).peekable();
    let address = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap();
    let entry = address(instructions.peek().unwrap().0);
    address(instructions.find(|(_, text)| text.starts_with(mnemonic)).expect(mnemonic).0) - entry
}
