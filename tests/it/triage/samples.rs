//! Real dumps, against their model-labelled answers.

use serde_json::{Value, json};

use crate::common::{Stub, assert_in_order, sample};

fn triage(names: &[&str]) -> (Value, String) {
    super::triage(&Vec::from_iter(names.iter().map(|name| sample(&format!("dumps/{name}.txt")))))
}

#[test]
#[ignore = "needs the samples"]
fn each_sample_gets_its_verdict() {
    for (name, verdict, waves, first_pc, fault) in [
        ("umr_vega_five_graphics_waves", "memory-wait", 5, "0x800106337e80", ""),
        ("umr_vega_128_illegal", "illegal-instruction", 128, "0x800101211400", ""),
        ("umr2025_gfx9_cezanne_bits_full", "running", 42, "0x800000200910", ""),
        ("umr2025_doc_gfx9_bits_vgprs", "memory-wait", 1, "0x800000200a48", ""),
        ("umr2025_doc_gfx9_running", "running", 1, "0x800000202128", ""),
        ("umr2024_gfx1100_unhalted", "running", 12, "0x7615febdd2e8", ""),
        ("umr2023_gfx103_bits_blog", "running", 1, "0x800000004e30", ""),
        ("umr2020_gfx1010_fault_fragments", "memory-fault", 1, "0x800120e27190", ""),
        ("umr2018apr_gfx8_table", "running", 1, "0x1000e10cc", ""),
        ("umr2018apr_gfx8_bits", "running", 1, "0x1005809c8", ""),
        ("umr2018jan_gfx8or9_table", "running", 1, "0x100040a30", ""),
        ("umr2018jan_gfx8or9_bits", "running", 1, "0x100040a30", ""),
        ("rocm_agent_v2_gfx9_assert_trap", "trap", 1, "0x7fd4f100d0e8", ""),
        ("rocm_agent_v2_rocm631_reduced", "memory-fault", 3, "0x7ff77e253408", "0x7ffb6a0f6000"),
        ("rocm_agent_v2_running_wave_reduced", "running", 1, "0x767c45a8e080", ""),
        ("rocm_agent_v1_gfx900_memfault", "memory-fault", 64, "0x1100e01310", "0x18db4000"),
        ("radv_pipeline_log_gfx1010_fragment", "unknown", 0, "", ""),
        ("dmesg_gfx1030_sqc_fault", "memory-fault", 0, "", "0x8000e0400000"),
        ("dmesg_gfx1201_sqc_fault", "memory-fault", 0, "", "0x80004083e000"),
        ("dmesg_gfx1031_tcp_fault_hip", "memory-fault", 0, "", "0x7a5895227000"),
        ("radv_stderr_gfx1100_vm_fault", "memory-fault", 0, "", "0x80002dcdf000"),
        ("devcoredump_2024_patch_example", "memory-fault", 0, "", "0x0"),
    ] {
        let (report, screen) = triage(&[name]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let found = [&report["verdict"], &report["groups"][0]["pc"], &report["fault_address"]].map(text);
        assert_eq!(
            (found, &report["wave_count"]),
            ([verdict, first_pc, fault].map(String::from), &json!(waves)),
            "{name}"
        );
        assert_eq!(
            screen.contains("look innocent"),
            matches!(verdict, "running" | "memory-wait"),
            "{screen}"
        );
        assert_eq!(screen.contains("wavestub capture"), waves == 0, "{screen}");
    }
}

#[test]
#[ignore = "needs the samples"]
fn the_load_that_the_agent_does_not_list_is_found() {
    let names = ["wave", "tail", "objdump"].map(|part| format!("rocm_agent_v2_gfx950_memfault_{part}"));
    let (report, screen) = triage(&names.each_ref().map(String::as_str));
    let expected = json!({
        "pc": "0x7d1668ef279c",
        "instruction": "global_load_dwordx4 v[2:5], v[10:11], off",
        "lanes": Vec::from_iter(0..64),
        "address": "0x7cc61ac00200",
        "confidence": "certain",
    });
    assert_eq!(report["culprit"], expected);
    assert_in_order(&screen, &["lane 0 was reading 0x7cc61ac00200", "ELF offset 0x279c"]);

    let (report, screen) = triage(&[&names[0], &names[1]]);
    assert_eq!(report["culprit"], Value::Null);
    assert_in_order(&screen, &["add the code object"]);
}

#[test]
#[ignore = "needs the samples"]
fn other_culprits_and_their_evidence() {
    for (name, parts) in [
        (
            "umr2020_gfx1010_fault_fragments",
            &["0x800120e27184: image_load", "s[48:55]: 2D image at 0x800130a00000, 1920x1080"][..],
        ),
        ("rocm_agent_v1_gfx900_memfault", &["lane 0 was writing 0x18db4400", "flat_store_dword v[2:3], v0"]),
        ("rocm_agent_v2_gfx9_assert_trap", &["Culprit (certain): 0x7fd4f100d0e8: s_trap 2"]),
        ("rocm_agent_v2_gfx950_interleaved_8ranks", &["Verdict: trap", "interleaved"]),
        ("umr_vega_128_illegal", &["128 waves ran into zeroed memory"]),
        (
            "umr_vega_five_graphics_waves",
            &["one compute unit", "image_sample ", "image_sample_c_lz", "tbuffer_load_format_xyzw"],
        ),
        ("dmesg_gfx1201_sqc_fault", &["VMID 5: a read by SQC (data)"]),
    ] {
        assert_in_order(&triage(&[name]).1, parts);
    }
}

#[test]
#[ignore = "needs the samples"]
fn code_words_read_as_umr_printed_them() {
    for name in [
        "umr2025_gfx9_cezanne_bits_full",
        "umr2025_doc_gfx9_bits_vgprs",
        "umr2023_gfx103_bits_blog",
        "umr2020_gfx1010_fault_fragments",
    ] {
        let dump = std::fs::read_to_string(sample(&format!("dumps/{name}.txt"))).unwrap();
        let screen = triage(&[name]).1;
        let code = Vec::from_iter(
            screen.lines().filter_map(|line| Some(line.get(4..)?.strip_prefix(" 0x")?.split_once(": ")?.1)),
        );
        assert!(code.len() >= 4, "{screen}");
        code.iter().for_each(|text| assert!(dump.contains(text), "{name} lacks {text}"));
    }
}

#[test]
#[ignore = "needs the samples"]
fn descriptors_are_decoded_on_request() {
    let stub = Stub::start(["dump".as_ref(), sample("dumps/umr_vega_five_graphics_waves.txt").as_os_str()]);
    let commands =
        ["triage", "descriptor s8", "descriptor s[16:19] sampler", "descriptor s100", "descriptor v1"];
    let text = stub.gdb(&commands.map(|command| format!("monitor {command}")).each_ref().map(String::as_str));
    let image = "\n2D image at 0x80015e84e000, 256x256, format BC3_UNORM\nSQ_IMG_RSRC_WORD0";
    assert_in_order(
        &text,
        &[
            "Verdict: memory-wait",
            image,
            "WIDTH = 255",
            "sampler, min BILINEAR",
            "not all available",
            "not a number",
        ],
    );
}
