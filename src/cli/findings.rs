//! What becomes of the findings of `--check`: `--keep-going` prints them as they come, and `--sarif` saves them.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, ensure};

use super::{sarif, stdout};
use crate::file::Output;
use crate::sim::Diagnosis;

/// No more are printed or saved.
const MAX_FINDINGS: usize = 1000;

/// One for all devices, of which `exec` has one for each process.
static LOG: Mutex<Log> = Mutex::new(Log { findings: Vec::new(), overflowed: false, echo: None });

struct Log {
    findings: Vec<Diagnosis>,
    overflowed: bool,
    /// Where findings are printed, if waves do not stop for them.
    echo: Option<Stream>,
}

#[derive(Clone, Copy)]
pub enum Stream {
    Output,
    Error,
}

#[derive(clap::Args, Clone)]
#[group(skip)]
pub struct FindingArgs {
    /// Report each distinct finding, not only the first
    #[arg(long, requires = "check")]
    keep_going: bool,
    /// Also write the findings to this file, as SARIF 2.1
    #[arg(long, value_name = "FILE", requires = "check")]
    sarif: Option<PathBuf>,
}

impl FindingArgs {
    /// Collects the findings of `run`, which reads `input`. `stream` is `None` under a debugger, which stops for each.
    pub fn collect(
        self,
        input: &Path,
        stream: Option<Stream>,
        run: impl FnOnce() -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        let output = self.sarif.as_deref().map(Output::replace).transpose().context("--sarif")?;
        ensure!(
            !output.as_ref().is_some_and(|output| output.overwrites(input)),
            "--sarif would replace {}: name another file",
            input.display()
        );
        log().echo = stream.filter(|_| self.keep_going);
        let (status, log) = (run(), log());
        // A launch that was refused has checked nothing, and must not look clean.
        if let Some(output) = output.filter(|_| status.is_ok() || !log.findings.is_empty()) {
            output.write(|out| Ok(serde_json::to_writer_pretty(out, &sarif::log(&log.findings))?))?;
        }
        status.map(
            |status| if log.echo.is_none() || log.findings.is_empty() { status } else { ExitCode::FAILURE },
        )
    }
}

fn log() -> MutexGuard<'static, Log> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether waves run on past their findings.
pub fn keeps_going() -> bool {
    log().echo.is_some()
}

pub fn record(finding: Diagnosis) {
    let mut log = log();
    if log.overflowed || log.findings.iter().any(|earlier| finding.repeats(earlier)) {
        return;
    }
    if log.findings.len() == MAX_FINDINGS {
        log.overflowed = true;
        return log::warn!("there are more than {MAX_FINDINGS} findings; the rest are left out");
    }
    match log.echo {
        Some(Stream::Output) if stdout::print(format!("{}\n", finding.report)).is_ok() => {}
        Some(_) => eprintln!("{}", finding.report),
        None => {}
    }
    log.findings.push(finding);
}
