//! gdb's bytecode and our own parser must pick the same lanes.

use super::Build;
use crate::common::assert_in_order;

/// Each with the first work-item that it holds for.
const CONDITIONS: [(&str, u8); 9] = [
    ("negative < -20 && odd", 21),
    ("negative == -3 || l == 0x1f", 3),
    ("small < 250u", 6),
    ("odd && !(l < 4)", 5),
    ("grid[l / 8][l % 8] == 10 * (2 + 3 * 4)", 14),
    ("cursor.at[l] >= 95 && cursor.steps == 0", 10),
    ("(negative >> 1) == ~2 && *out == 0", 5),
    ("everywhere[l % 5] - launches == 4", 4),
    ("negative + 0u > 5", 1),
];

/// gdb compiles neither floats nor comparisons of enumerations.
const LLDB_CONDITIONS: [(&str, u8); 3] = [("third > 2.5", 8), ("tenth == 7 * 0.1f", 7), ("color == BLUE", 2)];

#[test]
fn both_clients_find_the_lane() {
    let build = Build::new("types.hip", "19 hip gfx1030 -O0 -g");
    let line = build.line("ready");
    for (condition, l) in CONDITIONS {
        let text = build.serve("types", "32").gdb(&[&format!("b {line} if {condition}"), "continue", "p l"]);
        assert!(text.contains(&format!("$1 = {l}\n")), "{condition}: {text}");
    }
    for (condition, l) in CONDITIONS.into_iter().chain(LLDB_CONDITIONS) {
        let attach = format!("process plugin packet monitor condition {condition}");
        let text = build.serve("types", "32").lldb(&[&format!("b {line}"), &attach, "continue", "v l"]);
        assert!(text.contains(&format!("(int) l = {l}\n")), "{condition}: {text}");
    }
}

#[test]
fn a_condition_reads_registers_in_optimized_code() {
    let build = Build::new("calls.hip", "22 hip gfx900 -O2 -g");
    let text = build.serve("calls", "64").gdb(&["b descend if kept == 41", "continue", "p $lane", "p kept"]);
    assert_in_order(&text, &["$1 = 41", "$2 = 41"]);
}

#[test]
fn a_condition_sees_into_a_kernel_that_clang_22_wrapped() {
    let build = Build::new("tour.cl", "22 cl gfx1030 -O2 -g");
    let stop = format!("b {}", build.line("branch"));
    let text = build.serve("tour", "128").gdb(&[
        "set breakpoint always-inserted on",
        &stop,
        "monitor condition tile[l] == 207",
        "continue",
        "p l",
    ]);
    assert_in_order(&text, &["$1 = 69"]);
}

#[test]
fn a_bad_condition_says_what_is_wrong() {
    let build = Build::new("types.hip", "19 hip gfx1030 -O0 -g");
    let attach = ["nobody == 1", "l ==", "(l", "l = 1", "cursor.nothing", "third % 2", "l[0]"]
        .map(|condition| format!("process plugin packet monitor condition {condition}"));
    let stop = format!("b {}", build.line("ready"));
    let commands: Vec<_> = [&stop].into_iter().chain(&attach).map(String::as_str).collect();
    assert_in_order(
        &build.serve("types", "32").lldb(&commands),
        &[
            "not in scope",
            "a name or a number",
            "`)`",
            "an operator at `= 1`",
            "a member",
            "to a float",
            "neither an array",
        ],
    );
}
