//! `exec` against `run` and against PoCL, and what it costs while nothing happens.
//!
//! It needs Debian's `hipcc`, `pocl-opencl-icd` and `ocl-icd-opencl-dev`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::common::{Capture, Stub, WAVESTUB, poll, repository, run, spawn, wait};
use crate::report::{Report, least, least_of_each, peak_megabytes, seconds};

const ROUNDS: u32 = 5_000;
const REST: Duration = Duration::from_secs(3);

fn exec(program: &Path, arguments: &str) -> Command {
    let mut command = Command::new(WAVESTUB);
    command.args(["exec", "--"]).arg(program).args(arguments.split(' '));
    command
}

/// The seconds that a program has measured itself, without its start.
fn own_time(command: &mut Command) -> f64 {
    run(command).success().trim().parse().unwrap()
}

/// The share of a core that a process uses, in per cent.
fn load(pid: u32) -> f64 {
    let nanoseconds = || {
        let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let times =
            tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("schedstat")).unwrap());
        times.map(|text| text.split(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    let start = nanoseconds();
    std::thread::sleep(REST);
    100.0 * (nanoseconds() - start) / REST.as_nanos() as f64
}

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let [work, pocl] = ["work", "launches"].map(|name| folder.path().join(name));
    let source = |name| repository("benches/figures/programs").join(name);
    run(Command::new("hipcc")
        .args(["-O2", "--offload-arch=gfx1030", "-o"])
        .arg(&work)
        .arg(source("work.hip")))
    .success();
    run(Command::new("gcc").arg("-o").arg(&pocl).arg(source("launches.c")).arg("-lOpenCL")).success();

    for (jobs, cores) in [(&["--jobs=1"][..], "one core"), (&[], "every core")] {
        let [mut whole, mut alone] = ["exec", "run"].map(|verb| {
            let mut command = Command::new(WAVESTUB);
            command.arg(verb).args(jobs).arg(&work);
            command
        });
        whole.args(["long", &ROUNDS.to_string()]);
        alone.args(["--batch", "--kernel=iterate", "--grid=16", "--block=256", "--arg=zeros:16384"]);
        alone.arg(format!("--arg=i32:{ROUNDS}"));
        let (whole, alone) = (least(|| own_time(&mut whole)), seconds(|| drop(run(&mut alone).success())));
        report.ratio(
            &format!("A long kernel under `exec` on {cores}, against `run`"),
            "s",
            whole,
            alone,
            1.2,
        );
    }

    let [ours, theirs] = least_of_each(|| {
        [own_time(&mut exec(&work, "launches 10000")), own_time(Command::new(&pocl).arg("10000"))]
    });
    report.ratio("10,000 tiny launches, against PoCL", "s", ours, theirs, 3.0);

    let [large, small] =
        ["allocate 12", "allocate 0"].map(|arguments| peak_megabytes(&exec(&work, arguments)));
    report.ratio("Memory with 12 GiB allocated and one word used, against none", "MB", large, small, 1.1);

    // wavestub is the parent of the shell's parent, which is the keeper.
    let mut capturing = Command::new(WAVESTUB);
    capturing.args([
        "exec",
        "--gfx=gfx1030",
        &format!("--capture=increment={}", folder.path().join("launch").display()),
    ]);
    let script = r#""$0" noise 1024 >/dev/null && grep VmHWM /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status"#;
    let peak = run(capturing.args(["sh", "-c", script]).arg(&work)).success();
    let kilobytes: f64 = peak.split_whitespace().nth(1).unwrap().parse().unwrap();
    report.ratio(
        "wavestub's memory as it captures 1 GiB of noise, against 200 MB",
        "MB",
        kilobytes / 1e3,
        200.0,
        1.0,
    );

    let output = Capture::new();
    let mut sleeper = spawn(exec(&work, &format!("sleep {}", REST.as_secs() + 2)).stdout(output.stream()));
    poll(|| output.text().contains("asleep").then_some(())).unwrap();
    report.ratio("CPU while the program sleeps, against a core", "%", load(sleeper.id()), 100.0, 0.05);
    assert_eq!(wait(&mut sleeper), 0);

    let stub = Stub::start(["exec", "--listen", "127.0.0.1:0", "--", work.to_str().unwrap(), "sleep", "0"]);
    report.ratio(
        "CPU while the program is stopped, against a core",
        "%",
        load(stub.child.id()),
        100.0,
        0.001,
    );
}
