//! `wavestub trace`.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::{Outcome, assert_in_order, sample, wavestub};

fn trace(file: &Path, flags: &[&str]) -> Outcome {
    wavestub(["trace", file.to_str().unwrap()].iter().chain(flags))
}

pub fn report(file: &Path, flags: &[&str]) -> Value {
    serde_json::from_str(&trace(file, flags).success()).unwrap()
}

/// A file of tokens, each written in hexadecimal as wide as it is.
fn file_of(tokens: &[&str]) -> tempfile::NamedTempFile {
    let nibbles: Vec<_> = tokens
        .iter()
        .flat_map(|token| token.chars().rev())
        .map(|digit| digit.to_digit(16).unwrap() as u8)
        .collect();
    let bytes: Vec<_> = nibbles.chunks(2).map(|pair| pair[0] | pair.get(1).unwrap_or(&0) << 4).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// Worked out from the bit fields of AMD's decoder, not with our encoder.
const GFX10: [&str; 9] = [
    "0000000000002111", // HEADER: version 2, SIMD 1
    "0000000003e84001", // TIMESTAMP: 1000 cycles
    "0000612c",         // WAVE_START: 1 cycle, SIMD 1, slot 3
    "193",              // VALU_INST: 2 cycles, slot 3
    "0000000000638001", // TIMESTAMP of the real-time clock
    "68",               // TIME: 10 cycles
    "06312",            // INST: 1 cycle, slot 3, branch taken
    "000824",           // IMMEDIATE: 1 cycle, slot 3
    "18235",            // WAVE_END: 1 cycle, SIMD 1, slot 3
];

#[test]
fn a_gfx10_buffer_gives_waves_classes_and_times() {
    let file = file_of(&GFX10);
    let expected = json!([{
        "slot": "sa0.wgp0.simd1.wave3", "start": 1001, "end": 1016, "entry": null,
        "classes": {"valu": 1, "branch-taken": 1, "immediate": 1},
        "instructions": [
            {"time": 1003, "class": "valu"},
            {"time": 1014, "class": "branch-taken"},
            {"time": 1015, "class": "immediate"},
        ],
    }]);
    assert_eq!(report(file.path(), &["--gfx", "gfx1030", "--json"])["waves"], expected);
    let text = trace(file.path(), &[]).success();
    assert_in_order(&text, &["1 waves started, 1 ended", "TIMESTAMP 2", "simd1.wave3", "1014  branch-taken"]);
}

#[test]
fn a_chrome_trace_has_a_slice_for_each_wave() {
    let chrome = report(file_of(&GFX10).path(), &["--chrome"]);
    let events = chrome["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] != "M");
    let events: Vec<_> =
        events.map(|event| json!([event["ph"], event["name"], event["ts"], event["dur"]])).collect();
    assert_eq!(events[..2], [json!(["X", "wave 0", 1001, 15]), json!(["i", "valu", 1003, null])]);
}

#[test]
fn a_wave_that_a_context_switch_restores_starts_there() {
    // WAVE_START with a count of 68.
    let file = file_of(&[GFX10[0], GFX10[1], "8800612c", GFX10[3], GFX10[8]]);
    let found = report(file.path(), &["--json"]);
    assert_eq!((&found["waves"][0]["start"], &found["waves_started"]), (&json!(1001), &json!(0)));
    let chrome = report(file.path(), &["--chrome"]);
    let slice = chrome["traceEvents"].as_array().unwrap().iter().find(|event| event["ph"] == "X").unwrap();
    assert_eq!((&slice["ts"], &slice["dur"]), (&json!(1001), &json!(3)));
}

#[test]
fn dropped_and_unknown_tokens_are_reported() {
    let text = trace(file_of(&[GFX10[0], "010051", "7"]).path(), &[]).success();
    assert_in_order(&text, &["1 gap(s) of dropped tokens", "1 token(s) are of no known kind"]);
}

#[test]
fn what_is_no_supported_trace_is_refused() {
    let (gfx10, gfx12, empty) = (file_of(&GFX10), file_of(&["0000000000000211"]), file_of(&[]));
    let gfx9 = file_of(&["000000000000a011"]);
    for (file, flags, why) in [
        (gfx9.path(), &[][..], "its header is gfx9's"),
        (gfx9.path(), &["--gfx", "gfx1100"], "its header is gfx9's"),
        (gfx10.path(), &["--gfx", "gfx1100"][..], "use --gfx gfx10"),
        (gfx10.path(), &["--gfx", "gfx90a"], "gfx90a is not supported"),
        (gfx12.path(), &[], "version 4"),
        (empty.path(), &[], "no HEADER"),
        (Path::new("/dev/zero"), &[], "no HEADER"),
    ] {
        let outcome = trace(file, flags);
        assert!(outcome.status == 2 && outcome.stderr.contains(why), "{outcome:?}");
    }
}

/// The counts are those of tinygrad's decoder.
#[test]
#[ignore = "needs the samples"]
fn hardware_recordings_have_the_known_counts() {
    for (name, counts) in [("plus", [1, 1, 5, 2]), ("sync", [4, 4, 16, 12]), ("gemm", [170, 170, 164, 135])] {
        let report = report(&sample(&format!("traces/gfx1100-{name}.sqtt")), &["--gfx", "gfx1100", "--json"]);
        let tokens = &report["tokens"];
        let found = [&report["waves_started"], &report["waves_ended"], &tokens["INST"], &tokens["VALU_INST"]];
        assert_eq!(json!(found), json!(counts), "{name}");
        assert_eq!(report["warnings"], json!([]));

        // Every token found its wave: one with a start, an end, a kernel and no instruction of unknown class.
        let waves = report["waves"].as_array().unwrap();
        assert_eq!(waves.len(), counts[0]);
        assert!(waves.iter().all(|wave| wave["entry"].is_string() && wave["classes"]["other"].is_null()));
    }
}
