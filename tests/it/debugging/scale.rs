//! More waves than threads.

use super::launch::{Launch, Route};
use crate::common::assert_in_order;

#[test]
fn monitor_waves_reaches_the_unlisted() {
    let launch = Launch::of(Route::SIMULATOR, "scale", "-O2", 2560).with("--wave-slots=10240");
    let text = launch.with("--thread-limit=256").serve().gdb(&[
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

#[test]
fn all_waves_are_threads_unless_there_are_very_many() {
    for (groups, threads) in [(64, "256 threads"), (65, "32 threads")] {
        let launch = Launch::of(Route::SIMULATOR, "scale", "-O2", groups).with("--wave-slots=10240");
        let text = launch.serve().gdb(&["python print(len(gdb.selected_inferior().threads()), 'threads')"]);
        assert_in_order(&text, &[threads]);
    }
}

#[test]
fn waves_keep_their_names_across_a_step() {
    let text = Launch::new(Route::SIMULATOR, "scale", "-O2").serve().gdb(&["stepi", "info threads 8"]);
    assert_in_order(&text, &["Thread 1.8 \"AMDGPU Wave (1,0,0)/3\""]);
}
