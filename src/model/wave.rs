//! A wave's place and shape.

use std::fmt;

use super::{Reason, Stop, WaveId};

/// Where a wave sits in the chip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot {
    pub se: u8,
    /// SH, or SA where there are WGPs.
    pub array: u8,
    /// CU, or WGP.
    pub unit: u8,
    pub simd: u8,
    pub wave: u8,
    pub has_wgps: bool,
}

impl fmt::Display for Slot {
    /// As umr prints it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (array, unit) = if self.has_wgps { ("sa", "wgp") } else { ("sh", "cu") };
        write!(
            f,
            "se{}.{array}{}.{unit}{}.simd{}.wave{}",
            self.se, self.array, self.unit, self.simd, self.wave
        )
    }
}

/// One process's address space. Each XCC has its own page-table registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vm {
    pub xcc: u8,
    pub vmid: u8,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WaveInfo {
    pub id: WaveId,
    /// 32 or 64.
    pub lanes: u8,
    pub slot: Option<Slot>,
    pub xcc: u8,
    pub vmid: Option<u8>,
    /// The `id` of its `Dispatch`.
    pub dispatch: Option<u64>,
    pub workgroup: Option<[u32; 3]>,
    /// Its index within the workgroup.
    pub index: Option<u32>,
    /// What its source calls it, such as `wave_7124`, where that is all there is to go by.
    pub label: Option<String>,
    /// How many VGPRs and AGPRs may be readable.
    pub vgprs: u16,
    pub agprs: u16,
    /// How much LDS, and how much scratch for each lane, may be readable.
    pub lds_bytes: u32,
    pub private_bytes: u32,
    /// False if it ran while it was read, so that its registers may be of different moments.
    pub halted: bool,
    /// It has arrived at a barrier, its PC is past that instruction, and it waits for its workgroup.
    pub in_barrier: bool,
    /// Why it stopped by itself, if it did.
    pub stop: Option<Stop>,
}

impl WaveInfo {
    /// A halted wave of which nothing else is known.
    pub fn new(id: WaveId, lanes: u8) -> Self {
        Self {
            id,
            lanes,
            slot: None,
            xcc: 0,
            vmid: None,
            dispatch: None,
            workgroup: None,
            index: None,
            label: None,
            vgprs: 0,
            agprs: 0,
            lds_bytes: 0,
            private_bytes: 0,
            halted: true,
            in_barrier: false,
            stop: None,
        }
    }

    pub fn vm(&self) -> Option<Vm> {
        Some(Vm { xcc: self.xcc, vmid: self.vmid? })
    }

    /// One bit for each lane that the wave has.
    pub fn lane_mask(&self) -> u64 {
        u64::MAX >> (64 - self.lanes)
    }

    /// What a list of waves should say about this one.
    pub fn remark(&self) -> Option<String> {
        match &self.stop {
            Some(stop) if stop.reason >= Reason::DebugTrap => Some(stop.to_string()),
            _ if !self.halted => Some("was not halted".into()),
            _ => self.in_barrier.then(|| "in a barrier".into()),
        }
    }

    pub fn shares_workgroup_with(&self, other: &Self) -> bool {
        self.workgroup.is_some() && (self.dispatch, self.workgroup) == (other.dispatch, other.workgroup)
    }
}

impl fmt::Display for WaveInfo {
    /// The thread's name. The workgroup and index are spelled as in ROCgdb.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AMDGPU Wave ")?;
        match (self.workgroup.zip(self.index), self.slot, &self.label) {
            (Some(([x, y, z], index)), ..) => write!(f, "({x},{y},{z})/{index}"),
            (_, Some(slot), _) => write!(f, "{slot}"),
            (.., Some(label)) => f.write_str(&super::printable(label)),
            _ => write!(f, "{}", self.id.0),
        }
    }
}
