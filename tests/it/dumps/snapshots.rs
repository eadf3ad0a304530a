//! A snapshot shows what the live target did.

use std::fs;

use super::{fixture, refusal, text_of};
use crate::common::{Stub, assert_in_order, compile, wavestub};

/// What a client printed between two marks.
fn shown(transcript: &str) -> Vec<&str> {
    let lines = transcript.lines().skip_while(|line| *line != "BEGIN").take_while(|line| *line != "END");
    // lldb says that the live wave is at its breakpoint.
    lines.filter(|line| !line.starts_with("* thread")).collect()
}

/// Asserts that `inspect` shows the same in a live run and in its snapshot, and returns that.
fn live_and_reopened(
    target: &str,
    client: fn(&Stub, &[&str]) -> String,
    stop_and_save: &[&str],
    inspect: &[&str],
) -> String {
    let folder = tempfile::tempdir().unwrap();
    let kernel = compile("tests/it/source/kernels/tour.cl", target, &["-O0", "-g"], folder.path());
    let launch = ["--grid", "2", "--block", "32", "--arg", "zeros:1024", "--arg", "i32:2"];
    let stub = Stub::start([&["run", &kernel, "--save-dir", &text_of(folder.path())], &launch[..]].concat());
    let live = client(&stub, &[stop_and_save, inspect].concat());
    drop(stub);
    fs::remove_file(kernel).unwrap();
    let reopened = client(&Stub::start(["dump", &text_of(&folder.path().join("saved"))]), inspect);
    assert_eq!(shown(&reopened), shown(&live));
    shown(&reopened).join("\n")
}

#[test]
fn gdb_shows_the_same() {
    let inspect = [
        "echo BEGIN\\n",
        "set $lane = 5",
        "bt -frame-arguments all -full",
        "frame function middle",
        "p *anywhere",
        "frame 3",
        "p tile[7]",
        "p *own",
        "p *mine",
        "info registers",
        "p $v0",
        "p $v31",
        "x/64wx $pc - 128",
        "monitor waves",
        "monitor buffers",
        "monitor dispatches",
        "echo END\\n",
    ];
    for target in ["gfx900", "gfx1100"] {
        let text =
            live_and_reopened(target, Stub::gdb, &["break leaf", "continue", "monitor save saved"], &inspect);
        assert_in_order(
            &text,
            &["leaf (a=106", "middle (b=105", "table = {5, 6, 7, 8}", "= 15", "= 21", "= 7"],
        );
    }
}

#[test]
fn lldb_shows_the_same() {
    let inspect = [
        "script print('BEGIN')",
        "register write lane 5",
        "bt",
        "frame select 3",
        "frame variable item table tile[7] *own *mine",
        "frame select 0",
        "register read --all",
        "script print('END')",
    ];
    let save = ["b leaf", "continue", "breakpoint delete 1", "process plugin packet monitor save saved"];
    let text = live_and_reopened("gfx1030", Stub::lldb, &save, &inspect);
    assert_in_order(&text, &["leaf(a=106", "middle(b=105", "id = 5", "tile[7] = 21", "*own = 7"]);
}

#[test]
fn saving_replaces_nothing_and_leaves_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mine"), "precious").unwrap();
    let dump = fixture("radv_hang");
    let stub = Stub::start(["dump", &dump, "--save-dir", &text_of(folder.path())]);
    assert_in_order(
        &stub.gdb(&["monitor save mine", "monitor save new"]),
        &["exists already", "new: 3 waves"],
    );
    assert_eq!(fs::read_to_string(folder.path().join("mine")).unwrap(), "precious");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    let saved = text_of(&folder.path().join("new"));
    assert_eq!(wavestub(["triage", &saved]).success(), wavestub(["triage", &dump]).success());
}

#[test]
fn a_damaged_or_newer_snapshot_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let good = fs::read(fixture("version1.snapshot")).unwrap();
    let changed = |at: usize, byte: u8| [&good[..at], &[good[at] ^ byte], &good[at + 1..]].concat();
    for (name, bytes, cause) in [
        ("newer", changed(16, 2), "version 3, and this wavestub reads up to version 2"),
        ("flipped", changed(good.len() / 2, 1), "damaged"),
        ("size", changed(31, 1), "damaged"),
        ("cut", good[..good.len() - 1].to_vec(), "damaged"),
        ("header", good[..18].to_vec(), "damaged"),
        ("as text", [&good[..14], &good[15..]].concat(), "damaged"),
    ] {
        let path = text_of(&folder.path().join(name));
        fs::write(&path, bytes).unwrap();
        assert_in_order(&refusal(&["triage", &path]), &[&path, cause]);
    }
}

#[test]
fn two_snapshots_are_two_moments() {
    let (snapshot, copy) = (fixture("version1.snapshot"), tempfile::NamedTempFile::new().unwrap());
    std::fs::copy(&snapshot, &copy).unwrap();
    let screen = wavestub(["triage", &snapshot, copy.path().to_str().unwrap()]).success();
    assert_in_order(&screen, &["(2 waves", "2 moments", "0 of 2 waves moved"]);
}
