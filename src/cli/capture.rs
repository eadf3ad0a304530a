//! `wavestub capture`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::wanted::{self, Wanted};
use super::{host, live};
use crate::backend::debugfs::{Debugfs, HaltLimit};
use crate::backend::kfd::{Kfd, LaunchFilter, Options, SearchEnd};
use crate::backend::sim::capture::{Block, Launch, ReadMemory};
use crate::file::Output;
use crate::model::{Address, Error, Result};
use crate::os::worker;
use crate::sim::dispatch::Scratch;
use crate::sim::dispatch::aql::Context;
use crate::target::{Execute, Inspect};

/// None of these may end or suspend us while waves are halted. It arrives once they run again.
const HELD_SIGNALS: [Signal; 5] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGTSTP];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    #[command(flatten)]
    live: live::Args,
    /// Wait for the Nth launch of a kernel, and save it at its entry for `wavestub run`
    #[arg(long, value_name = "KERNEL[:N]", conflicts_with = "gpu", value_parser = Wanted::parse)]
    kernel: Option<Wanted>,
    /// The snapshot to write; `wavestub triage`, `dump` and `run` read it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// With --kernel, a ROCm program to launch, and its arguments
    #[arg(last = true, group = "target", requires = "kernel", conflicts_with = "vmid")]
    program: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    worker::fork()?;
    let before = SigSet::from_iter(HELD_SIGNALS).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let outcome = capture(args, &before);
    before.thread_set_mask()?;
    outcome
}

fn capture(Args { live, kernel, output, program }: Args, signal_mask: &SigSet) -> anyhow::Result<ExitCode> {
    let host = live::find_host()?;
    let destination = Output::create(&output)?;
    let host = host.recorded(live.record.as_deref())?;
    if let Some(wanted) = kernel {
        let kfd = match live.pid {
            Some(pid) => Kfd::attach(host.sys, pid, Options::default())?,
            None => Kfd::launch(host.sys, &program, true, Options::default())?,
        };
        return capture_launch(kfd, wanted, (&output, &destination), signal_mask);
    }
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

fn capture_launch(
    mut kfd: Kfd,
    mut wanted: Wanted,
    (path, output): (&Path, &Output),
    signal_mask: &SigSet,
) -> anyhow::Result<ExitCode> {
    let captured = match kfd.seek_launch(&mut wanted)? {
        SearchEnd::Launch { address, index, dispatch_id, queue } => {
            let scratch = Scratch { waves: kfd.wave_slots(), ..Scratch::default() };
            let context = Context { address, index, dispatch_id, queue, scratch };
            let block =
                |range| Block { range, name: Arc::new("the GPU's memory"), writable: true, executable: true };
            let blocks = kfd.gpu_mappings()?.into_iter().map(block).collect();
            let launch = Launch::from_packet(kfd.chip(), context, &kfd.code_objects(), blocks, &mut kfd);
            let saved = launch.and_then(|launch| launch.save(&mut kfd, output));
            saved.map(|saved| wanted.report(path, &saved))
        }
        SearchEnd::Exited(status) => return wanted::conclude(wanted.outcome(&[]), status.into()),
        SearchEnd::Faulted => {
            Err(Error::Refused(format!("a wave has faulted before {wanted}: capture an earlier launch")))
        }
        SearchEnd::GivenUp => return Ok(kfd.kill().map(|()| ExitCode::FAILURE)?),
    };
    kfd.release()?;
    signal_mask.thread_set_mask()?;
    wanted::conclude(captured, kfd.wait()?.unwrap_or(0).into())
}

impl LaunchFilter for Wanted {
    fn wants(&self, symbol: &str) -> bool {
        self.is_of(Some(symbol))
    }

    fn is_done(&mut self) -> bool {
        self.count()
    }

    fn gives_up(&self) -> bool {
        HELD_SIGNALS.into_iter().filter(|signal| *signal != Signal::SIGTSTP).any(worker::is_pending)
    }
}

impl ReadMemory for Kfd {
    fn read_some(&mut self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        self.read(Address::global(address), buffer)
    }
}
