//! Where a wave's lanes are in their dispatch.

use crate::model::{Dispatch, WaveId, WaveInfo};
use crate::target::Inspect;

/// A wave and the launch that it is part of.
pub struct Launch {
    pub wave: WaveInfo,
    pub dispatch: Dispatch,
}

impl Launch {
    pub fn of(gpu: &mut dyn Inspect, wave: WaveId) -> Option<Self> {
        let wave = gpu.wave(wave)?;
        let dispatch = gpu.dispatches().into_iter().find(|dispatch| Some(dispatch.id) == wave.dispatch)?;
        Some(Self { wave, dispatch })
    }

    /// The position of a lane's work-item in its workgroup. `None` if that is unknown, or the lane has none.
    pub fn work_item(&self, lane: u8) -> Option<[u32; 3]> {
        let [width, height, depth] = self.dispatch.block?.map(u64::from);
        let flat = u64::from(self.wave.index?) * u64::from(self.wave.lanes) + u64::from(lane);
        let z = flat.checked_div(width * height).filter(|z| *z < depth && lane < self.wave.lanes)?;
        Some([flat % width, flat / width % height, z].map(|id| id as u32))
    }

    /// The lanes that have a work-item, if that is known.
    pub fn lanes(&self) -> Option<u64> {
        self.dispatch.block.zip(self.wave.index)?;
        Some((0..64).filter(|&lane| self.work_item(lane).is_some()).fold(0, |mask, lane| mask | 1 << lane))
    }
}
