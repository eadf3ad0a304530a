//! The chips that the driver can stand on, from the kernel's `asic_reg/gc` headers and `gfx_v*_0.c`.

use crate::amdgpu::chip::Chip;
use crate::model::HwReg;

/// What SQ_IND_INDEX can point at, beside the GPRs.
#[derive(Clone, Copy, PartialEq)]
pub enum Indirect {
    Hw(HwReg),
    /// The low dword or the high.
    Pc(u32),
    Exec(u32),
    M0,
    Unmodelled,
}

/// Where the registers are, in dwords from the first segment.
pub struct Offsets {
    pub segment: u32,
    /// SQ_IND_DATA follows it, and SQ_CMD is 3 after it.
    pub sq_ind_index: u32,
    /// PAGE_TABLE_BASE_ADDR of context 0 is 0x6b after it, START 0x8b and END 0xab.
    pub context0_cntl: u32,
    pub fb_offset: u32,
    /// MC_VM_XGMI_LFB_SIZE follows it.
    pub xgmi_lfb_cntl: Option<u32>,
}

pub struct Asic {
    pub gc: [u32; 3],
    /// `AMDGPU_FAMILY_*` and the external revision.
    pub family: [u32; 2],
    pub xccs: u32,
    pub engines: u32,
    pub arrays: u32,
    pub compute_units: u32,
    pub slots: u32,
    pub offsets: Offsets,
    /// The first dword of a wave record. It also stands for the generation: 1 is gfx9, and 4 gfx12.
    pub record_type: u32,
}

impl Asic {
    pub fn of(chip: &Chip) -> Option<Self> {
        let vega = |gc, revision, slots, xgmi_lfb_cntl| Self {
            gc,
            family: [141, revision],
            xccs: 1,
            engines: 4,
            arrays: 1,
            compute_units: 160 / slots,
            slots,
            offsets: Offsets {
                segment: 0x2000,
                sq_ind_index: 0x378,
                context0_cntl: 0x880,
                fb_offset: 0x96b,
                xgmi_lfb_cntl,
            },
            record_type: 1,
        };
        let navi = |gc, family, slots, record_type, context0_cntl, fb_offset| Self {
            gc,
            family: [family, 1],
            xccs: 1,
            engines: 4,
            arrays: 2,
            compute_units: 10,
            slots,
            offsets: Offsets {
                segment: 0x1260,
                sq_ind_index: 0x1118,
                context0_cntl,
                fb_offset,
                xgmi_lfb_cntl: None,
            },
            record_type,
        };
        Some(match chip.family.as_deref()? {
            "gfx900" => vega([9, 0, 1], 0x01, 10, None),
            "gfx906" => vega([9, 4, 0], 0x28, 10, None),
            "gfx908" => vega([9, 4, 1], 0x32, 10, None),
            "gfx90a" => Self { engines: 8, compute_units: 10, ..vega([9, 4, 2], 0x3c, 8, Some(0x978)) },
            family @ ("gfx942" | "gfx950") => {
                let one = vega(if family == "gfx942" { [9, 4, 3] } else { [9, 5, 0] }, 0x46, 8, Some(0x957));
                let offsets = Offsets { context0_cntl: 0x860, fb_offset: 0x947, ..one.offsets };
                Self { xccs: 2, compute_units: 10, offsets, ..one }
            }
            "gfx1010" => navi([10, 1, 10], 143, 20, 2, 0x1620, 0x170b),
            "gfx1030" => navi([10, 3, 0], 143, 16, 2, 0x15fc, 0x16e7),
            "gfx1100" if chip.name == "gfx1101" => navi([11, 0, 3], 145, 16, 3, 0x1698, 0x15a7),
            "gfx1100" => navi([11, 0, 0], 145, 16, 3, 0x1688, 0x15a7),
            "gfx1150" => navi([11, 5, 0], 150, 16, 3, 0x168c, 0x15a7),
            "gfx1201" => navi([12, 0, 1], 152, 16, 4, 0x1624, 0x15a7),
            _ => return None,
        })
    }

    /// What sysfs says of the graphics cores, by path in the device's folder.
    pub fn discovery_files(&self, harvested: bool) -> Vec<(String, String)> {
        let attributes = |xcc| {
            let [major, minor, revision] = self.gc.map(|part| part.to_string());
            let attributes = [
                ("major", major),
                ("minor", minor),
                ("revision", revision),
                ("harvest", format!("{:#x}", u8::from(harvested))),
                ("base_addr", self.segments(xcc).map(|base| format!("0x{base:08X}")).join("\n")),
            ];
            attributes.map(|(name, text)| (format!("ip_discovery/die/0/GC/{xcc}/{name}"), text + "\n"))
        };
        (0..self.xccs).flat_map(attributes).collect()
    }

    /// The file that says that the GPU is in an XGMI hive, if its registers do.
    pub fn hive_file(&self) -> Option<(String, String)> {
        self.offsets.xgmi_lfb_cntl.map(|_| ("xgmi_device_id".into(), "1\n".into()))
    }

    pub fn is_gfx9(&self) -> bool {
        self.record_type == 1
    }

    pub fn is_gfx12(&self) -> bool {
        self.record_type == 4
    }

    /// CUs or WGPs in each array.
    pub fn units(&self) -> u32 {
        if self.is_gfx9() { self.compute_units } else { self.compute_units / 2 }
    }

    /// The first dword of each register segment.
    pub fn segments(&self, xcc: u32) -> [u32; 2] {
        [self.offsets.segment, 0xa000].map(|base| base + xcc * 0x1_0000)
    }

    /// The indices that `read_wave_data` reads, in its order.
    pub fn record(&self) -> &'static [u32] {
        match self.record_type {
            1 => {
                &[0x12, 0x18, 0x19, 0x27e, 0x27f, 0x14, 0x1a, 0x1b, 0x15, 0x16, 0x13, 0x17, 0x1c, 0x27c, 0x11]
            }
            2 => &[
                0x102, 0x108, 0x109, 0x27e, 0x27f, 0x117, 0x118, 0x10a, 0x105, 0x106, 0x103, 0x107, 0x11c,
                0x10d, 0x27c, 0x101,
            ],
            3 => &[
                0x102, 0x108, 0x109, 0x27e, 0x27f, 0x117, 0x118, 0x105, 0x106, 0x103, 0x107, 0x11c, 0x10d,
                0x27d, 0x101,
            ],
            _ => &[
                0x102, 0x140, 0x141, 0x27e, 0x27f, 0x117, 0x118, 0x105, 0x106, 0x107, 0x11c, 0x10d, 0x27d,
                0x101, 0x104, 0x111, 0x112, 0x113, 0xa, 0xb, 0x11f, 0x120, 0x11a,
            ],
        }
    }

    pub fn indirect(&self, index: u32) -> Indirect {
        use HwReg::*;
        Indirect::Hw(match (self.record_type, index) {
            (_, 0x27e | 0x27f) => return Indirect::Exec(index - 0x27e),
            (1 | 2, 0x27c) | (3 | 4, 0x27d) => return Indirect::M0,
            (1, 0x18 | 0x19) | (2 | 3, 0x108 | 0x109) | (4, 0x140 | 0x141) => return Indirect::Pc(index & 1),
            (1, 0x11) | (2.., 0x101) => Mode,
            (1, 0x12) | (2.., 0x102) => Status,
            (1, 0x13) | (2 | 3, 0x103) => Trapsts,
            (1, 0x14) => HwId,
            (1, 0x15) | (2.., 0x105) => GprAlloc,
            (1, 0x16) | (2.., 0x106) => LdsAlloc,
            (1, 0x1a) | (2, 0x10a) => InstDw0,
            (1, 0x1b) => InstDw1,
            (2.., 0x117) => HwId1,
            (2.., 0x118) => HwId2,
            (2.., 0x11c) => IbSts2,
            (4, 0x104) => StatePriv,
            (4, 0x111) => ExcpFlagPriv,
            (4, 0x112) => ExcpFlagUser,
            (4, 0x113) => TrapCtrl,
            _ => return Indirect::Unmodelled,
        })
    }
}
