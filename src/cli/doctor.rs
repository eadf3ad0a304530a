//! `wavestub doctor`.

use std::io::Write;
use std::process::ExitCode;

use super::live;
use crate::backend::{debugfs, kfd};
use crate::model::printable;
use crate::os::Check;

#[derive(clap::Args)]
pub struct Args {
    /// Resume the waves that a killed wavestub, or else any other tool, has left halted on GPU N
    #[arg(long, value_name = "N")]
    resume: Option<u32>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // This comes first, since it needs no GPU.
    if args.resume.is_none() {
        let out = &mut Vec::new();
        print_route(out, "Simulated GPU (exec)", &[super::exec::doctor()])?;
        super::stdout::print(out)?;
    }
    let host = live::find_host()?;
    if let Some(number) = args.resume {
        let waves = debugfs::resume_halted_waves(&host.card(number)?)?;
        eprintln!("resumed {waves} waves on GPU {number}");
        return Ok(ExitCode::SUCCESS);
    }
    let out = &mut Vec::new();
    let mut any = print_route(out, "KFD (attach --pid, attach -- PROGRAM)", &kfd::doctor(&host.sys))?;
    for card in &host.cards {
        any |= print_route(out, &format!("debugfs (attach --gpu {})", card.number), &debugfs::doctor(card))?;
        for hazard in card.hazards(card.job_timeouts(), None) {
            writeln!(out, "  note  {}", printable(&hazard))?;
        }
    }
    super::stdout::print(out)?;
    Ok(if any { ExitCode::SUCCESS } else { ExitCode::from(3) })
}

/// Returns whether the route is open.
fn print_route(out: &mut impl Write, route: &str, checks: &[Check]) -> std::io::Result<bool> {
    let ready = checks.iter().all(|check| check.outcome.is_ok());
    writeln!(out, "{route}: {}", if ready { "ready" } else { "not ready" })?;
    for Check { what, outcome } in checks {
        let (Ok(text) | Err(text)) = outcome;
        writeln!(out, "  {}  {what}: {}", if outcome.is_ok() { "ok  " } else { "FAIL" }, printable(text))?;
    }
    Ok(ready)
}
