//! Builds a device from a snapshot or a core, so that its waves go on where they were.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::hostcall::Hostcalls;
use super::infer::infer;
use super::submit::Runtime;
use crate::amdgpu::chip::Flag;
use crate::amdgpu::object::CodeObject;
use crate::model::{
    Address, Continuation, Error, HwReg, Location, Reason, Region, RegionKind, Result, SavedAllocation,
    SavedProgress, Scalar, Space, Storage, Vector, WaveId, WaveInfo,
};
use crate::sim::device::{Config, Device};
use crate::sim::exec::swizzle;
use crate::sim::memory::{Allocation, Backing, Mapping, PAGE, Source};
use crate::sim::wave::Wave;
use crate::target::Inspect;

type Saved = Arc<Mutex<Box<dyn Inspect + Send>>>;

/// Part of the saved GPU's memory.
struct SavedPages {
    gpu: Saved,
    start: u64,
    /// What lies from here on was left out because nothing had written it.
    zeros_from: u64,
}

impl Source for SavedPages {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (address, mut gpu) = (self.start + offset, self.gpu.lock().expect("no read panics"));
        if address >= self.zeros_from {
            buffer.fill(0);
        } else if gpu.read(Address::global(address), buffer).map_err(io::Error::other)? < buffer.len() {
            return Err(io::Error::other("the file does not hold it"));
        }
        Ok(())
    }
}

impl Runtime {
    /// `held` are the ranges of GPUVM that the file has, in rising order. Touching anything else stops a wave.
    pub fn resume(
        mut gpu: Box<dyn Inspect + Send>,
        held: &[Range<u64>],
        config: Config,
    ) -> Result<(Device, Self)> {
        let mut device = Device::new(gpu.chip(), config)?;
        let mut objects = Vec::new();
        for code in gpu.code_objects() {
            objects.push((code.load_bias, Arc::new(CodeObject::parse(code.elf)?)));
            objects
                .last()
                .inspect(|(load_bias, object)| device.load_code(code.name, *load_bias, object.clone()));
        }
        let saved = gpu.continuation().map_or_else(|| infer(&mut *gpu, &objects), Ok)?;
        device.continue_from(&saved)?;
        let Some(dispatch) = device.dispatches().next().cloned() else {
            return Err(Error::Input("it has no waves to resume: look at it with `wavestub dump`".into()));
        };
        let (regions, gpu) = (gpu.regions(), Arc::new(Mutex::new(gpu)));
        map_scratch(&mut device, &saved)?;
        map_memory(&mut device, &gpu, regions, held, &saved)?;
        saved.allocations.iter().for_each(|allocation| add_allocation(&mut device, allocation));

        let hostcalls = Hostcalls::find(&device, &objects);
        let gpu = &mut **gpu.lock().expect("no read panics");
        for one in &saved.dispatches {
            let dispatch =
                device.dispatches().find(|dispatch| dispatch.first_wave.0 == one.first_wave).cloned();
            let dispatch = dispatch.expect("`continue_from` has made each");
            for (group, progress) in
                one.groups.iter().flat_map(|group| group.waves.iter().map(move |wave| (group, wave)))
            {
                fill_wave(&mut device, dispatch.wave_id(group.number, progress.index), gpu, progress)?;
            }
        }
        let formats = objects.first().map(|(_, object)| object.printf.clone()).unwrap_or_default();
        let mut runtime = Self::new(&device, dispatch, formats, saved.printf_buffers);
        runtime.hostcalls = hostcalls;
        Ok((device, runtime))
    }
}

/// Scratch is saved lane by lane, and only for the waves that are there. The rest starts as zeros in any run.
fn map_scratch(device: &mut Device, saved: &Continuation) -> Result<()> {
    let whole = device.dispatches().map(|dispatch| dispatch.group_scratch(0..dispatch.max_resident_groups));
    let own = saved.dispatches.iter().flat_map(|one| {
        let bases = one.groups.iter().flat_map(|group| &group.waves).map(|wave| wave.scratch_base);
        bases.map(|base| base..base + one.registers.scratch.wave_bytes)
    });
    for range in whole.chain(own).filter(|range| range.start != 0).collect::<Vec<_>>() {
        for range in device.memory().gaps(range) {
            let region = Region { name: "scratch".into(), range, kind: RegionKind::Data };
            device.map(Mapping { region, writable: true, executable: false, backing: Backing::Zeros })?;
        }
    }
    Ok(())
}

fn map_memory(
    device: &mut Device,
    gpu: &Saved,
    regions: Vec<Region>,
    held: &[Range<u64>],
    saved: &Continuation,
) -> Result<()> {
    let unnamed = held.iter().map(|range| Region {
        name: "saved memory".into(),
        range: range.clone(),
        kind: RegionKind::Data,
    });
    for mut region in regions.into_iter().chain(unnamed).filter(|region| region.range.end >> 48 == 0) {
        let known = saved.mappings.iter().find(|mapping| mapping.start == region.range.start);
        let mut zeros_from = u64::MAX;
        if let Some(mapping) = known.filter(|mapping| saved.printf_buffers.contains(&mapping.start)) {
            (zeros_from, region.range.end) = (region.range.end.next_multiple_of(PAGE as u64), mapping.end);
        }
        for pages in device.memory().gaps(region.range.clone()) {
            let (start, range) = (pages.start, pages.start..pages.end.min(region.range.end));
            let backing = Backing::Source(Arc::new(SavedPages { gpu: gpu.clone(), start, zeros_from }));
            let executable = known.is_none_or(|mapping| mapping.executable);
            device.map(Mapping {
                region: Region { range, ..region.clone() },
                writable: true,
                executable,
                backing,
            })?;
            known.inspect(|mapping| device.protect(start, mapping.writable[0]..mapping.writable[1]));
        }
    }
    Ok(())
}

fn add_allocation(device: &mut Device, saved: &SavedAllocation) {
    let SavedAllocation { start, end, padding, name, freed_by, unfilled, is_buffer } = saved.clone();
    if start < end && end.saturating_add(padding) >> 48 == 0 {
        let freed_by = freed_by.map(|call| Arc::new(call) as _);
        device.add_allocation(Allocation {
            range: start..end,
            padding,
            name: Arc::new(name),
            freed_by,
            unfilled,
        });
        if is_buffer {
            device.make_pool(start);
        }
    }
}

/// Gives a wave its saved registers, LDS and scratch, and marks what the file lacks of them. What a trap or a
/// debugger has marked stays as at the launch.
fn fill_wave(device: &mut Device, id: WaveId, gpu: &mut dyn Inspect, progress: &SavedProgress) -> Result<()> {
    let has_pc = gpu.scalar(WaveId(progress.id), Scalar::Pc).is_ok_and(|pc| pc.is_some());
    let info = gpu.wave(WaveId(progress.id)).filter(|_| has_pc).ok_or_else(|| {
        let advice = "so it cannot be resumed: look at it with `wavestub dump`";
        Error::Input(format!("the file lacks the PC of wave {}, {advice}", progress.id))
    })?;
    let own = device.info(id).expect("`continue_from` has made it");
    let sgprs = device.dispatch_of(id).expect("it has its info").sgprs();
    let mut lacking = fill_registers(device.wave_mut(id).expect("it has its info"), sgprs, gpu, &info)?;
    let mut read = |space, bytes: u32| {
        let start = Address { space, offset: 0 };
        let held = gpu.read_up_to(start, bytes as usize);
        held.inspect(|held| lacking.push(Location::in_memory(start, bytes).part(held.len() as u32..bytes)))
    };
    if device
        .group(id)
        .is_some_and(|(group, _)| group.residents().next().is_some_and(|(first, _)| first == progress.index))
    {
        device.write(
            Address { space: Space::Lds(id), offset: 0 },
            &read(Space::Lds(info.id), own.lds_bytes)?,
        )?;
    }
    let mut scratch = vec![0; own.private_bytes.next_multiple_of(4) as usize * usize::from(own.lanes)];
    for lane in (0..own.lanes).filter(|_| own.private_bytes > 0) {
        let bytes = read(Space::Private(info.id, lane), own.private_bytes)?;
        for (offset, dword) in (0..).step_by(4).zip(bytes.chunks(4)) {
            scratch[swizzle(offset, lane, own.lanes) as usize..][..dword.len()].copy_from_slice(dword);
        }
    }
    if progress.scratch_base == 0 && own.private_bytes > 0 {
        scratch.clear();
        let all = |lane| Location { storage: Storage::Private(lane), offset: 0, bytes: own.private_bytes };
        lacking.extend((0..own.lanes).map(all));
    }
    lacking.into_iter().for_each(|location| device.set_known(id, location, false));
    let pages = (progress.scratch_base..).step_by(PAGE).zip(scratch.chunks(PAGE));
    let mut used = pages.filter(|(_, page)| page.iter().any(|&byte| byte != 0));
    used.try_for_each(|(address, page)| device.write(Address::global(address), page))
}

/// Returns the registers that the wave has and the file lacks.
fn fill_registers(
    wave: &mut Wave,
    sgprs: u8,
    gpu: &mut dyn Inspect,
    info: &WaveInfo,
) -> Result<Vec<Location>> {
    let mut lacking = Vec::new();
    let state =
        [Scalar::Pc, Scalar::Exec, Scalar::Vcc, Scalar::M0, Scalar::FlatScratch, Scalar::Hw(HwReg::Mode)];
    for register in state.into_iter().chain((0..Scalar::SGPRS).map(Scalar::Sgpr)) {
        match (gpu.scalar(info.id, register)?, register) {
            (Some(value), _) => wave.set_scalar(register, value),
            (None, Scalar::Sgpr(number)) if number >= sgprs => {}
            (None, Scalar::FlatScratch) if info.private_bytes == 0 => {}
            (None, _) => lacking.push(Location::of_scalar(register)),
        }
    }
    match gpu.flag(info.id, Flag::Scc)? {
        Some(scc) => wave.set_flag(Flag::Scc, scc),
        None => lacking.push(Location::SCC),
    }
    wave.set_flag(Flag::DebugEn, false);
    // A failed assert fails again.
    wave.pc = info
        .stop
        .as_ref()
        .filter(|stop| stop.reason == Reason::Assert)
        .and_then(|stop| stop.instruction)
        .unwrap_or(wave.pc);
    let vgprs = (0..=u8::MAX).take(wave.vgpr_count().into()).map(Vector::Vgpr);
    for register in vgprs.chain((0..=u8::MAX).take(wave.agpr_count().into()).map(Vector::Agpr)) {
        let saved = gpu.vector(info.id, register)?;
        for (lane, value) in (0..).zip(wave.vector_mut(register).expect("it has so many")) {
            match saved.get(lane) {
                Some(known) => *value = known,
                None => lacking.push(Location::of_vector(register, lane)),
            }
        }
    }
    // No file has the VGPRs beyond v255, or gfx10's shared ones.
    let (named, all) =
        (u32::from(wave.vgpr_count()), (wave.vgprs.len() + wave.shared_vgprs.len()) / wave.halves());
    let rest = |lane| Location::of_vector(Vector::Vgpr(0), lane).part(4 * named..4 * all as u32);
    lacking.extend((0..wave.lanes()).map(rest));
    Ok(lacking)
}
