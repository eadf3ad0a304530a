//! Starting and ending a program, whatever it is.

use std::os::unix::process::CommandExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::programs::exec;
use crate::common::{Capture, WAVESTUB, assert_in_order, poll, run, spawn, wait};

#[test]
fn the_program_keeps_its_streams_and_its_status() {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut input, b"in").unwrap();
    let outcome =
        run(exec(&[]).args(["sh", "-c", "cat; echo out >&2; exit 7"]).stdin(input.reopen().unwrap()));
    assert_eq!((outcome.status, &*outcome.stdout, &*outcome.stderr), (7, "in", "out\n"));
    assert_eq!(run(exec(&[]).args(["sh", "-c", "kill -40 $$"])).status, 128 + 40);
}

#[test]
fn a_missing_program_is_named() {
    let outcome = run(exec(&[]).arg("./no-such-program"));
    assert_eq!(outcome.status, 2);
    assert_in_order(&outcome.stderr, &["./no-such-program", "No such file"]);
}

#[test]
fn doctor_names_the_runtimes_and_judges_gdb() {
    assert_in_order(
        &crate::common::wavestub(["doctor"]).stdout,
        &["(--gdb, dap): ready", "gdb, version", "HIP: /", "libamdhip64.so.", "ROCr: /"],
    );
    let folder = tempfile::tempdir().unwrap();
    let doctor = || run(std::process::Command::new(WAVESTUB).arg("doctor").env("PATH", folder.path())).stdout;
    assert_in_order(&doctor(), &["(--gdb, dap): not ready", "none on PATH"]);
    for (answers, cause) in [("GNU gdb 12.1", "too old"), ("GNU gdb 16.2\n--without-expat", "without XML")] {
        let gdb = folder.path().join("gdb");
        std::fs::write(folder.path().join("script"), format!("#!/bin/sh\necho '{answers}'")).unwrap();
        run(std::process::Command::new("install").arg(folder.path().join("script")).arg(&gdb)).success();
        assert_in_order(&doctor(), &["(--gdb, dap): not ready", cause, "install gdb 13"]);
    }
}

#[test]
fn nesting_is_refused_and_doctor_says_so() {
    let outcome = run(exec(&[]).args([WAVESTUB, "exec", "--", "true"]));
    assert_eq!(outcome.status, 3);
    assert_in_order(&outcome.stderr, &["exec cannot nest"]);
    assert_in_order(&run(exec(&[]).args([WAVESTUB, "doctor"])).stdout, &["(exec): not ready", "cannot nest"]);
    assert_in_order(&crate::common::wavestub(["doctor"]).stdout, &["(exec): ready"]);
}

#[test]
fn killing_either_side_leaves_nothing_behind() {
    const SCRIPT: &str = "trap 'exit 5' TERM; setsid sleep 1000 & echo $$ $!; wait";
    for (victim, signal, status) in [
        ("wavestub", Signal::SIGKILL, 137),
        ("wavestub", Signal::SIGTERM, 5),
        ("group", Signal::SIGKILL, 137),
        ("program", Signal::SIGKILL, 137),
    ] {
        let (folder, output) = (tempfile::tempdir().unwrap(), Capture::new());
        let mut command = exec(&[]);
        command
            .args(["sh", "-c", SCRIPT])
            .env("TMPDIR", folder.path())
            .stdout(output.stream())
            .process_group(0);
        let mut stub = spawn(&mut command);
        let line = poll(|| Some(output.text()).filter(|text| text.ends_with('\n'))).unwrap();
        let pids: Vec<i32> = line.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        let target = match victim {
            "wavestub" => stub.id() as i32,
            "group" => -(stub.id() as i32),
            _ => pids[0],
        };
        kill(Pid::from_raw(target), signal).unwrap();
        assert_eq!(wait(&mut stub), status, "{victim}");
        let is_clean = || {
            let is_alive = |pid| Path::new(&format!("/proc/{pid}")).exists();
            !pids.iter().any(is_alive) && folder.path().read_dir().unwrap().count() == 0
        };
        poll(|| is_clean().then_some(())).unwrap_or_else(|| panic!("{signal} to {victim} leaves something"));
    }
}
