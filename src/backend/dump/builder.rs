//! Everything that the readers have found so far.

use std::collections::BTreeSet;
use std::ops::Range;

use super::hints::Hints;
use super::log::Logs;
use super::memory::Memory;
use super::moment::Moments;
use super::wave::Wave;
use crate::amdgpu::chip::Chip;
use crate::file::Contents;
use crate::model::{Dispatch, Error, Evidence, Result, printable};

/// Limits on what is held in memory. The largest GPUs hold some ten thousand waves.
const MAX_WAVES: usize = 1 << 20;
const MAX_VECTORS: usize = 1 << 22;
const MAX_REMARKS: usize = 64;
const REMARK_CHARS: usize = 400;

/// An llvm-objdump listing: instructions at their ELF addresses.
#[derive(Default)]
pub struct Listing {
    pub code: Memory,
    /// The load bias, where the listing is part of a dump that gives it.
    pub bias: Option<u64>,
}

#[derive(Default)]
pub struct Builder {
    /// What the user said the GPU is.
    pub gfx: Option<String>,
    pub hints: Hints,
    pub moments: Moments,
    pub logs: Logs,
    /// The parts of it that hold for every moment.
    pub evidence: Evidence,
    /// The dispatches that the Debug Agent names. One has the same id in every moment.
    pub dispatches: Vec<Dispatch>,
    /// RADV's buffer objects in order of time, each with whether this is its destruction.
    pub buffer_history: Vec<(Range<u64>, bool)>,
    /// Code that is still to be put where the GPU had it.
    pub listings: Vec<Listing>,
    /// Files by name.
    pub containers: Vec<(String, Contents)>,
    pub cores: Vec<(String, Contents)>,
    /// How many rows of text were left out as damaged.
    pub torn_rows: usize,
    /// The name of each file, and whether it was in an archive.
    pub file_names: BTreeSet<(String, bool)>,
    is_file_cut_short: bool,
    waves: usize,
    vectors: usize,
}

impl Builder {
    pub fn new(gfx: Option<&str>) -> Result<Self> {
        let mut builder = Self { gfx: gfx.map(str::to_owned), ..Self::default() };
        builder.hints.named = gfx.map(Chip::named).transpose()?;
        Ok(builder)
    }

    /// Whether an archive lies beside what it unpacks to. Equal dumps then prove nothing.
    pub fn has_copies(&self) -> bool {
        self.file_names
            .iter()
            .any(|(name, archived)| *archived && self.file_names.contains(&(name.clone(), false)))
    }

    pub fn begin_file(&mut self, name: &str) {
        self.moments.begin_dump(Some(name));
    }

    pub fn end_file(&mut self) {
        self.moments.end_file(std::mem::take(&mut self.is_file_cut_short));
    }

    pub fn add_wave(&mut self, wave: Wave) {
        self.count(1, wave.vectors().len());
        self.moments.add_wave(wave);
    }

    /// For a reader that holds waves back, and later gives them to `moments` itself.
    pub fn count(&mut self, waves: usize, vectors: usize) {
        self.waves += waves;
        self.vectors += vectors;
    }

    pub fn check_limits(&self) -> Result<()> {
        if self.waves > MAX_WAVES || self.vectors > MAX_VECTORS {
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
        self.is_file_cut_short = true;
        self.warn(
            "the dump is cut short: what is missing is unavailable, and there may have been more waves",
        );
    }
}

fn remark(remarks: &mut Vec<String>, text: &str) {
    if remarks.len() > MAX_REMARKS {
        return;
    }
    let text = match text.char_indices().nth(REMARK_CHARS) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text).into_owned(),
    };
    if !remarks.contains(&text) {
        remarks.push(if remarks.len() < MAX_REMARKS { text } else { "further remarks are left out".into() });
    }
}
