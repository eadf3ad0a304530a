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
    /// Dumps, logs, snapshots, cores or code objects of one incident; a folder of them; or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The GPU, such as gfx1030 or gfx9, instead of the one that the files imply
    #[arg(long, value_name = "G")]
    gfx: Option<String>,
}

impl Input {
    pub fn open(&self) -> anyhow::Result<Box<dyn Inspect>> {
        Ok(Box::new(Dump::open(&self.files, self.gfx.as_deref())?))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    serve(args.serve, Source::Dump, || {
        let dump = args.input.open()?;
        dump.evidence().iter().flat_map(|evidence| &evidence.warnings).for_each(|text| log::warn!("{text}"));
        Ok(dump)
    })
}
