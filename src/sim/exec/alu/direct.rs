//! The fast path: an operation on whole registers, with no modifier but `abs` and `neg`, in the usual MODE.

use std::marker::PhantomData;

use super::formula::{Answer, Formula, INPUTS, Kind};
use super::general::{Destination, General, Input};
use crate::sim::exec::Memory;
use crate::sim::exec::number::Format;
use crate::sim::exec::operand::{LANE_BITS, Source, Uniform, merge};
use crate::sim::exec::shortcut::{Compiled, Needs, Shortcut, Step};
use crate::sim::wave::{Mode, Row, Wave, slot};

/// `None` if the instruction needs more than the fast path does. There is a step for each half of a wave64.
pub fn shortcut(general: &General, halves: usize) -> Option<Shortcut> {
    let operation = &general.operation;
    let compile = operation.direct.as_ref().filter(|_| general.is_plain())?;
    let mut plans = (0..halves).map(|half| Plan::new(general, half, halves)).collect::<Option<Vec<_>>>()?;
    // A half's part of the resulting mask may go to an SGPR that the other half reads.
    let clashes = |plans: &[Plan]| matches!(plans, [first, second] if first.masks.iter().any(|&slot| second.reads(slot)));
    if clashes(&plans) {
        plans.reverse();
    }
    let formats = operation.inputs.into_iter().chain([operation.output]).filter_map(Kind::format);
    let usual = formats.fold(Mode::ALWAYS, |usual, format| {
        usual | if format == Format::F32 { Mode::SINGLE } else { Mode::DOUBLE }
    });
    let needs = Needs { usual, rows: plans.iter().map(Plan::last_row).max()? + 1 };
    let steps = (!clashes(&plans)).then(|| plans.into_iter().map(compile).collect::<Option<_>>())??;
    Some(Shortcut { steps, needs })
}

/// One dword of an input: `row & row_bits ^ slot & slot_bits ^ flip`. That is a VGPR, an SGPR or a constant, with
/// `abs` and `neg`, and needs no branch.
#[derive(Clone, Copy)]
struct Feed {
    row: u16,
    row_bits: u32,
    slot: u8,
    slot_bits: u32,
    flip: u32,
}

impl Feed {
    const ZERO: Self = Self { row: 0, row_bits: 0, slot: slot::ZERO, slot_bits: 0, flip: 0 };

    fn new(input: &Input, dword: usize, half: usize, halves: usize) -> Option<Self> {
        let [keep, flip] = [input.keep, input.flip].map(|mask| (mask >> (32 * dword)) as u32);
        match input.source.dword(dword as u8) {
            Source::Vector(register) if register.accumulator => None,
            Source::Vector(register) => Some(Self {
                row: (register.number * halves + half) as u16,
                row_bits: keep,
                flip,
                ..Self::ZERO
            }),
            Source::Uniform(Uniform { slot, constant }) => {
                Some(Self { slot, slot_bits: keep, flip: constant as u32 & keep ^ flip, ..Self::ZERO })
            }
        }
    }

    /// `None` for a VGPR with a modifier.
    fn is_uniform(&self) -> Option<bool> {
        (self.row_bits == 0 || (self.row_bits, self.flip) == (u32::MAX, 0)).then_some(self.row_bits == 0)
    }

    #[inline(always)]
    fn word(&self, wave: &Wave) -> u32 {
        wave.word(self.slot) & self.slot_bits ^ self.flip
    }

    /// `is_uniform` is what the compiler may assume of it.
    #[inline(always)]
    fn fetch<'a>(&self, wave: &'a Wave, is_uniform: Option<bool>) -> Dword<'a> {
        match is_uniform {
            Some(true) => Dword { flip: self.word(wave), ..Dword::ZERO },
            Some(false) => Dword { row: &wave.vgprs[usize::from(self.row)], keep: u32::MAX, flip: 0 },
            None => {
                Dword { row: &wave.vgprs[usize::from(self.row)], keep: self.row_bits, flip: self.word(wave) }
            }
        }
    }
}

struct Dword<'a> {
    row: &'a Row,
    keep: u32,
    flip: u32,
}

impl Dword<'_> {
    const ZERO: Self = Self { row: &Row::ZERO, keep: 0, flip: 0 };

    #[inline(always)]
    fn lane(&self, lane: usize) -> u32 {
        self.row.0[lane] & self.keep ^ self.flip
    }
}

/// The operands of one half of a wave.
pub struct Plan {
    feeds: [[Feed; 2]; INPUTS],
    /// The rows of the result's low and high dwords.
    result: [usize; 2],
    masks: [u8; 2],
    exec: u8,
}

impl Plan {
    fn new(general: &General, half: usize, halves: usize) -> Option<Self> {
        let last_dword = usize::from(general.operation.output.bits() == 64);
        let result = match general.destination {
            Destination::Nowhere => [0; 2],
            Destination::Vector { register, .. } if !register.accumulator => {
                [0, last_dword].map(|dword| (register.number + dword) * halves + half)
            }
            _ => return None,
        };
        let mut feeds = [[Feed::ZERO; 2]; INPUTS];
        for (input, [low, high]) in general.inputs.iter().zip(&mut feeds) {
            *low = Feed::new(input, if input.kind == Kind::Bit { half } else { 0 }, half, halves)?;
            if input.kind.bits() == 64 {
                *high = Feed::new(input, 1, half, halves)?;
            }
        }
        let masks = general.masks.map(|slot| slot + half as u8);
        Some(Self { feeds, result, masks, exec: slot::EXEC + half as u8 })
    }

    fn reads(&self, slot: u8) -> bool {
        slot == self.exec || self.feeds.as_flattened().iter().any(|feed| feed.slot == slot)
    }

    fn last_row(&self) -> usize {
        self.feeds.as_flattened().iter().map(|feed| feed.row.into()).fold(self.result[1], usize::max)
    }
}

/// Which inputs are uniform, a bit for each, the others being unmodified VGPRs. Or else this, if nothing is known.
const ANY_SHAPE: u8 = u8::MAX;

pub fn compile<Args: 'static, F: Formula<Args>>(formula: F, plan: Plan) -> Option<Compiled> {
    shaped::<_, _, ANY_SHAPE>(formula, plan)
}

/// For an operation on three dwords that is worth compiling once for each usual shape.
pub fn compile_by_shape<Args: 'static, F: Formula<Args>>(formula: F, plan: Plan) -> Option<Compiled> {
    let bit = |index: usize| Some(u8::from(plan.feeds[index][0].is_uniform()?) << index);
    match (0..3).map(bit).sum() {
        Some(0b000) => shaped::<_, _, 0b000>(formula, plan),
        Some(0b001) => shaped::<_, _, 0b001>(formula, plan),
        Some(0b010) => shaped::<_, _, 0b010>(formula, plan),
        Some(0b100) => shaped::<_, _, 0b100>(formula, plan),
        Some(0b101) => shaped::<_, _, 0b101>(formula, plan),
        Some(0b110) => shaped::<_, _, 0b110>(formula, plan),
        _ => compile(formula, plan),
    }
}

fn shaped<Args: 'static, F: Formula<Args>, const SHAPE: u8>(formula: F, plan: Plan) -> Option<Compiled> {
    Compiled::vectorised(Direct::<_, _, SHAPE> { formula, plan, arguments: PhantomData })
}

struct Direct<Args, F, const SHAPE: u8> {
    formula: F,
    plan: Plan,
    arguments: PhantomData<Args>,
}

/// One input in 32 lanes.
struct Fetched<'a> {
    low: Dword<'a>,
    high: Dword<'a>,
    mask: u32,
}

impl Fetched<'_> {
    #[inline(always)]
    fn lane(&self, lane: usize) -> u64 {
        u64::from(self.low.lane(lane) | self.mask & LANE_BITS[lane]) | u64::from(self.high.lane(lane)) << 32
    }
}

impl<Args, F: Formula<Args>, const SHAPE: u8> Direct<Args, F, SHAPE> {
    #[inline(always)]
    fn fetch<'a>(&self, wave: &'a Wave, index: usize) -> Fetched<'a> {
        let ([low, high], bits) = (&self.plan.feeds[index], F::INPUTS[index].bits());
        let is_uniform = (SHAPE != ANY_SHAPE).then_some(SHAPE >> index & 1 == 1);
        Fetched {
            low: if bits >= 32 { low.fetch(wave, is_uniform) } else { Dword::ZERO },
            high: if bits == 64 { high.fetch(wave, None) } else { Dword::ZERO },
            mask: if bits == 1 { low.word(wave) } else { 0 },
        }
    }
}

impl<Args: 'static, F: Formula<Args>, const SHAPE: u8> Step for Direct<Args, F, SHAPE> {
    #[inline(always)]
    fn take(&self, wave: &mut Wave, _: &mut dyn Memory) -> bool {
        let Plan { result, masks, exec, .. } = &self.plan;
        let (a, b, c, d) =
            (self.fetch(wave, 0), self.fetch(wave, 1), self.fetch(wave, 2), self.fetch(wave, 3));
        let (mut low, mut high, mut mask) = ([0; Row::LANES], [0; Row::LANES], 0);
        for lane in 0..Row::LANES {
            let (value, bit) = self.formula.apply([a.lane(lane), b.lane(lane), c.lane(lane), d.lane(lane)]);
            (low[lane], high[lane]) = (value as u32, (value >> 32) as u32);
            mask |= if bit { LANE_BITS[lane] } else { 0 };
        }

        let exec = wave.word(*exec);
        if F::Answer::VALUE.bits() >= 32 {
            merge(&mut wave.vgprs[result[0]].0, &low, exec, u32::MAX);
        }
        if F::Answer::VALUE.bits() == 64 {
            merge(&mut wave.vgprs[result[1]].0, &high, exec, u32::MAX);
        }
        if F::Answer::HAS_BIT {
            wave.set_word(masks[0], mask & exec);
            wave.set_word(masks[1], mask & exec);
        }
        true
    }
}
