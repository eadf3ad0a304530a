//! The cores of a process that its runtime aborted.

use serde_json::json;

use super::machine::{Machine, PID, TARGETS};
use crate::common::{assert_in_order, wavestub};

const LOOK: [&str; 9] = [
    "echo from here\\n",
    "monitor waves",
    "bt",
    "lane 3",
    "p cells[3]",
    "p kept",
    "p/x $exec",
    "python print([int(gdb.parse_and_eval(f'$v{n}.u[3]')) for n in range(4)])",
    "echo to here\\n",
];

/// The machine after its fault, and what gdb saw while the process lived.
fn crash(target: &str) -> (Machine, String) {
    let machine = Machine::new(target, "stray", "--grid 2 --block 64");
    let setup = json!({"cores": machine.folder.path()});
    let machine = machine.with(setup);
    let text = machine.gdb(&["attach", PID], &[&["continue"], &LOOK[..], &["detach"]].concat());
    (machine, text)
}

fn look(text: &str) -> &str {
    text.split_once("from here").and_then(|(_, rest)| rest.split_once("to here")).expect(text).0
}

#[test]
fn a_core_shows_what_the_live_process_did() {
    for target in TARGETS {
        let (machine, live) = crash(target);
        assert_in_order(look(&live), &["stray (", "$1 = 4355", "$2 = {5, 201}"]);
        let files = if target < "gfx11" { &["merged"][..] } else { &["core.4242", "gpucore.4242"] };
        let files: Vec<_> = files.iter().map(|name| machine.path(name)).collect();
        let serve: Vec<_> = ["dump"].into_iter().chain(files.iter().map(String::as_str)).collect();
        let text = machine.transcript(&serve, &LOOK);
        assert!(text.contains("SIGSEGV") || text.contains("memory violation"), "{text}");
        assert_eq!(
            look(&text).split_once("#0").unwrap().1,
            look(&live).split_once("#0").unwrap().1,
            "{target}"
        );
    }
}

fn triage(files: &[&str]) -> serde_json::Value {
    serde_json::from_str(&wavestub([&["triage", "--json"], files].concat()).success()).unwrap()
}

#[test]
fn a_gpu_core_by_itself_gives_what_it_holds_and_asks_for_the_rest() {
    // Here the save area is ordinary memory, which only the host's core has.
    let (machine, _) = crash("gfx900");
    let report = triage(&[&machine.path("gpucore.4242")]);
    assert_eq!((&report["generation"], &report["wave_count"]), (&json!("gfx9"), &json!(0)));
    assert!(report["warnings"].to_string().contains("pass the host's core file beside it"), "{report}");
    let host = wavestub(["triage", &machine.path("core.4242")]);
    assert!(host.status == 2 && host.stderr.contains("pass gpucore.PID beside it"), "{host:?}");

    let (other, _) = crash("gfx1010");
    assert_eq!(triage(&[&other.path("gpucore.4242")])["verdict"], "memory-fault");
    let both = wavestub(["triage", &machine.path("merged"), &other.path("merged")]);
    assert!(both.status == 2 && both.stderr.contains("a second process"), "{both:?}");
}

#[test]
fn a_core_that_is_cut_short_or_damaged_causes_no_panic() {
    let (machine, _) = crash("gfx1010");
    let (whole, path) = (std::fs::read(machine.path("merged")).unwrap(), machine.path("damaged"));
    std::fs::write(&path, &whole[..whole.len() - 100]).unwrap();
    let report = triage(&[&path]);
    assert!(report["wave_count"] != 0 && report["warnings"].to_string().contains("cut short"), "{report}");

    // Each field of the note's header, of the runtime's state, of the device and of the compute queue in turn.
    let note = whole.windows(8).position(|bytes| bytes == b"AMDGPU\0\0").unwrap() + 8;
    let queue = note + 40 + 16 + 120 + 9 * 64;
    for at in (note..note + 56).chain(note + 136..note + 176).chain(queue..queue + 64).step_by(4) {
        let mut damaged = whole.clone();
        damaged[at..at + 4].fill(0xff);
        std::fs::write(&path, damaged).unwrap();
        let outcome = wavestub(["triage", &path]);
        assert!(matches!(outcome.status, 0 | 2), "at {at}: {outcome:?}");
    }
}
