//! Keeps dumps of different moments apart, so that no wave is shown with another moment's registers or code.
//!
//! The readers fill `Moments::current`, which ends with its file or where another dump seems to begin. It then joins
//! the moment before it only if all that both hold agrees.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::Gpuvm;
use super::wave::{Source, Wave};
use crate::model::{Dispatch, LoadedCode, Probes, Slot, SourcePlace, WaveId};

/// Where a dump says that a code object was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Load {
    pub bias: u64,
    /// Its size in GPUVM and as a file.
    pub image_bytes: Option<u64>,
    pub file_bytes: Option<u64>,
}

/// What a text dump calls a wave. No two waves of one moment have the same.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    Slot(Slot),
    /// With its dispatch, since each process numbers its waves from 1.
    Label(Option<u64>, String),
}

impl Name {
    fn of(Wave { source, info, .. }: &Wave) -> Option<Self> {
        match source {
            Source::Sq => info.slot.map(Self::Slot),
            Source::Debugger => info.label.clone().map(|label| Self::Label(info.dispatch, label)),
            Source::TrapHandler | Source::Complete => None,
        }
    }
}

/// The waves of one moment, and the memory that they saw.
#[derive(Default)]
pub struct Moment {
    /// The name of its first file.
    pub file: Rc<str>,
    /// By rising id.
    pub waves: Vec<Wave>,
    /// Waves that RADV notes in a listing. It has them from umr, whose own account may be here too.
    pub sightings: Vec<Wave>,
    pub memory: Gpuvm,
    /// The GPU's segments of a core.
    pub mapped: Vec<Range<u64>>,
    pub code_objects: Vec<LoadedCode>,
    pub dispatches: Vec<Dispatch>,
    pub loads: BTreeSet<Load>,
    /// As in `Evidence`.
    pub listing: BTreeMap<u64, String>,
    pub sources: BTreeMap<u64, SourcePlace>,
    pub images: Vec<Range<u64>>,
    pub probes: Probes,
    /// A second dump had the same waves with the same registers.
    pub is_repeated: bool,
    names: FxHashMap<Name, usize>,
    /// It begins with its file or with umr's header, and is no continuation of the text before it.
    is_new_dump: bool,
    is_cut_short: bool,
}

impl Moment {
    /// Keeps the wave, under its own id if that is free.
    fn push(&mut self, mut wave: Wave) {
        wave.info.id = wave.info.id.max(WaveId(self.waves.last().map_or(1, |last| last.info.id.0 + 1)));
        if let Some(name) = Name::of(&wave) {
            self.names.entry(name).or_insert(self.waves.len());
        }
        self.waves.push(wave);
    }

    pub fn wave_count(&self) -> usize {
        self.waves.len().max(self.sightings.len())
    }

    fn first_source(&self) -> Option<Source> {
        self.waves.first().map(|wave| wave.source)
    }

    pub fn has_other_text(&self, listing: &BTreeMap<u64, String>) -> bool {
        listing.iter().any(|(address, text)| self.listing.get(address).is_some_and(|own| own != text))
    }

    fn has_other_code(&self, other: &Self) -> bool {
        self.memory.contradicts(&other.memory) || self.has_other_text(&other.listing)
    }

    /// Whether `later` is more of this moment, or another account of it.
    fn admits(&self, later: &Self) -> bool {
        let sources = [self.first_source(), later.first_source()];
        let mut shared = 0;
        for (name, &index) in &later.names {
            let Some(&own) = self.names.get(name) else { continue };
            if !self.waves[own].agrees_with(&later.waves[index]) {
                return false;
            }
            shared += 1;
        }
        // umr lists every wave of the GPU, so two of its dumps have the same waves if they are of one moment.
        let same_waves = match shared {
            0 => {
                !later.is_new_dump
                    || self.names.is_empty()
                    || later.names.is_empty()
                    || sources != [Some(Source::Sq); 2]
            }
            _ => {
                [self, later].iter().all(|it| it.names.len() == shared)
                    || self.is_cut_short
                    || later.is_cut_short
            }
        };
        same_waves && !sources.contains(&Some(Source::Complete)) && !self.has_other_code(later)
    }

    fn absorb(&mut self, mut later: Self) {
        self.add_memory_of(&later);
        self.sightings.append(&mut later.sightings);
        self.is_cut_short = later.is_cut_short;
        for mut wave in later.waves {
            match Name::of(&wave).and_then(|name| self.names.get(&name)) {
                Some(&index) if self.waves[index].agrees_with(&wave) => {
                    self.waves[index].absorb(wave);
                    self.is_repeated = true;
                }
                _ => {
                    wave.info.id = WaveId(0);
                    self.push(wave);
                }
            }
        }
    }

    fn add_memory_of(&mut self, other: &Self) {
        self.memory.add(&other.memory);
        self.mapped.extend_from_slice(&other.mapped);
        self.code_objects.extend_from_slice(&other.code_objects);
        self.loads.extend(&other.loads);
        self.listing.extend(other.listing.clone());
        self.sources.extend(other.sources.clone());
        self.images.extend_from_slice(&other.images);
        self.probes.extend(&other.probes);
    }

    /// Makes waves of the sightings, if they show more than umr's own account does.
    fn add_sightings(&mut self) {
        // RADV writes SH and CU on every generation.
        let position = |wave: &Wave| Some(Slot { has_wgps: false, ..wave.info.slot? });
        let sightings = std::mem::take(&mut self.sightings);
        if sightings.len() > self.waves.len() {
            let taken: FxHashSet<_> = self.waves.iter().filter_map(position).collect();
            let unseen = |wave: &Wave| position(wave).is_some_and(|slot| !taken.contains(&slot));
            sightings.into_iter().filter(unseen).for_each(|wave| self.push(wave));
        }
    }

    fn folder(&self) -> Option<&Path> {
        Path::new(&*self.file).parent()
    }
}

#[derive(Default)]
pub struct Moments {
    pub current: Moment,
    /// In the order of the files, and of the text in each.
    pub list: Vec<Moment>,
    /// Files with code and no waves of their own, such as RADV's `pipeline.log`.
    supplements: Vec<Moment>,
}

impl Moments {
    /// Whether the current moment has a wave of this name.
    pub fn has(&self, wave: &Wave) -> bool {
        Name::of(wave).is_some_and(|name| self.current.names.contains_key(&name))
    }

    pub fn add_wave(&mut self, mut wave: Wave) {
        // In a table of waves that ran while it was printed, a slot can repeat.
        if wave.info.halted && self.has(&wave) {
            self.split();
        }
        wave.shrink();
        self.current.push(wave);
    }

    /// What follows may be of another moment.
    pub fn split(&mut self) {
        let next = Moment { file: self.current.file.clone(), ..Moment::default() };
        let done = std::mem::replace(&mut self.current, next);
        if done.waves.is_empty() {
            let is_blank = done.memory.is_empty()
                && done.listing.is_empty()
                && done.loads.is_empty()
                && done.code_objects.is_empty();
            self.supplements.extend((!is_blank || !done.sightings.is_empty()).then_some(done));
        } else if let Some(last) = self.list.last_mut().filter(|last| last.admits(&done)) {
            last.absorb(done);
        } else {
            self.list.push(done);
        }
    }

    /// What follows is another dump, or the first of the file `name`.
    pub fn begin_dump(&mut self, name: Option<&str>) {
        self.split();
        self.current.is_new_dump = true;
        if let Some(name) = name {
            self.current.file = name.into();
        }
    }

    pub fn end_file(&mut self, is_cut_short: bool) {
        self.current.is_cut_short = is_cut_short;
        self.split();
    }

    /// Call after the last file. There is then at least one moment.
    pub fn finish(&mut self) {
        if self.list.is_empty() {
            self.list = self.supplements.extract_if(.., |it| !it.sightings.is_empty()).collect();
        }
        if self.list.is_empty() {
            self.list.push(Moment::default());
        }
    }

    /// Takes a moment out, with the supplements that fit it. Returns also the files of those that contradict it.
    pub fn take(&mut self, index: usize) -> (Moment, Vec<String>) {
        let file = self.list[index].file.clone();
        let mut moment = std::mem::replace(&mut self.list[index], Moment { file, ..Moment::default() });
        // In a folder that has a dump, the other files are about that dump.
        let folders: FxHashSet<_> = self.list.iter().map(Moment::folder).collect();
        let own_folder = self.list[index].folder();
        let mut contradicting = Vec::new();
        for supplement in
            self.supplements.iter().filter(|it| it.folder() == own_folder || !folders.contains(&it.folder()))
        {
            if moment.has_other_code(supplement) {
                contradicting.push(supplement.file.to_string());
                continue;
            }
            moment.add_memory_of(supplement);
            if moment.waves.is_empty() {
                moment.dispatches.extend_from_slice(&supplement.dispatches);
            }
            if moment.sightings.is_empty() {
                moment.sightings.clone_from(&supplement.sightings);
            }
        }
        moment.add_sightings();
        (moment, contradicting)
    }
}
