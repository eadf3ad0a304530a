//! Finds the bits of a result that depend on undefined ones, by running the instruction with several values in
//! their place. That needs no second account of what each instruction does, and never blames a bit wrongly.

use super::registers::Registers;
use super::rule::{Rule, value};
use crate::model::lanes_in;
use crate::sim::check::register_id::RegisterId;
use crate::sim::exec::{NoMemory, Op};
use crate::sim::wave::Wave;

/// Each is also tried inverted. The second and third are huge in every float format. The last is mixed with the
/// register and the lane, lest two undefined values cancel.
const FILLINGS: [u32; 4] = [0, 0x7bff_7bff, 0xfbff_fbff, 0x9e37_79b9];

#[derive(Default)]
pub struct Trials {
    spare: Option<Wave>,
    /// For each register that the rule reads or writes, the undefined bits of each lane.
    unknown: Vec<(RegisterId, [u32; 64])>,
    first: Vec<[u32; 64]>,
    differences: Vec<[u32; 64]>,
}

impl Trials {
    /// For each of the rule's `writes`, the undefined bits of each lane.
    pub fn run(&mut self, op: &Op, rule: &Rule, wave: &Wave, registers: &Registers) -> &[[u32; 64]] {
        let shape = |wave: &Wave| (wave.lanes(), wave.vgprs.len(), wave.agprs.len());
        self.spare.take_if(|spare| shape(spare) != shape(wave));
        let spare = self.spare.get_or_insert_with(|| wave.clone());
        self.unknown.clear();
        for &register in rule.reads.iter().chain(&rule.writes) {
            let mut bits = [0; 64];
            let lanes = registers.lanes(register) & if register.is_vector() { u64::MAX } else { 1 };
            lanes_in(lanes).for_each(|lane| bits[usize::from(lane)] = registers.get(register, lane, 0).bits);
            self.unknown.push((register, bits));
        }
        self.first.resize(rule.writes.len(), [0; 64]);
        self.differences.clear();
        self.differences.resize(rule.writes.len(), [0; 64]);
        for trial in 0..2 * FILLINGS.len() + usize::from(rule.compared.is_some()) {
            (spare.scalars, spare.mode) = (wave.scalars, wave.mode);
            let (filling, flip) = (FILLINGS[trial / 2 % FILLINGS.len()], (trial as u32 % 2).wrapping_neg());
            let mixes = trial / 2 == FILLINGS.len() - 1;
            for (register, unknown) in &self.unknown {
                let salt = u32::from(register.0) << 6;
                let places = register.values_mut(spare).iter_mut().zip(register.values(wave)).zip(unknown);
                for (lane, ((place, old), unknown)) in (1..).zip(places) {
                    let mixed = filling.wrapping_mul(salt + lane);
                    *place =
                        old & !unknown | (if mixes { mixed ^ mixed >> 15 } else { filling } ^ flip) & unknown;
                }
            }
            if trial == 2 * FILLINGS.len() {
                equalise(rule, spare, registers);
            }
            op.execute(spare, &mut NoMemory);
            for ((register, first), differences) in
                rule.writes.iter().zip(&mut self.first).zip(&mut self.differences)
            {
                for ((&result, first), difference) in
                    register.values(spare).iter().zip(first).zip(differences)
                {
                    *first = if trial == 0 { result } else { *first };
                    *difference |= *first ^ result;
                }
            }
        }
        &self.differences
    }
}

/// No fixed filling would make a comparison's sides equal, so each gets the other's bits.
fn equalise(rule: &Rule, wave: &mut Wave, registers: &Registers) {
    let Some([a, b]) = rule.compared.as_deref() else { return };
    for (one, other) in [(a, b), (b, a)] {
        for (dword, register) in RegisterId::all_of(one).enumerate() {
            for lane in 0..register.values(wave).len() as u8 {
                let (unknown, wanted) =
                    (registers.get(register, lane, 0).bits, value(other, dword, lane, wave));
                let place = &mut register.values_mut(wave)[usize::from(lane)];
                *place = *place & !unknown | wanted & unknown;
            }
        }
    }
}
