//! The fast path: an operation on whole registers, with no modifier but `abs` and `neg`, in the usual MODE.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::formula::{Answer, Formula, INPUTS, Kind};
use super::general::{Destination, General, Input};
use crate::backend::sim::exec::host::{Vectorised, fastest};
use crate::backend::sim::exec::number::Format;
use crate::backend::sim::exec::operand::{LANE_BITS, Source, merge};
use crate::backend::sim::exec::{Action, Memory, Outcome};
use crate::backend::sim::wave::{Mode, Row, Wave, slot};

/// One dword of an input. It is `(value & keep) ^ flip`, which covers constants as well as `abs` and `neg`.
#[derive(Clone, Copy)]
struct Feed {
    from: Origin,
    /// A row of the wave's first half, or a scalar slot.
    index: u16,
    keep: u32,
    flip: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Row,
    ModifiedRow,
    Slot,
}

impl Feed {
    fn new(input: &Input, dword: u8, halves: usize) -> Option<Self> {
        let [keep, flip] = [input.keep, input.flip].map(|mask| (mask >> (32 * dword)) as u32);
        match input.source.dword(dword) {
            Source::Vector(register) if register.accumulator => None,
            Source::Vector(register) => {
                let from = if (keep, flip) == (u32::MAX, 0) { Origin::Row } else { Origin::ModifiedRow };
                Some(Self { from, index: (register.number * halves) as u16, keep, flip })
            }
            Source::Uniform(uniform) => {
                let flip = uniform.constant as u32 & keep ^ flip;
                Some(Self { from: Origin::Slot, index: uniform.slot.into(), keep, flip })
            }
        }
    }

    #[inline(always)]
    fn word(&self, wave: &Wave) -> u32 {
        wave.word(self.index as u8) & self.keep ^ self.flip
    }

    #[inline(always)]
    fn row<'a>(&self, wave: &'a Wave, half: usize, spare: &'a mut MaybeUninit<Row>) -> &'a Row {
        let row = || &wave.vgprs[usize::from(self.index) + half];
        if self.from == Origin::Row {
            row()
        } else if self.from == Origin::Slot {
            spare.write(Row::splat(self.word(wave)))
        } else {
            let modified = spare.write(*row());
            for value in &mut modified.0 {
                *value = *value & self.keep ^ self.flip;
            }
            modified
        }
    }
}

/// An instruction's operands, as the fast path wants them.
pub struct Plan {
    feeds: [[Feed; 2]; INPUTS],
    /// The result's first row.
    result: usize,
    masks: [u8; 2],
    halves: usize,
    /// The wave must have this many rows of VGPRs, and none of these bits in `Mode::unusual`.
    rows: usize,
    concerns: u8,
    general: General,
}

impl Plan {
    /// Gives the instruction back if it needs more than the fast path does.
    pub fn new(general: General, halves: usize) -> Result<Self, Box<General>> {
        match Self::operands(&general, halves) {
            Some((feeds, result)) => {
                let kinds = general.operation.inputs.into_iter().chain([general.operation.output]);
                let concerns = kinds.filter_map(Kind::format).fold(Mode::ALWAYS, |concerns, format| {
                    concerns | if format == Format::F32 { Mode::SINGLE } else { Mode::DOUBLE }
                });
                let read = feeds.as_flattened().iter().filter(|feed| feed.from != Origin::Slot);
                let written = result + halves * general.operation.output.bits().div_ceil(32) as usize;
                let rows = read.map(|feed| usize::from(feed.index) + halves).fold(written, usize::max);
                Ok(Self { feeds, result, masks: general.masks, halves, rows, concerns, general })
            }
            None => Err(Box::new(general)),
        }
    }

    fn operands(general: &General, halves: usize) -> Option<([[Feed; 2]; INPUTS], usize)> {
        let result = match general.destination {
            _ if !general.is_plain() => return None,
            Destination::Nowhere => 0,
            Destination::Vector { register, .. } if !register.accumulator => register.number * halves,
            _ => return None,
        };
        let mut feeds =
            [[Feed { from: Origin::Slot, index: slot::ZERO.into(), keep: 0, flip: 0 }; 2]; INPUTS];
        for (input, feeds) in general.inputs.iter().zip(&mut feeds) {
            let dwords = if matches!(input.kind.bits(), 1 | 64) { 2 } else { 1 };
            for dword in 0..dwords {
                feeds[usize::from(dword)] = Feed::new(input, dword, halves)?;
            }
        }
        Some((feeds, result))
    }
}

pub fn action<Args: 'static, F: Formula<Args>>(formula: F, plan: Plan) -> Box<dyn Action> {
    fastest(Direct { formula, plan, arguments: PhantomData })
}

struct Direct<Args, F> {
    formula: F,
    plan: Plan,
    arguments: PhantomData<Args>,
}

/// One input in 32 lanes.
struct Fetched<'a> {
    low: &'a Row,
    high: &'a Row,
    mask: u32,
}

impl<'a> Fetched<'a> {
    #[inline(always)]
    fn new(kind: Kind, feeds: &[Feed; 2], wave: &'a Wave, half: usize, spare: &'a mut Spare) -> Self {
        let [low, high] = spare;
        Self {
            low: if kind.bits() >= 32 { feeds[0].row(wave, half, low) } else { &Row::ZERO },
            high: if kind.bits() == 64 { feeds[1].row(wave, half, high) } else { &Row::ZERO },
            mask: if kind.bits() == 1 { feeds[half % 2].word(wave) } else { 0 },
        }
    }

    #[inline(always)]
    fn lane(&self, lane: usize) -> u64 {
        u64::from(self.low.0[lane] | self.mask & LANE_BITS[lane]) | u64::from(self.high.0[lane]) << 32
    }
}

type Spare = [MaybeUninit<Row>; 2];

impl<Args, F: Formula<Args>> Direct<Args, F> {
    /// Computes and writes one half of the wave, and returns its part of the resulting mask.
    #[inline(always)]
    fn half(&self, wave: &mut Wave, half: usize) -> u32 {
        let feeds = &self.plan.feeds;
        let [a, b, c, d] = &mut [const { [MaybeUninit::uninit(); 2] }; INPUTS];
        let a = Fetched::new(F::INPUTS[0], &feeds[0], wave, half, a);
        let b = Fetched::new(F::INPUTS[1], &feeds[1], wave, half, b);
        let c = Fetched::new(F::INPUTS[2], &feeds[2], wave, half, c);
        let d = Fetched::new(F::INPUTS[3], &feeds[3], wave, half, d);

        let (mut low, mut high, mut mask) = ([0; Row::LANES], [0; Row::LANES], 0);
        for lane in 0..Row::LANES {
            let (value, bit) = self.formula.apply([a.lane(lane), b.lane(lane), c.lane(lane), d.lane(lane)]);
            (low[lane], high[lane]) = (value as u32, (value >> 32) as u32);
            mask |= if bit { LANE_BITS[lane] } else { 0 };
        }

        let exec = wave.word(slot::EXEC + half as u8);
        if F::Answer::VALUE.bits() >= 32 {
            merge(&mut wave.vgprs[self.plan.result + half], &low, exec, u32::MAX);
        }
        if F::Answer::VALUE.bits() == 64 {
            merge(&mut wave.vgprs[self.plan.result + self.plan.halves + half], &high, exec, u32::MAX);
        }
        mask & exec
    }
}

impl<Args: 'static, F: Formula<Args>> Vectorised for Direct<Args, F> {
    #[inline(always)]
    fn run(&self, wave: &mut Wave, _: &mut dyn Memory) -> Option<Outcome> {
        let plan = &self.plan;
        if wave.mode.unusual & plan.concerns != 0 || wave.vgprs.len() < plan.rows {
            return None;
        }
        let mut mask = 0;
        for half in 0..plan.halves {
            mask |= u64::from(self.half(wave, half)) << (Row::LANES * half);
        }
        // Only now, because the second half may read the SGPRs that the mask goes to.
        if F::Answer::HAS_BIT {
            for slot in plan.masks {
                wave.set_lane_mask(slot, mask);
            }
        }
        Some(Outcome::Next)
    }

    fn general(&self) -> &dyn Action {
        &self.plan.general
    }
}
