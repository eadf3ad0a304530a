//! More waves than threads.

use crate::common::assert_in_order;
use crate::launch::{Launch, Route, assert_each_once, waves_with};
use crate::lldb::EVERY_HIT;

pub fn no_hit_of_an_unlisted_wave_is_lost(route: Route) {
    let launch = Launch::of(route, "scale", "-O2", 6).with("--thread-limit=3");
    let stub = launch.serve();
    let text = stub.gdb(&[&["break scale"], &vec!["continue"; launch.waves + 1][..]].concat());
    assert_each_once(waves_with(&text, "hit Breakpoint 1"), launch.waves, &text);
    launch.assert_right_output(stub);

    let stub = launch.serve();
    let text = stub.lldb(&["b scale", EVERY_HIT]);
    assert_each_once(waves_with(&text, "hit 1 "), launch.waves, &text);
    launch.assert_right_output(stub);
}

#[test]
fn no_hit_is_lost_on_the_simulator() {
    no_hit_of_an_unlisted_wave_is_lost(Route::SIMULATOR);
}

#[test]
fn monitor_waves_reaches_the_unlisted() {
    let launch = Launch::of(Route::SIMULATOR, "scale", "-O2", 2560).with("--wave-slots=10240");
    let text = launch.serve().gdb(&[
        "python print(len(gdb.selected_inferior().threads()), 'threads')",
        "monitor waves --group 2000",
        "monitor waves --group 2000 --show",
        "thread find (2000,0,0)/3",
        "info threads 260",
        "thread 260",
        "p $v0.u[1]",
    ]);
    assert_in_order(
        &text,
        &["256 threads", "8001  AMDGPU Wave (2000,0,0)/0", "unlisted", "4 of 10240 waves match"],
    );
    assert_in_order(&text, &["threads now", "Thread 1.8004 \"AMDGPU Wave (2000,0,0)/3\"", "$1 = 97"]);
}
