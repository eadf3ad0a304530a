//! The simulator against the same arithmetic on the host, and its memory on a large grid.

use std::path::Path;
use std::process::Command;

use crate::common::{WAVESTUB, compile, repository, run};
use crate::report::{Report, least_of_each, peak_megabytes, seconds};

const ITEMS: usize = 4096;
const ROUNDS: usize = 200_000;
const SIZE: usize = 1024;

fn command(program: impl AsRef<std::ffi::OsStr>, folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).args(arguments.split(' '));
    command
}

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let source = repository("benches/figures/simulator/host.c");
    run(command("gcc", folder, "-O3 -march=native -o host").arg(source).arg("-lm")).success();
    let matrix: Vec<f32> = (0..SIZE * SIZE).map(|at| (at % 101) as f32 / 7.0).collect();
    std::fs::write(folder.join("matrix"), bytemuck::cast_slice(&matrix)).unwrap();

    let (tiles, matrix_bytes) = (SIZE / 16, 4 * SIZE * SIZE);
    let fma_loop = format!(
        "--grid={} --block=256 --arg=zeros:{} --arg=f32:0.75 --arg=i32:{ROUNDS}",
        ITEMS / 256,
        4 * ITEMS
    );
    let matmul = format!(
        "--grid={tiles},{tiles} --block=16,16 --arg=zeros:{matrix_bytes} --arg=file:matrix --arg=file:matrix --arg=i32:{SIZE}"
    );
    let cases = [
        ("FMA loop", "fma_loop", format!("{ITEMS} {ROUNDS}"), fma_loop, 15.0),
        ("Tiled LDS matmul", "matmul", format!("{SIZE} matrix"), matmul, 30.0),
    ];
    let time = |mut command: Command| seconds(|| drop(run(&mut command).success()));
    let code = |gpu| compile("benches/figures/simulator/kernels.cl", gpu, &["-O3"], folder);
    for (figure, kernel, host_arguments, flags, goal) in cases.clone() {
        let host = time(command(folder.join("host"), folder, &format!("{kernel} right {host_arguments}")));
        for gpu in ["gfx900", "gfx942", "gfx1030", "gfx1100"] {
            let mut simulator = command(
                WAVESTUB,
                folder,
                &format!("run --batch --jobs=1 --kernel={kernel} --save=0=out {flags}"),
            );
            simulator.arg(code(gpu));
            report.ratio(
                &format!("{figure}, {gpu}, against gcc -O3 -march=native"),
                "s",
                time(simulator),
                host,
                goal,
            );
            let [out, right] = ["out", "right"].map(|name| std::fs::read(folder.join(name)).unwrap());
            assert!(out == right, "{figure} on {gpu} differs from the host");
        }
    }

    let histogram = "--grid=4096 --block=256 --arg=zeros:1K".into();
    for (figure, kernel, flags, goal) in [
        ("FMA loop", "fma_loop", &cases[0].3, 0.588),
        ("tiled LDS matmul", "matmul", &cases[1].3, 0.588),
        ("workgroups that conflict", "histogram", &histogram, 1.1),
    ] {
        let code = code("gfx1100");
        let [one, two] = least_of_each(|| {
            [1, 2].map(|jobs| {
                time(command(
                    WAVESTUB,
                    folder,
                    &format!("run {code} --batch --jobs={jobs} --kernel={kernel} {flags}"),
                ))
            })
        });
        report.ratio(&format!("Two cores against one, {figure}"), "s", two, one, goal);
    }

    let items = 1 << 24;
    let flags = format!("run --batch --kernel=fill --grid={} --block=256 --arg=zeros:{items}", items / 256);
    let peak = peak_megabytes(command(WAVESTUB, folder, &flags).arg(code("gfx1030")));
    report.ratio(
        "Memory of 16 million work-items, against 100 MB and the buffer",
        "MB",
        peak,
        100.0 + f64::from(items) / 1e6,
        1.0,
    );
}
