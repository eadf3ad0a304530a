//! Host threads and waves of one program, under gdb and lldb.

use super::programs::{UNOPTIMIZED_SCENES, exec, line};
use crate::common::{Outcome, assert_in_order, gdb_flags, lldb_flags, run, transcript};

fn flags<'a>(gfx: &'a str, client: &'a [String]) -> Vec<&'a str> {
    ["--gfx", gfx].into_iter().chain(client.iter().map(String::as_str)).collect()
}

fn gdb(gfx: &str, scene: &str, commands: &[&str]) -> String {
    transcript(exec(&flags(gfx, &gdb_flags(commands))).arg(&*UNOPTIMIZED_SCENES).arg(scene))
}

#[test]
fn gdb_stops_in_the_host_and_in_a_kernel_and_runs_a_dispatch_backwards() {
    let (load, store) = (format!("break {}", line("LOAD")), format!("break {}", line("STORE")));
    let commands = [
        &store,
        "break main",
        "continue",
        "continue",
        "print amount",
        "thread apply 1 backtrace",
        "delete",
        &load,
        "reverse-continue",
        "delete",
        "reverse-continue",
        "continue",
    ];
    let parts = [
        "Breakpoint 2, main",
        "AMDGPU Wave (0,0,0)/0",
        &line("STORE"),
        "$1 = 10",
        "in main",
        &line("LOAD"),
        "the dispatch began here",
        "ok\n",
        "exited normally",
    ];
    assert_in_order(&gdb("gfx1030", "launches", &commands), &parts);
}

#[test]
fn a_write_by_the_debugger_reaches_the_program() {
    let load = format!("tbreak {}", line("LOAD"));
    let commands = [
        &load,
        "continue",
        "watch -l values[70]",
        "continue",
        "set var values[70] = 0",
        "delete",
        "continue",
    ];
    let parts = [
        "Old value = 70",
        "New value = 80",
        "download(values, 128) == ramp(128, 210)",
        "exited with code 011",
    ];
    assert_in_order(&gdb("gfx90a", "launches", &commands), &parts);
}

#[test]
fn faults_and_deadlocks_stop_their_waves() {
    assert_in_order(&gdb("gfx90a", "null", &["continue"]), &["memory violation", "SIGSEGV", &line("LOAD")]);
    assert_in_order(&gdb("gfx1030", "endless", &["continue"]), &["deadlock", &line("ENDLESS")]);
}

#[test]
fn a_program_runs_on_after_a_detach_and_dies_with_a_client_that_quits() {
    let start = ["break increase", "continue"];
    let end = |last| -> Outcome {
        run(exec(&flags("gfx90a", &gdb_flags(&[&start[..], &[last]].concat())))
            .arg(&*UNOPTIMIZED_SCENES)
            .arg("launches"))
    };
    assert!(end("detach").success().lines().any(|line| line == "ok"));
    assert!(!end("quit").success().lines().any(|line| line == "ok"));
}

#[test]
fn lldb_stops_in_the_host_and_in_a_kernel() {
    let store = format!("b {}", line("STORE"));
    let (_script, client) = lldb_flags(&[
        "b main",
        &store,
        "continue",
        "continue",
        "v amount",
        "bt all",
        "breakpoint delete -f",
        "continue",
    ]);
    let output = transcript(exec(&flags("gfx90a", &client)).arg(&*UNOPTIMIZED_SCENES).arg("launches"));
    let parts =
        ["`main", "AMDGPU Wave (0,0,0)/0", &line("STORE"), "amount = 10", "`main", "exited with status = 0"];
    assert_in_order(&output, &parts);
}
