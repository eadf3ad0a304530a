//! Rules about waves that faulted or trapped.

use super::case::Case;
use crate::analysis::triage::conclusion::{Conclusion, Confidence, Culprit, Rank, Side, Verdict, waves};
use crate::analysis::triage::group::{Group, State};
use crate::analysis::triage::{advice, blame};
use crate::model::{Reason, Scalar, lane_ranges};

/// What the group's first wave says of its stop, beyond the reason.
pub fn stop_detail(group: &Group) -> Option<String> {
    let stop = group.stop().filter(|stop| !stop.detail.is_empty())?;
    Some(format!("{}: {stop}.", group.wave()))
}

fn about_group(state: State, rank: Rank, side: Option<Side>, index: usize, finding: String) -> Conclusion {
    Conclusion { group: Some(index), ..Conclusion::new(Verdict::Waves(state), rank, side, [finding]) }
}

pub fn hardware_error(case: &mut Case) -> Option<Conclusion> {
    let (index, group) = case.group_in(State::HardwareError)?;
    let count = waves(case.count(State::HardwareError));
    let finding = format!("{count} met an ECC error, the first {}. Its code is not at fault.", group.place());
    let device = case.evidence.incidents.iter().filter(|it| it.current).find_map(|it| it.pci_address());
    let conclusion =
        about_group(State::HardwareError, Rank::HardwareError, Some(Side::Hardware), index, finding);
    Some(Conclusion { next_steps: advice::hardware(device), ..conclusion })
}

pub fn memory_fault(case: &mut Case) -> Option<Conclusion> {
    let faulted = case.count(State::MemoryFault);
    let is_near = case.waves().any(|(_, wave)| case.current_faults().any(|fault| fault.concerns(wave)));
    let rank = match case.current_faults().next() {
        _ if faulted > 0 => Rank::MemoryViolation,
        _ if is_near => Rank::FaultNearWaves,
        Some(_) => Rank::LoggedFault,
        None => return None,
    };
    // Otherwise the rule about the log's fault says whose it is.
    let side = (faulted > 0).then_some(Side::Shader);
    let stopped = (faulted > 0).then(|| format!("{} stopped on a memory violation.", waves(faulted)));
    let mut conclusion = Conclusion::new(Verdict::Waves(State::MemoryFault), rank, side, stopped);
    let fetches = |group: &Group| {
        let mut faults = case.current_faults().filter(|fault| fault.concerns(group.wave()));
        faults.any(|fault| group.pc.and_then(|pc| fault.address_near(pc)).is_some())
    };
    if let Some(index) = case.groups.iter().position(fetches) {
        let group = &case.groups[index];
        (conclusion.group, conclusion.side) = (Some(index), None);
        conclusion.waves = group.waves.iter().map(|(_, wave)| wave.id).collect();
        conclusion.evidence.push(format!(
            "The code {} lies in the page that faulted: it was unmapped, or a jump went astray.",
            group.place()
        ));
    } else if let Some((index, blame)) = blame::find(case.gpu, case.groups, case.faults) {
        (conclusion.group, conclusion.side) = (Some(index), Some(Side::Shader));
        (conclusion.waves, conclusion.culprit) = (vec![blame.wave.id], Some(blame.culprit));
        conclusion.evidence.push(blame.explanation);
    } else if let Some((index, group)) = case.group_in(State::MemoryFault) {
        conclusion.group = Some(index);
        conclusion.evidence.extend(stop_detail(group));
        conclusion.evidence.push(match group.code.before_pc() {
            Some(_) if is_near => "No access in the code at hand fits the fault.".into(),
            Some(_) => {
                "No access in the code at hand reaches unmapped memory. One may write to a read-only page."
                    .into()
            }
            None => blame::CODE_MISSING.into(),
        });
    } else if !case.groups.is_empty() {
        conclusion.evidence.push(match is_near {
            true => "These waves look innocent: no access in sight touches the page. The faulting one may have ended.".into(),
            false => "These waves look innocent: the fault is in another VMID.".into(),
        });
    }
    if conclusion.group.is_some_and(|index| case.groups[index].code.before_pc().is_none())
        && conclusion.side.is_some()
    {
        conclusion.next_steps.push(
            "Add the code object: `ROCM_DEBUG_AGENT_OPTIONS=--save-code-objects` saves it. With umr, use `-O full_shader`.".into(),
        );
    }
    if faulted > 0
        && !is_near
        && conclusion.culprit.as_ref().is_none_or(|it| it.confidence < Confidence::Certain)
    {
        conclusion
            .next_steps
            .push("Add the log with the fault's address: the program's output, or `sudo dmesg`.".into());
    }
    Some(conclusion)
}

pub fn illegal_instruction(case: &mut Case) -> Option<Conclusion> {
    let (index, group) = case.group_in(State::IllegalInstruction)?;
    let (count, code) = (waves(group.count(State::IllegalInstruction)), &group.code);
    let finding = match code.zeroed {
        true => format!(
            "{count} ran into zeroed memory {}: the shader was overwritten, freed or never uploaded, or a jump went \
             astray.",
            group.place()
        ),
        false => format!("{count} met an illegal instruction {}.", group.place()),
    };
    let side = (!code.zeroed).then_some(Side::Shader);
    let mut conclusion =
        about_group(State::IllegalInstruction, Rank::IllegalInstruction, side, index, finding);
    conclusion.evidence.extend(stop_detail(group));
    let at_pc = code.at_pc().map(|node| {
        Culprit::new(
            code,
            code.pc,
            if node.inst.is_none() { Confidence::Certain } else { Confidence::Likely },
        )
    });
    conclusion.culprit = group.stop().and_then(|stop| Culprit::stated(code, stop)).or(at_pc);
    Some(conclusion)
}

pub fn trap(case: &mut Case) -> Option<Conclusion> {
    let (index, group) = case.group_in(State::Trap)?;
    let (code, stop) = (&group.code, group.stop()?);
    let finding = format!("{} stopped {}: {stop}.", waves(group.count(State::Trap)), group.place());
    let side = (stop.reason != Reason::FatalHalt).then_some(Side::Shader);
    let mut conclusion = about_group(State::Trap, Rank::Trap, side, index, finding);
    let s_trap = [Some(code.pc), code.pc.checked_sub(1)]
        .into_iter()
        .flatten()
        .find(|&at| code.operation(at) == "s_trap");
    conclusion.culprit =
        Culprit::stated(code, stop).or(s_trap.map(|at| Culprit::new(code, at, Confidence::Certain)));
    // Only the lanes that fail an assert take the branch to its trap.
    let exec = case
        .gpu
        .scalar(group.wave().id, Scalar::Exec)
        .ok()
        .flatten()
        .filter(|_| stop.reason == Reason::Assert);
    if let Some(lanes) = exec.map(|exec| exec & group.wave().lane_mask()).filter(|&lanes| lanes != 0) {
        let plural = if lanes.count_ones() > 1 { "s" } else { "" };
        conclusion.evidence.push(format!(
            "{}: lane{plural} {} reached the trap.",
            group.wave(),
            lane_ranges(lanes)
        ));
        conclusion.culprit.iter_mut().for_each(|culprit| culprit.lanes = lanes);
    }
    Some(conclusion)
}
