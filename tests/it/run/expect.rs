//! `--expect`.

use std::process::Command;

use bytemuck::cast_slice;

use super::Program;
use super::arrays::npy;
use super::tiles::pixels;
use crate::common::{WAVESTUB, assert_in_order, gdb_flags, run, scripted_lldb};

/// `squares`, with the true squares as `true.npy`, 8 by 16.
fn program(level: &str) -> Program {
    let program = Program::new("origins.cl", "gfx1030", &[level]);
    let squares = Vec::from_iter((0..128).map(|at| (at * at) as f32));
    std::fs::write(program.file("true.npy"), npy("'<f4'", false, "(8, 16)", cast_slice(&squares))).unwrap();
    program
}

fn flags(program: &Program, count: u32, reference: &str) -> String {
    format!("--grid 2 --block 64 --arg zeros:512 --arg i32:{count} --expect 0={}", program.file(reference))
}

#[test]
fn the_first_wrong_element_is_named_with_its_store() {
    let program = program("-O2");
    let report = [
        "15 of 128 elements are wrong",
        "rows 4-7; columns 2, and again every 4 up to 14",
        "element [4, 6] is 4901, not 4900",
        "AMDGPU Wave (1,0,0)/0, lane 6",
        &program.line("// STORE"),
        "global_store_dword",
    ];
    let (all, picture) = (flags(&program, 128, "true.npy"), program.file("wrong.png"));
    program.fails("squares", &format!("{all} --mismatches 0={picture}"), &report);
    let (pixels, width) = pixels(&picture);
    let is_wrong = |at: usize| pixels[(at / 16 * width + at % 16) * (width / 16)] != pixels[0];
    assert_eq!(Vec::from_iter((0..128).filter(|&at| is_wrong(at))), Vec::from_iter((70..128).step_by(4)));

    program.fails("squares", &format!("{all} --tolerance 1e-4"), &["8 of 128", "[4, 6]"]);
    program.batch("squares", &format!("{all} --tolerance 1e-3")).success();
    program.batch("squares", &format!("{all} --absolute-tolerance 1")).success();
    program.fails("squares", &format!("{all} --history 0"), &["[4, 6]", "nothing on record: --history is 0"]);
    let unwritten = ["68 of 128", "all are zero", "[3, 12] is 0, not 3600", "no wave stored to it"];
    program.fails("squares", &flags(&program, 60, "true.npy"), &unwritten);
}

#[test]
fn a_reference_may_be_another_runs_save_or_of_a_wider_type() {
    let program = program("-O2");
    for name in ["saved.bin", "saved.npy"] {
        let save =
            format!("--grid 2 --block 64 --arg zeros:512 --arg i32:128 --save 0={}", program.file(name));
        program.batch("squares", &save).success();
        assert_eq!(program.batch("squares", &flags(&program, 128, name)).success(), "");
        program.fails(
            "squares",
            &flags(&program, 127, name),
            &["1 of 128", "elements 127", "[127] is 0, not 16129"],
        );
    }
    let doubles = Vec::from_iter((0..128).map(|at| if at == 3 { f64::NAN } else { f64::from(at * at) }));
    std::fs::write(program.file("doubles.npy"), npy("'<f8'", false, "(2, 4, 16)", cast_slice(&doubles)))
        .unwrap();
    let flags = flags(&program, 128, "doubles.npy") + " --tolerance 0.01";
    program.fails("squares", &flags, &["1 of 128", "axis 0", "[0, 0, 3] is 9, not NaN", "lane 3"]);
}

#[test]
fn the_nearest_value_to_a_wider_reference_is_right() {
    let program = program("-O2");
    let doubles =
        Vec::from_iter((0..128).map(|at| if at < 60 { f64::from(at * at) * (1.0 + 1e-9) } else { 0.0 }));
    std::fs::write(program.file("near.npy"), npy("'<f8'", false, "(128,)", cast_slice(&doubles))).unwrap();
    program.batch("squares", &flags(&program, 60, "near.npy")).success();
}

#[test]
fn what_cannot_be_compared_is_refused_before_the_run() {
    let program = program("-O2");
    std::fs::write(program.file("short"), [0; 8]).unwrap();
    let good = flags(&program, 128, "true.npy");
    for (flags, why) in [
        (flags(&program, 128, "short"), "8 bytes of data, and the buffer 512"),
        (flags(&program, 128, "missing"), "cannot read"),
        (format!("{good} --expect 1=x"), "argument 1 is not a buffer"),
        (format!("{good} --tolerance nan"), "a number such as"),
        (format!("{good} --mismatches 0=x.jpg"), "name a .png"),
        (format!("{good} --save 0={}", program.file("true.npy")), "in use"),
        ("--arg file:- --arg i32:1 --expect 0=-".into(), "only once"),
    ] {
        let outcome = program.batch("squares", &flags);
        assert!(outcome.status == 2 && outcome.stderr.contains(why), "{flags}: {outcome:?}");
    }
}

#[test]
fn a_debugger_stops_at_the_store() {
    let program = program("-O0");
    let (flags, store) = (flags(&program, 128, "true.npy"), program.line("// STORE"));
    let commands = ["continue", "print id", "print out[id]", "origin square", "continue"];
    let gdb = run(Command::new(WAVESTUB).args(program.command("squares", &flags)).args(gdb_flags(&commands)));
    assert_eq!(gdb.status, 1, "{gdb:?}");
    assert_in_order(
        &gdb.stdout,
        &[&store, "$1 = 70", "$2 = 0", &program.line("// SQUARE"), "exited with code 01"],
    );
    assert_in_order(&(gdb.stderr + &gdb.stdout), &["15 of 128", "element [4, 6] is 4901"]);
    let lldb =
        scripted_lldb(&program.command("squares", &flags), &["continue", "frame variable id", "continue"]);
    assert_in_order(&lldb, &["element [4, 6] is 4901", &store, "id = 70", "exited with status = 1"]);
}

#[test]
fn a_dash_is_standard_input_once_and_standard_output() {
    let program = program("-O2");
    let shell = |flags: &str| {
        let script = format!("set -o pipefail; {WAVESTUB} run {} {flags}", program.path);
        run(Command::new("bash").args(["-c", &script]).current_dir(&program.folder))
    };
    let save = "--kernel squares --block 4 --arg zeros:16 --arg i32:4 --save 0=-";
    assert_eq!(
        Vec::from_iter(shell(&format!("{save} --batch | od -An -f")).success().split_whitespace()),
        ["0", "1", "4", "9"]
    );
    assert!(!program.folder.path().join("-").exists());
    assert_eq!(shell(&format!("{save} --stdio")).status, 2);
    assert_eq!(shell("--kernel relay --batch --arg file:- --arg raw:- --arg i32:1 < true.npy").status, 2);
}

#[test]
fn integers_are_compared_with_floats_by_value() {
    let (program, squares) = (program("-O2"), Vec::from_iter((0..128i32).map(|number| number * number)));
    std::fs::write(program.file("integers.npy"), npy("'<i4'", false, "(128,)", cast_slice(&squares)))
        .unwrap();
    program.fails("squares", &flags(&program, 128, "integers.npy"), &["15 of 128", "is 4901, not 4900"]);
}
