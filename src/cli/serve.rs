//! What every serving command shares.

use std::process::ExitCode;

use crate::gpu::Inspect;

#[derive(clap::Args)]
pub struct Args {}

/// What the back end is, as far as serving it cares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// Files: anyone who can connect may read them.
    Dump,
    Simulator,
    /// Only the user who started us may connect, and the GPU is released when the client leaves.
    Live,
}

/// Checks the flags and takes the port before `open` halts or reads anything.
pub fn serve(
    _args: Args,
    _source: Source,
    _open: impl FnOnce() -> anyhow::Result<Box<dyn Inspect>>,
) -> anyhow::Result<ExitCode> {
    anyhow::bail!("not written yet")
}
