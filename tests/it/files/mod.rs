//! What every command shares: how files are read and written, who may connect, and how signals end it.

mod inputs;
mod outputs;
mod owner;
mod signals;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::common::{self, Outcome, WAVESTUB};

/// `fill` runs that kernel on 4 bytes, which become `ok!` and a line break. `plain` takes from root the right to
/// ignore modes.
const PRELUDE: &str = r#"
fill() { "$W" run "$K" --kernel fill --batch --arg "${BUFFER:-zeros:4}" "$@"; }
plain() {
  if [ "$(id -u)" = 0 ]; then setpriv --{bounding-set,inh-caps}=-dac_override,-chown,-fowner "$@"; else "$@"; fi
}
export -f fill
set -o pipefail
umask 022
"#;

/// An empty folder to work in, and the kernels of this module.
struct Shell {
    folder: TempDir,
    object: String,
    _build: TempDir,
}

impl Shell {
    fn new() -> Self {
        let build = tempfile::tempdir().unwrap();
        let object = common::compile("tests/it/files/kernels.cl", "gfx1030", &["-O2", "-g"], build.path());
        Self { folder: tempfile::tempdir().unwrap(), object, _build: build }
    }

    /// Bash, with wavestub in `$W`, the code object in `$K` and the sample dumps' folder in `$D`.
    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-c", &format!("{PRELUDE}{script}")]).current_dir(&self.folder).stdin(Stdio::null());
        command
            .env("W", WAVESTUB)
            .env("K", &self.object)
            .env("D", common::repository("tests/fixtures/dumps"));
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> Outcome {
        common::run(&mut self.command(script))
    }

    /// The standard output of a script in which every command succeeds.
    #[track_caller]
    fn output(&self, script: &str) -> String {
        self.run(&format!("set -e\n{script}")).success()
    }

    #[track_caller]
    fn fails(&self, script: &str, status: i32, message: &str) {
        let outcome = self.run(script);
        assert!(outcome.status == status && outcome.stderr.contains(message), "{script}: {outcome:?}");
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Every file and socket under the folder.
    fn files(&self) -> String {
        self.output("find . -mindepth 1 -printf '%P\n' | sort | xargs").trim().into()
    }
}
