//! Steps of fast paths. Each is compiled for several levels of the host's vector instructions, and one is picked at
//! run time.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::access::Memory;
use crate::sim::wave::Wave;

/// Decoded instructions are kept, and used by several threads.
pub trait Shared: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Shared for T {}

/// The common case of an instruction, or a part of it.
pub trait Step: Shared {
    /// False, with nothing changed, if this is not that case. Must be `#[inline(always)]`, as must all that it
    /// calls for each lane: only inlined code is compiled for the chosen instructions.
    fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool;
}

trait Entry: Shared {
    /// # Safety
    /// The host must have the features that the implementation enables.
    unsafe fn enter(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool;
}

/// A step that needs no instruction that this host lacks.
#[derive(Clone)]
pub struct Compiled {
    /// What `_owner` holds. Going through the `Arc` would work out its offset again at each call.
    entry: *const dyn Entry,
    _owner: Arc<dyn Entry>,
}

// SAFETY: `entry` is only a borrow of what `_owner` holds, which is `Send` and `Sync`.
unsafe impl Send for Compiled {}
// SAFETY: as for `Send`.
unsafe impl Sync for Compiled {}

impl<F: Fn(&mut Wave) -> bool + Shared> Entry for F {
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
    fn new(entry: impl Entry) -> Self {
        let owner: Arc<dyn Entry> = Arc::new(entry);
        Self { entry: Arc::as_ptr(&owner), _owner: owner }
    }

    /// For a step that vector instructions would not help.
    pub fn portable(step: impl Fn(&mut Wave) -> bool + Shared) -> Self {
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
