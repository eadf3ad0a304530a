//! What is particular to the debugfs route.

use serde_json::json;

use super::rig::{self, CLEAN, Rig};
use crate::common::{assert_in_order, lldb_flags, offset_in, transcript};

/// Where the simulator puts the first buffer.
const BUFFER: &str = "0x102000000000";
const SCALE: &str = "scale --grid 2 --block 64 --arg zeros:512 --arg i32:3";

#[test]
fn every_generation_breaks_steps_and_ends_with_the_right_result() {
    for target in ["gfx1010", "gfx1030:w64", "gfx1100", "gfx1101", "gfx1150", "gfx1201", "gfx1201:w64"] {
        // Fewer slots than waves, so that slots are used again.
        let rig = Rig::new(
            "debugfs",
            target,
            "exchange --grid 5 --block 128 --arg zeros:2560 --save 0=out --wave-slots 8",
        );
        let waves = if target.ends_with("w64") { 10 } else { 20 };
        let stop = format!("break *($pc + {})", offset_in(&rig.launch[0], "exchange", "global_store"));
        let commands =
            [&stop, "stepi", &format!("ignore 1 {}", waves - 1), "continue", "info breakpoints", "detach"];
        let shown = rig.attach(&commands);
        assert_in_order(&shown, &["hit Breakpoint 1", &format!("already hit {waves} times")]);
        assert!(shown.contains(CLEAN), "{shown}");
        let expected = (0..640).flat_map(|i: i32| (127 - i % 128 + 1000 * (i / 128)).to_le_bytes());
        assert!(rig.read("out").into_iter().eq(expected), "{target}");
    }
}

#[test]
fn lldb_breaks_by_address_and_steps() {
    for target in ["gfx1030", "gfx1201"] {
        let rig = Rig::new("debugfs", target, SCALE);
        let stop =
            format!("breakpoint set -a `$pc + {}`", offset_in(&rig.launch[0], "scale", "global_store"));
        let (_script, flags) = lldb_flags(&[&stop, "continue", "monitor disasm pc 1", "stepi", "detach"]);
        let shown = transcript(rig.command(&["attach", "--gpu", "1"]).args(flags));
        assert_in_order(&shown, &["breakpoint 1.1", "global_store", "instruction step into", CLEAN]);
    }
}

#[test]
fn an_idle_gpu_is_not_an_exit() {
    // The kernel ends at once, and the simulated clock then passes many seconds while gdb waits for two.
    let interrupt = "python import os, threading; \
        gdb.events.cont.connect(lambda _: threading.Timer(2, os.kill, (os.getpid(), 2)).start())";
    let shown =
        Rig::new("debugfs", "gfx1030", "scale --arg zeros:512 --arg i32:3").attach(&[interrupt, "continue"]);
    assert!(shown.contains("SIGINT") && !shown.contains("exited"), "{shown}");
}

#[test]
fn the_only_graphics_core_is_used_even_if_sysfs_calls_it_harvested() {
    let mut rig = Rig::new("debugfs", "gfx90a", SCALE);
    assert_in_order(
        &rig.with(json!({ "harvested": true })).attach(&["info threads"]),
        &["AMDGPU Wave", CLEAN],
    );
}

#[test]
fn junk_in_ttmp6_is_not_taken_for_a_trap() {
    let mut rig = Rig::new("debugfs", "gfx1100", SCALE);
    let commands = ["set $entry = $pc", "stepi", "p (long) $pc - (long) $entry <= 12u", "detach"];
    assert_in_order(&rig.with(json!({ "junk_ttmps": true })).attach(&commands), &["$1 = 1", CLEAN]);
}

#[test]
fn a_page_that_cannot_be_read_is_not_called_unmapped() {
    let mut rig = Rig::new("debugfs", "gfx1030", "stray --block 96 --arg zeros:512");
    let shown = rig.with(json!({ "userptr": true })).attach(&["continue"]);
    assert_in_order(&shown, &["lane 3 was writing", "global_store", "(certain)"]);
}

#[test]
fn every_shape_of_page_table_leads_to_the_same_bytes() {
    // The first buffer has a page of 1 GiB, one of 2 MiB, and small ones.
    let launch = format!("scale --arg zeros:{} --arg i32:3", (1 << 30) + (2 << 20) + 9000);
    for (target, tables) in [
        ("gfx900", "usual"),
        ("gfx902", "shallow"),
        ("gfx90a", "further"),
        ("gfx942", "further"),
        ("gfx1030", "system"),
        ("gfx1201", "usual"),
    ] {
        let mut rig = Rig::new("debugfs", target, &launch);
        rig.with(json!({ "tables": tables }));
        let mut commands = vec![format!("set $out = (char *) {BUFFER}")];
        for offset in [0x123_4567, 0x3fff_fffd, 0x401f_fffe, 0x4020_0ffb] {
            commands.push(format!("set *(long *) ($out + {offset}) = 0x1122334455667788"));
            commands.push(format!("x/3wx $out + {offset} - 2"));
        }
        commands.extend(["x/gx $out + 0x40202ff8".into(), "x/gx $out + 0x40203000".into()]);
        let shown = rig.gdb(&commands.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(shown.matches("0x77880000\t0x33445566\t0x00001122").count(), 4, "{target}: {shown}");
        assert_in_order(&shown, &["2ff8:\t0x0000000000000000", "Cannot access memory", CLEAN]);
    }
}

#[test]
fn gfx9_reads_writes_and_runs_but_says_why_it_cannot_step() {
    for (target, setup) in [("gfx906", json!({ "no_discovery": true })), ("gfx942", json!({}))] {
        let mut rig = Rig::new("debugfs", target, &format!("{SCALE} --save 0=out"));
        let commands = ["set $v0.u[1] = 0", "p $v0.u[2]", "p $a0.u[0]", "stepi", "p $exec", "continue"];
        let shown = rig.with(setup).gdb(&commands);
        assert_in_order(&shown, &["$1 = 2", "has no SINGLE_STEP command", "exited normally"]);
        assert!(shown.contains(CLEAN), "{shown}");
        assert!(rig.read("out").starts_with(bytemuck::bytes_of(&[0, 0, 6, -9])));
    }
}

#[test]
fn only_the_waves_of_the_vmid_are_halted() {
    let mut rig = Rig::new("debugfs", "gfx1030", "count --grid 4 --block 32 --arg zeros:8");
    rig.with(json!({ "two_processes": true }));
    let commands = ["info threads", &format!("p *(unsigned *) {BUFFER} > 0")];
    let one = rig::gdb(&mut rig.command(&["attach", "--gpu", "1", "--vmid", "9"]), &commands);
    assert_eq!(one.matches("AMDGPU Wave").count(), 2, "{one}");
    assert_in_order(&one, &["$1 = 1", CLEAN]);
    let all = rig::gdb(&mut rig.command(&["attach", "--gpu", "1"]), &commands);
    assert_eq!(all.matches("AMDGPU Wave").count(), 4, "{all}");
    assert_in_order(&all, &["$1 = 0", CLEAN]);
}

#[test]
fn waves_that_another_halted_stay_halted() {
    let mut rig = Rig::new("debugfs", "gfx1030", SCALE);
    let shown = rig.with(json!({ "halted": 1 })).gdb(&["thread 1", "stepi", "break 8", "continue", "detach"]);
    assert_in_order(&shown, &["1 of the waves were halted already", "Thread 2", "hit Breakpoint 1", CLEAN]);
}

#[test]
fn a_write_that_does_not_take_is_reported() {
    let mut rig = Rig::new("debugfs", "gfx1030", SCALE);
    let shown = rig.with(json!({ "deaf": true })).gdb(&["set $s20 = 5", "set $v0.u[3] = 9", "p $v0.u[3]"]);
    assert_in_order(
        &shown,
        &["s20: the GPU did not take 0x5", "v0: the GPU did not take 0x9 in lane 3", "$1 = 3"],
    );
    let shown =
        rig.with(json!({})).gdb(&["set $status = 0", &format!("watch *(int *) {BUFFER}"), "continue"]);
    assert_in_order(&shown, &["HALT bit", "watchpoints need a trap handler", CLEAN]);
}

#[test]
fn warnings_come_before_the_halt() {
    let mut rig = Rig::new("debugfs", "gfx1030", SCALE);
    let shown = rig.with(json!({ "display": true, "lockup_timeout": "2000,9" })).gdb(&[]);
    assert_in_order(&shown, &["stalled for 2s", "lockup_timeout", "drives DP-1", "freezes", "listening on"]);
    assert!(
        rig.with(json!({ "lockup_timeout": "-1" })).gdb(&[]).contains("a compute job has stalled for 60s")
    );
    assert!(!rig.with(json!({ "lockup_timeout": "-1,-1" })).gdb(&[]).contains("wavestub: warning"));
}

#[test]
fn a_wave_that_its_trap_handler_stopped_shows_why() {
    for target in ["gfx900", "gfx1030", "gfx1100"] {
        let mut rig = Rig::new("debugfs", target, "stray --grid 2 --block 64 --arg zeros:512");
        let shown = rig.gdb(&["continue", "x/i $pc", "continue"]);
        assert_in_order(&shown, &["SIGSEGV", "global_store", "SIGSEGV", CLEAN]);
        let shown = rig.with(json!({ "head_start": 1000 })).gdb(&["x/i $pc"]);
        assert_in_order(&shown, &["memory violation", "global_store", CLEAN]);
    }
}

#[test]
fn a_wave_keeps_its_thread_when_it_first_enters_the_trap_handler() {
    let shown = Rig::new("debugfs", "gfx1201", "stray --block 96 --arg zeros:512").gdb(&["continue"]);
    assert_in_order(&shown, &["SIGSEGV", CLEAN]);
    assert!(!shown.contains("New Thread"), "{shown}");
}

#[test]
fn pages_that_the_driver_does_not_own_are_unavailable() {
    let mut rig = Rig::new("debugfs", "gfx1030", SCALE);
    let commands = ["x/gx $s4 + ((long) $s5 << 32)", &format!("x/wx {BUFFER}")];
    assert_in_order(&rig.gdb(&commands), &["0x0000102000000000", ":\t0x00000000"]);
    assert_in_order(
        &rig.with(json!({ "userptr": true })).gdb(&commands),
        &["Cannot access memory", ":\t0x00000000"],
    );
}

#[test]
fn waves_that_launch_when_a_stepped_wave_ends_miss_no_breakpoint() {
    let rig = Rig::new(
        "debugfs",
        "gfx1030",
        "scale --grid 6 --block 32 --arg zeros:768 --arg i32:3 --wave-slots 2",
    );
    // Line 9 is `s_endpgm`, which gdb steps over at each hit.
    let shown = rig.gdb(&["break 9", "ignore 1 1000", "continue", "info breakpoints"]);
    assert_in_order(&shown, &["exited normally", "already hit 6 times"]);
}

#[test]
fn vgprs_are_read_on_demand_and_a_step_ignores_the_other_waves() {
    let log = |waves: u32, commands: &[&str]| {
        let launch = format!("scale --grid {waves} --block 32 --arg zeros:8192 --arg i32:3");
        let rig = Rig::new("debugfs", "gfx1030", &launch);
        // Without symbols, so that gdb has no arguments to show.
        rig::gdb(&mut rig.command(&["attach", "--gpu", "1", "--record", "log"]), commands);
        String::from_utf8(rig.read("log")).unwrap()
    };
    // The last dword of gprwave's state asks for VGPRs.
    let lane_reads = |log: String| {
        let selects = log.lines().filter(|line| line.contains(&format!("\"request\":{}", 0xC024_2000u32)));
        selects.filter(|line| line.contains("01000000\",\"pointee")).count()
    };
    assert_eq!(lane_reads(log(8, &["info threads"])), 0);
    assert_eq!(lane_reads(log(8, &["p $v0.u", "p $v1.u"])), 32);
    let steps = |waves| log(waves, &["stepi 4"]).lines().count() - log(waves, &["stepi"]).lines().count();
    assert_eq!(steps(2), steps(64));
}
