//! `wavestub trace`.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::amdgpu::chip::Chip;
use crate::amdgpu::sqtt::Format;
use crate::analysis::trace::{MAX_BUFFER, Recording, report};
use crate::file::Input;
use crate::model::Result;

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
    let recording = read(Input::open(&args.file)?, expected)?;
    super::stdout::print_with(|out| {
        if args.json {
            report::json(&recording, out)
        } else if args.chrome {
            recording.warnings.iter().for_each(|warning| log::warn!("{warning}"));
            report::chrome(&recording, out)
        } else {
            report::text(&recording, out)
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

fn read(mut input: Input, expected: Option<&Format>) -> Result<Recording> {
    let found = &Format::of_buffer(input.head()).map_err(|error| input.error(error))?.name;
    if expected.is_some_and(|format| format.name != *found) {
        return Err(input.error(format_args!("it is a {found} trace: use --gfx {found}")));
    }
    Recording::decode(&input.read_all(MAX_BUFFER)?, 0).map_err(|error| input.error(error))
}
