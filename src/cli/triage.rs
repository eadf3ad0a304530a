//! `wavestub triage`.

use std::process::ExitCode;

use super::dump::Input;
use crate::analysis::triage::triage;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let report = triage(&mut *args.input.open()?)?;
    let text = if args.json { report.json() } else { report.to_string() };
    super::stdout::print(text)?;
    Ok(ExitCode::SUCCESS)
}
