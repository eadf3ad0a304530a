//! Two dumps of one hang.

use serde_json::json;

use super::umr::{Wave, dump, triage};
use crate::common::{Stub, assert_in_order, wavestub};

const COUNTED: &str = "s_add_u32 s0, s0, s2; s_cmp_lt_u32 s0, s1; s_cbranch_scc1 -3; s_endpgm";

fn counting(pc: u64, counter: u32) -> Wave {
    Wave::at(pc).with_sgprs(0, &[counter, 1000])
}

#[test]
fn a_long_loop_is_told_from_a_stuck_one() {
    let first = dump("gfx900", COUNTED, &[counting(0, 5)]);
    let (report, screen) = triage("gfx900", &[&first, &dump("gfx900", COUNTED, &[counting(4, 9)])]);
    assert_in_order(&screen, &["makes progress", "s0 is 0x9 here and 0x5", "1 of 1 wave moved"]);
    assert_eq!((&report["moments"][1]["moved"], &report["moments"][0]["shown"]), (&json!(1), &json!(false)));
    for second in [dump("gfx900", COUNTED, &[counting(4, 5)]), first.clone()] {
        let (report, screen) = triage("gfx900", &[&first, &second]);
        assert_eq!((&report["wave_count"], &report["culprit"]["confidence"]), (&json!(1), &json!("likely")));
        assert_in_order(&screen, &["is stuck"]);
    }
}

#[test]
fn the_wave_that_did_not_move_is_found_among_others() {
    let dumps =
        [1, 2].map(|step| dump("gfx900", COUNTED, &[counting(0, step), counting(0, 7), Wave::at(12)]));
    // In one file or in two.
    for texts in [&[&*dumps.concat()][..], &[&dumps[0], &dumps[1]]] {
        let (report, screen) = triage("gfx900", texts);
        assert_eq!((&report["verdict"], &report["wave_count"]), (&json!("loop"), &json!(3)));
        assert_in_order(
            &screen,
            &["A loop holds 1 wave", "is stuck", "1 of 3 waves moved", "simd0.wave1, ..."],
        );
    }
}

#[test]
fn each_moment_is_served_with_its_own_registers_and_code() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("both.txt").display().to_string();
    let moment = |value: u32| dump("gfx900", &format!("s_mov_b32 s4, {value:#x}"), &[counting(0, value)]);
    std::fs::write(&path, moment(0x1111) + &moment(0x2222)).unwrap();
    let show = ["p/x $s0", "x/wx $pc + 4"];
    assert_in_order(&Stub::start(["dump", &path]).gdb(&show), &["= 0x2222", "0x00002222"]);
    assert_in_order(&Stub::start(["dump", &path, "--moment=1"]).gdb(&show), &["= 0x1111", "0x00001111"]);
    let banner = wavestub(["dump", &path, "--gdb", "--client-arg=-batch"]);
    assert_in_order(&banner.stderr, &["this is moment 2", "--moment 1"]);
    assert_in_order(&wavestub(["triage", &path, "--moment=3"]).stderr, &["no moment 3"]);
}

#[test]
fn the_moment_with_a_fault_is_shown() {
    let dumps = [Wave::faulted_at(0), Wave::at(4)].map(|wave| dump("gfx900", COUNTED, &[wave]));
    let (report, _) = triage("gfx900", &[&dumps[0], &dumps[1]]);
    assert_eq!((&report["verdict"], &report["moments"][0]["shown"]), (&json!("memory-fault"), &json!(true)));
}

#[test]
fn a_wave_that_only_the_second_dump_has_is_not_put_in_the_first() {
    let first = dump("gfx900", COUNTED, &[counting(0, 1), counting(0, 1)]).replace("simd0", "simd1");
    let newcomer = dump("gfx900", COUNTED, &[counting(4, 0)]);
    let (report, _) = triage("gfx900", &[&format!("{first}{newcomer}{first}")]);
    assert_eq!([0, 1].map(|index| report["moments"][index]["wave_count"].clone()), [2, 3]);
}
