//! Has a serving command start gdb or lldb.

use std::process::Command;

use super::paths::WAVESTUB;
use super::process::transcript;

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
    transcript(Command::new(WAVESTUB).arg(args[0]).args(gdb_flags(commands)).args(&args[1..]))
}

pub fn scripted_lldb(args: &[&str], commands: &[&str]) -> String {
    let (_script, flags) = lldb_flags(commands);
    transcript(Command::new(WAVESTUB).arg(args[0]).args(flags).args(&args[1..]))
}

/// lldb's arguments for running commands to the last, whatever errors and faults they meet.
pub(super) fn lldb_batch(commands: &[&str]) -> (tempfile::NamedTempFile, [String; 5]) {
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, commands.join("\n") + "\n").unwrap();
    let source = format!("command source -e false -c false {}", script.path().display());
    (script, ["--no-lldbinit", "--no-use-colors", "-b", "-o", &source].map(String::from))
}
