//! `wavestub attach`.

use std::process::ExitCode;

use super::live::{self, Host};
use super::serve::{self, Source};
use crate::backend::debugfs::{Debugfs, Stay};
use crate::backend::kfd::Kfd;
use crate::target::Inspect;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
#[command(
    override_usage = "wavestub attach [OPTIONS] (--pid PID | --gpu N [--vmid V] | -- PROGRAM [ARGS]...)"
)]
pub struct Args {
    #[command(flatten)]
    live: live::Args,

    /// A ROCm program to launch, and its arguments
    #[arg(last = true, group = "target", conflicts_with = "vmid")]
    program: Vec<String>,
    #[command(flatten)]
    serve: serve::Args,
}

pub fn run(Args { live, serve, program }: Args) -> anyhow::Result<ExitCode> {
    let (host, stdio) = (Host::find()?, serve.leaves_stdio_free());
    serve::serve(serve, Source::Live, || {
        let host = host.recorded(live.record.as_deref())?;
        Ok(match (live.gpu, live.pid) {
            (Some(number), _) => {
                let card = host.card(number)?;
                Box::new(Debugfs::attach(card, live.vmid, Stay::Long)?) as Box<dyn Inspect>
            }
            (_, Some(pid)) => Box::new(Kfd::attach(host.sys, pid)?),
            _ => Box::new(Kfd::launch(host.sys, &program, stdio)?),
        })
    })
}
