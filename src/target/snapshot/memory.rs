//! Chooses the global memory that a snapshot keeps. A GPU has far more than a file should.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde_bytes::ByteBuf;

use super::format::Run;
use crate::model::{Address, Lanes, Region, RegionKind, Result, Scalar, canonical, lanes_in};
use crate::target::Inspect;

const PAGE: u64 = 4096;
/// For each kind of thing that is bounded.
const BUDGET_BYTES: usize = 256 << 20;
/// What is kept from a scalar pointer on, since that is usually the base of an array.
const ARRAY_BYTES: u64 = 64 << 10;
/// Most values that look like pointers are none, and each costs a live GPU a failed read.
const MAX_POINTERS: usize = 1 << 15;

#[derive(Default)]
pub struct Blobs(FxHashMap<Vec<u8>, usize>);

impl Blobs {
    /// The blob's index, and whether it is new.
    pub fn add(&mut self, bytes: &[u8]) -> (usize, bool) {
        if let Some(&index) = self.0.get(bytes) {
            return (index, false);
        }
        let index = self.0.len();
        self.0.insert(bytes.to_vec(), index);
        (index, true)
    }

    pub fn into_list(self) -> Vec<ByteBuf> {
        let mut blobs: Vec<_> = self.0.into_iter().collect();
        blobs.sort_by_key(|&(_, index)| index);
        blobs.into_iter().map(|(bytes, _)| ByteBuf::from(bytes)).collect()
    }
}

pub struct Budget {
    what: &'static str,
    left: usize,
    exceeded: bool,
}

impl Budget {
    pub fn new(what: &'static str) -> Self {
        Self { what, left: BUDGET_BYTES, exceeded: false }
    }

    pub fn spend(&mut self, bytes: usize) -> bool {
        let left = self.left.checked_sub(bytes);
        self.exceeded |= left.is_none();
        self.left = left.unwrap_or(self.left);
        left.is_some()
    }

    pub fn omission(&self) -> Option<String> {
        let limit = BUDGET_BYTES >> 20;
        self.exceeded
            .then(|| format!("a snapshot keeps {limit} MiB of {}, and the rest is unavailable", self.what))
    }
}

/// The pages that waves may refer to.
#[derive(Default)]
pub struct Pointers {
    /// Kernel arguments, which hold more pointers.
    tables: BTreeSet<u64>,
    arrays: BTreeSet<u64>,
    elements: BTreeSet<u64>,
}

fn add(pages: &mut BTreeSet<u64>, pointer: u64) {
    if pages.len() < MAX_POINTERS {
        pages.insert(canonical(pointer) / PAGE * PAGE);
    }
}

/// GPUVM has 48 bits, and nothing is put in its first 4 GiB.
fn is_pointer(value: u64) -> bool {
    matches!(value >> 32, 0x1..=0xffff | 0xffff_8000..0xffff_ffff)
}

fn pointers_in(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let values = bytes.array_windows().step_by(4).map(|bytes| u64::from_le_bytes(*bytes));
    values.filter(|&value| is_pointer(value))
}

impl Pointers {
    pub fn add_table(&mut self, address: u64) {
        add(&mut self.tables, address);
    }

    pub fn add_scalars(&mut self, registers: &BTreeMap<Scalar, u64>) {
        if let Some(pc) = registers.get(&Scalar::Pc) {
            add(&mut self.elements, pc.saturating_sub(PAGE));
            add(&mut self.arrays, *pc);
        }
        let sgpr = |number| registers.get(&Scalar::Sgpr(number));
        for (low, high) in
            (0..Scalar::SGPRS).step_by(2).filter_map(|number| sgpr(number).zip(sgpr(number + 1)))
        {
            // A buffer descriptor has its stride above the address.
            let pointer = canonical(high << 32 | low);
            if is_pointer(pointer) {
                add(&mut self.arrays, pointer);
            }
        }
    }

    pub fn add_vectors(&mut self, registers: &[Lanes]) {
        for [low, high] in registers.array_windows() {
            let values = lanes_in(low.known & high.known).map(usize::from);
            let values = values.map(|lane| u64::from(high.values[lane]) << 32 | u64::from(low.values[lane]));
            values.filter(|&value| is_pointer(value)).for_each(|pointer| add(&mut self.elements, pointer));
        }
    }

    /// LDS, or scratch, where unoptimized code keeps its variables.
    pub fn add_memory(&mut self, bytes: &[u8]) {
        pointers_in(bytes).for_each(|pointer| add(&mut self.elements, pointer));
    }
}

/// Code first, then what the waves point at, then the other regions from the smallest up.
pub fn global_memory(
    gpu: &mut dyn Inspect,
    mut pointers: Pointers,
    regions: &[Region],
    blobs: &mut Blobs,
    budget: &mut Budget,
) -> Result<Vec<Run>> {
    for &table in &pointers.tables {
        let bytes = gpu.read_up_to(Address::global(table), 2 * PAGE as usize)?;
        pointers_in(&bytes).for_each(|pointer| add(&mut pointers.arrays, pointer));
    }
    let mut regions = regions.to_vec();
    regions.sort_by_key(|region| region.range.end.saturating_sub(region.range.start));
    let (code, data): (Vec<_>, Vec<_>) =
        regions.into_iter().partition(|region| region.kind == RegionKind::Code);
    let ranges = |regions: Vec<Region>| regions.into_iter().map(|region| region.range);
    let from = |pages: BTreeSet<u64>, bytes| pages.into_iter().map(move |page| page..page + bytes);
    let mut kept = Kept { gpu, blobs, budget, pieces: BTreeMap::new() };
    ranges(code)
        .chain(from(pointers.tables, 2 * PAGE))
        .chain(from(pointers.elements, 2 * PAGE))
        .chain(from(pointers.arrays, ARRAY_BYTES))
        .chain(ranges(data))
        .try_for_each(|range| kept.take(range))?;
    Ok(kept.pieces.into_iter().map(|(address, (_, blob))| Run(address, blob)).collect())
}

struct Kept<'a> {
    gpu: &'a mut dyn Inspect,
    blobs: &'a mut Blobs,
    budget: &'a mut Budget,
    /// The length and the blob of each piece, none of which crosses the end of a page.
    pieces: BTreeMap<u64, (u64, usize)>,
}

impl Kept<'_> {
    /// Keeps the range up to the first byte that cannot be read, and the rest of its last page.
    fn take(&mut self, range: Range<u64>) -> Result<()> {
        let mut at = range.start;
        while at < range.end {
            let known = self.pieces.range(..=at).next_back().map_or(0, |(start, (length, _))| start + length);
            if known > at {
                at = known;
                continue;
            }
            let bytes = self.gpu.read_up_to(Address::global(at), (PAGE - at % PAGE) as usize)?;
            if bytes.is_empty() || !self.budget.spend(bytes.len()) {
                break;
            }
            self.pieces.insert(at, (bytes.len() as u64, self.blobs.add(&bytes).0));
        }
        Ok(())
    }
}
