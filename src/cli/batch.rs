//! `--batch`: runs to the end, or to the first fault, with no debugger.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::stdout;
use crate::backend::sim::Simulator;
use crate::model::{Event, Reason, Scalar, Stop, WaveId};
use crate::sim::Machine;
use crate::target::{Execute, Inspect, Plan, Run};

/// A shorter run shows no progress.
const PROGRESS_AFTER: Duration = Duration::from_secs(1);

pub fn run(machine: Machine) -> anyhow::Result<ExitCode> {
    let mut simulator = Simulator::new(machine, 0);
    let fault = run_to_fault(&mut simulator);
    log::info!("waves retired {} instructions", simulator.machine.now());
    let printed = stdout::print(simulator.machine.printed());
    let Some((wave, stop)) = fault? else { return Ok(printed.map(|()| ExitCode::SUCCESS)?) };
    let report = report(&mut simulator, wave, &stop)?;
    // What a check finds is the result that was asked for, so it goes to standard output if it can.
    if stop.reason != Reason::Check || stdout::print(format!("{report}\n")).is_err() {
        eprintln!("{report}");
    }
    Ok(ExitCode::FAILURE)
}

fn run_to_fault(simulator: &mut Simulator) -> anyhow::Result<Option<(WaveId, Stop)>> {
    let style =
        ProgressStyle::with_template("{bar:30} {human_pos} of {human_len} workgroups, {msg}, {elapsed}")?;
    let progress = ProgressBar::new(simulator.machine.dispatcher.groups.into())
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear);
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
            progress.set_position(simulator.machine.ended_groups().into());
            progress.set_message(format!("{} million instructions", simulator.machine.now() / 1_000_000));
        }
    }
}

fn report(simulator: &mut Simulator, wave: WaveId, stop: &Stop) -> anyhow::Result<String> {
    let pc = stop.instruction.or(simulator.scalar(wave, Scalar::Pc)?).unwrap_or_default();
    let machine = &simulator.machine;
    let signal = match stop.reason {
        Reason::MemoryViolation => "SIGSEGV, ",
        Reason::IllegalInstruction => "SIGILL, ",
        Reason::FloatException => "SIGFPE, ",
        Reason::Assert => "SIGABRT, ",
        _ => "",
    };
    let instruction = machine.disassemble(pc).map(|(_, text)| format!("\n  instruction: {text}"));
    Ok(format!(
        "{signal}{stop}\n  at:          {}{}\n  wave:        {}",
        machine.dispatcher.describe(pc),
        instruction.unwrap_or_default(),
        machine.dispatcher.wave_info(wave)
    ))
}
