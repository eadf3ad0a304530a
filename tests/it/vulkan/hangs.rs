//! RADV's own hang reports and the debugfs route, on real shaders.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::rig::{CURRENT, DEBIAN, Driver};
use crate::common::{WAVESTUB, assert_in_order, gdb_flags, run_to_crash, wavestub};

/// Plays a scene under RADV_DEBUG=hang, in which RADV runs umr for the waves and then aborts. `wavestub ARGUMENTS` runs
/// in umr's place. Returns what it printed.
fn hang(driver: &Driver, gfx: &str, scene: &str, folder: &Path, arguments: &[&str]) -> String {
    let words = Vec::from_iter(arguments.iter().map(|word| format!("'{word}'"))).join(" ");
    let script = format!("#!/bin/sh\ncd\n[ -e output ] || {WAVESTUB} {words} >output 2>&1\n");
    std::fs::write(folder.join("umr"), script).unwrap();
    std::fs::set_permissions(folder.join("umr"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let mut command = driver.play(&["--gfx", gfx], scene);
    let outcome = run_to_crash(command.env("RADV_DEBUG", "hang").env("HOME", folder).env("PATH", path));
    assert_in_order(&outcome.stderr, &["GPU hang report saved successfully"]);
    std::fs::read_to_string(folder.join("output")).unwrap()
}

/// What `triage` makes of the report and of a capture.
fn triage(driver: &Driver, gfx: &str, scene: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    hang(driver, gfx, scene, folder.path(), &["capture", "--gpu", "0", "-o", "waves"]);
    let mut files = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let report = files.find(|path| path.to_str().unwrap().contains("radv_dumps")).unwrap();
    wavestub([Path::new("triage"), &report, &folder.path().join("waves")]).stdout
}

fn triage_names_the_faulting_load_and_the_inner_loop(driver: &Driver, gpus: &[&str]) {
    for gfx in gpus {
        let fault = ["Verdict: memory-fault", "lane 8 was reading", "Culprit (certain)", "global_load_"];
        assert_in_order(&triage(driver, gfx, "wild"), &fault);

        let report = triage(driver, gfx, "endless");
        let span = report.split_once("The loop from ").unwrap_or_else(|| panic!("{report}")).1;
        let ends = span.split(' ').filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let [first, last] = ends.take(2).collect::<Vec<_>>()[..] else { panic!("{report}") };
        // The outer loop is longer.
        assert!(last - first <= 0x70, "{report}");
    }
}

#[test]
fn triage_reads_the_report_with_a_capture() {
    triage_names_the_faulting_load_and_the_inner_loop(&DEBIAN, &["gfx1030", "gfx1100"]);
}

#[test]
#[ignore = "needs a current RADV"]
fn triage_reads_a_current_drivers_too() {
    triage_names_the_faulting_load_and_the_inner_loop(&CURRENT, &["gfx1100", "gfx1201"]);
}

#[test]
fn attach_steps_the_wave_that_hangs() {
    let folder = tempfile::tempdir().unwrap();
    // EXEC is empty at some instructions of the loop.
    let find_lane = r#"python while not gdb.parse_and_eval("$exec"): gdb.execute("stepi")"#;
    let commands =
        ["set $before = $pc", "stepi", "print $pc != $before", find_lane, "print/x $exec", "detach"];
    let flags = gdb_flags(&commands);
    let arguments =
        Vec::from_iter(["attach", "--gpu", "0"].into_iter().chain(flags.iter().map(String::as_str)));
    assert_in_order(&hang(&DEBIAN, "gfx1100", "endless", folder.path(), &arguments), &["$1 = 1", "$2 = 0x4"]);
}

#[test]
fn a_shader_that_ends_is_no_hang() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = DEBIAN.play(&["--gfx", "gfx1030"], "sums mix");
    assert_eq!(
        crate::common::run(command.env("RADV_DEBUG", "hang").env("HOME", folder.path())).success(),
        "ok\n"
    );
}
