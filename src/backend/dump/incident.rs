//! Everything that the readers have found so far.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::infer::Hints;
use super::memory::Gpuvm;
use super::place::{self, Listing, Load};
use super::wave::{Describer, Source, Wave};
use super::{Dump, rocm_core};
use crate::amdgpu::chip::Chip;
use crate::file::Contents;
use crate::model::{
    Dispatch, Error, Evidence, HwReg, LoadedCode, PageFault, Result, Scalar, Slot, WaveId, WaveInfo,
    printable,
};

/// Limits on what is held in memory. The largest GPUs hold some ten thousand waves.
const MAX_WAVES: usize = 1 << 20;
const MAX_VECTORS: usize = 1 << 22;
/// A log can hold any number of faults and messages. The first ones are the ones that matter.
const MAX_FAULTS: usize = 256;
const MAX_REMARKS: usize = 32;
const REMARK_CHARS: usize = 240;

const HOW_TO_CAPTURE: &str = "there are no waves here. To get them next time, run `sudo wavestub capture --gpu 0 -o \
    hang.snapshot` or `sudo umr -O bits,halt_waves -go 0 -wa RING -go 1` during the hang, or start a ROCm program \
    with HSA_TOOLS_LIB=librocm-debug-agent.so.2";

#[derive(Default)]
pub struct Incident {
    /// What the user said the GPU is.
    pub gfx: Option<String>,
    pub hints: Hints,
    pub waves: Vec<Wave>,
    /// Waves that RADV notes in a listing. It has them from umr, whose own account may be here too.
    pub sightings: Vec<Wave>,
    pub memory: Gpuvm,
    pub code_objects: Vec<LoadedCode>,
    pub dispatches: Vec<Dispatch>,
    pub evidence: Evidence,
    /// Faults from the kernel's log, which also holds those of other processes and other days.
    pub kernel_faults: Vec<PageFault>,
    /// RADV's buffer objects in order of time, each with whether this is its destruction.
    pub buffer_history: Vec<(Range<u64>, bool)>,
    /// Where code objects were loaded, and the code that is still to be put there.
    pub loads: BTreeSet<Load>,
    pub listings: Vec<Listing>,
    /// Files by name.
    pub containers: Vec<(String, Contents)>,
    pub cores: Vec<(String, Contents)>,
    pub has_snapshot: bool,
    /// How many rows of text were left out as damaged.
    pub torn_rows: usize,
    vectors: usize,
    /// The waves of the files before this one.
    earlier: FxHashMap<(Slot, u64), usize>,
    indexed: usize,
}

impl Incident {
    pub fn new(gfx: Option<&str>) -> Result<Self> {
        let mut incident = Self { gfx: gfx.map(str::to_owned), ..Self::default() };
        incident.hints.named = gfx.map(Chip::named).transpose()?;
        Ok(incident)
    }

    /// Keeps the wave, under its own id if that is free. A wave of an earlier file is only completed: reporters
    /// attach umr's output in two forms.
    pub fn add_wave(&mut self, mut wave: Wave) {
        self.vectors += wave.vectors().len();
        if let Some(index) = identity(&wave).and_then(|identity| self.earlier.remove(&identity)) {
            return self.waves[index].absorb(wave);
        }
        wave.info.id = wave.info.id.max(WaveId(self.waves.last().map_or(1, |last| last.info.id.0 + 1)));
        wave.shrink();
        self.waves.push(wave);
    }

    pub fn begin_file(&mut self) {
        let new = self.waves.iter().enumerate().skip(self.indexed);
        self.earlier.extend(new.filter_map(|(index, wave)| Some((identity(wave)?, index))));
        self.indexed = self.waves.len();
    }

    /// Drops some of this file's waves.
    pub fn retain_new_waves(&mut self, keep: impl Fn(&Wave) -> bool) {
        let new = self.waves.split_off(self.indexed);
        new.into_iter().filter(keep).for_each(|wave| self.add_wave(wave));
    }

    pub fn check_limits(&self) -> Result<()> {
        if self.waves.len() + self.sightings.len() > MAX_WAVES || self.vectors > MAX_VECTORS {
            return Err(Error::Input(format!(
                "it holds more than {MAX_WAVES} waves or {MAX_VECTORS} vector registers: pass one dump at a time"
            )));
        }
        Ok(())
    }

    pub fn fact(&mut self, text: impl AsRef<str>) {
        remark(&mut self.evidence.facts, text.as_ref());
    }

    pub fn warn(&mut self, text: impl AsRef<str>) {
        remark(&mut self.evidence.warnings, text.as_ref());
    }

    pub fn cut_short(&mut self) {
        self.warn(
            "the dump is cut short: what is missing is unavailable, and there may have been more waves",
        );
    }

    pub fn finish(mut self) -> Result<Dump> {
        let cores = std::mem::take(&mut self.cores);
        if !cores.is_empty() {
            rocm_core::read(&cores, &mut self)?;
        }
        self.add_sightings();
        let (chip, objects) = self.settle_chip()?;
        let describer = Describer::new(chip);
        self.waves.iter_mut().for_each(|wave| describer.complete(wave));
        place::place_code(&mut self, chip, objects);
        self.rank_faults();
        self.blame_buffers();
        self.warn_of_doubts();
        let Self { waves, memory, code_objects, dispatches, evidence, .. } = self;
        Ok(Dump { chip, waves, memory, vmid: None, code_objects, dispatches, evidence })
    }

    fn add_sightings(&mut self) {
        let sightings = std::mem::take(&mut self.sightings);
        if sightings.len() > self.waves.len() {
            let taken: FxHashSet<_> = self.waves.iter().filter_map(position).collect();
            let unseen = |wave: &Wave| position(wave).is_some_and(|slot| !taken.contains(&slot));
            sightings.into_iter().filter(unseen).for_each(|wave| self.add_wave(wave));
        }
    }

    /// The process's own reports come first, then the kernel's for a VMID that has waves here.
    fn rank_faults(&mut self) {
        let vmids: FxHashSet<_> = self.waves.iter().map(|wave| wave.info.vmid).collect();
        self.kernel_faults.sort_by_key(|fault| fault.vmid.is_none() || !vmids.contains(&fault.vmid));
        let mut ranked = Vec::<PageFault>::new();
        for fault in self.evidence.faults.drain(..).chain(self.kernel_faults.drain(..)) {
            if let Some(known) = ranked.iter_mut().find(|known| known.address == fault.address) {
                known.vmid = known.vmid.or(fault.vmid);
                known.status = known.status.or(fault.status);
                known.writes = known.writes.or(fault.writes);
                known.client = known.client.take().or(fault.client);
            } else if ranked.len() < MAX_FAULTS {
                ranked.push(fault);
            }
        }
        self.evidence.faults = ranked;
    }

    /// Says what RADV's history of buffer objects knows of the page that faulted.
    fn blame_buffers(&mut self) {
        let Some(page) = self.evidence.faults.first().map(|fault| fault.address) else { return };
        let below = self.buffer_history.iter().filter(|(range, _)| range.start <= page);
        // Of equals the last is taken, which is the latest.
        let Some((range, destroyed)) = below.max_by_key(|(range, _)| range.end.min(page.saturating_add(1)))
        else {
            return;
        };
        let state = if *destroyed { "destroyed" } else { "live" };
        let buffer = format!("the {state} buffer object {:#x}-{:#x}", range.start, range.end);
        self.fact(match page.checked_sub(range.end) {
            None if *destroyed => format!("use after free: the fault page lies in {buffer}"),
            None => format!("the fault page lies in {buffer}"),
            Some(distance) => format!("the fault page begins {distance} bytes past the end of {buffer}"),
        });
    }

    fn warn_of_doubts(&mut self) {
        if self.torn_rows > 0 {
            self.warn(format!("torn rows, whose values are unavailable: {}", self.torn_rows));
        }
        let (all, running) = (self.waves.len(), self.waves.iter().filter(|wave| !wave.info.halted).count());
        if running > 0 {
            self.warn(format!(
                "{running} of {all} waves were not halted, so their registers may be of different moments"
            ));
        }
        let repeats = repeats(&self.waves);
        if repeats > 0 {
            self.warn(format!(
                "{repeats} of {all} waves have the name of an earlier one, so this is several dumps or GPUs, \
                 counted together"
            ));
        }
        let is_bare = |wave: &Wave| {
            let has_gprs = wave.info.vgprs > 0
                || wave.scalars().any(|(register, _)| matches!(register, Scalar::Sgpr(_)));
            wave.source == Source::Sq && wave.info.halted && wave.has(HwReg::Status) && !has_gprs
        };
        if self.waves.iter().any(is_bare) {
            self.warn("a halted wave has no GPRs, so the dump was cut short or edited");
        }
        if all == 0 && !self.evidence.warnings.iter().any(|warning| warning == HOW_TO_CAPTURE) {
            self.evidence.warnings.push(HOW_TO_CAPTURE.into());
        }
    }
}

fn identity(wave: &Wave) -> Option<(Slot, u64)> {
    wave.info.slot.zip(wave.scalar(Scalar::Pc))
}

fn repeats(waves: &[Wave]) -> usize {
    fn name(info: &WaveInfo) -> impl Ord {
        (info.slot, info.dispatch, info.workgroup, info.index, &info.label)
    }
    let has_name = |Wave { source, info, .. }: &&Wave| match source {
        Source::Complete => false,
        Source::Debugger => true,
        Source::Sq | Source::TrapHandler => {
            info.slot.is_some() || info.workgroup.is_some() && info.index.is_some()
        }
    };
    let mut named: Vec<_> = waves.iter().filter(has_name).map(|wave| &wave.info).collect();
    named.sort_unstable_by_key(|&info| name(info));
    named.windows(2).filter(|pair| name(pair[0]) == name(pair[1])).count()
}

/// RADV writes SH and CU on every generation.
fn position(wave: &Wave) -> Option<Slot> {
    Some(Slot { has_wgps: false, ..wave.info.slot? })
}

fn remark(remarks: &mut Vec<String>, text: &str) {
    if remarks.len() >= MAX_REMARKS {
        return;
    }
    let text = match text.char_indices().nth(REMARK_CHARS) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text).into_owned(),
    };
    if !remarks.contains(&text) {
        remarks.push(text);
    }
}
