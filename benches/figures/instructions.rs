//! The simulator on each class of instructions: against the host's own code, and against f32 arithmetic.

use std::process::Command;

use crate::common::{WAVESTUB, compile, repository, run};
use crate::report::{Report, seconds};

const SOURCE: &str = "benches/figures/simulator/classes.cl";
const ITEMS: usize = 16_384;

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let (host, table) = (folder.path().join("host"), folder.path().join("table"));
    run(Command::new("clang-19")
        .args(["-x", "c", "-std=c23", "-O3", "-march=native", "-o"])
        .arg(&host)
        .arg(repository(SOURCE)))
    .success();
    std::fs::write(&table, vec![1; 4 << 22]).unwrap();
    let [plain, flushing] = [&["-O2"][..], &["-O2", "-cl-denorms-are-zero"]]
        .map(|flags| compile(SOURCE, "gfx1100", flags, folder.path()));
    let time = |command: &mut Command| seconds(|| drop(run(command).success()));
    let simulate = |code: &str, kernel: &str, rounds: u32| {
        let flags = format!("--batch --jobs=1 --kernel={kernel} --grid={} --block=256", ITEMS / 256);
        let arguments = [format!("--arg=file:{}", table.display()), format!("--arg=i32:{rounds}")];
        time(Command::new(WAVESTUB).args(["run", code]).args(flags.split(' ')).args(arguments))
    };

    for (figure, kernel, rounds) in [
        ("Integer arithmetic", "integers", 20_000),
        ("Float division", "division", 4000),
        ("Divergent loops", "divergence", 200),
        ("Gathers", "gathers", 2000),
        ("Atomics", "atomics", 4000),
        ("An indexed private array", "arrays", 4000),
    ] {
        let native = time(Command::new(&host).args([kernel, &ITEMS.to_string(), &rounds.to_string()]));
        report.ratio(
            &format!("{figure}, against clang -O3 -march=native"),
            "s",
            simulate(&plain, kernel, rounds),
            native,
            6.0,
        );
    }

    let singles = simulate(&plain, "singles", 10_000);
    for (figure, code, kernel, goal) in [
        ("f16", &plain, "halves", 6.0),
        ("bf16, which gfx1100 computes in f32 and rounds with integer instructions", &plain, "brains", 20.0),
        ("Flushed denormals", &flushing, "singles", 3.0),
        ("Conversions", &plain, "conversions", 6.0),
        ("WMMA", &plain, "matrices", 3.0),
    ] {
        report.ratio(
            &format!("{figure}, against f32 FMAs"),
            "s",
            simulate(code, kernel, 10_000),
            singles,
            goal,
        );
    }
}
