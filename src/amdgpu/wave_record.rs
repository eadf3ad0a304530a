//! What a wave's SQ_WAVE registers say about it.

use crate::amdgpu::chip::{Chip, Flag};
use crate::model::{HwReg, Scalar, Slot};

/// Every answer is `None` where the source lacks a register that it needs.
pub struct WaveRecord<F> {
    chip: &'static Chip,
    read: F,
}

/// How many vector registers a wave was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VectorCounts {
    pub vgprs: u16,
    pub agprs: u16,
}

/// Operations that a wave has issued and that have not finished, as `s_waitcnt` counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outstanding {
    /// Vector loads, and vector stores where they have no counter of their own.
    pub vm: u32,
    /// LDS, GDS, scalar loads and messages.
    pub lgkm: u32,
    pub stores: u32,
    pub exports: u32,
}

impl<F: Fn(HwReg) -> Option<u32>> WaveRecord<F> {
    pub fn new(chip: &'static Chip, read: F) -> Self {
        Self { chip, read }
    }

    pub fn field(&self, register: HwReg, name: &str) -> Option<u32> {
        Some(self.chip.field(register, name)?.get((self.read)(register)?))
    }

    pub fn flag(&self, flag: Flag) -> Option<bool> {
        let (register, field) = self.chip.flag(flag)?;
        Some(field.get((self.read)(register)?) != 0)
    }

    pub fn slot(&self) -> Option<Slot> {
        let has_wgps = self.chip.wave32;
        let (register, array, unit) =
            if has_wgps { (HwReg::HwId1, "SA_ID", "WGP_ID") } else { (HwReg::HwId, "SH_ID", "CU_ID") };
        let id = |name| Some(self.field(register, name)? as u8);
        Some(Slot {
            se: id("SE_ID")?,
            array: id(array)?,
            unit: id(unit)?,
            simd: id("SIMD_ID")?,
            wave: id("WAVE_ID")?,
            has_wgps,
        })
    }

    pub fn vmid(&self) -> Option<u8> {
        Some(self.field(HwReg::HwId, "VM_ID").or_else(|| self.field(HwReg::HwId2, "VM_ID"))? as u8)
    }

    /// 32 or 64.
    pub fn lanes(&self) -> Option<u8> {
        Some(if !self.chip.wave32 || self.flag(Flag::Wave64)? { 64 } else { 32 })
    }

    pub fn vector_counts(&self) -> Option<VectorCounts> {
        if self.flag(Flag::NoVgprs) == Some(true) {
            return Some(VectorCounts { vgprs: 0, agprs: 0 });
        }
        let granules = self.field(HwReg::GprAlloc, "VGPR_SIZE")? as u16 + 1;
        let total = granules * self.chip.register_set()?.vgpr_granule;
        // Either the AGPRs are the upper part of one allocation, or they are a second file of the same size.
        let (vgprs, agprs) = match self.field(HwReg::GprAlloc, "ACCV_OFFSET") {
            Some(offset) => {
                let vgprs = total.min((offset as u16 + 1) * 4);
                (vgprs, total - vgprs)
            }
            None => (total, if self.chip.agprs { total } else { 0 }),
        };
        Some(VectorCounts { vgprs: vgprs.min(256), agprs: agprs.min(256) })
    }

    /// The SGPRs allocated. Where waves differ in that, the count includes VCC and the others at the top.
    pub fn sgprs(&self) -> Option<u16> {
        match self.chip.register_set()?.sgpr_granule {
            Some(granule) => Some((self.field(HwReg::GprAlloc, "SGPR_SIZE")? as u16 + 1) * granule),
            None => Some(Scalar::SGPRS.into()),
        }
    }

    /// By a debugger or by a fatal error.
    pub fn halted(&self) -> Option<bool> {
        Some(self.flag(Flag::FatalHalt) == Some(true) || self.flag(Flag::Halt)?)
    }

    pub fn in_barrier(&self) -> Option<bool> {
        self.flag(Flag::InBarrier)
    }

    pub fn outstanding(&self) -> Option<Outstanding> {
        (self.read)(HwReg::IbSts)?;
        // A generation has only some of these fields. It splits a counter by kind, or into low and high bits.
        let count = |name| self.field(HwReg::IbSts, name).unwrap_or(0);
        let scalar_loads = self.field(HwReg::IbSts2, "KM_CNT").unwrap_or(0);
        Some(Outstanding {
            vm: (count("VM_CNT") | count("VM_CNT_HI") << 4)
                + count("LOAD_CNT")
                + count("SAMPLE_CNT")
                + count("BVH_CNT"),
            lgkm: (count("LGKM_CNT") | count("LGKM_CNT_BIT4") << 4 | count("LGKM_CNT_BIT5") << 5)
                + count("DS_CNT")
                + scalar_loads,
            stores: count("VS_CNT") + count("STORE_CNT"),
            exports: count("EXP_CNT"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(chip: &str, register: HwReg, value: u32) -> WaveRecord<impl Fn(HwReg) -> Option<u32>> {
        WaveRecord::new(Chip::named(chip).unwrap(), move |asked| (asked == register).then_some(value))
    }

    #[test]
    fn a_slot_comes_from_the_generations_own_register() {
        let slot = |chip, register, value| record(chip, register, value).slot().map(|slot| slot.to_string());
        assert_eq!(slot("gfx900", HwReg::HwId, 0x5729).unwrap(), "se2.sh1.cu7.simd2.wave9");
        assert_eq!(slot("gfx1100", HwReg::HwId1, 0x15_0e0f).unwrap(), "se5.sa1.wgp3.simd2.wave15");
        assert_eq!(slot("gfx1100", HwReg::HwId, 0), None);
    }

    #[test]
    fn agprs_are_a_second_file_or_the_top_of_one() {
        let counts = |chip, value| record(chip, HwReg::GprAlloc, value).vector_counts().unwrap();
        assert_eq!(counts("gfx900", 0x300), VectorCounts { vgprs: 16, agprs: 0 });
        assert_eq!(counts("gfx908", 0x300), VectorCounts { vgprs: 16, agprs: 16 });
        assert_eq!(counts("gfx90a", 0x20c0), VectorCounts { vgprs: 12, agprs: 20 });
    }

    #[test]
    fn split_counters_are_joined() {
        let outstanding = record("gfx1030", HwReg::IbSts, 0x0940_0382).outstanding().unwrap();
        assert_eq!(outstanding, Outstanding { vm: 18, lgkm: 51, stores: 2, exports: 0 });
    }

    #[test]
    fn what_the_source_lacks_is_unknown() {
        let record = record("gfx1030", HwReg::Mode, 0);
        assert_eq!((record.lanes(), record.halted(), record.outstanding()), (None, None, None));
    }
}
