//! Reads a back end into the types of the file.

use std::collections::{BTreeMap, BTreeSet};

use serde_bytes::ByteBuf;

use super::Capture;
use super::format::{self, Snapshot};
use super::memory::{Blobs, Budget, Pointers, global_memory};
use crate::model::{
    Address, Dispatch, DumpedRegister, Evidence, Incident, Lanes, LogEvent, PageFault, Probes, Region,
    RegionKind, Result, Scalar, SourcePlace, Space, Stop, Vector, WaveInfo,
};
use crate::target::Inspect;

impl Capture {
    /// It may leave any address space in use.
    pub fn take(gpu: &mut dyn Inspect, probes: Probes) -> Result<Self> {
        let mut collector = Collector {
            blobs: Blobs::default(),
            local: Budget::new("LDS and scratch"),
            global: Budget::new("global memory"),
        };
        let dispatches = gpu.dispatches();
        let (mut waves, mut spaces) = (Vec::new(), Vec::new());
        for (vmid, members) in by_vmid(gpu.all_waves()?) {
            let mut pointers = Pointers::default();
            dispatches.iter().filter_map(|dispatch| dispatch.kernarg).for_each(|at| pointers.add_table(at));
            members.first().inspect(|wave| gpu.use_vm(wave.vm()));
            for wave in members {
                waves.push(collector.wave(gpu, wave, &mut pointers)?);
            }
            let regions = gpu.regions();
            let memory = global_memory(gpu, pointers, &regions, &mut collector.blobs, &mut collector.global)?;
            spaces.push(format::Space {
                vmid,
                memory,
                regions: regions.into_iter().map(Into::into).collect(),
            });
        }
        waves.sort_by_key(|wave| wave.id);
        let mut code = Budget::new("code objects");
        let code_objects = code_objects(gpu, &waves, &mut collector.blobs, &mut code);
        let omissions: Vec<_> =
            [collector.local, collector.global, code].iter().filter_map(Budget::omission).collect();
        let mut evidence = evidence(Evidence { probes, ..gpu.evidence().cloned().unwrap_or_default() });
        evidence.warnings.extend(omissions.clone());
        let snapshot = Snapshot {
            gpu: gpu.chip().name.clone(),
            waves,
            spaces,
            code_objects,
            dispatches: dispatches.into_iter().map(dispatch).collect(),
            evidence,
            continuation: gpu.continuation(),
            blobs: collector.blobs.into_list(),
            packed: None,
        };
        Ok(Self { snapshot, omissions })
    }
}

/// Those that stopped come first, so that they are whole if not all fit. There is always at least one VMID.
fn by_vmid(mut waves: Vec<WaveInfo>) -> BTreeMap<Option<u8>, Vec<WaveInfo>> {
    waves.sort_by_key(|wave| wave.stop.is_none());
    // Every wave would see what is kept under no VMID, so that is only for sources that know none.
    let default = waves.iter().find_map(|wave| wave.vmid);
    let mut groups = BTreeMap::from([(default, Vec::new())]);
    waves.into_iter().for_each(|wave| groups.entry(wave.vmid.or(default)).or_default().push(wave));
    groups
}

struct Collector {
    blobs: Blobs,
    local: Budget,
    global: Budget,
}

impl Collector {
    fn wave(
        &mut self,
        gpu: &mut dyn Inspect,
        info: WaveInfo,
        pointers: &mut Pointers,
    ) -> Result<format::Wave> {
        let mut scalars = BTreeMap::new();
        for register in Scalar::all() {
            scalars.extend(gpu.scalar(info.id, register)?.map(|value| (register, value)));
        }
        pointers.add_scalars(&scalars);
        let mut vectors = |count: u16, name: fn(u8) -> Vector| -> Result<Vec<_>> {
            let registers = (0..=u8::MAX).take(count.into()).map(|number| gpu.vector(info.id, name(number)));
            let registers = registers.collect::<Result<Vec<_>>>()?;
            pointers.add_vectors(&registers);
            Ok(registers.iter().map(vector).collect())
        };
        let (vgprs, agprs) = (vectors(info.vgprs, Vector::Vgpr)?, vectors(info.agprs, Vector::Agpr)?);
        let lds = self.local(gpu, Space::Lds(info.id), info.lds_bytes, pointers)?;
        let lanes = 0..if info.private_bytes == 0 { 0 } else { info.lanes };
        let private =
            lanes.map(|lane| self.local(gpu, Space::Private(info.id, lane), info.private_bytes, pointers));
        Ok(format::Wave {
            private: private.collect::<Result<_>>()?,
            id: info.id.0,
            lanes: info.lanes,
            slot: info.slot.map(|slot| [slot.se, slot.array, slot.unit, slot.simd, slot.wave]),
            vmid: info.vmid,
            dispatch: info.dispatch,
            workgroup: info.workgroup,
            index: info.index,
            label: info.label,
            halted: info.halted,
            in_barrier: info.in_barrier,
            stop: info.stop.map(stop),
            scalars: scalars.into_iter().map(|(register, value)| (register.to_string(), value)).collect(),
            vgprs,
            agprs,
            lds_bytes: info.lds_bytes,
            lds,
            private_bytes: info.private_bytes,
        })
    }

    /// The LDS of a wave or the scratch of a lane. A dump may have gaps in either.
    fn local(
        &mut self,
        gpu: &mut dyn Inspect,
        space: Space,
        size: u32,
        pointers: &mut Pointers,
    ) -> Result<Vec<format::Run>> {
        const STEP: usize = 16;
        let mut runs = Vec::new();
        if size == 0 || !self.local.spend(size as usize) {
            return Ok(runs);
        }
        let (mut buffer, mut at) = (vec![0; size as usize], 0);
        while at < buffer.len() {
            let length = gpu.read(Address { space, offset: at as u64 }, &mut buffer[at..])?;
            if length > 0 {
                let (blob, is_new) = self.blobs.add(&buffer[at..at + length]);
                if is_new {
                    pointers.add_memory(&buffer[at..at + length]);
                }
                runs.push(format::Run(at as u64, blob));
            } else if matches!(space, Space::Private(..)) {
                // Scratch is in global memory, where each probe may cost a walk of the page tables.
                break;
            }
            at = (at + length + 1).next_multiple_of(STEP);
        }
        Ok(runs)
    }
}

/// A process may have loaded far more code than it runs. What lies nearest below a PC comes first.
fn code_objects(
    gpu: &mut dyn Inspect,
    waves: &[format::Wave],
    blobs: &mut Blobs,
    budget: &mut Budget,
) -> Vec<format::CodeObject> {
    let pcs: BTreeSet<u64> = waves.iter().filter_map(|wave| wave.scalars.get("pc").copied()).collect();
    let mut objects: Vec<_> = gpu.code_objects().into_iter().enumerate().collect();
    objects.sort_by_key(|(_, code)| {
        pcs.range(code.load_bias..).next().map_or(u64::MAX, |pc| pc - code.load_bias)
    });
    objects.retain(|(_, code)| budget.spend(code.elf.len()));
    objects.sort_by_key(|&(order, _)| order);
    let objects = objects.into_iter();
    objects
        .map(|(_, code)| format::CodeObject {
            elf: blobs.add(&code.elf).0,
            name: code.name,
            load_bias: code.load_bias,
        })
        .collect()
}

fn vector(lanes: &Lanes) -> format::Vector {
    let values = (0..(64 - lanes.known.leading_zeros()) as u8).map(|lane| lanes.get(lane).unwrap_or(0));
    format::Vector(lanes.known, ByteBuf::from(values.flat_map(u32::to_le_bytes).collect::<Vec<_>>()))
}

fn stop(Stop { reason, detail, instruction, lanes, address, .. }: Stop) -> format::Stop {
    let (_, name) =
        format::REASONS.iter().find(|(known, _)| *known == reason).expect("every reason has a name");
    let address = address.map(|Address { space, offset }| match space {
        Space::Global => format::Address::Global(offset),
        Space::Lds(_) => format::Address::Lds(offset),
        Space::Private(_, lane) => format::Address::Private(lane, offset),
    });
    format::Stop { reason: name.to_string(), detail, instruction, lanes, address }
}

impl From<Region> for format::Region {
    fn from(Region { name, range, kind }: Region) -> Self {
        let argument = if let RegionKind::Argument(index) = kind { Some(index) } else { None };
        Self { name, start: range.start, end: range.end, code: kind == RegionKind::Code, argument }
    }
}

fn dispatch(Dispatch { id, kernel, entry, kernarg, grid, block }: Dispatch) -> format::Dispatch {
    format::Dispatch { id, kernel, entry, kernarg, grid, block }
}

/// A snapshot is one moment, so it keeps nothing of the others.
fn evidence(evidence: Evidence) -> format::Evidence {
    let Evidence {
        chip_unknown,
        faults,
        incidents,
        probes,
        listing,
        sources,
        images,
        registers,
        facts,
        warnings,
        ..
    } = evidence;
    let incident = |Incident { events, current }| format::Incident {
        current,
        events: events.into_iter().map(event).collect(),
    };
    let source =
        |(address, SourcePlace { function, line })| (address, format::SourcePlace { function, line });
    let register = |DumpedRegister { queue, name, value }| format::Register { queue, name, value };
    format::Evidence {
        gpu_unknown: chip_unknown,
        faults: faults.into_iter().map(fault).collect(),
        incidents: incidents.into_iter().map(incident).collect(),
        probes: probes.into_iter().map(|((vmid, page), mapped)| (vmid, page, mapped)).collect(),
        listing,
        sources: sources.into_iter().map(source).collect(),
        images: images.into_iter().map(|image| [image.start, image.end]).collect(),
        registers: registers.into_iter().map(register).collect(),
        facts,
        warnings,
    }
}

fn fault(
    PageFault { address, other_pages, vmid, status, client, writes, mmhub, incidental }: PageFault,
) -> format::Fault {
    format::Fault { address, other_pages, vmid, status, client, writes, mmhub, incidental }
}

fn event(event: LogEvent) -> format::Event {
    let LogEvent { kind, witness, text, time, device, process, ring, path, count, .. } = event;
    let (kind, witness) = (kind.name().into(), witness.name().into());
    let process = process.map(|process| (process.name, process.pid));
    format::Event {
        kind,
        witness,
        text,
        time,
        device,
        process,
        ring,
        path,
        fault: event.fault.map(fault),
        count,
    }
}
