//! A wave's path through its code. Tokens carry no PC: each stands for the next instruction that leaves one.

use std::rc::Rc;

use super::TracedWave;
use crate::amdgpu::isa::Inst;
use crate::amdgpu::sqtt::Class;

/// Code never has more instructions in a row that leave no token.
const MAX_SILENT: usize = 64;

#[derive(Clone, Debug)]
pub enum Step {
    /// `time` is `None` for an instruction that leaves no token.
    Ran { pc: u64, inst: Rc<Inst>, time: Option<u64> },
    /// So many instructions ran where the trace does not say, or where the code cannot be read.
    Unplaced(u64),
    /// The token of a `class` instruction fell on other code, so the path is unknown from here.
    Mismatch { pc: u64, class: Class },
}

impl Step {
    pub fn instructions(&self) -> u64 {
        match self {
            Self::Ran { .. } => 1,
            Self::Unplaced(count) => *count,
            Self::Mismatch { .. } => 0,
        }
    }
}

/// `first` and `last` are the wave's PC when the trace started and stopped, where known.
pub fn rebuild(
    wave: &TracedWave,
    first: Option<u64>,
    last: Option<u64>,
    fetch: impl FnMut(u64) -> Option<Rc<Inst>>,
) -> Vec<Step> {
    let mut walk = Walk { pc: first.or(wave.entry), fetch, steps: Vec::new() };
    let mut anchors = wave.anchors.iter().peekable();
    for index in 0..=wave.instructions.len() {
        while let Some(anchor) = anchors.next_if(|anchor| anchor.before == index) {
            walk.arrive(anchor.pc);
        }
        if let Some(issue) = wave.instructions.get(index) {
            walk.issue(issue.class, issue.time);
        }
    }
    match wave.end {
        Some(time) => walk.end(time),
        None => walk.arrive(last),
    }
    walk.steps
}

struct Walk<F> {
    pc: Option<u64>,
    fetch: F,
    steps: Vec<Step>,
}

impl<F: FnMut(u64) -> Option<Rc<Inst>>> Walk<F> {
    /// Passes the instructions that leave no token, up to `stop`, and returns the one after them.
    fn pass_silent(&mut self, stop: Option<u64>) -> Option<(u64, Rc<Inst>)> {
        for _ in 0..MAX_SILENT {
            let pc = self.pc.filter(|&pc| Some(pc) != stop)?;
            let inst = (self.fetch)(pc)?;
            if Class::of(&inst, false).is_some() || Class::ends_wave(&inst) {
                return Some((pc, inst));
            }
            self.pc = Some(pc.wrapping_add(inst.size as u64));
            self.steps.push(Step::Ran { pc, inst, time: None });
        }
        None
    }

    /// The wave is at `pc` now. Silent instructions ran only if they lead there.
    fn arrive(&mut self, pc: Option<u64>) {
        let certain = self.steps.len();
        self.pass_silent(pc);
        if self.pc != pc {
            self.steps.truncate(certain);
        }
        self.pc = pc;
    }

    fn issue(&mut self, class: Class, time: u64) {
        let next = self.pass_silent(None);
        self.pc = None;
        match next {
            Some((pc, inst)) if fits(class, &inst) => {
                self.pc = match class {
                    Class::BranchTaken => inst.branch_target(pc),
                    Class::Jump | Class::Trap => None,
                    _ => Some(pc.wrapping_add(inst.size as u64)),
                };
                return self.steps.push(Step::Ran { pc, inst, time: Some(time) });
            }
            Some((pc, _)) => self.steps.push(Step::Mismatch { pc, class }),
            None => {}
        }
        match self.steps.last_mut() {
            Some(Step::Unplaced(count)) => *count += 1,
            _ => self.steps.push(Step::Unplaced(1)),
        }
    }

    fn end(&mut self, time: u64) {
        if let Some((pc, inst)) = self.pass_silent(None).filter(|(_, inst)| Class::ends_wave(inst)) {
            self.steps.push(Step::Ran { pc, inst, time: Some(time) });
        }
    }
}

/// Compares only what the hardware and `Class::of` cannot see differently.
fn fits(token: Class, inst: &Inst) -> bool {
    let outline =
        |class: Class| (class.is_branch(), class == Class::Valu, class == Class::Jump, class == Class::Trap);
    // A vector instruction that is skipped, as under an empty EXEC, leaves an immediate token.
    let skipped = |class| (class, token) == (Class::Valu, Class::Immediate);
    Class::of(inst, false).is_some_and(|class| outline(class) == outline(token) || skipped(class))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amdgpu::chip::Chip;
    use crate::amdgpu::isa::decode;

    #[test]
    fn an_immediate_token_stands_for_a_skipped_vector_instruction() {
        // v_mov_b32 v0, 0
        let inst =
            Rc::new(decode(Chip::named("gfx1030").unwrap(), 32, &0x7e00_0280u32.to_le_bytes()).unwrap());
        let mut walk = Walk { pc: Some(0), fetch: |_| Some(inst.clone()), steps: Vec::new() };
        [Class::Immediate, Class::Valu, Class::Salu].into_iter().for_each(|class| walk.issue(class, 1));
        let path = &walk.steps[..3];
        assert!(matches!(
            path,
            [Step::Ran { pc: 0, .. }, Step::Ran { pc: 4, .. }, Step::Mismatch { pc: 8, .. }]
        ));
    }
}
