//! Chooses among the three ways to run a vector ALU instruction: direct, staged and general.

use std::sync::Arc;

use super::direct::{Feed, Plan};
use super::formula::{INPUTS, Kind};
use super::general::General;
use super::operands::{Destination, Extract, Input};
use super::staged::Staged;
use crate::sim::exec::access::Memory;
use crate::sim::exec::action::{Action, Needs, Outcome, Shortcut, straight};
use crate::sim::exec::host::Compiled;
use crate::sim::exec::operand::{Source, Uniform};
use crate::sim::wave::{Mode, Row, Wave, slot};

pub fn alone(general: General, lanes: u8) -> Box<dyn Action> {
    let paths = Paths::new(general, lanes);
    let shortcut = paths.shortcut(lanes);
    straight(paths, shortcut)
}

/// Two operations that both read before either writes.
pub fn together(x: General, y: General, lanes: u8) -> Box<dyn Action> {
    let (x, y) = (Paths::new(x, lanes), Paths::new(y, lanes));
    let in_turn = |first: &Arc<Paths>, second: &Arc<Paths>| {
        let mut shortcut = first.shortcut(lanes)?.then(second.shortcut(lanes)?);
        shortcut.needs.usual |= Mode::UNINDEXED;
        Some(shortcut)
    };
    let shortcut =
        match (x.general.overwrites_input_of(&y.general), y.general.overwrites_input_of(&x.general)) {
            (false, _) => in_turn(&x, &y),
            (true, false) => in_turn(&y, &x),
            (true, true) => None,
        };
    straight(Dual([x, y]), shortcut)
}

struct Paths {
    general: General,
    staged: Option<Staged>,
    /// Of `staged`.
    needs: Needs,
}

impl Paths {
    fn new(general: General, lanes: u8) -> Arc<Self> {
        let operation = &general.operation;
        let usual = operation
            .inputs
            .iter()
            .fold(Mode::ALWAYS | operation.output.mode_bit(), |all, kind| all | kind.mode_bit());
        // It reads registers that the wave lacks as the general path does, but does not write shared ones.
        let end = match general.destination {
            Destination::Vector { register, .. } if !register.accumulator => {
                register.number + operation.output.bits().div_ceil(32) as usize
            }
            _ => 0,
        };
        let needs = Needs { usual, rows: end * usize::from(lanes) / Row::LANES };
        Arc::new(Self { staged: Staged::new(&general, lanes), general, needs })
    }

    fn shortcut(self: &Arc<Self>, lanes: u8) -> Option<Shortcut> {
        if let Some(mut shortcut) = direct(&self.general, usize::from(lanes) / Row::LANES) {
            shortcut.needs = shortcut.needs.and(self.needs);
            return Some(shortcut);
        }
        self.staged.as_ref()?;
        let paths = Arc::clone(self);
        let step = Compiled::portable(move |wave| {
            paths.staged.as_ref().inspect(|it| it.run(&paths.general, wave)).is_some()
        });
        Some(Shortcut { steps: vec![step], needs: self.needs })
    }
}

impl Action for Arc<Paths> {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        let Some(staged) = self.staged.as_ref().filter(|_| self.needs.are_met(wave)) else {
            return self.general.run(wave, memory);
        };
        staged.run(&self.general, wave);
        Outcome::Next
    }

    fn new_nans(&self, wave: &Wave) -> u64 {
        self.general.new_nans(wave)
    }
}

struct Dual([Arc<Paths>; 2]);

impl Action for Dual {
    fn run(&self, wave: &mut Wave, _: &mut dyn Memory) -> Outcome {
        let [x, y] = self.0.each_ref().map(|paths| &paths.general);
        let (x_results, y_results) = (x.compute(wave), y.compute(wave));
        match (x.commit(wave, &x_results), y.commit(wave, &y_results)) {
            (Outcome::Next, outcome) | (outcome, _) => outcome,
        }
    }

    fn new_nans(&self, wave: &Wave) -> u64 {
        self.0[0].new_nans(wave) | self.0[1].new_nans(wave)
    }
}

/// `None` if the instruction needs more than the direct path does. There is a step for each half of a wave64.
fn direct(general: &General, halves: usize) -> Option<Shortcut> {
    let operation = &general.operation;
    let compile = operation.direct.as_ref().filter(|_| general.is_plain())?;
    let mut plans = (0..halves).map(|half| Plan::new(general, half, halves)).collect::<Option<Vec<_>>>()?;
    // A half's part of the resulting mask may go to an SGPR that the other half reads.
    let clashes = |plans: &[Plan]| matches!(plans, [first, second] if first.masks.iter().any(|&slot| second.reads(slot)));
    if clashes(&plans) {
        plans.reverse();
    }
    let needs = Needs { usual: Mode::UNINDEXED, rows: plans.iter().map(Plan::last_row).max()? + 1 };
    let steps = (!clashes(&plans)).then(|| plans.into_iter().map(compile).collect::<Option<_>>())??;
    Some(Shortcut { steps, needs })
}

impl Feed {
    fn new(input: &Input, dword: usize, half: usize, halves: usize) -> Option<Self> {
        let start = if let Extract::Part { part, .. } = input.extract { part.start as u8 } else { 0 };
        let [keep, flip] = [input.keep, input.flip].map(|mask| ((mask >> (32 * dword)) as u32) << start);
        match input.source.dword(dword as u8) {
            Source::Vector(register) if register.accumulator => None,
            Source::Vector(register) => Some(Self {
                row: (register.number * halves + half) as u16,
                row_bits: keep,
                flip,
                start,
                ..Self::ZERO
            }),
            Source::Uniform(Uniform { slot, constant }) => {
                Some(Self { slot, slot_bits: keep, flip: constant as u32 & keep ^ flip, start, ..Self::ZERO })
            }
        }
    }
}

impl Plan {
    fn new(general: &General, half: usize, halves: usize) -> Option<Self> {
        let last_dword = usize::from(general.operation.output.bits() == 64);
        let (result, place) = match general.destination {
            Destination::Nowhere => ([0; 2], (0, 0)),
            Destination::Vector { register, part, rest } if !register.accumulator => (
                [0, last_dword].map(|dword| (register.number + dword) * halves + half),
                (part.start, rest.changed_bits(part)),
            ),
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
        Some(Self { feeds, result, half: place, masks, exec: slot::EXEC + half as u8 })
    }

    fn reads(&self, slot: u8) -> bool {
        slot == self.exec || self.feeds.as_flattened().iter().any(|feed| feed.slot == slot)
    }

    fn last_row(&self) -> usize {
        self.feeds.as_flattened().iter().map(|feed| feed.row.into()).fold(self.result[1], usize::max)
    }
}
