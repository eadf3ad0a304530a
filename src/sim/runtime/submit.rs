//! Submits a launch as an AQL packet, between those of the code object's constructors and destructors.

use std::io::{self, Write};
use std::sync::Arc;

use super::hostcall::Hostcalls;
use super::kernarg::{Kernarg, dimensions};
use super::launch::Launch;
use super::loader::Loader;
use super::printf;
use crate::amdgpu::object::{Descriptor, Property};
use crate::model::{Error, Mismatch, PRIVATE_APERTURE, Region, RegionKind, Result, SHARED_APERTURE};
use crate::sim::device::Device;
use crate::sim::dispatch::aql::{Context, DispatchPacket};
use crate::sim::dispatch::{ComputeRegisters, Dispatch, Queue, Scratch};
use crate::sim::memory::PAGE;
use crate::sim::workgroup::DeviceEvent;

/// What a kernel that recurses or calls through pointers gets for each lane, beyond its own frame.
const DYNAMIC_STACK_BYTES: u32 = 16 << 10;
const MAX_PRIVATE_BYTES: u32 = 256 << 10;
const QUEUE_BYTES: usize = 256;
/// `group_segment_aperture_base_hi` in `amd_queue_t`. The private aperture's follows.
const QUEUE_APERTURES: usize = 0x40;
/// At least this much of a printf buffer is listed as a region, however little is in use.
const LISTED_PRINTF_BYTES: u64 = 4 << 20;

pub struct Runtime {
    /// That of the kernel that was asked for.
    pub dispatch: Arc<Dispatch>,
    /// Called whenever the last kernel ends, but not when a replay passes its end.
    pub on_end: Option<Box<OnEnd>>,
    /// What `on_end` found wrong when it was last called, and whether that has been reported.
    pub mismatches: Vec<Mismatch>,
    pub has_reported: bool,
    /// Of all the kernels that it runs.
    pub max_lanes: u8,
    printf_formats: Vec<String>,
    /// In the order in which their kernels run.
    pub printf_buffers: Vec<u64>,
    pub hostcalls: Hostcalls,
}

pub type OnEnd = dyn FnMut(&Runtime, &Device) -> Result<Vec<Mismatch>>;

impl Runtime {
    /// Loads the kernel into a new device. The first waves are resident, and none has run.
    pub fn start(mut launch: Launch) -> Result<(Device, Self)> {
        let mut loader = Loader { device: Device::new(launch.object.target.chip, launch.config)? };
        launch.shape()?;
        let load_bias = loader.load(&launch.name, &launch.object)?;
        let mut queue = [0; QUEUE_BYTES];
        let apertures = [SHARED_APERTURE, PRIVATE_APERTURE].map(|base| (base >> 32) as u32);
        queue[QUEUE_APERTURES..][..8].copy_from_slice(bytemuck::bytes_of(&apertures));
        let queue = loader.map_constant("the queue", &queue)?;
        let wanted = prepare(&mut launch, load_bias, queue, &mut loader)?;
        let tba = loader.place("the trap handler", 0)?;
        let trap_handler = Some(loader.device.load_trap_handler(tba)?);

        // LLVM gathers the constructors into a kernel of kind `init`, and the destructors into one of kind `fini`.
        let mut prepare_all = |kind: &str| {
            let kernels = launch.object.kernels.iter().filter(|kernel| kernel.name != launch.kernel.name);
            let kernels = kernels.filter(|kernel| kernel.kind() == kind).map(|kernel| {
                let alone = Launch::new(String::new(), launch.object.clone(), kernel.clone(), [1; 3], [1; 3]);
                prepare(&mut Launch { config: launch.config, ..alone }, load_bias, queue, &mut loader)
            });
            kernels.collect::<Result<Vec<_>>>()
        };
        let (before, after) = (prepare_all("init")?, prepare_all("fini")?);
        let (mut device, position, mut printf_buffers) = (loader.device, before.len(), Vec::new());
        let queue = device.create_queue(Queue { trap_handler, ..Queue::default() });
        for (registers, printf_buffer) in before.into_iter().chain([wanted]).chain(after) {
            device.submit(queue, registers)?;
            printf_buffers.extend(printf_buffer);
        }
        let dispatch = device.dispatches().nth(position).expect("none has run yet").clone();
        let runtime = Self::new(&device, dispatch, launch.object.printf.clone(), printf_buffers);
        Ok((device, runtime))
    }

    pub(super) fn new(
        device: &Device,
        dispatch: Arc<Dispatch>,
        printf_formats: Vec<String>,
        printf_buffers: Vec<u64>,
    ) -> Self {
        let max_lanes = device.dispatches().map(|dispatch| dispatch.lanes()).fold(0, u8::max);
        Self {
            dispatch,
            on_end: None,
            mismatches: Vec::new(),
            has_reported: false,
            max_lanes,
            printf_formats,
            printf_buffers,
            hostcalls: Hostcalls::default(),
        }
    }

    /// Calls `on_end` if these events say that the last kernel has ended.
    pub fn observe(&mut self, device: &Device, events: &[DeviceEvent]) -> Result<()> {
        let has_ended = events.iter().any(|event| matches!(event, DeviceEvent::Idle));
        let Some(mut on_end) = self.on_end.take_if(|_| has_ended) else { return Ok(()) };
        let outcome = on_end(self, device);
        self.on_end = Some(on_end);
        (self.mismatches, self.has_reported) = (outcome?, false);
        Ok(())
    }

    /// Writes what the kernels have printed so far.
    pub fn print(&self, device: &Device, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(self.hostcalls.printed.as_bytes())?;
        let mut buffers = self.printf_buffers.iter();
        buffers.try_for_each(|&buffer| printf::print(device.memory(), buffer, &self.printf_formats, out))
    }

    /// Fails if a kernel may have lost a line for want of room.
    pub fn check_printf_room(&self, device: &Device) -> Result<()> {
        self.printf_buffers.iter().try_for_each(|&buffer| printf::check_room(device.memory(), buffer))
    }

    /// The device's, less the bulk of each printf buffer that is not in use.
    pub fn regions(&self, device: &Device) -> Vec<Region> {
        let mut regions: Vec<_> = device.memory().regions().cloned().collect();
        for Region { range, .. } in
            regions.iter_mut().filter(|one| self.printf_buffers.contains(&one.range.start))
        {
            range.end =
                range.start + printf::used_bytes(device.memory(), range.start).max(LISTED_PRINTF_BYTES);
        }
        regions
    }
}

/// Maps a kernel's arguments, scratch and packet. Returns what the command processor makes of the packet, and the
/// address of the kernel's printf buffer.
fn prepare(
    launch: &mut Launch,
    load_bias: u64,
    queue: u64,
    loader: &mut Loader,
) -> Result<(ComputeRegisters, Option<u64>)> {
    let (descriptor, (group_waves, groups)) = (launch.kernel.descriptor, launch.shape()?);
    let arguments = Kernarg::new(launch, queue, loader)?;
    let kernarg_address = loader.map_constant("the kernarg segment", &arguments.bytes)?;
    let (chip, most_lds) = (loader.device.chip(), loader.device.spec().lds_bytes);
    if arguments.lds_bytes > most_lds.into() {
        return Err(Error::Input(format!(
            "a workgroup needs {} bytes of LDS and {} has {most_lds}: lower --lds or the local: arguments",
            arguments.lds_bytes, chip.name
        )));
    }
    let lane_bytes = private_bytes(&descriptor)?;
    let wave_bytes = u64::from(lane_bytes.next_multiple_of(4) * u32::from(descriptor.lanes()))
        .next_multiple_of(PAGE as u64);
    let waves = groups.min(launch.config.wave_slots / group_waves) * group_waves;
    let base = loader.map("scratch", RegionKind::Data, wave_bytes * u64::from(waves))?;
    let packet = DispatchPacket {
        header: DispatchPacket::HEADER,
        setup: dimensions(launch),
        workgroup_size: launch.block.map(|size| size as u16),
        grid_size: [0, 1, 2].map(|axis| launch.grid[axis] * launch.block[axis]),
        private_segment_size: lane_bytes,
        group_segment_size: arguments.lds_bytes as u32,
        kernel_object: launch.kernel.descriptor_address.wrapping_add(load_bias),
        kernarg_address,
        ..DispatchPacket::default()
    };
    let address = loader.map_constant("the dispatch packet", bytemuck::bytes_of(&packet))?;
    let scratch = Scratch { base, wave_bytes, waves, lane_bytes };
    let (memory, context) =
        (loader.device.memory(), Context { address, index: 0, dispatch_id: 0, queue, scratch });
    let registers = DispatchPacket::read(memory, address)?.registers(memory, &context)?;
    Ok((ComputeRegisters { guards_lds: launch.guards_lds, ..registers }, arguments.printf_buffer))
}

fn private_bytes(descriptor: &Descriptor) -> Result<u32> {
    let fixed = descriptor.private_segment_fixed_size;
    if fixed > MAX_PRIVATE_BYTES {
        return Err(Error::Input(format!(
            "the kernel needs {fixed} bytes of scratch for each lane, over the limit of 256 KiB: shrink its arrays"
        )));
    }
    Ok(fixed + if descriptor.has(Property::UsesDynamicStack) { DYNAMIC_STACK_BYTES } else { 0 })
}
