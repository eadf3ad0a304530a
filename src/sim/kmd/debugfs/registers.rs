//! `amdgpu_regs2` and `amdgpu_gprwave`, and the memory-mapped registers behind them.

use super::gpu::{Debugfs, FB_OFFSET, HIVE};
use super::sq::{Bank, VMIDS};
use crate::os::{Errno, SysResult};
use crate::sim::device::Device;

const ALL: u32 = u32::MAX;
/// In the second segment.
const SQC_CACHES: u32 = 0x2348;

impl Debugfs {
    /// The checks of `amdgpu_debugfs_regs2_op`.
    fn select(&mut self, state: [u32; 11], dwords: usize) -> SysResult<Bank> {
        let [_, use_grbm, _, se, sh, instance, .., xcc] = state;
        let beyond = |id, count| id != ALL && id >= count;
        if dwords > 1024
            || xcc >= self.sq.asic.xccs
            || use_grbm != 0 && (beyond(se, self.sq.asic.engines) || beyond(sh, self.sq.asic.arrays))
        {
            return Err(Errno::EINVAL);
        }
        self.touch();
        Ok(if use_grbm == 0 { [xcc, ALL, ALL, ALL] } else { [xcc, se, sh, instance] })
    }

    fn touch(&mut self) {
        if self.gfxoff_holds == 0 {
            self.offend("an access to the graphics core while it could be off");
        }
    }

    pub(super) fn read_registers(
        &mut self,
        device: &Device,
        state: [u32; 11],
        first: u32,
        count: usize,
    ) -> SysResult<Vec<u32>> {
        let bank = self.select(state, count)?;
        Ok((first..).take(count).map(|address| self.read_register(device, bank, address)).collect())
    }

    fn read_register(&self, device: &Device, bank: Bank, address: u32) -> u32 {
        let asic = &self.sq.asic;
        let (offsets, offset) = (&asic.offsets, address.wrapping_sub(asic.segments(bank[0])[0]));
        let plain = |address| self.plain.get(&(bank, address)).copied().unwrap_or(0);
        if offset == offsets.sq_ind_index + 1 {
            let (slot, lane, index) = self.sq.decode_index(bank, plain(address - 1));
            return self.sq.read(device, slot, lane, index);
        }
        let hive = offsets.xgmi_lfb_cntl.map(|cntl| offset.wrapping_sub(cntl));
        let in_use = |vmid: u32| VMIDS.contains(&vmid);
        let half =
            |value: u64, index: u32| if in_use(index / 2) { (value >> (index % 2 * 32)) as u32 } else { 0 };
        match (offset.wrapping_sub(offsets.context0_cntl), hive) {
            (vmid @ ..16, _) if in_use(vmid) => {
                let (depth, block_size) = self.tables.depth_and_block_size();
                1 | depth << 1 | block_size << if asic.is_gfx12() { 4 } else { 3 }
            }
            (index @ 0x6b..0x8b, _) => half(self.tables.root(), index - 0x6b),
            (index @ 0xab..0xcb, _) => half((1 << 36) - 1, index - 0xab),
            (_, Some(0)) => HIVE[0] | 7 << 4,
            (_, Some(1)) => HIVE[1],
            _ if offset == offsets.fb_offset => FB_OFFSET,
            _ => plain(address),
        }
    }

    pub(super) fn write_registers(
        &mut self,
        device: &mut Device,
        state: [u32; 11],
        first: u32,
        values: &[u32],
    ) -> SysResult<()> {
        let bank = self.select(state, values.len())?;
        let [first_segment, second_segment] = self.sq.asic.segments(bank[0]);
        let index_address = first_segment + self.sq.asic.offsets.sq_ind_index;
        for (address, &value) in (first..).zip(values) {
            if address == index_address + 1 && !self.deaf {
                let index = self.plain.get(&(bank, index_address)).copied().unwrap_or(0);
                let (slot, lane, index) = self.sq.decode_index(bank, index);
                self.sq.write(device, slot, lane, index, value);
            } else if address == index_address + 3 {
                self.commanded = true;
                let selected =
                    |other: Bank| bank.iter().zip(other).all(|(&id, other)| id == ALL || id == other);
                self.sq.command(device, selected, value).unwrap_or_else(|offence| self.offend(offence));
            } else if address == second_segment + SQC_CACHES {
                self.stale_code &= value & 5 != 5;
            } else {
                self.plain.insert((bank, address), value);
            }
        }
        Ok(())
    }

    /// `amdgpu_debugfs_gprwave_read`. For GPRs it takes the offset as a register's number and as a byte's, both.
    pub(super) fn read_wave(
        &mut self,
        device: &Device,
        state: [u32; 9],
        offset: u32,
        count: usize,
    ) -> SysResult<Vec<u32>> {
        let [gprs, se, sh, cu, wave, simd, xcc, lane, vgprs] = state;
        if count > 1024 || count == 0 && gprs != 0 {
            return Err(Errno::EINVAL);
        }
        self.touch();
        if simd != 0 && !self.sq.asic.is_gfx9() {
            self.offend("a kernel warning for a SIMD that is not 0");
        }
        let slot = ([xcc, se, sh, cu], simd, wave);
        let data: Vec<u32> = if gprs == 0 {
            let (record_type, record) = (self.sq.asic.record_type, self.sq.asic.record());
            [record_type]
                .into_iter()
                .chain(record.iter().map(|&index| self.sq.read(device, slot, 0, index)))
                .collect()
        } else {
            let first = offset.min(0xffff) + if vgprs == 0 { 0x200 } else { 0x400 };
            (first..).take(count).map(|index| self.sq.read(device, slot, lane, index)).collect()
        };
        Ok(data.into_iter().skip(offset as usize / 4).take(count).collect())
    }
}
