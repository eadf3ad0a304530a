//! What the dataflow says of an instruction against what running it does, on seeded instructions and state.

use std::collections::{BTreeMap, HashMap};

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::fast_paths::{TARGETS, writes_twice};
use super::state::{Striped, random_wave};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::samples;
use crate::model::{Cause, Location, Meaning, Scalar, Storage, lanes_in};
use crate::sim::exec::op::prepare;
use crate::sim::exec::{Flow, Outcome};
use crate::sim::wave::Wave;

const FORMS: usize = if cfg!(debug_assertions) { 1 } else { 3 };

/// `None` for scratch and global memory too, where `Striped` gives one byte many addresses.
fn byte(wave: &Wave, memory: &Striped, storage: Storage, offset: u64) -> Option<u8> {
    match storage {
        // Only a trap handler can write these.
        Storage::Special(Scalar::Ttmp(_)) => None,
        Storage::Lds => memory.lds.get(offset as usize).copied(),
        _ => Some(wave.read(Location { storage, offset, bytes: 1 })?[0]),
    }
}

/// Each byte of the SGPRs, the vector registers and the LDS that differs.
fn changes(before: (&Wave, &Striped), after: (&Wave, &Striped)) -> Vec<(Storage, u64)> {
    fn differing(old: &[u8], new: &[u8]) -> Vec<usize> {
        let rows = old.chunks(128).zip(new.chunks(128)).enumerate().filter(|(_, (old, new))| old != new);
        rows.flat_map(|(row, (old, new))| {
            (0..old.len()).filter(|&at| old[at] != new[at]).map(move |at| 128 * row + at)
        })
        .collect()
    }
    let (lanes, sgprs) = (usize::from(before.0.lanes()), usize::from(Scalar::SGPRS));
    let in_file = |storage: fn(u8) -> Storage, old, new| {
        let changed = differing(bytemuck::cast_slice(old), bytemuck::cast_slice(new)).into_iter();
        changed.map(move |at| (storage((at / 4 % lanes) as u8), (at / 4 / lanes * 4 + at % 4) as u64))
    };
    let scalars = [before.0, after.0].map(|wave| bytemuck::cast_slice(&wave.scalars[..sgprs]));
    in_file(Storage::Vgprs, &before.0.vgprs[..], &after.0.vgprs[..])
        .chain(in_file(Storage::Agprs, &before.0.agprs, &after.0.agprs))
        .chain(differing(scalars[0], scalars[1]).into_iter().map(|at| (Storage::Sgprs, at as u64)))
        .chain(differing(&before.1.lds, &after.1.lds).into_iter().map(|at| (Storage::Lds, at as u64)))
        .collect()
}

/// Counts the copied bytes that it has checked.
fn fault(flow: &Flow, before: &Wave, untouched: &Striped, copies: &mut u64) -> Option<String> {
    let (mut after, mut memory) = (before.clone(), untouched.clone());
    if flow.op.execute(&mut after, &mut memory) != Outcome::Next {
        return None;
    }
    let mut written = HashMap::new();
    for (index, output) in flow.outputs(before).iter().enumerate() {
        // Each cause takes a run of the whole wave, so the ALU's lanes are sampled.
        let is_sampled = |lane: u8| lane % 13 == 5 || output.is_scalar || output.location(0).is_memory();
        for lane in lanes_in(output.lanes) {
            let place = output.location(lane);
            // A flow does not know where LDS ends, so it has lanes exchange values out there too.
            let end =
                if flow.inst.opcode.operation.contains("xchg") { memory.lds.len() as u64 } else { 1 << 32 };
            if place.storage == Storage::Lds && place.offset + u64::from(place.bytes) > end {
                return None;
            }
            written.extend(
                (0..place.bytes.into()).map(|at| ((place.storage, place.offset.wrapping_add(at)), None)),
            );
            let part = output.value.end.saturating_sub(2).max(output.value.start)..output.value.end;
            let part = if output.meaning == Meaning::Bits { part } else { output.value.clone() };
            if is_sampled(lane)
                && let Cause::Copy(source) = flow.cause(before, index, lane, part.clone())
            {
                let (from, to) = (source.location?, place.part(part));
                for at in 0..from.bytes.into() {
                    let value = match from.storage {
                        Storage::Global if flow.inst.is_atomic() => None,
                        Storage::Global => {
                            untouched.page.get(from.offset.wrapping_add(at) as usize % 0x2000).copied()
                        }
                        storage => byte(before, untouched, storage, from.offset + at),
                    };
                    written.insert((to.storage, to.offset.wrapping_add(at)), value);
                }
            }
        }
    }
    let changed = changes((before, untouched), (&after, &memory));
    if let Some(unlisted) = changed.iter().find(|place| !written.contains_key(place)) {
        return Some(format!("writes {unlisted:?} unannounced"));
    }
    let first = changed.first().map(|&(storage, offset)| Location { storage, offset, bytes: 1 });
    if first.is_some_and(|it| !(flow.may_write(it) || before.mode.gpr_index) || !flow.writes(before, it)) {
        return Some(format!("writes {first:?} past the filter"));
    }
    written.into_iter().find_map(|((storage, offset), copied)| {
        let (copied, found) = (copied?, byte(&after, &memory, storage, offset)?);
        *copies += 1;
        (copied != found).then(|| format!("leaves {found:#x} in {storage:?} at {offset}, not {copied:#x}"))
    })
}

#[test]
fn every_opcode_writes_and_copies_what_its_dataflow_says() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let (mut faults, mut copies, memory) = (BTreeMap::new(), 0, Striped::random(&mut random));
    for (gpu, lanes) in TARGETS {
        let chip = Chip::named(gpu).unwrap();
        let waves = [false, true].map(|addresses| {
            Vec::from_iter((0..16).map(|_| random_wave(chip, lanes, addresses, &mut random)))
        });
        for (mnemonic, sample) in samples::opcodes(chip, lanes) {
            // No compiler uses the stack of forks, and a random M0 is mostly beyond the SGPRs.
            if mnemonic.ends_with("_fork") || mnemonic.starts_with("s_movrels") {
                continue;
            }
            let forms = (0..40 * FORMS).filter_map(|_| sample(&mut random));
            let forms = forms.filter(|inst| prepare(inst, chip, lanes).is_some() && !writes_twice(inst));
            for inst in Vec::from_iter(forms.take(FORMS)) {
                let flow = Flow::new(inst, chip, lanes).unwrap();
                let wave = &waves[usize::from(flow.op.accesses_memory())][random.next_u32() as usize % 16];
                if let Some(fault) = fault(&flow, wave, &memory, &mut copies) {
                    faults.insert(flow.inst.opcode.operation, format!("{gpu}: `{}` {fault}", flow.inst));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", Vec::from_iter(faults.into_values()).join("\n"));
    assert!(copies > 2000, "{copies}");
}
