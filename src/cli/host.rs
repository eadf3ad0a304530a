//! The machine that a live command runs on, real or simulated.

use std::path::{Path, PathBuf};

use crate::analysis::triage;
use crate::backend::debugfs::{Card, Debugfs, Snapshots, Watchdog};
use crate::backend::dump::Dump;
use crate::model::{Error, Result};
use crate::os::{Sys, record};
use crate::target::Inspect;
use crate::target::snapshot::Capture;

/// A machine that has an AMD GPU.
pub struct Host {
    pub sys: Sys,
    pub cards: Vec<Card>,
    journals: Option<PathBuf>,
}

impl Host {
    /// The log starts with finding the GPUs again, since a replay will start with that.
    pub fn recorded(self, log: Option<&Path>) -> Result<Self> {
        match log {
            Some(path) => Self::on(record::record(self.sys, path)?, self.journals),
            None => Ok(self),
        }
    }

    pub fn on(sys: Sys, journals: Option<PathBuf>) -> Result<Self> {
        let cards = Card::all(&sys, journals.as_deref())?;
        if cards.is_empty() {
            let remedy = "`wavestub demo`, `run`, `exec`, `dump` and `triage` need none";
            return Err(Error::System(format!("no AMD GPU was found in /sys/class/drm; {remedy}")));
        }
        Ok(Self { sys, cards, journals })
    }

    pub fn card(&self, number: u32) -> Result<Card> {
        self.cards.iter().find(|card| card.number == number).cloned().ok_or_else(|| {
            let others: Vec<String> =
                self.cards.iter().map(|card| format!("--gpu {}", card.number)).collect();
            Error::System(format!("card {number} is not an AMD GPU; try {}", others.join(" or ")))
        })
    }
}

/// Reads the waves at rest, with the answers that triage will want of their pages.
pub fn take_snapshot(gpu: &mut dyn Inspect) -> Result<Capture> {
    let probes = triage::probe(gpu)?;
    Capture::take(gpu, probes)
}

/// Attaches through debugfs, for no longer than the driver's job timeout allows.
pub fn attach_in_time(
    attach: impl FnOnce() -> anyhow::Result<Debugfs> + Send + 'static,
) -> anyhow::Result<Box<dyn Inspect>> {
    let open = |capture: Capture| Ok(Box::new(Dump::parse(&capture.encode()?)?) as Box<dyn Inspect>);
    Ok(Box::new(Watchdog::start(attach, Snapshots { take: take_snapshot, open })?))
}
