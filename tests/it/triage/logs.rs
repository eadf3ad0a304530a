//! Reports that hold only logs: the verdict, who is to blame, and the next step.

use serde_json::{Value, json};

use super::umr::{Wave, dmesg, dump, triage};
use crate::common::{assert_in_order, wavestub};

/// The messages as the kernel logs them, a second apart.
fn kernel(messages: &[&str]) -> String {
    let line = |(second, message)| format!("[{second:5}.000000] amdgpu 0000:0c:00.0: amdgpu: {message}\n");
    (500..).zip(messages).map(line).collect()
}

const TIMEOUT: &str = "ring comp_1.3.0 timeout, signaled seq=7, emitted seq=9";
const PROCESS: &str = "Process information: process render pid 77 thread render:cs0 pid 78";
const RESET: &str = "GPU reset begin!";

fn fault(hub: &str, vmid: u8, client: &str) -> [String; 3] {
    [
        format!("[{hub}] page fault (src_id:0 ring:24 vmid:{vmid} pasid:32770)"),
        "  in page starting at address 0x0000800012345000 from client 10".into(),
        format!("\t Faulty UTCL2 client ID: {client} (0x1)"),
    ]
}

#[test]
fn each_cause_has_its_verdict_its_side_and_its_next_step() {
    let faulted = |hub, vmid, client| kernel(&fault(hub, vmid, client).each_ref().map(String::as_str));
    for (log, verdict, side, step) in [
        (
            kernel(&[TIMEOUT, PROCESS, RESET]),
            "hang",
            "",
            "--by-pci 0000:0c:00.0 -O bits,halt_waves -go 0 -wa comp_1.3.0",
        ),
        (
            kernel(&["Check your /sys/class/drm/card2/device/devcoredump/data", TIMEOUT]),
            "hang",
            "",
            "capture --gpu 2",
        ),
        (kernel(&["ring gfx timeout, but soft recovered"]), "hang", "shader", "-wa gfx"),
        (kernel(&["ring vcn_dec_0 timeout, signaled seq=1"]), "hang", "", "-RS vcn_dec_0"),
        (
            kernel(&["Illegal opcode in command stream", TIMEOUT]),
            "bad-command",
            "command-stream",
            "-RS comp_1.3.0",
        ),
        (kernel(&[TIMEOUT, "device lost from bus!"]), "hardware-error", "hardware", "0000:0c:00.0/ras"),
        (
            kernel(&["MES failed to respond to msg=MISC", RESET]),
            "driver-error",
            "driver",
            "amdgpu_firmware_info",
        ),
        (
            kernel(&[
                "qcm fence wait loop timeout expired",
                "Queues reset on process job tid 91 thread job pid 92",
            ]),
            "hang",
            "",
            "capture --pid 91",
        ),
        (kernel(&[RESET]), "reset", "", "wavestub capture"),
        (faulted("gfxhub", 4, "SQC (inst)"), "memory-fault", "shader", "RADV_DEBUG=hang"),
        (faulted("gfxhub", 4, "CPF"), "memory-fault", "command-stream", "trace.log"),
        (faulted("gfxhub", 0, "CPC"), "memory-fault", "driver", "amdgpu_firmware_info"),
        (faulted("mmhub", 4, "VCN"), "memory-fault", "command-stream", "No shader"),
        (
            "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION\n".into(),
            "memory-fault",
            "shader",
            "librocm-debug-agent",
        ),
        (
            "HSA_STATUS_ERROR_EXCEPTION\nGPU core dump created: gpucore.7\n".into(),
            "trap",
            "shader",
            "triage gpucore.7",
        ),
        ("the context is lost. This context is innocent.\n".into(), "reset", "", "dmesg"),
    ] {
        let (report, screen) = triage("gfx1030", &[&log]);
        assert_eq!(
            (&report["verdict"], report["blame"].as_str().unwrap_or_default()),
            (&json!(verdict), side),
            "{screen}"
        );
        assert!(report["next_steps"].to_string().contains(step), "{screen}");
    }
}

#[test]
fn a_fault_is_the_cause_only_before_the_hang() {
    let lines = fault("gfxhub", 4, "TCP");
    let (fault, hang) = (lines.each_ref().map(String::as_str), [TIMEOUT, PROCESS, RESET]);
    let roles = |report: &Value| {
        Vec::from_iter(report["events"].as_array().unwrap().iter().map(|it| it["role"].clone()))
    };

    let (report, screen) = triage("gfx1030", &[&kernel(&[fault, hang].concat())]);
    assert_eq!(
        (&report["verdict"], &report["fault_address"]),
        (&json!("memory-fault"), &json!("0x800012345000"))
    );
    assert_eq!(roles(&report), ["cause", "consequence", "consequence"]);
    assert_in_order(
        &screen,
        &["Timeline:", "500.000000  0000:0c:00.0  cause", "503.000000", "process render (pid 77)"],
    );

    let (report, _) = triage("gfx1030", &[&kernel(&[hang, fault].concat())]);
    assert_eq!((&report["verdict"], &report["fault_address"]), (&json!("hang"), &Value::Null));
    assert_eq!((&report["events"][0]["pid"], &report["events"][2]["fault"]["vmid"]), (&json!(77), &json!(4)));
}

#[test]
fn an_earlier_incident_hides_neither_the_last_nor_a_loop() {
    let log = dmesg(0x7f00_0000_1000, 3, 0x1000)
        + "amdgpu 0000:03:00.0: amdgpu: ring gfx timeout, but soft recovered\n";
    let log = log + &kernel(&[TIMEOUT]).replace("[  500.000000] ", "").replace("0c", "03");
    let (report, screen) = triage("gfx900", &[&log]);
    assert_eq!(report["verdict"], "hang");
    assert_in_order(&screen, &["comp_1.3.0", "Another incident", "0x7f0000001000"]);
    assert_eq!(
        triage("gfx900", &[&log, &dump("gfx900", "s_nop 0; s_branch -2", &[Wave::at(4)])]).0["verdict"],
        "loop"
    );
}

#[test]
fn a_devcoredump_s_registers_say_whose_hang_it_is() {
    let core = |status: u32| {
        format!(
            "**** AMDGPU Device Coredump ****\nHWIP: GC[1][0]: v11.0.0.0.0\nIP Type: 0 Ring Name: gfx_0.0.0\n\
             regGRBM_STATUS \t {status:#010x}\nregCP_STALLED_STAT1 \t 0x00004000\nregCP_IB1_BASE_LO \t 0x00002000\n\
             regCP_IB1_BASE_HI \t 0x00008000\n\nmec 0, pipe 1, queue 2\nregCP_HQD_ACTIVE \t 0x00000001\n\
             regCP_HQD_ERROR \t 0x00000400\n"
        )
    };
    let (report, screen) = triage("gfx1100", &[&core(0xa040_0000)]);
    assert_eq!(report["blame"], "shader");
    assert_in_order(&screen, &["SPI, CP", "ME_WAITING_ON_TC_READ_DATA", "0x800000002000", "pipe 1, queue 2"]);
    assert_eq!(triage("gfx1100", &[&core(0xa000_0000)]).0["blame"], "command-stream");
    assert_eq!(triage("gfx1100", &[&core(u32::MAX)]).0["blame"], "hardware");
    let decoded = wavestub(["regs", "decode", "regCP_STALLED_STAT1", "0x4000", "--gfx", "gfx1100"]).success();
    assert_in_order(&decoded, &["ME_WAITING_ON_TC_READ_DATA"]);
}
