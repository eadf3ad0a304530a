//! Measuring, and the table of results.

use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};

/// A Markdown table, printed row by row.
pub struct Report;

impl Report {
    pub fn new() -> Self {
        println!("| Figure | Measured | Baseline | Ratio | Goal |\n|---|---|---|---|---|");
        Self
    }

    /// The goal is the highest ratio of `measured` to `baseline` that we accept.
    pub fn ratio(&mut self, figure: &str, unit: &str, measured: f64, baseline: f64, goal: f64) {
        let ratio = measured / baseline;
        let verdict = if ratio <= goal { "" } else { ", missed" };
        println!(
            "| {figure} | {measured:.3} {unit} | {baseline:.3} {unit} | {ratio:.3} | at most {goal}{verdict} |"
        );
    }

    /// A figure that is a count.
    pub fn count(&mut self, figure: &str, value: impl std::fmt::Display) {
        println!("| {figure} | {value} | | | |");
    }
}

/// The least wall time of three runs, in seconds.
pub fn seconds(mut work: impl FnMut()) -> f64 {
    least(|| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    })
}

/// The least of three measurements.
pub fn least(mut measure: impl FnMut() -> f64) -> f64 {
    least_of_each(|| [measure()])[0]
}

/// The same for figures that are measured by turns, so that a slow spell of the machine meets them all.
pub fn least_of_each<const N: usize>(mut measure: impl FnMut() -> [f64; N]) -> [f64; N] {
    let runs = [(); 3].map(|()| measure());
    std::array::from_fn(|index| runs.iter().map(|run| run[index]).fold(f64::INFINITY, f64::min))
}

/// The peak resident memory of a command that must succeed, in MB.
pub fn peak_megabytes(command: &Command) -> f64 {
    let mut probe = Command::new(std::env::current_exe().unwrap());
    probe.arg(PROBE).arg(command.get_program()).args(command.get_args());
    crate::common::run(&mut probe).success().trim().parse().unwrap()
}

const PROBE: &str = "--peak-of";

/// The kernel keeps one peak for all of a process's children, so each command gets a parent of its own.
pub fn act_as_probe() {
    let mut args = std::env::args().skip(1);
    if args.next().as_deref() == Some(PROBE) {
        assert!(
            Command::new(args.next().unwrap()).args(args).stdout(Stdio::null()).status().unwrap().success()
        );
        println!("{}", getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() as f64 * 1024.0 / 1e6);
        std::process::exit(0);
    }
}
