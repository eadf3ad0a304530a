//! A serving command in the background.

use std::ffi::OsStr;
use std::process::{Child, Command, Stdio};

use super::clients::lldb_batch;
use super::paths::{WAVESTUB, lldb_program};
use super::process::{Capture, assert_no_crash, poll, run, spawn, transcript, wait};

/// A serving command on a free loopback port. Dropping it ends it, and fails the test if it has crashed.
pub struct Stub {
    pub child: Child,
    pub address: String,
    log: Capture,
}

impl Stub {
    pub fn start(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut args: Vec<_> = args.into_iter().map(|arg| arg.as_ref().to_owned()).collect();
        if !args.contains(&"--listen".into()) {
            args.insert(1, "--listen=127.0.0.1:0".into());
        }
        Self::spawn(Command::new(WAVESTUB).args(args))
    }

    /// Starts a command that has its own `--listen`, and waits until it listens.
    pub fn spawn(command: &mut Command) -> Self {
        let log = Capture::new();
        let child = spawn(command.stdin(Stdio::null()).stderr(log.stream()));
        let mut stub = Self { child, address: String::new(), log };
        let address = poll(|| {
            let (has_ended, log) = (stub.child.try_wait().unwrap().is_some(), stub.log());
            let line = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('\n'));
            assert!(line.is_some() || !has_ended, "the stub ended before it listened:\n{log}");
            line.map(|(address, _)| address.to_owned())
        });
        stub.address = address.unwrap_or_else(|| panic!("the stub hangs before it listens:\n{}", stub.log()));
        stub
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        self.log.text()
    }

    /// Runs commands in a bare gdb after `target remote`.
    pub fn gdb(&self, commands: &[&str]) -> String {
        let connect = format!("target remote {}", self.address);
        let commands = [connect.as_str()].into_iter().chain(commands.iter().copied());
        transcript(
            Command::new("gdb").args(["-nx", "-batch"]).args(commands.flat_map(|command| ["-ex", command])),
        )
    }

    /// Runs commands in a bare lldb after `gdb-remote`, going on after errors.
    pub fn lldb(&self, commands: &[&str]) -> String {
        let connect = format!("gdb-remote {}", self.address);
        let (_script, args) = lldb_batch(&[&[connect.as_str()], commands].concat());
        transcript(Command::new(lldb_program()).args(args))
    }

    /// Waits for the stub to end by itself. Returns its exit status and its log.
    pub fn finish(mut self) -> (i32, String) {
        (wait(&mut self.child), self.log())
    }

    /// As `finish`, after SIGTERM.
    pub fn terminate(self) -> (i32, String) {
        run(Command::new("kill").arg(self.child.id().to_string())).success();
        self.finish()
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            run(Command::new("kill").arg(self.child.id().to_string()));
        }
        if std::thread::panicking() {
            eprintln!("The stub's log:\n{}", self.log());
            let _ = self.child.kill();
        } else {
            assert_no_crash(wait(&mut self.child), &self.log());
        }
    }
}
