//! Puts code objects and llvm-objdump listings where the GPU had them.
//!
//! Wrong code under a PC is worse than none, so a place must be borne out by what the dump itself shows there.

use std::collections::BTreeSet;

use super::incident::Incident;
use super::infer::same_mnemonic;
use super::memory::Memory;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa;
use crate::amdgpu::object::CodeObject;
use crate::model::{LoadedCode, Region, RegionKind, Scalar};

/// Every kernel and shader starts at a multiple of this, in its file and in GPUVM.
const CODE_ALIGNMENT: u64 = 256;
/// How far on each side of a PC the dump's words are compared, and how many different ones must agree.
const WINDOW_BYTES: u64 = 64;
const TELLING_WORDS: usize = 6;
/// Bounds on the search, far above what one incident has.
const MAX_PCS: usize = 64;
const MAX_LOADS: usize = 64;
pub const MAX_LISTINGS: usize = 256;
const MAX_LINES: usize = 256;

const NO_MATCH: &str = "it matches none of the code that the dump shows";

/// Where a dump says that a code object was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Load {
    pub bias: u64,
    /// Its size in GPUVM and as a file.
    pub image_bytes: Option<u64>,
    pub file_bytes: Option<u64>,
}

/// Instructions at their ELF addresses.
#[derive(Default)]
pub struct Listing {
    pub code: Memory,
    /// The load bias, where the listing is part of a dump that gives it.
    pub bias: Option<u64>,
}

/// A VMID, where it is known, and an address.
type Pc = (Option<u8>, u64);

pub fn place_code(incident: &mut Incident, chip: &'static Chip, objects: Vec<(String, CodeObject)>) {
    let pcs = incident.waves.iter().filter_map(|wave| Some((wave.info.vmid, wave.scalar(Scalar::Pc)?)));
    let pcs: Vec<_> = pcs.collect::<BTreeSet<_>>().into_iter().take(MAX_PCS).collect();
    let loads: Vec<_> = std::mem::take(&mut incident.loads).into_iter().take(MAX_LOADS).collect();
    let listings = std::mem::take(&mut incident.listings);
    let images = loads.iter().filter_map(|load| Some(load.bias..load.bias.checked_add(load.image_bytes?)?));
    incident.evidence.images.extend(images);
    let is_alone = pcs.is_empty() && loads.is_empty() && listings.len() + objects.len() == 1;
    let mut placer = Placer { incident, chip, pcs, loads, is_alone };
    listings.iter().for_each(|listing| placer.listing(listing));
    // A library holds many code objects, of which one may be loaded.
    for file in objects.chunk_by(|(one, _), (other, _)| one == other) {
        if file.iter().filter(|(name, object)| placer.object(name, object)).count() == 0 {
            placer.incident.warn(format!("{} is left out: {NO_MATCH}", file[0].0));
        }
    }
}

struct Placer<'a> {
    incident: &'a mut Incident,
    chip: &'static Chip,
    pcs: Vec<Pc>,
    loads: Vec<Load>,
    /// There is nothing to place the code by, so it is shown at the addresses of its file.
    is_alone: bool,
}

impl Placer<'_> {
    fn listing(&mut self, Listing { code, bias }: &Listing) {
        // A listing has no size to compare. Where the dump shows no instructions, it must at least cover a PC.
        let fits = |load: &Load| {
            let covers_a_pc =
                || self.pcs.iter().any(|(_, pc)| code.word(pc.wrapping_sub(load.bias)).is_some());
            self.agreement(code, load.bias)
                .is_some_and(|same| same > 0 || self.loads.len() == 1 && covers_a_pc())
        };
        let biases = bias.map_or_else(|| self.biases(code, fits), |bias| [bias].into());
        if biases.is_empty() {
            self.incident.warn(format!("a listing is left out: {NO_MATCH}"));
        }
        for bias in biases {
            let memory = &mut self.incident.memory.space(None).code;
            code.runs().for_each(|(address, bytes)| memory.write(address.wrapping_add(bias), bytes));
            let images = &mut self.incident.evidence.images;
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
            self.incident.load(LoadedCode { name: name.into(), load_bias, elf: object.elf.clone() }, object);
        }
        !biases.is_empty()
    }

    /// The loads that `fits` accepts, or else the places where the words around a PC occur once in `code`.
    fn biases(&self, code: &Memory, fits: impl Fn(&Load) -> bool) -> BTreeSet<u64> {
        let stated = self.loads.iter().filter(|load| fits(load)).map(|load| load.bias);
        let stated: BTreeSet<_> = stated.chain(self.is_alone.then_some(0)).collect();
        if stated.is_empty() {
            self.pcs.iter().filter_map(|&pc| self.search(pc, code)).collect()
        } else {
            stated
        }
    }

    fn search(&self, (vmid, pc): Pc, code: &Memory) -> Option<u64> {
        let word = |address| {
            let mut bytes = [0; 4];
            (self.incident.memory.read(vmid, address, &mut bytes) == 4)
                .then_some((address, u32::from_le_bytes(bytes)))
        };
        let around = pc.saturating_sub(WINDOW_BYTES)..pc.saturating_add(WINDOW_BYTES);
        let shown: Vec<_> = around.step_by(4).filter_map(word).collect();
        if shown.len() < TELLING_WORDS {
            return None;
        }
        let matches = |bias: &u64| {
            let mut agreeing = BTreeSet::new();
            for &(address, word) in &shown {
                match code.word(address.wrapping_sub(*bias)) {
                    Some(own) if own != word => return false,
                    own => agreeing.extend(own),
                }
            }
            agreeing.len() >= TELLING_WORDS
        };
        let places = code.runs().flat_map(|(start, bytes)| {
            let first = start.saturating_add(pc.wrapping_sub(start) % CODE_ALIGNMENT);
            (first..start + bytes.len() as u64).step_by(CODE_ALIGNMENT as usize)
        });
        let mut biases = places.filter_map(|place| pc.checked_sub(place)).filter(matches);
        biases.next().filter(|_| biases.next().is_none())
    }

    /// How many of the dump's lines of disassembly `code` confirms at `bias`. `None` if it contradicts them.
    fn agreement(&self, code: &Memory, bias: u64) -> Option<usize> {
        let (mut same, mut different) = (0, 0);
        let start = bias.saturating_add(code.runs().next()?.0);
        for (address, text) in
            self.incident.evidence.listing.range(start..bias.saturating_add(code.end())).take(MAX_LINES)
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
}

impl Incident {
    /// What the program could write to stays unavailable: the file has only its first contents.
    fn load(&mut self, loaded: LoadedCode, object: &CodeObject) {
        if self.code_objects.iter().any(|other| other.load_bias == loaded.load_bias) {
            return;
        }
        let segments = match object.segments(loaded.load_bias) {
            Ok(segments) => segments,
            Err(error) => return self.warn(format!("{}: {error}", loaded.name)),
        };
        let space = self.memory.space(None);
        for segment in segments.into_iter().filter(|segment| !segment.writable) {
            let kind = if segment.executable { RegionKind::Code } else { RegionKind::Data };
            let range = segment.address..segment.address + segment.bytes.len() as u64;
            space.regions.push(Region { name: loaded.name.clone(), range, kind });
            space.data.map(segment.address, segment.bytes.into());
        }
        self.code_objects.push(loaded);
    }
}
