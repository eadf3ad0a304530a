//! Compiles a fast path once for each level of the host's vector instructions, and picks one at run time.

use super::{Access, Action, Memory, Outcome};
use crate::backend::sim::wave::Wave;

/// A short cut for the common case of an action.
pub trait Vectorised: 'static {
    /// `None`, with nothing changed, if this is not that case. Must be `#[inline(always)]`, as must all that it
    /// calls for each lane: only inlined code is compiled for the chosen instructions.
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Option<Outcome>;

    /// The action that handles every case.
    fn general(&self) -> &dyn Action;
}

type Entry<V> = unsafe fn(&V, &mut Wave, &mut dyn Memory) -> Outcome;

struct Compiled<V> {
    /// Needs no instruction that this host lacks.
    entry: Entry<V>,
    fast: V,
}

pub fn fastest<V: Vectorised>(fast: V) -> Box<dyn Action> {
    Box::new(Compiled { entry: best_entry(), fast })
}

impl<V: Vectorised> Action for Compiled<V> {
    #[allow(unsafe_code)]
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        // SAFETY: `best_entry` has checked that the host has the features that `entry` is compiled for.
        unsafe { (self.entry)(&self.fast, wave, memory) }
    }

    fn accesses_memory(&self) -> bool {
        self.fast.general().accesses_memory()
    }

    fn accesses(&self, wave: &Wave, each: &mut dyn FnMut(&Access)) {
        self.fast.general().accesses(wave, each);
    }

    fn new_nans(&self, wave: &Wave) -> u64 {
        self.fast.general().new_nans(wave)
    }
}

#[inline(always)]
fn baseline<V: Vectorised>(fast: &V, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
    fast.run(wave, memory).unwrap_or_else(|| fast.general().run(wave, memory))
}

#[cfg(not(target_arch = "x86_64"))]
fn best_entry<V: Vectorised>() -> Entry<V> {
    baseline
}

#[cfg(target_arch = "x86_64")]
fn best_entry<V: Vectorised>() -> Entry<V> {
    use std::arch::is_x86_feature_detected as has;

    #[target_feature(enable = "avx2,fma")]
    fn avx2<V: Vectorised>(fast: &V, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        baseline(fast, wave, memory)
    }

    #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl")]
    fn avx512<V: Vectorised>(fast: &V, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        baseline(fast, wave, memory)
    }

    if has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl") {
        avx512
    } else if has!("avx2") && has!("fma") {
        avx2
    } else {
        |fast, wave, memory| fast.general().run(wave, memory)
    }
}
