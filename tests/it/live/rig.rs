//! A launch of one of the debugging scenarios' kernels on the simulated driver.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{self, Outcome, WAVESTUB};

pub const CLEAN: &str = "left behind on the simulated GPU: nothing";
/// Each route, and how `attach` and `capture` name its target.
pub const ROUTES: [(&str, [&str; 2]); 2] = [("debugfs", ["--gpu", "1"]), ("kfd", ["--pid", "4242"])];

pub struct Rig {
    pub folder: TempDir,
    /// The arguments of `run`.
    pub launch: Vec<String>,
    pub scenario: Value,
}

impl Rig {
    /// `launch` follows the code object and `--kernel`.
    pub fn new(route: &str, target: &str, launch: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let code = common::compile("tests/it/debugging/kernels.cl", target, &["-O1", "-g"], folder.path());
        let words = [&code, "--via", route, "--kernel"].into_iter().chain(launch.split(' '));
        Self { launch: words.map(String::from).collect(), folder, scenario: json!({}) }
    }

    pub fn with(&mut self, debugfs: Value) -> &mut Self {
        self.scenario = json!({ "debugfs": debugfs });
        self
    }

    /// A command that finds the simulated machine.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(WAVESTUB);
        let machine = json!({ "run": self.launch, "scenario": self.scenario, "journals": "journals" });
        command.env("WAVESTUB_FAKE", machine.to_string());
        command.current_dir(&self.folder).args(args).stdin(Stdio::null());
        command
    }

    pub fn wavestub(&self, args: &[&str]) -> Outcome {
        common::run(&mut self.command(args))
    }

    /// `run --via` under gdb.
    pub fn gdb(&self, commands: &[&str]) -> String {
        gdb(self.command(&["run"]).args(&self.launch), commands)
    }

    /// `attach --gpu` under gdb, which has no symbols there.
    pub fn attach(&self, commands: &[&str]) -> String {
        gdb(&mut self.command(&["attach", "--gpu", "1"]), commands)
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(file)).unwrap()
    }
}

pub fn gdb(serving: &mut Command, commands: &[&str]) -> String {
    let client = ["-nx", "-batch"].into_iter().chain(commands.iter().flat_map(|command| ["-ex", command]));
    common::transcript(serving.arg("--gdb").args(client.map(|arg| format!("--client-arg={arg}"))))
}
