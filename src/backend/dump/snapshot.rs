//! Reopens a snapshot.

use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::memory::Memory;
use super::wave::{Source, Wave};
use crate::amdgpu::chip::Chip;
use crate::file::Contents;
use crate::model::{
    Address, Dispatch, DumpedRegister, EventKind, Incident, Lanes, LoadedCode, LogEvent, PageFault, Process,
    Region, RegionKind, Result, Scalar, Slot, SourcePlace, Space, Stop, Vector, WaveId, WaveInfo, Witness,
    printable,
};
use crate::target::snapshot::{self, damaged, format};

/// More LDS or scratch than any GPU gives a wave or a lane.
const MAX_LOCAL_BYTES: u32 = 16 << 20;
/// Far more than an incident is given when its logs are read.
const MAX_EVENTS: usize = 4096;

pub fn read(file: &Contents, builder: &mut Builder) -> Result<()> {
    let (snapshot, pieces) = snapshot::decode(file)?;
    let chip = Chip::named(&snapshot.gpu)?;
    let restorer = Restorer {
        chip,
        blobs: snapshot.blobs.into_iter().map(|blob| blob.into_vec().into()).collect(),
        scalars: Scalar::all().map(|register| (register.to_string(), register)).collect(),
    };
    for wave in snapshot.waves {
        builder.add_wave(restorer.wave(wave)?);
        builder.check_limits()?;
    }
    for format::Space { vmid, memory, regions } in snapshot.spaces {
        let space = builder.moments.current.memory.space(vmid);
        restorer.fill(&mut space.data, &memory)?;
        space.regions.extend(regions.into_iter().map(region));
    }
    for (address, piece) in pieces {
        builder.moments.current.memory.space(None).data.map_file(address, piece);
    }
    let mut elves = FxHashMap::<usize, Arc<[u8]>>::default();
    for format::CodeObject { name, load_bias, elf } in snapshot.code_objects {
        let blob = restorer.blob(elf)?;
        let elf = elves.entry(elf).or_insert_with(|| blob[..].into()).clone();
        builder.moments.current.code_objects.push(LoadedCode { name, load_bias, elf });
    }
    for format::Dispatch { id, kernel, entry, kernarg, grid, block } in snapshot.dispatches {
        builder.moments.current.dispatches.push(Dispatch { id, kernel, entry, kernarg, grid, block });
    }
    let format::Evidence {
        gpu_unknown,
        faults,
        incidents,
        probes,
        listing,
        sources,
        images,
        registers,
        facts,
        warnings,
    } = snapshot.evidence;
    builder.evidence.chip_unknown = gpu_unknown && builder.hints.named.is_none();
    builder.hints.name(chip);
    builder.evidence.continuation = snapshot.continuation;
    builder.evidence.faults.extend(faults.into_iter().map(fault));
    for format::Incident { current, events } in incidents {
        let events = events.into_iter().filter_map(event).take(MAX_EVENTS).collect();
        builder.evidence.incidents.push(Incident { events, current });
    }
    let place = |format::SourcePlace { function, line }| SourcePlace { function, line };
    builder
        .moments
        .current
        .sources
        .extend(sources.into_iter().map(|(address, source)| (address, place(source))));
    let register = |format::Register { queue, name, value }| DumpedRegister { queue, name, value };
    builder.evidence.registers.extend(registers.into_iter().map(register));
    builder
        .moments
        .current
        .probes
        .extend(probes.into_iter().map(|(vmid, page, mapped)| ((vmid, page), mapped)));
    builder.moments.current.listing.extend(listing);
    builder.moments.current.images.extend(images.into_iter().map(|[start, end]| start..end));
    facts.iter().for_each(|fact| builder.fact(fact));
    warnings.iter().for_each(|warning| builder.warn(warning));
    Ok(())
}

struct Restorer {
    chip: &'static Chip,
    blobs: Vec<Bytes>,
    scalars: FxHashMap<String, Scalar>,
}

impl Restorer {
    fn blob(&self, index: usize) -> Result<&Bytes> {
        self.blobs.get(index).ok_or_else(|| damaged("it refers to bytes that it lacks"))
    }

    fn fill(&self, memory: &mut Memory, runs: &[format::Run]) -> Result<()> {
        for &format::Run(address, blob) in runs {
            memory.map(address, self.blob(blob)?.clone());
        }
        Ok(())
    }

    fn wave(&self, saved: format::Wave) -> Result<Wave> {
        let id = WaveId(saved.id);
        let is_possible = matches!(saved.lanes, 32 | 64)
            && saved.vgprs.len().max(saved.agprs.len()) <= 256
            && saved.private.len() <= saved.lanes.into()
            && saved.lds_bytes.max(saved.private_bytes) <= MAX_LOCAL_BYTES
            && saved.id < 1 << 24;
        if !is_possible {
            return Err(damaged(format_args!("wave {} has a shape that no GPU has", saved.id)));
        }
        let has_wgps = self.chip.wave32;
        let info = WaveInfo {
            slot: saved.slot.map(|[se, array, unit, simd, wave]| Slot {
                se,
                array,
                unit,
                simd,
                wave,
                has_wgps,
            }),
            vmid: saved.vmid,
            dispatch: saved.dispatch,
            workgroup: saved.workgroup,
            index: saved.index,
            label: saved.label,
            lds_bytes: saved.lds_bytes,
            private_bytes: saved.private_bytes,
            halted: saved.halted,
            in_barrier: saved.in_barrier,
            stop: saved.stop.and_then(|saved| stop(saved, id)),
            ..WaveInfo::new(id, saved.lanes)
        };
        let mut wave = Wave::described(info, Source::Complete);
        // A register that we do not know is one of a later release.
        for (name, value) in saved.scalars {
            self.scalars.get(&name).inspect(|&&register| wave.set_scalar(register, value));
        }
        let vgprs = (0..=u8::MAX).map(Vector::Vgpr).zip(saved.vgprs);
        let agprs = (0..=u8::MAX).map(Vector::Agpr).zip(saved.agprs);
        for (register, format::Vector(known, bytes)) in vgprs.chain(agprs) {
            let lanes = Lanes::from_values(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
            *wave.vector_mut(register) = Lanes { known: known & lanes.known, ..lanes };
        }
        self.fill(wave.lds_mut(), &saved.lds)?;
        for (lane, runs) in (0..).zip(&saved.private) {
            self.fill(wave.private_mut(lane), runs)?;
        }
        Ok(wave)
    }
}

/// `None` for a reason of a later release.
fn stop(
    format::Stop { reason, detail, instruction, lanes, address }: format::Stop,
    wave: WaveId,
) -> Option<Stop> {
    let &(reason, _) = format::REASONS.iter().find(|(_, name)| *name == reason)?;
    let address = address.map(|address| match address {
        format::Address::Global(offset) => Address::global(offset),
        format::Address::Lds(offset) => Address { space: Space::Lds(wave), offset },
        format::Address::Private(lane, offset) => Address { space: Space::Private(wave, lane % 64), offset },
    });
    Some(Stop { reason, detail: printable(&detail).into(), instruction, lanes, address, fix: None })
}

fn fault(
    format::Fault { address, mut other_pages, vmid, status, client, writes, mmhub, incidental }: format::Fault,
) -> PageFault {
    other_pages.sort_unstable();
    PageFault { address, other_pages, vmid, status, client, writes, mmhub, incidental }
}

/// `None` for a kind or a witness of a later release.
fn event(saved: format::Event) -> Option<LogEvent> {
    let format::Event { kind, witness, text, time, device, process, ring, path, count, .. } = saved;
    let (kind, witness) = (EventKind::named(&kind)?, Witness::named(&witness)?);
    let process = process.map(|(name, pid)| Process { name, pid });
    // These go into commands for the user to run.
    let is_plain =
        |word: &String| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:/-".contains(&byte));
    let [device, ring, path] = [device, ring, path].map(|word| word.filter(is_plain));
    Some(LogEvent {
        kind,
        witness,
        text,
        time,
        device,
        process,
        ring,
        path,
        fault: saved.fault.map(fault),
        count,
    })
}

fn region(format::Region { name, start, end, code, argument }: format::Region) -> Region {
    let kind = if code { RegionKind::Code } else { argument.map_or(RegionKind::Data, RegionKind::Argument) };
    Region { name, range: start..end.max(start), kind }
}
