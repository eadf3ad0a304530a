//! ROCm's GPU cores: `gpucore.PID` by itself, beside the host's core, or merged with it.
//!
//! The format is that of ROCr's `amd_core_dump.cpp`. A note lists the queues, whose save areas hold the waves.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};

use super::builder::Builder;
use super::memory::Gpuvm;
use super::moment::Load;
use super::wave::{Source, Wave};
use crate::amdgpu::cwsr::{self, Layout};
use crate::amdgpu::object::CodeObject;
use crate::amdgpu::process::{CodeSource, ProcessMemory, RDebug, decode, kernel_name, read_dispatch};
use crate::amdgpu::trap::Abi;
use crate::file::Contents;
use crate::model::{Error, LoadedCode, Result, Scalar, WaveId};
use crate::os::kfd::{self, DeviceEntry, QueueEntry, RuntimeInfo};

const NT_AMDGPU_CORE_STATE: u32 = 33;
const NOTE_VERSION: u64 = 1;
const ASK_FOR_HOST_CORE: &str = "pass the host's core file beside it";

/// The runtime's state follows, then the devices, then the queues, each padded to 8 bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NoteHeader {
    version: u64,
    kfd_version: [u32; 2],
    runtime_bytes: u64,
    /// How many entries, and the size of each.
    devices: [u32; 2],
    queues: [u32; 2],
}

struct State {
    runtime: RuntimeInfo,
    devices: Vec<DeviceEntry>,
    queues: Vec<QueueEntry>,
}

/// `cores` are all the ELF core files of the incident, by name.
pub fn read(cores: &[(String, Contents)], builder: &mut Builder) -> Result<()> {
    let mut found: Option<(&str, Vec<u8>)> = None;
    for (name, bytes) in cores {
        let bad = |why: &str| Error::Input(format!("{name}: {why}"));
        let note = map(bytes, builder).map_err(|error| bad(&format!("this core is damaged: {error}")))?;
        match (&found, note) {
            (Some((_, first)), Some(note)) if *first != note => {
                return Err(bad("this is the core of a second process: pass one process at a time"));
            }
            (None, Some(note)) => found = Some((name, note)),
            _ => {}
        }
    }
    let Some((name, note)) = found else {
        let name = &cores[0].0;
        return Err(Error::Input(format!("{name}: this core has no GPU state: pass gpucore.PID beside it")));
    };
    let state = State::parse(&note).map_err(|why| Error::Input(format!("{name}: {why}")))?;
    if let Err(error) = read_code(state.runtime.r_debug, builder) {
        builder.warn(format!("{error}: for symbols, {ASK_FOR_HOST_CORE}, or the code objects"));
    }
    read_waves(&state, builder)
}

/// Adds a core's memory to the current moment's, and returns its GPU note.
fn map(bytes: &Contents, builder: &mut Builder) -> object::Result<Option<Vec<u8>>> {
    let (data, mut found) = (&ReadCache::new(bytes.reader()), None);
    // Segments that shared their bytes could make a small file stand for any amount of work.
    let mut unclaimed = bytes.len();
    let header = FileHeader64::<Le>::parse(data)?;
    for segment in header.program_headers(Le, data)? {
        let (offset, size) = segment.file_range(Le);
        let [start, end] = [offset, offset.saturating_add(size)].map(|at| at.min(bytes.len()));
        // At its size limit the runtime stops writing, and leaves the remaining headers zero.
        if end - start < size || segment.p_type(Le) == elf::PT_NULL {
            builder.cut_short();
        }
        let Some(rest) = unclaimed.checked_sub(end - start) else {
            builder.warn("the core's segments overlap, and the later ones are left out");
            break;
        };
        unclaimed = rest;
        if segment.p_type(Le) == elf::PT_LOAD {
            builder
                .moments
                .current
                .memory
                .space(None)
                .data
                .map_file(segment.p_vaddr(Le), bytes.slice(start..end));
            // The GPU need not reach the host's memory. ROCr's segments keep their odd flags in a merged core.
            if header.e_machine(Le) == elf::EM_AMDGPU || segment.p_flags(Le) == elf::PF_W {
                let address = segment.p_vaddr(Le);
                builder.moments.current.mapped.push(address..address.saturating_add(segment.p_memsz(Le)));
            }
        }
        for note in segment.notes(Le, data)?.into_iter().flatten() {
            let note = note?;
            if note.name() == b"AMDGPU" && note.n_type(Le).0 == NT_AMDGPU_CORE_STATE {
                found = Some(note.desc().to_vec());
            }
        }
    }
    Ok(found)
}

impl State {
    fn parse(mut note: &[u8]) -> Result<Self, String> {
        let damaged = || "its GPU note is damaged".to_owned();
        let header =
            entries::<NoteHeader>(&mut note, [1, size_of::<NoteHeader>() as u32]).ok_or_else(damaged)?[0];
        if header.version != NOTE_VERSION {
            return Err(format!("its GPU note has version {}, and this wavestub reads 1", header.version));
        }
        let mut state = || {
            let runtime = entries(&mut note, [1, header.runtime_bytes.try_into().ok()?])?[0];
            Some(Self {
                runtime,
                devices: entries(&mut note, header.devices)?,
                queues: entries(&mut note, header.queues)?,
            })
        };
        state().ok_or_else(damaged)
    }
}

/// Takes a table off the front of `note`. A later kernel's entries may be longer than ours.
fn entries<T: Pod>(note: &mut &[u8], [count, size]: [u32; 2]) -> Option<Vec<T>> {
    let (count, size) = (count as usize, size as usize);
    if count > kfd::ENTRY_LIMIT as usize {
        return None;
    }
    let table = note.split_off(..(count * size).next_multiple_of(8))?;
    (0..count).map(|index| decode(table[index * size..][..size].get(..size_of::<T>())?)).collect()
}

fn read_code(r_debug: u64, builder: &mut Builder) -> Result<()> {
    let listed = RDebug::read(&mut &builder.moments.current.memory, r_debug)?
        .list(&mut &builder.moments.current.memory)?;
    // Entries may overlap, but all that is true fits in the core.
    let mut budget = builder
        .moments
        .current
        .memory
        .space(None)
        .data
        .ranges()
        .map(|run| (run.end - run.start) as usize)
        .sum::<usize>();
    for code in listed.ok_or_else(|| Error::Input("the runtime was loading code".into()))? {
        let (load_bias, name) = (code.load_bias, code.uri);
        let file_bytes = match CodeSource::parse(&name)? {
            // A path from a bug report is not ours to open.
            CodeSource::File { size, .. } => size,
            CodeSource::Memory(range) => {
                let size = range.end - range.start;
                let elf = ProcessMemory::read(
                    &mut &builder.moments.current.memory,
                    range.start..range.start + size.min(budget as u64),
                )?;
                budget -= elf.len();
                if let Ok(CodeObject { elf, .. }) = CodeObject::parse(elf.into()) {
                    builder.moments.current.code_objects.push(LoadedCode { name, load_bias, elf });
                    continue;
                }
                Some(size)
            }
        };
        builder.fact(format!("loaded at {load_bias:#x}, and not in the core: {name}"));
        builder.moments.current.loads.insert(Load { bias: load_bias, image_bytes: None, file_bytes });
    }
    Ok(())
}

fn read_waves(state: &State, builder: &mut Builder) -> Result<()> {
    let device_of = |queue: &QueueEntry| state.devices.iter().find(|device| device.gpu_id == queue.gpu_id);
    let queues = state.queues.iter().filter(|queue| queue.queue_type == kfd::QUEUE_TYPE_AQL);
    let mut queues: Vec<_> = queues.filter_map(|queue| Some((queue, device_of(queue)?))).collect();
    // No two queues share a save area.
    queues.sort_by_key(|(queue, _)| queue.ctx_save_restore_address);
    queues.dedup_by(|(next, _), (queue, device)| {
        let area = device.queue(queue);
        next.ctx_save_restore_address - area.save_area < area.area_bytes * u64::from(area.xccs)
    });
    // A dump is of one kind of GPU: the one that has a stopped wave. KFD records no exception without a debugger.
    let has_stop = |(entry, device): &&(&QueueEntry, &DeviceEntry)| {
        let stopped = || -> Result<bool> {
            let layout = Layout::of(device.chip()?)?;
            let (abi, queue) = (Abi::new(layout.chip)?, device.queue(entry));
            let saved = cwsr::read_queues(layout, &mut &builder.moments.current.memory, &[queue])?;
            Ok(saved[0].waves.iter().any(|wave| abi.is_stopped(wave)))
        };
        stopped() == Ok(true)
    };
    let Some(&(_, chosen)) = queues.iter().find(has_stop).or(queues.first()) else { return Ok(()) };
    builder.hints.name(chosen.chip()?);
    let layout = Layout::of(chosen.chip()?)?;
    let mut abi = Abi::new(layout.chip)?;
    if let Ok(r_debug) = RDebug::read(&mut &builder.moments.current.memory, state.runtime.r_debug) {
        abi.set_runtime_version(r_debug.version);
    }

    for (entry, device) in queues {
        if device.gfx_target_version != chosen.gfx_target_version {
            builder.warn(format!(
                "only the waves on {} are shown, not those on other kinds of GPU",
                layout.chip.name
            ));
            continue;
        }
        let mut queue =
            match cwsr::read_queues(layout, &mut &builder.moments.current.memory, &[device.queue(entry)]) {
                Ok(mut queues) => queues.remove(0),
                Err(error) => {
                    builder.warn(format!(
                        "queue {}: {error}; if this is only gpucore.PID, {ASK_FOR_HOST_CORE}",
                        entry.queue_id
                    ));
                    continue;
                }
            };
        let mut waves = std::mem::take(&mut queue.waves);
        if !device.sets_ttmps_up(&state.runtime) {
            waves.iter_mut().for_each(|saved| abi.discard_origin(saved));
        }
        waves.sort_by_key(|saved| {
            let origin = abi.origin(saved)?;
            let [x, y, z] = origin.workgroup;
            Some((queue.packet(origin.packet), [z, y, x], origin.wave_in_group))
        });
        let mut dispatches = BTreeMap::new();
        for mut saved in waves {
            let mut info = saved.info(WaveId(0), &abi);
            info.stop = abi.accept_from_core(&mut saved);
            if let Some((number, address)) = abi.origin(&saved).and_then(|origin| queue.packet(origin.packet))
            {
                if let Entry::Vacant(place) = dispatches.entry(number) {
                    let id = builder.moments.current.dispatches.len() as u64 + 1;
                    let mut dispatch = read_dispatch(&mut &builder.moments.current.memory, id, address)?;
                    dispatch.kernel = dispatch
                        .entry
                        .and_then(|entry| kernel_name(&builder.moments.current.code_objects, entry));
                    builder.moments.current.dispatches.push(dispatch);
                    place.insert(id);
                }
                info.dispatch = dispatches.get(&number).copied();
            }
            let mut wave = Wave::described(info, Source::Complete);
            for register in Scalar::all() {
                saved.scalar(register, &abi).inspect(|&value| wave.set_scalar(register, value));
            }
            wave.saved = Some(Box::new(saved));
            builder.add_wave(wave);
        }
        builder.check_limits()?;
    }
    Ok(())
}

impl ProcessMemory for &Gpuvm {
    fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let length = Gpuvm::read(self, None, range.start, &mut bytes);
        bytes.truncate(length);
        Ok(bytes)
    }
}
