//! What a bare lldb can do on any route. `main.rs` makes tests of these.

use super::gdb::{assert_only_its_workgroup_arrived, assert_only_second_moved};
use super::launch::{Launch, Route, assert_each_once, pc_tables, waves_with};
use crate::common::assert_in_order;

const WAVES: &str = "process plugin packet monitor waves";

fn break_at(offset: u64) -> String {
    format!("breakpoint set -a `$pc + {offset}`")
}

pub fn lists_and_edits_waves(route: Route) {
    let launch = Launch::new(route, "scale", "-O2");
    // On a live GPU, waves of either size may yet come.
    let width = if route.via.is_some() { 64 } else { route.lanes() };
    let bytes = Vec::from_iter((0..4 * width).map(|byte| if byte == 4 { "0x4d" } else { "0x00" }));
    let text = launch.serve().lldb(&[
        "thread list",
        "thread select 2",
        "register read exec",
        "register write s9 0x1234",
        &format!("register write v0 \"{{{}}}\"", bytes.join(" ")),
        "thread select 1",
        "register read v0",
        "thread select 2",
        "register read s9 v0 status",
        "register read v200",
        "memory write -s 4 `$pc + 8` 0x5eed",
        "memory read -s 4 -f x -c 1 `$pc + 8`",
        "process plugin packet monitor disasm pc 1",
    ]);
    assert_each_once(waves_with(&text, ": tid = "), launch.waves, &text);
    let exec = format!("exec = {:#018x}", u64::MAX >> (64 - route.lanes()));
    let untouched = "v0 = {0x00000000 0x00000001 0x00000002";
    assert_in_order(
        &text,
        &[&exec, untouched, "s9 = 0x00001234", "v0 = {0x00000000 0x0000004d 0x00000000", "VALID = 1"],
    );
    assert_in_order(&text, &["unavailable", ": 0x00005eed", "=> 0x", ": s_"]);
}

/// Continues to the end. Prints each thread that has a breakpoint as its stop reason, at each stop.
const EVERY_HIT: &str = "script p = lldb.debugger.GetSelectedTarget().GetProcess(); \
    _ = [print('hit', t.GetStopReasonDataAtIndex(0), repr(t.GetName())) for _ in range(99) \
    if p.GetState() == lldb.eStateStopped and p.Continue() for t in p.threads \
    if t.GetStopReason() == lldb.eStopReasonBreakpoint]; print('status', p.GetExitStatus())";

pub fn reports_each_hit_once(route: Route) {
    assert_each_wave_hits(&Launch::new(route, "scale", "-O2"));
}

pub fn loses_no_hit_of_an_unlisted_wave(route: Route) {
    assert_each_wave_hits(&Launch::of(route, "scale", "-O2", 6).with("--thread-limit=3"));
}

fn assert_each_wave_hits(launch: &Launch) {
    let stub = launch.serve();
    let text = stub.lldb(&["b scale", EVERY_HIT]);
    assert_each_once(waves_with(&text, "hit 1 "), launch.waves, &text);
    assert!(text.contains("status 0"), "{text}");
    launch.assert_right_output(stub);
}

pub fn reports_each_hit_once_at_a_barrier_and_at_the_end(route: Route) {
    let launch = Launch::new(route, "exchange", "-O2");
    let stub = launch.serve();
    let text =
        stub.lldb(&[&break_at(launch.barrier(route)), &break_at(launch.offset_of("s_endpgm")), EVERY_HIT]);
    assert_each_once(waves_with(&text, "hit 1 "), launch.waves, &text);
    assert_each_once(waves_with(&text, "hit 2 "), launch.waves, &text);
    launch.assert_right_output(stub);
}

pub fn steps_one_wave_alone(route: Route) {
    let launch = Launch::new(route, "scale", "-O2");
    assert_only_second_moved(&launch.serve().lldb(&[
        WAVES,
        "thread select 2",
        "si",
        "si",
        "si",
        "si",
        WAVES,
    ]));
}

pub fn steps_through_a_barrier(route: Route) {
    let launch = Launch::new(route, "exchange", "-O2");
    let stub = launch.serve();
    let steps = format!(
        "script t = lldb.debugger.GetSelectedTarget().GetProcess().GetSelectedThread(); \
         end = t.frame[0].pc + {}; _ = [t.StepInstruction(False) for _ in range(99) if t.frame[0].pc <= end]",
        launch.barrier(route)
    );
    assert_only_its_workgroup_arrived(&launch, route, &stub.lldb(&[WAVES, &steps, WAVES, "continue"]));
    launch.assert_right_output(stub);
}

pub fn steps_off_the_end(route: Route) {
    let launch = Launch::new(route, "scale", "-O2");
    let stub = launch.serve();
    let end = break_at(launch.offset_of("s_endpgm"));
    let text = stub.lldb(&[&end, "continue", "breakpoint delete 1", "si", WAVES, "continue"]);
    assert_in_order(&text, &["breakpoint 1.1", "ended", "waves match", "exited with status = 0"]);
    assert_eq!(pc_tables(&text)[0].len(), launch.waves - 1, "{text}");
    launch.assert_right_output(stub);
}

pub fn interrupts(route: Route) {
    let launch = Launch::new(route, "count", "-O0");
    let stub = launch.serve();
    let text = stub.lldb(&[
        "script import threading; p = lldb.debugger.GetSelectedTarget().GetProcess(); stopped = threading.Event(); \
         threading.Thread(target=lambda: [p.SendAsyncInterrupt() for _ in iter(lambda: stopped.wait(0.3), True)]).start(); \
         p.Continue(); stopped.set()",
        "expression enough = 1",
        "thread list",
        "continue",
    ]);
    assert_in_order(&text, &["stop reason = signal SIGSTOP", "exited with status = 0"]);
    assert_eq!(stub.finish().0, 0);
}

pub fn names_a_bad_address(route: Route) {
    let launch = Launch::new(route, "stray", "-O2");
    let text =
        launch.serve().lldb(&["continue", "register read lane", "process plugin packet monitor disasm pc 1"]);
    assert_in_order(
        &text,
        &["stop reason = signal SIGSEGV", "lanes 3-4", "lane = 0x00000003", "global_store"],
    );
}

pub fn names_an_unknown_instruction(route: Route) {
    let text = Launch::new(route, "illegal", "-O2").serve().lldb(&["continue"]);
    assert_in_order(&text, &["stop reason = signal SIGILL", "bfff1234"]);
}

pub fn reconnects_and_kills(route: Route) {
    let launch = Launch::new(route, "scale", "-O2");
    let stub = launch.serve();
    let first = stub.lldb(&["b scale", "continue", WAVES, "detach"]);
    let second = stub.lldb(&[WAVES, "kill"]);
    assert_eq!(pc_tables(&first), pc_tables(&second), "{first}{second}");
    assert_in_order(&second, &["waves match", "exited with status = 9"]);
    assert_eq!(stub.finish().0, 0);
}

pub fn reconnects_to_waves_that_ran_on(route: Route) {
    let launch = Launch::new(route, "count", "-O0");
    let stub = launch.serve();
    let first = stub.lldb(&[WAVES, "detach"]);
    let second = stub.lldb(&[WAVES, "kill"]);
    assert_eq!(pc_tables(&second)[0].len(), launch.waves, "{second}");
    assert_ne!(pc_tables(&first), pc_tables(&second), "{first}{second}");
    assert_in_order(&second, &["exited with status = 9"]);
    assert_eq!(stub.finish().0, 0);
}
