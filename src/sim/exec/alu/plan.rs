//! Chooses an instruction's fast path.

use super::direct::{Feed, Plan};
use super::formula::{INPUTS, Kind};
use super::general::{Destination, General, Input};
use crate::sim::exec::action::{Needs, Shortcut};
use crate::sim::exec::number::Format;
use crate::sim::exec::operand::{Source, Uniform};
use crate::sim::wave::{Mode, slot};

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

impl Feed {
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
