//! `wavestub regs`, and the data behind it.

use std::process::Command;

use crate::common::{Outcome, assert_in_order, repository, run, sample, wavestub};

fn regs(line: &str) -> Outcome {
    wavestub(["regs"].into_iter().chain(line.split(' ')))
}

#[track_caller]
fn assert_refused(line: &str, why: &str) {
    let outcome = regs(line);
    assert_eq!(
        (outcome.status, outcome.stdout.as_str(), outcome.stderr.lines().count()),
        (2, "", 1),
        "{outcome:?}"
    );
    assert!(outcome.stderr.contains(why), "{}", outcome.stderr);
}

#[test]
fn the_database_is_what_the_drivers_headers_give() {
    run(Command::new(repository("scripts/generate-regdb")).arg("--check")).success();
}

#[test]
fn a_value_pasted_from_a_dump_is_hexadecimal() {
    let decode = |value: &str| regs(&format!("decode SQ_WAVE_TRAPSTS {value} --gfx gfx9"));
    for value in ["00000800", "3000010c"] {
        assert_eq!(decode(value).success(), decode(&format!("0x{value}")).success());
    }
    let doubtful = decode("30000100");
    assert!(doubtful.stderr.contains("read as decimal"), "{doubtful:?}");
    assert_eq!(doubtful.stdout, decode("0x1c9c3e4").stdout);
}

#[test]
fn mesas_trace_control_word_decodes_and_encodes() {
    let decoded = regs("decode SQ_THREAD_TRACE_CTRL 0x80022F41 --gfx gfx10").success();
    let set: Vec<_> = decoded.lines().filter(|line| !line.contains(" = 0")).collect();
    let expected = [
        "MODE = 1 SQ_TT_MODE_ON",
        "HIWATER = 5",
        "REG_STALL_EN = 1",
        "SPI_STALL_EN = 1",
        "SQ_STALL_EN = 1",
        "UTIL_TIMER = 1 SQ_TT_UTIL_TIMER_250_CLK",
        "RT_FREQ = 2 SQ_TT_RT_FREQ_4096_CLK",
        "DRAW_EVENT_EN = 1",
    ];
    assert_eq!(set, expected);
    let settings = "mode=on HIWATER=5 REG_STALL_EN=1 SPI_STALL_EN=1 SQ_STALL_EN=1 UTIL_TIMER=1 RT_FREQ=0x2 DRAW_EVENT_EN=1";
    assert_eq!(
        regs(&format!("encode SQ_THREAD_TRACE_CTRL {settings} --gfx gfx10")).success(),
        "0x80022f41\n"
    );
}

#[test]
fn names_are_found_in_any_case_and_with_any_prefix() {
    for name in ["SQ_WAVE_STATUS", "ixSQ_WAVE_STATUS", "mmsq_wave_status", "regSq_Wave_Status", "status"] {
        assert!(regs(&format!("decode {name} 0x2000 --gfx gfx1100")).success().contains("\nHALT = 1\n"));
    }
}

#[test]
fn one_name_finds_the_fault_status_of_every_generation() {
    for gfx in ["gfx900", "gfx942", "gfx1010", "gfx1030", "gfx1101", "gfx1201"] {
        let decoded = regs(&format!("decode VM_L2_PROTECTION_FAULT_STATUS 0x00501031 --gfx {gfx}")).success();
        assert_in_order(
            &decoded,
            &["MORE_FAULTS = 1\n", "PERMISSION_FAULTS = 3\n", "CID = 8 TCP\n", "VMID = 5\n"],
        );
    }
}

#[test]
#[ignore = "needs the samples"]
fn fault_status_decodes_as_the_kernel_printed_it() {
    for (file, gfx) in [
        ("gfx1030_sqc_fault", "gfx1030"),
        ("gfx1031_tcp_fault_hip", "gfx1031"),
        ("gfx1201_sqc_fault", "gfx1201"),
    ] {
        let log = std::fs::read_to_string(sample(&format!("dumps/dmesg_{file}.txt"))).unwrap();
        let after = |label: &str| log.split_once(label).unwrap().1.lines().next().unwrap().trim();
        let decoded =
            regs(&format!("decode GCVM_L2_PROTECTION_FAULT_STATUS {} --gfx {gfx}", after("FAULT_STATUS:")))
                .success();
        let client = after("client ID:").rsplit_once(" (").unwrap().0;
        let vmid = after("vmid:").split(' ').next().unwrap();
        assert_in_order(&decoded, &[&format!(" {client}\n"), &format!("\nVMID = {vmid}\n")]);
    }
}

/// The compiler numbers the same formats for `tbuffer` instructions.
#[test]
fn buffer_formats_agree_with_llvm() {
    for (gfx, count) in [("gfx1030", 78), ("gfx1100", 64), ("gfx1200", 64)] {
        let listed = regs(&format!("list SQ_BUF_RSRC_WORD3 --gfx {gfx}")).success();
        let formats: Vec<_> = listed.lines().filter_map(|line| line.trim().split_once(" BUF_FMT_")).collect();
        assert_eq!(formats.len(), count);
        let assemble = |formats: Vec<String>| {
            let source = tempfile::NamedTempFile::new().unwrap();
            let lines = formats
                .iter()
                .map(|format| format!("tbuffer_load_format_x v0, off, s[0:3], s4 format:{format}\n"));
            std::fs::write(&source, lines.collect::<String>()).unwrap();
            let flags = ["-triple=amdgcn", "-show-encoding", &format!("-mcpu={gfx}")];
            run(Command::new("llvm-mc-19").args(flags).arg(source.path())).success()
        };
        let by_number = assemble(formats.iter().map(|(number, _)| number.to_string()).collect());
        assert_eq!(
            assemble(formats.iter().map(|(_, name)| format!("[BUF_FMT_{name}]")).collect()),
            by_number
        );
    }
}

#[test]
fn mistakes_are_refused_with_a_remedy() {
    assert_refused("decode SQ_WAVE_STATSU 1 --gfx gfx9", "did you mean SQ_WAVE_STATUS?");
    assert_refused("decode SQ_WAVE_TRAPSTS 1 --gfx gfx12", "no register SQ_WAVE_TRAPSTS");
    assert_refused("decode SQ_CMD 0x100000000 --gfx gfx9", "too wide");
    assert_refused("decode SQ_CMD 1", "add --gfx");
    assert_refused("decode SQ_CMD 1 --gfx gfx1999", "unknown GPU gfx1999");
    assert_refused("decode SQ_CMD 1 --gfx gfx700", "--regdb");
    assert_refused("encode SQ_CMD CMD=8 --gfx gfx9", "8 is too wide for the 3-bit field CMD");
    assert_refused("encode SQ_CMD WAVEID=1 --gfx gfx9", "did you mean WAVE_ID?");
    assert_refused("encode SQ_CMD CMD=1 cmd=2 --gfx gfx9", "set twice");
    assert_refused("encode SQ_CMD CMD --gfx gfx9", "FIELD=VALUE");
    assert_refused("list --gfx gfx9 --regdb /dev/zero", "the limit for this kind of file");
}

#[test]
fn bits_outside_every_field_are_pointed_out() {
    assert!(regs("decode SQ_CMD 0x8 --gfx gfx9").stderr.contains("the bits 0x8 are in no field"));
}

#[test]
fn list_shows_places_then_fields() {
    assert_in_order(
        &regs("list sq_ind --gfx gfx9").success(),
        &["SQ_IND_DATA", "0x0379", "SQ_IND_INDEX", "0x0378"],
    );
    let fields = regs("list SQ_CMD --gfx gfx1030").success();
    assert_in_order(
        &fields,
        &["segment 0, dword 0x111b", "3:0  CMD", "8 SQ_IND_CMD_CMD_SINGLE_STEP", "31:28  VM_ID"],
    );
}

#[test]
fn a_file_in_mesas_shape_adds_registers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let json = r#"{
      "enums": {"Speed": {"entries": [{"name": "SPEED_FAST", "value": 2, "flags": ["new"]}]}},
      "register_mappings": [
        {"chips": ["gfx103"], "map": {"at": 163856, "to": "mm"}, "name": "FAN", "type_ref": "FAN"},
        {"chips": ["gfx103"], "map": {"at": 1032, "to": "mm"}, "name": "SQ_WAVE_STATUS"}],
      "register_types": {"FAN": {"fields": [{"bits": [4, 5], "name": "SPEED", "enum_ref": "Speed", "comment": ""}]}}}"#;
    std::fs::write(&file, json).unwrap();
    let with_file = |line: &str| format!("{line} --regdb {}", file.path().display());
    assert_eq!(regs(&with_file("decode fan 32 --gfx gfx1031")).success(), "SPEED = 2 SPEED_FAST\n");
    assert!(regs(&with_file("list FAN --gfx gfx1031")).success().contains("segment 1, dword 0x0004"));
    assert!(regs(&with_file("decode STATUS 1 --gfx gfx1031")).success().starts_with("SCC = 1\n"));
    assert_refused(&with_file("list --gfx gfx1100"), "it has no registers for gfx11");
}
