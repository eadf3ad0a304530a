//! A file that says how to undo a halt, for when wavestub is killed before it can.
//!
//! It has one JSON [`Entry`] a line. Its writer keeps it locked, so a journal that can be locked is abandoned.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::card::Card;
use super::nodes::Place;
use crate::amdgpu::gpuvm::Context;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Planted {
    /// The page tables, and not the VMID: that may be another process's by the time we lift it.
    pub context: Context,
    pub original: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// GFXOFF is held, and the waves of this VMID, or all, are about to be halted.
    Halt(Option<u8>),
    /// Something else has halted the wave in this slot.
    Foreign(Place),
    Breakpoint(u64, Planted),
}

/// The default keeps no file.
#[derive(Default)]
pub struct Journal {
    file: Option<(File, PathBuf)>,
    lines: BTreeSet<String>,
}

impl Journal {
    pub fn begin(card: &Card, vmid: Option<u8>) -> Self {
        let Some(folder) = &card.journals else { return Self::default() };
        let path = folder.join(format!("{}{}", prefix(card), std::process::id()));
        let create = || -> io::Result<File> {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let file = File::create_new(&path)?;
            file.lock().map(|()| file)
        };
        let warn = |error: &_| log::warn!("`doctor` could not undo this halt: {}: {error}", path.display());
        let mut journal = Self { file: create().inspect_err(warn).ok().zip(Some(path)), ..Self::default() };
        journal.add(&Entry::Halt(vmid));
        journal
    }

    pub fn add(&mut self, entry: &Entry) {
        let Some((file, path)) = &mut self.file else { return };
        let line = serde_json::to_string(entry).expect("an entry is plain data") + "\n";
        if self.lines.insert(line.clone())
            && let Err(error) = file.write_all(line.as_bytes())
        {
            log::warn!("cannot write {}: {error}", path.display());
        }
    }

    /// The GPU is as it was found.
    pub fn end(&mut self) {
        self.file.take().map(|(_, path)| std::fs::remove_file(path));
    }
}

/// The journal of a wavestub that has died.
pub struct Abandoned {
    path: PathBuf,
    _lock: File,
    pub vmid: Option<u8>,
    pub foreign: BTreeSet<Place>,
    pub planted: BTreeMap<u64, Planted>,
}

impl Abandoned {
    pub fn on(card: &Card) -> Vec<Self> {
        let files = card.journals.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let of_card = files.filter(|file| file.file_name().to_string_lossy().starts_with(&prefix(card)));
        of_card.filter_map(|file| Self::read(file.path())).collect()
    }

    fn read(path: PathBuf) -> Option<Self> {
        let file = File::open(&path).ok().filter(|file| file.try_lock().is_ok())?;
        let text = io::read_to_string(&file).ok()?;
        let mut entries = text.lines().map_while(|line| serde_json::from_str(line).ok());
        let Entry::Halt(vmid) = entries.next()? else { return None };
        let (mut foreign, mut planted) = (BTreeSet::new(), BTreeMap::new());
        for entry in entries {
            match entry {
                Entry::Halt(_) => return None,
                Entry::Foreign(place) => _ = foreign.insert(place),
                Entry::Breakpoint(address, breakpoint) => _ = planted.insert(address, breakpoint),
            }
        }
        Some(Self { path, _lock: file, vmid, foreign, planted })
    }

    pub fn remove(self) {
        if let Err(error) = std::fs::remove_file(&self.path) {
            log::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

fn prefix(card: &Card) -> String {
    format!("card{}-", card.number)
}
