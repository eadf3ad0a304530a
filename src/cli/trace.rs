//! `wavestub trace`.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use crate::amdgpu::chip::Chip;
use crate::amdgpu::sqtt::Format;
use crate::analysis::trace::{MAX_BUFFER, Recording, report};

#[derive(clap::Args)]
pub struct Args {
    /// The raw buffer of one shader engine, from gfx10 or gfx11
    file: PathBuf,
    /// The GPU that wrote it, such as gfx1100; checked against the buffer's header
    #[arg(long, value_name = "G")]
    gfx: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print a Chrome trace, which Perfetto opens
    #[arg(long, conflicts_with = "json")]
    chrome: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let expected = args.gfx.as_deref().map(|name| Format::of(Chip::named(name)?)).transpose()?;
    let recording = read(&args, expected).with_context(|| args.file.display().to_string())?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    if args.json {
        report::json(&recording, &mut out)?;
    } else if args.chrome {
        recording.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        report::chrome(&recording, &mut out)?;
    } else {
        report::text(&recording, &mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn read(args: &Args, expected: Option<&Format>) -> anyhow::Result<Recording> {
    let mut file = File::open(&args.file)?;
    let mut bytes = Vec::new();
    (&mut file).take(size_of::<u64>() as u64).read_to_end(&mut bytes)?;
    let found = &Format::of_buffer(&bytes)?.name;
    ensure!(expected.is_none_or(|format| format.name == *found), "it is a {found} trace: use --gfx {found}");
    file.take(MAX_BUFFER).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BUFFER, "the limit for a trace is {} MiB", MAX_BUFFER >> 20);
    Ok(Recording::decode(&bytes, 0)?)
}
