//! HIP programs on AMD's own runtime.

use std::process::Command;

use super::programs::{GPUS, SCENES, build, exec, line};
use crate::common::{assert_in_order, run, run_to_crash};

const ABORTED: i32 = 128 + 6;

#[test]
fn rocminfo_lists_the_gpus() {
    let listing = run(exec(&["--gfx", "gfx1030", "--gpus", "2"]).arg("rocminfo")).success();
    assert_eq!(listing.matches("amdgcn-amd-amdhsa--gfx1030").count(), 2, "{listing}");
}

#[test]
fn programs_get_the_results_that_they_expect() {
    let scenes = ["forks", "copies", "streams", "scratch", "host-memory", "services", "sparse", "two-gpus"];
    for gfx in GPUS {
        let outcome = run(exec(&["--gfx", gfx, "--gpus", "2"]).arg(&*SCENES).args(scenes));
        assert!(!outcome.stderr.contains("wavestub"), "{outcome:?}");
        assert_eq!(outcome.success(), "item 3 of group 0 says hello\nok\n", "{gfx}");
    }
}

#[test]
fn a_fault_is_reported_and_then_the_runtime_aborts() {
    for gfx in GPUS {
        let outcome = run_to_crash(exec(&["--gfx", gfx]).arg(&*SCENES).arg("null"));
        assert_eq!(outcome.status, ABORTED, "{outcome:?}");
        let parts = [
            "SIGSEGV, memory violation: lanes 0-3",
            &line("LOAD"),
            "increase(",
            "Memory access fault by GPU",
        ];
        assert_in_order(&outcome.stderr, &parts);
    }
}

#[test]
fn a_failed_assert_goes_through_the_runtimes_trap_handler() {
    for gfx in GPUS {
        let outcome = run_to_crash(exec(&["--gfx", gfx]).arg(&*SCENES).arg("assert"));
        assert_eq!(outcome.status, ABORTED, "{outcome:?}");
        assert_in_order(
            &outcome.stderr,
            &[&line("ASSERT"), "SIGABRT, assert trap in lanes 5", "insist(", "HSA_STATUS_ERROR_EXCEPTION"],
        );
    }
}

#[test]
fn an_endless_loop_is_reported_as_a_deadlock() {
    let outcome = run(exec(&["--gfx", "gfx90a"]).arg(&*SCENES).arg("endless"));
    assert_eq!((outcome.status, &*outcome.stdout), (1, ""));
    assert_in_order(&outcome.stderr, &["deadlock", &line("ENDLESS")]);
}

#[test]
fn a_wait_for_a_flag_that_the_program_never_sets_becomes_a_deadlock() {
    let outcome = run(exec(&["--gfx", "gfx1030"]).arg(&*SCENES).arg("forgotten-flag"));
    assert_eq!(outcome.status, 1);
    // The wave may stand anywhere in its loop.
    assert_in_order(&outcome.stderr, &["deadlock", "byte 0 of the hipMalloc", "scenes.hip:", "await("]);
}

#[test]
fn a_failed_check_ends_the_program() {
    let outcome = run(exec(&["--gfx", "gfx1030", "--check"]).arg(&*SCENES).args(["launches", "race"]));
    assert_eq!((outcome.status, &*outcome.stdout), (1, ""));
    assert_in_order(&outcome.stderr, &["check failed", &line("RACE")]);
}

#[test]
fn keep_going_lets_the_program_finish() {
    let sarif = tempfile::NamedTempFile::new().unwrap();
    let flags = ["--gfx", "gfx1030", "--check", "--keep-going", "--sarif", sarif.path().to_str().unwrap()];
    let outcome = run(exec(&flags).arg(&*SCENES).args(["race", "launches"]));
    assert_eq!((outcome.status, &*outcome.stdout), (1, "ok\n"));
    assert_in_order(&outcome.stderr, &["check failed", &line("RACE"), "fix:"]);
    assert_in_order(&std::fs::read_to_string(sarif).unwrap(), &["scenes.hip", r#""ruleId": "lds-race""#]);
}

#[test]
fn code_for_other_gpus_is_refused() {
    for flags in [&["--gfx", "gfx942"][..], &[]] {
        let outcome = run(exec(flags).arg(&*SCENES));
        assert_eq!(outcome.status, 2);
        assert_in_order(&outcome.stderr, &["no code for gfx", "only for gfx1030, gfx90a"]);
    }
    let wrapped =
        crate::common::run_to_crash(exec(&["--gfx", "gfx900"]).arg("env").arg(&*SCENES).arg("launches"));
    assert_in_order(&wrapped.stderr, &["no code for gfx900", "died before it launched a kernel"]);
}

#[test]
fn rocrand_generates_sobols_sequence() {
    let program = build(
        "runtimes/rocrand.cpp",
        "rocrand",
        Command::new("g++").args(["-Wl,--no-as-needed", "-lrocrand", "-lamdhip64"]),
    );
    assert_eq!(run(exec(&["--gfx", "gfx90a"]).arg(program)).success(), "ok\n");
}
