//! However debugging ends, the GPU is left as it was found.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;

use super::rig::{CLEAN, ROUTES, Rig};
use crate::common::{Stub, assert_in_order, gdb_flags, poll, run, run_to_crash};

const ENDLESS: &str = "count --grid 3 --block 32 --arg zeros:8";
/// A breakpoint that is planted while the waves run, and never reached.
const UNREACHED: &str = "break scale";

fn on_resume(pid: &str, signal: i32) -> String {
    format!("python import os; gdb.events.cont.connect(lambda _: os.kill({pid}, {signal}))")
}

#[test]
fn a_client_that_leaves_has_cleaned_up_before_the_stub_ends() {
    for (route, _) in ROUTES {
        for last in [["stepi", "detach"], [&on_resume("os.getpid()", 9), "continue"]] {
            let rig = Rig::new(route, "gfx1030", ENDLESS);
            let record = format!("--record={}", rig.folder.path().join("calls").display());
            let stub = Stub::start(["run", &record].into_iter().chain(rig.launch.iter().map(String::as_str)));
            let shown = stub.gdb(&["stepi", UNREACHED, last[0], last[1]]);
            // The stub hangs up on this only after it has dealt with the client before.
            let mut rubbish = TcpStream::connect(&stub.address).unwrap();
            rubbish.write_all(b"?").unwrap();
            let _ = rubbish.read(&mut [0]);

            let calls_so_far = rig.read("calls").len();
            let (_, log) = stub.terminate();
            assert!(log.contains(CLEAN), "{route}:\n{shown}{log}");
            let later = String::from_utf8(rig.read("calls").split_off(calls_so_far)).unwrap();
            // Closing a descriptor undoes nothing but the context through which resets are heard of.
            let undoing = later.lines().filter(|line| !line.contains(r#"{"close":"#));
            assert_eq!(undoing.collect::<Vec<_>>(), [""; 0], "{route}");
        }
    }
}

#[test]
fn every_way_out_cleans_up() {
    for (route, _) in ROUTES {
        let rig = Rig::new(route, "gfx1030", ENDLESS);
        for way in ["kill", "SIGINT", "SIGTERM", "SIGHUP", "SIGTERM at rest", "SIGQUIT", "SIGKILL"] {
            let stub = Stub::start(["run"].into_iter().chain(rig.launch.iter().map(String::as_str)));
            let pid = stub.child.id().to_string();
            let last = match way {
                "SIGHUP" => [on_resume(&pid, 1), "continue".into()],
                "SIGQUIT" => [on_resume(&pid, 3), "continue".into()],
                "SIGKILL" => [on_resume(&pid, 9), "continue".into()],
                "SIGINT" => [on_resume(&pid, 2), "continue".into()],
                "SIGTERM" => [on_resume(&pid, 15), "continue".into()],
                "SIGTERM at rest" => [format!("shell kill {pid}"), "x/wx $pc + 64".into()],
                _ => ["stepi".into(), way.into()],
            };
            let shown = stub.gdb(&["stepi", UNREACHED, &last[0], &last[1]]);
            // After SIGKILL the worker outlives the process that we started.
            poll(|| stub.log().contains("left behind").then_some(()));
            let (_, log) = stub.finish();
            assert!(log.contains(CLEAN), "{route}, {way}:\n{shown}{log}");
        }
    }
}

#[test]
fn a_panic_while_waves_run_cleans_up() {
    for (route, _) in ROUTES {
        let mut rig = Rig::new(route, "gfx1030", ENDLESS);
        // Late enough for the waves to be running.
        rig.scenario = json!({ "panic_at": if route == "kfd" { 1000 } else { 10_000 } });
        let outcome =
            run_to_crash(rig.command(&["run"]).args(&rig.launch).args(gdb_flags(&[UNREACHED, "continue"])));
        assert!(outcome.status == 101 && outcome.stdout.contains("Breakpoint 1 at"), "{outcome:?}");
        assert_in_order(&outcome.stderr, &["the scenario panics", CLEAN]);
    }
}

#[test]
fn a_signal_waits_for_the_capture_to_end() {
    for (route, [flag, target]) in ROUTES {
        let mut rig = Rig::new(route, "gfx1030", ENDLESS);
        rig.scenario = json!({ "sigterm_at": 30 });
        let outcome = rig.wavestub(&["capture", flag, target, "-o", "hang.snap"]);
        assert_eq!(outcome.status, 128 + 15, "{outcome:?}");
        assert_in_order(&outcome.stderr, &["3 waves", CLEAN]);
    }
}

#[test]
fn a_reset_ends_debugging() {
    let mut rig = Rig::new("debugfs", "gfx1030", ENDLESS);
    let shown = rig.with(json!({ "reset_after": 30_000 })).gdb(&[UNREACHED, "continue", "info threads"]);
    assert_in_order(&shown, &["Breakpoint 1 at", "the GPU was reset", "No threads"]);
    assert!(shown.contains(CLEAN), "{shown}");
}

#[test]
fn the_reset_of_another_ring_does_not() {
    let mut rig = Rig::new("debugfs", "gfx1030", ENDLESS);
    let shown = rig.with(json!({ "ring_reset_after": 100 })).attach(&["p $v0.u[5]", "stepi 3", "detach"]);
    assert_in_order(&shown, &["3 of our 3 waves are still there", "$1 = 5", CLEAN]);
}

#[test]
fn a_snapshot_is_served_before_the_job_times_out() {
    let mut rig = Rig::new("debugfs", "gfx1030", ENDLESS);
    // The driver is more patient than it says, to allow for a busy machine.
    rig.with(json!({ "small": true, "lockup_timeout": "400", "job_timeout": 20_000 }));
    let stub = Stub::spawn(&mut rig.command(&["attach", "--gpu", "1", "--listen=127.0.0.1:0"]));
    poll(|| stub.log().contains("from now on is a snapshot").then_some(())).expect("it says so");
    assert_eq!(rig.folder.path().join("journals").read_dir().unwrap().count(), 0, "the halt has ended");
    let shown = stub.gdb(&["thread 3", "p $v0.u[5]", "x/wx $pc", "stepi", "monitor save kept", "p $v0.u[6]"]);
    assert_in_order(&shown, &["$1 = 5", ":\t0x", "this is a snapshot", "3 waves", "$2 = 6"]);
    assert!(stub.terminate().1.contains(CLEAN));
}

#[test]
fn doctor_undoes_the_halt_of_a_wavestub_that_was_killed_outright() {
    let mut rig = Rig::new("debugfs", "gfx1030", ENDLESS);
    rig.with(json!({ "halted": 1 }));
    let stub = Stub::spawn(&mut rig.command(&["attach", "--gpu", "1", "--listen=127.0.0.1:0"]));
    rig.wavestub(&["doctor"]).success();
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", stub.child.id()));
    run(Command::new("kill").args(["-KILL", children.unwrap().trim()])).success();
    assert_eq!(stub.finish().0, 128 + 9);

    // Each command finds a new machine, so this one is made as the last was left.
    rig.with(json!({ "halted": 1, "abandoned": true }));
    let doctor = rig.wavestub(&["doctor"]);
    assert!(doctor.status == 3 && doctor.stdout.contains("run `wavestub doctor --resume 1`"), "{doctor:?}");
    assert_in_order(&rig.wavestub(&["doctor", "--resume", "1"]).stderr, &["resumed 2 waves", CLEAN]);
    rig.with(json!({ "halted": 1 })).wavestub(&["doctor"]).success();
    assert!(rig.wavestub(&["doctor", "--resume", "1"]).stderr.contains("resumed 1 waves"));
}
