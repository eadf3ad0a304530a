//! Managed variables, bit-fields, empty members, and a stub's condition through a restart.

use super::Build;
use crate::common::{assert_in_order, scripted_gdb};

fn build() -> Build {
    Build::new("oddities.hip", "19 hip gfx1100 -O0 -g")
}

#[test]
fn a_managed_variable_is_behind_its_pointer() {
    let build = build();
    let stop = format!("b {}", build.line("read"));
    let commands = [
        &*stop,
        "monitor condition level == 9",
        "continue",
        "p level",
        "p &counter",
        "watch level",
        "continue",
    ];
    let commands = [&["set breakpoint always-inserted on"][..], &commands].concat();
    let text = build.serve("oddities", "1").gdb(&commands);
    assert_in_order(&text, &["$1 = 9", "$2 = (int *) 0x", "Old value = 9", "New value = 10"]);
    assert!(!text.contains("Internal error"), "{text}");
    let text = build.serve("oddities", "1").lldb(&[&stop, "c", "v level", "next", "next", "p level"]);
    assert_in_order(&text, &["level = 9", "(int) 10"]);
}

#[test]
fn a_struct_is_returned_rightly_or_not_at_all() {
    let commands = ["b tagged", "b bits", "continue", "finish", "continue", "finish", "delete", "p bits(7)"];
    let text = build().serve("oddities", "1").gdb(&commands);
    let parts =
        ["Cannot determine contents", "{low = 1, high = 9, rest = 2}", "{low = 1, high = 9, rest = 7}"];
    assert_in_order(&text, &parts);
}

#[test]
fn run_keeps_a_monitor_condition() {
    let build = build();
    let stop = format!("b {}", build.line("read"));
    let inserted = "set breakpoint always-inserted on";
    let commands = [inserted, &stop, "monitor condition t == 7", "continue", "p t", "run", "p t"];
    assert_in_order(&scripted_gdb(&build.args("oddities", "32"), &commands), &["$1 = 7", "$2 = 7"]);
}
