//! The fast path: LDS and global loads and stores of whole dwords, by whole waves, at nearby addresses.

use super::address::{Addressing, PerLane};
use super::places::translated;
use super::transfer::{Transfer, Work};
use crate::sim::exec::access::Memory;
use crate::sim::exec::action::{Needs, Shortcut};
use crate::sim::exec::host::{Compiled, Step};
use crate::sim::exec::operand::{Register, Uniform};
use crate::sim::wave::{Mode, Row, Wave};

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

struct InLds<const STORE: bool>(Plan);

struct InGpuvm<const STORE: bool> {
    plan: Plan,
    /// The address is 64 bits wide, not 32.
    is_pointer: bool,
    base: Uniform,
    offset: i64,
}

pub fn shortcut(transfer: &Transfer, lanes: u8) -> Option<Shortcut> {
    let plan = Plan::new(transfer, usize::from(lanes) / GROUP)?;
    let (needs, is_load) =
        (Needs { usual: Mode::ALWAYS, rows: plan.rows }, matches!(transfer.work, Work::Load { .. }));
    let step = match transfer.addressing {
        Addressing::Global { per_lane, base, offset } => {
            let is_pointer = matches!(per_lane, PerLane::Pointer(_));
            if is_load {
                Compiled::vectorised(InGpuvm::<false> { plan, is_pointer, base, offset })
            } else {
                Compiled::vectorised(InGpuvm::<true> { plan, is_pointer, base, offset })
            }
        }
        _ if is_load => Compiled::vectorised(InLds::<false>(plan)),
        _ => Compiled::vectorised(InLds::<true>(plan)),
    };
    Some(Shortcut { steps: vec![step?], needs })
}

impl Plan {
    fn new(transfer: &Transfer, groups: usize) -> Option<Self> {
        let (address, address_dwords, first, second) = match transfer.addressing {
            Addressing::Lds { per_lane: PerLane::Offset(address), offset, second, .. } => {
                (address, 1, offset, second)
            }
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
        let last = dwords
            .iter()
            .map(|dword| dword.register)
            .fold(index(address.plus(address_dwords - 1))?, usize::max);
        Some(Self {
            address: index(address)?,
            dwords,
            reach,
            groups,
            rows: (last + groups) * GROUP / Row::LANES,
        })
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
        let first = first(offsets);
        if rises(offsets, first, 0) {
            for dword in &self.dwords {
                vgprs[dword.register + group] = [read(bytes, first as usize + dword.offset); GROUP];
            }
        } else if rises(offsets, first, 4) {
            for dword in &self.dwords {
                vgprs[dword.register + group] = read(bytes, first as usize + dword.offset);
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
        let is_run = rises(offsets, first(offsets), 4);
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

/// Hidden from the optimiser, which would otherwise leave lane 0 out of a loop, and vectorise the other 15 badly.
#[inline(always)]
fn first(values: &Group) -> u32 {
    std::hint::black_box(values[0])
}

/// Whether the values start with `first` and rise by `step`.
#[inline(always)]
fn rises(values: &Group, first: u32, step: u32) -> bool {
    let mut differs = false;
    for (lane, &value) in (0..).zip(values) {
        differs |= value != first.wrapping_add(lane * step);
    }
    !differs
}

impl<const STORE: bool> Step for InLds<STORE> {
    #[inline(always)]
    fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool {
        let (Self(plan), lds) = (self, memory.lds_mut());
        if !wave.is_full() {
            return false;
        }
        let vgprs: &mut [Group] = bytemuck::cast_slice_mut(&mut wave.vgprs);
        for offsets in &vgprs[plan.address..][..plan.groups] {
            if !plan.fits(offsets, lds.len()) {
                return false;
            }
        }
        for group in 0..plan.groups {
            // A copy, since a load may overwrite its own address.
            let offsets = vgprs[plan.address + group];
            if STORE {
                plan.store(vgprs, group, &offsets, lds)
            } else {
                plan.load(vgprs, group, &offsets, lds)
            }
        }
        true
    }
}

impl<const STORE: bool> InGpuvm<STORE> {
    /// The address of a group's first lane, and in `offsets` how far past it each lane's is. `None` if one is not.
    #[inline(always)]
    fn span(&self, vgprs: &[Group], base: u64, group: usize, offsets: &mut Group) -> Option<u64> {
        let plan = &self.plan;
        let highs = if self.is_pointer { &vgprs[plan.address + plan.groups + group] } else { &[0; GROUP] };
        let lows = &vgprs[plan.address + group];
        let (low, high) = (first(lows), first(highs));
        let mut apart = false;
        for lane in 0..GROUP {
            offsets[lane] = lows[lane].wrapping_sub(low);
            apart |= (lows[lane] < low) | (highs[lane] != high);
        }
        translated(base.wrapping_add(u64::from(high) << 32 | u64::from(low))).filter(|_| !apart)
    }

    #[inline(always)]
    fn transfer(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Option<()> {
        let plan = &self.plan;
        let base = self.base.pair(wave).wrapping_add_signed(self.offset);
        let vgprs: &mut [Group] = bytemuck::cast_slice_mut(&mut wave.vgprs);
        let (mut offsets, mut starts) = ([[0; GROUP]; 64 / GROUP], [0; 64 / GROUP]);
        let mut lengths = [0; 64 / GROUP];
        let offsets = &mut offsets[..plan.groups];
        for (group, offsets) in offsets.iter_mut().enumerate() {
            starts[group] = self.span(vgprs, base, group, offsets)?;
            lengths[group] = offsets.iter().fold(0, |most, &offset| offset.max(most)) as usize + plan.reach;
        }
        if STORE {
            for (group, offsets) in offsets.iter().enumerate() {
                plan.fits(offsets, memory.writable(starts[group], lengths[group])?.len()).then_some(())?;
            }
            for (group, offsets) in offsets.iter().enumerate() {
                plan.store(vgprs, group, offsets, memory.writable(starts[group], lengths[group])?);
            }
        } else {
            let mut found: [&[u8]; 64 / GROUP] = Default::default();
            for (group, offsets) in offsets.iter().enumerate() {
                found[group] = memory.readable(starts[group], lengths[group])?;
                plan.fits(offsets, found[group].len()).then_some(())?;
            }
            for (group, offsets) in offsets.iter().enumerate() {
                plan.load(vgprs, group, offsets, found[group]);
            }
        }
        Some(())
    }
}

impl<const STORE: bool> Step for InGpuvm<STORE> {
    #[inline(always)]
    fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool {
        wave.is_full() && self.transfer(wave, memory).is_some()
    }
}
