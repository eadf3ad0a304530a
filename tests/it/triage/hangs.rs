//! Loops, barriers and zeroed code, on dumps made for each case.

use serde_json::json;

use super::umr::{IN_BARRIER, Wave, address, dmesg, dump, triage};
use crate::common::assert_in_order;

/// With one wave at the start of `code` and another past its end, which is in no loop.
fn verdict(code: &str) -> (String, String) {
    let code = format!("s_endpgm; {code}; s_endpgm");
    let (report, screen) = triage("gfx900", &[&dump("gfx900", &code, &[Wave::at(0), Wave::at(4)])]);
    (report["verdict"].as_str().unwrap().into(), screen)
}

#[test]
fn loops_that_cannot_end_by_themselves() {
    let spin = "s_nop 0; global_load_dword v2, v[0:1], off glc; s_waitcnt vmcnt(0); v_and_b32 v2, 1, v2;
                v_cmp_ne_u32 vcc, 0, v2; s_or_b64 s[0:1], vcc, s[0:1]; s_andn2_b64 exec, exec, s[0:1];
                v_add_u32 v3, 1, v3; s_cbranch_execnz -10";
    for (code, why) in [
        ("s_add_u32 s0, s0, 1; s_branch -2", "has no way out"),
        (
            "v_add_u32 v0, 1, v0; s_cmp_lt_u32 s0, s1; s_cbranch_scc1 -3",
            "changes nothing that its branches test",
        ),
        (spin, "polls memory"),
    ] {
        let (verdict, screen) = verdict(code);
        assert_eq!(verdict, "loop", "{screen}");
        assert_in_order(
            &screen,
            &[why, "1 wave at 0x800000200004: loop", "1 wave at 0x800000200000: running"],
        );
    }
}

#[test]
fn loops_that_make_progress_are_innocent() {
    for code in [
        "s_add_u32 s0, s0, 1; s_cmp_lt_u32 s0, s1; s_cbranch_scc1 -3",
        "s_addk_i32 s0, 1; s_cmpk_lt_u32 s0, 9; s_cbranch_scc1 -3",
        // A list, a set of bits, and a queue of work.
        "s_load_dwordx2 s[0:1], s[0:1], 0; s_waitcnt lgkmcnt(0); s_cmp_lg_u64 s[0:1], 0; s_cbranch_scc1 -5",
        "s_ff1_i32_b32 s1, s0; s_lshl_b32 s1, 1, s1; s_andn2_b32 s0, s0, s1; s_cbranch_scc1 -4",
        "global_atomic_add v2, v[0:1], v3, off glc; s_waitcnt vmcnt(0); v_cmp_gt_u32 vcc, 9, v2; s_cbranch_vccnz -5",
    ] {
        let (verdict, screen) = verdict(code);
        assert_eq!(verdict, "running", "{screen}");
        assert_in_order(&screen, &["look innocent"]);
    }
}

#[test]
fn a_loop_that_has_caught_every_wave_shows_its_bound() {
    let code = "s_add_u32 s0, s0, 1; s_cmp_lt_u32 s0, s1; s_cbranch_scc1 -3; s_endpgm";
    let waves = [0, 4].map(|pc| Wave::at(pc).with_sgprs(0, &[77, 0xdead_beef]));
    let (report, screen) = triage("gfx900", &[&dump("gfx900", code, &waves)]);
    assert_eq!((&report["verdict"], &report["culprit"]["confidence"]), (&json!("loop"), &json!("possible")));
    assert_in_order(&screen, &["may only be long", "s0 = 0x4d and s1 = 0xdeadbeef"]);
}

#[test]
fn a_fault_of_another_process_does_not_hide_a_loop() {
    let dump = dump("gfx900", "s_nop 0; s_branch -2", &[Wave::at(4)]);
    let verdict = |vmid| triage("gfx900", &[&dump, &dmesg(0x7f00_0000_1000, vmid, 0)]).0["verdict"].clone();
    assert_eq!((verdict(5), verdict(3)), (json!("loop"), json!("memory-fault")));
}

#[test]
fn a_barrier_names_the_waves_that_it_waits_for() {
    let code = "s_nop 0; s_barrier; s_endpgm; s_sleep 1; s_branch -2";
    let waiting = Wave { status: IN_BARRIER, ..Wave::at(8) };
    let stranger = Wave { workgroup: 1, ..Wave::at(12) };
    for gfx in ["gfx900", "gfx1030"] {
        let waves = [waiting.clone(), waiting.clone(), Wave::at(16), stranger.clone()];
        let (report, screen) = triage(gfx, &[&dump(gfx, code, &waves)]);
        assert_eq!(report["verdict"], "barrier");
        assert_eq!(report["groups"][0], json!({"pc": address(16), "count": 1, "state": "loop"}));
        assert_in_order(&screen, &["A barrier holds 2 waves", "It waits for 1 wave of", "no way out"]);
    }
    let (report, _) = triage("gfx900", &[&dump("gfx900", code, &[waiting, Wave::at(0)])]);
    assert_eq!(report["verdict"], "running", "the other wave is about to arrive");
}

#[test]
fn zeroed_code_needs_no_exception_bit() {
    let code = "v_illegal;".repeat(8);
    let (report, screen) = triage("gfx1030", &[&dump("gfx1030", &code, &[Wave::at(8)])]);
    assert_eq!(
        (&report["verdict"], &report["culprit"]["pc"]),
        (&json!("illegal-instruction"), &json!(address(8)))
    );
    assert_in_order(&screen, &["zeroed memory"]);
}

#[test]
fn the_innermost_loop_that_can_hold_the_wave_is_blamed() {
    let (counted, endless) = ("s_add_u32 s0, s0, 1; s_cmp_lt_u32 s0, s1", "s_nop 0; s_cmp_lt_u32 s2, s3");
    for (inner, outer, branch) in
        [(endless, counted, 12), (counted, counted, 12), (counted, "s_nop 0; s_branch -6", 20)]
    {
        let code =
            format!("s_mov_b32 s9, 0; {inner}; s_cbranch_scc1 -3; {outer}; s_cbranch_scc1 -7; s_endpgm");
        let (report, screen) = triage("gfx900", &[&dump("gfx900", &code, &[Wave::at(8)])]);
        assert_eq!(report["culprit"]["pc"], address(branch), "{screen}");
    }
}

#[test]
fn a_loop_has_the_source_line_that_radv_gives() {
    let listing = "// 0x0 shaders/spin.comp:7:3\n s_nop 0 ; bf800000 [PC=0x1000, off=0, size=4]
        ^ SE0 SH0 CU0 SIMD0 WAVE0  EXEC=0000000000000001  INST32=BF800000
        // 0x4 shaders/spin.comp:9:1\n s_branch BB0 ; bf82fffe [PC=0x1004, off=4, size=4]\n";
    assert_in_order(&triage("gfx1030", &[listing]).1, &["Verdict: loop", "at spin.comp:9\n"]);
}
