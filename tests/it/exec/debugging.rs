//! Host threads and waves of one program, under gdb and lldb.

use super::programs::{SCENES, UNOPTIMIZED_SCENES, exec, line};
use crate::common::{
    Outcome, WAVESTUB, assert_in_order, gdb_flags, lldb_flags, run, run_to_crash, transcript,
};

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
fn a_deadlock_stops_its_wave() {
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

#[test]
fn the_runtime_hears_of_a_fault_that_is_let_go() {
    for (scene, stop, mark, failure) in [
        ("null", "SIGSEGV", "LOAD", "Memory access fault by GPU"),
        ("assert", "SIGABRT", "ASSERT", "HSA_STATUS_ERROR_EXCEPTION"),
    ] {
        let client = gdb_flags(&["continue", "backtrace", "continue", "continue"]);
        let outcome = run_to_crash(exec(&flags("gfx90a", &client)).arg(&*SCENES).arg(scene));
        let death = ["received signal SIGABRT", "terminated with signal SIGABRT"];
        assert_in_order(&outcome.stdout, &[stop, &line(mark), death[0], death[1]]);
        assert!(outcome.stderr.contains(failure) && outcome.status == 128 + 6, "{outcome:?}");
    }
}

#[test]
fn behind_a_wrapper_a_kernels_breakpoint_stops_only_waves_and_by_its_condition() {
    let stop = format!("break {} if amount == 200 && item == 70", line("STORE"));
    let client = gdb_flags(&["set breakpoint pending on", &stop, "continue", "print old", "continue"]);
    let text =
        transcript(exec(&flags("gfx90a", &client)).arg("env").arg(&*UNOPTIMIZED_SCENES).arg("launches"));
    assert_in_order(&text, &["Wave (1,0,0)/0\" hit Breakpoint 1", "$1 = 80", "exited normally"]);
}

#[test]
fn next_passes_a_printf_that_only_another_lane_runs() {
    let stop = format!("tbreak {}", line("PRINT"));
    let text = gdb("gfx1030", "announce", &[&stop, "continue", "next", "continue"]);
    assert_in_order(&text, &["// AFTER PRINT", "exited normally"]);
    assert!(text.contains("item 1 holds -7"), "{text}");
}

#[test]
fn over_stdio_the_program_prints_beside_the_protocol() {
    let program = UNOPTIMIZED_SCENES.display();
    let target = format!("target remote | {WAVESTUB} exec --gfx gfx90a --stdio -- {program} launches");
    let stop = format!("tbreak {} if item == 3", line("STORE"));
    let mut gdb = std::process::Command::new("gdb");
    gdb.args(["-nx", "-batch"]).args(
        ["set sysroot /", &target, &stop, "continue", "print old", "continue"]
            .iter()
            .flat_map(|one| ["-ex", one]),
    );
    assert_in_order(&transcript(&mut gdb), &["$1 = 3", "ok\n", "exited normally"]);
}

#[test]
fn lldb_lets_a_fault_go_by_continuing() {
    let (_script, client) = lldb_flags(&["continue", "continue", "kill"]);
    let outcome = run_to_crash(exec(&flags("gfx90a", &client)).arg(&*SCENES).arg("null"));
    assert_in_order(&outcome.stdout, &["memory violation", &line("LOAD"), "signal SIGABRT"]);
    assert!(outcome.stderr.contains("Memory access fault by GPU"), "{outcome:?}");
}

#[test]
fn origin_and_line_look_back_within_a_programs_dispatch() {
    let store = format!("break {}", line("STORE"));
    let commands = [
        &*store,
        "continue",
        "delete",
        "lane 3",
        "next",
        "monitor line",
        "origin old",
        "origin amount",
        "continue",
    ];
    let parts = [
        "stored to",
        "lane 3",
        &line("LOAD"),
        "loaded from",
        "the dispatch began here",
        "= 10",
        "ok\n",
        "exited normally",
    ];
    assert_in_order(&gdb("gfx1030", "launches", &commands), &parts);
}

#[test]
fn lldb_can_return_to_a_kernel() {
    let (_script, client) = lldb_flags(&[&format!("b {}", line("CALL")), "continue", "next", "kill"]);
    let output = transcript(exec(&flags("gfx90a", &client)).arg(&*UNOPTIMIZED_SCENES).arg("far-overrun"));
    // The step goes on through the callee, as far as its fault.
    assert_in_order(&output, &[&line("CALL"), "memory violation", &line("FETCH")]);
}

#[test]
fn the_end_comes_again_after_a_step_back_from_it() {
    let output =
        gdb("gfx90a", "launches", &["break kernel_end", "continue", "reverse-stepi", "delete", "continue"]);
    assert_in_order(&output, &["Breakpoint 1, ", "exited normally"]);
}

#[test]
fn a_host_thread_has_no_position() {
    let output = gdb(
        "gfx90a",
        "launches",
        &[&format!("break {}", line("LAUNCH")), "continue", "p threadIdx.x", "kill"],
    );
    assert!(
        output.contains("Breakpoint 1, ") && !output.contains("$1 = 0") && output.contains("Cannot access"),
        "{output}"
    );
}
