//! What the trap handler left in the registers of waves that it stopped.
//!
//! A stop must be no part of the program's history, so its marks are taken off the wave at once. They are kept
//! here, and shown whenever the wave is at that point of its run again, whichever way it got there.

use std::collections::BTreeMap;

use crate::model::{HwReg, Scalar};
use crate::sim::Point;
use crate::sim::wave::Wave;
use crate::target::Tick;

/// Beyond this many, those of the oldest waves go.
const LIMIT: usize = 1 << 13;

/// When a stop happened, and the bits that it flipped in each register.
type Marks = (Tick, Box<[(Scalar, u64)]>);

#[derive(Default)]
pub struct TrapMarks(BTreeMap<Point, Marks>);

/// The values of the registers that a trap can mark.
pub fn marked(wave: &Wave) -> Vec<(Scalar, u64)> {
    let state = [HwReg::Status, HwReg::StatePriv, HwReg::Trapsts, HwReg::ExcpFlagPriv, HwReg::ExcpFlagUser];
    let registers = (0..Scalar::TTMPS).map(Scalar::Ttmp).chain(state.map(Scalar::Hw));
    registers.map(|register| (register, wave.scalar(register))).collect()
}

impl TrapMarks {
    /// `stopped` is what `marked` gave before the marks were taken off `wave`.
    pub fn record(&mut self, point: Point, now: Tick, stopped: Vec<(Scalar, u64)>, wave: &Wave) {
        if self.0.len() == LIMIT {
            self.0.pop_first();
        }
        let flips = stopped.into_iter().map(|(register, value)| (register, value ^ wave.scalar(register)));
        self.0.insert(point, (now, flips.filter(|&(_, bits)| bits != 0).collect()));
    }

    pub fn flipped(&self, point: Point, register: Scalar) -> u64 {
        let flips = self.0.get(&point).map_or(&[][..], |(_, flips)| flips);
        flips.iter().find(|(flipped, _)| *flipped == register).map_or(0, |&(_, bits)| bits)
    }

    /// The user has set these bits to what the wave itself holds.
    pub fn unflip(&mut self, point: Point, register: Scalar, bits: u64) {
        let flips = self.0.get_mut(&point).into_iter().flat_map(|(_, flips)| flips.iter_mut());
        flips.filter(|(flipped, _)| *flipped == register).for_each(|(_, flipped)| *flipped &= !bits);
    }

    pub fn discard_after(&mut self, now: Tick) {
        self.0.retain(|_, (tick, _)| *tick <= now);
    }
}
