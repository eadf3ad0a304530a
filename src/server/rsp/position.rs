//! ROCgdb's position variables. gdb computes no variable for a stub, so they are registers.

use crate::model::Focus;
use crate::source::Launch;
use crate::target::Inspect;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    /// The work-item's x, y and z in its workgroup.
    WorkItem,
    /// The wave's index in its workgroup.
    WaveIndex,
    /// The workgroup's x, y and z, and that index.
    Wave,
    LaneCount,
}

impl Position {
    /// Each with its name, and its type in `target-xml/gdb.xml`. ROCgdb has two names for one.
    pub const ALL: [(Self, &str, &str); 5] = [
        (Self::WorkItem, "_lane_workgroup_pos", "work_item_position"),
        (Self::WaveIndex, "_thread_workgroup_pos", "uint32"),
        (Self::Wave, "_dispatch_pos", "wave_position"),
        (Self::Wave, "_wave_id", "wave_position"),
        (Self::LaneCount, "_lane_count", "uint32"),
    ];

    pub fn bytes(self) -> usize {
        match self {
            Self::WorkItem => 12,
            Self::Wave => 16,
            Self::WaveIndex | Self::LaneCount => 4,
        }
    }

    /// `None` if it is unknown.
    pub fn words(self, gpu: &mut dyn Inspect, focus: Focus) -> Option<Vec<u32>> {
        let info = gpu.wave(focus.wave)?;
        Some(match self {
            Self::WorkItem => Launch::of(gpu, focus.wave)?.work_item(focus.lane)?.into(),
            Self::WaveIndex => vec![info.index?],
            Self::Wave => info.workgroup?.into_iter().chain([info.index?]).collect(),
            Self::LaneCount => vec![info.lanes.into()],
        })
    }
}
