//! What reverse execution and `origin` cost.

use std::process::Command;

use crate::common::{Stub, WAVESTUB, compile, run, scripted_gdb};
use crate::report::{Report, least_of_each};

const KERNELS: &str = "benches/figures/simulator/kernels.cl";
const MATMUL: &str = "--kernel=matmul --grid=64,64 --block=16,16 --arg=zeros:4M --arg=zeros:4M --arg=zeros:4M \
                      --arg=i32:1024";
const FMA_LOOP: &str =
    "--kernel=fma_loop --grid=320 --block=256 --arg=zeros:320K --arg=f32:0.75 --arg=i32:10000";
const FILL: &str = "--kernel=fill --grid=65536 --block=256 --arg=zeros:16M";
/// About half of what the FMA loop keeps with no limit.
const SMALL_LIMIT_MIB: u32 = 16;
/// Where `run` puts it.
const FIRST_BUFFER: u64 = 0x1020_0000_0000;

fn arguments<'a>(code: &'a str, flags: &'a str) -> Vec<&'a str> {
    ["run", code].into_iter().chain(flags.split(' ')).collect()
}

/// The flags for a kernel of `origin.cl`.
fn waiting(kernel: &str, grid: u32, block: u32, rounds: u32) -> String {
    format!("--kernel={kernel} --grid={grid} --block={block} --arg=zeros:2M --arg=f32:0.5 --arg=i32:{rounds}")
}

/// The seconds that each command takes in gdb. `kernel_end` holds the last stop.
fn in_gdb<const N: usize>(arguments: &[&str], commands: [&str; N]) -> [f64; N] {
    let timed = commands.map(|command| {
        format!("python import timeit; print('seconds', timeit.timeit(lambda: gdb.execute('{command}'), number=1))")
    });
    let script: Vec<&str> =
        ["break kernel_end"].into_iter().chain(timed.iter().map(String::as_str)).collect();
    let text = scripted_gdb(arguments, &script);
    let mut times = text.lines().filter_map(|line| line.strip_prefix("seconds ")?.parse().ok());
    commands.map(|_| times.next().unwrap_or_else(|| panic!("{text}")))
}

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let code = compile(KERNELS, "gfx1030", &["-O3"], folder.path());
    for (name, flags) in [("tiled matmul", MATMUL), ("FMA loop", FMA_LOOP), ("fill", FILL)] {
        let mut command = Command::new(WAVESTUB);
        let log =
            run(command.args(arguments(&code, flags)).arg("--batch").env("WAVESTUB_LOG", "info")).stderr;
        let instructions: u64 = log.split(' ').find_map(|word| word.parse().ok()).unwrap();
        report.count(&format!("Wave-instructions, {name}"), instructions);

        let [without, with, back] = least_of_each(|| {
            let [without] = in_gdb(&arguments(&code, &format!("{flags} --history=0")), ["continue"]);
            let [with, back] = in_gdb(&arguments(&code, flags), ["continue", "reverse-stepi"]);
            [without, with, back]
        });
        report.ratio(
            &format!("A run in gdb with history against one without, {name}"),
            "s",
            with,
            without,
            1.2,
        );
        if instructions >= 100_000_000 {
            report.ratio(&format!("reverse-stepi at the end against the run, {name}"), "s", back, with, 0.05);
        }
    }

    let origins = compile("benches/figures/origin.cl", "gfx1030", &["-O3"], folder.path());
    for (name, code, flags) in [
        ("tiled matmul", &code, MATMUL.into()),
        ("a register of one busy wave", &origins, waiting("in_register", 1, 32, 30_000_000)),
        ("busy LDS", &origins, waiting("in_lds", 1, 256, 200_000)),
        ("a busy page", &origins, waiting("in_busy_page", 4, 128, 200_000)),
        ("a NaN through every round of a loop", &origins, waiting("nan_in_sum", 1, 32, 30_000_000)),
    ] {
        let origin = format!("monitor origin {FIRST_BUFFER:#x}");
        let [forwards, back] = least_of_each(|| in_gdb(&arguments(code, &flags), ["continue", &origin]));
        report.ratio(&format!("origin against running forwards, {name}"), "s", back, forwards, 2.0);
    }

    let [without, capped] = [0, SMALL_LIMIT_MIB].map(|limit| {
        let stub = Stub::start(arguments(&code, &format!("{FMA_LOOP} --history={limit}M")));
        let status = format!("shell grep VmHWM /proc/{}/status", stub.child.id());
        let text = stub.gdb(&["break kernel_end", "continue", &status]);
        let kibibytes = text.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        kibibytes.unwrap_or_else(|| panic!("{text}")).parse::<f64>().unwrap() / 1024.0
    });
    let figure = format!("Memory that history adds against --history {SMALL_LIMIT_MIB}M, FMA loop");
    report.ratio(&figure, "MiB", capped - without, SMALL_LIMIT_MIB.into(), 1.1);
}
