//! Works out how to go on from a file that holds only waves: a core, a live GPU's snapshot, or one of release 0.1.
//!
//! Nothing in those tells a workgroup that has ended from one that has not started, so only the resident ones run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::amdgpu::buffer::{ADD_TID_ENABLE, SWIZZLE_ENABLE};
use crate::amdgpu::object::CodeObject;
use crate::model::{
    ComputeRegisters, Continuation, Dispatch, Error, Packet, Result, SavedDispatch, SavedGroup,
    SavedProgress, Scalar, Scratch, WaveInfo, canonical,
};
use crate::sim::spec::Spec;
use crate::target::Inspect;

/// `objects` are the code objects, each after its load bias.
pub fn infer(gpu: &mut dyn Inspect, objects: &[(u64, Arc<CodeObject>)]) -> Result<Continuation> {
    let (waves, known) = (gpu.all_waves()?, gpu.dispatches());
    if waves.iter().map(|wave| wave.vmid).collect::<BTreeSet<_>>().len() > 1 {
        return Err(cannot("its waves are of several processes"));
    }
    let mut by_dispatch = BTreeMap::<_, Vec<_>>::new();
    waves.into_iter().for_each(|wave| by_dispatch.entry(wave.dispatch).or_default().push(wave));
    let (mut dispatches, mut first_wave) = (Vec::new(), 1u32);
    for (queue, (id, waves)) in (1..).zip(by_dispatch) {
        let dispatch = known.iter().find(|dispatch| Some(dispatch.id) == id);
        let dispatch = dispatch.ok_or_else(|| cannot("it does not say which dispatch each wave is of"))?;
        let saved = SavedDispatch { queue, first_wave, ..infer_dispatch(gpu, dispatch, &waves, objects)? };
        let group_waves =
            saved.registers.block.into_iter().fold(1, u32::saturating_mul).div_ceil(waves[0].lanes.into());
        first_wave = first_wave.saturating_add(saved.launched.saturating_mul(group_waves));
        dispatches.push(saved);
    }
    Ok(Continuation { dispatches, ..Continuation::default() })
}

fn cannot(why: &str) -> Error {
    Error::Input(format!("{why}, so it cannot be resumed: look at it with `wavestub dump`"))
}

fn infer_dispatch(
    gpu: &mut dyn Inspect,
    dispatch: &Dispatch,
    waves: &[WaveInfo],
    objects: &[(u64, Arc<CodeObject>)],
) -> Result<SavedDispatch> {
    let &Dispatch { id, entry: Some(entry), grid: Some(grid), block: Some(block), kernarg, .. } = dispatch
    else {
        return Err(cannot("it lacks the shape of a dispatch"));
    };
    let kernel =
        objects.iter().find_map(|(load_bias, object)| object.kernel_at(entry.wrapping_sub(*load_bias)));
    let descriptor = kernel.ok_or_else(|| cannot("it lacks a kernel's code object"))?.descriptor;
    let WaveInfo { lanes, lds_bytes, private_bytes, .. } = waves[0];
    let (mut groups, mut bases) = (BTreeMap::<u32, Vec<_>>::new(), BTreeSet::new());
    for wave in waves {
        let place = wave.workgroup.zip(wave.index).filter(|(id, _)| (0..3).all(|axis| id[axis] < grid[axis]));
        let ([x, y, z], index) =
            place.ok_or_else(|| cannot("it does not say which workgroup each wave is of"))?;
        let scratch_base = if private_bytes == 0 { 0 } else { scratch_base(gpu, wave)? };
        if scratch_base != 0 && !bases.insert(scratch_base) {
            return Err(cannot("its waves have yet to work out where their scratch is"));
        }
        let pc = gpu.scalar(wave.id, Scalar::Pc)?.unwrap_or_default();
        if gpu.instruction_at(lanes, pc)?.is_some_and(|inst| inst.opcode.mnemonic == "s_barrier_wait") {
            return Err(cannot("it does not say whether the barrier that a wave has signalled has opened"));
        }
        let (id, signals) = (wave.id.0, wave.in_barrier.into());
        let number = z.saturating_mul(grid[1]).saturating_add(y).saturating_mul(grid[0]).saturating_add(x);
        groups.entry(number).or_default().push(SavedProgress {
            id,
            index,
            scratch_base,
            signals,
            waits: signals,
            halted: false,
        });
    }
    let (launched, resident) = (grid.into_iter().fold(1, u32::saturating_mul), groups.len() as u32);
    if resident < launched {
        log::warn!(
            "only the {resident} resident workgroups of {launched} will run: the file does not say which others had ended"
        );
    }
    let wave_bytes = u64::from(private_bytes.next_multiple_of(4)) * u64::from(lanes);
    let registers = ComputeRegisters {
        program: entry,
        resources: [descriptor.compute_pgm_rsrc1, descriptor.compute_pgm_rsrc2, descriptor.compute_pgm_rsrc3],
        wave32: lanes == 32,
        block,
        grid,
        lds_bytes,
        scratch: Scratch { wave_bytes, lane_bytes: private_bytes, ..Scratch::default() },
        packet: kernarg.map(|kernarg| Packet { address: 0, index: 0, entry, kernarg }),
        ..ComputeRegisters::default()
    };
    Ok(SavedDispatch {
        id,
        registers,
        max_resident_groups: resident,
        launched,
        groups: (0..).zip(groups).map(|(slot, (number, waves))| SavedGroup { number, slot, waves }).collect(),
        ..SavedDispatch::default()
    })
}

/// From FLAT_SCRATCH where the hardware sets that, and otherwise from a buffer descriptor for scratch in the SGPRs.
/// Zero if there is neither.
fn scratch_base(gpu: &mut dyn Inspect, wave: &WaveInfo) -> Result<u64> {
    if !Spec::of(gpu.chip())?.architected_scratch {
        for first in (0..Scalar::SGPRS - 3).step_by(4) {
            let [low, high, _, flags] = [0, 1, 2, 3]
                .map(|word| gpu.scalar(wave.id, Scalar::Sgpr(first + word)).ok().flatten().unwrap_or(0));
            if high >> 16 << 16 == u64::from(SWIZZLE_ENABLE) && flags & u64::from(ADD_TID_ENABLE) != 0 {
                return Ok(canonical(high << 32 | low));
            }
        }
    }
    Ok(canonical(gpu.scalar(wave.id, Scalar::FlatScratch)?.unwrap_or(0)))
}
