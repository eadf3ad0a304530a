//! `wavestub capture`.

use std::path::PathBuf;
use std::process::ExitCode;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::{host, live};
use crate::backend::debugfs::{Debugfs, HaltLimit};
use crate::backend::kfd::{Kfd, Options};
use crate::file::Output;
use crate::model::Error;
use crate::os::worker;
use crate::target::Inspect;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    #[command(flatten)]
    live: live::Args,
    /// The snapshot to write; `wavestub triage` and `dump` read it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    worker::fork()?;
    // A signal must not end or suspend us while waves are halted. It arrives once they run again.
    let signals = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGTSTP];
    let before = SigSet::from_iter(signals).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let outcome = capture(args);
    before.thread_set_mask()?;
    outcome
}

fn capture(Args { live, output }: Args) -> anyhow::Result<ExitCode> {
    let host = live::find_host()?;
    let destination = Output::create(&output)?;
    let host = host.recorded(live.record.as_deref())?;
    let mut gpu: Box<dyn Inspect> = match (live.gpu, live.pid) {
        (Some(number), _) => {
            Box::new(Debugfs::attach(host.card(number)?, live.vmid, HaltLimit::HalfJobTimeout)?)
        }
        (_, pid) => {
            Box::new(Kfd::attach(host.sys, pid.expect("clap requires a target"), Options::default())?)
        }
    };
    if gpu.waves(1)?.is_empty() {
        return Err(
            Error::Refused("no wave is on the GPU; capture while the work runs or hangs".into()).into()
        );
    }
    let capture = host::take_snapshot(&mut *gpu)?;
    let released = gpu.execute().map_or(Ok(()), |execute| execute.release());
    eprintln!("{}: {}", output.display(), capture.write(&destination)?);
    released?;
    Ok(ExitCode::SUCCESS)
}
