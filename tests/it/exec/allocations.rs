//! What the hook tells of each `hipMalloc`.

use super::programs::{GPUS, SCENES, UNOPTIMIZED_SCENES, exec, line};
use crate::common::{Outcome, assert_in_order, run, run_to_crash};

fn check(gfx: &str, scene: &str) -> Outcome {
    let outcome = run(exec(&["--gfx", gfx, "--check"]).arg(&*SCENES).arg(scene));
    assert_eq!(outcome.status, 1, "{outcome:?}");
    outcome
}

#[test]
fn one_word_beyond_either_end_is_found() {
    let outcome = check("gfx1030", "overrun");
    assert_eq!(outcome.stdout, "the last is fine\n");
    let name = format!("byte 4096 of the hipMalloc at {} (called from {}", line("UPLOAD"), line("OVERRUN"));
    assert_in_order(&outcome.stderr, &["out-of-bounds", &name, "which has 4096 bytes", &line("LOOK UP")]);
    assert_in_order(&check("gfx90a", "underrun").stderr, &["out-of-bounds", "4 bytes before the hipMalloc"]);
}

#[test]
fn a_use_after_free_is_found_although_the_program_has_allocated_again() {
    let freed = format!("was freed by the hipFree at {}", line("FREE"));
    assert_in_order(
        &check("gfx90a", "use-after-free").stderr,
        &["out-of-bounds", "byte 0 of the hipMalloc", &freed],
    );
}

#[test]
fn copies_memsets_and_the_hosts_stores_fill_memory() {
    for (scene, byte, call, mark) in [
        ("unfilled", 76, "hipMalloc", "DEVICE"),
        ("unfilled-large", (1 << 20) - 4, "hipMalloc", "DEVICE"),
        ("unfilled-pinned", 76, "hipHostMalloc", "PINNED"),
        ("unfilled-managed", 76, "hipMallocManaged", "MANAGED"),
    ] {
        let outcome = check("gfx90a", scene);
        assert_eq!(outcome.stdout, "the rest is fine\n", "{outcome:?}");
        assert_in_order(
            &outcome.stderr,
            &["uninitialised", &format!("byte {byte} of the {call} at {}", line(mark))],
        );
    }
}

#[test]
fn sound_programs_raise_no_alarm_and_do_not_run_out_of_memory() {
    for gfx in GPUS {
        let scenes = ["copies", "streams", "services", "sparse", "indirect"];
        assert!(run(exec(&["--gfx", gfx, "--check"]).arg(&*SCENES).args(scenes)).success().ends_with("ok\n"));
    }
    assert_eq!(run(exec(&["--gfx", "gfx90a", "--check"]).arg(&*SCENES).arg("churn")).success(), "ok\n");
}

#[test]
fn a_fault_names_the_allocation_and_the_calls_with_no_check() {
    for (gfx, program) in [("gfx90a", &*SCENES), ("gfx1030", &*UNOPTIMIZED_SCENES)] {
        let outcome = run_to_crash(exec(&["--gfx", gfx]).arg(program).arg("far-overrun"));
        let name = format!("1073741824 bytes before the hipMalloc at {}", line("LARGE"));
        assert_in_order(&outcome.stderr, &[&name, &line("FETCH"), &format!("called from: {}", line("CALL"))]);
    }
}
