//! What the SPI and the kernel's handler do between them when a queue is preempted, and when it is put back.
//!
//! The layout is spelled out here, and not read from `regdb/cwsr.json`, so that it can disagree with its reader.

use bytemuck::{bytes_of, cast_slice, cast_slice_mut};

use super::client::Client;
use super::topology::Topology;
use crate::amdgpu::chip::Flag;
use crate::model::{Address, HwReg, Scalar, Space, Vector, WaveId};
use crate::os::{Errno, SysResult};
use crate::sim::asic::{Asic, ENGINES, SaveFormat};
use crate::sim::device::Device;
use crate::sim::dispatch::{QueueId, SaveRoom};
use crate::sim::wave::Wave;
use crate::sim::workgroup::Workgroup;

/// What the handler leaves unwritten holds something else.
const JUNK: u32 = 0xdead_beef;
/// An event, which readers must skip, and the PM4 header of the control stack.
const STACK_END: [u32; 3] = [1 << 30 | 0x26, JUNK, JUNK];
/// The area's header, below which the control stack must not grow.
const HEADER_BYTES: u32 = 40;

/// Each XCC has an area: a header, a control stack that grows down from `stack_bytes`, and the waves from there up.
#[derive(Clone, Copy)]
pub struct SaveArea {
    pub address: u64,
    pub bytes: u32,
    pub stack_bytes: u32,
}

/// Where the waves of a suspended queue lie.
#[derive(Default)]
pub struct Saved {
    pub places: Vec<Place>,
}

#[derive(Clone)]
pub struct Place {
    pub wave: WaveId,
    pub address: u64,
    bytes: usize,
    /// It is its workgroup's first, so the LDS follows it.
    pub has_lds: bool,
}

/// One XCC's area while it is filled.
#[derive(Default)]
struct Contents {
    stack: Vec<u32>,
    data: Vec<u8>,
}

impl SaveArea {
    /// `None` for a queue that has no area.
    pub fn room(&self, asic: &Asic) -> Option<SaveRoom> {
        let stack_bytes = self.stack_bytes.checked_sub(HEADER_BYTES + size_of_val(&STACK_END) as u32)?;
        // At worst each wave is a workgroup, with a state of its own.
        let waves = stack_bytes / if asic.save_format.is_rdna() { 12 } else { 8 };
        Some(SaveRoom { waves, bytes: self.bytes.checked_sub(self.stack_bytes)?.into() })
    }

    /// `round` changes the order of the waves, since none can count on its place.
    pub fn save(
        &self,
        topology: &Topology,
        device: &mut Device,
        queue: QueueId,
        client: &dyn Client,
        round: u32,
    ) -> SysResult<Saved> {
        let waves = Vec::from_iter(waves_of(device, queue));
        let mut saved = Saved::default();
        if self.address == 0 {
            return waves.is_empty().then_some(saved).ok_or(Errno::EFAULT);
        }
        let number = |wave: &WaveId| device.group(*wave).map(|(group, _)| group.number);
        let mut groups = Vec::from_iter(waves.chunk_by(|a, b| number(a) == number(b)).map(Vec::from));
        let turn = round as usize * 7 % groups.len().max(1);
        groups.rotate_left(turn);
        groups.iter_mut().filter(|_| round % 2 == 1).for_each(|group| group.reverse());
        for xcc in 0..topology.xccs {
            let base = self.address + u64::from(xcc) * u64::from(self.bytes);
            let mut contents = Contents::default();
            for waves in &groups {
                let (group, _) = device.group(waves[0]).expect("it is resident");
                if group.slot / slots_per_xcc(group, topology) == xcc {
                    saved.add(&mut contents, base + u64::from(self.stack_bytes), group, waves, topology);
                }
            }
            self.write(base, contents, client)?;
        }
        waves.into_iter().for_each(|wave| leave_barrier(topology.asic, device, wave));
        Ok(saved)
    }

    fn write(&self, base: u64, Contents { mut stack, data }: Contents, client: &dyn Client) -> SysResult<()> {
        // What was saved last comes first.
        stack.extend(STACK_END);
        stack.reverse();
        let (stack_size, data_size) = (4 * stack.len() as u32, data.len() as u32);
        let start = self.stack_bytes.checked_sub(stack_size).filter(|&start| start >= HEADER_BYTES);
        let end = self.stack_bytes.checked_add(data_size).filter(|&end| end <= self.bytes);
        let (start, end) = start.zip(end).ok_or(Errno::EFAULT)?;
        client.write(base + u64::from(start), &[cast_slice(&stack), &data[..]].concat())?;
        client.write(base, bytes_of(&[start, stack_size, end, data_size]))
    }
}

pub fn waves_of(device: &Device, queue: QueueId) -> impl Iterator<Item = WaveId> {
    device
        .waves()
        .filter(move |&wave| device.dispatch_of(wave).is_some_and(|dispatch| dispatch.queue == queue))
}

/// A wave that enters the kernel's handler while it waits at a barrier runs the wait again afterwards.
pub fn leave_barrier(asic: &Asic, device: &mut Device, wave: WaveId) {
    if device.info(wave).is_some_and(|info| info.in_barrier) {
        let resident = device.resident_mut(wave).expect("it is resident");
        resident.wave.pc -= 4;
        resident.waits -= 1;
        // From gfx12 on, the signal is an earlier instruction.
        resident.signals -= u64::from(asic.save_format != SaveFormat::Rdna4);
    }
}

/// Each XCC has an equal share of the scratch, and so of the workgroups.
fn slots_per_xcc(group: &Workgroup, topology: &Topology) -> u32 {
    let (dispatch, scratch) = (&group.dispatch, group.dispatch.registers.scratch);
    let slots = if scratch.wave_bytes > 0 {
        scratch.waves / dispatch.group_waves
    } else {
        dispatch.max_resident_groups
    };
    slots.div_ceil(topology.xccs)
}

impl Saved {
    /// The workgroup's first wave is saved last, with the LDS. `start` is the address of `contents.data`.
    fn add(
        &mut self,
        contents: &mut Contents,
        start: u64,
        group: &Workgroup,
        waves: &[WaveId],
        topology: &Topology,
    ) {
        let (format, dispatch) = (topology.asic.save_format, &group.dispatch);
        let lds_blocks = group.lds.len() as u32 / dispatch.spec.lds_granule;
        let slots_per_engine = dispatch.registers.scratch.waves / topology.xccs / ENGINES;
        let mut state = 0;
        for (position, &id) in waves.iter().enumerate() {
            let index = dispatch.locate(id).1;
            let resident = group.resident(index).expect("it is resident");
            let (wave, first, last) = (&resident.wave, position + 1 == waves.len(), position == 0);
            let mut words: Vec<u32> = Vec::new();
            vectors(wave).for_each(|register| words.extend(wave.vector(register).expect("it has that one")));
            words.extend(scalars(format).map(|place| {
                let Some((register, half)) = place else { return JUNK };
                let value = group.scalar(index, register).expect("it is resident");
                let value = match register {
                    // Nothing restores a wait, so the wave must run its barrier again.
                    Scalar::Pc if group.in_barrier(resident) => value - 4,
                    // The handler reads STATUS while it runs, with PRIV set.
                    Scalar::Hw(HwReg::Status) => value | 1 << 5,
                    _ => value,
                };
                (value >> (32 * half)) as u32
            }));
            let (offset, data) = (contents.data.len(), &mut contents.data);
            data.extend(cast_slice::<_, u8>(&words));
            if first {
                data.extend(&group.lds);
            }
            self.places.push(Place {
                wave: id,
                address: start + offset as u64,
                bytes: data.len() - offset,
                has_lds: first,
            });
            data.resize(data.len() + if format.is_rdna() { 0 } else { 64 }, 0);

            let place = group.slot % slots_per_xcc(group, topology) * dispatch.group_waves + index;
            let place = place.checked_div(slots_per_engine).map(|se| (se, place % slots_per_engine));
            // A launch of more waves than hardware holds has slots that the word cannot name.
            let place = place.filter(|&(_, slot)| slot < if format.is_rdna() { 1024 } else { 512 });
            let ([first, last, scratch], (se, slot)) =
                ([first, last, place.is_some()].map(u32::from), place.unwrap_or_default());
            contents.stack.push(match format {
                SaveFormat::Gcn => first << 17 | last << 16 | scratch << 15 | se << 11 | slot,
                SaveFormat::Aldebaran => first << 17 | last << 16 | scratch << 15 | se << 9 | slot,
                SaveFormat::Rdna | SaveFormat::Rdna4 => {
                    last << 29 | se << 24 | first << 12 | scratch << 11 | slot
                }
            });
            let (vgprs, agprs, lds) =
                (u32::from(wave.vgpr_count()), u32::from(wave.agpr_count()), lds_blocks);
            state = match format {
                SaveFormat::Gcn => lds << 9 | 7 << 6 | (vgprs / 4 - 1),
                SaveFormat::Aldebaran => {
                    (vgprs / 4 - 1) << 24 | lds << 9 | 7 << 6 | ((vgprs + agprs) / 8 - 1)
                }
                _ if wave.lanes() == 32 => 1 << 24 | lds << 10 | (vgprs / 8 - 1),
                _ => lds << 10 | (vgprs / 4 - 1),
            };
        }
        contents.stack.extend(format.is_rdna().then_some(0));
        contents.stack.push(1 << 31 | state);
    }

    /// An error says why the GPU hangs.
    pub fn restore(&self, asic: &Asic, device: &mut Device, client: &dyn Client) -> Result<(), &'static str> {
        for place in &self.places {
            let mut saved = vec![0; place.bytes];
            client.read(place.address, &mut saved).map_err(|_| "a save area has been unmapped")?;
            let mut bytes = saved.as_slice();
            let mut take = |length: usize| bytes.split_off(..length).expect("it was saved");
            let wave = device.wave_mut(place.wave).expect("a saved wave cannot end");
            for register in vectors(wave) {
                let lanes: &mut [u8] = cast_slice_mut(wave.vector_mut(register).expect("it has that one"));
                lanes.copy_from_slice(take(lanes.len()));
            }
            for scalar in scalars(asic.save_format) {
                let word = u64::from(bytemuck::pod_read_unaligned::<u32>(take(4)));
                match scalar {
                    Some((register, 0)) => wave.set_scalar(register, word),
                    Some((register, _)) => wave.set_scalar(register, wave.scalar(register) | word << 32),
                    None => {}
                }
            }
            wave.set_flag(Flag::Priv, false);
            wave.set_flag(Flag::InBarrier, false);
            let (halted, pc, mut word) = (wave.flag(Flag::Halt), wave.pc, [0; 4]);
            device.memory().read(pc, &mut word);
            if halted && asic.fatal_s_endpgm == Some(u32::from_le_bytes(word)) {
                return Err("a wave was left halted on s_endpgm");
            }
            let lds = &device.group(place.wave).expect("it is resident").0.lds;
            if let Some(edited) = place.has_lds.then(|| take(lds.len())).filter(|saved| saved != lds) {
                device.write(Address { space: Space::Lds(place.wave), offset: 0 }, edited).expect("it fits");
            }
        }
        Ok(())
    }
}

/// For each dword of SGPRs, HWREG and TTMP: the register, and which half of it.
fn scalars(format: SaveFormat) -> impl Iterator<Item = Option<(Scalar, u32)>> {
    use HwReg::{ExcpFlagPriv, ExcpFlagUser, Mode, StatePriv, Status, TrapCtrl, Trapsts};
    use SaveFormat::{Rdna, Rdna4};
    let sgprs = (0..if format.is_rdna() { 128 } else { 112 }).map(move |n: u8| match n {
        102 | 103 if !format.is_rdna() => Some((Scalar::FlatScratch, u32::from(n) - 102)),
        104 | 105 if !format.is_rdna() => None,
        106 | 107 => Some((Scalar::Vcc, u32::from(n) - 106)),
        _ => (n < 106).then_some((Scalar::Sgpr(n), 0)),
    });
    let hw = |register| Some((Scalar::Hw(register), 0));
    let hwregs = (0..16).map(move |n: u32| match (n, format) {
        (0, _) => Some((Scalar::M0, 0)),
        (1 | 2, _) => Some((Scalar::Pc, n - 1)),
        (3 | 4, _) => Some((Scalar::Exec, n - 3)),
        (5, Rdna4) => hw(StatePriv),
        (6, Rdna4) => hw(ExcpFlagPriv),
        (11, Rdna4) => hw(ExcpFlagUser),
        (12, Rdna4) => hw(TrapCtrl),
        (13, Rdna4) | (5, _) => hw(Status),
        (6, _) => hw(Trapsts),
        (8, Rdna | Rdna4) => hw(Mode),
        (9 | 10, Rdna | Rdna4) => Some((Scalar::FlatScratch, n - 9)),
        (9, _) => hw(Mode),
        _ => None,
    });
    let ttmps = (0..16).map(|n| matches!(n, 4..=11 | 13).then_some((Scalar::Ttmp(n), 0)));
    sgprs.chain(hwregs).chain(ttmps)
}

pub fn vectors(wave: &Wave) -> impl Iterator<Item = Vector> + use<> {
    let numbers = |count: u16| (0..count).map(|number| number as u8);
    numbers(wave.vgpr_count()).map(Vector::Vgpr).chain(numbers(wave.agpr_count()).map(Vector::Agpr))
}
