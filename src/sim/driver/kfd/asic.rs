//! What differs between the simulated GPUs. It is spelled out here, and not read from `regdb/`, on purpose.

use crate::amdgpu::chip::Chip;
use crate::model::{Error, HwReg, Result};
use crate::sim::wave::Wave;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gcn,
    /// With a second file of registers, the AGPRs.
    Arcturus,
    /// With one allocation for VGPRs and AGPRs.
    Aldebaran,
    Rdna,
    Rdna4,
}

#[derive(Clone, Copy)]
pub struct Asic {
    pub kind: Kind,
    pub s_trap_1: u32,
    /// `Some` if a wave halted on this word hangs the GPU.
    pub fatal_s_endpgm: Option<u32>,
    pub lds_granule: usize,
    pub xccs: u32,
    /// COMPUTE_TMPRING_SIZE counts in 256 bytes and in one SE's waves, not in KiB and all waves.
    pub fine_tmpring: bool,
    pub precise_memory: bool,
    /// The `debug_prop` of `kfd_topology_set_capabilities`.
    pub debug_prop: u32,
    /// Its save area is mapped from the render node, as libhsakmt does without SVM.
    pub device_save_area: bool,
}

const VEGA: Asic = Asic {
    kind: Kind::Gcn,
    s_trap_1: 0xbf92_0001,
    fatal_s_endpgm: Some(0xbf81_0000),
    lds_granule: 512,
    xccs: 1,
    fine_tmpring: false,
    precise_memory: false,
    debug_prop: 0x400 | 29 << 4 | 6,
    device_save_area: false,
};
const MI100: Asic = Asic { kind: Kind::Arcturus, ..VEGA };
const MI200: Asic = Asic { kind: Kind::Aldebaran, precise_memory: true, debug_prop: 29 << 4 | 6, ..VEGA };
const MI300: Asic = Asic { fatal_s_endpgm: None, xccs: 2, debug_prop: 0x400 | 30 << 4 | 7, ..MI200 };
const MI350: Asic = Asic { lds_granule: 1280, ..MI300 };
const NAVI1: Asic =
    Asic { kind: Kind::Rdna, debug_prop: 0x400 | 29 << 4 | 7, device_save_area: true, ..VEGA };
const NAVI2: Asic = Asic { fatal_s_endpgm: None, device_save_area: false, ..NAVI1 };
const NAVI3: Asic = Asic {
    s_trap_1: 0xbf90_0001,
    fatal_s_endpgm: Some(0xbfb0_0000),
    fine_tmpring: true,
    precise_memory: true,
    ..NAVI2
};
const NAVI4: Asic = Asic { kind: Kind::Rdna4, ..NAVI3 };

impl Asic {
    pub fn of(chip: &Chip) -> Result<&'static Self> {
        Ok(match chip.family.as_deref().filter(|_| !chip.name.contains("generic")) {
            Some("gfx900" | "gfx906") => &VEGA,
            Some("gfx908") => &MI100,
            Some("gfx90a") => &MI200,
            Some("gfx942") => &MI300,
            Some("gfx950") => &MI350,
            Some("gfx1010") => &NAVI1,
            Some("gfx1030") => &NAVI2,
            Some("gfx1100" | "gfx1150") => &NAVI3,
            Some("gfx1201") => &NAVI4,
            _ => return Err(Error::Input(format!("the simulated KFD has no {}", chip.name))),
        })
    }

    /// Firmware, debugging and four watchpoints.
    pub fn capability(&self) -> u32 {
        0x2000_8280 | u32::from(self.precise_memory) << 18
    }

    fn watch_enable(&self) -> (HwReg, u32) {
        if self.kind == Kind::Rdna4 { (HwReg::TrapCtrl, 1 << 7) } else { (HwReg::Mode, 1 << 19) }
    }

    pub fn enable_watches(&self, wave: &mut Wave) {
        let (register, bit) = self.watch_enable();
        wave.set_hardware(register, wave.hardware(register) | bit);
    }

    /// Records a hit, and returns whether the wave traps on it.
    pub fn raise_watch(&self, wave: &mut Wave, number: usize) -> bool {
        let (register, bit) = if self.kind == Kind::Rdna4 {
            (HwReg::ExcpFlagPriv, number)
        } else {
            (HwReg::Trapsts, [7, 12, 13, 14][number])
        };
        wave.set_hardware(register, wave.hardware(register) | 1 << bit);
        let (register, bit) = self.watch_enable();
        wave.hardware(register) & bit != 0
    }
}

/// gfx90a is 90010.
pub fn target_version(chip: &Chip) -> u32 {
    let digits: Vec<u32> = chip.name["gfx".len()..].chars().filter_map(|digit| digit.to_digit(16)).collect();
    let (major, rest) = digits.split_at(digits.len() - 2);
    major.iter().fold(0, |number, digit| number * 10 + digit) * 10000 + rest[0] * 100 + rest[1]
}
