//! Shaders under gdb and lldb, and captured.

use super::rig::{CURRENT, DEBIAN, line};
use crate::common::{assert_in_order, lldb_flags, run, scripted_gdb, transcript, wavestub};

#[test]
fn a_shader_is_known_by_its_name_and_stepped_by_instructions() {
    let commands = [
        "break first_pass",
        "break second_pass",
        "continue",
        "next",
        "thread apply 1 backtrace",
        "delete 1",
        "continue",
        "delete",
        "continue",
    ];
    let parts = [
        "first_pass is shown as instructions",
        "hit Breakpoint 1, first_pass ()",
        "in names ()",
        "hit Breakpoint 2, second_pass ()",
        "exited normally",
    ];
    assert_in_order(&DEBIAN.gdb("names", &commands), &parts);
}

#[test]
fn a_device_address_can_be_read_and_watched() {
    let commands = [
        "break dispatch",
        "continue",
        "set $word = (unsigned *) out.address + 3",
        "delete",
        "tbreak -qualified add",
        "continue",
        "watch -l *$word",
        "continue",
        "print $_lane",
        "kill",
    ];
    assert_in_order(&DEBIAN.gdb("sums", &commands), &["Old value = 0", "New value = 26", "$1 = 3"]);
}

#[test]
#[ignore = "needs a current RADV"]
fn gdb_steps_through_glsl_in_both_directions() {
    let load = line("add.comp", "LOAD");
    let stop = format!("tbreak {load}");
    let commands = [&stop, "continue", "next", "next", "reverse-next", "reverse-continue", "continue"];
    let parts = [&load, "// ADD", "// STORE", "// ADD", "the dispatch began here", "exited normally"];
    assert_in_order(&CURRENT.gdb("sums", &commands), &parts);
}

#[test]
#[ignore = "needs a current RADV"]
fn lldb_stops_at_a_line_and_at_a_fault() {
    let place = line("chase.comp", "CHASE");
    let (_script, flags) = lldb_flags(&[&format!("tbreak {place}"), "continue", "continue", "kill"]);
    assert_in_order(&transcript(&mut CURRENT.play(&flags, "wild")), &["// CHASE", "lane 8 reads", &place]);
}

#[test]
fn a_capture_passes_over_the_drivers_own_shaders_and_can_be_resumed() {
    let folder = tempfile::tempdir().unwrap();
    let [first, fault] = ["first", "fault"].map(|name| folder.path().join(name).display().to_string());
    // The scene fills a buffer with one of RADV's shaders before it runs its own.
    run(&mut DEBIAN.play(&["--capture", &format!("*={first}")], "sums")).success();
    assert_in_order(
        &scripted_gdb(&["run", &first], &["backtrace", "continue"]),
        &[" add ()", "exited normally"],
    );

    run(&mut DEBIAN.play(&["--capture", &format!("chase={fault}")], "wild"));
    let outcome = wavestub(["run", &fault, "--batch"]);
    assert_in_order(&(outcome.stdout + &outcome.stderr), &["lane 8 reads", "chase+0x"]);
}

#[test]
fn a_replay_knows_the_buffers() {
    let folder = tempfile::tempdir().unwrap();
    for scene in ["stray", "overrun", "destroyed"] {
        let file = folder.path().join(scene).display().to_string();
        let live = run(&mut DEBIAN.play(&["--check", "--capture", &format!("*={file}")], scene)).stderr;
        let finding = live.lines().find(|line| line.starts_with("check failed")).unwrap();
        assert_in_order(&wavestub(["run", &file, "--batch", "--check"]).stdout, &[finding]);
    }
    let [file, saved] = ["overrun", "saved"].map(|name| folder.path().join(name).display().to_string());
    wavestub(["run", &file, "--batch", "--save", &format!("in={saved}")]).success();
    assert_eq!(std::fs::metadata(saved).unwrap().len(), 1024);
    assert_in_order(&wavestub(["run", &file, "--batch", "--save=99=x"]).stderr, &["for VkBuffer \"in\""]);
}
