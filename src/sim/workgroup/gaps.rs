//! What a resumed snapshot lacks of a workgroup: registers, LDS and scratch. An instruction that would use any of
//! it stops its wave, and one that writes it closes the gap.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::amdgpu::isa::Role;
use crate::model::{Cause, HwReg, Location, Scalar, Storage, lanes_in};
use crate::sim::check::registers::{self, AGPR, HARDWARE, SCALAR, Use, Way};
use crate::sim::exec::{Direction, Flow};
use crate::sim::wave::{Wave, location_of_slot};

const MODE: Location = Location { storage: Storage::Special(Scalar::Hw(HwReg::Mode)), offset: 0, bytes: 4 };

/// The unknown bytes of each storage of each wave, by its index. The LDS counts as wave 0's.
#[derive(Clone, Default)]
pub struct Gaps(FxHashMap<(u32, Storage), Vec<Range<u64>>>);

fn key(index: u32, location: Location) -> (u32, Storage) {
    (if location.storage == Storage::Lds { 0 } else { index }, location.storage)
}

fn range(location: Location) -> Range<u64> {
    location.offset..location.offset.saturating_add(location.bytes.into())
}

impl Gaps {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn open(&mut self, index: u32, location: Location) {
        if location.bytes > 0 {
            let (gaps, new) = (self.0.entry(key(index, location)).or_default(), range(location));
            match gaps.last_mut().filter(|last| last.end == new.start) {
                Some(last) => last.end = new.end,
                None => gaps.push(new),
            }
        }
    }

    pub fn close(&mut self, index: u32, location: Location) {
        let (key, known) = (key(index, location), range(location));
        let Some(gaps) = self.0.remove(&key) else { return };
        let parts = gaps
            .iter()
            .flat_map(|gap| [gap.start..gap.end.min(known.start), gap.start.max(known.end)..gap.end]);
        let left = Vec::from_iter(parts.filter(|part| !part.is_empty()));
        self.0.extend((!left.is_empty()).then_some((key, left)));
    }

    /// The wave has ended.
    pub fn forget(&mut self, index: u32) {
        self.0.retain(|&(owner, storage), _| owner != index || storage == Storage::Lds);
    }

    /// How many of a location's bytes come before the first that is unknown.
    pub fn known_bytes(&self, index: u32, location: Location) -> u32 {
        let (gaps, wanted) = (self.0.get(&key(index, location)).into_iter().flatten(), range(location));
        let starts = gaps.filter(|gap| gap.end > wanted.start).map(|gap| gap.start.max(wanted.start));
        (starts.fold(wanted.end, u64::min) - wanted.start) as u32
    }

    pub fn knows(&self, index: u32, location: Location) -> bool {
        self.known_bytes(index, location) == location.bytes
    }

    /// The first unknown dword that a wave's next instruction would use, and the lanes that would use their own.
    pub fn first_used(&self, index: u32, flow: &Flow, wave: &Wave) -> Option<(Location, u64)> {
        let unknown = reads(flow, wave).into_iter().filter_map(|read| {
            let known = self.known_bytes(index, read) & !3;
            (!self.knows(index, read)).then(|| read.part(known..read.bytes.min(known + 4)))
        });
        let unknown = Vec::from_iter(unknown);
        let first = *unknown.first()?;
        let alike = unknown.iter().filter(|other| other.in_lane(0) == first.in_lane(0));
        Some((first, alike.filter_map(|one| one.lane()).fold(0, |lanes, lane| lanes | 1 << lane)))
    }
}

/// All that a wave's next instruction writes.
pub fn writes(flow: &Flow, wave: &Wave) -> Vec<Location> {
    let outputs = flow.outputs(wave);
    let each = outputs.iter().flat_map(|output| lanes_in(output.lanes).map(|lane| output.location(lane)));
    each.chain(flow.sets_scc(wave.chip(), wave.lanes()).then_some(Location::SCC)).collect()
}

/// All that it may read.
fn reads(flow: &Flow, wave: &Wave) -> Vec<Location> {
    let (inst, mut all) = (&flow.inst, Vec::new());
    let has = |parts: &[&str]| parts.iter().any(|part| inst.opcode.operation.contains(part));
    let crosses_lanes =
        inst.dpp().is_some() || has(&["permute", "permlane", "swizzle", "mfma", "mma", "readfirstlane"]);
    let lanes = if crosses_lanes { u64::MAX >> (64 - wave.lanes()) } else { wave.exec() };
    let is_indexed = has(&["movrel", "swaprel"]) || wave.mode.gpr_index;
    for Use { registers, way, role } in registers::uses(inst, wave.lanes()) {
        let accumulates = way == Way::Kept && has(&["mac_", "s_addk", "s_mulk", "s_bitset", "_swap"]);
        let picks_one = role == Some(Role::Src0) && has(&["v_readlane"]);
        if !(matches!(way, Way::Read | Way::Implied) || accumulates) || picks_one {
            continue;
        }
        let bytes = 4 * u32::from(registers.end - registers.start);
        let in_lanes = |storage: fn(u8) -> Storage, first: u16| {
            lanes_in(lanes).map(move |lane| Location {
                storage: storage(lane),
                offset: 4 * u64::from(first),
                bytes,
            })
        };
        match registers.start {
            first @ ..AGPR => all.extend(in_lanes(Storage::Vgprs, first)),
            first @ ..SCALAR => all.extend(in_lanes(Storage::Agprs, first - AGPR)),
            first @ ..HARDWARE => all.extend(location_of_slot((first - SCALAR) as u8, bytes)),
            _ => all.push(MODE),
        }
    }
    // Here only the dataflow knows which register or lane is read.
    if is_indexed || has(&["v_readlane"]) {
        for (number, output) in
            flow.outputs(wave).iter().enumerate().filter(|(_, it)| !it.location(0).is_memory())
        {
            for lane in lanes_in(output.lanes) {
                match flow.cause(wave, number, lane, output.value.clone()) {
                    Cause::Copy(source) => all.extend(source.location),
                    Cause::Computed(inputs) => all.extend(inputs.iter().filter_map(|input| input.location)),
                    Cause::OutOfRange => {}
                }
            }
        }
    }
    all.extend(flow.reads_scc().then_some(Location::SCC));
    all.extend(has(&["_f16", "_f32", "_f64"]).then_some(MODE));
    flow.op.accesses(wave, &mut |access| {
        all.extend(
            lanes_in(access.lanes)
                .filter(|_| access.direction != Direction::Write)
                .map(|it| access.location(it)),
        )
    });
    all
}
