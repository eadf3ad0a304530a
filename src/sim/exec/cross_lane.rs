//! Moving values between lanes.

use super::action::{Prepared, plain, vectorised};
use super::host::Shared;
use super::operand::{Column, Context, Register, Source};
use crate::amdgpu::isa::{Dpp, DppControl, Field, Role};
use crate::model::lanes_in;
use crate::sim::wave::{Row, Wave, slot};

pub fn prepare(context: &Context) -> Prepared {
    single_lanes(context)
        .or_else(|| permutations(context))
        .or_else(|| in_groups(context))
        .or_else(|| swaps(context))
}

/// The lane that `lane` reads, if there is one. A row is 16 lanes.
pub fn dpp_source(control: DppControl, lane: u8) -> Option<u8> {
    let (row, column) = (lane & !15, lane & 15);
    let in_row = |column: u8| (column < 16).then(|| row + column);
    match control {
        DppControl::QuadPerm(sources) => Some(lane & !3 | sources[usize::from(lane % 4)]),
        DppControl::Dpp8(sources) => Some(lane & !7 | sources[usize::from(lane % 8)]),
        DppControl::RowShl(count) => in_row(column + count),
        DppControl::RowShr(count) => in_row(column.wrapping_sub(count)),
        DppControl::RowRor(count) => in_row(column.wrapping_sub(count) % 16),
        DppControl::RowMirror => Some(lane ^ 15),
        DppControl::RowHalfMirror => Some(lane ^ 7),
        DppControl::RowShare(column) => in_row(column),
        DppControl::RowXmask(mask) => Some(lane ^ mask),
        DppControl::RowBcast15 => row.checked_sub(1),
        DppControl::RowBcast31 => (lane >= 32).then_some(31),
        DppControl::WaveShl => Some(lane + 1),
        DppControl::WaveShr => lane.checked_sub(1),
        DppControl::WaveRol => Some((lane + 1) % 64),
        DppControl::WaveRor => Some((lane + 63) % 64),
    }
}

/// An instruction's DPP, worked out for each lane.
pub struct Permutation {
    sources: [u8; 64],
    /// The lanes that have a source, and those that the row and bank masks select.
    supplied: u64,
    selected: u64,
    dpp: Dpp,
    every_lane: u64,
}

impl Permutation {
    pub fn new(dpp: Dpp, lanes: u8) -> Self {
        let mut permutation =
            Self { sources: [0; 64], supplied: 0, selected: 0, dpp, every_lane: u64::MAX >> (64 - lanes) };
        for lane in 0..lanes {
            let source = dpp_source(dpp.control, lane).filter(|&source| source < lanes);
            permutation.sources[usize::from(lane)] = source.unwrap_or(0);
            permutation.supplied |= u64::from(source.is_some()) << lane;
            permutation.selected |=
                u64::from(dpp.row_mask >> (lane / 16) & dpp.bank_mask >> (lane / 4 % 4) & 1) << lane;
        }
        permutation
    }

    /// The lanes whose source can be read.
    fn readers(&self, exec: u64) -> u64 {
        if self.dpp.fetch_inactive || exec == self.every_lane {
            return self.supplied;
        }
        let reads = |&lane: &u8| exec >> self.sources[usize::from(lane)] & 1 == 1;
        lanes_in(self.supplied & exec).filter(reads).map(|lane| 1 << lane).sum()
    }

    /// The lanes that compute.
    pub fn enabled(&self, exec: u64) -> u64 {
        exec & self.selected & if self.dpp.bound_ctrl { u64::MAX } else { self.readers(exec) }
    }

    /// What one half of the wave reads from a register.
    pub fn gather(&self, wave: &Wave, register: Register, half: usize, row: &mut Row) {
        let (values, sources) = (register.read(wave), &self.sources[half * Row::LANES..][..Row::LANES]);
        row.fill(|lane| values[usize::from(sources[lane])]);
        let unsupplied = !(self.readers(wave.exec()) >> (half * Row::LANES)) as u32;
        lanes_in(unsupplied.into()).for_each(|lane| row.0[usize::from(lane)] = 0);
    }
}

fn single_lanes(context: &Context) -> Prepared {
    let last = u32::from(context.lanes) - 1;
    let read = |wave: &Wave, source: Source, lane: u32| match source {
        Source::Vector(register) => register.read(wave)[lane as usize],
        Source::Uniform(uniform) => uniform.word(wave),
    };
    match context.name() {
        "v_readfirstlane_b32" => {
            let (result, source) = (context.written_slot(Role::Dst)?, context.source(Role::Src0)?);
            Some(plain(move |wave| {
                wave.set_word(result, read(wave, source, wave.exec().trailing_zeros() & last))
            }))
        }
        "v_readlane_b32" => {
            let (result, source) = (context.written_slot(Role::Dst)?, context.source(Role::Src0)?);
            let lane = context.uniform(Role::Src1)?;
            Some(plain(move |wave| wave.set_word(result, read(wave, source, lane.word(wave) & last))))
        }
        "v_writelane_b32" => {
            let (value, lane) = (context.uniform(Role::Src0)?, context.uniform(Role::Src1)?);
            let result = context.register(Role::Dst)?;
            Some(vectorised(
                #[inline(always)]
                move |wave| result.write(wave, 1 << (lane.word(wave) & last), &[value.word(wave); 64]),
            ))
        }
        name @ ("v_mbcnt_lo_u32_b32" | "v_mbcnt_hi_u32_b32") => {
            let (mask, addend) = (context.source(Role::Src0)?, context.source(Role::Src1)?);
            let (result, shift) = (context.register(Role::Dst)?, if name.contains("_hi_") { 32 } else { 0 });
            Some(vectorised(
                #[inline(always)]
                move |wave| {
                    let (masks, mut counts) = (mask.column(wave), addend.column(wave));
                    for (lane, count) in counts.iter_mut().enumerate() {
                        let below = ((1u64 << lane) - 1) >> shift;
                        *count = count.wrapping_add((masks[lane] & below as u32).count_ones());
                    }
                    result.write(wave, wave.exec(), &counts);
                },
            ))
        }
        _ => None,
    }
}

/// What a lane gets when it reads one that is not active.
#[derive(Clone, Copy, PartialEq)]
enum Inactive {
    Value,
    Zero,
    Nothing,
}

/// Each active lane reads `data` in the lane that `pick` makes of its number and its two `selectors`.
fn gather(
    context: &Context,
    data: Source,
    selectors: [Source; 2],
    inactive: Inactive,
    pick: impl Fn(u32, [u32; 2]) -> u32 + Shared,
) -> Prepared {
    let result = context.register(Role::Dst)?;
    Some(vectorised(
        #[inline(always)]
        move |wave| {
            let (data, first, second) =
                (data.column(wave), selectors[0].column(wave), selectors[1].column(wave));
            let (exec, count) = (wave.exec(), usize::from(wave.lanes()).min(64));
            let (mut sources, mut values, mut written) = ([0; 64], [0; 64], exec);
            for lane in 0..count {
                sources[lane] = pick(lane as u32, [first[lane], second[lane]]);
            }
            for lane in 0..count {
                values[lane] = data[sources[lane] as usize % 64];
            }
            if inactive != Inactive::Value && !wave.is_full() {
                for lane in
                    lanes_in(exec).map(usize::from).filter(|&lane| exec >> (sources[lane] % 64) & 1 == 0)
                {
                    values[lane] = 0;
                    written &= !(u64::from(inactive == Inactive::Nothing) << lane);
                }
            }
            result.write(wave, written, &values);
        },
    ))
}

fn permutations(context: &Context) -> Prepared {
    let (name, offset) = (context.name(), context.inst.offset() as u32);
    let span = if context.quirks.permutes_within_32_lanes { 32 } else { u32::from(context.lanes) };
    let addressed =
        move |lane: u32, address: u32| lane & !(span - 1) | address.wrapping_add(offset) >> 2 & (span - 1);
    match name {
        "ds_bpermute_b32" | "ds_bpermute_fi_b32" => {
            let inactive = if name.contains("_fi_") { Inactive::Value } else { Inactive::Zero };
            let (data, address) = (context.source(Role::Data)?, context.source(Role::Address)?);
            gather(context, data, [address; 2], inactive, move |lane, [address, _]| addressed(lane, address))
        }
        "ds_permute_b32" => {
            let (data, address) = (context.source(Role::Data)?, context.source(Role::Address)?);
            let result = context.register(Role::Dst)?;
            Some(plain(move |wave| {
                let (data, addresses, mut values) = (data.column(wave), address.column(wave), [0; 64]);
                for lane in lanes_in(wave.exec()).map(usize::from) {
                    values[addressed(lane as u32, addresses[lane]) as usize] = data[lane];
                }
                result.write(wave, wave.exec(), &values);
            }))
        }
        "ds_swizzle_b32" => {
            let data = context.source(Role::Address)?;
            gather(context, data, [data; 2], Inactive::Zero, move |lane, _| {
                lane & 32 | swizzle(offset, lane % 32)
            })
        }
        "v_permlane64_b32" if context.lanes == 32 => Some(plain(|_| {})),
        "v_permlane64_b32" => {
            let data = context.source(Role::Src0)?;
            gather(context, data, [data; 2], Inactive::Value, |lane, _| lane ^ 32)
        }
        "v_permlane16_b32" | "v_permlanex16_b32" | "v_permlane16_var_b32" | "v_permlanex16_var_b32" => {
            let inactive = match context.inst.field(Field::OpSel) & 3 {
                0 => Inactive::Nothing,
                2 => Inactive::Zero,
                _ => Inactive::Value,
            };
            let (other_row, per_lane) = (if name.contains("x16") { 16 } else { 0 }, name.contains("_var_"));
            let selectors = [Role::Src1, if per_lane { Role::Src1 } else { Role::Src2 }];
            let selectors = [context.source(selectors[0])?, context.source(selectors[1])?];
            gather(context, context.source(Role::Src0)?, selectors, inactive, move |lane, selectors| {
                let column =
                    if per_lane { selectors[0] } else { selectors[lane as usize / 8 % 2] >> (lane % 8 * 4) };
                (lane & !15 ^ other_row) | column & 15
            })
        }
        _ => None,
    }
}

/// gfx1250's `v_permlane_*`, as in AMD's rocjitsu. The last source is the size of a group, a power of two. A lane whose
/// source would lie outside its group keeps its own value.
fn in_groups(context: &Context) -> Prepared {
    let lanes = u32::from(context.lanes);
    let pick: fn(u32, u32, u32) -> u32 = match context.name().strip_prefix("v_permlane_")? {
        "bcast_b32" | "idx_gen_b32" => |lane, which, last| lane & !last | which & last,
        "up_b32" => |lane, distance, last| if distance <= lane & last { lane - distance } else { lane },
        "down_b32" => |lane, distance, last| if distance <= !lane & last { lane + distance } else { lane },
        "xor_b32" => |lane, mask, last| if lane ^ mask <= lane | last { lane ^ mask } else { lane },
        _ => return None,
    };
    let last = move |size: u32| if size.is_power_of_two() { size.min(lanes) - 1 } else { lanes - 1 };
    let (first, second) = (context.source(Role::Src0)?, context.source(Role::Src1)?);
    if let Some(size) = context.source(Role::Src2) {
        let source = move |lane, [selector, size]: [u32; 2]| pick(lane, selector, last(size));
        return gather(context, first, [second, size], Inactive::Value, source);
    }
    // `v_permlane_idx_gen_b32` makes addresses for `ds_bpermute_b32`.
    let result = context.register(Role::Dst)?;
    Some(plain(move |wave| {
        let (indices, sizes) = (first.column(wave), second.column(wave));
        let address = |lane: usize| 4 * pick(lane as u32, indices[lane], last(sizes[lane]));
        result.write(wave, wave.exec(), &std::array::from_fn(address));
    }))
}

/// The lane that `ds_swizzle_b32` reads, within a group of 32.
fn swizzle(pattern: u32, lane: u32) -> u32 {
    let (mask, second) = (pattern & 31, pattern >> 5 & 31);
    match pattern & 0xffff {
        0xe000.. => (lane.reverse_bits() >> 27 >> mask.count_ones()) | lane & mask,
        0xc000.. => {
            let rotated = if pattern & 1 << 10 == 0 { lane + second } else { lane.wrapping_sub(second) };
            lane & mask | rotated & !mask & 31
        }
        0x8000.. => lane & !3 | pattern >> (lane % 4 * 2) & 3,
        _ => (lane & mask | second) ^ pattern >> 10 & 31,
    }
}

fn swaps(context: &Context) -> Prepared {
    let name = context.name();
    if !name.contains("swap") || !name.starts_with("v_") {
        return None;
    }
    let (first, second) = (context.register(Role::Dst)?, context.register(Role::Src0)?);
    let column = |wave: &Wave, register: Register| -> Column { Source::Vector(register).column(wave) };
    match name {
        "v_swap_b32" | "v_swaprel_b32" | "v_swap_b16" => {
            let relative = if name == "v_swaprel_b32" { 0x3ff } else { 0 };
            let shift = |role| Some(if context.inst.operand(role)?.high { 16 } else { 0 });
            let (first_shift, second_shift) = (shift(Role::Dst)?, shift(Role::Src0)?);
            let bits = if name == "v_swap_b16" { 0xffff } else { u32::MAX };
            Some(plain(move |wave| {
                let (m0, exec) = (wave.word(slot::M0) as usize, wave.exec());
                let (first, second) = (first.plus(m0 >> 16 & relative), second.plus(m0 & relative));
                let to_first = column(wave, second).map(|value| value >> second_shift << first_shift);
                let to_second = column(wave, first).map(|value| value >> first_shift << second_shift);
                first.write_bits(wave, exec, &to_first, bits << first_shift);
                second.write_bits(wave, exec, &to_second, bits << second_shift);
            }))
        }
        // The odd groups of the first register change places with the even groups of the second.
        "v_permlane16_swap_b32" | "v_permlane32_swap_b32" => {
            let group = if name.contains("16") { 16 } else { 32 };
            Some(plain(move |wave| {
                let (mut a, mut b) = (column(wave, first), column(wave, second));
                for lane in (0..64).filter(|lane| lane & group == 0) {
                    std::mem::swap(&mut a[lane + group], &mut b[lane]);
                }
                first.write(wave, wave.exec(), &a);
                second.write(wave, wave.exec(), &b);
            }))
        }
        _ => None,
    }
}
