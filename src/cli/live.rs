//! What the commands for live GPUs share.

use std::path::{Path, PathBuf};

use crate::backend::debugfs::Card;
use crate::model::{Error, Result};
use crate::os::{Sys, record};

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

/// A machine that has an AMD GPU.
pub struct Host {
    pub sys: Sys,
    pub cards: Vec<Card>,
}

impl Host {
    pub fn find() -> anyhow::Result<Self> {
        #[cfg(feature = "fake-driver")]
        if let Some(sys) = super::via::kernel_from_environment()? {
            return Ok(Self::on(sys)?);
        }
        Ok(Self::on(Sys::linux())?)
    }

    /// The log starts with finding the GPUs again, since a replay will start with that.
    pub fn recorded(self, log: Option<&Path>) -> Result<Self> {
        match log {
            Some(path) => Self::on(record::record(self.sys, path)?),
            None => Ok(self),
        }
    }

    pub fn on(sys: Sys) -> Result<Self> {
        let cards = Card::all(&sys)?;
        if cards.is_empty() {
            let remedy = "`wavestub demo`, `run`, `dump` and `triage` need none";
            return Err(Error::System(format!("no AMD GPU was found in /sys/class/drm; {remedy}")));
        }
        Ok(Self { sys, cards })
    }

    pub fn card(&self, number: u32) -> Result<Card> {
        self.cards.iter().find(|card| card.number == number).cloned().ok_or_else(|| {
            let others: Vec<String> =
                self.cards.iter().map(|card| format!("--gpu {}", card.number)).collect();
            Error::System(format!("card {number} is not an AMD GPU; try {}", others.join(" or ")))
        })
    }
}
