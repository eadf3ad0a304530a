//! The GPU behind the nodes: its configuration, and its physical memory.

use std::collections::BTreeMap;
use std::ops::Range;

use super::asic::Asic;
use super::sq::{Bank, Sq};
use super::vm::{PAGE, PageTables, Physical, Shape};
use crate::model::Address;
use crate::os::{Errno, SysResult};
use crate::sim::device::Device;

pub const FB_OFFSET: u32 = 0x4f0;
/// This GPU's place in its XGMI hive, and the size of each place, in units of 16 MiB.
pub const HIVE: [u32; 2] = [3, 0x1000];

/// It holds no waves and no data. Those are the device's, which each access is given.
pub struct Debugfs {
    pub sq: Sq,
    pub tables: PageTables,
    /// What was written to registers that have no behaviour here, and to each bank's SQ_IND_INDEX.
    pub(super) plain: BTreeMap<(Bank, u32), u32>,
    /// The time and the number of unfinished workgroups when `follow` last looked at the waves.
    seated_at: Option<(u64, u64)>,
    pub gfxoff_holds: u32,
    /// The buffers in system memory are not the driver's own.
    pub userptr: bool,
    /// Writes to SQ_IND_DATA have no effect.
    pub deaf: bool,
    /// Whether SQ_CMD has been written.
    pub commanded: bool,
    /// Code has been written, and SQC_CACHES not yet.
    pub stale_code: bool,
    /// What would have upset a real driver or GPU.
    pub offences: Vec<String>,
}

impl Debugfs {
    /// Without a `shape`, the page tables are as the kernel makes them for the chip. They are empty.
    pub fn new(asic: Asic, shape: Option<Shape>) -> Self {
        let usual = if asic.is_gfx9() && asic.gc >= [9, 4, 1] { Shape::Further } else { Shape::Usual };
        let hive_offset = asic.offsets.xgmi_lfb_cntl.map_or(0, |_| HIVE[0] * HIVE[1]);
        let vram_base = u64::from(FB_OFFSET + hive_offset) << 24;
        Self {
            tables: PageTables::new(shape.unwrap_or(usual), asic.is_gfx12(), vram_base),
            sq: Sq::new(asic),
            plain: BTreeMap::new(),
            seated_at: None,
            gfxoff_holds: 0,
            userptr: false,
            deaf: false,
            commanded: false,
            stale_code: false,
            offences: Vec::new(),
        }
    }

    /// `follow` will be given another device.
    pub fn forget_waves(&mut self) {
        self.sq.evict();
        self.seated_at = None;
    }

    /// Catches up with a device that has run, or changed its mappings. They are all taken to be in VRAM.
    pub fn follow(&mut self, device: &Device) {
        let moment = (device.now(), device.unfinished_groups());
        if self.seated_at.replace(moment) != Some(moment) {
            self.sq.seat(device);
        }
        let pages = |range: &Range<u64>| range.start..range.end.next_multiple_of(PAGE);
        let mapped = || device.memory().regions().map(|region| pages(&region.range));
        if !self.tables.ranges().eq(mapped()) {
            self.tables.clear();
            mapped().for_each(|range| self.tables.map(range, false));
        }
    }

    pub fn offend(&mut self, offence: impl Into<String>) {
        let offence = offence.into();
        if !self.offences.contains(&offence) {
            self.offences.push(offence);
        }
    }

    pub(super) fn config(&self) -> Vec<u8> {
        let asic = &self.sq.asic;
        let mut config = [0; 36];
        (config[0], config[1], config[3], config[4]) = (5, asic.engines, asic.compute_units, asic.arrays);
        config[27..29].copy_from_slice(&asic.family);
        bytemuck::cast_slice(&config).to_vec()
    }

    /// How much of an access to memory the driver carries out.
    fn check_memory(&self, system: bool, offset: u64, length: usize) -> SysResult<usize> {
        let size = self.tables.vram_size();
        if system {
            let owned = |address| {
                let place = Physical { system, address };
                self.tables.table_byte(place).is_some()
                    || !self.userptr && self.tables.mapped_at(place).is_some()
            };
            (offset..offset.saturating_add(length as u64)).all(owned).then_some(length).ok_or(Errno::EPERM)
        } else if !(offset | length as u64).is_multiple_of(4) {
            Err(Errno::EINVAL)
        } else if offset >= size {
            Err(Errno::ENXIO)
        } else {
            Ok(length.min((size - offset) as usize))
        }
    }

    pub(super) fn read_memory(
        &self,
        device: &Device,
        system: bool,
        offset: u64,
        length: usize,
    ) -> SysResult<Vec<u8>> {
        let mut bytes = vec![0; self.check_memory(system, offset, length)?];
        // A dword lies within one page.
        let unit = if system { 1 } else { 4 };
        for (address, part) in (offset..).step_by(unit).zip(bytes.chunks_mut(unit)) {
            self.tables
                .mapped_at(Physical { system, address })
                .map(|address| device.memory().read(address, part));
            for (address, byte) in (address..).zip(part) {
                *byte = self.tables.table_byte(Physical { system, address }).unwrap_or(*byte);
            }
        }
        Ok(bytes)
    }

    pub(super) fn write_memory(
        &mut self,
        device: &mut Device,
        system: bool,
        offset: u64,
        bytes: &[u8],
    ) -> SysResult<usize> {
        let length = self.check_memory(system, offset, bytes.len())?;
        for (address, byte) in (offset..).zip(&bytes[..length]) {
            match self.tables.mapped_at(Physical { system, address }) {
                Some(address) if device.write(Address::global(address), &[*byte]).is_ok() => {
                    self.stale_code |= device.memory().is_executable(address);
                }
                _ => self.offend("a write to memory that is not the process's"),
            }
        }
        Ok(length)
    }
}
