//! What the SPI does: it gives each wave of a launch its place and its first state.
//!
//! The source is "Initial Kernel Execution State" in LLVM's "User Guide for AMDGPU Backend".

use std::ops::Range;
use std::sync::Arc;

use super::queue::{QueueId, SaveRoom, TrapHandler};
use crate::amdgpu::chip::{Chip, Flag};
use crate::amdgpu::regdb::Field;
use crate::amdgpu::trap::{Abi, Origin};
use crate::model::{ComputeRegisters, Error, HwReg, Result, Scalar, Slot, Vector, WaveId, WaveInfo};
use crate::sim::spec::{MAX_WORKGROUP_SIZE, SIMDS, Spec};
use crate::sim::wave::Wave;

pub const VMID: u8 = 8;
/// What a wave's SGPRs, TTMPs and hardware registers take in a context save area.
const SAVED_SCALAR_BYTES: u32 = 640;

/// What the device decides about a launch.
pub struct Placement {
    pub id: u64,
    pub queue: QueueId,
    pub first_wave: WaveId,
    /// The most waves that may be resident at once.
    pub wave_slots: u32,
    pub save_room: Option<SaveRoom>,
    /// In each shader array, the CUs or WGPs that other queues use: one bit for each.
    pub busy_units: u32,
    pub trap_handler: TrapHandler,
}

/// One launch. Nothing in it changes while the kernel runs.
pub struct Dispatch {
    pub id: u64,
    pub queue: QueueId,
    pub chip: &'static Chip,
    pub spec: &'static Spec,
    pub abi: Arc<Abi>,
    pub registers: ComputeRegisters,
    /// Waves are numbered in the order of their launch. A partial workgroup leaves a gap.
    pub first_wave: WaveId,
    pub groups: u32,
    /// In a full workgroup.
    pub group_waves: u32,
    /// How many workgroups are resident at once. Each has a slot: places for its waves, and their scratch.
    pub max_resident_groups: u32,
    /// The CUs or WGPs that it takes in each shader array. Empty if too few were free.
    pub units: Range<u8>,
    /// What a full workgroup takes in a context save area.
    #[cfg_attr(not(feature = "fake-driver"), allow(dead_code, reason = "the simulated drivers use it"))]
    pub saved_group_bytes: u64,
    /// The VGPRs, AGPRs and SGPRs that each wave is given.
    pub register_counts: [u16; 3],
    /// Whether a workgroup's waves may be in different CUs, each with a cache of its own.
    pub spans_compute_units: bool,
    /// How many of the first SGPRs and VGPRs the hardware sets at a wave's launch.
    pub launched_registers: (u8, u8),
    /// How much of the kernarg segment the kernel's caller has passed, if that is known.
    pub argument_bytes: u32,
    layout: Arc<Layout>,
}

/// What launches of one kernel share. It takes many times longer to work out than a short kernel runs.
struct Layout {
    trap_handler: TrapHandler,
    /// What every wave starts with, but for its PC and SGPRs.
    blank: Wave,
    /// A wave for each index in a full workgroup, with all that does not depend on the workgroup.
    templates: Vec<Wave>,
    system_sgprs: SystemSgprs,
    slot_fields: (HwReg, Vec<(&'static Field, SlotPart)>),
}

type SlotPart = fn(&Slot) -> u8;

/// The numbers of those that are enabled.
struct SystemSgprs {
    workgroup_id: [Option<u8>; 3],
    workgroup_size: Option<u8>,
    scratch_offset: Option<u8>,
    /// The number after the last.
    end: u8,
}

/// COMPUTE_PGM_RSRC1 to 3.
#[derive(Clone, Copy)]
struct Resources(&'static Chip, [u32; 3]);

impl Resources {
    /// Zero if the chip has no such field.
    fn get(self, number: usize, field: &str) -> u32 {
        let name = ["COMPUTE_PGM_RSRC1", "COMPUTE_PGM_RSRC2", "COMPUTE_PGM_RSRC3"][number - 1];
        let field = self.0.registers().register(name).and_then(|register| register.field(field));
        field.map_or(0, |field| field.get(self.1[number - 1]))
    }

    /// What a wave takes of its SIMD's register file, in registers of 64 lanes.
    fn wave64_vgprs(self, spec: &Spec) -> u32 {
        (self.get(1, "VGPRS") + 1) * spec.wave64_vgpr_granule
    }
}

impl Dispatch {
    /// Refuses a launch whose workgroups the chip could not hold.
    pub fn new(chip: &'static Chip, registers: ComputeRegisters, placement: Placement) -> Result<Self> {
        Self::after(&[], chip, registers, placement)
    }

    /// As `new`, but quicker if one of the chip's `earlier` launches has waves of the same layout.
    pub fn after(
        earlier: &[Arc<Self>],
        chip: &'static Chip,
        registers: ComputeRegisters,
        placement: Placement,
    ) -> Result<Self> {
        let (spec, resources) = (Spec::of(chip)?, Resources(chip, registers.resources));
        let (group_waves, groups) = shape(&registers, resources, spec)?;
        let Placement { id, queue, first_wave, wave_slots, save_room, busy_units, trap_handler } = placement;
        let scratch = registers.scratch;
        let room = if scratch.wave_bytes == 0 { wave_slots } else { wave_slots.min(scratch.waves) };
        if room < group_waves {
            return Err(Error::Input(format!(
                "a workgroup has {group_waves} waves, and there are wave slots and scratch for only {room}"
            )));
        }
        if u64::from(first_wave.0) + u64::from(groups) * u64::from(group_waves) > u32::MAX.into() {
            return Err(Error::Input("the simulator runs fewer than 2^32 waves at a time".into()));
        }
        let key = |of: &ComputeRegisters| (of.resources, of.wave32, of.block, of.lds_bytes);
        let twin = earlier
            .iter()
            .find(|one| key(&one.registers) == key(&registers) && one.layout.trap_handler == trap_handler);
        let (abi, layout) = match twin {
            Some(twin) => (twin.abi.clone(), twin.layout.clone()),
            None => (Abi::new(chip)?.into(), Layout::new(&registers, resources, spec, trap_handler).into()),
        };
        let blank = &layout.blank;
        let lds = registers.lds_bytes.next_multiple_of(spec.lds_granule);
        let vectors = u32::from(blank.vgpr_count() + blank.agpr_count()) * u32::from(blank.lanes()) * 4;
        let saved_group_bytes = u64::from(group_waves * (vectors + SAVED_SCALAR_BYTES) + lds);
        let saveable = save_room
            .map_or(u32::MAX, |room| (room.waves / group_waves).min((room.bytes / saved_group_bytes) as u32));
        let max_resident_groups = groups.min(room / group_waves).min(saveable.max(1));
        let last = spec.slot(chip, max_resident_groups.saturating_sub(1), group_waves, 0);
        let units = last.map_or(spec.units, |slot| slot.unit + 1);
        let first_unit = (0..=spec.units - units).find(|first| busy_units >> first & ((1 << units) - 1) == 0);
        let axes = 1 + resources.get(2, "TIDIG_COMP_CNT") as u8;
        Ok(Self {
            id,
            queue,
            chip,
            spec,
            abi,
            first_wave,
            groups,
            group_waves,
            max_resident_groups,
            units: first_unit.map_or(0..0, |first| first..first + units),
            saved_group_bytes,
            register_counts: register_counts(blank, resources),
            spans_compute_units: resources.get(1, "WGP_MODE") | resources.get(3, "TG_SPLIT") != 0,
            launched_registers: (layout.system_sgprs.end, if spec.packed_work_item_ids { 1 } else { axes }),
            argument_bytes: 0,
            layout,
            registers,
        })
    }

    /// Whether `after` would save as much by either.
    pub fn shares_layout_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.layout, &other.layout)
    }

    /// The work-items of a workgroup that is not full.
    fn partial_block(&self, group: u32) -> Option<[u32; 3]> {
        let ComputeRegisters { block, partial, grid, .. } = self.registers;
        let position = (partial != [0; 3]).then(|| coordinates(group, grid))?;
        let is_short = |axis: usize| partial[axis] != 0 && position[axis] + 1 == grid[axis];
        (0..3).any(is_short).then(|| [0, 1, 2].map(|axis| if is_short(axis) { partial } else { block }[axis]))
    }

    /// How many waves a workgroup is launched with.
    pub fn waves_in(&self, group: u32) -> u32 {
        self.partial_block(group).map_or(self.group_waves, |block| waves_for(block, self.lanes()))
    }

    /// How many SGPRs a wave has. Before gfx10 that is as many as its kernel asks for, in eights.
    pub fn sgprs(&self) -> u8 {
        let asked = 8 * ((self.registers.resources[0] >> 6 & 15) as u8 + 1);
        if self.chip.wave32 { Scalar::SGPRS } else { asked.min(102) }
    }

    pub fn lanes(&self) -> u8 {
        self.layout.blank.lanes()
    }

    /// A wave as it is launched, in the workgroup with this number and this slot.
    pub fn wave(&self, group: u32, slot: u32, index: u32) -> Wave {
        let (resources, partial) =
            (Resources(self.chip, self.registers.resources), self.partial_block(group));
        let mut wave = match partial {
            Some(block) => self.layout.template(resources, self.spec, block, index),
            None => self.layout.templates[index as usize].clone(),
        };
        wave.pc = self.registers.program;
        for (number, &word) in (0..Scalar::SGPRS).zip(&self.registers.user_data) {
            wave.set_word(number, word);
        }
        if let Some(number) = self.layout.system_sgprs.workgroup_size {
            let first = u32::from(index == 0) << 31;
            // Every chip has the index in the bits of the ordered-append id. RDNA repeats it higher up.
            let position = index << 6 | if self.chip.wave32 { index << 20 } else { 0 };
            wave.set_scalar(Scalar::Sgpr(number), (first | position | self.waves_in(group)).into());
        }
        let (workgroup, scratch) = (self.workgroup_id(group), self.wave_scratch(slot, index).start);
        for (number, id) in self.layout.system_sgprs.workgroup_id.into_iter().zip(workgroup) {
            number.inspect(|&number| wave.set_word(number, id));
        }
        for &number in &self.registers.scratch_sgprs {
            wave.set_pair(number, wave.pair(number) | scratch);
        }
        if self.spec.architected_scratch {
            wave.set_scalar(Scalar::FlatScratch, scratch);
        } else if let Some(number) = self.layout.system_sgprs.scratch_offset
            && self.registers.scratch_sgprs.is_empty()
        {
            wave.set_word(number, (scratch - self.registers.scratch.base) as u32);
        }
        if let Some(slot) = self.hardware_slot(slot, index) {
            let (register, fields) = &self.layout.slot_fields;
            let id = fields.iter().fold(0, |id, (field, part)| field.set(id, part(&slot).into()));
            wave.set_hardware(*register, wave.hardware(*register) | id);
        }
        let packet = self.registers.packet.map_or(0, |packet| packet.index);
        self.abi.set_origin(&mut wave, Origin { packet, workgroup, wave_in_group: index });
        wave
    }

    fn workgroup_id(&self, group: u32) -> [u32; 3] {
        let position = coordinates(group, self.registers.grid);
        [0, 1, 2].map(|axis| self.registers.start[axis].wrapping_add(position[axis]))
    }

    /// The LDS that a workgroup is given: a little more than it asks for.
    pub fn lds_allocation(&self) -> u32 {
        self.registers.lds_bytes.next_multiple_of(self.spec.lds_granule)
    }

    /// Where a wave of the workgroup in `slot` sits; `None` if more waves are resident than the chip has places.
    pub fn hardware_slot(&self, slot: u32, index: u32) -> Option<Slot> {
        let place = self.spec.slot(self.chip, slot, self.group_waves, index)?;
        Some(Slot { unit: self.units.clone().nth(place.unit.into())?, ..place })
    }

    #[inline]
    pub fn wave_scratch(&self, slot: u32, index: u32) -> Range<u64> {
        let scratch = &self.registers.scratch;
        let start = scratch.base + u64::from(slot * self.group_waves + index) * scratch.wave_bytes;
        start..start + scratch.wave_bytes
    }

    /// The scratch of the workgroups in these slots.
    #[inline]
    pub fn group_scratch(&self, slots: Range<u32>) -> Range<u64> {
        self.wave_scratch(slots.start, 0).start..self.wave_scratch(slots.end, 0).start
    }

    #[inline]
    pub fn wave_id(&self, group: u32, index: u32) -> WaveId {
        WaveId(self.first_wave.0 + group * self.group_waves + index)
    }

    /// The inverse of `wave_id`, for a wave of this dispatch.
    #[inline]
    pub fn locate(&self, wave: WaveId) -> (u32, u32) {
        let number = wave.0.wrapping_sub(self.first_wave.0);
        (number / self.group_waves, number % self.group_waves)
    }

    /// The id after that of its last wave.
    pub fn end_wave(&self) -> WaveId {
        self.wave_id(self.groups, 0)
    }

    /// What is known of a wave before it is launched.
    pub fn wave_info(&self, id: WaveId) -> WaveInfo {
        let (group, index) = self.locate(id);
        WaveInfo {
            vmid: Some(VMID),
            dispatch: Some(self.id),
            workgroup: Some(self.workgroup_id(group)),
            index: Some(index),
            vgprs: self.layout.blank.vgpr_count(),
            agprs: self.layout.blank.agpr_count(),
            lds_bytes: self.registers.lds_bytes,
            private_bytes: self.registers.scratch.lane_bytes,
            ..WaveInfo::new(id, self.lanes())
        }
    }
}

impl Layout {
    fn new(
        registers: &ComputeRegisters,
        resources: Resources,
        spec: &Spec,
        trap_handler: TrapHandler,
    ) -> Self {
        let mut blank = blank_wave(registers, resources, spec);
        blank.set_trap_addresses(trap_handler.tba, trap_handler.tma);
        let (system_sgprs, slot_fields) = (SystemSgprs::new(resources, spec), slot_fields(resources.0));
        let layout = Self { trap_handler, blank, templates: Vec::new(), system_sgprs, slot_fields };
        let indices = 0..waves_for(registers.block, layout.blank.lanes());
        Self {
            templates: indices
                .map(|index| layout.template(resources, spec, registers.block, index))
                .collect(),
            ..layout
        }
    }

    /// A wave with its lanes and their work-item ids.
    fn template(&self, resources: Resources, spec: &Spec, block: [u32; 3], index: u32) -> Wave {
        let mut wave = self.blank.clone();
        let lanes = u32::from(wave.lanes());
        let items = index * lanes..block.iter().product::<u32>().min((index + 1) * lanes);
        wave.set_scalar(Scalar::Exec, u64::MAX >> (64 - items.len()));
        let axes = 1 + resources.get(2, "TIDIG_COMP_CNT") as usize;
        for (lane, item) in items.enumerate() {
            for (axis, id) in (0..).zip(coordinates(item, block)).take(axes) {
                let (register, shift) = if spec.packed_work_item_ids { (0, 10 * axis) } else { (axis, 0) };
                wave.vector_mut(Vector::Vgpr(register)).expect("a wave has at least four VGPRs")[lane] |=
                    id << shift;
            }
        }
        wave
    }
}

/// The waves in a workgroup and the workgroups in the grid.
fn shape(registers: &ComputeRegisters, resources: Resources, spec: &Spec) -> Result<(u32, u32)> {
    let (chip, refuse) = (resources.0, |why| Err(Error::Input(why)));
    let volume = |size: [u32; 3]| u32::try_from(size.map(u128::from).iter().product::<u128>()).ok();
    if registers.wave32 && !chip.wave32 {
        return refuse(format!("{} has no wave32: rebuild the kernel", chip.name));
    }
    let is_sound = |axis: usize| registers.partial[axis] <= registers.block[axis];
    if !volume(registers.block).is_some_and(|items| (1..=MAX_WORKGROUP_SIZE).contains(&items))
        || !(0..3).all(is_sound)
    {
        let [x, y, z] = registers.block;
        return refuse(format!(
            "a workgroup has 1 to {MAX_WORKGROUP_SIZE} work-items, not {x} by {y} by {z}"
        ));
    }
    if registers.lds_bytes > spec.lds_bytes {
        let (wanted, most) = (registers.lds_bytes, spec.lds_bytes);
        return refuse(format!("a workgroup needs {wanted} bytes of LDS and {} has {most}", chip.name));
    }
    let lanes = if registers.wave32 { 32 } else { 64 };
    let waves = waves_for(registers.block, lanes);
    // A workgroup stays within a CU, which in RDNA has half of a WGP's SIMDs.
    let simds = if chip.wave32 && resources.get(1, "WGP_MODE") == 0 { SIMDS / 2 } else { SIMDS };
    let vgprs = resources.wave64_vgprs(spec);
    let most = u32::from(simds) * (spec.simd_vgprs / vgprs);
    if waves > most {
        let (vgprs, most) = (vgprs * 64 / u32::from(lanes), most * u32::from(lanes));
        return refuse(format!(
            "with {vgprs} VGPRs, {} holds workgroups of at most {most} work-items: launch smaller ones",
            chip.name
        ));
    }
    match volume(registers.grid) {
        Some(groups) => Ok((waves, groups)),
        None => refuse("the simulator runs fewer than 2^32 workgroups in a launch".into()),
    }
}

fn waves_for(block: [u32; 3], lanes: u8) -> u32 {
    block.iter().product::<u32>().div_ceil(lanes.into())
}

fn register_counts(blank: &Wave, resources: Resources) -> [u16; 3] {
    // From gfx10 on every wave has all SGPRs. Before, the field counts eights, and hardware gives sixteens.
    let granule = resources.0.register_set().and_then(|set| set.sgpr_granule);
    let sgprs = granule.map_or(Scalar::SGPRS.into(), |granule| {
        (8 * (resources.get(1, "SGPRS") as u16 + 1)).next_multiple_of(granule)
    });
    [((blank.vgprs.len() + blank.shared_vgprs.len()) / blank.halves()) as u16, blank.agpr_count(), sgprs]
}

/// A wave with its registers allocated, and its MODE and STATUS set.
fn blank_wave(registers: &ComputeRegisters, resources: Resources, spec: &Spec) -> Wave {
    let (chip, resource) = (resources.0, |number, field| resources.get(number, field));
    let lanes = if registers.wave32 { 32 } else { 64 };
    let total = resources.wave64_vgprs(spec) * 64 / u32::from(lanes);
    let (vgprs, agprs) = if spec.unified_vgprs {
        let vgprs = total.min((resource(3, "ACCUM_OFFSET") + 1) * 4);
        (vgprs, total - vgprs)
    } else {
        (total, if chip.agprs { total } else { 0 })
    };
    let mut wave = Wave::new(
        chip,
        lanes,
        vgprs.min(if chip.vgpr_banks { 1024 } else { 256 }) as u16,
        agprs.min(256) as u16,
    );
    if lanes == 64 && spec.shared_vgprs {
        wave.share_vgprs(8 * resource(3, "SHARED_VGPR_CNT") as u16);
    }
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
    let granule = chip.register_set().map_or(1, |set| set.vgpr_granule.into());
    for (register, field, value) in [
        (HwReg::HwId, "VM_ID", VMID.into()),
        (HwReg::HwId2, "VM_ID", VMID.into()),
        (HwReg::GprAlloc, "VGPR_SIZE", total.div_ceil(granule) - 1),
        (HwReg::GprAlloc, "ACCV_OFFSET", resource(3, "ACCUM_OFFSET")),
        (HwReg::GprAlloc, "SGPR_SIZE", resource(1, "SGPRS") / 2),
        (HwReg::LdsAlloc, "LDS_SIZE", registers.lds_bytes.next_multiple_of(spec.lds_granule) / 256),
    ] {
        wave.set_field(register, field, value);
    }
    for (flag, set) in [(Flag::Valid, true), (Flag::TrapEn, true), (Flag::Wave64, lanes == 64)] {
        wave.set_flag(flag, set);
    }
    wave
}

impl SystemSgprs {
    /// They follow the user SGPRs.
    fn new(resources: Resources, spec: &Spec) -> Self {
        let mut free = resources.get(2, "USER_SGPR") as u8..;
        let mut take = |field| (resources.get(2, field) == 1).then(|| free.next()).flatten();
        let workgroup_id = ["TGID_X_EN", "TGID_Y_EN", "TGID_Z_EN"]
            .map(|field| if spec.workgroup_ids_only_in_ttmps { None } else { take(field) });
        let (workgroup_size, scratch_offset) = (take("TG_SIZE_EN"), take("SCRATCH_EN"));
        Self { workgroup_id, workgroup_size, scratch_offset, end: free.start }
    }
}

/// The `number`th point of a box, with x changing fastest.
fn coordinates(number: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [number % x, number / x % y, number / x / y]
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
