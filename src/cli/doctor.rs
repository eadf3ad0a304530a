//! `wavestub doctor`.

use std::collections::BTreeSet;
use std::env;
use std::io::Write;
use std::path::PathBuf;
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
        print_checks(out, "Debugger (--gdb, dap)", &[super::client::check_gdb()])?;
        print_checks(out, "Simulated GPU (exec)", &[super::exec::doctor()])?;
        print_runtimes(out)?;
        super::stdout::print(out)?;
    }
    let host = live::find_host()?;
    if let Some(number) = args.resume {
        let waves = debugfs::resume_halted_waves(&host.card(number)?)?;
        eprintln!("resumed {waves} waves on GPU {number}");
        return Ok(ExitCode::SUCCESS);
    }
    let out = &mut Vec::new();
    let mut any = print_checks(out, "KFD (attach --pid, attach -- PROGRAM)", &kfd::doctor(&host.sys))?;
    for card in &host.cards {
        any |= print_checks(out, &format!("debugfs (attach --gpu {})", card.number), &debugfs::doctor(card))?;
        for hazard in card.hazards(card.job_timeouts(), None) {
            writeln!(out, "  note  {}", printable(&hazard))?;
        }
    }
    super::stdout::print(out)?;
    Ok(if any { ExitCode::SUCCESS } else { ExitCode::from(3) })
}

/// A program brings its own runtime, and may have it elsewhere. So one that is missing here is no failure.
fn print_runtimes(out: &mut impl Write) -> std::io::Result<()> {
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let prefixes = ["ROCM_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let folders = env::split_paths(&search_path)
        .chain(prefixes.map(|prefix| PathBuf::from(prefix).join("lib")))
        .chain(["/opt/rocm/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"].map(PathBuf::from));
    let files = Vec::from_iter(folders.filter_map(|folder| folder.read_dir().ok()).flatten().flatten());
    for (runtime, library) in
        [("HIP", "libamdhip64.so"), ("ROCr", "libhsa-runtime64.so"), ("RADV", "libvulkan_radeon.so")]
    {
        let named = files.iter().filter(|file| file.file_name().to_string_lossy().starts_with(library));
        let found = BTreeSet::from_iter(named.filter_map(|file| file.path().canonicalize().ok()));
        if found.is_empty() {
            writeln!(out, "  note  {runtime}: no {library} in the usual places")?;
        }
        for path in found {
            writeln!(out, "  note  {runtime}: {}", printable(&path.to_string_lossy()))?;
        }
    }
    Ok(())
}

/// Returns whether all passed.
fn print_checks(out: &mut impl Write, purpose: &str, checks: &[Check]) -> std::io::Result<bool> {
    let ready = checks.iter().all(|check| check.outcome.is_ok());
    writeln!(out, "{purpose}: {}", if ready { "ready" } else { "not ready" })?;
    for Check { what, outcome } in checks {
        let (Ok(text) | Err(text)) = outcome;
        writeln!(out, "  {}  {what}: {}", if outcome.is_ok() { "ok  " } else { "FAIL" }, printable(text))?;
    }
    Ok(ready)
}
