//! `wavestub dump`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::serve::{self, Source, serve};
use crate::backend::dump::Dump;
use crate::target::Inspect;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    serve: serve::Args,
}

/// The files of one incident.
#[derive(clap::Args)]
pub struct Input {
    /// Dumps, logs, snapshots, cores or code objects of one incident; a folder or an archive of them; or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The GPU, such as gfx1030 or gfx9, instead of the one that the files imply
    #[arg(long, value_name = "G")]
    gfx: Option<String>,
    /// Of several dumps, the one to show, from 1 [default: the one with the gravest stop, else the last]
    #[arg(long, value_name = "N")]
    moment: Option<usize>,
}

impl Input {
    pub fn open(&self) -> anyhow::Result<Box<dyn Inspect>> {
        Ok(Box::new(Dump::open(&self.files, self.gfx.as_deref(), self.moment)?))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    serve(args.serve, Source::Dump, || {
        let mut dump = args.input.open()?;
        if let Some(evidence) = dump.evidence() {
            evidence
                .warnings
                .iter()
                .cloned()
                .chain(evidence.choice_of_moment())
                .for_each(|text| log::warn!("{text}"));
        }
        if dump.waves(1)?.is_empty() {
            log::warn!(
                "there are no waves here: `monitor triage` says what the logs show, and how to get waves"
            );
        }
        Ok(dump)
    })
}
