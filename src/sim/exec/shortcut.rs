//! Fast paths. Each is compiled for several levels of the host's vector instructions, and one is picked at run time.

use std::rc::Rc;

use super::{Access, Action, Memory, Outcome};
use crate::sim::wave::Wave;

/// The common case of an instruction, or a part of it.
pub trait Step: 'static {
    /// False, with nothing changed, if this is not that case. Must be `#[inline(always)]`, as must all that it
    /// calls for each lane: only inlined code is compiled for the chosen instructions.
    fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool;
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
        self.take(wave, memory);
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

pub use host::Compiled;

#[allow(unsafe_code)]
mod host {
    use super::{Memory, Rc, Step, Wave};

    trait Entry {
        /// # Safety
        /// The host must have the features that the implementation enables.
        unsafe fn enter(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool;
    }

    /// A step that needs no instruction that this host lacks.
    #[derive(Clone)]
    pub struct Compiled {
        /// What `_owner` holds. Going through the `Rc` would work out its offset again at each call.
        entry: *const dyn Entry,
        _owner: Rc<dyn Entry>,
    }

    impl<F: Fn(&mut Wave) -> bool> Entry for F {
        unsafe fn enter(&self, wave: &mut Wave, _: &mut dyn Memory) -> bool {
            self(wave)
        }
    }

    macro_rules! levels {
        ($($(#[$attribute:meta])* $name:ident)*) => {$(
            struct $name<S>(S);

            impl<S: Step> Entry for $name<S> {
                $(#[$attribute])*
                unsafe fn enter(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool {
                    self.0.take(wave, memory)
                }
            }
        )*};
    }

    #[cfg(not(target_arch = "x86_64"))]
    levels!(Baseline);

    #[cfg(target_arch = "x86_64")]
    levels! {
        #[target_feature(enable = "avx2,fma")] Avx2
        #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl")] Avx512
    }

    impl Compiled {
        fn new(entry: impl Entry + 'static) -> Self {
            let owner: Rc<dyn Entry> = Rc::new(entry);
            Self { entry: Rc::as_ptr(&owner), _owner: owner }
        }

        /// For a step that vector instructions would not help.
        pub fn portable(step: impl Fn(&mut Wave) -> bool + 'static) -> Self {
            Self::new(step)
        }

        #[cfg(not(target_arch = "x86_64"))]
        pub fn vectorised(step: impl Step) -> Option<Self> {
            Some(Self::new(Baseline(step)))
        }

        /// `None` on a host so old that there is little to gain.
        #[cfg(target_arch = "x86_64")]
        pub fn vectorised(step: impl Step) -> Option<Self> {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl") {
                Some(Self::new(Avx512(step)))
            } else {
                (has!("avx2") && has!("fma")).then(|| Self::new(Avx2(step)))
            }
        }

        #[inline(always)]
        pub fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool {
            // SAFETY: `_owner` keeps `entry` alive, and the constructors enable only features that they detect.
            unsafe { (*self.entry).enter(wave, memory) }
        }
    }
}
