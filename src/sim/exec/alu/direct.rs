//! The fastest path: a common operation on VGPRs or their halves, with no modifier but `abs` and `neg`, as one function.

use std::marker::PhantomData;

use super::formula::{Answer, Flushed, Formula, INPUTS};
use super::kernel::{Inputs, each_lane};
use crate::sim::exec::access::Memory;
use crate::sim::exec::host::{Compiled, Step, Vectors};
use crate::sim::exec::number::Format;
use crate::sim::exec::operand::{LANE_BITS, merge};
use crate::sim::wave::{Mode, Row, Wave, slot};

/// One dword of an input: `row & row_bits ^ slot & slot_bits ^ flip`. That is a VGPR, an SGPR or a constant, with
/// `abs` and `neg`, and needs no branch.
#[derive(Clone, Copy)]
pub struct Feed {
    pub row: u16,
    pub row_bits: u32,
    pub slot: u8,
    pub slot_bits: u32,
    pub flip: u32,
    /// The bit at which an f16 starts.
    pub start: u8,
}

impl Feed {
    pub const ZERO: Self = Self { row: 0, row_bits: 0, slot: slot::ZERO, slot_bits: 0, flip: 0, start: 0 };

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
    pub feeds: [[Feed; 2]; INPUTS],
    /// The rows of the result's low and high dwords.
    pub result: [usize; 2],
    /// For an f16 result: the bit at which it starts, and those that it changes.
    pub half: (u32, u32),
    pub masks: [u8; 2],
    pub exec: u8,
}

/// Which inputs are uniform, a bit for each, the others being unmodified VGPRs. Or else this, if nothing is known.
const ANY_SHAPE: u8 = u8::MAX;

pub fn compile<Args: 'static, F: Formula<Args>>(formula: F, plan: Plan) -> Option<Compiled> {
    shaped::<_, _, ANY_SHAPE>(formula, plan)
}

/// For an operation on three inputs that is worth compiling once for each usual shape.
pub fn compile_by_shape<Args: 'static, F: Formula<Args>>(formula: F, plan: Plan) -> Option<Compiled> {
    let bit = |index: usize| {
        let [low, high] = &plan.feeds[index];
        let is_uniform = low.is_uniform()?;
        let agree = F::INPUTS[index].bits() < 64 || high.is_uniform() == Some(is_uniform);
        agree.then_some(u8::from(is_uniform) << index)
    };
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
    Compiled::vectorised(Direct::<_, _, SHAPE> {
        formula,
        plan,
        vectors: Vectors::detect()?,
        arguments: PhantomData,
    })
}

struct Direct<Args, F, const SHAPE: u8> {
    formula: F,
    plan: Plan,
    vectors: Vectors,
    arguments: PhantomData<fn(Args)>,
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

impl Inputs for [Fetched<'_>; INPUTS] {
    #[inline(always)]
    fn lane(&self, lane: usize) -> [u64; INPUTS] {
        [self[0].lane(lane), self[1].lane(lane), self[2].lane(lane), self[3].lane(lane)]
    }
}

impl<Args, F: Formula<Args>, const SHAPE: u8> Direct<Args, F, SHAPE> {
    #[inline(always)]
    fn fetch<'a>(&self, wave: &'a Wave, index: usize) -> Fetched<'a> {
        let ([low, high], bits) = (&self.plan.feeds[index], F::INPUTS[index].bits());
        let is_uniform = (SHAPE != ANY_SHAPE).then_some(SHAPE >> index & 1 == 1);
        Fetched {
            low: if bits >= 32 { low.fetch(wave, is_uniform) } else { Dword::ZERO },
            high: if bits == 64 { high.fetch(wave, is_uniform) } else { Dword::ZERO },
            mask: if bits == 1 { low.word(wave) } else { 0 },
        }
    }

    #[inline(always)]
    fn run(&self, formula: &impl Formula<Args>, wave: &mut Wave) {
        let Plan { result, masks, exec, .. } = &self.plan;
        let inputs = [self.fetch(wave, 0), self.fetch(wave, 1), self.fetch(wave, 2), self.fetch(wave, 3)];
        let mut results = [Row::ZERO; 2];
        let mask = each_lane(self.vectors, formula, &inputs, &mut results);

        let exec = wave.word(*exec);
        if F::Answer::VALUE.bits() >= 32 {
            merge(&mut wave.vgprs[result[0]].0, &results[0].0, exec, u32::MAX);
        }
        if F::Answer::VALUE.bits() == 64 {
            merge(&mut wave.vgprs[result[1]].0, &results[1].0, exec, u32::MAX);
        }
        if F::Answer::HAS_BIT {
            wave.set_word(masks[0], mask & exec);
            wave.set_word(masks[1], mask & exec);
        }
    }
}

impl<Args: 'static, F: Formula<Args>, const SHAPE: u8> Step for Direct<Args, F, SHAPE> {
    #[inline(always)]
    fn take(&self, wave: &mut Wave, _: &mut dyn Memory) -> bool {
        // The floats of a formula that comes here have one format, which its first input has, if any does.
        if const { F::INPUTS[0].mode_bit() != 0 }
            && wave.mode.flushed & const { F::INPUTS[0].mode_bit() } != 0
        {
            self.run(&Flushed(self.formula), wave);
        } else {
            self.run(&self.formula, wave);
        }
        true
    }
}

/// For an operation on f16 values, with a formula on f32 values whose results round to the same.
pub fn compile_halves<Args: 'static, F: Formula<Args>>(formula: F, plan: Plan) -> Option<Compiled> {
    Compiled::vectorised(Halves(Direct {
        formula,
        plan,
        vectors: Vectors::detect()?,
        arguments: PhantomData,
    }))
}

struct Halves<Args, F>(Direct<Args, F, ANY_SHAPE>);

impl<Args, F: Formula<Args>> Halves<Args, F> {
    #[inline(always)]
    fn flush(wave: &Wave, row: &mut Row) {
        if wave.mode.flushed & Mode::HALF != 0 {
            for value in &mut row.0 {
                *value = Format::F16.flush((*value).into()) as u32;
            }
        }
    }

    #[inline(always)]
    fn input(&self, wave: &Wave, index: usize) -> Row {
        let (feed, mut row) = (&self.0.plan.feeds[index][0], Row::ZERO);
        if F::INPUTS[index].bits() == 0 {
            return row;
        }
        let dword = feed.fetch(wave, None);
        for (lane, value) in row.0.iter_mut().enumerate() {
            *value = dword.lane(lane) >> feed.start & 0xffff;
        }
        Self::flush(wave, &mut row);
        self.0.vectors.widen(&row)
    }
}

impl<Args: 'static, F: Formula<Args>> Step for Halves<Args, F> {
    #[inline(always)]
    fn take(&self, wave: &mut Wave, _: &mut dyn Memory) -> bool {
        let Direct { formula, plan, vectors, .. } = &self.0;
        let [a, b, c] = [self.input(wave, 0), self.input(wave, 1), self.input(wave, 2)];
        let mut results = [Row::ZERO; 2];
        each_lane(*vectors, formula, &[[&a; 2], [&b; 2], [&c; 2], [&Row::ZERO; 2]], &mut results);
        let (mut row, (start, changed), exec) =
            (vectors.narrow(&results[0]), plan.half, wave.word(plan.exec));
        Self::flush(wave, &mut row);
        for value in &mut row.0 {
            *value <<= start;
        }
        merge(&mut wave.vgprs[plan.result[0]].0, &row.0, exec, changed);
        true
    }
}
