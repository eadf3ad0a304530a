//! A signal ends a command at any stage, and leaves no draft, socket or symbol file behind.

use std::fs::File;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Shell;
use crate::common::{self, Stub, poll};

const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

/// With the default action for every signal, whatever the tests have inherited.
fn start(shell: &Shell, command: &str) -> Child {
    common::spawn(
        &mut shell.command(&format!("ulimit -c 0; TMPDIR=$PWD exec env --default-signal {command}")),
    )
}

fn send(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

#[test]
fn a_signal_ends_a_command_that_waits_for_its_input() {
    let shell = Shell::new();
    shell.output("mkfifo pipe");
    for command in ["$W dump pipe --listen ./socket", "$W run pipe --listen 127.0.0.1:0", "$W triage pipe"] {
        for signal in ENDING {
            let mut child = start(&shell, command);
            // This returns once the command has opened the other end.
            let _writer = File::create(shell.path("pipe")).unwrap();
            send(&child, signal);
            assert_eq!(
                (common::wait(&mut child), shell.files()),
                (128 + signal as i32, "pipe".into()),
                "{command}"
            );
        }
    }
}

#[test]
fn a_signal_during_a_save_leaves_the_older_file() {
    let shell = Shell::new();
    shell.output("echo older > out");
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut child = start(&shell, "$W run $K --kernel fill --arg zeros:16G --save 0=out --batch");
        let written = || {
            let counts = std::fs::read_to_string(format!("/proc/{}/io", child.id())).ok()?;
            counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok())
        };
        poll(|| written().filter(|&bytes| bytes > 1 << 20)).unwrap();
        send(&child, signal);
        assert_eq!(common::wait(&mut child), 128 + signal as i32);
        assert_eq!((shell.files(), shell.output("cat out")), ("out".into(), "older\n".into()));
    }
}

#[test]
fn a_signal_ends_a_session_that_waits_to_save() {
    let shell = Shell::new();
    let launch =
        "mkfifo pipe; TMPDIR=$PWD exec $W run $K --kernel fill --arg zeros:4M --save 0=pipe --listen :0";
    let stub = Stub::spawn(&mut shell.command(launch));
    let client =
        format!("exec gdb -nx -batch -ex 'target remote {}' -ex continue &> /dev/null", stub.address);
    let mut gdb = common::spawn(&mut shell.command(&client));
    let _reader = File::open(shell.path("pipe")).unwrap();
    assert_eq!((stub.terminate().0, shell.files()), (128 + Signal::SIGTERM as i32, "pipe".into()));
    common::wait(&mut gdb);
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let shell = Shell::new();
    shell.output("mkfifo pipe");
    let mut child = start(&shell, "--ignore-signal=HUP $W dump pipe --listen :0");
    let _writer = File::create(shell.path("pipe")).unwrap();
    send(&child, Signal::SIGHUP);
    send(&child, Signal::SIGTERM);
    assert_eq!(common::wait(&mut child), 128 + Signal::SIGTERM as i32);
}
