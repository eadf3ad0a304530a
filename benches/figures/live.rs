//! System calls of the live routes, counted in the logs of `--record` over the simulated driver.

use crate::common;
use crate::report::Report;

const STEPS: usize = 20;

/// From attaching to detaching, with gdb running `commands` in between.
fn calls(route: &str, code: &str, waves: usize, commands: &[&str]) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("calls").display().to_string();
    let launch =
        format!("--kernel count --grid {waves} --block 32 --arg zeros:8 --thread-limit 1 --via {route}");
    let args: Vec<&str> = ["run", code, "--record", &log].into_iter().chain(launch.split(' ')).collect();
    let shown = common::scripted_gdb(&args, commands);
    assert!(shown.contains("left behind on the simulated GPU: nothing"), "{shown}");
    std::fs::read_to_string(&log).unwrap().lines().count() - 1
}

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let code = common::compile("tests/it/debugging/kernels.cl", "gfx1030", &["-O1"], folder.path());
    for route in ["debugfs", "kfd"] {
        let [few, many] = [4, 2048].map(|waves| {
            let attach = calls(route, &code, waves, &[]);
            report.count(&format!("System calls to attach to {waves} waves and detach, {route}"), attach);
            let [one, more] =
                [1, 1 + STEPS].map(|steps| calls(route, &code, waves, &[&format!("stepi {steps}")]));
            (more - one) as f64 / STEPS as f64
        });
        report.ratio(
            &format!("System calls of a `stepi` among 2,048 waves, against 4, {route}"),
            "calls",
            many,
            few,
            1.0,
        );
        let vgprs = calls(route, &code, 4, &["p $v0.u"]) - calls(route, &code, 4, &[]);
        report.count(&format!("System calls to read a wave's VGPRs, {route}"), vgprs);
    }
}
