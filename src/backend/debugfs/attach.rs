//! Taking hold of a GPU's waves, and of those that a killed wavestub left halted.

use std::collections::BTreeMap;

use super::card::Card;
use super::journal::{Abandoned, Journal};
use super::memory::Memory;
use super::nodes::Nodes;
use super::state::{Debugfs, HaltLimit, Running};
use super::wave::Hold;
use crate::amdgpu::chip::Flag;
use crate::amdgpu::trap::Abi;
use crate::model::{Evidence, Result};
use crate::target::Execute;

impl Debugfs {
    /// Halts the waves of `vmid`, or all.
    pub fn attach(card: Card, vmid: Option<u8>, limit: HaltLimit) -> Result<Self> {
        for abandoned in Abandoned::on(&card) {
            let waves = undo(&card, Some(abandoned))?;
            log::warn!("resumed {waves} waves that a killed wavestub had left halted");
        }
        let mut gpu = Self::open(card, vmid, limit)?;
        gpu.journal = Journal::begin(&gpu.nodes.card, vmid);
        gpu.halt()?;
        if gpu.waves.is_empty() {
            gpu.check_present()?;
        }
        let (others, number) = (gpu.held_by(Hold::Theirs).len(), gpu.nodes.card.number);
        if others > 0 {
            log::warn!(
                "{others} of the waves were halted already, and stay halted when the rest go on; \
                 `wavestub doctor --resume {number}` lets them go"
            );
        }
        Ok(gpu)
    }

    fn open(card: Card, vmid: Option<u8>, limit: HaltLimit) -> Result<Self> {
        let identity = card.identify()?;
        // Only KFD's debugger interface makes every launch set the TTMPs up.
        let (abi, memory) = (Abi::new(identity.chip)?.distrusting_ttmps(), Memory::open(&card)?);
        let (timeouts, saving) = (card.job_timeouts(), limit == HaltLimit::HalfJobTimeout);
        let mut deadline = None;
        if saving {
            let now = card.now()?;
            deadline = timeouts.shortest().map(|timeout| now + timeout / 2);
        } else {
            card.hazards(timeouts, vmid).iter().for_each(|hazard| log::warn!("{hazard}"));
        }
        Ok(Self {
            attached_at: card.sys.wall_clock(),
            nodes: Nodes::open(card, identity)?,
            memory,
            abi,
            journal: Journal::default(),
            vmid,
            waves: BTreeMap::new(),
            places: BTreeMap::new(),
            last_id: 0,
            vm: None,
            contexts: BTreeMap::new(),
            vectors: None,
            job_timeout: timeouts.shortest(),
            saving,
            deadline,
            lost: None,
            evidence: Evidence::default(),
            warned_of_loads: false,
            planted: BTreeMap::new(),
            step: None,
            running: Running { anywhere: true, ..Running::default() },
            launched: None,
        })
    }
}

/// Undoes what killed wavestubs have left on a GPU, or if none has, any tool's halt. Returns how many waves run again.
pub fn resume_halted_waves(card: &Card) -> Result<usize> {
    match Abandoned::on(card) {
        none if none.is_empty() => undo(card, None),
        all => all.into_iter().map(|abandoned| undo(card, Some(abandoned))).sum(),
    }
}

/// Takes halted waves for ours, and releases them. Those that trapped or had a fatal error stay.
fn undo(card: &Card, abandoned: Option<Abandoned>) -> Result<usize> {
    let vmid = abandoned.as_ref().and_then(|abandoned| abandoned.vmid);
    let mut gpu = Debugfs::open(card.clone(), vmid, HaltLimit::HalfJobTimeout)?;
    gpu.halt()?;
    let mut resumed = 0;
    for wave in gpu.waves.values_mut().filter(|wave| wave.hold == Hold::Theirs) {
        let foreign = abandoned.as_ref().is_some_and(|abandoned| abandoned.foreign.contains(&wave.place));
        if !foreign && !wave.record.is(Flag::FatalHalt) && !wave.is_trapped(&mut gpu.nodes, &gpu.abi)? {
            (wave.hold, resumed) = (Hold::Ours, resumed + 1);
        }
    }
    if let Some(abandoned) = abandoned {
        gpu.planted.clone_from(&abandoned.planted);
        gpu.nodes.return_gfxoff_hold()?;
        abandoned.remove();
    }
    gpu.release().map(|()| resumed)
}

impl Drop for Debugfs {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            log::error!("the GPU is not as it was found: {error}");
        }
    }
}
