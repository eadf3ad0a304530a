//! Steps of fast paths. Each is compiled for several levels of the host's vector instructions, and one is picked at
//! run time.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::access::Memory;
use crate::sim::wave::{Row, Wave};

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

levels!(Baseline);

#[cfg(target_arch = "x86_64")]
levels! {
    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")] Avx2
    #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,bmi1,bmi2,lzcnt,popcnt")] Avx512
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

    /// For the host's widest vectors. `None` on a host so old that there is little to gain.
    pub fn vectorised(step: impl Step) -> Option<Self> {
        Vectors::detect()?;
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let is_wide = has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl");
            Some(if is_wide { Self::new(Avx512(step)) } else { Self::new(Avx2(step)) })
        }
        #[cfg(not(target_arch = "x86_64"))]
        Some(Self::new(Baseline(step)))
    }

    /// For a large step that wider vectors would do little for.
    pub fn with_avx2(step: impl Step) -> Option<Self> {
        #[cfg(not(target_arch = "x86_64"))]
        use Baseline as Avx2;
        Vectors::detect().map(|_| Self::new(Avx2(step)))
    }

    /// For a step that has no slower form to fall back on.
    pub fn for_any_host(step: impl Step) -> Self {
        #[cfg(target_arch = "x86_64")]
        if Vectors::detect().is_some() {
            return Self::new(Avx2(step));
        }
        Self::new(Baseline(step))
    }

    #[inline(always)]
    pub fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool {
        // SAFETY: `_owner` keeps `entry` alive, and the constructors enable only features that they detect.
        unsafe { (*self.entry).enter(wave, memory) }
    }
}

/// Proof that the host has AVX2 and the extensions that came with it, or is not an x86.
#[derive(Clone, Copy)]
pub struct Vectors(());

#[cfg(target_arch = "x86_64")]
impl Vectors {
    pub fn detect() -> Option<Self> {
        use std::arch::is_x86_feature_detected as has;
        let counts_bits = has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt");
        (has!("avx2") && has!("fma") && has!("f16c") && counts_bits).then_some(Self(()))
    }

    /// Runs `work`, which must be `#[inline(always)]`, as a function compiled for those instructions. Passing
    /// `input` and `output` as parameters tells the optimiser that they do not overlap.
    #[inline(always)]
    pub fn run<I, O, R>(self, input: &I, output: &mut O, work: impl FnOnce(&I, &mut O) -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        fn enter<I, O, R>(input: &I, output: &mut O, work: impl FnOnce(&I, &mut O) -> R) -> R {
            work(input, output)
        }
        // SAFETY: `detect` has found those features.
        unsafe { enter(input, output, work) }
    }

    /// The lanes that pass a test.
    #[inline(always)]
    pub fn lanes_where(self, test: impl Fn(usize) -> bool) -> u32 {
        let mut row = Row::ZERO;
        row.fill(
            #[inline(always)]
            |lane| if test(lane) { u32::MAX } else { 0 },
        );
        self.signs(&row)
    }

    /// The top bit of each lane.
    #[inline(always)]
    pub fn signs(self, row: &Row) -> u32 {
        use std::arch::x86_64::*;
        let [a, b, c, d]: [__m256; 4] = bytemuck::cast(row.0);
        // SAFETY: `detect` has found AVX2.
        unsafe {
            let low = _mm256_movemask_ps(a) | _mm256_movemask_ps(b) << 8;
            (low | _mm256_movemask_ps(c) << 16 | _mm256_movemask_ps(d) << 24) as u32
        }
    }

    /// Sets some `lanes` of `values` to the dwords at their `places` plus `shift`, which must lie within `bytes`.
    #[inline(always)]
    pub fn gather(self, bytes: &[u8], places: &[u32; 8], shift: u32, lanes: u8, values: &mut [u32; 8]) {
        use std::arch::x86_64::*;
        let last = bytes.len().checked_sub(4).expect("there is a dword").min(i32::MAX as usize) as i32;
        // SAFETY: `detect` has found AVX2. Each place is capped at that of the last dword in `bytes`.
        *values = bytemuck::cast(unsafe {
            let places = _mm256_add_epi32(bytemuck::cast(*places), _mm256_set1_epi32(shift as i32));
            let places = _mm256_min_epu32(places, _mm256_set1_epi32(last));
            let to_sign = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
            let mask = _mm256_sllv_epi32(_mm256_set1_epi32(lanes.into()), to_sign);
            _mm256_mask_i32gather_epi32::<1>(bytemuck::cast(*values), bytes.as_ptr().cast(), places, mask)
        });
    }

    /// The f16 in the low half of each lane, as an f32.
    #[inline(always)]
    pub fn widen(self, row: &Row) -> Row {
        use std::arch::x86_64::*;
        let [a, b, c, d]: [__m256i; 4] = bytemuck::cast(row.0);
        // SAFETY: `detect` has found AVX2 and F16C.
        let singles = unsafe {
            let low = _mm256_set1_epi32(0xffff);
            let first = _mm256_packus_epi32(_mm256_and_si256(a, low), _mm256_and_si256(b, low));
            let second = _mm256_packus_epi32(_mm256_and_si256(c, low), _mm256_and_si256(d, low));
            // Packing interleaves its two inputs by 64 bits.
            let halves = [_mm256_permute4x64_epi64(first, 0xd8), _mm256_permute4x64_epi64(second, 0xd8)];
            let [a, b, c, d]: [__m128i; 4] = bytemuck::cast(halves);
            [_mm256_cvtph_ps(a), _mm256_cvtph_ps(b), _mm256_cvtph_ps(c), _mm256_cvtph_ps(d)]
        };
        Row(bytemuck::cast(singles))
    }

    /// Each lane's f32, rounded to the nearest f16.
    #[inline(always)]
    pub fn narrow(self, row: &Row) -> Row {
        use std::arch::x86_64::*;
        let mut parts: [__m256; 4] = bytemuck::cast(row.0);
        for part in &mut parts {
            // SAFETY: `detect` has found AVX2 and F16C.
            *part = unsafe {
                _mm256_castsi256_ps(_mm256_cvtepu16_epi32(_mm256_cvtps_ph(*part, _MM_FROUND_TO_NEAREST_INT)))
            };
        }
        Row(bytemuck::cast(parts))
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Vectors {
    pub fn detect() -> Option<Self> {
        Some(Self(()))
    }

    pub fn run<I, O, R>(self, input: &I, output: &mut O, work: impl FnOnce(&I, &mut O) -> R) -> R {
        work(input, output)
    }

    pub fn lanes_where(self, test: impl Fn(usize) -> bool) -> u32 {
        (0..Row::LANES).fold(0, |mask, lane| mask | u32::from(test(lane)) << lane)
    }

    pub fn signs(self, row: &Row) -> u32 {
        self.lanes_where(|lane| row.0[lane] >> 31 == 1)
    }

    pub fn gather(self, bytes: &[u8], places: &[u32; 8], shift: u32, lanes: u8, values: &mut [u32; 8]) {
        for lane in crate::model::lanes_in(lanes.into()).map(usize::from) {
            values[lane] =
                bytemuck::pod_read_unaligned(&bytes[places[lane].wrapping_add(shift) as usize..][..4]);
        }
    }

    pub fn widen(self, row: &Row) -> Row {
        Row(row.0.map(|bits| half::f16::from_bits(bits as u16).to_f32().to_bits()))
    }

    pub fn narrow(self, row: &Row) -> Row {
        Row(row.0.map(|bits| half::f16::from_f32(f32::from_bits(bits)).to_bits().into()))
    }
}
