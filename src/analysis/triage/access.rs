//! The memory accesses that a wave may still have in flight, and their addresses.

use std::collections::{BTreeSet, VecDeque};

use super::code::{Code, Register};
use super::descriptor::{Descriptor, Kind};
use crate::amdgpu::buffer;
use crate::amdgpu::isa::{Counters, Encoding, Field, Inst, Operand, Place, Role, Special};
use crate::model::{Lanes, Scalar, Vector, WaveInfo, canonical, lanes_in};
use crate::target::Inspect;

/// A faulting access still ends its wait, so the wave may stop this many instructions past it.
const SLIP: usize = 3;

/// The counter that an access holds while it is in flight.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Counter {
    Load,
    Store,
    Sample,
    Bvh,
    Scalar,
}

/// For each `Counter`, how many older accesses can be in flight.
type Room = [u8; 5];

impl Counter {
    /// `None` for what does not reach GPUVM.
    fn of(inst: &Inst, gpu: &dyn Inspect) -> Option<Self> {
        let name = inst.opcode.operation;
        let has = |wait| crate::amdgpu::isa::has_mnemonic(gpu.chip(), wait);
        let moves_data = [Role::Dst, Role::Data].iter().any(|&role| inst.operand(role).is_some());
        match inst.opcode.encoding {
            Encoding::Smem => (moves_data && inst.operand(Role::Base).is_some()).then_some(Self::Scalar),
            Encoding::Mimg if inst.operand(Role::Sampler).is_some() && has("s_wait_samplecnt") => {
                Some(Self::Sample)
            }
            Encoding::Mimg if name.contains("bvh") && has("s_wait_bvhcnt") => Some(Self::Bvh),
            Encoding::Mimg
            | Encoding::Mubuf
            | Encoding::Mtbuf
            | Encoding::Flat
            | Encoding::Global
            | Encoding::Scratch => {
                let stores = inst.operand(Role::Data).is_some() && inst.operand(Role::Dst).is_none();
                let apart = stores && (has("s_waitcnt_vscnt") || has("s_wait_storecnt"));
                (moves_data || name.contains("load")).then_some(if apart { Self::Store } else { Self::Load })
            }
            _ => None,
        }
    }
}

fn after_wait(room: Room, wait: Counters) -> Room {
    // Scalar loads return in any order, so only a wait for all of them says which are done.
    let scalar = wait.lgkm.or(wait.km).filter(|&count| count == 0);
    let limits = [wait.vm, wait.store, wait.sample, wait.bvh, scalar];
    std::array::from_fn(|counter| limits[counter].map_or(room[counter], |limit| limit.min(room[counter])))
}

pub struct Access<'a> {
    /// Its line in the code.
    pub index: usize,
    pub inst: &'a Inst,
    /// Unless so, the wave is about to run it, or to run it again.
    issued: bool,
    /// What the instructions after it have written.
    overwritten: BTreeSet<Register>,
}

/// Where the lanes of one access went.
pub struct Addresses {
    /// A scalar access has one, with no lane.
    pub each: Vec<(Option<u8>, u64)>,
    /// Every lane that took part is there, no other is, and the registers still hold what the access read.
    pub exact: bool,
}

/// Walks back from the PC along every path, until waits have retired what is older. The nearest comes first.
pub fn in_flight<'a>(gpu: &dyn Inspect, code: &'a Code) -> Vec<Access<'a>> {
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    let mut paths = VecDeque::from([(code.pc, 0, [u8::MAX; 5], BTreeSet::new())]);
    while let Some((after, distance, room, overwritten)) = paths.pop_front() {
        for index in
            code.graph.predecessors(after).filter(|&index| code.stays_inside(index) && seen.insert(index))
        {
            let Some(inst) = &code.node(index).inst else { continue };
            let mut room =
                inst.wait().filter(|_| distance >= SLIP).map_or(room, |wait| after_wait(room, wait));
            if let Some(counter) = Counter::of(inst, gpu).filter(|&counter| room[counter as usize] > 0) {
                room[counter as usize] -= 1;
                found.push(Access { index, inst, issued: true, overwritten: overwritten.clone() });
            }
            paths.push_back((index, distance + 1, room, &overwritten | &Register::written_by(inst)));
        }
    }
    found
}

impl<'a> Access<'a> {
    /// The instruction on one line, as if it were about to run.
    pub fn at(gpu: &dyn Inspect, code: &'a Code, index: usize) -> Option<Self> {
        let inst = code.graph.nodes.get(index)?.inst.as_ref()?;
        Counter::of(inst, gpu).map(|_| Self { index, inst, issued: false, overwritten: BTreeSet::new() })
    }

    pub fn is_scalar(&self) -> bool {
        self.inst.opcode.encoding == Encoding::Smem
    }

    /// The first byte and the last.
    pub fn ends(&self, address: u64) -> [u64; 2] {
        [address, address.wrapping_add(self.bytes() - 1)]
    }

    pub fn writes(&self) -> bool {
        self.inst.operand(Role::Data).is_some()
    }

    /// For each lane.
    pub fn bytes(&self) -> u64 {
        let name = self.inst.opcode.operation;
        let value = self.inst.operand(Role::Dst).or(self.inst.operand(Role::Data));
        match name.rsplit('_').next() {
            Some("u8" | "i8" | "b8") => 1,
            Some("u16" | "i16" | "b16") => 2,
            _ => 4 * value.map_or(1, |operand| u64::from(operand.dwords)),
        }
    }

    fn intact(&self, role: Role) -> Option<&'a Operand> {
        self.inst
            .operand(role)
            .filter(|operand| Register::of(operand).all(|it| !self.overwritten.contains(&it)))
    }

    /// The descriptors that it names, each with its registers; `None` where those are lost.
    pub fn descriptors(&self, gpu: &mut dyn Inspect, wave: &WaveInfo) -> Vec<(String, Option<Descriptor>)> {
        let is_image = self.inst.opcode.encoding == Encoding::Mimg;
        let kinds = [
            (Role::Resource, if is_image { Kind::Image } else { Kind::Buffer }),
            (Role::Sampler, Kind::Sampler),
            (Role::Base, Kind::Buffer),
        ];
        let named = kinds.into_iter().filter_map(|(role, kind)| Some((self.inst.operand(role)?, kind)));
        let describe = |(operand, kind): (&Operand, Kind)| {
            let words = self.intact(operand.role).and_then(|operand| scalar_words(gpu, wave, operand));
            (operand.to_string(), words.and_then(|words| Descriptor::new(gpu.chip(), kind, words)))
        };
        let is_ray = self.inst.opcode.operation.contains("bvh");
        named.filter(|(operand, _)| operand.dwords >= 4 && !is_ray).map(describe).collect()
    }

    /// `None` for images and scratch, and where the registers are overwritten or unavailable.
    pub fn addresses(&self, gpu: &mut dyn Inspect, wave: &WaveInfo) -> Option<Addresses> {
        let inst = self.inst;
        if matches!(inst.opcode.encoding, Encoding::Mimg | Encoding::Scratch)
            || inst.opcode.operation.contains("addtid")
        {
            return None;
        }
        let mut scalars = |role| match inst.operand(role) {
            Some(_) => scalar_words(gpu, wave, self.intact(role)?),
            None => Some(vec![0; 2]),
        };
        let (base, resource) = (scalars(Role::Base)?, scalars(Role::Resource)?);
        let scalar_offset = u64::from(*scalars(Role::Offset)?.first()?);
        let words = [&resource, &base].into_iter().find_map(|words| <[u32; 4]>::try_from(&words[..]).ok());
        let buffer = words.and_then(|words| Some(buffer::Layout::new(gpu.chip())?.read(words)));
        let pair =
            |words: &[u32]| words.iter().take(2).rev().fold(0, |all, &word| all << 32 | u64::from(word));
        let offset = i64::from(inst.offset());

        // A load may have landed on its own address.
        let results = Register::written_by(inst);
        let mut inputs = inst.operands.iter().filter(|it| !it.is_written() && it.role != Role::Data);
        let undisturbed =
            !self.issued || inputs.all(|operand| Register::of(operand).all(|it| !results.contains(&it)));
        if self.is_scalar() {
            let start = buffer.map_or(pair(&base), |buffer| buffer.base);
            let address = start.wrapping_add(scalar_offset).wrapping_add_signed(offset);
            return Some(Addresses { each: vec![(None, canonical(address) & !3)], exact: undisturbed });
        }

        let registers: Vec<Lanes> = match inst.operand(Role::Address) {
            Some(_) => Register::of(self.intact(Role::Address)?).map(|it| vector(gpu, wave, it)).collect(),
            None => Vec::new(),
        };
        let exec =
            gpu.scalar(wave.id, Scalar::Exec).ok()?.filter(|_| !self.overwritten.contains(&Register::Exec));
        let active = exec.unwrap_or(u64::MAX) & wave.lane_mask();
        let known = registers.iter().fold(active, |known, register| known & register.known);
        let address = |lane: u8| {
            let words: Vec<_> = registers.iter().filter_map(|register| register.get(lane)).collect();
            let Some(buffer) = &buffer else {
                return Some(pair(&base).wrapping_add(pair(&words)).wrapping_add_signed(offset));
            };
            let has_index = inst.field(Field::Idxen) != 0;
            let index = if has_index { *words.first()? } else { 0 };
            let index = index.wrapping_add(if buffer.adds_lane { lane.into() } else { 0 });
            let offset =
                if inst.field(Field::Offen) != 0 { *words.last()? } else { 0 }.wrapping_add(offset as u32);
            // What is out of range never reaches memory.
            buffer
                .holds(has_index, index, u64::from(offset) + 1)
                .then(|| buffer.base + scalar_offset + buffer.locate(index, offset))
        };
        let each = lanes_in(known).filter_map(|lane| Some((Some(lane), address(lane)?))).collect();
        (known != 0 || active == 0)
            .then_some(Addresses { each, exact: undisturbed && exec.is_some() && known == active })
    }
}

fn vector(gpu: &mut dyn Inspect, wave: &WaveInfo, register: Register) -> Lanes {
    match register {
        Register::Vgpr(number) => gpu.vector(wave.id, Vector::Vgpr(number)).unwrap_or(Lanes::UNKNOWN),
        _ => Lanes::UNKNOWN,
    }
}

/// The dwords of a scalar operand.
pub fn scalar_words(gpu: &mut dyn Inspect, wave: &WaveInfo, operand: &Operand) -> Option<Vec<u32>> {
    let word = |dword: u8| {
        let (register, half) = match operand.place {
            Place::Sgpr(first) => (Scalar::Sgpr(first.checked_add(dword).filter(|&n| n < Scalar::SGPRS)?), 0),
            Place::Ttmp(first) => (Scalar::Ttmp(first.checked_add(dword).filter(|&n| n < Scalar::TTMPS)?), 0),
            Place::Special(Special::VccLo) => (Scalar::Vcc, dword & 1),
            Place::Special(Special::VccHi) => (Scalar::Vcc, 1),
            Place::Special(Special::M0) => (Scalar::M0, 0),
            Place::Special(Special::Null) => return Some(0),
            _ => return operand.constant().map(|bits| (bits >> (32 * (dword & 1))) as u32),
        };
        Some((gpu.scalar(wave.id, register).ok()?? >> (32 * half)) as u32)
    };
    (0..operand.dwords).map(word).collect()
}
