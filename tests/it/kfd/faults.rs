//! Faults: what is known of them, and how the runtime hears of them.

use serde_json::json;

use super::machine::{Machine, PID};
use crate::common::{assert_in_order, lldb_flags, run, transcript};

const STRAY: &str = "--grid 2 --block 64";

#[test]
fn a_fault_names_its_page_and_says_how_precise_the_pc_is() {
    for (target, flags, precision) in [
        ("gfx90a", &[][..], "perhaps some instructions ago"),
        ("gfx90a", &["--precise-memory"], "last memory instruction"),
        ("gfx1100", &[], "perhaps some instructions ago"),
    ] {
        let machine = Machine::new(target, "stray", STRAY).with(json!({"fault_address": true}));
        let commands = ["continue", "p/x (long) &out[1 << 28]", "monitor triage", "detach"];
        let text = machine.gdb(&[&["attach", PID], flags].concat(), &commands);
        let page = text.split("$1 = ").nth(1).expect(&text).lines().next().unwrap();
        assert_in_order(&text, &[&format!("the page at {page}"), precision, "SIGSEGV", "lane 3"]);
    }
}

#[test]
fn precise_memory_is_refused_where_it_is_missing_or_hangs() {
    for target in ["gfx900", "gfx1100", "gfx1201"] {
        let machine = Machine::new(target, "stray", STRAY);
        let outcome = run(machine.wavestub().args(["attach", PID, "--stdio", "--precise-memory"]));
        assert_eq!(outcome.status, 3);
        assert_in_order(&outcome.stderr, &["simulated GPU: nothing", "drop --precise-memory"]);
    }
}

#[test]
fn a_fault_whose_address_kfd_withholds_is_not_put_at_zero() {
    let text = Machine::new("gfx1030", "stray", STRAY).gdb(&["attach", PID], &["continue", "monitor triage"]);
    assert_in_order(&text, &["a page that dmesg names", "lane 3 was writing", "SIGSEGV", "Culprit"]);
    assert!(!text.contains("at 0x0"), "{text}");
}

#[test]
fn an_aperture_violation_is_not_passed_on_as_a_page_fault() {
    let text = Machine::new("gfx1030", "wild", "--block 1").gdb(&["attach", PID], &["continue", "detach"]);
    assert_in_order(&text, &["outside every aperture", "SIGSEGV"]);
}

#[test]
fn resuming_never_swallows_a_fault() {
    let machine = Machine::new("gfx1030", "stray", STRAY).with(json!({"late_faults": true}));
    let text = machine.gdb(&["attach", PID], &["continue", "stepi", "signal 0"]);
    assert_in_order(&text, &["SIGSEGV", "this wave has faulted", "terminated with signal SIGABRT"]);

    let machine = Machine::new("gfx1100", "give_up", "--block 1");
    let (_script, flags) = lldb_flags(&["continue", "continue"]);
    let text = transcript(machine.wavestub().args(["attach", PID]).args(flags));
    assert_in_order(&text, &["assert trap", "exited with status = 6 "]);
}
