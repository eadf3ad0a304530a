//! `origin` and `line`, through real debuggers.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::Program;
use crate::common::remote::Remote;
use crate::common::{
    Capture, Stub, WAVESTUB, assert_in_order, assert_no_crash, gdb_flags, poll, scripted_gdb, scripted_lldb,
    spawn, wait,
};

const RELAY: &str = "--block 128 --arg zeros:512 --arg zeros:512 --arg i32:7";
const SQUARES: &str = "--grid 2 --block 64 --arg zeros:512 --arg i32:128";
/// Where `run` puts the first buffer.
const OUT: u64 = 0x1020_0000_0000;

fn program(target: &str, level: &str) -> Program {
    Program::new("origins.cl", target, &[level])
}

/// The lines that each `origin` has printed, where the commands echo `==` between them.
fn parts(text: &str) -> Vec<&str> {
    text.split("==\n").skip(1).collect()
}

#[test]
fn a_value_is_followed_through_every_memory_and_across_lanes_and_waves() {
    for program in Program::builds("origins.cl") {
        let origin = format!("monitor origin {:#x}", OUT + 12);
        let text = scripted_gdb(&program.command("relay", RELAY), &["break kernel_end", "continue", &origin]);
        let is_wave64 = program.name.starts_with("gfx9") || program.name.contains("w64");
        let [other, first] = if is_wave64 { ["/1 lane", "/0 lane 63"] } else { ["/2 lane", "/1 lane 31"] };
        let step = |who: &str, lane: &str, mark: &str| format!("{who}{lane}, {}:", program.line(mark));
        let steps = [
            step("/0 lane", " 3", "// RESULT"),
            step("/0 lane", " 3", "// FROM_GLOBAL"),
            step(other, " 3", "// TO_GLOBAL"),
            "loaded from private#".into(),
            step(other, " 3", "// SPILL"),
            "of lane 1: `v_mov_b32_dpp".into(),
            step(other, " 1", "// PERMUTE"),
            "of lane 0: `ds_bpermute_b32".into(),
            step(other, " 0", "// FROM_LDS"),
            "loaded from local#0xfc".into(),
            step(first, "", "// PRODUCT"),
            "= 7441, computed".into(),
            "  input".into(),
            "= 7\n".into(),
        ];
        assert_in_order(&format!("{}\n{text}", program.name), &steps.each_ref().map(String::as_str));
    }
}

#[test]
fn a_nan_is_followed_through_arithmetic_to_where_it_arose_or_was_loaded() {
    for (target, level, rounds) in
        [("gfx942", "-O2", 20_000), ("gfx1100", "-O0", 20), ("gfx1201", "-O2", 20_000)]
    {
        let program = program(target, level);
        let inputs = Vec::from_iter((0..8).map(|lane| if lane == 2 { f32::NAN } else { 1.0 }));
        std::fs::write(program.file("in"), bytemuck::cast_slice(&inputs)).unwrap();
        let flags = format!(
            "--block 8 --arg zeros:32 --arg raw:{} --arg f32:1e30 --arg i32:{rounds}",
            program.file("in")
        );
        let [arisen, loaded, finite] = [5, 2, 1].map(|lane| format!("origin (float *) {OUT} + {lane}"));
        let commands = [
            "break kernel_end",
            "continue",
            "echo ==\\n",
            &arisen,
            "echo ==\\n",
            &loaded,
            "echo ==\\n",
            &finite,
        ];
        let text = scripted_gdb(&program.command("poisoned", &flags), &commands);
        let [halved, sum, arises, overflow] =
            ["// HALVED", "// SUM", "// ARISES", "// OVERFLOW"].map(|it| program.line(it));
        let parts = parts(&text);
        let steps = [&*halved, "NaN, passed on", &sum, "more steps", &arises, "NaN arises here", &overflow];
        assert_in_order(parts[0], &[&steps[..], &["inf, and the infinity arises here", "= 1e30"]].concat());
        assert_in_order(parts[1], &[&sum, "loaded from 0x103000000008", "was there when the run began"]);
        assert!(parts[0].lines().count() < 60 && !parts[2].contains(&sum), "{text}");
    }
}

#[test]
fn gdb_takes_expressions_and_inputs_and_does_not_move() {
    let program = program("gfx1030", "-O0");
    let stop = format!("break {} if id == 70", program.line("// AFTER"));
    let commands = [
        &*stop,
        "continue",
        "set $before = $pc",
        "echo ==\\n",
        "origin out[id]",
        "echo ==\\n",
        "origin --input 1",
        "echo ==\\n",
        "set var root = 3",
        "origin root",
        "origin out[127]",
        "origin v[0:3]",
        "origin --input 9",
        "print $pc == $before",
        "reverse-next",
        "print out[id]",
    ];
    let text = scripted_gdb(&program.command("squares", SQUARES), &commands);
    let (parts, [store, square, root]) =
        (parts(&text), ["// STORE", "// SQUARE", "// ROOT"].map(|it| program.line(it)));
    assert_in_order(
        parts[0],
        &["(1,0,0)/0 lane 6", &store, "= 4901, stored", &square, "computed", "input 1: v", "= 70"],
    );
    assert_in_order(parts[1], &["loaded from private#", &root, "= 70, computed: `v_cvt_f32_i32"]);
    let refusals =
        ["at most eight bytes", "listed no input 9", "$1 = 1", &store[store.len() - 2..], "$2 = 0"];
    assert_in_order(
        parts[2],
        &[&["= 3 was written by the debugger", "= 0 was there when the run began"], &refusals[..]].concat(),
    );
}

#[test]
fn a_variable_in_a_register_is_followed() {
    let program = program("gfx1100", "-O1");
    let commands = [
        &*format!("break {}", program.line("// STORE")),
        "continue",
        "lane 9",
        "origin square",
        "origin $v0[3]",
    ];
    let text = scripted_gdb(&program.command("squares", SQUARES), &commands);
    assert_in_order(
        &text,
        &[&format!("lane 9, {}: v", program.line("// SQUARE")), "= 81, computed", "lane 3"],
    );
}

#[test]
fn lldb_takes_expressions_too() {
    let program = program("gfx942", "-O0");
    let stop = format!("b {}", program.line("// AFTER"));
    let bare = format!("process plugin packet monitor origin {:#x}", OUT + 8);
    let commands = [
        &*stop,
        "continue",
        "lane 9",
        "origin out[id]",
        "origin root",
        "monitor line",
        "tile f32 out 2x3 8",
        &bare,
    ];
    let text = scripted_lldb(&program.command("squares", SQUARES), &commands);
    let [store, root] = ["// STORE", "// ROOT"].map(|it| program.line(it));
    let shown = [
        "lane 9",
        &store,
        "= 81, computed",
        &root,
        "= 9, computed",
        "stored to",
        "64  81 100",
        "lane 2",
        "(4)",
    ];
    assert_in_order(&text, &shown);
}

#[test]
fn line_shows_what_was_loaded_computed_and_stored() {
    for (target, level) in [("gfx900", "-O0"), ("gfx1100", "-O2")] {
        let program = Program::new("origins.cl", target, &[level, "-gline-tables-only"]);
        let [load, store] = ["// FROM_GLOBAL", "// RESULT"].map(|it| program.line(it));
        let (earlier, product) =
            (format!("monitor line {load}"), format!("monitor line {}", program.line("// PRODUCT")));
        let commands = [
            "monitor line",
            "watch *(int *) 0x102000000000",
            "continue",
            "monitor line",
            &earlier,
            &product,
            "monitor line 2",
        ];
        let text = scripted_gdb(&program.command("relay", RELAY), &commands);
        let stored = "stored to 0x102000000000 in lane 0, +4 bytes a lane";
        let values = "lanes 0-7: 7420 7427 7434 7441 7392 7399";
        let loaded = "from 0x103000000100 in lane 0, +4 bytes a lane";
        let shown = [
            "has run no instruction",
            &store,
            stored,
            values,
            &load,
            loaded,
            values,
            "computed v",
            "7000 7007 … ",
        ];
        assert_in_order(&text, &[&shown[..], &["line 2 is not among"]].concat());
    }
}

/// Without optimisation each round is several steps, so the search for lane 5's NaN takes far longer than the run.
fn long_run(program: &Program) -> Vec<&str> {
    let flags = match cfg!(debug_assertions) {
        true => "--block 8 --arg zeros:32 --arg zeros:32 --arg f32:1e30 --arg i32:2000",
        false => "--block 8 --arg zeros:32 --arg zeros:32 --arg f32:1e30 --arg i32:100000",
    };
    program.command("poisoned", flags)
}

#[test]
fn an_interrupt_ends_the_search_and_nothing_else() {
    let program = program("gfx1030", "-O0");
    let stub = Stub::start(long_run(&program));
    let end = stub.gdb(&["print/x &kernel_end"]);
    let mut remote = Remote::connect(&stub.address);
    remote.ask(&format!("Z0,{},1", end.split_once("$1 = 0x").unwrap().1.lines().next().unwrap()));
    assert!(remote.ask("c").starts_with("T05"));
    let origin = |lane: u64| format!("qRcmd,{}", hex::encode(format!("origin {:#x}", OUT + 4 * lane)));
    remote.send(&origin(5));
    // As gdb does when it has waited for two seconds.
    remote.send_byte(b'-');
    remote.interrupt();
    assert_in_order(&remote.receive().0, &["Interrupted in the search for"]);
    remote.send(&origin(1));
    assert_in_order(&remote.receive().0, &[&program.line("// HALVED"), "computed"]);
}

#[test]
fn ctrl_c_ends_the_search_and_the_session_goes_on() {
    let program = program("gfx1030", "-O0");
    let [monitor, scripted] =
        ["monitor origin", "origin"].map(|command| format!("{command} {:#x}", OUT + 20));
    // With no prompt between them, gdb may give up the command after `monitor` too.
    let spare = "info functions none";
    let flags = gdb_flags(&["break kernel_end", "continue", &scripted, &monitor, spare, "monitor agents"]);
    let (output, mut command) = (Capture::new(), Command::new(WAVESTUB));
    command.args(long_run(&program)).args(flags).env("WAVESTUB_LOG", "wavestub::rsp=trace").process_group(0);
    let mut stub = spawn(command.stdin(Stdio::null()).stdout(output.stream()).stderr(output.stream()));
    for packet in [hex::encode("monitor_more"), format!("qRcmd,{}", hex::encode("origin"))] {
        poll(|| output.text().contains(&packet).then_some(())).expect("the search starts");
        // A terminal signals the whole group.
        killpg(Pid::from_raw(stub.id() as i32), Signal::SIGINT).unwrap();
    }
    let (status, text) = (wait(&mut stub), output.text());
    assert_no_crash(status, &text);
    assert!(!text.contains("arises here"), "{text}");
    assert_in_order(&text, &["Interrupted.", "Interrupted in the search", "architecture"]);
}

#[test]
fn without_history_the_commands_say_what_they_need() {
    let text = scripted_gdb(
        &["dump", &crate::common::repository("tests/fixtures/dumps/version1.snapshot").display().to_string()],
        &["origin v0", "monitor line", "tile"],
    );
    assert_in_order(
        &text,
        &["needs the simulator's history", "needs the simulator's history", "no MFMA or WMMA is at the PC"],
    );
}
