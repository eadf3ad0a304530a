//! The simulated driver, under a static program that uses no runtime.

use super::programs::{RAW, exec};
use crate::common::{Outcome, assert_in_order, run};

fn scene(name: &str) -> Outcome {
    run(exec(&[]).arg(&*RAW).arg(name))
}

#[test]
fn packets_wait_write_copy_and_fire_events() {
    for name in ["pm4", "sdma"] {
        assert_eq!(scene(name).success(), "ok\n");
    }
}

#[test]
fn a_packet_cannot_reach_memory_that_is_not_mapped_to_the_gpu() {
    let outcome = scene("wild_copy");
    assert_eq!((outcome.status, &*outcome.stdout), (1, "ok\n"));
    assert_in_order(&outcome.stderr, &["memory violation: a packet of queue 0 accesses 0x7f"]);
}

#[test]
fn an_unknown_packet_is_named_and_ends_the_program() {
    let outcome = scene("unknown_packet");
    assert_eq!(outcome.status, 3);
    assert_in_order(&outcome.stderr, &["the simulator lacks the PM4 packet 0x2d"]);
}

#[test]
fn bad_calls_get_errors_and_an_unknown_one_is_named() {
    let outcome = scene("bad_calls");
    assert_in_order(&outcome.stderr, &["the simulated driver lacks the KFD ioctl 0x7e"]);
    assert_eq!(outcome.success(), "ok\n");
}

#[test]
fn no_argument_of_an_ioctl_ends_the_driver() {
    assert_eq!(scene("noise").stdout, "ok\n");
}

#[test]
fn a_signal_ends_a_wait() {
    assert_eq!(scene("interrupted").success(), "ok\n");
}

#[test]
fn relative_paths_reach_the_simulated_devices() {
    assert_eq!(scene("paths").success(), "ok\n");
}
