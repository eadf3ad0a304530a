//! What a bare gdb or lldb can do on any back end. `mod.rs` makes tests of these.

use super::launch::{GROUPS, Launch, Route, assert_each_once};
use super::session::{Client, Session};

pub fn lists_and_edits_waves(route: Route, client: Client) {
    let launch = Launch::new(route, "scale", "-O2");
    let stub = launch.serve();
    let mut session = Session::connect(client, &stub);
    assert_each_once(session.waves(), launch.waves);
    session.select(2);
    let items = session.register("v0").unwrap();
    assert_eq!(items[3] - items[0], 3);
    assert_eq!(session.register("exec").unwrap(), [u64::MAX >> (64 - route.lanes())]);
    session.set_register("s9", 0x1234);
    session.set_lane_of("v0", 5, 77);
    session.set_register("scc", 1);

    session.select(1);
    assert_ne!(session.register("s9").unwrap(), [0x1234]);
    assert_eq!(session.register("v0").unwrap()[..6], [0, 1, 2, 3, 4, 5]);
    session.run("maint flush register-cache", "register read pc");
    session.select(2);
    assert_eq!(session.register("s9").unwrap(), [0x1234]);
    assert_eq!(session.register("v0").unwrap()[4..7], [items[4], 77, items[6]]);
    assert_eq!(session.register("scc").unwrap(), [1]);
    session.run("p $status", "register read status").has(&[session.pick("= [ ", "VALID = 1")]);
    assert_eq!(session.register("v200"), None);

    session.run("set *(int *) ($pc + 8) = 0x5eed", "memory write -s 4 `$pc + 8` 0x5eed");
    session.word_at("$pc + 8").has(&["0x00005eed"]);
    session.word_at("0").has(&[session.pick("Cannot access memory at address 0x0", "error")]);
    session.monitor("disasm pc 1").has(&["=> 0x", ": s_"]);
}

pub fn reports_each_hit_once(route: Route, client: Client) {
    assert_each_wave_hits(&Launch::new(route, "scale", "-O2"), client);
}

pub fn loses_no_hit_of_an_unlisted_wave(route: Route, client: Client) {
    assert_each_wave_hits(&Launch::of(route, "scale", "-O2", 6).with("--thread-limit=3"), client);
}

fn assert_each_wave_hits(launch: &Launch, client: Client) {
    let stub = launch.serve();
    let mut session = Session::connect(client, &stub);
    session.run("b kernels.cl:scale", "breakpoint set -f kernels.cl -n scale");
    let [hits] = session.hits_until_exit();
    assert_each_once(hits, launch.waves);
    launch.assert_right_output(stub);
}

pub fn reports_each_hit_once_at_a_barrier_and_at_the_end(route: Route, client: Client) {
    let launch = Launch::new(route, "exchange", "-O2");
    let stub = launch.serve();
    let mut session = Session::connect(client, &stub);
    session.break_ahead(launch.barrier(route));
    session.break_ahead(launch.offset_of("s_endpgm"));
    let [at_barrier, at_end] = session.hits_until_exit();
    assert_each_once(at_barrier, launch.waves);
    assert_each_once(at_end, launch.waves);
    launch.assert_right_output(stub);
}

pub fn steps_one_wave_alone(route: Route, client: Client) {
    let launch = Launch::new(route, "scale", "-O2");
    let stub = launch.serve();
    let mut session = Session::connect(client, &stub);
    let before = session.pcs();
    session.select(2);
    session.both("si");
    session.run("stepi 3", "si\nsi\nsi");
    let after = session.pcs();
    assert_eq!(Vec::from_iter((0..before.len()).filter(|wave| before[*wave] != after[*wave])), [1]);
    assert!((16..=48).contains(&(after[1] - before[1])), "{before:x?} {after:x?}");
}

pub fn steps_through_a_barrier(route: Route, client: Client) {
    let launch = Launch::new(route, "exchange", "-O2");
    let stub = launch.serve();
    let mut session = Session::connect(client, &stub);
    let before = session.pcs();
    let (barrier, group) = (before[0] + launch.barrier(route), launch.waves / GROUPS);
    session.run(
        &format!("python while gdb.newest_frame().pc() <= {barrier}: gdb.execute('stepi')"),
        &format!(
            "script t = lldb.debugger.GetSelectedTarget().GetProcess().GetSelectedThread(); \
             _ = [t.StepInstruction(False) for _ in range(99) if t.frame[0].pc <= {barrier}]"
        ),
    );
    let after = session.pcs();
    assert_eq!(after[0], barrier + 4);
    // The rest of the workgroup has at least signalled, and may have run on past the barrier, even to its end.
    let (peers, others) = after.split_at(after.len() - group);
    let signal = before[0] + launch.offset_of("s_barrier");
    assert!(peers.iter().all(|pc| *pc >= signal), "{peers:x?}");
    assert_eq!(others, &before[group..]);
    session.continue_to_exit();
    launch.assert_right_output(stub);
}

pub fn steps_off_the_end(route: Route, client: Client) {
    let launch = Launch::new(route, "scale", "-O2");
    let stub = launch.serve();
    let mut session = Session::connect(client, &stub);
    session.break_ahead(launch.offset_of("s_endpgm"));
    session.continue_to(1);
    session.delete_breakpoints();
    session.both("si").has(&["ended"]);
    assert_eq!(session.pcs().len(), launch.waves - 1);
    session.continue_to_exit();
    launch.assert_right_output(stub);
}

pub fn interrupts(route: Route, client: Client) {
    let launch = Launch::new(route, "count", "-O0");
    let stub = launch.serve();
    let mut session = Session::connect(client, &stub);
    session.continue_and_interrupt();
    session.assign("enough = 1");
    session.continue_to_exit();
    assert_eq!(stub.finish().0, 0);
}

pub fn names_a_bad_address(route: Route, client: Client) {
    let launch = Launch::new(route, "stray", "-O2");
    let stub = launch.serve();
    let mut session = Session::connect(client, &stub);
    session.continue_to_signal("SIGSEGV").has(&["memory violation", "lanes 3-4"]);
    assert_eq!(session.register("lane").unwrap(), [3]);
    session.monitor("disasm pc 1").has(&["global_store"]);
    // lldb hands no signal back, so its `continue` tries the instruction again.
    if client == Client::Gdb && route.via == Route::EXEC.via {
        // The runtime hears of the fault, and aborts.
        session.continue_to_signal("SIGABRT").has(&["launcher"]);
    } else if client == Client::Gdb {
        session.both("continue").has(&["terminated with signal SIGSEGV"]);
        assert_eq!(stub.finish().0, 1);
    }
}

pub fn names_an_unknown_instruction(route: Route, client: Client) {
    let launch = Launch::new(route, "illegal", "-O2");
    let stub = launch.serve();
    let mut session = Session::connect(client, &stub);
    session.continue_to_signal("SIGILL").has(&["illegal instruction", "bfff1234"]);
    session.word_at("$pc").has(&["0xbfff1234"]);
}

pub fn reconnects_and_kills(route: Route, client: Client) {
    let launch = Launch::new(route, "scale", "-O2");
    let stub = launch.serve();
    let mut first = Session::connect(client, &stub);
    first.both("b scale");
    first.continue_to(1);
    let left = first.pcs();
    first.both("detach");
    drop(first);
    let mut second = Session::connect(client, &stub);
    assert_eq!(second.pcs(), left);
    second.kill();
    assert_eq!(stub.finish().0, 0);
}

#[cfg(feature = "fake-driver")]
pub fn reconnects_to_waves_that_ran_on(route: Route, client: Client) {
    let launch = Launch::new(route, "count", "-O0");
    let stub = launch.serve();
    let mut first = Session::connect(client, &stub);
    let left = first.pcs();
    first.both("detach");
    drop(first);
    let mut second = Session::connect(client, &stub);
    let found = second.pcs();
    assert_eq!(found.len(), launch.waves);
    assert_ne!(found, left);
    // One client ends the program, and the other kills it.
    if client == Client::Gdb {
        second.assign("enough = 1");
        second.continue_to_exit();
    } else {
        second.kill();
    }
    assert_eq!(stub.finish().0, 0);
}
