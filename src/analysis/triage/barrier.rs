//! A barrier that some waves of a workgroup do not reach.

use std::collections::BTreeSet;

use super::group::{Group, State, reason};
use crate::model::{HwReg, Reason, Scalar, Slot, WaveInfo};
use crate::target::Inspect;

/// Tells workgroups apart: by their place in a dispatch, or else in the hardware.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Workgroup {
    Dispatched(Option<u64>, [u32; 3]),
    Resident(Slot, Option<u32>),
    Unknown,
}

fn workgroup(gpu: &mut dyn Inspect, wave: &WaveInfo) -> Workgroup {
    match (wave.workgroup, wave.slot) {
        (Some(position), _) => Workgroup::Dispatched(wave.dispatch, position),
        (_, Some(slot)) => {
            let id =
                [(HwReg::HwId, "TG_ID"), (HwReg::HwId2, "WG_ID")].into_iter().find_map(|(register, name)| {
                    let value = gpu.scalar(wave.id, Scalar::Hw(register)).ok()??;
                    Some(gpu.chip().field(register, name)?.get(value as u32))
                });
            Workgroup::Resident(Slot { simd: 0, wave: 0, ..slot }, id)
        }
        _ => Workgroup::Unknown,
    }
}

pub struct StuckBarrier {
    /// The first group with waves in a barrier, and how many such waves there are in all.
    pub waiting: (usize, usize),
    /// The groups that have waves of the same workgroups, and how many.
    pub absent: Vec<(usize, usize)>,
}

/// `None` if no wave is in a barrier, or if all that it waits for are on their way.
pub fn standoff(gpu: &mut dyn Inspect, groups: &[Group]) -> Option<StuckBarrier> {
    let waits = |(state, _): &&(State, WaveInfo)| *state == State::Barrier;
    let first = groups.iter().position(|group| group.waves.iter().any(|wave| waits(&wave)))?;
    let waiting: Vec<_> = groups.iter().flat_map(|group| &group.waves).filter(waits).collect();
    let blocked: BTreeSet<_> = waiting.iter().map(|(_, wave)| workgroup(gpu, wave)).collect();
    let (mut absent, mut coming) = (Vec::new(), 0);
    for (index, group) in groups.iter().enumerate() {
        let others = group.waves.iter().filter(|wave| !waits(wave));
        let count = others.filter(|(_, wave)| blocked.contains(&workgroup(gpu, wave))).count();
        if is_on_its_way(group) {
            coming += count;
        } else if count > 0 {
            absent.push((index, count));
        }
    }
    (coming == 0 || !absent.is_empty()).then_some(StuckBarrier { waiting: (first, waiting.len()), absent })
}

/// Held by the debugger, or running with a barrier ahead.
fn is_on_its_way(group: &Group) -> bool {
    let code = &group.code;
    let mut ahead =
        code.at_pc().into_iter().flat_map(|_| code.graph.reachable(code.pc).into_iter().chain([code.pc]));
    let held = reason(group.wave()).is_some_and(|reason| reason < Reason::DebugTrap);
    let free = group.waves.iter().all(|(state, _)| matches!(state, State::Running | State::Barrier));
    held || free && ahead.any(|index| code.is_barrier(index))
}
