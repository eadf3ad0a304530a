//! `wavestub demo`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Context;

use super::{client, serve};
use crate::amdgpu::object::CodeObject;
use crate::backend::sim::{DEFAULT_HISTORY_BYTES, Simulator};
use crate::sim::{Argument, CheckKind, Launch, Runtime};
use crate::source::view::Client;

/// `scripts/build-demo` makes it from `smooth.cl`, whose text it holds.
pub const CODE_OBJECT: &[u8] = include_bytes!("../../examples/demo/smooth.hsaco");
const TILES: u32 = 4;
const TILE: u32 = 64;

#[derive(clap::Args)]
pub struct Args {
    /// Turn on the memory, race and wait checks
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    serving: serve::Args,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    if std::io::stdin().is_terminal()
        && std::io::stdout().is_terminal()
        && client::installed(Client::Gdb).is_some()
    {
        args.serving.prefer_gdb();
    }
    serve::serve_launch(args.serving, move || {
        eprintln!(
            "The kernel `smooth` has a bug. Type `continue` to meet it, and `list` to read the source."
        );
        let object = CodeObject::parse(CODE_OBJECT.into())?;
        let kernel = object.kernels.first().context("the demo has no kernel")?.clone();
        let samples: Vec<u8> =
            (0..TILES * TILE).flat_map(|index| (5_000_000 + index).to_le_bytes()).collect();
        let bytes = samples.len() as u64;
        let mut launch = Launch::new("smooth".into(), object, kernel, [TILES, 1, 1], [TILE, 1, 1]);
        launch.arguments =
            vec![Argument::Buffer(bytes, Vec::new().into()), Argument::Buffer(bytes, samples.into())];
        launch.config.checks = CheckKind::ALL.into_iter().filter(|_| args.check).collect();
        launch.config.layouts = crate::source::dwarf::layouts;
        let (device, runtime) = Runtime::start(launch)?;
        Ok(Box::new(Simulator::new(device, runtime, DEFAULT_HISTORY_BYTES)?))
    })
}
