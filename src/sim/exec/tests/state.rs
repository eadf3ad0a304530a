//! Memory and waves to run instructions on.

use proptest::prelude::*;
use proptest::test_runner::TestRng;

use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::samples::pick;
use crate::model::{HwReg, PRIVATE_APERTURE, SHARED_APERTURE};
use crate::sim::exec::Memory;
use crate::sim::wave::{Wave, slot};

/// One page at every address whose bit 12 is clear.
#[derive(Clone, PartialEq)]
pub struct Striped {
    pub page: Vec<u8>,
    pub lds: Vec<u8>,
}

impl Memory for Striped {
    fn readable(&self, address: u64, bytes: usize) -> Option<&[u8]> {
        self.page.get(address as usize % 0x2000..)?.chunks(bytes).next()
    }

    fn writable(&mut self, address: u64, bytes: usize) -> Option<&mut [u8]> {
        self.page.get_mut(address as usize % 0x2000..)?.chunks_mut(bytes).next()
    }

    fn lds(&self) -> &[u8] {
        &self.lds
    }

    fn lds_mut(&mut self) -> &mut [u8] {
        &mut self.lds
    }

    fn clock(&self) -> u64 {
        0
    }
}

impl Striped {
    pub fn random(random: &mut TestRng) -> Self {
        let mut bytes = || (0..0x1000).map(|_| random.next_u32() as u8).collect();
        Self { page: bytes(), lds: bytes() }
    }
}

/// Zeros, ones, denormals, infinities and NaNs of f32, f16 and the high half of f64, and the ends of integers.
const EDGES: [u32; 14] = [
    0,
    1,
    0x8000_0000,
    0x7fff_ffff,
    u32::MAX,
    0x3f80_0000,
    0x7f80_0000,
    0xff80_0000,
    0x7f80_0001,
    0x0040_8001,
    0x7ff0_0000,
    0x7c00_3c00,
    0x7c01_fbff,
    0x4f00_0000,
];

/// Its registers hold numbers, or with `addresses` what memory instructions can use.
pub fn random_wave(chip: &'static Chip, lanes: u8, addresses: bool, random: &mut TestRng) -> Wave {
    let mut wave = Wave::new(chip, lanes, 256, if chip.agprs { 200 } else { 0 });
    let value = |random: &mut TestRng| {
        let (any, edge) = (random.next_u32(), pick(random, &EDGES));
        let of_addresses = [
            0,
            0,
            any & 0x3fc,
            any & 0x3fc,
            any & 0x7ff,
            0x800,
            0x3000_4fac | any & 0x7_f000,
            0xe0_0000 | 1 << 31,
        ];
        if addresses {
            pick(random, &of_addresses)
        } else {
            pick(random, &[edge, any, any & 63, any & 0xc1ff_c7ff])
        }
    };
    wave.scalars[..usize::from(slot::SCC)].fill_with(|| value(random));
    for row in wave.vgprs.chunks_mut(usize::from(lanes) / 32).chain(wave.agprs.chunks_mut(2)) {
        let [shared, private] = [SHARED_APERTURE, PRIVATE_APERTURE].map(|aperture| (aperture >> 32) as u32);
        let first = random.next_u32() & 0xff0;
        let (first, step) = pick(
            random,
            &[
                (0, 0),
                (0, 0),
                (shared, 0),
                (private, 0),
                (first, 0),
                (first, 1),
                (first, 2),
                (first, 4),
                (0, 8),
                (0, 12),
                (first, 16),
                (first, 0x2004),
                (0, 0x204),
            ],
        );
        let is_regular = addresses && !random.next_u32().is_multiple_of(5);
        for (lane, place) in (0..).zip(bytemuck::cast_slice_mut::<_, u32>(row)) {
            *place = if is_regular {
                first + lane * step
            } else {
                value(random) & if addresses { 0x7ff } else { !0 }
            };
        }
    }
    let (any, mode) = (random.next_u64(), random.next_u32());
    wave.set_hardware(
        HwReg::Mode,
        pick(random, &[0x3f0, 0x3f0, 0xf0, 0x3c0, 0, 0x80_03f0, 0x800_03f0, mode]),
    );
    wave.set_pair(slot::EXEC, pick(random, &[u64::MAX, u64::MAX, any, any << 32, 0xffff]));
    wave.set_pair(slot::FLAT_SCRATCH, 0x2100);
    wave
}
