//! What `--check` costs, at two sizes of each kernel.

use std::process::Command;

use crate::common::{WAVESTUB, compile, run};
use crate::report::{Report, least_of_each, peak_megabytes};

/// A kernel's flags, and the MB that it touches, for a size.
type Launch = fn(u32) -> (String, f64);

const KERNELS: [(&str, Launch); 3] = [
    ("tiled matmul", |size| {
        let (rows, bytes) = (6 * size, 6 * size * 16 * 4096);
        let buffers = format!("--arg=zeros:{bytes} --arg=zeros:{bytes} --arg=zeros:4M --arg=i32:1024");
        (
            format!("--kernel=matmul --grid=64,{rows} --block=16,16 {buffers}"),
            f64::from(2 * bytes + (4 << 20)) / 1e6,
        )
    }),
    ("FMA loop", |size| {
        let (groups, bytes) = (64 * size, 64 * size * 1024);
        let flags = format!(
            "--kernel=fma_loop --grid={groups} --block=256 --arg=zeros:{bytes} --arg=f32:0.75 --arg=i32:10000"
        );
        (flags, f64::from(bytes) / 1e6)
    }),
    ("fill", |size| {
        let (groups, bytes) = (16384 * size, 16384 * size * 256);
        (format!("--kernel=fill --grid={groups} --block=256 --arg=zeros:{bytes}"), f64::from(bytes) / 1e6)
    }),
];

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let code = compile("benches/figures/simulator/kernels.cl", "gfx1030", &["-O3", "-g"], folder.path());
    for (name, launch) in KERNELS {
        let [small, large] = [(1, "small"), (10, "ten times that")].map(|(size, label)| {
            let (flags, touched) = launch(size);
            let mut commands = [None, Some("--check")].map(|check| {
                let mut command = Command::new(WAVESTUB);
                command.args(["run", &code, "--batch"]).args(flags.split(' ')).args(check);
                command
            });
            let [plain, checked] = least_of_each(|| {
                commands.each_mut().map(|command| {
                    let start = std::time::Instant::now();
                    run(command).success();
                    start.elapsed().as_secs_f64()
                })
            });
            report.ratio(&format!("--check against a plain run, {name}, {label}"), "s", checked, plain, 5.0);
            // The FMA loop touches less than its waves' registers take.
            if touched > 1.0 {
                let added = peak_megabytes(&commands[1]) - peak_megabytes(&commands[0]);
                report.ratio(
                    &format!("Memory that --check adds against that touched, {name}, {label}"),
                    "MB",
                    added,
                    touched,
                    3.0,
                );
            }
            checked
        });
        report.ratio(&format!("--check at ten times the size, {name}"), "s", large, small, 11.0);
    }
}
