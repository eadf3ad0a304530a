//! Where variables are found and where stops land, in compiled code and in assembly.

use super::Build;
use crate::common::{Stub, assert_in_order, scripted_gdb, wavestub};

fn serve(build: &Build) -> Stub {
    let launch =
        ["--kernel=places", "--grid=3", "--block=8,16", "--lds=512", "--arg=zeros:512", "--arg=i32:2"];
    Stub::start([&["run", &build.code], &launch[..]].concat())
}

#[test]
fn lds_and_the_position_are_known_after_a_barrier() {
    for recipe in ["22 hip gfx942 -O0 -g", "19 hip gfx1100 -O2 -g"] {
        let build = Build::new("places.hip", recipe);
        let text = serve(&build).gdb(&[
            "p n",
            &format!(
                "tbreak {} if threadIdx.y == 9 && threadIdx.x == 3 && blockIdx.x == 1",
                build.line("after")
            ),
            "continue",
            "p threadIdx",
            "p blockDim",
            "p gridDim.x",
            "p tile[127]",
            "p ((int *) dynamicShared)[127]",
            &format!("tbreak {}", build.line("ring")),
            "continue",
            "p ring[3]",
        ]);
        let position = ["$1 = 2", "$2 = {x = 3, y = 9, z = 0}", "$3 = {x = 8, y = 16, z = 1}", "$4 = 3"];
        assert_in_order(&text, &[&position[..], &["$5 = 227", "$6 = -127", "$7 = 3"]].concat());
    }
}

#[test]
fn lldb_follows_a_members_pointer_to_each_lane_and_shows_no_global_after_the_end() {
    let build = Build::new("places.hip", "22 hip gfx942 -O0 -g");
    let stop = format!("b {}", build.line("after"));
    let lanes = [
        "v *span.cells",
        "register write lane 5",
        "v *span.cells",
        "p threadIdx.x",
        "p tile[127]",
        "p counter",
    ];
    let end = ["breakpoint delete 1", "continue", "target variable counter"];
    let text = serve(&build).lldb(&[&[&stop, "continue"], &lanes[..], &end].concat());
    assert_in_order(
        &text,
        &["cells = 10", "cells = 10", ") 5\n", "(int) 227", "(int) 7", "exited with status = 0"],
    );
    let values: Vec<_> =
        text.lines().filter_map(|line| line.split_once("cells = ")?.1.parse::<i32>().ok()).collect();
    assert_eq!(values[1] - values[0], 5, "{text}");
    assert!(!text.contains("counter = 0"), "{text}");
}

#[test]
fn a_failed_assertion_stops_on_its_trap_and_names_its_callers() {
    let build = Build::new("places.hip", "19 hip gfx942 -O2 -g");
    let [trap, require] = ["trap", "require"].map(|tag| format!("kernel.hip:{}", build.line(tag)));
    assert_in_order(
        &build.serve("fails", "8").gdb(&["continue", "bt"]),
        &["SIGABRT", "too few", &trap, "fails (", &require],
    );
    let report = wavestub([&build.args("fails", "8")[..], &["--batch"]].concat()).stderr;
    assert_in_order(&report, &["\"check: too few\"", &format!("{trap} inlined at {require}")]);
}

#[test]
fn labels_take_breakpoints_and_name_branch_targets() {
    for recipe in ["19 s gfx900 -g", "19 s gfx900 -g0"] {
        let build = Build::new("labels.s", recipe);
        let launch = ["run", &build.code, "--grid=1"];
        let text = scripted_gdb(&launch, &["break done", "continue", "p $s0", "disassemble"]);
        assert_in_order(
            &text,
            &["$1 = 4", "s_cbranch_scc1 again", "s_cbranch_scc0 0 ; <labels+0x18 (again+0x10)>", "=> "],
        );
        let text = Stub::start(launch).lldb(&["b again", "continue", "continue", "register read s0"]);
        assert_in_order(&text, &["breakpoint 1.1", "s0 = 0x00000001"]);
        assert_in_order(
            &wavestub(["disasm", &build.code]).success(),
            &["again:\n", "s_cbranch_scc1 again\n", "done:\n"],
        );
    }
}

#[test]
fn amds_extensions_give_variables_callers_and_lane_pcs() {
    let build = Build::new("extensions.s", "19 s gfx1100 -gdwarf-5 -g0");
    let serve = || Stub::start(["run", &build.code, "--grid=1", "--block=8"]);
    let in_kernel =
        ["b 3", "b 12", "continue", "set $lane = 3", "p/x pair", "p *cell", "p in_lds", "p counter"];
    let in_helper = ["continue", "p spilled", "up", "p on_stack", "down", "set $lane = 6", "bt"];
    let values =
        ["$1 = 0x100000003", "$2 = 103", "$3 = 101", "$4 = 300", "$5 = 3", "extensions.c:3", "$6 = 103"];
    let text = serve().gdb(&[&in_kernel[..], &in_helper].concat());
    assert_in_order(&text, &[&values[..], &["#0  helper ()", "extensions.c:13", "#1"]].concat());
    let text = serve().lldb(&["b extensions.c:3", "continue", "register write lane 3", "v on_stack *cell"]);
    assert_in_order(&text, &["on_stack = 103", "*cell = 103"]);
}

#[test]
fn the_demo_opens_with_its_arguments_and_no_word_of_symbol_files() {
    let text = scripted_gdb(&["demo"], &["info args"]);
    assert_in_order(&text, &["smooth (out=0x", ", in=0x", ") at smooth.cl:"]);
    assert!(!text.contains("symbols") && !text.contains("/tmp/"), "{text}");
}

#[test]
fn a_gdb_that_connects_again_gets_no_warning() {
    let build = Build::new("places.hip", "19 hip gfx1100 -O0 -g");
    let (first, second) = (serve(&build), serve(&build));
    let text = first.gdb(&["kill", &format!("target remote {}", second.address), "p n"]);
    assert!(text.contains("$1 = 2") && !text.contains("failure") && !text.contains("No debugging"), "{text}");
}

#[test]
fn a_line_that_begins_in_one_side_of_a_branch_stops_every_lane() {
    for recipe in ["19 cl gfx1201 -O2 -g", "19 cl gfx90a -O3 -g"] {
        let build = Build::new("joins.cl", recipe);
        let stop = format!("break {}", build.line("call"));
        assert_in_order(&build.serve("joins", "8").gdb(&[&stop, "continue", "p/x $exec"]), &["$1 = 0xff"]);
    }
}
