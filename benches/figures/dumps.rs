//! How long a large dump takes to open, and in how much memory.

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
        let waves = std::fs::read(repository("tests/fixtures/dumps").join(fixture)).unwrap();
        for megabytes in [10, 100] {
            std::fs::write(&path, waves.repeat(megabytes * 1_000_000 / waves.len())).unwrap();
            let figure = format!("Open and triage {megabytes} MB of {form}");
            let (ours, baseline) = (time(command(WAVESTUB, "triage")), time(command("wc", "-w")));
            report.ratio(&format!("{figure}, against `wc -w`"), "s", ours, baseline, 3.0);
        }
        let peak = peak_megabytes(&command(WAVESTUB, "triage"));
        report.ratio(&format!("Memory for 100 MB of {form}, against its size"), "MB", peak, 100.0, 2.0);
    }
}
