//! The fast path: LDS and global loads and stores of whole dwords, by whole waves, at nearby addresses.

use super::address::{Addressing, PerLane};
use super::places::translated;
use super::{Transfer, Work};
use crate::backend::sim::exec::host::{self, Vectorised};
use crate::backend::sim::exec::operand::{Register, Uniform};
use crate::backend::sim::exec::{Action, Memory, Outcome};
use crate::backend::sim::wave::{Mode, Row, Wave};

/// So many neighbouring lanes usually reach either one dword or a run of them.
const GROUP: usize = 16;

type Group = [u32; GROUP];

/// One dword of each lane: its offset from the lane's address, and where its register starts.
#[derive(Clone, Copy)]
struct Dword {
    offset: usize,
    register: usize,
}

/// Registers are given as indices into the wave's VGPRs, taken as groups of lanes.
struct Plan {
    address: usize,
    dwords: Vec<Dword>,
    /// How far past a lane's address the access ends.
    reach: usize,
    groups: usize,
    /// The wave must have this many rows of VGPRs.
    rows: usize,
}

struct InLds<const STORE: bool> {
    plan: Plan,
    general: Transfer,
}

struct InGpuvm<const STORE: bool> {
    plan: Plan,
    /// The address is 64 bits wide, not 32.
    is_pointer: bool,
    base: Uniform,
    offset: i64,
    general: Transfer,
}

pub fn fastest(general: Transfer, lanes: u8) -> Box<dyn Action> {
    let Some(plan) = Plan::new(&general, usize::from(lanes) / GROUP) else { return Box::new(general) };
    let is_load = matches!(general.work, Work::Load { .. });
    match general.addressing {
        Addressing::Global { per_lane, base, offset } => {
            let is_pointer = matches!(per_lane, PerLane::Pointer(_));
            if is_load {
                host::fastest(InGpuvm::<false> { plan, is_pointer, base, offset, general })
            } else {
                host::fastest(InGpuvm::<true> { plan, is_pointer, base, offset, general })
            }
        }
        _ if is_load => host::fastest(InLds::<false> { plan, general }),
        _ => host::fastest(InLds::<true> { plan, general }),
    }
}

impl Plan {
    fn new(transfer: &Transfer, groups: usize) -> Option<Self> {
        let (address, address_dwords, first, second) = match transfer.addressing {
            Addressing::Lds { per_lane: PerLane::Offset(address), offset, second, .. } => (address, 1, offset, second),
            Addressing::Global { per_lane: PerLane::Offset(address), .. } => (address, 1, 0, None),
            Addressing::Global { per_lane: PerLane::Pointer(address), .. } => (address, 2, 0, None),
            _ => return None,
        };
        let at_each = transfer.width.bytes as usize / 4;
        let registers = match transfer.work {
            Work::Load { result, .. } => [result, result.plus(at_each)],
            Work::Store { data, .. } => data,
            _ => return None,
        };
        let index = |register: Register| (!register.accumulator).then_some(register.number * groups);
        let mut dwords = Vec::new();
        for (offset, register) in [first].into_iter().chain(second).zip(registers) {
            for at in 0..at_each {
                dwords.push(Dword { offset: offset as usize + 4 * at, register: index(register.plus(at))? });
            }
        }
        let reach = dwords.iter().map(|dword| dword.offset + 4).max()?;
        let last = dwords.iter().map(|dword| dword.register).fold(index(address.plus(address_dwords - 1))?, usize::max);
        Some(Self { address: index(address)?, dwords, reach, groups, rows: (last + groups) * GROUP / Row::LANES })
    }

    #[inline(always)]
    fn suits(&self, wave: &Wave) -> bool {
        wave.mode.unusual & Mode::ALWAYS == 0 && wave.is_full() && wave.vgprs.len() >= self.rows
    }

    /// Whether every lane's access ends within `length` bytes.
    #[inline(always)]
    fn fits(&self, offsets: &Group, length: usize) -> bool {
        let limit = (length + 1).saturating_sub(self.reach).min(u32::MAX as usize) as u32;
        let mut outside = false;
        for &offset in offsets {
            outside |= offset >= limit;
        }
        !outside
    }

    #[inline(always)]
    fn load(&self, vgprs: &mut [Group], group: usize, offsets: &Group, bytes: &[u8]) {
        if rises_by(offsets, 0) {
            for dword in &self.dwords {
                vgprs[dword.register + group] = [read(bytes, offsets[0] as usize + dword.offset); GROUP];
            }
        } else if rises_by(offsets, 4) {
            for dword in &self.dwords {
                vgprs[dword.register + group] = read(bytes, offsets[0] as usize + dword.offset);
            }
        } else {
            for dword in &self.dwords {
                for (value, &offset) in vgprs[dword.register + group].iter_mut().zip(offsets) {
                    *value = read(bytes, offset as usize + dword.offset);
                }
            }
        }
    }

    #[inline(always)]
    fn store(&self, vgprs: &[Group], group: usize, offsets: &Group, bytes: &mut [u8]) {
        let is_run = rises_by(offsets, 4);
        for dword in &self.dwords {
            let values = &vgprs[dword.register + group];
            if is_run {
                write(bytes, offsets[0] as usize + dword.offset, values);
            } else {
                for (value, &offset) in values.iter().zip(offsets) {
                    write(bytes, offset as usize + dword.offset, value);
                }
            }
        }
    }
}

#[inline(always)]
fn read<T: bytemuck::Pod>(bytes: &[u8], start: usize) -> T {
    bytemuck::pod_read_unaligned(&bytes[start..start + size_of::<T>()])
}

#[inline(always)]
fn write<T: bytemuck::Pod>(bytes: &mut [u8], start: usize, value: &T) {
    bytes[start..start + size_of::<T>()].copy_from_slice(bytemuck::bytes_of(value));
}

/// Whether each value is `step` more than the one before.
#[inline(always)]
fn rises_by(values: &Group, step: u32) -> bool {
    let mut differs = false;
    for lane in 0..GROUP {
        differs |= values[lane] != values[0].wrapping_add(lane as u32 * step);
    }
    !differs
}

impl<const STORE: bool> Vectorised for InLds<STORE> {
    #[inline(always)]
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Option<Outcome> {
        let plan = &self.plan;
        if !plan.suits(wave) {
            return None;
        }
        let (vgprs, lds): (&mut [Group], _) = (bytemuck::cast_slice_mut(&mut wave.vgprs), memory.lds_mut());
        for offsets in &vgprs[plan.address..][..plan.groups] {
            if !plan.fits(offsets, lds.len()) {
                return None;
            }
        }
        for group in 0..plan.groups {
            // A copy, since a load may overwrite its own address.
            let offsets = vgprs[plan.address + group];
            if STORE { plan.store(vgprs, group, &offsets, lds) } else { plan.load(vgprs, group, &offsets, lds) }
        }
        Some(Outcome::Next)
    }

    fn general(&self) -> &dyn Action {
        &self.general
    }
}

impl<const STORE: bool> InGpuvm<STORE> {
    /// The address of a group's first lane, and how far past it each lane's is. `None` if one is not past it.
    #[inline(always)]
    fn span(&self, vgprs: &[Group], base: u64, group: usize) -> Option<(u64, Group)> {
        let plan = &self.plan;
        let highs = if self.is_pointer { &vgprs[plan.address + plan.groups + group] } else { &[0; GROUP] };
        let (mut offsets, mut before) = (vgprs[plan.address + group], false);
        let first = offsets[0];
        for offset in &mut offsets {
            before |= *offset < first;
            *offset = offset.wrapping_sub(first);
        }
        let start = translated(base.wrapping_add(u64::from(highs[0]) << 32 | u64::from(first)))?;
        (!before && rises_by(highs, 0)).then_some((start, offsets))
    }
}

impl<const STORE: bool> Vectorised for InGpuvm<STORE> {
    #[inline(always)]
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Option<Outcome> {
        let plan = &self.plan;
        if !plan.suits(wave) {
            return None;
        }
        let base = self.base.pair(wave).wrapping_add_signed(self.offset);
        let vgprs: &mut [Group] = bytemuck::cast_slice_mut(&mut wave.vgprs);
        if STORE {
            for group in 0..plan.groups {
                let (start, offsets) = self.span(vgprs, base, group)?;
                plan.fits(&offsets, memory.writable(start)?.len()).then_some(())?;
            }
            for group in 0..plan.groups {
                let (start, offsets) = self.span(vgprs, base, group)?;
                plan.store(vgprs, group, &offsets, memory.writable(start)?);
            }
        } else {
            let mut found: [&[u8]; 64 / GROUP] = Default::default();
            for (group, bytes) in found.iter_mut().enumerate().take(plan.groups) {
                let (start, offsets) = self.span(vgprs, base, group)?;
                *bytes = memory.readable(start)?;
                plan.fits(&offsets, bytes.len()).then_some(())?;
            }
            for (group, bytes) in found.iter().enumerate().take(plan.groups) {
                let (_, offsets) = self.span(vgprs, base, group)?;
                plan.load(vgprs, group, &offsets, bytes);
            }
        }
        Some(Outcome::Next)
    }

    fn general(&self) -> &dyn Action {
        &self.general
    }
}
