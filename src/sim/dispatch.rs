//! What the runtime, the command processor and the SPI do: load a kernel, and give each wave its first state.
//!
//! The source is "Initial Kernel Execution State" in LLVM's "User Guide for AMDGPU Backend".

use std::ops::Range;

use super::kernarg::{Kernarg, dimensions};
use super::launch::Launch;
use super::memory::{Memory, PAGE};
use super::spec::Spec;
use super::trap;
use super::wave::Wave;
use crate::amdgpu::chip::{Chip, Flag};
use crate::amdgpu::object::{CodeObject, Descriptor, Property};
use crate::amdgpu::regdb::Field;
use crate::amdgpu::trap::{Abi, Origin};
use crate::model::{
    Dispatch, Error, HwReg, LoadedCode, PRIVATE_APERTURE, RegionKind, Result, SHARED_APERTURE, Scalar, Slot,
    Vector, WaveId, WaveInfo,
};

pub const VMID: u8 = 8;
/// What a kernel that recurses or calls through pointers gets for each lane, beyond its own frame.
const DYNAMIC_STACK_BYTES: u32 = 16 << 10;
const MAX_PRIVATE_BYTES: u32 = 256 << 10;
const LDS_GRANULE: u32 = 512;
const QUEUE_BYTES: u64 = 256;
/// `group_segment_aperture_base_hi` in `amd_queue_t`. The private aperture's follows.
const QUEUE_APERTURES: u64 = 0x40;

/// One launch. Nothing in it changes while the kernel runs.
pub struct Dispatcher {
    pub chip: &'static Chip,
    pub spec: &'static Spec,
    pub abi: Abi,
    pub object: CodeObject,
    pub code: LoadedCode,
    pub info: Dispatch,
    /// The address of the AQL packet.
    #[cfg_attr(not(feature = "fake-driver"), allow(dead_code, reason = "the simulated drivers use it"))]
    pub packet: u64,
    /// The address of the trap handler: TBA.
    pub handler: u64,
    pub printf_buffer: Option<u64>,
    pub groups: u32,
    pub group_waves: u32,
    /// How many workgroups are resident at once. Each has a berth: its wave slots and their scratch.
    pub berths: u32,
    pub lds_bytes: u32,
    pub guards_lds: bool,
    /// For each lane.
    pub private_bytes: u32,
    /// The scratch of every wave slot, and the share of each.
    pub scratch: Range<u64>,
    pub wave_scratch_bytes: u64,
    grid: [u32; 3],
    block: [u32; 3],
    /// A wave for each index in a workgroup, with all that does not depend on the workgroup.
    templates: Vec<Wave>,
    late_sgprs: Vec<(u8, Late)>,
    slot_fields: (HwReg, Vec<(&'static Field, SlotPart)>),
}

type SlotPart = fn(&Slot) -> u8;

/// An SGPR whose value differs from one workgroup to the next.
#[derive(Clone, Copy)]
enum Late {
    /// The first of two, to which the address of the wave's scratch is added.
    ScratchBase,
    WorkgroupId(usize),
}

impl Dispatcher {
    pub fn new(mut launch: Launch, memory: &mut Memory) -> Result<Self> {
        let (chip, descriptor) = (launch.object.target.chip, launch.kernel.descriptor);
        let spec = Spec::of(chip)?;
        if descriptor.lanes() == 32 && !chip.wave32 {
            return Err(Error::Input(format!("{} has no wave32: rebuild the kernel", chip.name)));
        }
        let (group_waves, groups) = launch.shape()?;
        let berths = groups.min(launch.wave_slots / group_waves);
        let load_bias = load(&launch.object, &launch.name, memory)?;

        let queue = memory.map_constant("the queue", RegionKind::Data, &[0; QUEUE_BYTES as usize])?;
        let apertures = [SHARED_APERTURE, PRIVATE_APERTURE].map(|base| (base >> 32) as u32);
        memory.write(queue + QUEUE_APERTURES, bytemuck::bytes_of(&apertures));
        let arguments = Kernarg::new(&mut launch, queue, memory)?;
        let kernarg = memory.map_constant("the kernarg segment", RegionKind::Data, &arguments.bytes)?;
        if arguments.lds_bytes > spec.lds_bytes.into() {
            return Err(Error::Input(format!(
                "a workgroup needs {} bytes of LDS and {} has {}: lower --lds or the local: arguments",
                arguments.lds_bytes, chip.name, spec.lds_bytes
            )));
        }
        let (lds_bytes, private_bytes) = (arguments.lds_bytes as u32, private_bytes(&descriptor)?);
        let wave_scratch_bytes = u64::from(private_bytes.next_multiple_of(4) * u32::from(descriptor.lanes()))
            .next_multiple_of(PAGE as u64);
        let scratch_bytes = wave_scratch_bytes * u64::from(berths * group_waves);
        let scratch = memory.map("scratch", RegionKind::Data, scratch_bytes)?;
        let packet = aql_packet(&launch, [private_bytes, lds_bytes], load_bias, kernarg);
        let packet = memory.map_constant("the dispatch packet", RegionKind::Data, &packet)?;

        let Launch { name, object, kernel, grid, block, guards_lds, .. } = launch;
        let [entry, start] = [kernel.entry, kernel.start()].map(|address| address.wrapping_add(load_bias));
        let mut dispatcher = Self {
            chip,
            spec,
            abi: Abi::new(chip)?,
            code: LoadedCode { name, load_bias, elf: object.elf.clone() },
            object,
            info: Dispatch {
                id: 1,
                kernel: Some(kernel.name),
                entry: Some(entry),
                kernarg: Some(kernarg),
                grid: Some(grid),
                block: Some(block),
            },
            packet,
            handler: memory.map_constant("the trap handler", RegionKind::Code, &trap::handler(chip))?,
            printf_buffer: arguments.printf_buffer,
            groups,
            group_waves,
            berths,
            lds_bytes,
            guards_lds,
            private_bytes,
            scratch: scratch..scratch + scratch_bytes,
            wave_scratch_bytes,
            grid,
            block,
            templates: Vec::new(),
            late_sgprs: Vec::new(),
            slot_fields: slot_fields(chip),
        };
        let mut wave = dispatcher.blank_wave(&descriptor);
        wave.pc = start;
        let size_sgpr =
            dispatcher.set_sgprs(&mut wave, &descriptor, [packet, queue, kernarg], &arguments.bytes);
        dispatcher.templates =
            (0..group_waves).map(|index| dispatcher.template(&wave, &descriptor, index, size_sgpr)).collect();
        Ok(dispatcher)
    }

    /// A field of the descriptor's COMPUTE_PGM_RSRC1, 2 or 3. Zero if the chip has no such field.
    fn resource(&self, descriptor: &Descriptor, number: usize, field: &str) -> u32 {
        let words =
            [descriptor.compute_pgm_rsrc1, descriptor.compute_pgm_rsrc2, descriptor.compute_pgm_rsrc3];
        let register = self.chip.registers().register(&format!("COMPUTE_PGM_RSRC{number}"));
        register.and_then(|register| register.field(field)).map_or(0, |field| field.get(words[number - 1]))
    }

    /// A wave with its registers allocated and its MODE and STATUS set.
    fn blank_wave(&self, descriptor: &Descriptor) -> Wave {
        let resource = |number, field| self.resource(descriptor, number, field);
        let lanes = descriptor.lanes();
        let total = (resource(1, "VGPRS") + 1) * self.spec.wave64_vgpr_granule * 64 / u32::from(lanes);
        let (vgprs, agprs) = if self.spec.unified_vgprs {
            let vgprs = total.min((resource(3, "ACCUM_OFFSET") + 1) * 4);
            (vgprs, total - vgprs)
        } else {
            (total, if self.chip.agprs { total } else { 0 })
        };
        let mut wave = Wave::new(self.chip, lanes, vgprs.min(256) as u16, agprs.min(256) as u16);
        wave.set_trap_addresses(self.handler, 0);
        let (float_mode, exceptions) = (resource(1, "FLOAT_MODE"), resource(2, "EXCP_EN"));
        for (field, value) in [
            ("FP_ROUND", float_mode),
            ("FP_DENORM", float_mode >> 4),
            ("DX10_CLAMP", resource(1, "DX10_CLAMP")),
            ("IEEE", resource(1, "IEEE_MODE")),
            ("FP16_OVFL", resource(1, "FP16_OVFL")),
            ("EXCP_EN", exceptions),
        ] {
            wave.set_field(HwReg::Mode, field, value);
        }
        if wave.field(HwReg::Mode, "EXCP_EN").is_none() {
            wave.set_hardware(HwReg::TrapCtrl, exceptions);
        }
        let granule = self.chip.register_set().map_or(1, |set| set.vgpr_granule.into());
        for (register, field, value) in [
            (HwReg::HwId, "VM_ID", VMID.into()),
            (HwReg::HwId2, "VM_ID", VMID.into()),
            (HwReg::GprAlloc, "VGPR_SIZE", total.div_ceil(granule) - 1),
            (HwReg::GprAlloc, "ACCV_OFFSET", resource(3, "ACCUM_OFFSET")),
            (HwReg::GprAlloc, "SGPR_SIZE", resource(1, "SGPRS") / 2),
            (HwReg::LdsAlloc, "LDS_SIZE", self.lds_allocation() / 256),
        ] {
            wave.set_field(register, field, value);
        }
        for (flag, set) in [(Flag::Valid, true), (Flag::TrapEn, true), (Flag::Wave64, lanes == 64)] {
            wave.set_flag(flag, set);
        }
        wave
    }

    /// Sets the user SGPRs and lays the system ones out. Returns the one that holds the workgroup's size.
    fn set_sgprs(
        &mut self,
        wave: &mut Wave,
        descriptor: &Descriptor,
        [packet, queue, kernarg]: [u64; 3],
        arguments: &[u8],
    ) -> Option<u8> {
        let pair = |value: u64| vec![value as u32, (value >> 32) as u32];
        let mut user = Vec::new();
        for (property, words) in [
            (Property::PrivateSegmentBuffer, scratch_descriptor(descriptor.lanes()).into()),
            (Property::DispatchPtr, pair(packet)),
            (Property::QueuePtr, pair(queue)),
            (Property::KernargSegmentPtr, pair(kernarg)),
            (Property::DispatchId, pair(0)),
            (Property::FlatScratchInit, pair(0)),
            (Property::PrivateSegmentSize, vec![self.private_bytes]),
        ] {
            if descriptor.has(property) {
                if matches!(property, Property::PrivateSegmentBuffer | Property::FlatScratchInit) {
                    self.late_sgprs.push((user.len() as u8, Late::ScratchBase));
                }
                user.extend(words);
            }
        }
        let dwords = arguments.as_chunks().0;
        let preloaded = descriptor.preloaded_dwords().filter_map(|dword| dwords.get(usize::from(dword)));
        user.extend(preloaded.copied().map(u32::from_le_bytes));
        for (number, word) in (0..Scalar::SGPRS).zip(user) {
            wave.set_scalar(Scalar::Sgpr(number), word.into());
        }
        let mut next = self.resource(descriptor, 2, "USER_SGPR") as u8;
        for (axis, field) in ["TGID_X_EN", "TGID_Y_EN", "TGID_Z_EN"].into_iter().enumerate() {
            if self.resource(descriptor, 2, field) == 1 {
                self.late_sgprs.push((next, Late::WorkgroupId(axis)));
                next += 1;
            }
        }
        // The scratch wave offset comes last. It stays zero, because each wave is given a base of its own.
        (self.resource(descriptor, 2, "TG_SIZE_EN") == 1).then_some(next)
    }

    fn template(&self, blank: &Wave, descriptor: &Descriptor, index: u32, size_sgpr: Option<u8>) -> Wave {
        let mut wave = blank.clone();
        let lanes = u32::from(wave.lanes());
        let items = index * lanes..self.block.iter().product::<u32>().min((index + 1) * lanes);
        wave.set_scalar(Scalar::Exec, u64::MAX >> (64 - items.len()));
        let axes = 1 + self.resource(descriptor, 2, "TIDIG_COMP_CNT") as usize;
        for (lane, item) in items.enumerate() {
            for (axis, id) in (0..).zip(coordinates(item, self.block)).take(axes) {
                let (register, shift) =
                    if self.spec.packed_work_item_ids { (0, 10 * axis) } else { (axis, 0) };
                wave.vector_mut(Vector::Vgpr(register)).expect("a wave has at least four VGPRs")[lane] |=
                    id << shift;
            }
        }
        if let Some(number) = size_sgpr {
            let first = u32::from(index == 0) << 31;
            let position = if self.chip.wave32 { index << 20 } else { index << 6 };
            wave.set_scalar(Scalar::Sgpr(number), (first | position | self.group_waves).into());
        }
        wave
    }

    /// A wave as it is launched.
    pub fn wave(&self, group: u32, berth: u32, index: u32) -> Wave {
        let mut wave = self.templates[index as usize].clone();
        let (workgroup, scratch) = (coordinates(group, self.grid), self.scratch_base(berth, index));
        for &(number, late) in &self.late_sgprs {
            let (register, next) = (Scalar::Sgpr(number), Scalar::Sgpr(number + 1));
            match late {
                Late::WorkgroupId(axis) => wave.set_scalar(register, workgroup[axis].into()),
                Late::ScratchBase => {
                    wave.set_scalar(register, scratch);
                    wave.set_scalar(next, wave.scalar(next) | scratch >> 32);
                }
            }
        }
        if self.spec.architected_scratch {
            wave.set_scalar(Scalar::FlatScratch, scratch);
        }
        if let Some(slot) = self.slot(berth, index) {
            let (register, fields) = &self.slot_fields;
            let id = fields.iter().fold(0, |id, (field, part)| field.set(id, part(&slot).into()));
            wave.set_hardware(*register, wave.hardware(*register) | id);
        }
        self.abi.set_origin(&mut wave, Origin { packet: 0, workgroup, wave_in_group: index });
        wave
    }

    /// The LDS that a workgroup is given: a little more than it asks for.
    pub fn lds_allocation(&self) -> u32 {
        self.lds_bytes.next_multiple_of(LDS_GRANULE)
    }

    pub fn slot(&self, berth: u32, index: u32) -> Option<Slot> {
        self.spec.slot(self.chip, berth, self.group_waves, index)
    }

    pub fn scratch_base(&self, berth: u32, index: u32) -> u64 {
        self.scratch.start + u64::from(berth * self.group_waves + index) * self.wave_scratch_bytes
    }

    /// Waves are numbered from 1 in the order of their launch.
    pub fn id(&self, group: u32, index: u32) -> WaveId {
        WaveId(group * self.group_waves + index + 1)
    }

    /// The inverse of `id`.
    pub fn locate(&self, wave: WaveId) -> (u32, u32) {
        let number = wave.0.wrapping_sub(1);
        (number / self.group_waves, number % self.group_waves)
    }

    /// What is known of a wave before it is launched.
    pub fn wave_info(&self, id: WaveId) -> WaveInfo {
        let ((group, index), wave) = (self.locate(id), &self.templates[0]);
        WaveInfo {
            vmid: Some(VMID),
            dispatch: Some(self.info.id),
            workgroup: Some(coordinates(group, self.grid)),
            index: Some(index),
            vgprs: wave.vgpr_count(),
            agprs: wave.agpr_count(),
            lds_bytes: self.lds_bytes,
            private_bytes: self.private_bytes,
            ..WaveInfo::new(id, wave.lanes())
        }
    }

    /// The source line and the function of an instruction, as far as they are known, and its address.
    pub fn describe(&self, pc: u64) -> String {
        let place = self.object.symbolize(pc.wrapping_sub(self.code.load_bias)).to_string();
        if place.is_empty() { format!("pc {pc:#x}") } else { format!("{place}, pc {pc:#x}") }
    }
}

/// The `number`th point of a box, with x changing fastest.
fn coordinates(number: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [number % x, number / x % y, number / x / y]
}

/// Puts a code object's segments into one mapping, and returns its load bias.
fn load(object: &CodeObject, name: &str, memory: &mut Memory) -> Result<u64> {
    let size = object.segments(0)?.last().map_or(0, |segment| segment.address + segment.size);
    let load_bias = memory.map(name, RegionKind::Code, size)?;
    let mut writable = size..0;
    for segment in object.segments(load_bias)? {
        memory.write(segment.address, &segment.bytes);
        if segment.writable {
            let start = segment.address - load_bias;
            writable = writable.start.min(start)..start + segment.size;
        }
    }
    memory.protect(load_bias, writable);
    Ok(load_bias)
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

/// The buffer descriptor of a wave's scratch, less its base address. It is the same for gfx9 and gfx10.
fn scratch_descriptor(lanes: u8) -> [u32; 4] {
    const SWIZZLE_ENABLE: u32 = 1 << 31;
    const DST_SEL_XYZW: u32 = 0xfac;
    const ADD_TID_ENABLE: u32 = 1 << 23;
    let index_stride = (lanes / 8).ilog2() << 21;
    [0, SWIZZLE_ENABLE, u32::MAX, DST_SEL_XYZW | index_stride | ADD_TID_ENABLE]
}

/// An `hsa_kernel_dispatch_packet_t`, with no completion signal.
fn aql_packet(launch: &Launch, segment_sizes: [u32; 2], load_bias: u64, kernarg: u64) -> Vec<u8> {
    /// HSA_PACKET_TYPE_KERNEL_DISPATCH, with acquire and release fences of system scope.
    const HEADER: u16 = 2 | 2 << 9 | 2 << 11;
    let [x, y, z] = launch.block.map(|size| size as u16);
    let items = [0, 1, 2].map(|axis| launch.grid[axis] * launch.block[axis]);
    let kernel_object = launch.kernel.descriptor_address.wrapping_add(load_bias);
    [
        bytemuck::bytes_of(&[HEADER, dimensions(launch), x, y, z, 0]),
        bytemuck::bytes_of(&items),
        bytemuck::bytes_of(&segment_sizes),
        bytemuck::bytes_of(&[kernel_object, kernarg, 0, 0]),
    ]
    .concat()
}

/// The fields of HW_ID, or of HW_ID1, that tell a wave its slot.
fn slot_fields(chip: &Chip) -> (HwReg, Vec<(&'static Field, SlotPart)>) {
    let register = if chip.field(HwReg::HwId1, "WAVE_ID").is_some() { HwReg::HwId1 } else { HwReg::HwId };
    let parts: [(&[&str], SlotPart); 5] = [
        (&["SE_ID"], |slot| slot.se),
        (&["SH_ID", "SA_ID"], |slot| slot.array),
        (&["CU_ID", "WGP_ID"], |slot| slot.unit),
        (&["SIMD_ID"], |slot| slot.simd),
        (&["WAVE_ID"], |slot| slot.wave),
    ];
    let find = |names: &[&str]| names.iter().find_map(|name| chip.field(register, name));
    (register, parts.into_iter().filter_map(|(names, part)| Some((find(names)?, part))).collect())
}
