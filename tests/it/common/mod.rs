//! Drives the built binary, the compiler and real debuggers. A missing tool fails the test.
#![allow(dead_code, reason = "each test program uses its own part")]

pub mod remote;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub const WAVESTUB: &str = env!("CARGO_BIN_EXE_wavestub");
/// Only there to end a hang: no test measures time.
const DEADLINE: Duration = Duration::from_secs(90);

/// A file of this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A real sample. Tests that use one are `#[ignore]`d, and `.ci/run` includes them.
pub fn sample(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("WAVESTUB_SAMPLES").expect("WAVESTUB_SAMPLES names the samples' folder"))
        .join(path)
}

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// The exit status, or 128 plus the signal.
pub fn wait(child: &mut Child) -> i32 {
    use std::os::unix::process::ExitStatusExt;
    let start = Instant::now();
    loop {
        if let Some(status) = child.try_wait().unwrap() {
            return status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        }
        if start.elapsed() > DEADLINE {
            child.kill().unwrap();
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn text(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn finish(command: &mut Command, stdout: &File, stderr: &File) -> i32 {
    command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}; run scripts/test"));
    wait(&mut child)
}

pub fn run(command: &mut Command) -> Outcome {
    let (stdout, stderr) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    let status = finish(command, &stdout, &stderr);
    Outcome { status, stdout: text(stdout), stderr: text(stderr) }
}

/// Standard output and standard error as a terminal would show them.
pub fn transcript(command: &mut Command) -> String {
    let both = tempfile::tempfile().unwrap();
    finish(command.stdin(Stdio::null()), &both, &both);
    text(both)
}

pub fn wavestub(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
    run(Command::new(WAVESTUB).args(args).stdin(Stdio::null()))
}

/// Compiles OpenCL (`.cl`), HIP (`.hip`) or assembly (`.s`) for a target such as `gfx900` or `gfx1030:w64`.
pub fn compile_with(clang: &str, source: &Path, target: &str, flags: &[&str], output: &Path) {
    let cpu = target.trim_end_matches(":w64");
    let mut command = Command::new(clang);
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

/// Asserts that `text` holds each of `parts`, in order.
#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let at = rest.find(part).unwrap_or_else(|| panic!("`{part}` is missing or out of order in:\n{text}"));
        rest = &rest[at + part.len()..];
    }
}

/// A serving command on a free loopback port.
pub struct Stub {
    pub child: Child,
    pub address: String,
    log: Option<JoinHandle<String>>,
}

impl Stub {
    pub fn start(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut args: Vec<_> = args.into_iter().map(|arg| arg.as_ref().to_owned()).collect();
        if !args.contains(&"--listen".into()) {
            args.insert(1, "--listen=127.0.0.1:0".into());
        }
        let mut command = Command::new(WAVESTUB);
        command.args(args);
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut log = String::new();
        let address = loop {
            assert!(stderr.read_line(&mut log).unwrap() > 0, "the stub ended before it listened:\n{log}");
            if let Some((_, address)) = log.split_once("listening on ") {
                break address.trim().to_owned();
            }
        };
        let log = Some(std::thread::spawn(move || stderr.read_to_string(&mut log).map(|_| log).unwrap()));
        Self { child, address, log }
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
        transcript(Command::new("lldb-19").args(args))
    }

    /// Waits for the stub to end by itself. Returns its exit status and its log.
    pub fn finish(mut self) -> (i32, String) {
        (wait(&mut self.child), self.log.take().unwrap().join().unwrap())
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
            wait(&mut self.child);
        }
    }
}

/// The flags that make a serving command start gdb, with our script loaded, and run `commands`.
pub fn gdb_flags(commands: &[&str]) -> Vec<String> {
    let client = ["-nx", "-batch"].into_iter().chain(commands.iter().flat_map(|command| ["-ex", command]));
    client.map(|arg| format!("--client-arg={arg}")).chain(["--gdb".into()]).collect()
}

/// The same for lldb, with the file that they name.
pub fn lldb_flags(commands: &[&str]) -> (tempfile::NamedTempFile, Vec<String>) {
    let (script, client) = lldb_batch(commands);
    (script, client.iter().map(|arg| format!("--client-arg={arg}")).chain(["--lldb".into()]).collect())
}

pub fn scripted_gdb(args: &[&str], commands: &[&str]) -> String {
    transcript(Command::new(WAVESTUB).args(args).args(gdb_flags(commands)))
}

pub fn scripted_lldb(args: &[&str], commands: &[&str]) -> String {
    let (_script, flags) = lldb_flags(commands);
    transcript(Command::new(WAVESTUB).args(args).args(flags))
}

/// lldb's arguments for running commands to the last, whatever errors and faults they meet.
fn lldb_batch(commands: &[&str]) -> (tempfile::NamedTempFile, [String; 5]) {
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, commands.join("\n") + "\n").unwrap();
    let source = format!("command source -e false -c false {}", script.path().display());
    (script, ["--no-lldbinit", "--no-use-colors", "-b", "-o", &source].map(String::from))
}
