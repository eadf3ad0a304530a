//! What the runtime and the device promise, whatever the kernel: constructors, lazy files, limits and one schedule.

use std::os::unix::fs::FileExt;
use std::process::Command;

use super::{Program, read};
use crate::common::{self, Outcome, Stub, WAVESTUB, assert_in_order, scripted_gdb};

#[test]
fn constructors_run_before_the_kernel_and_destructors_after() {
    for target in ["gfx900", "gfx1201"] {
        let program = Program::new("constructors.cl", target, &["-O1"]);
        let saved = program.file("out");
        common::wavestub(["run", &program.path, "--batch", "--arg=zeros:8", &format!("--save=0={saved}")])
            .success();
        assert_eq!(read::<i32>(saved), [42, 43]);
    }
}

#[test]
fn a_file_is_read_only_where_it_is_touched_and_a_change_to_it_is_a_fault() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O1"]);
    let input = program.file("input");
    let file = std::fs::File::create(&input).unwrap();
    file.set_len(8 << 30).unwrap();
    file.write_all_at(&21i32.to_le_bytes(), 0).unwrap();
    let flags = format!("--grid 40 --arg file:{input}");
    let stub = Stub::start(program.command("twice", &flags));
    let (status, cut) =
        (format!("shell grep VmHWM /proc/{}/status", stub.child.id()), format!("shell : > {input}"));
    let first = "*(int *)0x102000000000";
    let text = stub.gdb(&[&format!("watch {first}"), "continue", &status, &cut, "continue"]);
    assert_in_order(
        &text,
        &["New value = 42", "VmHWM", "byte 4096 of argument 0", "the file has changed", "SIGSEGV"],
    );
    let kibibytes = text.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(kibibytes.parse::<u32>().unwrap() < 1 << 20, "{text}");
}

#[test]
fn printf_loses_no_line() {
    let program = Program::new("print.cl", "gfx1030", &["-O2", "-g0"]);
    let text = program.batch("flood", "--grid 1024").success();
    assert_eq!(text.lines().count(), 1024 * 32);
    assert!(text.lines().last().unwrap().starts_with("32767,"));
}

#[test]
fn a_workgroup_that_the_register_file_cannot_hold_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (source, code) = (folder.path().join("wide.s"), folder.path().join("wide.hsaco"));
    let text = ".text\n.globl k\n.p2align 8\n.type k,@function\nk: s_endpgm\n.rodata\n.p2align 6\n.amdhsa_kernel k\n\
                .amdhsa_next_free_vgpr 128\n.amdhsa_next_free_sgpr 8\n.end_amdhsa_kernel\n";
    std::fs::write(&source, text).unwrap();
    let mut clang = Command::new("clang-19");
    common::run(clang.args(["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx900", "-o"]).args([&code, &source]))
        .success();
    let run = |block| common::wavestub(["run", code.to_str().unwrap(), "--batch", "--block", block]);
    run("512").success();
    let refused = run("513");
    assert_eq!(refused.status, 2);
    assert_in_order(&refused.stderr, &["128 VGPRs", "at most 512 work-items"]);
}

#[test]
fn a_breakpoint_that_is_never_hit_changes_nothing() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O0"]);
    let (flags, saved) = ("--grid 2 --block 1 --arg zeros:16", program.file("saved"));
    let unreached = format!("break {}", program.line("after_the_call"));
    scripted_gdb(
        &program.command("count_until", &format!("{flags} --save 0={saved}")),
        &[&unreached, "continue"],
    );
    assert_eq!(read::<u32>(saved), program.result::<u32>("count_until", flags));
}

#[test]
fn jobs_change_no_result() {
    let program = Program::new("kernels.cl", "gfx1100", &["-O2"]);
    // Workgroups that share only pages; a few that touch a distant one's words; all touching the next one's; and
    // workgroups that need several turns.
    for (groups, period, reach, rounds) in
        [(200, 1000, 0, 4), (200, 37, 90, 4), (200, 1, 1, 4), (6, 5, 3, 500)]
    {
        let [one, two, five] = [1, 2, 5].map(|jobs| {
            let saved = program.file("saved");
            let numbers = [groups, period, reach, rounds].map(|number| format!("--arg u32:{number}")).join(" ");
            let bytes = 400 * groups;
            let flags = format!("--batch --jobs {jobs} --grid {groups} --block 100 --arg zeros:{bytes} {numbers} --save 0={saved}");
            let mut command = Command::new(WAVESTUB);
            let Outcome { status, stderr: log, .. } = common::run(command.args(program.command("neighbours", &flags)).env("WAVESTUB_LOG", "debug"));
 assert_eq!(status, 0, "{log}");
            assert_eq!(log.contains("committed"), jobs > 1, "{log}");
            assert!(jobs != 2 || period < groups || log.contains("committed 2 of 2"), "{log}");
            (read::<u32>(saved), log.lines().find_map(|line| line.split_once("waves retired")).unwrap().1.to_owned())
        });
        assert!(one == two && one == five, "period {period}");
    }
}

#[test]
fn a_wave32_kernel_has_32_lanes_without_history_too() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O1"]);
    let text = scripted_gdb(&program.command("twice", "--arg zeros:128 --history 0"), &["print sizeof($v0)"]);
    assert_in_order(&text, &["= 128"]);
}

#[test]
fn a_snapshot_resumes_with_its_output_and_its_printing() {
    let program = Program::new("kernels.cl", "gfx942", &["-O0"]);
    let flags = "--grid 5 --block 128 --wave-slots 4 --arg zeros:2560 --arg zeros:4";
    let [snapshot, saved, printing, folder] =
        ["snapshot", "saved", "printing", ""].map(|name| program.file(name));
    let commands = ["break stir", "ignore 1 8", "continue", "monitor save snapshot"];
    scripted_gdb(&program.command("mixed", &format!("{flags} --save-dir {folder}")), &commands);
    common::wavestub(["run", &snapshot, "--batch", "--check", &format!("--save=0={saved}")]).success();
    assert_eq!(read::<i32>(saved), program.result::<i32>("mixed", flags));
    let text = scripted_gdb(
        &["run", &snapshot],
        &["break kernel_end", "continue", "delete", "break stir", "reverse-continue"],
    );
    assert_in_order(&text, &["kernel_end", "(4,0,0)/1", "stir"]);
    assert_eq!(common::wavestub(["run", &snapshot, "--batch", "--grid=2"]).status, 2);

    let program = Program::new("print.cl", "gfx1030", &["-O2", "-g0"]);
    let commands = ["break flood", "continue", "continue", "monitor save printing"];
    scripted_gdb(&program.command("flood", &format!("--grid 4 --save-dir {folder}")), &commands);
    assert_eq!(
        common::wavestub(["run", &printing, "--batch"]).success(),
        program.batch("flood", "--grid 4").success()
    );
}
