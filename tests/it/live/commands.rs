//! `capture`, `doctor` and `--record`.

use serde_json::{Value, json};

use super::rig::{self, CLEAN, ROUTES, Rig};
use crate::common::{self, assert_in_order};

const EXCHANGE: &str = "exchange --grid 2 --block 128 --arg zeros:1024";

#[test]
fn a_capture_shows_what_the_live_gpu_does() {
    let commands = ["thread 2", "p/x $pc", "p/x $exec", "p $s5", "p $v0.u[5]", "x/4i $pc"];
    let values = |shown: String| -> Vec<String> {
        let is_value = |line: &&str| line.starts_with(['$', '=']) || line.starts_with("   0x");
        shown.lines().filter(is_value).map(|line| line.rsplit([':', '=']).next().unwrap().into()).collect()
    };
    for (route, [flag, target]) in ROUTES {
        for gfx in ["gfx900", "gfx942", "gfx1030", "gfx1201"] {
            let rig = Rig::new(route, gfx, EXCHANGE);
            let outcome = rig.wavestub(&["capture", flag, target, "-o", "hang.snap"]);
            assert_eq!(outcome.status, 0, "{outcome:?}");
            assert_in_order(&outcome.stderr, &["hang.snap: ", " waves", CLEAN]);
            let live = values(rig::gdb(&mut rig.command(&["attach", flag, target]), &commands));
            assert_eq!(live.len(), 8, "{route} {gfx}: {live:?}");
            assert_eq!(
                values(rig::gdb(&mut rig.command(&["dump", "hang.snap"]), &commands)),
                live,
                "{route} {gfx}"
            );
        }
    }
}

#[test]
fn a_capture_overwrites_nothing_and_halts_nothing_in_vain() {
    let rig = Rig::new("debugfs", "gfx1030", EXCHANGE);
    std::fs::write(rig.folder.path().join("mine"), "kept").unwrap();
    for args in [["-o", "mine", "--record", "log"], ["-o", "new", "--record", "mine"]] {
        assert_eq!(rig.wavestub(&[&["capture", "--gpu", "1"], &args[..]].concat()).status, 2);
    }
    assert_eq!(rig.read("mine"), b"kept");
    assert!(!rig.folder.path().join("log").exists() && !rig.folder.path().join("new").exists());
    let empty = rig.wavestub(&["capture", "--gpu", "1", "--vmid", "3", "-o", "new"]);
    assert!(empty.status == 3 && empty.stderr.contains("no wave"), "{empty:?}");
    assert!(rig.wavestub(&["capture", "--gpu", "0", "-o", "new"]).stderr.contains("try --gpu 1"));
}

#[test]
fn a_capture_gives_up_vgprs_before_the_job_times_out() {
    let mut rig = Rig::new("debugfs", "gfx1030", EXCHANGE);
    rig.with(json!({ "small": true, "lockup_timeout": "1" }));
    let outcome = rig.wavestub(&["capture", "--gpu", "1", "-o", "hang.snap"]);
    assert_in_order(&outcome.stderr, &["the job timeout is near", "8 waves", CLEAN]);
    let shown = rig::gdb(&mut rig.command(&["dump", "hang.snap"]), &["p $v0.u[0]", "p/x $exec", "x/i $pc"]);
    assert_in_order(&shown, &["$1 = <unavailable>", "$2 = 0xffffffff", "s_"]);
}

#[test]
fn a_capture_keeps_what_it_has_read_when_the_gpu_is_reset() {
    let mut rig = Rig::new("debugfs", "gfx1030", EXCHANGE);
    // Halting takes about a millisecond, and reading the waves another.
    let outcome = rig
        .with(json!({ "small": true, "reset_after": 1400 }))
        .wavestub(&["capture", "--gpu", "1", "-o", "cut"]);
    assert_in_order(&outcome.stderr, &["is left out: the GPU was reset", "8 waves"]);
    let commands = ["thread 1", "p $v0.u[5]", "thread 8", "p $v0.u[5]", "p/x $exec"];
    let shown = rig::gdb(&mut rig.command(&["dump", "cut"]), &commands);
    assert_in_order(&shown, &["the GPU was reset", "$1 = 5", "$2 = <unavailable>", "$3 = 0xffffffff"]);

    let early = rig.with(json!({ "reset_after": 300 })).wavestub(&["capture", "--gpu", "1", "-o", "none"]);
    assert!(early.status == 3 && early.stderr.contains("the GPU was reset"), "{early:?}");
}

#[test]
fn a_recorded_run_replays_without_its_gpu() {
    for (route, [flag, target]) in ROUTES {
        let rig = Rig::new(route, "gfx1100", EXCHANGE);
        let replaying = |args: &[&str], log: &str| {
            let mut command = rig.command(args);
            command.env("WAVESTUB_FAKE", json!({ "replay": log }).to_string());
            command
        };
        rig.wavestub(&["capture", flag, target, "-o", "first", "--record", "capture.log"]).success();
        let outcome = common::run(&mut replaying(&["capture", flag, target, "-o", "second"], "capture.log"));
        assert!(outcome.status == 0 && !outcome.stderr.contains("left the log"), "{outcome:?}");
        assert!(rig.read("first") == rig.read("second"));

        let commands = ["stepi 3", "set $s9 = 4", "p $s9", "p $v0.u[5]", "detach"];
        rig::gdb(&mut rig.command(&["attach", flag, target, "--record", "gdb.log"]), &commands);
        let shown = rig::gdb(&mut replaying(&["attach", flag, target], "gdb.log"), &commands);
        assert!(shown.contains("$1 = 4\n$2 = 5") && !shown.contains("left the log"), "{shown}");
        let shown = rig::gdb(&mut replaying(&["attach", flag, target], "gdb.log"), &["set $s9 = 5"]);
        assert!(shown.contains("the replay left the log at line"), "{shown}");
    }
}

#[test]
fn doctor_and_attach_give_the_remedy() {
    let mut rig = Rig::new("debugfs", "gfx1030", EXCHANGE);
    let ready = rig.with(json!({ "display": true })).wavestub(&["doctor"]).success();
    let parts = ["KFD", "not ready", "/dev/kfd", "debugfs (attach --gpu 1): ready", "gfx1030", "2s", "DP-1"];
    assert_in_order(&ready, &parts);
    for (flaw, remedy) in
        [("lockdown", "Secure Boot"), ("unmounted", "mount -t debugfs"), ("unprivileged", "as root")]
    {
        rig.with(Value::from_iter([(flaw, true)]));
        let (doctor, attach) =
            (rig.wavestub(&["doctor"]), rig.wavestub(&["attach", "--gpu", "1", "--stdio"]));
        assert_eq!((doctor.status, attach.status), (3, 3));
        assert_in_order(&doctor.stdout, &["--gpu 1): not ready", "FAIL", remedy]);
        assert!(attach.stderr.contains(remedy), "{attach:?}");
    }
    let ready = Rig::new("kfd", "gfx1030", EXCHANGE).wavestub(&["doctor"]).success();
    assert_in_order(&ready, &["PROGRAM): ready", "firmware"]);
}
