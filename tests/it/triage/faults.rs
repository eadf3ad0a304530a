//! The walk back from a memory fault, on dumps made for each case.

use serde_json::{Value, json};

use super::umr::{Wave, address, dmesg, dump, triage};
use crate::common::assert_in_order;

const PAGE: u64 = 0x7f00_0000_1000;
const ELSEWHERE: u64 = 0x7f00_0050_0000;
/// Values of the fault status: the client, and whether it wrote.
const VECTOR_READ: u32 = 8 << 9;
const VECTOR_WRITE: u32 = VECTOR_READ | 1 << 18;
const SCALAR_READ: u32 = 10 << 9;

fn culprit(gfx: &str, code: &str, waves: &[Wave], status: u32) -> Value {
    let (report, screen) = triage(gfx, &[&dump(gfx, code, waves), &dmesg(PAGE, 3, status)]);
    assert_eq!(
        (&report["verdict"], &report["fault_address"]),
        (&json!("memory-fault"), &json!("0x7f0000001000")),
        "{screen}"
    );
    report["culprit"].clone()
}

const TWO_LOADS: &str =
    "global_load_dword v8, v[0:1], off offset:8; global_load_dword v9, v[2:3], off; s_waitcnt vmcnt(0)";

#[test]
fn the_active_lanes_that_touch_the_page_are_named() {
    let wave = Wave::faulted_at(16).with_pointers(0, PAGE - 248, 4).with_pointers(2, ELSEWHERE, 4);
    let wave = Wave { exec: !(1 << 61), ..wave };
    for gfx in ["gfx900", "gfx1030"] {
        let expected = json!({
            "pc": address(0),
            "instruction": "global_load_dword v8, v[0:1], off offset:8",
            "lanes": [60, 62, 63],
            "address": "0x7f0000001000",
            "confidence": "certain",
        });
        assert_eq!(culprit(gfx, TWO_LOADS, std::slice::from_ref(&wave), VECTOR_READ), expected);
    }
}

#[test]
fn a_gfx8_fault_comes_from_the_l2_and_has_its_direction_in_words() {
    let log =
        "amdgpu: VM fault (0x0c, vmid 3, pasid 32773) at page 1048976, write from 'TC1' (0x54433100) (4)\n";
    let (_, screen) = triage("gfx803", &[log]);
    assert_in_order(&screen, &["0x100190000", "a write by TC1, a channel of the L2"]);
}

#[test]
fn no_access_is_blamed_whose_addresses_miss_the_page() {
    let wave = Wave::faulted_at(16).with_pointers(0, ELSEWHERE, 4).with_pointers(2, ELSEWHERE, 4);
    assert_eq!(culprit("gfx900", TWO_LOADS, &[wave], VECTOR_READ), Value::Null);
}

#[test]
fn the_guilty_wave_is_found_among_waves_that_did_not_stop() {
    let innocent = Wave::at(16).with_pointers(0, ELSEWHERE, 4).with_pointers(2, ELSEWHERE, 4);
    let waves = [innocent.clone(), innocent.clone().with_pointers(2, PAGE, 4), innocent.clone()];
    let found = culprit("gfx900", TWO_LOADS, &waves, VECTOR_READ);
    assert_eq!((&found["pc"], &found["confidence"]), (&json!(address(8)), &json!("likely")));

    let (report, screen) =
        triage("gfx900", &[&dump("gfx900", TWO_LOADS, &waves), &dmesg(PAGE, 5, VECTOR_READ)]);
    assert_eq!(report["culprit"], Value::Null);
    assert_in_order(&screen, &["look innocent", "another VMID"]);
}

#[test]
fn of_several_faults_the_culprits_is_reported() {
    let wave = Wave::faulted_at(16).with_pointers(0, PAGE, 4).with_pointers(2, ELSEWHERE, 4);
    let log = dmesg(0x7f00_0090_0000, 3, VECTOR_READ) + &dmesg(PAGE, 3, VECTOR_READ);
    let (report, _) = triage("gfx900", &[&dump("gfx900", TWO_LOADS, &[wave]), &log]);
    assert_eq!(report["fault_address"], format!("{PAGE:#x}"));
}

#[test]
fn a_wait_retires_older_accesses() {
    let code = "global_load_dword v8, v[0:1], off; global_load_dword v9, v[2:3], off; s_waitcnt vmcnt(1);
                s_nop 0; s_nop 0; s_nop 0; s_waitcnt vmcnt(0)";
    let wave = Wave::faulted_at(32).with_pointers(0, PAGE, 4).with_pointers(2, PAGE, 4);
    let found = culprit("gfx900", code, &[wave], VECTOR_READ);
    assert_eq!((&found["pc"], &found["confidence"]), (&json!(address(8)), &json!("certain")));
}

#[test]
fn stores_have_their_own_counter_from_gfx10_on() {
    let code = "global_store_dword v[0:1], v8, off; s_waitcnt vmcnt(0); s_nop 0; s_nop 0; s_nop 0; s_endpgm";
    let waves = [Wave::faulted_at(24).with_pointers(0, PAGE, 4)];
    assert_eq!(culprit("gfx1030", code, &waves, VECTOR_WRITE)["pc"], address(0));
    assert_eq!(culprit("gfx900", code, &waves, VECTOR_WRITE), Value::Null);
}

#[test]
fn an_overwritten_address_gives_no_lanes() {
    let code = "global_load_dword v8, v[0:1], off; v_add_u32 v0, 4, v0; s_waitcnt vmcnt(0)";
    let found = culprit("gfx900", code, &[Wave::faulted_at(12).with_pointers(0, PAGE, 4)], VECTOR_READ);
    assert_eq!((&found["pc"], &found["confidence"]), (&json!(address(0)), &json!("likely")));
    assert_eq!((&found["lanes"], &found["address"]), (&json!([]), &Value::Null));
}

#[test]
fn the_access_at_the_pc_is_in_doubt_without_the_code_before_it() {
    for (code, confidence) in [
        ("global_load_dword v8, v[0:1], off; s_endpgm", "likely"),
        ("image_load v8, v0, s[0:7] dmask:1; s_endpgm", "possible"),
    ] {
        let dump = dump("gfx900", code, &[Wave::faulted_at(0).with_pointers(0, PAGE, 4)]);
        let (report, screen) = triage("gfx900", &[&dump, &dmesg(PAGE, 3, VECTOR_READ)]);
        assert_eq!(report["culprit"]["confidence"], confidence, "{screen}");
        assert_in_order(&screen, &["code before the PC is missing"]);
    }
}

#[test]
fn an_access_from_the_last_pass_of_a_loop_is_in_flight() {
    let code = "s_waitcnt vmcnt(0); s_nop 0; global_load_dword v8, v0, s[2:3]; s_cbranch_scc1 -5; s_endpgm";
    let wave = Wave::faulted_at(0).with_pointers(0, 0, 0x1000).with_sgprs(2, &[0, 0x7f00]);
    let found = culprit("gfx900", code, &[wave], VECTOR_READ);
    assert_eq!((&found["pc"], &found["lanes"]), (&json!(address(8)), &json!([1])));
}

#[test]
fn a_scalar_load_has_an_address_and_no_lanes() {
    let code = "s_load_dwordx4 s[8:11], s[0:1], 0x40; s_waitcnt lgkmcnt(0)";
    for gfx in ["gfx900", "gfx1030"] {
        let found = culprit(gfx, code, &[Wave::faulted_at(8).with_sgprs(0, &[0xfc0, 0x7f00])], SCALAR_READ);
        assert_eq!((&found["address"], &found["lanes"]), (&json!("0x7f0000001000"), &json!([])));
    }
}

#[test]
fn a_buffer_access_goes_through_its_descriptor_and_its_range_check() {
    let code = "buffer_load_dword v8, v0, s[4:7], s0 idxen offset:4; s_waitcnt vmcnt(0)";
    // Twelve records of 256 bytes, 0x600 bytes into the page before.
    let wave = Wave::faulted_at(8).with_pointers(0, 0, 1).with_sgprs(0, &[0x100]);
    let wave = wave.with_sgprs(4, &[0x500, 256 << 16 | 0x7f00, 12, 0x27fac]);
    let (report, screen) = triage("gfx900", &[&dump("gfx900", code, &[wave]), &dmesg(PAGE, 3, VECTOR_READ)]);
    assert_eq!(report["culprit"]["lanes"], json!([10, 11]));
    assert_eq!(report["culprit"]["address"], "0x7f0000001004");
    assert_in_order(
        &screen,
        &["a read by TCP", "s[4:7]: buffer at 0x7f0000000500, 12 records, stride 256, format 32_FLOAT"],
    );
}

#[test]
fn without_a_fault_address_only_a_null_pointer_is_certain() {
    let confidence = |start| {
        let wave = Wave::faulted_at(16).with_pointers(0, ELSEWHERE, 4).with_pointers(2, start, 4);
        triage("gfx900", &[&dump("gfx900", TWO_LOADS, &[wave])]).0["culprit"]["confidence"].clone()
    };
    assert_eq!((confidence(0), confidence(PAGE)), (json!("certain"), json!("possible")));
}

#[test]
fn a_pointer_outside_the_address_space_needs_no_fault_address() {
    let wave = Wave::faulted_at(16).with_pointers(0, ELSEWHERE, 4).with_pointers(2, 0x3f80_0000_3f80_0000, 0);
    let found = &triage("gfx900", &[&dump("gfx900", TWO_LOADS, &[wave])]).0["culprit"];
    assert_eq!((&found["pc"], &found["address"]), (&json!(address(8)), &json!("0x3f8000003f800000")));
}

#[test]
fn a_load_at_the_pc_has_not_overwritten_its_address() {
    let code = "s_nop 0; global_load_dword v0, v[0:1], off; s_endpgm";
    let found = culprit("gfx900", code, &[Wave::faulted_at(4).with_pointers(0, PAGE, 4)], VECTOR_READ);
    assert_eq!((&found["pc"], &found["confidence"]), (&json!(address(4)), &json!("certain")));
}

#[test]
fn a_listing_without_bytes_serves_as_well() {
    let lanes = |value: fn(u32) -> u32| {
        String::from_iter((0..64).map(|lane| format!(" [{lane}] {:08x}", value(lane))))
    };
    let text = format!(
        "Memory access fault by GPU node-1 (Agent handle: 0x1) on address {PAGE:#x}. Reason: Unknown.
--------------------------------------------------------
wave_1: pc=0x500110 (stopped, reason: MEMORY_VIOLATION)

scalar registers:
            s0: 00000000            s1: 00007f00            s2: 00000000            s3: 00000000

vector registers:
            v0:{}

general registers:
            pc: 0000000000500110          exec: ffffffffffffffff

Disassembly for function k:
    code object: memory://1#offset=0x1000&size=4096
    loaded at: [0x500000-0x501000]
    0x500100 <+0>:    global_store_byte v0, v1, s[0:1] offset:-16
    0x500108 <+8>:    v_mul_f32_e64 v3, -|v2|, 0.5
 => 0x500110 <+16>:    s_endpgm

End of disassembly.
",
        lanes(|lane| 0xfd1 + lane)
    );
    let found = &triage("gfx90a", &[&text]).0["culprit"];
    assert_eq!(
        (&found["pc"], &found["lanes"], &found["confidence"]),
        (&json!("0x500100"), &json!([63]), &json!("certain"))
    );
}

#[test]
fn a_wave_s_fault_is_found_however_many_the_log_has() {
    let wave = Wave::faulted_at(16).with_pointers(0, PAGE, 4).with_pointers(2, ELSEWHERE, 4);
    let burst =
        String::from_iter((1..600).map(|page| dmesg(0x7e00_0000_0000 + (page << 12), 3, VECTOR_READ)));
    let (own, reset) =
        (dmesg(PAGE, 3, VECTOR_READ), "amdgpu 0000:03:00.0: amdgpu: GPU reset(1) succeeded!\n");
    for log in [format!("{burst}{own}"), format!("{own}{reset}{burst}")] {
        let (report, screen) =
            triage("gfx900", &[&dump("gfx900", TWO_LOADS, std::slice::from_ref(&wave)), &log]);
        assert_eq!(
            (&report["fault_address"], &report["culprit"]["pc"]),
            (&json!("0x7f0000001000"), &json!(address(0))),
            "{screen}"
        );
    }
}

#[test]
fn a_failed_assert_names_its_lanes() {
    let log = "wave_1: pc=0x1004 (stopped, reason: ASSERT_TRAP)\n exec: 00000000000000f0\n 0x1000: s_trap 2\n 0x1004: s_endpgm\n";
    let (report, screen) = triage("gfx900", &[log]);
    assert_eq!(
        (&report["culprit"]["pc"], &report["culprit"]["lanes"]),
        (&json!("0x1000"), &json!([4, 5, 6, 7]))
    );
    assert_in_order(&screen, &["lanes 4-7 reached the trap"]);
}

#[test]
fn a_wave_that_the_hardware_stopped_is_not_innocent() {
    let agent = |reason| format!("wave_1: pc=0x1004 (stopped, reason: {reason})\n");
    let umr = dump("gfx900", "s_endpgm", &[Wave { status: super::umr::HALTED | 1 << 17, ..Wave::at(0) }]);
    for (text, verdict, side) in [
        (agent("MEMORY_VIOLATION|ECC_ERROR"), "hardware-error", json!("hardware")),
        (umr, "hardware-error", json!("hardware")),
        (agent("FATAL_HALT"), "trap", Value::Null),
    ] {
        let (report, screen) = triage("gfx900", &[&text]);
        assert_eq!((&report["verdict"], &report["blame"]), (&json!(verdict), &side), "{screen}");
    }
}
