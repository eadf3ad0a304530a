//! `--check` finds a seeded bug of each kind.

use std::path::Path;

use super::{Program, TARGETS};
use crate::common;

const FLAGS: &str = "--check --block 128 --arg zeros:1022";

#[test]
fn each_kind_finds_its_bugs_on_every_target() {
    for program in Program::builds("bugs.cl") {
        let line = |mark: &str| program.line(&format!("// {mark}"));
        let finds = |kernel, parts: &[&str]| program.fails(kernel, FLAGS, parts);
        let past = "byte 1022 of argument 0, which has 1022 bytes";
        finds(
            "one_byte_past",
            &["out-of-bounds: lane 3 writes 0x", past, &line("one_byte_past"), "store", "/0"],
        );
        finds("before", &["out-of-bounds: lane 0 reads", "4 bytes before argument 0", &line("before")]);
        finds("past_lds", &["out-of-bounds", "writes local#0x1fc", "has 508 bytes", &line("past_lds")]);
        finds("past_scratch", &["out-of-bounds: lane 9 writes private#", &line("past_scratch")]);

        let (write, read) = (line("read_overtakes, the write"), line("read_overtakes, the read"));
        finds("read_overtakes", &["lds-race", "read", "local#0x1fc", "writes", &write, &read, "(0,0,0)/0"]);
        finds("write_overtakes", &["lds-race", "AMDGPU Wave", "bugs.cl:", "bugs.cl:", "AMDGPU Wave"]);
        finds("half_atomic", &["lds-race", "atomically update", "reads"]);
        finds("unwritten", &["uninitialised", "from local#0x200", &line("unwritten")]);

        program.fails("half_written", "--check --block 32 --arg zeros:16", &["uninitialised", "local#0x4,"]);

        for kernel in ["two_barriers", "two_calls"] {
            finds(
                kernel,
                &[
                    "barrier-divergence",
                    &line(&format!("{kernel}, the other")),
                    &line(&format!("{kernel}, one")),
                ],
            );
        }
        program.fails(
            "makes_nan",
            &format!("--check=nan {FLAGS}"),
            &["nan: lane 7", &line("makes_nan"), "v_mul_f32"],
        );
    }
}

#[test]
fn only_the_kinds_asked_for_stop_a_run() {
    let program = Program::new("bugs.cl", "gfx1030", &["-O2"]);
    program.batch("makes_nan", FLAGS).success();
    for flag in ["", "--check=nan,lds-race"] {
        program.batch("one_byte_past", &FLAGS.replace("--check", flag)).success();
    }
}

/// Takes each wait out of a compiled kernel in turn.
#[test]
fn every_wait_for_a_load_is_missed() {
    for target in TARGETS {
        let mut program = Program::new("waits.cl", target, &["-O2", "-S", "-g0"]);
        let assembly = std::fs::read_to_string(&program.path).unwrap();
        let source = program.file("changed.s");
        program.path = program.file("changed.hsaco");
        let mut missed = String::new();
        for (at, _) in assembly.match_indices("\ts_wait") {
            std::fs::write(&source, format!("{};{}", &assembly[..at], &assembly[at..])).unwrap();
            common::compile_with("clang-19", Path::new(&source), target, &[], Path::new(&program.path));
            missed += &program.batch("waits", "--check --block 64 --arg zeros:256").stdout;
        }
        let load = |name| ["missing-wait", name];
        common::assert_in_order(&missed, &[load("`s_load_"), load("`global_load_"), load("`ds_")].concat());
    }
}

#[test]
fn a_debugger_stops_before_the_guilty_instruction_and_can_go_on() {
    let program = Program::new("bugs.cl", "gfx1030", &["-O1"]);
    let command = program.command("one_byte_past", "--check --grid 2 --block 128 --arg zeros:1022");
    let report = "out-of-bounds: lane 3 writes";
    let text = common::scripted_gdb(&command, &["continue", "x/i $pc", "print $lane", "continue"]);
    common::assert_in_order(
        &text,
        &[report, &program.line("// one_byte_past"), "global_store_byte", "= 3", "exited normally"],
    );
    let stub = common::Stub::start(&command);
    common::assert_in_order(&stub.lldb(&["continue", "continue"]), &[report, "exited with status = 0"]);
    assert_eq!(stub.finish().0, 1);
}
