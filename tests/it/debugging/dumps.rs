//! Dumps, among them the two Vega hangs, in both clients.

use super::launch::waves_with;
use crate::common::{Stub, assert_in_order, repository, sample, scripted_gdb};

fn serve(name: &str) -> Stub {
    Stub::start(["dump".into(), sample(name)] as [std::path::PathBuf; 2])
}

#[test]
#[ignore = "needs the samples"]
fn gdb_reads_five_graphics_waves_and_changes_nothing() {
    let text = serve("dumps/umr_vega_five_graphics_waves.txt").gdb(&[
        "info threads",
        "thread 1",
        "p/x $s0",
        "p/x $exec",
        "p $mode",
        "p $v0",
        "p $s48",
        "set $s0 = 1",
        "set *(int *) $pc = 1",
        "continue",
        "stepi",
        "p/x $s0",
        "x/wx $pc",
        "x/wx $pc + 4096",
    ]);
    assert_eq!(waves_with(&text, "    Thread 1.").len(), 5, "{text}");
    assert_in_order(
        &text,
        &["$1 = 0x1b5e20", "$2 = 0xfff", "$3 = <unavailable>", "$4 = <unavailable>", "$5 = <unavailable>"],
    );
    assert_in_order(
        &text,
        &["this is a dump", "a dump cannot be changed", "cannot resume", "cannot resume", "$6 = 0x1b5e20"],
    );
    assert_in_order(&text, &["0xb0050080", "Cannot access memory"]);
}

#[test]
#[ignore = "needs the samples"]
fn both_clients_see_why_128_waves_stopped() {
    let stub = serve("dumps/umr_vega_128_illegal.txt");
    let gdb = stub.gdb(&["info program", "info threads", "p $trapsts"]);
    assert_in_order(&gdb, &["SIGILL", "ILLEGAL_INST"]);
    assert_eq!(waves_with(&gdb, "illegal instruction").len(), 128, "{gdb}");
    let lldb = stub.lldb(&[
        "thread list",
        "register read s8 v0",
        "register write s8 1",
        "continue",
        "register read pc",
    ]);
    assert_eq!(waves_with(&lldb, ": tid = ").len(), 128, "{lldb}");
    assert_in_order(
        &lldb,
        &["signal SIGILL", "s8 = 0x00000067", "unavailable", "error", "cannot resume", "0x0000800101211400"],
    );
}

#[test]
#[ignore = "needs the samples"]
fn our_script_disassembles_a_dump() {
    let dump = sample("dumps/umr_vega_five_graphics_waves.txt");
    let text =
        scripted_gdb(&["dump", dump.to_str().unwrap()], &["thread 1", "x/2i $pc - 8", "disassemble $pc, +4"]);
    assert_in_order(
        &text,
        &["image_sample", "=> 0x800106337e80", "s_movk_i32 s5, 0x80", "s_movk_i32 s5, 0x80"],
    );
}

#[test]
fn a_bare_lldb_reads_code_that_starts_inside_its_cache_line() {
    let stub = Stub::start(["dump".into(), repository("tests/fixtures/dumps/umr_table_gfx10.txt")]);
    assert_in_order(&stub.lldb(&["memory read -fx -c1 0x800000200100"]), &["800000200100: 0xbe8403ff"]);
}
