//! What the commands for live GPUs share.

use std::path::{Path, PathBuf};

use super::host::Host;
use crate::os::Sys;
use crate::sim::kmd::OWN_FOLDER;

/// Where halts through debugfs are recorded. A reboot ends a halt, and empties /run.
const JOURNALS: &str = "/run/wavestub";

#[derive(clap::Args)]
#[group(id = "live")]
pub struct Args {
    /// A ROCm process, through KFD
    #[arg(long, group = "target", value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Option<i32>,
    /// The GPU /dev/dri/cardN, through debugfs; needs root
    #[arg(long, group = "target", value_name = "N")]
    pub gpu: Option<u32>,
    /// With --gpu, only the waves of this address space
    #[arg(long, value_name = "V", requires = "gpu", conflicts_with = "pid", value_parser = clap::value_parser!(u8).range(0..16))]
    pub vmid: Option<u8>,
    /// Log the system calls to this new file, for a bug report
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
}

/// This machine, or the one that WAVESTUB_FAKE describes.
pub fn find_host() -> anyhow::Result<Host> {
    #[cfg(feature = "fake-driver")]
    if let Some(host) = super::via::host_from_environment()? {
        return Ok(host);
    }
    // Under `exec` the GPU is simulated. Its halts must never be undone on the machine's own, nor those on it.
    let journals = (!Path::new(OWN_FOLDER).exists()).then(|| JOURNALS.into());
    Ok(Host::on(Sys::linux(), journals)?)
}
