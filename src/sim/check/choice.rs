//! Tells an address that the program has chosen, as in `i < 64 ? a[i] : b[i - 64]`. Such an access may pass from one
//! array to the next by even steps, and is no overrun.

use rustc_hash::FxHashSet;

use super::registers::{EXEC, Way, uses};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{Encoding, Inst, Role, decode};
use crate::sim::memory::Memory;

/// How far into a kernel an access is looked at.
const MAX_CODE_BYTES: u64 = 1 << 20;
/// Room for the access itself.
const INSTRUCTION_BYTES: u64 = 16;

/// Reads the kernel from its `entry` down to the access at `pc`, in the order of its text.
pub fn has_chosen_address(chip: &'static Chip, lanes: u8, memory: &Memory, entry: u64, pc: u64) -> bool {
    let Some(distance) = pc.checked_sub(entry).filter(|&distance| distance < MAX_CODE_BYTES) else {
        return false;
    };
    let mut code = vec![0; (distance + INSTRUCTION_BYTES) as usize];
    memory.read(entry, &mut code);
    let (mut choices, mut offset) = (Choices::default(), 0);
    while let Some(inst) = code.get(offset..).and_then(|rest| decode(chip, lanes, rest)) {
        if offset as u64 == distance {
            // A generic pointer is itself made by a select, which tests for null.
            let address = uses(&inst, lanes).into_iter().find(|used| used.role == Some(Role::Address));
            return inst.opcode.encoding != Encoding::Flat
                && address.is_some_and(|used| choices.chosen.contains(&used.registers.start));
        }
        choices.follow(&inst, lanes);
        offset += inst.size;
    }
    false
}

#[derive(Default)]
struct Choices {
    /// The registers whose values come from a select, or from one side of a branch.
    chosen: FxHashSet<u16>,
    /// Those that have been written since EXEC last changed.
    recent: Vec<u16>,
}

impl Choices {
    fn follow(&mut self, inst: &Inst, lanes: u8) {
        let (all, mut halves) = (uses(inst, lanes), [inst].into_iter().chain(inst.dual.as_deref()));
        let registers = |is_written: bool| {
            let picked = all.iter().filter(move |used| (used.way == Way::Written) == is_written);
            picked.flat_map(|used| used.registers.start..used.registers.end)
        };
        if registers(true).any(|register| register == EXEC) {
            // The two sides of a branch meet where the lanes are turned on again.
            let recent = std::mem::take(&mut self.recent);
            self.chosen.extend(recent.into_iter().filter(|_| inst.opcode.operation.starts_with("s_or_b")));
            return;
        }
        let is_chosen = halves
            .any(|half| ["cndmask", "cselect"].iter().any(|word| half.opcode.operation.contains(word)))
            || registers(false).any(|register| self.chosen.contains(&register));
        for register in registers(true) {
            self.recent.push(register);
            _ = if is_chosen { self.chosen.insert(register) } else { self.chosen.remove(&register) };
        }
    }
}
