//! `--check` on a kernel's data: races, undefined values and overruns of arrays.

use super::Program;
use crate::common;

const FLAGS: &str = "--check --grid 4 --block 128 --arg zeros:8192";

/// One for each way of fencing and of marking an atomic load, and for each wave size.
fn builds(source: &str, flags: &[&str]) -> Vec<Program> {
    let builds = [
        ("gfx900", "-O2"),
        ("gfx942", "-O2"),
        ("gfx1030:w64", "-O0"),
        ("gfx1100", "-O0"),
        ("gfx1100", "-O2"),
        ("gfx1201", "-O2"),
    ];
    builds.map(|(target, level)| Program::new(source, target, &[&[level], flags].concat())).into()
}

/// Each kernel's name, and the first word of the comment before it.
fn kernels(source: &str) -> Vec<(String, String)> {
    let text = std::fs::read_to_string(common::repository(&format!("tests/it/run/{source}"))).unwrap();
    let lines = Vec::from_iter(text.lines());
    let kernel = |pair: &[&str]| {
        let name = pair[1].strip_prefix("kernel void ")?.split('(').next()?;
        Some((name.into(), pair[0].split(' ').nth(1).unwrap_or_default().into()))
    };
    lines.windows(2).filter_map(kernel).collect()
}

#[test]
fn each_seeded_bug_is_found_at_its_line() {
    for program in builds("seeded.cl", &["-DBUGS"]) {
        for (kernel, kind) in kernels("seeded.cl") {
            // Machine code keeps no trace of these: the array that was meant, a variable that the optimiser has given
            // a value, and a loop whose last round it has split off.
            let is_hidden = match &*kernel {
                "wild_index" => true,
                "one_path" => program.name.contains("-O2"),
                "past_private" => program.name.contains("gfx942"),
                _ => false,
            };
            if is_hidden {
                continue;
            }
            program.fails(&kernel, FLAGS, &[&kind, &program.line(&format!("; // {kernel}"))]);
        }
    }
}

#[test]
fn right_kernels_are_clean() {
    for source in ["seeded.cl", "sound.cl"] {
        let without_types = Program::new(source, "gfx1030", &["-O2", "-g0"]);
        for program in builds(source, &[]).into_iter().chain([without_types]) {
            for (kernel, _) in kernels(source) {
                program.result::<u8>(&kernel, FLAGS);
            }
        }
    }
}

#[test]
fn a_report_names_both_sides_and_a_fix() {
    let program = Program::new("seeded.cl", "gfx1100", &["-O1", "-DBUGS"]);
    let says = |kernel, parts: &[&str]| program.fails(kernel, FLAGS, parts);
    says("bytes", &["lane 0 writes", "byte 128 of argument 0", "(0,0,0)/3 lane 31 writes it", "(1,0,0)/0"]);
    says("last_group", &["no release fence", "(0,0,0)/0 lane 0 writes it", "__threadfence"]);
    says("lanes_add", &["lanes 0-3 write, lane 0 at local#", "only one lane's update", "`ds_load_b32"]);
    says("lanes_store", &["lane 1 writes", "lane 0 writes another value"]);
    says("lds_branch", &["lane 18 decides a branch", "from local#0x134", "`ds_load_b32"]);
    says("private_index", &["lane 3 uses an undefined value in an address", "private#", "`scratch_load_b32"]);
    says("member", &["of argument 0", "undefined", "from local#"]);
    says("before_array", &["lane 0 writes", "4 bytes before `second`", "byte 508 of `first`"]);
    says("past_member", &["lane 31 writes", "byte 512 of `tile.samples`", "byte 0 of `tile.slots`"]);
}

#[test]
fn the_demos_bug_is_found() {
    let text = common::scripted_gdb(&["demo", "--check"], &["continue"]);
    common::assert_in_order(
        &text,
        &["out-of-bounds: lane 31 writes", "`tile.samples`", "`tile.slots`", "smooth.cl:20"],
    );
}

#[test]
fn neither_threads_nor_going_back_change_a_finding() {
    let program = Program::new("seeded.cl", "gfx1100", &["-O1", "-DBUGS"]);
    for kernel in ["locks", "lds_flag", "lds_sum", "past_private"] {
        let [one, four] = [1, 4].map(|jobs| program.batch(kernel, &format!("{FLAGS} --jobs {jobs}")).stdout);
        assert_eq!(one, four);
        let report = one.lines().next().unwrap().strip_prefix("check failed: ").unwrap();
        let commands = ["continue", "reverse-stepi", "reverse-continue", "continue"];
        let text = common::scripted_gdb(&program.command(kernel, FLAGS), &commands);
        common::assert_in_order(&text, &[report, "history", report]);
    }
}

#[test]
fn what_a_debugger_writes_is_defined() {
    let program = Program::new("seeded.cl", "gfx1100", &["-O0", "-DBUGS"]);
    let flags = "--check --block 1 --arg zeros:8192";
    let stop = format!("break {}", program.line("; // one_path"));
    let run = |edit| {
        common::scripted_gdb(&program.command("one_path", flags), &[&stop, "continue", edit, "continue"])
    };
    assert!(run("print value").contains("uninitialised"));
    assert!(!run("set var value = 3").contains("uninitialised"));
}
