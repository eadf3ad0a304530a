//! What an instruction is once its operands are bound: an `Action`, and often a fast path beside it.

use super::access::{Access, Fault, Memory};
use super::host::{Compiled, Shared, Step};
use crate::model::canonical;
use crate::sim::wave::{Mode, Wave};

/// How an instruction ended. Unless a variant says otherwise, the PC is on the next instruction to run.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Next,
    /// `s_barrier`: signal, then wait.
    Barrier,
    /// `s_barrier_signal` on the workgroup's barrier. With `is_first`, the caller sets SCC to whether it was.
    BarrierSignal {
        is_first: bool,
    },
    BarrierWait,
    /// `s_sleep`: a hint to run other waves.
    Sleep,
    /// `s_sendmsg` with this immediate, or the message of an `s_sendmsg_rtn`.
    Message(u16),
    /// HALT may have changed, or PRIV, DEBUG_EN or the banks of VGPRs: `s_sethalt`, `s_setreg`, `s_sendmsghalt`.
    StateChanged,
    /// `s_rfe` has cleared PRIV and jumped.
    Returned,
    /// `s_endpgm`. The PC stays on it.
    End,
    /// `s_endpgm_saved`. The PC stays on it.
    EndSaved,
    /// `s_trap` with this id. The PC stays on it, and entering the handler is up to the caller.
    Trap(u8),
    /// The instruction has run, and raised enabled exceptions: bits in the order of TRAPSTS.EXCP, now set there.
    FloatException(u8),
    /// Nothing has changed, not even the PC.
    Fault(Box<Fault>),
    /// Illegal, or beyond this simulator. Nothing has changed, not even the PC.
    Unsupported,
}

/// One instruction's behaviour, with its operands bound. It runs with the PC already past the instruction.
pub trait Action: Send + Sync {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome;

    /// Only an action that neither reads nor moves the PC, and leaves MODE and the clock alone, may have one.
    fn shortcut(&self) -> Option<&Shortcut> {
        None
    }

    fn branch(&self) -> Option<Branch> {
        None
    }

    fn accesses_memory(&self) -> bool {
        false
    }

    fn accesses(&self, _wave: &Wave, _each: &mut dyn FnMut(&Access)) {}

    fn new_nans(&self, _wave: &Wave) -> u64 {
        0
    }
}

/// `None` for an instruction that we cannot execute.
pub type Prepared = Option<Box<dyn Action>>;

impl<F: Fn(&mut Wave, &mut dyn Memory) -> Outcome + Shared> Action for F {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        self(wave, memory)
    }
}

/// An action on registers that says how it ends.
pub fn ending(run: impl Fn(&mut Wave) -> Outcome + Shared) -> Box<dyn Action> {
    Box::new(move |wave: &mut Wave, _: &mut dyn Memory| run(wave))
}

/// An action on registers other than the PC and MODE, after which the wave goes on.
pub fn plain(run: impl Fn(&mut Wave) + Shared) -> Box<dyn Action> {
    let step = Compiled::portable(move |wave| {
        run(wave);
        true
    });
    Box::new(Shortcut { steps: vec![step], needs: Needs::default() })
}

/// As `plain`, for an action whose loops over lanes are worth vectorising. `run` must be `#[inline(always)]`.
pub fn vectorised(run: impl Fn(&mut Wave) + Shared) -> Box<dyn Action> {
    struct Always<F>(F);

    impl<F: Fn(&mut Wave) + Shared> Step for Always<F> {
        #[inline(always)]
        fn take(&self, wave: &mut Wave, _: &mut dyn Memory) -> bool {
            self.0(wave);
            true
        }
    }
    Box::new(Shortcut { steps: vec![Compiled::for_any_host(Always(run))], needs: Needs::default() })
}

/// A jump that is taken if two scalar slots are both zero, or else if they are not.
#[derive(Clone, Copy)]
pub struct Branch {
    pub slots: [u8; 2],
    pub when_zero: bool,
    /// In bytes, from the next instruction.
    pub distance: i32,
}

impl Branch {
    #[inline(always)]
    pub fn is_taken(self, wave: &Wave) -> bool {
        (wave.word(self.slots[0]) | wave.word(self.slots[1]) == 0) == self.when_zero
    }
}

impl Action for Branch {
    fn run(&self, wave: &mut Wave, _: &mut dyn Memory) -> Outcome {
        if self.is_taken(wave) {
            wave.pc = canonical(wave.pc.wrapping_add_signed(self.distance.into()));
        }
        Outcome::Next
    }

    fn branch(&self) -> Option<Branch> {
        Some(*self)
    }
}

/// What steps assume of a wave, so that it can be checked once for many.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// None of these bits in `Mode::unusual`.
    pub usual: u8,
    /// At least this many rows of VGPRs.
    pub rows: usize,
}

impl Needs {
    /// For a fast path that uses this many rows of VGPRs, in any MODE.
    pub fn rows(rows: usize) -> Self {
        Self { usual: Mode::ALWAYS, rows }
    }

    pub fn and(self, other: Self) -> Self {
        Self { usual: self.usual | other.usual, rows: self.rows.max(other.rows) }
    }

    #[inline]
    pub fn are_met(self, wave: &Wave) -> bool {
        wave.mode.unusual & self.usual == 0 && wave.vgprs.len() >= self.rows
    }
}

/// Steps that together do what an instruction does. If there are several, none declines.
#[derive(Default)]
pub struct Shortcut {
    pub steps: Vec<Compiled>,
    pub needs: Needs,
}

impl Shortcut {
    pub fn then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        Self { steps: self.steps, needs: self.needs.and(next.needs) }
    }

    fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool {
        self.needs.are_met(wave) && self.steps.iter().all(|step| step.take(wave, memory))
    }
}

/// A shortcut that always applies.
impl Action for Shortcut {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        for step in &self.steps {
            step.take(wave, memory);
        }
        Outcome::Next
    }

    fn shortcut(&self) -> Option<&Shortcut> {
        Some(self)
    }
}

/// An action that neither reads nor moves the PC, and leaves MODE and the clock alone.
pub fn straight(general: impl Action + 'static, shortcut: Option<Shortcut>) -> Box<dyn Action> {
    let declined = || Shortcut { steps: vec![Compiled::portable(|_| false)], needs: Needs::default() };
    Box::new(Straight { shortcut: shortcut.unwrap_or_else(declined), general })
}

struct Straight<A> {
    shortcut: Shortcut,
    general: A,
}

impl<A: Action> Action for Straight<A> {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        if self.shortcut.take(wave, memory) { Outcome::Next } else { self.general.run(wave, memory) }
    }

    fn shortcut(&self) -> Option<&Shortcut> {
        Some(&self.shortcut)
    }

    fn accesses_memory(&self) -> bool {
        self.general.accesses_memory()
    }

    fn accesses(&self, wave: &Wave, each: &mut dyn FnMut(&Access)) {
        self.general.accesses(wave, each);
    }

    fn new_nans(&self, wave: &Wave) -> u64 {
        self.general.new_nans(wave)
    }
}
