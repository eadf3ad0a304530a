//! What is particular to the KFD route, over the simulated driver, and the GPU cores that it leaves.
#![cfg(feature = "fake-driver")]

#[path = "../common/mod.rs"]
mod common;
mod cores;
mod live;

use std::process::Command;

use common::{WAVESTUB, compile, transcript};
use serde_json::{Value, json};
use tempfile::TempDir;

/// One of each family that saves or stops its waves in a way of its own.
const TARGETS: [&str; 8] =
    ["gfx900", "gfx908", "gfx90a", "gfx942", "gfx1010", "gfx1030:w64", "gfx1100", "gfx1201"];
const PID: &str = "--pid=4242";

/// A simulated machine whose ROCm process runs a kernel of `kernels.cl`.
struct Machine {
    folder: TempDir,
    code: String,
    run: Vec<String>,
    setup: Value,
}

impl Machine {
    fn new(target: &str, kernel: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let code = compile("tests/kfd/kernels.cl", target, &["-g", "-O0"], folder.path());
        let flags = format!("--via kfd --kernel {kernel} --arg zeros:4096 {flags}");
        let run = [code.as_str()].into_iter().chain(flags.split_whitespace()).map(String::from).collect();
        Self { folder, code, run, setup: json!({}) }
    }

    fn with(self, setup: Value) -> Self {
        Self { setup, ..self }
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn wavestub(&self) -> Command {
        let mut command = Command::new(WAVESTUB);
        command.env("WAVESTUB_FAKE", json!({"run": self.run, "scenario": {"kfd": self.setup}}).to_string());
        command
    }

    /// Runs `commands` in gdb under a serving command. Nothing may be left behind.
    fn gdb(&self, serve: &[&str], commands: &[&str]) -> String {
        let client =
            ["-nx", "-batch"].into_iter().chain(commands.iter().flat_map(|command| ["-ex", command]));
        let mut wavestub = self.wavestub();
        wavestub
            .args([serve[0], "--gdb"])
            .args(client.map(|arg| format!("--client-arg={arg}")))
            .args(&serve[1..]);
        let text = transcript(&mut wavestub);
        assert!(serve[0] == "dump" || text.contains("simulated GPU: nothing"), "{text}");
        text
    }
}
