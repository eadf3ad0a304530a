//! A simulated machine with a ROCm process on it.

use std::process::Command;

use crate::common::{WAVESTUB, compile_with, repository, transcript};
use serde_json::{Value, json};
use tempfile::TempDir;

/// One of each family that saves or stops its waves in a way of its own.
pub const TARGETS: [&str; 9] =
    ["gfx900", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1010", "gfx1030:w64", "gfx1100", "gfx1201"];
pub const PID: &str = "--pid=4242";

/// A simulated machine whose ROCm process runs a kernel of `kernels.cl`.
pub struct Machine {
    pub folder: TempDir,
    pub code: String,
    pub run: Vec<String>,
    setup: Value,
}

impl Machine {
    pub fn new(target: &str, kernel: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (source, code) = (repository("tests/it/kfd/kernels.cl"), folder.path().join("kernels.hsaco"));
        compile_with(
            if target == "gfx950" { "clang-22" } else { "clang-19" },
            &source,
            target,
            &["-g", "-O0"],
            &code,
        );
        let code = code.display().to_string();
        let flags = format!("--via kfd --kernel {kernel} --arg zeros:4096 {flags}");
        let run = [code.as_str()].into_iter().chain(flags.split_whitespace()).map(String::from).collect();
        Self { folder, code, run, setup: json!({}) }
    }

    pub fn with(self, setup: Value) -> Self {
        Self { setup, ..self }
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn wavestub(&self) -> Command {
        let mut command = Command::new(WAVESTUB);
        command.env("WAVESTUB_FAKE", json!({"run": self.run, "scenario": {"kfd": self.setup}}).to_string());
        command
    }

    /// Runs `commands` in gdb under a serving command.
    pub fn transcript(&self, serve: &[&str], commands: &[&str]) -> String {
        let client =
            ["-nx", "-batch"].into_iter().chain(commands.iter().flat_map(|command| ["-ex", command]));
        let mut wavestub = self.wavestub();
        transcript(
            wavestub
                .args([serve[0], "--gdb"])
                .args(client.map(|arg| format!("--client-arg={arg}")))
                .args(&serve[1..]),
        )
    }

    /// As `transcript`, for a live process, on which nothing may be left behind.
    pub fn gdb(&self, serve: &[&str], commands: &[&str]) -> String {
        let text = self.transcript(serve, commands);
        assert!(text.contains("simulated GPU: nothing") && !text.contains("wavestub: cannot "), "{text}");
        text
    }
}
