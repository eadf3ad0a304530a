//! Counts system calls in logs of `--record`.

use crate::common::{Stub, compile};

pub struct Calls {
    /// Until the stub listens.
    pub attach: usize,
    /// The mean for a `stepi` of gdb's after the first, with all that gdb reads.
    pub step: f64,
}

pub fn count(waves: usize, steps: usize) -> Calls {
    let folder = tempfile::tempdir().unwrap();
    let code = compile("tests/it/kfd/kernels.cl", "gfx900", &["-O1"], folder.path());
    let log = folder.path().join("log").display().to_string();
    let launch = format!("--via=kfd --kernel=churn --arg=zeros:655360 --arg=i32:2 --grid={waves} --block=64");
    let stub = Stub::start(["run", &code, "--record", &log].into_iter().chain(launch.split(' ')));
    let attach = std::fs::read_to_string(&log).unwrap().lines().skip(1).count();
    let count = format!("python print('calls', sum(1 for _ in open('{log}')))");
    let text = stub.gdb(&["stepi", &count, &format!("stepi {steps}"), &count, "kill"]);
    let counts: Vec<f64> =
        text.lines().filter_map(|line| line.strip_prefix("calls ")?.parse().ok()).collect();
    let [before, after] = counts.try_into().expect(&text);
    Calls { attach, step: (after - before) / steps as f64 }
}
