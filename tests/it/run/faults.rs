//! What `--batch` says when a kernel goes wrong.

use super::{Program, TARGETS};

const FLAGS: &str = "--block 128 --arg zeros:1022";

#[test]
fn faults_name_their_lanes_address_and_line() {
    for target in TARGETS {
        let program = Program::new("bugs.cl", target, &["-O1"]);
        let place = "byte 4000000 of argument 0, which has 1022 bytes";
        program.fails(
            "wild",
            FLAGS,
            &["SIGSEGV", "lanes 5-", "write", place, &program.line("// wild"), "store", "(0,0,0)/0"],
        );
        program.fails("constant_store", FLAGS, &["SIGSEGV", "read-only", &program.line("// constant_store")]);
        program.fails("illegal", FLAGS, &["SIGILL", "ff ff ff bf", &program.line("// illegal")]);
        program.fails("aborts", FLAGS, &["SIGABRT", &program.line("// aborts"), "s_trap 2"]);
    }
}

#[test]
fn a_stack_overflow_is_a_fault() {
    for target in ["gfx900", "gfx1100"] {
        Program::new("stack.hip", target, &["-O1"]).fails(
            "overflow",
            FLAGS,
            &["SIGSEGV", "a lane's scratch has", "descend"],
        );
    }
}

#[test]
fn a_fault_saves_nothing() {
    let program = Program::new("bugs.cl", "gfx900", &["-O1"]);
    program.fails("wild", "--arg u64:0", &["SIGSEGV", "0x0, which is not mapped"]);
    program.fails("wild", &format!("{FLAGS} --save 0={}", program.file("out")), &["SIGSEGV"]);
    assert!(!std::fs::exists(program.file("out")).unwrap());
}

#[test]
fn deadlocks_are_reported() {
    for (target, level, waves) in [("gfx900", "-O0", 2), ("gfx1030", "-O2", 4), ("gfx1201", "-O2", 4)] {
        let program = Program::new("bugs.cl", target, &[level]);
        let counts = format!("1 spinning, {} in a barrier", waves - 1);
        program.fails(
            "spin",
            FLAGS,
            &["deadlock", &counts, "lane 0 reads", "byte 8 of argument 0", "(0,0,0)/0"],
        );
        program.fails("spin_together", FLAGS, &["deadlock"]);
    }
    let program = Program::new("kernels.cl", "gfx900", &["-O2"]);
    let crowded = "--grid 5 --block 64 --arg zeros:20 --arg u32:5 --wave-slots 3";
    program.fails("relay", crowded, &["deadlock", "3 spinning", "2 workgroups", "--wave-slots"]);
}
