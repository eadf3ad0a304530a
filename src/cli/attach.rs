//! `wavestub attach`.

use std::process::ExitCode;

use super::serve::{self, Source};
use super::{host, live};
use crate::backend::debugfs::{Debugfs, HaltLimit};
use crate::backend::kfd::{Kfd, Options};
use crate::os::worker;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
#[command(
    override_usage = "wavestub attach [OPTIONS] (--pid PID | --gpu N [--vmid V] | -- PROGRAM [ARGS]...)"
)]
pub struct Args {
    #[command(flatten)]
    live: live::Args,
    /// Stop right after a faulting or watched access, on gfx90a, gfx94x and gfx950. It slows kernels down
    #[arg(long, conflicts_with = "gpu")]
    precise_memory: bool,
    /// A ROCm program to launch, and its arguments
    #[arg(last = true, group = "target", conflicts_with = "vmid")]
    program: Vec<String>,
    #[command(flatten)]
    serve: serve::Args,
}

pub fn run(Args { live, precise_memory, serve, program }: Args) -> anyhow::Result<ExitCode> {
    worker::fork()?;
    let (stdio, options) = (serve.leaves_stdio_free(), Options { precise_memory });
    serve::serve(serve, Source::Live, || {
        let find_host = move || anyhow::Ok(live::find_host()?.recorded(live.record.as_deref())?);
        match (live.gpu, live.pid) {
            (Some(number), _) => host::attach_in_time(move || {
                Ok(Debugfs::attach(find_host()?.card(number)?, live.vmid, HaltLimit::Unlimited)?)
            }),
            (_, Some(pid)) => Ok(Box::new(Kfd::attach(find_host()?.sys, pid, options)?)),
            _ => Ok(Box::new(Kfd::launch(find_host()?.sys, &program, stdio, options)?)),
        }
    })
}
