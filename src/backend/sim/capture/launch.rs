//! A launch of which no wave has run, and its snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::reach::{self, Block, Reach, ReadMemory};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::object::{CodeObject, Descriptor, Kernel};
use crate::backend::sim::host::Host;
use crate::backend::sim::simulator::Simulator;
use crate::file::Output;
use crate::model::{
    Address, Continuation, Error, Exit, LoadedCode, Region, RegionKind, Result, SavedAllocation, SavedMapping,
};
use crate::sim::dispatch::aql::{Context, DispatchPacket};
use crate::sim::dispatch::{ComputeRegisters, Dispatch, Queue, Scratch};
use crate::sim::memory::{Allocation, Allocations, Backing, Mapping, Memory, PAGE};
use crate::sim::{Config, DEFAULT_WAVE_SLOTS, Device, DeviceEvent};
use crate::target::snapshot::{Capture, Packer, Saved, format};

/// About how many waves have their registers in the file. A replay needs none, since it launches them all anew.
const LISTED_WAVES: u32 = 64;
/// What is taken for a kernel's arguments if no code object gives their size, and the most that is believed.
const KERNARG_BYTES: [u32; 2] = [4 << 10, 1 << 20];
/// For the scratch of a real GPU's launch. Linux maps nothing here unless it is asked to.
const SPARE_SCRATCH: u64 = 1 << 44;

pub struct Launch {
    chip: &'static Chip,
    registers: ComputeRegisters,
    wave_slots: u32,
    code: Option<LoadedCode>,
    /// All that the process's GPU can access, by address.
    blocks: Vec<Block>,
    allocations: Allocations,
}

impl Launch {
    /// One that has just been submitted to a simulated GPU.
    pub fn of(device: &Device, dispatch: &Dispatch) -> Self {
        let (registers, code) =
            (dispatch.registers.clone(), Vec::from_iter(device.symbols.code_objects().cloned()));
        Self {
            chip: device.chip(),
            wave_slots: dispatch.max_resident_groups.max(1) * dispatch.group_waves,
            code: LoadedCode::holding(&code, registers.program).cloned(),
            blocks: blocks(device.memory(), registers.packet.is_some()),
            allocations: device.memory().allocations().clone(),
            registers,
        }
    }

    /// One from an AQL packet in a real process. It gets scratch of its own, for as many waves as `context` has.
    pub fn from_packet(
        chip: &'static Chip,
        context: Context,
        code: &[LoadedCode],
        blocks: Vec<Block>,
        memory: &mut dyn ReadMemory,
    ) -> Result<Self> {
        // The command processor reads these three, and only from a simulated GPUVM.
        let mut device = Device::new(chip, Config::default())?;
        copy_pages(context.address, size_of::<DispatchPacket>(), memory, &mut device)?;
        let packet = DispatchPacket::read(device.memory(), context.address)?;
        copy_pages(packet.kernel_object, Descriptor::BYTES, memory, &mut device)?;
        let descriptor = packet.descriptor(device.memory())?;
        copy_pages(
            packet.kernarg_address,
            4 * usize::from(descriptor.preloaded_dwords().end),
            memory,
            &mut device,
        )?;

        let lane_bytes = packet.private_segment_size.max(descriptor.private_segment_fixed_size);
        let wave_bytes = (u64::from(lane_bytes).next_multiple_of(4) * u64::from(descriptor.lanes()))
            .next_multiple_of(PAGE as u64);
        let base = if lane_bytes == 0 { 0 } else { SPARE_SCRATCH };
        let wave_slots = context.scratch.waves.min(DEFAULT_WAVE_SLOTS);
        let scratch = Scratch { base, wave_bytes, waves: wave_slots, lane_bytes };
        let registers = packet.registers(device.memory(), &Context { scratch, ..context })?;
        let code = LoadedCode::holding(code, registers.program).cloned();
        Ok(Self { chip, registers, wave_slots, code, blocks, allocations: Allocations::default() })
    }

    pub fn save(&self, memory: &mut dyn ReadMemory, output: &Output) -> Result<Saved> {
        let object =
            self.code.as_ref().map(|code| CodeObject::parse(code.elf.clone())).transpose()?.map(Arc::new);
        let whole = self.start(self.wave_slots, &object)?;
        let (group_waves, groups) =
            whole.dispatches().next().map_or((1, 0), |one| (one.group_waves, one.groups));
        let listed = LISTED_WAVES.next_multiple_of(group_waves).min(self.wave_slots);
        let mut first_waves = Simulator::new(self.start(listed, &object)?, Nobody, 0)?;
        Capture::take(&mut first_waves, Default::default())?.write_packed(output, |packer, snapshot| {
            let (regions, mappings) = self.pack(object.as_deref(), memory, packer)?;
            snapshot.spaces[0].regions = regions.into_iter().map(format::Region::from).collect();
            let allocations = self.allocations_in(&mappings);
            snapshot.continuation = Some(Continuation { mappings, allocations, ..whole.continuation() });
            if listed / group_waves < groups {
                let fact = format!("the launch has {groups} workgroups, and only the first waves are listed: `wavestub run` runs them all");
                snapshot.evidence.facts.push(fact);
            }
            Ok(())
        })
    }

    /// With those just before them, which an end pointer may be meant for: `--check` must not call that an underrun.
    fn allocations_in(&self, mappings: &[SavedMapping]) -> Vec<SavedAllocation> {
        let near = mappings
            .iter()
            .flat_map(|one| self.allocations.overlapping(one.start.saturating_sub(1)..one.end));
        let save = |Allocation { range, padding, name, freed_by, unfilled }: &Allocation| SavedAllocation {
            start: range.start,
            end: range.end,
            padding: *padding,
            name: name.to_string(),
            freed_by: freed_by.as_ref().map(ToString::to_string),
            unfilled: *unfilled,
            is_buffer: self.registers.packet.is_none(),
        };
        BTreeMap::from_iter(near.map(|one| (one.range.start, one))).into_values().map(save).collect()
    }

    /// What an argument may be meant for although it points outside, as an end pointer or one for 1-based indices does.
    fn adjoining(&self, pointer: u64) -> impl Iterator<Item = u64> {
        let is_inside = self.allocations.at(pointer).is_some_and(|one| one.range.contains(&pointer));
        let near =
            self.allocations.overlapping(pointer.saturating_sub(1)..pointer.saturating_add(PAGE as u64));
        near.filter(move |_| !is_inside).map(|one| one.range.start)
    }

    /// A device that has only this launch, and no memory.
    fn start(&self, wave_slots: u32, object: &Option<Arc<CodeObject>>) -> Result<Device> {
        let mut device = Device::new(self.chip, Config { wave_slots, ..Config::default() })?;
        if let Some((code, object)) = self.code.as_ref().zip(object.clone()) {
            device.load_code(code.name.clone(), code.load_bias, object);
        }
        let queue = device.create_queue(Queue::default());
        device.submit(queue, self.registers.clone()).map(|_| device)
    }

    /// Writes the memory, and says what it is.
    fn pack(
        &self,
        object: Option<&CodeObject>,
        memory: &mut dyn ReadMemory,
        packer: &mut Packer,
    ) -> io::Result<(Vec<Region>, Vec<SavedMapping>)> {
        let mut reach = Reach::new(&self.blocks);
        let Some(packet) = self.registers.packet else {
            // With no AQL packet there is no telling how addresses are passed.
            self.blocks.iter().for_each(|block| reach.add(block.range.start));
            return Ok(describe(reach.follow(memory, packer)?, &[]));
        };
        let load_bias = self.code.as_ref().map_or(0, |code| code.load_bias);
        let kernel = object.and_then(|object| object.kernel_at(packet.entry - load_bias));
        let size =
            kernel.and_then(|kernel| kernel.metadata.as_ref()).map(|metadata| metadata.kernarg_segment_size);
        let mut kernarg = vec![0; size.unwrap_or(KERNARG_BYTES[0]).min(KERNARG_BYTES[1]) as usize];
        memory.read_some(packet.kernarg, &mut kernarg).map_err(io::Error::other)?;

        let segments = object.and_then(|object| object.segments(load_bias).ok()).unwrap_or_default();
        let words = kernarg.array_windows().step_by(4).map(|bytes| u64::from_le_bytes(*bytes));
        words
            .flat_map(|word| self.adjoining(word).chain([word]))
            .chain(segments.iter().map(|segment| segment.address))
            .chain([packet.entry])
            .for_each(|root| reach.add(root));
        let mut kept = reach.follow(memory, packer)?;

        // The runtime's rings of arguments and packets also hold other launches', which are not to be followed.
        let page = |address: u64| address - address % PAGE as u64;
        let pointers = self
            .registers
            .user_data
            .array_windows()
            .map(|&[low, high]| u64::from(low) | u64::from(high) << 32);
        // The scalar unit may load past the last argument.
        let arguments = (page(packet.kernarg)..packet.kernarg + kernarg.len() as u64 + 64).step_by(PAGE);
        for start in BTreeSet::from_iter(pointers.chain([packet.address]).map(page).chain(arguments)) {
            if let Some(block) = reach.unreached(start) {
                let (range, name) =
                    (start..start + PAGE as u64, Arc::new("a page of the runtime's arguments or queue"));
                reach::pack(range.clone(), memory, packer, |_| {})?;
                kept.push(Block { range, name, ..block.clone() });
            }
        }
        Ok(describe(kept, &kernel.map_or(Vec::new(), |kernel| buffers(kernel, &kernarg))))
    }
}

/// The host of a device that never runs.
struct Nobody;

impl Host for Nobody {
    fn serve(&mut self, _: &mut Device, _: &[DeviceEvent]) -> Result<Option<Exit>> {
        Ok(None)
    }
}

fn copy_pages(address: u64, bytes: usize, memory: &mut dyn ReadMemory, device: &mut Device) -> Result<()> {
    let unreadable = || Error::System(format!("the launch names {address:#x}, which cannot be read"));
    let end = address.checked_add(bytes as u64).filter(|end| end >> 48 == 0).ok_or_else(unreadable)?;
    for range in device.memory().gaps(address..end) {
        let (start, mut pages) = (range.start, vec![0; (range.end - range.start) as usize]);
        if memory.read_some(start, &mut pages)? < pages.len() {
            return Err(unreadable());
        }
        let region = Region { name: String::new(), range, kind: RegionKind::Data };
        device.map(Mapping { region, writable: false, executable: false, backing: Backing::Zeros })?;
        device.write(Address::global(start), &pages)?;
    }
    Ok(())
}

/// Each mapping of the host's. With `by_allocation`, it is cut into its live allocations and what lies between.
fn blocks(memory: &Memory, by_allocation: bool) -> Vec<Block> {
    let mut blocks = Vec::new();
    for (region, mapping) in memory.regions().zip(memory.mappings()) {
        let (writable, executable) = (mapping.writable[0] < mapping.writable[1], mapping.executable);
        let block = |range: Range<u64>, name| Block { range, name, writable, executable };
        let (mut at, end) = (region.range.start, region.range.end);
        for one in
            memory.allocations().overlapping(at..end).filter(|one| by_allocation && one.freed_by.is_none())
        {
            if one.range.start.is_multiple_of(PAGE as u64) && at <= one.range.start && one.range.end <= end {
                blocks.extend([
                    block(at..one.range.start, Arc::new(region.name.clone())),
                    block(one.range.clone(), one.name.clone()),
                ]);
                at = one.range.end.next_multiple_of(PAGE as u64);
            }
        }
        blocks.push(block(at..end, Arc::new(region.name.clone())));
    }
    blocks.retain(|block| !block.range.is_empty());
    blocks
}

/// The address and the index of each argument that is a pointer, by address.
fn buffers(kernel: &Kernel, kernarg: &[u8]) -> Vec<(u64, u32)> {
    let pointers =
        (0..).zip(kernel.parameters()).filter(|(_, parameter)| parameter.value_kind == "global_buffer");
    let address = |offset: u32| Some(u64::from_le_bytes(*kernarg.get(offset as usize..)?.first_chunk()?));
    let mut buffers = Vec::from_iter(pointers.filter_map(|(index, one)| Some((address(one.offset)?, index))));
    buffers.sort();
    buffers
}

/// A region starts at each of `buffers` that is on a page, so that `--save` finds it.
fn describe(blocks: Vec<Block>, buffers: &[(u64, u32)]) -> (Vec<Region>, Vec<SavedMapping>) {
    let (mut regions, mut mappings) = (Vec::new(), Vec::new());
    for block in blocks {
        let inside = buffers
            .iter()
            .map(|buffer| buffer.0)
            .filter(|start| block.range.contains(start) && start.is_multiple_of(PAGE as u64));
        let cuts = Vec::from_iter(BTreeSet::from_iter(inside.chain([block.range.start, block.range.end])));
        for &[start, end] in cuts.array_windows() {
            let argument = buffers.iter().find(|buffer| buffer.0 == start);
            let kind = argument.map_or(RegionKind::Data, |&(_, index)| RegionKind::Argument(index));
            regions.push(Region { name: block.name.to_string(), range: start..end, kind });
            let writable = if block.writable { [start, end] } else { [0, 0] };
            mappings.push(SavedMapping { start, end, writable, executable: block.executable });
        }
    }
    regions.sort_by_key(|region| region.range.start);
    (regions, mappings)
}
