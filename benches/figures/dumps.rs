//! How long a large dump or log takes to open, and in how much memory.

use std::process::{Command, Stdio};

use crate::common::{WAVESTUB, repository};
use crate::report::{Report, peak_megabytes, seconds};

const FORMS: [(&str, &str); 3] = [
    ("umr table", "umr_table_gfx10.txt"),
    ("umr blocks with VGPRs", "umr_bits_gfx9.txt"),
    ("Debug Agent log", "agent_v2_gfx90a.txt"),
];

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("dump.txt");
    let command = |program: &str, word: &str| {
        let mut command = Command::new(program);
        command.arg(word).arg(&path).stdout(Stdio::null());
        command
    };
    // `wc` is faster where it need not decode characters, so that is the baseline.
    let time =
        |mut command: Command| seconds(|| assert!(command.env("LC_ALL", "C").status().unwrap().success()));
    for (form, fixture) in FORMS {
        let waves = std::fs::read_to_string(repository("tests/fixtures/dumps").join(fixture)).unwrap();
        for megabytes in [10, 100] {
            // Equal copies would be one moment, of which only one is kept. Each gets its own value of M0.
            let copies = (0..megabytes * 1_000_000 / waves.len())
                .map(|copy| waves.replace("80000001", &format!("{copy:08x}")));
            std::fs::write(&path, String::from_iter(copies)).unwrap();
            let figure = format!("Open and triage {megabytes} MB of {form}");
            let (ours, baseline) = (time(command(WAVESTUB, "triage")), time(command("wc", "-w")));
            report.ratio(&format!("{figure}, against `wc -w`"), "s", ours, baseline, 1.5);
        }
        let peak = peak_megabytes(&command(WAVESTUB, "triage"));
        report.ratio(&format!("Memory for 100 MB of {form}, against its size"), "MB", peak, 100.0, 2.0);
    }
    let [small, large] = [100_000, 1_000_000].map(|lines| {
        std::fs::write(&path, String::from_iter((0..lines).map(log_line))).unwrap();
        time(command(WAVESTUB, "triage"))
    });
    report.ratio("Triage a log of 1,000,000 lines, against 100,000", "s", large, small, 12.0);
    report.ratio(
        "Memory for that log, against 100 MB",
        "MB",
        peak_megabytes(&command(WAVESTUB, "triage")),
        100.0,
        1.0,
    );
}

/// The worst case: every line is part of an event. Two GPUs fault on new pages, and are reset now and then.
fn log_line(number: u64) -> String {
    let (fault, gpu) = (number / 8, number % 2);
    let message = match number / 2 % 4 {
        0 => format!("[gfxhub] page fault (src_id:0 ring:24 vmid:{} pasid:32770)", 1 + fault % 8),
        1 => format!(
            "  in page starting at address {:#018x} from client 0x1b (UTCL2)",
            0x8000_0000_0000 + (fault << 12)
        ),
        2 => "GCVM_L2_PROTECTION_FAULT_STATUS:0x00301031".into(),
        _ if fault % 1000 == 999 => "GPU reset(1) succeeded!".into(),
        _ => "\t Faulty UTCL2 client ID: TCP (0x8)".into(),
    };
    format!("[{:5}.{:06}] amdgpu 0000:0{gpu}:00.0: amdgpu: {message}\n", number / 1000, number % 1000 * 1000)
}
