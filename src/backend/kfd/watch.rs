//! Hardware watchpoints. Each matches an aligned block of 64 bytes or more, on every GPU that we debug.

use std::ops::Range;

use crate::model::{Error, Result, Space, Stop, Watch, WatchKind};
use crate::os::kfd::{self, DebugTrap, DeviceEntry, SetWatch};
use crate::os::{Errno, failed};

/// One of a GPU's watch registers.
struct Armed {
    watch: Watch,
    block: Range<u64>,
    gpu_id: u32,
    id: u32,
}

#[derive(Default)]
pub struct Watches {
    pub wanted: Vec<Watch>,
    armed: Vec<Armed>,
}

impl Watches {
    /// Refuses watches that a GPU could not hold.
    pub fn check(watches: &[Watch], devices: &[DeviceEntry]) -> Result<()> {
        devices.iter().try_for_each(|device| blocks(watches, device).map(drop))
    }

    /// Makes the hardware watch `wanted`.
    pub fn arm(&mut self, trap: &DebugTrap, devices: &[DeviceEntry]) -> Result<()> {
        while let Some(armed) = self.armed.last() {
            trap.clear_watch(armed.gpu_id, armed.id).map_err(failed("clear a watchpoint"))?;
            self.armed.pop();
        }
        for device in devices {
            for (watch, block) in blocks(&self.wanted, device)? {
                let mode = match watch.kind {
                    WatchKind::Read => kfd::WATCH_READ,
                    WatchKind::Write => kfd::WATCH_NONREAD,
                    WatchKind::Access => kfd::WATCH_ALL,
                };
                let (gpu_id, mask) = (device.gpu_id, !(block.end - block.start - 1) as u32);
                let request = SetWatch { address: block.start, mode, mask, gpu_id, id: 0 };
                let id = trap.set_watch(request).map_err(|errno| match errno {
                    Errno::ENOMEM => Error::Refused("another debugger holds this GPU's watchpoints".into()),
                    _ => failed("set a watchpoint")(errno),
                })?;
                self.armed.push(Armed { watch, block, gpu_id, id });
            }
        }
        Ok(())
    }

    /// KFD has cleared the registers.
    pub fn forget(&mut self) {
        self.armed.clear();
    }

    /// Says which watchpoint a wave of this GPU has hit.
    pub fn explain(&self, stop: &mut Stop, gpu_id: u32, hit: &[u32]) {
        if let Some(armed) = self.armed.iter().find(|armed| armed.gpu_id == gpu_id && hit.contains(&armed.id))
        {
            let Range { start, end } = armed.block;
            stop.address = Some(armed.watch.address);
            stop.detail = format!("an access within the {} bytes at {start:#x}", end - start);
        }
    }
}

/// The blocks that cover the watches.
fn blocks(watches: &[Watch], device: &DeviceEntry) -> Result<Vec<(Watch, Range<u64>)>> {
    let field = |value: u32, mask: u32| (value & mask) >> mask.trailing_zeros();
    let least = 1 << field(device.debug_prop, kfd::DBG_WATCH_MASK_LO_BIT);
    let most = 2 << field(device.debug_prop, kfd::DBG_WATCH_MASK_HI_BIT).min(31);
    let registers = match device.capability & kfd::CAP_WATCH_POINTS {
        0 => 0,
        _ => 1 << field(device.capability, kfd::CAP_WATCH_POINTS_LOG2),
    };
    let mut blocks = Vec::new();
    for watch in watches {
        if watch.address.space != Space::Global {
            return Err(Error::Refused("the hardware watches only global memory".into()));
        }
        let first = crate::model::canonical(watch.address.offset);
        if watch.bytes > most / 2 {
            return Err(Error::Refused(format!("the hardware watches at most {} bytes", most / 2)));
        }
        blocks
            .extend(cover(first..first + watch.bytes.max(1), least).into_iter().map(|block| (*watch, block)));
    }
    if blocks.len() > registers {
        return Err(Error::Refused(format!(
            "these watchpoints need {} of the GPU's {registers} watch registers: delete one",
            blocks.len()
        )));
    }
    Ok(blocks)
}

/// One aligned block, or two if the range lies across a boundary that would make one needlessly large.
fn cover(range: Range<u64>, least: u64) -> Vec<Range<u64>> {
    let size = (range.end - range.start).next_power_of_two().max(least);
    let (first, last) = (range.start / size, (range.end - 1) / size);
    if first != last && first / 2 == last / 2 {
        return std::iter::once(first * size..(last + 1) * size).collect();
    }
    (first..=last).map(|index| index * size..(index + 1) * size).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_small() {
        let cover =
            |range| cover(range, 64).into_iter().map(|block| (block.start, block.end)).collect::<Vec<_>>();
        assert_eq!(cover(0x1004..0x1008), [(0x1000, 0x1040)]);
        assert_eq!(cover(0x103c..0x1044), [(0x1000, 0x1080)]);
        assert_eq!(cover(0xffc..0x1004), [(0xfc0, 0x1000), (0x1000, 0x1040)]);
        assert_eq!(cover(0x1000..0x1100), [(0x1000, 0x1100)]);
    }
}
