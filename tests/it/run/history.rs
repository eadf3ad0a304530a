//! Watchpoints and reverse execution, through real debuggers.

use super::Program;
use crate::common::{assert_in_order, scripted_gdb, scripted_lldb};

const FLAGS: &str = "--grid 2 --block 128 --arg zeros:1024 --arg zeros:4";

fn program(target: &str) -> Program {
    Program::new("kernels.cl", target, &["-O0"])
}

#[test]
fn gdb_watches_every_memory() {
    let program = program("gfx900");
    let start = format!("tbreak {}", program.line("ring[local_id(x)] = value"));
    let commands = [
        &*start,
        "continue",
        "lane 5",
        "watch -l ring[70]",
        "watch -l kept[1]",
        "awatch -l out[200]",
        "continue",
        "print $lane",
        "delete 2",
        "continue",
        "print $lane",
        "delete 3",
        "continue",
        "print $lane",
    ];
    let text = scripted_gdb(&program.command("mixed", FLAGS), &commands);
    let lds = ["(0,0,0)/1", "ring[70]", "New value = 70", "= 6"];
    assert_in_order(&text, &[&lds[..], &["kept[1]", "= 5", "(1,0,0)/1", "out[200]", "= 8"]].concat());
}

#[test]
fn one_store_reports_each_watchpoint_that_it_hits() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O0"]);
    let commands = [
        "tbreak relocated",
        "continue",
        "watch -l out[1]",
        "watch -l out[0]",
        "continue",
        "print $lane",
        "continue",
        "print $lane",
    ];
    let text = scripted_gdb(&program.command("relocated", "--block 2 --arg zeros:8"), &commands);
    assert_in_order(&text, &["New value = 22", "$1 = 0", "New value = 11", "$2 = 1"]);
}

#[test]
fn gdb_runs_back_from_the_end_to_the_lane_that_wrote() {
    let program = program("gfx1030");
    let commands = [
        "tbreak stir",
        "continue",
        "up",
        "set $out = out",
        "break kernel_end",
        "continue",
        "watch -l $out[200]",
        "reverse-continue",
        "print $lane",
        "set var value = 12345",
        "delete 3",
        "continue",
        "print $out[200]",
    ];
    let text = scripted_gdb(&program.command("mixed", FLAGS), &commands);
    assert_in_order(
        &text,
        &[
            "kernel_end",
            "(1,0,0)/2",
            &program.line("out[global_id(x)] = value"),
            "= 8",
            "discards the future",
        ],
    );
}

#[test]
fn gdb_steps_back_by_instruction_line_and_call() {
    let program = program("gfx1100");
    let commands = [
        "tbreak stir",
        "continue",
        "set $here = $pc",
        "stepi 5",
        "reverse-stepi 5",
        "print $pc == $here",
        "reverse-finish",
        "reverse-next",
        "reverse-next",
        "reverse-step",
        "reverse-continue",
    ];
    let text = scripted_gdb(&program.command("mixed", FLAGS), &commands);
    assert_in_order(
        &text,
        &["= 1", "value = stir(", "sync_group();", "kept[round] = ", "No more reverse-execution history"],
    );
}

#[test]
fn lldb_watches_and_runs_back() {
    let program = program("gfx1030");
    let start = format!("tbreak {}", program.line("ring[local_id(x)] = value"));
    let commands = [
        &*start,
        "continue",
        "watchpoint set expression -w write -s 4 -- out + 200",
        "continue",
        "reverse-continue",
        "p $lane",
        "reverse-stepi",
        "continue",
    ];
    let text = scripted_lldb(&program.command("mixed", FLAGS), &commands);
    assert_in_order(
        &text,
        &[
            "(1,0,0)/2",
            "watchpoint 1",
            "reverse-continue",
            "watchpoint 1",
            &program.line("out[global_id(x)] = value"),
            "8",
            "reverse-stepi",
            "continue",
            "watchpoint 1",
        ],
    );
}
