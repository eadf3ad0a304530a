//! What a bare gdb can do on any route. `main.rs` makes tests of these.

use super::launch::{Launch, Route, assert_each_once, pc_tables, waves_with};
use crate::common::assert_in_order;

pub fn lists_and_edits_waves(route: Route) {
    let launch = Launch::new(route, "scale", "-O2");
    let text = launch.serve().gdb(&[
        "info threads",
        "thread 2",
        "p $v0.u[3] - $v0.u[0]",
        "p/x $exec",
        "set $s9 = 0x1234",
        "set $v0.u[5] = 77",
        "set $scc = 1",
        "thread 1",
        "p $s9 == 0x1234 || $v0.u[5] == 77",
        "maint flush register-cache",
        "thread 2",
        "p/x $s9",
        "p $v0.u[5]",
        "p $status",
        "p $v200",
        "set *(int *) ($pc + 8) = 0x5eed",
        "x/wx $pc + 8",
        "x/wx 0",
        "monitor disasm pc 1",
    ]);
    assert_each_once(waves_with(&text, "    Thread 1."), launch.waves, &text);
    let exec = format!("$2 = {:#x}\n", u64::MAX >> (64 - route.lanes()));
    let values =
        ["$1 = 3\n", &exec, "$3 = 0\n", "$4 = 0x1234\n", "$5 = 77\n", "$6 = [ ", "$7 = <unavailable>"];
    assert_in_order(&text, &values);
    assert_in_order(&text, &["0x00005eed", "Cannot access memory at address 0x0", "=> 0x", ": s_"]);
}

pub fn reports_each_hit_once(route: Route) {
    assert_each_wave_hits(&Launch::new(route, "scale", "-O2"));
}

pub fn loses_no_hit_of_an_unlisted_wave(route: Route) {
    assert_each_wave_hits(&Launch::of(route, "scale", "-O2", 6).with("--thread-limit=3"));
}

fn assert_each_wave_hits(launch: &Launch) {
    let stub = launch.serve();
    let text = stub.gdb(&[&["break scale"], &vec!["continue"; launch.waves + 1][..]].concat());
    assert_each_once(waves_with(&text, "hit Breakpoint 1"), launch.waves, &text);
    assert!(text.contains("exited normally"), "{text}");
    launch.assert_right_output(stub);
}

pub fn reports_each_hit_once_at_a_barrier_and_at_the_end(route: Route) {
    let launch = Launch::new(route, "exchange", "-O2");
    let stub = launch.serve();
    let [barrier, end] =
        [launch.barrier(route), launch.offset_of("s_endpgm")].map(|at| format!("break *($pc + {at})"));
    let text = stub.gdb(&[&[&*barrier, &*end], &vec!["continue"; 2 * launch.waves + 1][..]].concat());
    assert_each_once(waves_with(&text, "hit Breakpoint 1"), launch.waves, &text);
    assert_each_once(waves_with(&text, "hit Breakpoint 2"), launch.waves, &text);
    assert!(text.contains("exited normally"), "{text}");
    launch.assert_right_output(stub);
}

pub fn steps_one_wave_alone(route: Route) {
    let launch = Launch::new(route, "scale", "-O2");
    let text = launch.serve().gdb(&["monitor waves", "thread 2", "stepi", "stepi 3", "monitor waves"]);
    assert_only_second_moved(&text);
}

#[track_caller]
pub fn assert_only_second_moved(text: &str) {
    let [before, after] = pc_tables(text).try_into().expect(text);
    let moved: Vec<_> = (0..before.len()).filter(|wave| before[*wave] != after[*wave]).collect();
    assert_eq!(moved, [1], "{text}");
    assert!((16..=48).contains(&(after[1] - before[1])), "{text}");
}

pub fn steps_through_a_barrier(route: Route) {
    let launch = Launch::new(route, "exchange", "-O2");
    let stub = launch.serve();
    let steps = format!(
        "python while int(gdb.parse_and_eval('(long) $pc - $entry')) <= {}: gdb.execute('stepi')",
        launch.barrier(route)
    );
    let text = stub.gdb(&["set $entry = (long) $pc", "monitor waves", &steps, "monitor waves", "continue"]);
    assert_only_its_workgroup_arrived(&launch, route, &text);
    launch.assert_right_output(stub);
}

#[track_caller]
pub fn assert_only_its_workgroup_arrived(launch: &Launch, route: Route, text: &str) {
    let [before, after] = pc_tables(text).try_into().expect(text);
    let (entry, group) = (before[0], launch.waves / super::launch::GROUPS);
    assert_eq!(after[0], entry + launch.barrier(route) + 4, "{text}");
    // The rest of the workgroup has at least signalled, and may have run on past the barrier, even to its end.
    let (peers, others) = after.split_at(after.len() - group);
    assert!(peers.iter().all(|pc| *pc >= entry + launch.offset_of("s_barrier")), "{text}");
    assert_eq!(others, &before[group..], "{text}");
}

pub fn steps_off_the_end(route: Route) {
    let launch = Launch::new(route, "scale", "-O2");
    let stub = launch.serve();
    let end = format!("tbreak *($pc + {})", launch.offset_of("s_endpgm"));
    let text = stub.gdb(&[&end, "continue", "stepi", "monitor waves", "continue"]);
    assert_in_order(&text, &["Temporary breakpoint 1, ", "waves match", "exited normally"]);
    assert_eq!(pc_tables(&text)[0].len(), launch.waves - 1, "{text}");
    launch.assert_right_output(stub);
}

pub fn interrupts(route: Route) {
    let launch = Launch::new(route, "count", "-O0");
    let stub = launch.serve();
    let text = stub.gdb(&[
        "python ctrl_c = lambda _: gdb.post_event(lambda: gdb.execute('interrupt'))",
        "python gdb.events.cont.connect(ctrl_c)",
        "continue",
        "python gdb.events.cont.disconnect(ctrl_c)",
        "set var enough = 1",
        "continue",
    ]);
    assert_in_order(&text, &["received signal SIGINT", "exited normally"]);
    assert_eq!(stub.finish().0, 0);
}

pub fn names_a_bad_address(route: Route) {
    let launch = Launch::new(route, "stray", "-O2");
    let stub = launch.serve();
    let text = stub.gdb(&["continue", "p $lane", "monitor disasm pc 1", "continue"]);
    assert_in_order(
        &text,
        &[
            "memory violation",
            "lanes 3-4",
            "SIGSEGV",
            "$1 = 3",
            "global_store",
            "terminated with signal SIGSEGV",
        ],
    );
    assert_eq!(stub.finish().0, 1);
}

pub fn names_an_unknown_instruction(route: Route) {
    let text = Launch::new(route, "illegal", "-O2").serve().gdb(&["continue", "x/wx $pc"]);
    assert_in_order(&text, &["illegal instruction", "bfff1234", "SIGILL", "0xbfff1234"]);
}

pub fn reconnects_and_kills(route: Route) {
    let launch = Launch::new(route, "scale", "-O2");
    let stub = launch.serve();
    let first = stub.gdb(&["break scale", "continue", "monitor waves", "detach"]);
    let second = stub.gdb(&["monitor waves", "kill"]);
    assert_eq!(pc_tables(&first), pc_tables(&second), "{first}{second}");
    assert_in_order(&second, &["waves match", "killed"]);
    assert_eq!(stub.finish().0, 0);
}

pub fn reconnects_to_waves_that_ran_on(route: Route) {
    let launch = Launch::new(route, "count", "-O0");
    let stub = launch.serve();
    let first = stub.gdb(&["monitor waves", "detach"]);
    let second = stub.gdb(&["monitor waves", "set var enough = 1", "continue"]);
    assert_eq!(pc_tables(&second)[0].len(), launch.waves, "{second}");
    assert_ne!(pc_tables(&first), pc_tables(&second), "{first}{second}");
    assert_in_order(&second, &["exited normally"]);
    assert_eq!(stub.finish().0, 0);
}
