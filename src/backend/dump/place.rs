//! Puts code objects and llvm-objdump listings where the GPU had them.
//!
//! Wrong code under a PC is worse than none, so a place must be borne out by what the dump itself shows there.

use std::collections::BTreeSet;

use super::incident::Incident;
use super::infer::same_mnemonic;
use super::memory::Memory;
use crate::chip::Chip;
use crate::isa;
use crate::model::{LoadedCode, Region, RegionKind, Scalar};
use crate::object::CodeObject;

/// Every kernel and shader starts at a multiple of this, in its file and in GPUVM.
const CODE_ALIGNMENT: u64 = 256;
/// How far on each side of a PC the dump's words are compared, and how many different ones must agree.
const WINDOW_BYTES: u64 = 64;
const TELLING_WORDS: usize = 6;
/// Bounds on the search, far above what one incident has.
const MAX_PCS: usize = 64;
const MAX_LOADS: usize = 64;
const MAX_LISTINGS: usize = 256;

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

pub fn place_code(incident: &mut Incident, chip: &'static Chip, objects: Vec<(String, CodeObject)>) {
    let pcs = incident.waves.iter().filter_map(|wave| Some((wave.info.vmid, wave.scalar(Scalar::Pc)?)));
    let pcs: Vec<_> = pcs.collect::<BTreeSet<_>>().into_iter().take(MAX_PCS).collect();
    // With nothing to place it by, code is shown at the addresses of its file.
    let alone = pcs.is_empty() && incident.loads.is_empty() && incident.listings.len() + objects.len() == 1;
    let unplaced = |biases: &mut BTreeSet<u64>| {
        biases.extend(alone.then_some(0));
        biases.is_empty()
    };
    for listing in std::mem::take(&mut incident.listings).into_iter().take(MAX_LISTINGS) {
        let mut biases = match listing.bias {
            Some(bias) => [bias].into(),
            None => find_biases(incident, &pcs, &listing.code, |load| {
                lists_the_same(incident, chip, &pcs, &listing.code, load)
            }),
        };
        if unplaced(&mut biases) {
            incident.warn("a listing is left out: it matches none of the code that the dump shows");
        }
        for (bias, (address, bytes)) in
            biases.iter().flat_map(|&bias| listing.code.runs().map(move |run| (bias, run)))
        {
            incident.memory.space(None).code.write(address.wrapping_add(bias), bytes);
        }
    }
    let (mut named, mut placed) = (BTreeSet::new(), BTreeSet::new());
    for (name, object) in objects {
        let mut code = Memory::default();
        object.code().for_each(|(address, bytes)| code.write(address, bytes));
        let mut biases = find_biases(incident, &pcs, &code, |load| {
            has_the_size(&object, load) && agreement(incident, chip, &code, load.bias).is_some()
        });
        if !unplaced(&mut biases) {
            placed.insert(name.clone());
        }
        for load_bias in biases {
            incident.load(LoadedCode { name: name.clone(), load_bias, elf: object.elf.clone() }, &object);
        }
        named.insert(name);
    }
    for name in named.difference(&placed) {
        incident.warn(format!("{name} is left out: it matches none of the code that the dump shows"));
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

/// The loads that `fits` accepts, or else the places where the words around a PC occur once in `code`.
fn find_biases(
    incident: &Incident,
    pcs: &[(Option<u8>, u64)],
    code: &Memory,
    fits: impl Fn(&Load) -> bool,
) -> BTreeSet<u64> {
    let loads = incident.loads.iter().take(MAX_LOADS);
    let stated: BTreeSet<_> = loads.filter(|load| fits(load)).map(|load| load.bias).collect();
    if !stated.is_empty() {
        return stated;
    }
    pcs.iter().filter_map(|&(vmid, pc)| search(incident, vmid, pc, code)).collect()
}

fn search(incident: &Incident, vmid: Option<u8>, pc: u64, code: &Memory) -> Option<u64> {
    let around = (pc.saturating_sub(WINDOW_BYTES)..pc.saturating_add(WINDOW_BYTES)).step_by(4);
    let shown: Vec<_> = around
        .filter_map(|address| {
            let mut word = [0; 4];
            (incident.memory.read(vmid, address, &mut word) == 4)
                .then_some((address, u32::from_le_bytes(word)))
        })
        .collect();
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
fn agreement(incident: &Incident, chip: &'static Chip, code: &Memory, bias: u64) -> Option<usize> {
    let (mut same, mut different) = (0, 0);
    for (address, text) in incident.evidence.listing.range(bias..bias.saturating_add(code.end())).take(256) {
        let mut bytes = [0; isa::MAX_BYTES];
        let length = code.read(address - bias, &mut bytes);
        if length > 0 {
            let (_, own) = isa::disassemble(chip, 64, &bytes[..length]);
            *if same_mnemonic(&own, text) { &mut same } else { &mut different } += 1;
        }
    }
    // A few mnemonics change their spelling between versions of LLVM.
    (different * 4 <= same).then_some(same)
}

/// A listing has no size to compare. Where the dump shows no instructions, it must at least cover a PC.
fn lists_the_same(
    incident: &Incident,
    chip: &'static Chip,
    pcs: &[(Option<u8>, u64)],
    code: &Memory,
    load: &Load,
) -> bool {
    let covers_a_pc = || pcs.iter().any(|(_, pc)| code.word(pc.wrapping_sub(load.bias)).is_some());
    agreement(incident, chip, code, load.bias)
        .is_some_and(|same| same > 0 || incident.loads.len() == 1 && covers_a_pc())
}

fn has_the_size(object: &CodeObject, load: &Load) -> bool {
    let image_bytes = || object.segments(0).ok()?.last().map(|last| last.address + last.size);
    load.file_bytes == Some(object.elf.len() as u64)
        || load.image_bytes.is_some_and(|bytes| Some(bytes) == image_bytes())
}
