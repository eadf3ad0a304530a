//! `--batch`: runs to the end, or to the first fault, with no debugger.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::stdout;
use crate::backend::sim::Simulator;
use crate::model::{Event, Reason, Stop, WaveId, printable};
use crate::sim::{Device, Runtime};
use crate::target::{Execute, Plan, Run};

/// A shorter run shows no progress.
const PROGRESS_AFTER: Duration = Duration::from_secs(1);

pub fn run((device, runtime): (Device, Runtime), history: u64) -> anyhow::Result<ExitCode> {
    let mut simulator = Simulator::new(device, runtime, history)?;
    simulator.stops_at_mismatch = false;
    let fault = run_to_fault(&mut simulator);
    let (device, runtime) = (simulator.device(), &simulator.host);
    log::info!("waves retired {} instructions", device.now());
    let printed = stdout::print_with(|out| runtime.print(device, out)).and(runtime.check_printf_room(device));
    let Some((wave, stop)) = fault? else {
        return printed.map_err(Into::into).and(report_mismatches(&mut simulator));
    };
    let report = device.report(wave, &stop);
    // What a check finds is the result that was asked for, so it goes to standard output if it can.
    if stop.reason != Reason::Check || stdout::print(format!("{report}\n")).is_err() {
        eprintln!("{report}");
    }
    Ok(ExitCode::FAILURE)
}

fn report_mismatches(simulator: &mut Simulator<Runtime>) -> anyhow::Result<ExitCode> {
    let lines = simulator.blame_mismatches()?.into_iter().flat_map(|blame| blame.lines);
    let report = String::from_iter(lines.map(|line| format!("{}\n", printable(&line))));
    if stdout::print(&report).is_err() {
        eprint!("{report}");
    }
    Ok(if report.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_to_fault(simulator: &mut Simulator<Runtime>) -> anyhow::Result<Option<(WaveId, Stop)>> {
    let style =
        ProgressStyle::with_template("{bar:30} {human_pos} of {human_len} workgroups, {msg}, {elapsed}")?;
    let groups = simulator.device().unfinished_groups();
    let progress =
        ProgressBar::new(groups).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    let (started, plan) = (Instant::now(), Plan { step: None, run: Run::All });
    simulator.resume(&plan)?;
    loop {
        for event in simulator.poll()? {
            match event {
                Event::Exited(_) => return Ok(None),
                Event::Stopped(wave, stop) if stop.reason.is_fault() => return Ok(Some((wave, stop))),
                // As with no debugger on hardware, a debug trap is ignored.
                _ => simulator.resume(&plan)?,
            }
        }
        if started.elapsed() > PROGRESS_AFTER {
            progress.set_position(groups - simulator.device().unfinished_groups());
            progress.set_message(format!("{} million instructions", simulator.device().now() / 1_000_000));
        }
    }
}
