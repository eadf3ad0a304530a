//! Saving one launch of a program, and replaying it with no program.

use std::ffi::OsStr;
use std::path::Path;

use super::programs::{GPUS, SCENES, exec, line};
use crate::common::{Outcome, WAVESTUB, assert_in_order, repository, run_to_crash, scripted_gdb, wavestub};

/// Under `exec --capture`, or else under `capture --kernel` on the simulated KFD.
fn capture(through_kfd: bool, gfx: &str, launch: &str, file: &Path, scene: &str) -> Outcome {
    let file = file.to_str().unwrap();
    let mut command = match through_kfd {
        true => exec(&["--gfx", gfx]),
        false => exec(&["--gfx", gfx, "--capture", &format!("{launch}={file}")]),
    };
    command.args(
        through_kfd.then_some([WAVESTUB, "capture", "--kernel", launch, "-o", file, "--"]).iter().flatten(),
    );
    run_to_crash(command.arg(&*SCENES).arg(scene))
}

fn replay(file: &Path, flags: &[&str]) -> Outcome {
    wavestub(
        ["run".as_ref(), file.as_os_str(), "--batch".as_ref()]
            .into_iter()
            .chain(flags.iter().map(OsStr::new)),
    )
}

/// Replays the second launch of the scene `indirect`.
fn assert_gathers_twice(file: &Path) {
    let folder = tempfile::tempdir().unwrap();
    let sums = folder.path().join("sums");
    replay(file, &["--save", &format!("1={}", sums.display())]).success();
    let expected = (0..200u32).flat_map(|item| (2 * (1000 + item % 2 * 1000 + item)).to_le_bytes());
    assert_eq!(std::fs::read(sums).unwrap()[..800], Vec::from_iter(expected));
}

#[test]
fn the_nth_launch_replays_with_what_it_can_reach() {
    for (gfx, through_kfd) in GPUS.into_iter().flat_map(|gfx| [(gfx, false), (gfx, true)]) {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("launch");
        assert_eq!(capture(through_kfd, gfx, "gather:2", &file, "indirect").success(), "ok\n");
        assert_gathers_twice(&file);
        // KFD does not show where one allocation ends, so there the noise may come along.
        assert!(through_kfd || file.metadata().unwrap().len() < 1 << 19);
    }
}

#[test]
fn a_replay_runs_backwards_and_a_dump_shows_the_entry() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("launch");
    capture(false, "gfx90a", "increase:2", &file, "launches").success();
    let [store, load] = ["STORE", "LOAD"].map(|mark| format!("tbreak {}", line(mark)));
    let commands = [&store, "continue", "p amount", &load, "reverse-continue", "p values[3]"];
    let text = scripted_gdb(&["run", file.to_str().unwrap()], &commands);
    assert_in_order(&text, &[&line("STORE"), "$1 = 200", &line("LOAD"), "$2 = 13"]);
    assert_in_order(&scripted_gdb(&["dump", file.to_str().unwrap()], &["backtrace"]), &["#0", "increase"]);
}

#[test]
fn a_replay_prints_asserts_and_overruns_as_the_launch_did() {
    let folder = tempfile::tempdir().unwrap();
    let [printing, failing, overrunning] = ["1", "2", "3"].map(|name| folder.path().join(name));
    let printed = capture(true, "gfx1030", "announce", &printing, "announce").success();
    assert_eq!(replay(&printing, &[]).success() + "ok\n", printed);
    assert!(
        printed.starts_with("item 1 holds -7 and 0.50, in a line that needs more than one packet\n"),
        "{printed}"
    );

    assert_eq!(capture(false, "gfx90a", "*:1", &failing, "assert").status, 128 + 6);
    assert_in_order(&replay(&failing, &[]).stderr, &["values[threadIdx.x] != 5", "assert trap in lanes 5"]);

    capture(false, "gfx90a", "look_up:2", &overrunning, "underrun");
    assert!(!overrunning.exists());
    capture(false, "gfx90a", "look_up:2", &overrunning, "overrun").success();
    let outcome = replay(&overrunning, &["--check"]);
    assert_in_order(
        &(outcome.stdout + &outcome.stderr),
        &["byte 4096 of the hipMalloc at", &line("LOOK UP")],
    );
}

#[test]
fn a_launch_that_never_comes_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("launch");
    for (through_kfd, launch, why) in [
        (false, "increse", "one of increase("),
        (true, "increase:3", "only 2 times"),
        (false, "increase:0", "N from 1"),
    ] {
        let outcome = capture(through_kfd, "gfx90a", launch, &file, "launches");
        assert_eq!(outcome.status, 2, "{outcome:?}");
        assert_in_order(&outcome.stderr, &[why]);
        assert!(!file.exists());
    }
}

#[test]
fn version_2_opens_and_is_refused_after_any_damage() {
    let sample = repository("tests/fixtures/dumps/version2.snapshot");
    assert_gathers_twice(&sample);
    let (whole, copy) = (std::fs::read(sample).unwrap(), tempfile::NamedTempFile::new().unwrap());
    for place in (20..whole.len()).step_by(whole.len() / 12).chain([whole.len() - 8, whole.len() - 1]) {
        let mut changed = whole.clone();
        changed[place] ^= 0x10;
        for damaged in [&changed[..], &whole[..place]] {
            std::fs::write(&copy, damaged).unwrap();
            let outcome = replay(copy.path(), &[]);
            assert_eq!(outcome.status, 2, "{outcome:?}");
            assert_in_order(&outcome.stderr, &["the snapshot is damaged ("]);
        }
    }
}

#[test]
fn a_replay_knows_what_was_freed() {
    let folder = tempfile::tempdir().unwrap();
    let (file, flag) =
        (folder.path().join("launch"), format!("--capture=look_up={}/launch", folder.path().display()));
    run_to_crash(exec(&["--gfx=gfx90a", "--check", &flag]).arg(&*SCENES).arg("use-after-free"));
    let freed = format!("was freed by the hipFree at {}", line("FREE"));
    assert_in_order(&replay(&file, &["--check"]).stdout, &["out-of-bounds", &freed]);
}
