//! Puts code objects and llvm-objdump listings where the GPU had them.
//!
//! Wrong code under a PC is worse than none, so a place must match what the dump itself shows there.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::builder::{Builder, Listing};
use super::hints::same_mnemonic;
use super::memory::Memory;
use super::moment::{Load, Moment};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa;
use crate::amdgpu::object::CodeObject;
use crate::model::{LoadedCode, Region, RegionKind, Scalar};

/// Every kernel and shader starts at a multiple of this, in its file and in GPUVM.
const CODE_ALIGNMENT: u64 = 256;
/// How far on each side of a PC the dump's words are compared, and how many different ones must agree.
const WINDOW_BYTES: u64 = 64;
const TELLING_WORDS: usize = 6;
/// So many lines of the dump's disassembly are enough to confirm a place.
const MAX_LINES: usize = 256;

const NO_MATCH: &str = "it matches none of the code that the dump shows";

/// The words that the dump shows around a PC, by address.
type Window = Vec<(u64, u32)>;

pub fn place_code(
    builder: &mut Builder,
    moment: &mut Moment,
    chip: &'static Chip,
    objects: Vec<(String, CodeObject)>,
) {
    let pcs = moment.waves.iter().filter_map(|wave| Some((wave.scalar(Scalar::Pc)?, wave.info.vmid)));
    let pcs: BTreeSet<_> = pcs.collect();
    let (loads, listings) =
        (Vec::from_iter(std::mem::take(&mut moment.loads)), std::mem::take(&mut builder.listings));
    let images = loads.iter().filter_map(|load| Some(load.bias..load.bias.checked_add(load.image_bytes?)?));
    moment.images.extend(images);
    if listings.len() + objects.len() == 0 {
        return;
    }
    let is_alone = pcs.is_empty() && loads.is_empty() && listings.len() + objects.len() == 1;
    let windows = windows(moment, &pcs);
    let pcs = pcs.into_iter().map(|(pc, _)| pc).collect();
    let mut placer = Placer { builder, moment, chip, pcs, windows, loads, is_alone };
    listings.iter().for_each(|listing| placer.listing(listing));
    // A library holds many code objects, of which one may be loaded.
    for file in objects.chunk_by(|(one, _), (other, _)| one == other) {
        if file.iter().filter(|(name, object)| placer.object(name, object)).count() == 0 {
            placer.builder.warn(format!("{} is left out: {NO_MATCH}", file[0].0));
        }
    }
}

/// Each window with one of its addresses, under that address's offset in its block and the word there. One pass over
/// a file's code then finds the places of all PCs.
type Windows = FxHashMap<(u64, u32), Vec<(u64, Window)>>;

fn windows(moment: &Moment, pcs: &BTreeSet<(u64, Option<u8>)>) -> Windows {
    let mut windows = Windows::default();
    for &(pc, vmid) in pcs {
        let word = |address| {
            let mut bytes = [0; 4];
            (moment.memory.read(vmid, address, &mut bytes) == 4)
                .then_some((address, u32::from_le_bytes(bytes)))
        };
        let around = pc.saturating_sub(WINDOW_BYTES)..pc.saturating_add(WINDOW_BYTES);
        let shown: Window = around.step_by(4).filter_map(word).collect();
        let nearest = shown.iter().min_by_key(|(address, _)| address.abs_diff(pc));
        if let Some(&(address, word)) = nearest.filter(|_| shown.len() >= TELLING_WORDS) {
            windows.entry((address % CODE_ALIGNMENT, word)).or_default().push((address, shown));
        }
    }
    windows
}

fn matches(window: &Window, code: &Memory, bias: u64) -> bool {
    let mut agreeing = BTreeSet::new();
    for &(address, word) in window {
        match code.word(address.wrapping_sub(bias)) {
            Some(own) if own != word => return false,
            own => agreeing.extend(own),
        }
    }
    agreeing.len() >= TELLING_WORDS
}

struct Placer<'a> {
    builder: &'a mut Builder,
    moment: &'a mut Moment,
    chip: &'static Chip,
    pcs: Vec<u64>,
    windows: Windows,
    loads: Vec<Load>,
    /// There is nothing to place the code by, so it is shown at the addresses of its file.
    is_alone: bool,
}

impl Placer<'_> {
    fn listing(&mut self, Listing { code, bias }: &Listing) {
        // A listing has no size to compare. Where the dump shows no instructions, it must at least cover a PC.
        let fits = |load: &Load| {
            let covers_a_pc = || self.pcs.iter().any(|pc| code.word(pc.wrapping_sub(load.bias)).is_some());
            self.agreement(code, load.bias)
                .is_some_and(|same| same > 0 || self.loads.len() == 1 && covers_a_pc())
        };
        let biases = bias.map_or_else(|| self.biases(code, fits), |bias| [bias].into());
        if biases.is_empty() {
            self.builder.warn(format!("a listing is left out: {NO_MATCH}"));
        }
        for bias in biases {
            let memory = &mut self.moment.memory.space(None).code;
            code.runs().for_each(|(address, bytes)| memory.write(address.wrapping_add(bias), bytes));
            let images = &mut self.moment.images;
            if images.iter().all(|image| image.start != bias) {
                images.push(bias..bias.saturating_add(code.end()));
            }
        }
    }

    /// Returns whether it has a place.
    fn object(&mut self, name: &str, object: &CodeObject) -> bool {
        let mut code = Memory::default();
        object.code().for_each(|(address, bytes)| code.write(address, bytes));
        let image_bytes =
            object.segments(0).ok().and_then(|all| all.last().map(|last| last.address + last.size));
        let biases = self.biases(&code, |load| {
            let has_the_size = load.file_bytes == Some(object.elf.len() as u64)
                || load.image_bytes.is_some_and(|bytes| Some(bytes) == image_bytes);
            has_the_size && self.agreement(&code, load.bias).is_some()
        });
        for &load_bias in &biases {
            self.load(LoadedCode { name: name.into(), load_bias, elf: object.elf.clone() }, object);
        }
        !biases.is_empty()
    }

    /// The loads that `fits` accepts, or else the places where the words around a PC occur once in `code`.
    fn biases(&self, code: &Memory, fits: impl Fn(&Load) -> bool) -> BTreeSet<u64> {
        let stated = self.loads.iter().filter(|load| fits(load)).map(|load| load.bias);
        let stated: BTreeSet<_> = stated.chain(self.is_alone.then_some(0)).collect();
        if stated.is_empty() { self.search(code) } else { stated }
    }

    fn search(&self, code: &Memory) -> BTreeSet<u64> {
        // For each window that fits: its bias, or `None` once it has fitted twice.
        let mut found = FxHashMap::<*const Window, Option<u64>>::default();
        for (start, bytes) in code.runs().filter(|_| !self.windows.is_empty()) {
            for (place, word) in (start..=u64::MAX).step_by(4).zip(bytes.as_chunks().0) {
                let key = (place % CODE_ALIGNMENT, u32::from_le_bytes(*word));
                for (address, window) in self.windows.get(&key).into_iter().flatten() {
                    if let Some(bias) = address.checked_sub(place).filter(|&bias| matches(window, code, bias))
                    {
                        found.entry(window).and_modify(|bias| *bias = None).or_insert(Some(bias));
                    }
                }
            }
        }
        found.into_values().flatten().collect()
    }

    /// How many of the dump's lines of disassembly `code` confirms at `bias`. `None` if it contradicts them.
    fn agreement(&self, code: &Memory, bias: u64) -> Option<usize> {
        let (mut same, mut different) = (0, 0);
        let start = bias.saturating_add(code.runs().next()?.0);
        for (address, text) in
            self.moment.listing.range(start..bias.saturating_add(code.end())).take(MAX_LINES)
        {
            let mut bytes = [0; isa::MAX_BYTES];
            let length = code.read(address - bias, &mut bytes);
            if length > 0 {
                let (_, own) = isa::disassemble(self.chip, 64, &bytes[..length]);
                *if same_mnemonic(&own, text) { &mut same } else { &mut different } += 1;
            }
        }
        // A few mnemonics change their spelling between versions of LLVM.
        (different * 4 <= same).then_some(same)
    }

    /// What the program could write to stays unavailable: the file has only its first contents.
    fn load(&mut self, loaded: LoadedCode, object: &CodeObject) {
        if self.moment.code_objects.iter().any(|other| other.load_bias == loaded.load_bias) {
            return;
        }
        let segments = match object.segments(loaded.load_bias) {
            Ok(segments) => segments,
            Err(error) => return self.builder.warn(format!("{}: {error}", loaded.name)),
        };
        let space = self.moment.memory.space(None);
        for segment in segments.into_iter().filter(|segment| !segment.writable) {
            let kind = if segment.executable { RegionKind::Code } else { RegionKind::Data };
            let range = segment.address..segment.address + segment.bytes.len() as u64;
            space.regions.push(Region { name: loaded.name.clone(), range, kind });
            space.data.map(segment.address, segment.bytes.into());
        }
        self.moment.code_objects.push(loaded);
    }
}
