//! Log lines as their programs print them, and how they become incidents.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::analysis::triage::triage;
use crate::model::EventKind::{self, *};

#[test]
fn a_carriage_return_ends_a_line() {
    let log = "started.\nFeb 09 23:39:51 box kernel: amdgpu: GPU reset begin!\n";
    let report = |text: &str| triage(&mut parse(text)).unwrap().json();
    assert!(report(log).contains("Feb 09 23:39:51"));
    assert_eq!(report(&log.replace('\n', "\r")), report(log));
}

#[test]
fn an_incident_holds_together_over_midnight_and_until_a_process_hears_of_it() {
    let fault = "amdgpu: [gfxhub] page fault (src_id:0 ring:24 vmid:3 pasid:1)";
    let incidents = |lines: &[(&str, &str)]| {
        let log = String::from_iter(lines.iter().map(|(time, line)| format!("{time} box kernel: {line}\n")));
        let report: serde_json::Value =
            serde_json::from_str(&triage(&mut parse(&log)).unwrap().json()).unwrap();
        report["events"].as_array().unwrap().last().unwrap()["incident"].clone()
    };
    for (eve, day, count) in [
        ("Feb 28", "Mar 01", 1),
        ("Feb 28", "Feb 29", 1),
        ("Feb 29", "Mar 01", 1),
        ("Dec 31", "Jan 01", 1),
        ("Dec 30", "Jan 01", 2),
    ] {
        let times = [format!("{eve} 23:59:55"), format!("{day} 00:00:05")];
        assert_eq!(
            incidents(&[(&times[0], fault), (&times[1], "amdgpu: ring gfx timeout, signaled seq=1")]),
            count,
            "{eve}"
        );
    }
    let late = ("May 04 11:00:00", "*ERROR* Failed to initialize parser -125!");
    assert_eq!(
        incidents(&[("May 04 10:00:00", fault), ("May 04 10:00:10", "amdgpu: GPU reset begin!"), late]),
        1
    );
    assert_eq!(incidents(&[("May 04 10:00:00", fault), late]), 2);
}

#[test]
fn each_kind_of_line() {
    for (line, kind, text) in [
        (
            "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring sdma0 timeout, signaled seq=1",
            Timeout,
            "ring sdma0",
        ),
        ("amdgpu: ring gfx_0.0.0 timeout, but soft recovered", SoftRecovery, "ring gfx_0.0.0"),
        ("amdgpu: GPU reset begin!. Source:  1", Reset, "reset the GPU"),
        ("amdgpu: Ring comp_1.0.0 reset succeeded", Recovered, "comp_1.0.0"),
        ("amdgpu: GPU reset(2) failed", ResetFailed, "failed"),
        ("*ERROR* Illegal register access in command stream", BadCommand, "register access"),
        ("*ERROR* Illegal instruction in SDMA command stream", BadCommand, "SDMA"),
        (
            "amdgpu: MES failed to respond to msg=REMOVE_QUEUE",
            DriverError,
            "stopped responding to REMOVE_QUEUE",
        ),
        ("amdgpu: MES(1) failed to respond to msg=SUSPEND", DriverError, "stopped responding"),
        ("*ERROR* MES failed to response msg=3", DriverError, "stopped responding"),
        ("amdgpu: SMU: I'm not done with your previous command: SMN", DriverError, "SMU"),
        ("amdgpu: Queue preemption failed for queue with doorbell_id: 80004008", QueueHang, "preempted"),
        (
            "amdgpu: socket: 0, die: 1, 2 new uncorrectable hardware errors detected in umc block",
            HardwareError,
            "umc",
        ),
        ("amdgpu: 3 correctable hardware errors detected in gfx block", Note, "corrected"),
        ("amdgpu: device lost from bus!", HardwareError, "bus"),
        ("sq_intr: error, detail 0x00000000, type 2, sh 0, priv 1, wave_id 3", MemoryViolation, "violation"),
        ("sq_intr: error, se 0, data 0x0, sh 0, priv 0, cu_id 1, err_type 1", IllegalInstruction, "illegal"),
        ("[gfxhub] VMC page fault (src_id:0 ring:24 vmid:3 pasid:1)", PageFault, "VMID 3"),
        ("HW Exception by GPU node-2 (Agent handle: 0x5000) reason :GPU Hang", ContextLost, "GPU Hang"),
        (
            "Memory access fault by GPU node-1 (Agent handle: 0x1) on address (nil). Reason: Unknown.",
            PageFault,
            "at 0x0",
        ),
        (
            "Memory access fault by GPU node-1 on address 0x7000(may not be exact address). Reason: Unknown.",
            PageFault,
            "0x7000",
        ),
        (
            "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x1000. Reason: DRAM ECC failure.",
            HardwareError,
            "ECC",
        ),
        (
            "Memory Fault Error [host: a, GPU index: 0, faulting addr: 0x7000, kernel: _Z5scalePf]",
            PageFault,
            "scale(float*)",
        ),
        (
            "aborting with error : HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION: The agent",
            IllegalInstruction,
            "HSA_STATUS",
        ),
        ("aborting with error : HSA_STATUS_ERROR_INVALID_PACKET_FORMAT: The AQL", BadCommand, "launch"),
        ("a.hip:3: void k(): Device-side assertion `i < n' failed.", Trap, "`i < n`"),
        (
            "OFFLOAD ERROR: Memory access fault by GPU 8 (agent 0x5e) at virtual address 0x206000. Reasons: Unknown (0)",
            PageFault,
            "0x206000: Unknown",
        ),
        ("RuntimeError: MMU fault: 0x7C41B3A2F000 | NotPresent=1 ReadOnly=0", PageFault, "0x7c41b3a2f000"),
        (
            "am 0000:03:00.0: GCVM_L2_PROTECTION_FAULT_STATUS: {'more_faults': 1, 'cid': 8, 'rw': 1, 'vmid': 0} 0x2000",
            PageFault,
            "0x2000",
        ),
        ("am 0000:03:00.0: sq_intr: error (MEMVIOL)", MemoryViolation, "violation"),
        ("HW fault: reset_type=0 reset_cause=1 memory_lost=1", HardwareError, "ECC"),
        (
            "amdgpu: The CS has cancelled because the context is lost. This context is guilty of a soft recovery.",
            Guilty,
            "soft",
        ),
        (
            "radv/amdgpu: The CS has been cancelled because the context is lost. This context is innocent.",
            Innocent,
            "innocent",
        ),
        (
            "radv: GPU hang report will be saved to '/tmp/radv_dumps_1_2025.01.01'!",
            Saved,
            "radv_dumps_1_2025.01.01",
        ),
    ] {
        let dump = parse(&format!("{line}\n"));
        let first = dump.events().next();
        assert!(
            first.is_some_and(|event| event.kind == kind && event.text.contains(text)),
            "{line}: {first:?}"
        );
    }
}

#[test]
fn only_the_last_launch_before_the_trouble_is_kept() {
    let log = ["first", "second"]
        .map(|name| format!(":3:rocvirtual.cpp :3056: 1 us:  ShaderName : {name}\n"))
        .concat();
    let dump = parse(&(log + "HSA_STATUS_ERROR_EXCEPTION\nShaderName : third\n"));
    assert_eq!(Vec::from_iter(dump.events().map(|event| event.kind)), [Note, Trap]);
    assert!(dump.says("launched was second"));
}

#[test]
fn the_fault_of_a_rerun_is_an_incident_of_its_own() {
    let fault = |seconds: u32, pid: u32| {
        let process = format!("in process app pid {pid} thread app pid {pid}");
        let address = format!("in page starting at address {:#018x} from client 0x1b (UTCL2)", pid << 12);
        ["[gfxhub] page fault (src_id:0 ring:24 vmid:3 pasid:1)", &process, &address]
            .map(|text| format!("[{seconds}.000000] amdgpu 0000:03:00.0: amdgpu: {text}\n"))
            .concat()
    };
    assert_eq!(
        incidents(&(fault(500, 900) + &fault(560, 950))),
        [(false, vec![PageFault]), (true, vec![PageFault])]
    );
    assert_eq!(incidents(&(fault(500, 900) + &fault(501, 950))).len(), 1);
}

/// For each incident: whether it is current, and its kinds of event.
fn incidents(log: &str) -> Vec<(bool, Vec<EventKind>)> {
    let incidents = parse(log).evidence.incidents.into_iter();
    incidents.map(|it| (it.current, it.events.iter().map(|event| event.kind).collect())).collect()
}

#[test]
fn incidents_end_at_a_reset_a_pause_or_a_boot() {
    let line = |time: &str, text: &str| format!("{time} amdgpu 0000:03:00.0: amdgpu: {text}\n");
    let hang = |time| line(time, "ring gfx timeout, signaled seq=1") + &line(time, "GPU reset begin!");
    let (old, new) = ((false, vec![Timeout, Reset]), (true, vec![Timeout, Reset]));
    for (first, second) in [
        ("[10.0]", "[500.0]"),
        ("[10.0]", "[30.0]"),
        ("[9000.0]", "[40.0]"),
        ("Dec 31 10:00:00", "Jan 02 09:00:00"),
        ("", ""),
    ] {
        let log = hang(first).replace("gfx", "old")
            + &line(first, "GPU reset begin!")
            + &hang(second)
            + &line(second, "VRAM is lost due to GPU reset!");
        let found = incidents(&log);
        assert_eq!((found.len(), &found[0], found[1].0), (2, &old, true), "{log}");
        assert_eq!(parse(&log).evidence.incidents[1].ring(), Some("gfx"), "{log}");
    }
    let recovered = hang("[10.0]")
        + &line("[11.0]", "GPU reset(1) succeeded!")
        + &line("[11.1]", "Failed to initialize parser -125!");
    assert_eq!(
        incidents(&(recovered + &hang("[12.0]"))),
        [(false, vec![Timeout, Reset, Recovered, ContextLost]), new.clone()]
    );
    let later_note = hang("[10.0]") + &line("[900.0]", "Runlist is getting oversubscribed.");
    assert_eq!(incidents(&later_note), [new, (false, vec![Note])]);
}

#[test]
fn times_are_compared_across_boots_zones_and_months() {
    let log = |first: &str, between: &str, second: &str| {
        format!(
            "{first} amdgpu: sq_intr: error, detail 0x0, type 2\n{between}{second} amdgpu: ring gfx timeout\n"
        )
    };
    let boot = "[    3.0] [drm] amdgpu kernel modesetting enabled.\n";
    for (first, between, second, count) in [
        ("[40.0]", "", "[50.0]", 1),
        ("[40.0]", boot, "[50.0]", 2),
        ("[50.0]", boot, "[40.0]", 2),
        ("[50.0]", "-- Boot 6c1fe2 --\n", "[40.0]", 2),
        ("2025-02-28T23:59:55", "", "2025-03-01T00:00:05", 1),
        ("2024-02-28T23:59:55", "", "2024-03-01T00:00:05", 2),
        ("2025-10-26T02:59:55+02:00", "", "2025-10-26T02:00:05+01:00", 1),
        ("2025-10-26T02:30:00+0200", "", "2025-10-26T02:30:10+0100", 2),
        ("[Mar 4 21:30]", "", "[  +9.000000]", 1),
        ("[Mar 4 21:30]", "", "[Mar 4 23:10]", 2),
    ] {
        let dump = parse(&log(first, between, second));
        assert_eq!(dump.evidence.incidents.len(), count, "{first} {between} {second}");
        assert_eq!(Vec::from_iter(dump.events().map(|event| event.kind)), [MemoryViolation, Timeout]);
    }
    assert!(
        parse(&log("2025-10-26T02:59:55+02:00", "", "2025-10-26T02:00:05+01:00"))
            .events()
            .any(|event| event.time.as_deref() == Some("2025-10-26 02:00:05"))
    );
}

#[test]
fn causes_keep_their_effects_and_only_those() {
    let fault = "amdgpu: [gfxhub] page fault (src_id:0 ring:24 vmid:3 pasid:1, for process app pid 11 thread";
    let timeout = |pid| format!("amdgpu: ring gfx timeout, signaled\n@ Process app pid {pid} thread");
    let (soft, reset) =
        ("ring gfx timeout, but soft recovered", "GPU reset begin!\n@ GPU reset(1) succeeded!");
    let (own, other) = (&*timeout(11), &*timeout(22));
    let saved = "Check your /sys/class/drm/card1/device/devcoredump/data";
    type Lines<'a> = &'a [(&'a str, &'a str)];
    let logs: [(Lines, &[EventKind]); 10] = [
        (&[("[10.0]", fault), ("[20.0]", soft), ("[30.0]", own)], &[PageFault, SoftRecovery, Timeout]),
        (&[("[10.0]", fault), ("[20.0]", soft), ("[30.0]", other)], &[Timeout]),
        (&[("[10.0]", fault), ("[20.0]", other)], &[PageFault, Timeout]),
        (&[("[10.0]", fault), ("[99.0]", other)], &[Timeout]),
        (&[("[10.0]", reset), ("[11.0]", "IB test failed on gfx")], &[Reset, Recovered, DriverError]),
        (&[("[10.0]", reset), ("[20.0]", saved), ("[20.0]", own)], &[Saved, Timeout]),
        (&[("Mar 1 10:00:00 kernel: [50.0]", fault), ("Mar 6 10:00:00 kernel: [60.0]", own)], &[Timeout]),
        (&[("Mar 1 10:00:00", fault), ("", "-- Boot 5e1f --"), ("Mar 1 10:00:40", own)], &[Timeout]),
        (&[("Sep 30 10:00:00", fault), ("Okt 01 09:00:00", own)], &[Timeout]),
        (
            &[("[Mar14 10:00]", "usb"), ("[ +1.0]", fault), ("[Mar14 21:30]", "usb"), ("[ +1.0]", own)],
            &[Timeout],
        ),
    ];
    for (lines, current) in logs {
        let log =
            String::from_iter(lines.iter().map(|(time, text)| format!("@ {text}\n").replace('@', time)));
        let found = Vec::from_iter(incidents(&log).into_iter().filter(|(current, _)| *current));
        assert_eq!(found, [(true, current.to_vec())], "{log}");
    }
    let two_gpus =
        format!("[90.0] 0000:03:00.0: {fault}\n-- Reboot --\n[40.0] 0000:04:00.0: ring gfx timeout\n");
    assert_eq!(incidents(&two_gpus), [(false, vec![PageFault]), (true, vec![Timeout])]);
}

#[test]
fn a_process_s_report_picks_its_incident() {
    let fault = |time, page: u64| {
        format!(
            "[{time}.0] amdgpu 0000:03:00.0: amdgpu:   in page starting at address {page:#018x} from client 0x1b\n"
        )
    };
    let log = fault(100, 0x7f00_0000_1000) + &fault(900, 0x7f00_0000_9000);
    let runtime =
        "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7f0000001000. Reason: Unknown.\n";
    assert_eq!(incidents(&(log + runtime)), [(true, vec![PageFault, PageFault]), (false, vec![PageFault])]);
}

/// The lines of one GPU's log, each with its second. `steps` are what happens, and the pause before each.
fn gpu_log(gpu: u64, steps: &[(u8, u64)]) -> Vec<(u64, String)> {
    let (mut second, mut lines) = (0, Vec::new());
    for (number, &(what, pause)) in (1_u64..).zip(steps) {
        second += [1, 10, 600][pause as usize];
        let (vmid, pid) = (1 + (number + 5 * gpu) % 15, 1000 * gpu + number);
        let process = format!(" Process app{gpu} pid {pid} thread app pid {pid}");
        let messages = match what {
            0 | 1 => vec![
                format!("[gfxhub] page fault (src_id:0 ring:24 vmid:{vmid} pasid:32770)"),
                process,
                format!(
                    "  in page starting at address {:#018x} from client 0x1b (UTCL2)",
                    0x8000 << 32 | gpu << 24 | number << 12
                ),
                format!(
                    "GCVM_L2_PROTECTION_FAULT_STATUS:{:#010x}",
                    vmid << 20 | u64::from(what) << 18 | 0x1031
                ),
                "\t Faulty UTCL2 client ID: TCP (0x8)".into(),
            ],
            2 => vec![format!("ring comp_1.{gpu}.0 timeout, signaled seq=1, emitted seq=2"), process],
            3 => vec!["GPU reset begin!".into(), "GPU reset(1) succeeded!".into()],
            _ => vec!["qcm fence wait loop timeout expired".into(), "GPU reset begin!".into()],
        };
        lines.extend(
            messages.iter().map(|message| (second, format!("amdgpu 0000:0{gpu}:00.0: amdgpu: {message}"))),
        );
    }
    lines
}

fn report<'a>(lines: impl Iterator<Item = &'a (u64, String)>, stamp: fn(u64) -> String) -> String {
    let log = String::from_iter(lines.map(|(second, line)| format!("{}{line}\n", stamp(*second))));
    triage(&mut parse(&log)).unwrap().json()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn neither_interleaving_nor_reversing_changes_a_finding(
        steps in prop::array::uniform2(prop::collection::vec((0..5_u8, 0..3_u64), 1..7)),
        turns in prop::collection::vec(any::<bool>(), 64),
    ) {
        let logs = [gpu_log(1, &steps[0]), gpu_log(2, &steps[1])];
        let (mut rest, mut mixed) = (logs.each_ref().map(|log| log.iter()), Vec::new());
        mixed.extend(turns.iter().filter_map(|&turn| rest[usize::from(turn)].next()));
        mixed.extend(rest.into_iter().flatten());
        let stamps: [fn(u64) -> String; 3] = [
            |second| format!("[{second:5}.000000] "),
            |second| format!("Mar 04 {:02}:{:02}:{:02} box kernel: ", second / 3600, second / 60 % 60, second % 60),
            |_| String::new(),
        ];
        for stamp in stamps {
            let expected = report(logs.iter().flatten(), stamp);
            prop_assert_eq!(&report(mixed.iter().copied(), stamp), &expected);
            if !stamp(0).is_empty() {
                prop_assert_eq!(&report(mixed.iter().rev().copied(), stamp), &expected);
            }
            // Each fault keeps its own VMID, status and process.
            let events = serde_json::from_str::<serde_json::Value>(&expected).unwrap()["events"].take();
            for event in events.as_array().unwrap().iter().filter(|event| event["kind"] == "page-fault") {
                let [address, status] = ["address", "status"].map(|key| crate::model::parse_number(event["fault"][key].as_str().unwrap()).unwrap());
                prop_assert_eq!(event["fault"]["vmid"].as_u64(), Some(status >> 20));
                prop_assert_eq!(event["pid"].as_u64(), Some(1000 * (address >> 24 & 0xf) + (address >> 12 & 0xfff)));
            }
        }
    }

    #[test]
    fn no_mixture_of_phrases_panics(picks in prop::collection::vec(any::<(prop::sample::Index, u8, u8)>(), 1..40)) {
        const VALUES: [&str; 8] = ["0", "0x1000", "0xffffffffffffffff", "99999999999999999999", "é", "", "[4294967295.9]", "99:99:99"];
        let table = Vec::from_iter(include_str!("../../../../regdb/phrases.txt").lines().filter_map(|row| row.splitn(3, '|').nth(2)));
        let mut text = String::new();
        for (row, value, prefix) in picks {
            let pieces = Vec::from_iter(row.get(&table).split(['{', '}']).step_by(2));
            let line = pieces.join(VALUES[usize::from(value) % 8]).replace(['<', '>'], "");
            text += &format!("{} {line}\n", VALUES[usize::from(prefix) % 8]);
        }
        if let Ok(mut dump) = Dump::parse(text.as_bytes()) {
            triage(&mut dump).unwrap().to_string();
        }
    }
}
