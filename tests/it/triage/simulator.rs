//! `monitor triage` on compiled kernels, and `triage` on snapshots of the same moments.

use crate::common::{Stub, assert_in_order, compile, wavestub};

/// Runs a kernel to its first stop. The screen must be the same live and from a snapshot.
fn screen_at_stop(target: &str, kernel: &str, commands: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let object = compile("tests/it/triage/kernels.cl", target, &["-O2", "-g"], folder.path());
    let save_dir = format!("--save-dir={}", folder.path().display());
    let stub = Stub::start(["run", &object, "--kernel", kernel, "--block=128", "--arg=zeros:256", &save_dir]);
    let live = stub.gdb(&[commands, &["monitor triage", "monitor save snapshot"]].concat());
    let (_, saved) = super::triage(&[folder.path().join("snapshot")]);
    assert_in_order(&live, &[saved.as_str()]);
    saved
}

#[test]
fn a_fault_names_its_source_line() {
    let screen = screen_at_stop("gfx900", "overrun", &["continue"]);
    assert_in_order(
        &screen,
        &["Verdict: memory-fault", "Culprit (certain)", "global_store_dword", "in overrun at kernels.cl:4"],
    );
}

#[test]
fn deadlocks_are_told_apart_on_each_generation() {
    for target in ["gfx900", "gfx1030", "gfx1201"] {
        assert_in_order(
            &screen_at_stop(target, "standoff", &["continue"]),
            &["Verdict: barrier", "It waits for 1 wave", "polls memory"],
        );
        assert_in_order(&screen_at_stop(target, "spin", &["continue"]), &["Verdict: loop", "polls memory"]);
    }
}

#[test]
fn a_batch_run_names_the_lanes_of_a_failed_assert() {
    let folder = tempfile::tempdir().unwrap();
    let object = compile("tests/it/triage/kernels.cl", "gfx900", &["-O2"], folder.path());
    let outcome = wavestub(["run", &object, "--kernel=insist", "--block=64", "--arg=zeros:256", "--batch"]);
    assert_in_order(&outcome.stderr, &["assert trap", "lanes 60-63"]);
}

#[test]
fn waves_at_their_entry_are_innocent() {
    assert_in_order(&screen_at_stop("gfx1100", "spin", &[]), &["Verdict: running", "look innocent"]);
}

/// debugfs gives no fault address, and the load of the kernel's arguments is as near as the guilty one.
#[cfg(feature = "fake-driver")]
#[test]
fn a_live_fault_is_traced_on_both_routes() {
    let folder = tempfile::tempdir().unwrap();
    let object = compile("tests/it/triage/kernels.cl", "gfx1100", &["-O2"], folder.path());
    let launch = ["run", &object, "--kernel=gather", "--block=32", "--arg=zeros:4096", "--save-dir"];
    for via in ["kfd", "debugfs"] {
        let stub = Stub::start([&launch[..], &[folder.path().to_str().unwrap(), "--via", via]].concat());
        let live = stub.gdb(&["continue", "monitor triage", &format!("monitor save {via}")]);
        for screen in [live, super::triage(&[folder.path().join(via)]).1] {
            assert_in_order(
                &screen,
                &[
                    "Verdict: memory-fault",
                    "lanes 16-31 are to blame",
                    "Culprit (certain)",
                    "global_load_b32",
                ],
            );
        }
    }
}

#[cfg(feature = "fake-driver")]
#[test]
fn a_barrier_shows_through_debugfs_where_status_has_no_bit_for_it() {
    let folder = tempfile::tempdir().unwrap();
    let object = compile("tests/it/triage/kernels.cl", "gfx1201", &["-O2"], folder.path());
    let stub =
        Stub::start(["run", &object, "--kernel=standoff", "--block=128", "--arg=zeros:4", "--via=debugfs"]);
    let interrupt = "python import os, threading; threading.Timer(2, os.kill, (os.getpid(), 2)).start()";
    assert_in_order(
        &stub.gdb(&[interrupt, "continue", "monitor triage"]),
        &["Verdict: barrier", "polls memory"],
    );
}

#[cfg(feature = "fake-driver")]
#[test]
fn a_load_that_a_core_shows_to_be_mapped_is_not_blamed() {
    let folder = tempfile::tempdir().unwrap();
    let object = compile("tests/it/triage/kernels.cl", "gfx1030", &["-O2"], folder.path());
    let launch = [&object, "--kernel=second_load", "--via=kfd", "--block=32", "--arg=zeros:4096"];
    let machine = serde_json::json!({"run": launch, "scenario": {"kfd": {"cores": folder.path()}}});
    let gdb = ["-batch", "-ex", "continue", "-ex", "detach"].map(|arg| format!("--client-arg={arg}"));
    let mut attach = std::process::Command::new(crate::common::WAVESTUB);
    crate::common::run(
        attach.args(["attach", "--pid=4242", "--gdb"]).args(gdb).env("WAVESTUB_FAKE", machine.to_string()),
    );
    let (report, screen) = super::triage(&[folder.path().join("merged")]);
    assert_eq!(report["culprit"]["confidence"], "likely", "{screen}");
    assert_in_order(&screen, &["40000000 to", "not all in memory that is known to be mapped"]);
}
