//! All that is known of a GPU under debug, and whether a reset has made that void.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::journal::{Journal, Planted};
use super::memory::Memory;
use super::nodes::{Nodes, Place};
use super::sq::Record;
use super::wave::{Hold, Wave};
use crate::amdgpu::gpuvm::Context;
use crate::amdgpu::trap::Abi;
use crate::model::{Error, Event, Evidence, Lanes, LoadedCode, Result, Vm, WaveId};

/// How long the waves will be halted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HaltLimit {
    /// Until they are released. The user is warned of what that can do.
    Unlimited,
    /// They are halted only to be saved, and reading every VGPR of a full GPU could outlast the timeout.
    HalfJobTimeout,
}

/// What only the launcher of the waves can know. Nothing on the GPU says what is loaded, or that a process has ended.
pub struct Launched {
    pub pid: i32,
    pub code: Vec<LoadedCode>,
}

pub struct Debugfs {
    pub(super) nodes: Nodes,
    pub(super) memory: Memory,
    pub(super) abi: Abi,
    pub(super) journal: Journal,
    /// Only the waves of this VMID are halted and shown.
    pub(super) vmid: Option<u8>,
    pub(super) waves: BTreeMap<Place, Wave>,
    /// Lacks the waves that have been stepped to their end.
    pub(super) places: BTreeMap<WaveId, Place>,
    pub(super) last_id: u32,
    /// What `Space::Global` means.
    pub(super) vm: Option<Vm>,
    /// Forgotten whenever waves run.
    pub(super) contexts: BTreeMap<Vm, Context>,
    /// The VGPRs of the wave that was last asked for.
    pub(super) vectors: Option<(WaveId, Vec<Lanes>)>,
    /// `None` if the driver lets a job stall for ever.
    pub(super) job_timeout: Option<Duration>,
    /// By `Sys::wall_clock`.
    pub(super) attached_at: Duration,
    /// The waves are being saved, so a reset cuts the reading short instead of failing it.
    pub(super) saving: bool,
    /// After this time, only scalar state and the code around each PC can be read.
    pub(super) deadline: Option<Duration>,
    /// Why the waves are gone.
    pub(super) lost: Option<Error>,
    /// Its warnings say what could not be read.
    pub(super) evidence: Evidence,
    pub(super) warned_of_loads: bool,
    pub(super) planted: BTreeMap<u64, Planted>,
    pub(super) step: Option<Step>,
    pub(super) running: Running,
    pub launched: Option<Launched>,
}

/// A step that has not finished.
pub struct Step {
    pub place: Place,
    pub from: Record,
    /// It has been seen in a barrier, so its instruction has issued.
    pub arrived: bool,
    /// It cannot go on until other waves move.
    pub waits: bool,
    /// It stands on `s_barrier_wait`. Another command could land just after the barrier opens, and run too far.
    pub on_split_barrier: bool,
}

/// What is known of the waves that are not at rest.
#[derive(Default)]
pub struct Running {
    /// Waves may have launched, so that any slot may hold one.
    pub anywhere: bool,
    /// A halt has been broadcast, and not all that it reached are in the table yet.
    pub unlisted: bool,
    /// The waves whose end is an event.
    pub named: BTreeSet<WaveId>,
    /// Events that no call has returned yet.
    pub events: Vec<Event>,
    /// The next instance to poll, and whether this round has seen a wave.
    pub cursor: usize,
    pub seen: bool,
}

impl Debugfs {
    /// A wave, and what is needed to read it.
    pub(super) fn find(&mut self, id: WaveId) -> Result<(&mut Wave, &mut Nodes, &Abi)> {
        let wave = self.places.get(&id).and_then(|place| self.waves.get_mut(place));
        Ok((
            wave.ok_or_else(|| Error::Refused(format!("wave {} has ended", id.0)))?,
            &mut self.nodes,
            &self.abi,
        ))
    }

    pub(super) fn context(&mut self, vm: Vm) -> Result<Context> {
        if !self.contexts.contains_key(&vm) {
            self.contexts.insert(vm, self.nodes.context(vm)?);
        }
        Ok(self.contexts[&vm])
    }

    /// Fails once a reset has taken the waves.
    pub(super) fn check_present(&mut self) -> Result<()> {
        if self.lost.is_none() {
            match self.survey_reset() {
                Err(error @ Error::Gone(_)) => self.lost = Some(error),
                other => return other,
            }
            self.waves.values_mut().for_each(|wave| wave.hold = Hold::Nobody);
        }
        self.lost.clone().map_or(Ok(()), Err)
    }

    /// The driver has one count of resets for all rings, so only the slots tell whether ours was reset.
    fn survey_reset(&mut self) -> Result<()> {
        if !self.nodes.was_reset()? {
            return Ok(());
        }
        let mut survivors = 0;
        for wave in self.waves.values_mut() {
            let stays =
                |now: Record| now.matches(&wave.record) && (wave.hold != Hold::Ours || now.is_halted());
            match self.nodes.record(wave.place)?.is_some_and(stays) {
                true => survivors += 1,
                false => wave.hold = Hold::Nobody,
            }
        }
        if survivors == 0 {
            return Err(Error::Gone("the GPU was reset, and its waves are gone; dmesg says why".into()));
        }
        let all = self.waves.len();
        log::warn!("the driver has reset a ring of this GPU; {survivors} of our {all} waves are still there");
        self.contexts.clear();
        self.nodes.forget_reset()
    }
}
