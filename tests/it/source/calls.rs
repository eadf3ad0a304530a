//! `finish`, `return`, calls from the debugger, and what lanes and outer frames show around a call.

use super::Build;
use crate::common::{assert_in_order, scripted_gdb};

/// One reaches its stack with buffer instructions, and one with scratch instructions.
const RECIPES: [&str; 2] = ["19 hip gfx900 -O0 -g", "22 hip gfx1201 -O0 -g"];

#[test]
fn finish_shows_structs_and_vectors() {
    let build = Build::new("passing.hip", RECIPES[1]);
    let breakpoints = ["floats", "mixed", "five", "quad"].map(|name| format!("b {name}"));
    let commands = |lane| {
        let finishes = [["continue", lane, "finish"]; 4].concat();
        breakpoints.iter().map(String::as_str).chain(finishes).collect::<Vec<_>>()
    };
    assert_in_order(
        &build.serve("passing", "32").gdb(&commands("set $lane = 5")),
        &[
            "{x = 5.25, y = 15.25}",
            "{small = -5, wide = 5.5}",
            "{a = 5, b = 6, c = 7, d = 8, e = 9}",
            "{5, 10, 15, 20}",
        ],
    );
    assert_in_order(
        &build.serve("passing", "32").lldb(&commands("register write lane 5")),
        &[
            "x = 5.25, y = 15.25",
            "small = -5, wide = 5.5",
            "a = 5, b = 6, c = 7, d = 8, e = 9",
            "(5, 10, 15, 20)",
        ],
    );
}

#[test]
fn gdb_calls_functions_on_the_focused_lane() {
    for recipe in RECIPES {
        let build = Build::new("passing.hip", recipe);
        let text = build.serve("passing", "32").gdb(&[
            &format!("b {}", build.line("ready")),
            "continue",
            "set $lane = 5",
            "p clip(30)",
            "p own_lane()",
            "p five(2)",
            "p quad(2)",
            "p total(-1, 0.25, m, v, wide)",
            "call bump(&cells[1])",
            "p fragment[1]",
            "set $lane = 6",
            "p fragment[1]",
            "call wait_for_all()",
            "next",
            "continue",
        ]);
        assert_in_order(
            &text,
            &[
                "$1 = 1060",
                "$2 = 5",
                "$3 = {a = 2, b = 3, c = 4, d = 5, e = 6}",
                "$4 = {2, 4, 6, 8}",
                "$5 = 15.75",
                ": 110\n",
                ": 12\n",
                "it waits at a barrier",
                "if (t >= 16)",
                "exited normally",
            ],
        );
    }
}

#[test]
fn return_leaves_a_divergent_function_with_all_its_lanes() {
    for recipe in RECIPES {
        let build = Build::new("passing.hip", recipe);
        let [inside, join] = ["inside", "join"].map(|tag| format!("tbreak {}", build.line(tag)));
        let commands = [
            &inside,
            &join,
            "continue",
            "return 0",
            "continue",
            "next",
            "p out[16]",
            "p out[31]",
            "p out[1]",
            "continue",
        ];
        let text = build.serve("passing", "32").gdb(&commands);
        assert_in_order(&text, &["$1 = 0\n", "$2 = 0\n", "$3 = 15", "exited normally"]);
    }
}

#[test]
fn an_inactive_lane_shows_where_it_waits() {
    for recipe in RECIPES {
        let build = Build::new("passing.hip", recipe);
        let [inside, join] = ["inside", "join"].map(|tag| build.line(tag));
        let stop = format!("b {inside}");
        let lanes = [
            "set $lane = 17",
            "bt",
            "p y",
            "set $lane = 3",
            "bt",
            "p y",
            "set $lane = 25",
            "p y",
            "set $lane = 3",
        ];
        let text = scripted_gdb(
            &build.args("passing", "32"),
            &[&[&stop, "continue"], &lanes[..], &["continue"]].concat(),
        );
        let after_branch = format!("kernel.hip:{}\n#1", inside + 1);
        let in_kernel = format!("kernel.hip:{join}\nNo symbol \"y\"");
        assert_in_order(
            &text,
            &["clip (x=17)", &after_branch, "$1 = 1017", "#0", &in_kernel, "$2 = 1025", "exited normally"],
        );
        assert_eq!(text.matches("Breakpoint 1, ").count(), 1, "{text}");
    }
}

#[test]
fn a_lane_waits_at_the_branch_that_it_has_yet_to_run() {
    let build = Build::new("passing.hip", RECIPES[0]);
    let commands = ["b own_lane", "continue", "register write lane 20", "bt"];
    let text = build.serve("passing", "32").lldb(&commands);
    assert_in_order(&text, &["(lldb) bt", "frame #0", &format!("kernel.hip:{}", build.line("else") - 2)]);
}

#[test]
fn an_outer_frame_shows_no_register_of_its_callee() {
    let build = Build::new("passing.hip", RECIPES[0]);
    let stop = format!("b {}", build.line("inside"));
    let commands = [&stop, "continue", "up", "p $exec", "set $lane = 30", "p t", "p $s33", "down", "finish"];
    let text = scripted_gdb(&build.args("passing", "32"), &commands);
    assert_in_order(
        &text,
        &["$1 = <not saved>", "$2 = 30", "$3 = <not saved>", "Value returned is $4 = 1060"],
    );
}
