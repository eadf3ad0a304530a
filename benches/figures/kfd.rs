//! System calls of the KFD route, over the simulated driver. They are counted in logs of `--record`.

use crate::common::{Stub, compile};
use crate::report::Report;

const STEPS: usize = 40;

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let code = compile("tests/kfd/kernels.cl", "gfx900", &["-O0"], folder.path());
    let calls = |waves: usize, steps: usize| {
        let log = folder.path().join(format!("{waves}-{steps}.log")).display().to_string();
        let launch =
            format!("--via=kfd --kernel=churn --arg=zeros:655360 --arg=i32:2 --grid={waves} --block=64");
        let stub = Stub::start(["run", &code, "--record", &log].into_iter().chain(launch.split(' ')));
        // The log is written call by call, so gdb can count it before it leaves.
        let count = format!("python print('calls', sum(1 for _ in open('{log}')) - 1)");
        let text = stub.gdb(&[&count, "stepi", &count, &format!("stepi {steps}"), &count, "kill"]);
        let counts = text.lines().filter_map(|line| line.strip_prefix("calls ")?.parse().ok());
        let [attached, before, after]: [f64; 3] = counts.collect::<Vec<_>>().try_into().expect(&text);
        (attached, (after - before) / steps as f64)
    };
    let (few, many) = (calls(4, STEPS), calls(2560, STEPS));
    report.count(
        "KFD: system calls to attach and connect gdb, with 4 and 2,560 waves",
        format!("{} and {}", few.0, many.0),
    );
    report.ratio("KFD: system calls of a `stepi` with 2,560 waves, against 4", "calls", many.1, few.1, 1.0);
}
