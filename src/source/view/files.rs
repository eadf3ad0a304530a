//! Writes the symbol files and listings that the client loads.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::amdgpu::object::{Kernel, Symbol, demangle};
use crate::amdgpu::{flow, isa};
use crate::model::{Address, Error, Result, Scalar};
use crate::source::dwarf::carrier::Caller;
use crate::source::dwarf::{Client, Image, Listing, Translation};
use crate::source::unwind::Loaded;
use crate::target::Inspect;

/// At most this much of one file's code is listed. Functions beyond it have only their names.
const MAX_LISTED_BYTES: u64 = 4 << 20;

/// A symbol file that we wrote.
#[derive(Clone)]
pub struct Library {
    pub path: PathBuf,
    pub load_bias: u64,
    /// Where its first segment is in the client's memory.
    pub address: u64,
}

pub struct Files {
    client: Client,
    directory: PathBuf,
    /// Clients remember files by name, so none is used twice.
    names: BTreeSet<String>,
}

impl Files {
    pub fn new(client: Client, directory: &Path) -> Self {
        Self { client, directory: directory.into(), names: BTreeSet::new() }
    }

    /// The executable: `functions` are where threads without a wave appear to be.
    pub fn main(&mut self, functions: &[(&str, Range<u64>)]) -> Result<Library> {
        let entry = functions[0].1.start;
        let symbol =
            |(name, range): &(&str, Range<u64>)| Symbol { name: name.to_string(), range: range.clone() };
        let mut image = Image {
            functions: functions.iter().map(|f| (symbol(f), Caller::Unknown)).collect(),
            ..Image::default()
        };
        image.code.push(entry..functions[functions.len() - 1].1.end);
        let path = self.new_path("wavestub");
        // lldb forgets where the other files are loaded when it meets an executable among them.
        let entry = (self.client == Client::Gdb).then_some(entry);
        let mut translation = Translation::empty(self.client);
        if self.client == Client::Gdb {
            translation.add_empty_unit("wavestub");
        }
        save(path, &image, &translation, entry, 0)
    }

    pub fn code_object(&mut self, name: &str, loaded: &Loaded) -> Result<(Library, Translation)> {
        let Loaded { program, load_bias } = loaded;
        let object = &program.object;
        let mut image = Image::of(object);
        let mut translation = Translation::new(program, self.client, &mut image);
        // Beside source, a library's functions stay without lines, so that `step` passes over them.
        let described = translation.functions_with_lines(object);
        let (mut listing, mut listed) = (Listing::default(), 0);
        for Symbol { name, range } in &object.functions {
            let is_wanted = described.is_empty() || object.kernel_at(range.start).is_some();
            if is_wanted
                && !described.contains(&range.start)
                && listed + range.end - range.start <= MAX_LISTED_BYTES
            {
                listed += range.end - range.start;
                let start = object.kernel_at(range.start).map_or(range.start, Kernel::start).max(range.start);
                let instructions = flow::instructions(object, start..range.end).map(|(address, inst)| {
                    let word =
                        || isa::disassemble(object.target.chip, 64, object.code_in(address..address + 4)).1;
                    (address, inst.map_or_else(word, |inst| object.instruction_text(&inst, address)))
                });
                listing.add(&demangle(name), range.clone(), *load_bias, instructions);
            }
        }
        let path = self.new_path(name);
        if let Err(error) = translation.save_embedded_sources(&path.with_extension("src")) {
            log::warn!("cannot save the source that {} embeds: {error}", path.display());
        }
        save_listing(listing, &path, &mut translation)?;
        translation.add_labels(program, &mut image);
        Ok((save(path, &image, &translation, None, *load_bias)?, translation))
    }

    /// One file for all the code that has no code object. `ranges` rise and do not overlap.
    pub fn shaders(&mut self, gpu: &mut dyn Inspect, ranges: &[Range<u64>]) -> Result<Library> {
        let mut wave_sizes = BTreeMap::new();
        for info in gpu.all_waves()? {
            wave_sizes.extend(gpu.scalar(info.id, Scalar::Pc)?.map(|pc| (pc, info.lanes)));
        }
        let (mut image, mut listing) = (Image::default(), Listing::default());
        for range in ranges {
            let mut lines = BTreeMap::new();
            let lanes = wave_sizes.range(range.clone()).next().map_or(64, |(_, &lanes)| lanes);
            // A dump's words may start inside an instruction, but a wave's PC does not.
            let pcs = wave_sizes.range(range.clone()).map(|(&pc, _)| pc);
            let starts: Vec<_> = [range.start].into_iter().chain(pcs).chain([range.end]).collect();
            for run in starts.windows(2) {
                let bytes = gpu.read_up_to(Address::global(run[0]), (run[1] - run[0]) as usize)?;
                lines.extend(isa::listing(gpu.chip(), lanes, run[0], &bytes));
            }
            for (&address, text) in gpu.evidence().iter().flat_map(|found| found.listing.range(range.clone()))
            {
                let line = lines.entry(address).or_insert_with(|| text.clone());
                if line.starts_with('.') {
                    line.clone_from(text);
                }
            }
            let name = format!("shader_{:x}", range.start);
            listing.add(&name, range.clone(), 0, lines.into_iter());
            image.code.push(range.clone());
            image.functions.push((Symbol { name, range: range.clone() }, Caller::Unknown));
        }
        let (path, mut translation) = (self.new_path("shaders"), Translation::empty(self.client));
        save_listing(listing, &path, &mut translation)?;
        save(path, &image, &translation, None, 0)
    }

    /// A path in our directory that recalls `name`, which may be anything.
    fn new_path(&mut self, name: &str) -> PathBuf {
        let last = name.split('#').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let stem = last.chars().take_while(|&c| c != '.').take(64);
        let stem: String =
            stem.map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
        let mut unique = stem.clone();
        for number in self.names.len().. {
            if !unique.is_empty() && self.names.insert(unique.clone()) {
                break;
            }
            unique = format!("{stem}_{number}");
        }
        self.directory.join(unique)
    }
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::System(format!("cannot write {}: {cause}; set TMPDIR to a folder with room", path.display()))
}

fn save_listing(listing: Listing, symbols: &Path, translation: &mut Translation) -> Result<()> {
    // gdb skips no prologue in a file that ends in `.s`.
    let path = symbols.with_extension("isa");
    listing.save(&path, translation).map_err(|error| unwritable(&path, error))
}

fn save(
    path: PathBuf,
    image: &Image,
    translation: &Translation,
    entry: Option<u64>,
    load_bias: u64,
) -> Result<Library> {
    let file = image.write(translation, entry).map_err(|error| {
        Error::Input(format!("cannot make a symbol file ({error}): rebuild the code object"))
    })?;
    std::fs::write(&path, file.bytes).map_err(|error| unwritable(&path, error))?;
    Ok(Library { path, load_bias, address: file.first_address.wrapping_add(load_bias) })
}
